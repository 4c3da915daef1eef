//! Follows the round that a post sets off, whichever server runs it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Client;
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::{ExpectsAnswers, ForwardedEnv, RoundProgress, RoundState, ShowChannel};
use crate::protocol::Place;
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::{ChannelName, Entry, Handle};
use crate::server::Options;
use crate::store::Fleet;
use crate::store::host::server_lock;
use crate::{Error, Result};

/// The ledger changes without a file event in the channel.
const POLL: Duration = Duration::from_millis(25);

/// The ledger follows a post closely.
const FIRST_POLL: Duration = Duration::from_millis(1);

/// A message that a running server has not entered by now wakes no agent after all.
const ENTRY_PATIENCE: Duration = Duration::from_secs(10);

/// How many servers in a row may end without the round having moved.
const MAX_FRUITLESS_STARTS: u32 = 3;

/// Whoever waits for a round.
pub trait Audience {
    fn post(&mut self, entry: &Entry) -> Result<()>;

    /// This is called at each look at the round. An error stops the waiting, and the agents go on.
    fn waiting(&mut self, working: &[Handle], queued: &[Handle], permits: &[Permit]) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct Patience {
    pub timeout: Option<Duration>,
    /// Start a server that runs until it is idle, whenever there is none.
    pub starts_server: bool,
    /// The environment that is lent again to any server that takes the round over.
    pub loan: Option<ForwardedEnv>,
}

/// How often another machine's server is asked how a round is going.
const REMOTE_POLL: Duration = Duration::from_millis(250);

impl Client {
    /// Lends this command's environment to the round that `post` is about to start.
    pub fn lend_environment(&self, post: &mut Post) -> Result<Option<ForwardedEnv>> {
        if self.is_remote() {
            return Ok(None);
        }
        post.after = self.parts.store.last_id(&post.conversation())?;
        let id = post.id.insert(ids::message_id()?).clone();
        let place = Place {
            file: post.conversation().file,
            id,
        };
        let loan = ForwardedEnv {
            channel: post.channel.clone(),
            place: Some(place),
            env: Environment::current(&self.home),
        };
        self.call(loan.clone())?;
        Ok(Some(loan))
    }

    /// Starts a server that runs until it is idle, unless one is running.
    pub fn ensure_server(&self, loan: Option<&ForwardedEnv>) -> Result<()> {
        if !self.is_served() {
            // Work on another host does not keep a server here from being idle.
            let until_idle = Fleet::load(&self.home)?.is_none();
            let loans = Vec::from_iter(loan.cloned());
            self.start_server(&Options {
                port: Some(0),
                until_idle,
                loans,
                ..Options::default()
            })?;
        }
        Ok(())
    }

    /// Shows what is posted in the round until it ends. Fails if an agent gave no answer.
    pub fn await_round(
        &self,
        channel: &ChannelName,
        posted: &Posted,
        patience: Patience,
        audience: &mut dyn Audience,
    ) -> Result<()> {
        let id = &posted.id;
        let wakes = &[&posted.wakes[..], &posted.held].concat();
        if wakes.is_empty() && !posted.warnings.is_empty() {
            return Err(Error::new(
                Kind::NoAnswer,
                format!("{id} is posted, but nobody was asked"),
            )
            .hint(format!("see who can be: desk members list {channel}")));
        }
        if !posted.held.is_empty()
            || self.call(ExpectsAnswers {
                channel: channel.clone(),
                wakes: wakes.clone(),
            })?
        {
            self.follow_round(channel, posted, &patience, audience)
        } else if patience.starts_server && !wakes.is_empty() {
            self.ensure_server(patience.loan.as_ref())
        } else {
            Ok(())
        }
    }

    fn follow_round(
        &self,
        channel: &ChannelName,
        posted: &Posted,
        patience: &Patience,
        audience: &mut dyn Audience,
    ) -> Result<()> {
        let opener = Place {
            file: posted.file.clone(),
            id: posted.id.clone(),
        };
        let what_followed = format!("desk channels read {channel} --since {}", posted.id);
        let (hints, changes) = mpsc::channel();
        let _watch = self.watch(Some(channel), move |change| drop(hints.send(change)));
        let started = Instant::now();
        let mut shown = 0;
        let mut fruitless_starts = 0;
        let mut served_by = None;
        let mut pause = FIRST_POLL;
        loop {
            // This is asked first, so that what a server wrote before it went is sure to be read.
            let server = server_lock::live_server(&self.home)
                .ok()
                .flatten()
                .map(|server| server.pid);
            if std::mem::replace(&mut served_by, server) != server
                && let Some(loan) = &patience.loan
            {
                self.call(loan.clone())?;
            }
            let open = match self.call(RoundProgress {
                channel: channel.clone(),
                opener: opener.clone(),
                shown,
            })? {
                RoundState::Over => return Ok(()),
                RoundState::Posted { entries } => {
                    entries
                        .iter()
                        .flatten()
                        .try_for_each(|entry| audience.post(entry))?;
                    shown += entries.len();
                    fruitless_starts = 0;
                    continue;
                }
                RoundState::Working {
                    working,
                    queued,
                    permits,
                } => {
                    audience.waiting(&working, &queued, &permits)?;
                    [working, queued].concat()
                }
                RoundState::Unknown if started.elapsed() > ENTRY_PATIENCE => {
                    self.call(ShowChannel {
                        channel: channel.clone(),
                    })?;
                    return Err(Error::new(Kind::NoAnswer, "the round is not on record")
                        .hint(format!("see what followed: {what_followed}")));
                }
                RoundState::Unknown => {
                    audience.waiting(&[], &posted.wakes, &[])?;
                    posted.wakes.clone()
                }
            };
            if patience
                .timeout
                .is_some_and(|timeout| started.elapsed() >= timeout)
            {
                return Err(Error::new(
                    Kind::TimedOut,
                    format!("timed out waiting for {}", Handle::list(&open)),
                )
                .hint(format!("they go on; follow them: {what_followed} --follow")));
            }
            if server.is_none() && !self.is_remote() {
                fruitless_starts += 1;
                if !patience.starts_server || fruitless_starts > MAX_FRUITLESS_STARTS {
                    return Err(Error::new(
                        Kind::NoServer,
                        "the server ended before the round did",
                    )
                    .hint("run ta serve; the round goes on there"));
                }
                self.ensure_server(patience.loan.as_ref())?;
            }
            let has_changed = changes
                .recv_timeout(if self.is_remote() { REMOTE_POLL } else { pause })
                .is_ok();
            pause = if has_changed {
                FIRST_POLL
            } else {
                POLL.min(pause * 2)
            };
            changes.try_iter().for_each(drop);
        }
    }
}
