//! Follows the round that a post sets off, through the files, whichever server runs it.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::Client;
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::channel::teams;
use crate::ops::identity;
use crate::platform::clock;
use crate::protocol::turn::Permit;
use crate::protocol::wire::{Empty, Post, Posted, route};
use crate::protocol::{ChannelName, Conversation, Entry, Handle, Member};
use crate::routing::ledger::{Ledger, Place, Round, Wake};
use crate::server::{Loan, Options};
use crate::store::host::server_lock;
use crate::store::{EngineFiles, Fleet, Store};
use crate::{Error, Result};

/// The ledger changes without a file event in the channel.
const POLL: Duration = Duration::from_millis(25);

/// A message that a running server has not entered by now wakes no agent after all.
const ENTRY_PATIENCE: Duration = Duration::from_secs(10);

/// How many servers in a row may end without the round having moved.
const MAX_FRUITLESS_STARTS: u32 = 3;

/// Whoever waits for a round.
pub trait Audience {
    fn post(&mut self, entry: &Entry) -> Result<()>;

    /// Called often. Failing stops the waiting, and nothing else.
    fn waiting(&mut self, working: &[Handle], queued: &[Handle], permits: &[Permit]) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct Patience {
    pub timeout: Option<Duration>,
    /// Start a server that runs until it is idle, whenever there is none.
    pub starts_server: bool,
    /// For any server that takes the round over.
    pub loan: Option<Loan>,
}

impl Client {
    /// Lends this command's environment to the round that `post` is about to start.
    pub fn lend_environment(&self, post: &mut Post) -> Result<Option<Loan>> {
        if self.is_remote() {
            return Ok(None);
        }
        let id = post.id.insert(ids::message_id()?).clone();
        let place = Place { file: post.conversation().file, id };
        let env = Environment::current(self.disk.home());
        let loan = Loan { channel: post.channel.clone(), place, env };
        self.lend(Some(&loan));
        Ok(Some(loan))
    }

    fn lend(&self, loan: Option<&Loan>) {
        if let (Some(loan), Ok(Some(server))) = (loan, self.own_server()) {
            // A server that does not answer runs no round, and the next one is given the loan too.
            let _ = server.call::<Empty>(route::LEND, Some(loan));
        }
    }

    fn ensure_server(&self, loan: Option<&Loan>) -> Result<()> {
        if !self.is_served() {
            // Work on another host does not keep a server here from being idle.
            let until_idle = Fleet::load(self.disk.home())?.is_none();
            let loan = loan.cloned();
            self.start_server(&Options { port: Some(0), until_idle, loan, ..Options::default() })?;
        }
        Ok(())
    }

    /// Shows what is posted in the round until it ends. Fails if an agent gave no answer.
    pub fn await_round(
        &self,
        post: &Post,
        posted: &Posted,
        patience: Patience,
        audience: &mut dyn Audience,
    ) -> Result<()> {
        let (home, name) = (self.disk.home(), &post.channel);
        let opener = Place { file: posted.file.clone(), id: posted.id.clone() };
        if posted.wakes.is_empty() && !posted.warnings.is_empty() {
            return Err(Error::new(
                Kind::NoAnswer,
                format!("{} is posted, but nobody was asked", posted.id),
            )
            .hint(format!("see who can be: desk members list {name}")));
        }
        if !self.has_answers_to_await(post, posted)? {
            return if patience.starts_server && !posted.wakes.is_empty() {
                self.ensure_server(patience.loan.as_ref())
            } else {
                Ok(())
            };
        }
        let (hints, changes) = mpsc::channel();
        let _watch =
            self.disk.watch_channel(name, Box::new(move |change| drop(hints.send(change))));
        let (started, mut shown, mut starts) = (Instant::now(), 0, 0);
        let mut served_by = None;
        loop {
            // Asked first: what a server wrote before it went is then sure to be read.
            let server = server_lock::live_server(home).ok().flatten().map(|server| server.pid);
            let is_served = server.is_some();
            if std::mem::replace(&mut served_by, server) != server {
                self.lend(patience.loan.as_ref());
            }
            let ledger = home.ledger(name)?;
            // A terminal that was woken in a round posts into it, and sees the rest.
            let round = ledger.round_of(&opener).map(|round| round.since(&opener));
            let round = round.as_ref();
            let is_over = round
                .is_some_and(|round| !round.is_open() && (round.cut.is_none() || round.is_noted));
            for place in round.iter().flat_map(|round| &round.posts).skip(shown) {
                if ledger.due_notes.iter().any(|note| note.place == *place) {
                    break;
                }
                let entry =
                    self.disk.message(&Conversation::new(name, place.file.clone()), &place.id)?;
                entry.iter().try_for_each(|entry| audience.post(entry))?;
                (shown, starts) = (shown + 1, 0);
            }
            match round {
                Some(round) if is_over && shown == round.posts.len() => return verdict(round),
                Some(round) => self.show_progress(name, &ledger, round, audience)?,
                None if started.elapsed() > ENTRY_PATIENCE => {
                    self.disk.channel(name)?;
                    return Err(Error::new(Kind::NoAnswer, "the round is not on record").hint(
                        format!(
                            "see what followed: desk channels read {name} --since {}",
                            posted.id
                        ),
                    ));
                }
                None => audience.waiting(&[], &posted.wakes, &[])?,
            }
            if patience.timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
                let open =
                    round.map_or(posted.wakes.clone(), |round| members(round, |wake| wake.is_open));
                return Err(Error::new(
                    Kind::TimedOut,
                    format!("timed out waiting for {}", Handle::list(&open)),
                )
                .hint(format!(
                    "they go on; follow them: desk channels read {name} --since {} --follow",
                    posted.id
                )));
            }
            if !is_served {
                starts += 1;
                if !patience.starts_server || starts > MAX_FRUITLESS_STARTS {
                    return Err(Error::new(
                        Kind::NoServer,
                        "the server ended before the round did",
                    )
                    .hint("run ta serve; the round goes on there"));
                }
                self.ensure_server(patience.loan.as_ref())?;
            }
            let _ = changes.recv_timeout(POLL);
            changes.try_iter().for_each(drop);
        }
    }

    /// An agent never waits: an answer that mentions it would queue behind its own turn.
    fn has_answers_to_await(&self, post: &Post, posted: &Posted) -> Result<bool> {
        let channel = self.disk.channel(&post.channel)?;
        let is_agent = |member: &Member| self.disk.home().is_headless(member);
        Ok(!identity::resolve(&channel, &post.identity).is_ok_and(is_agent)
            && posted.wakes.iter().filter_map(|handle| channel.member(handle)).any(is_agent))
    }

    /// Fails if nothing in the round can move without the operator.
    fn show_progress(
        &self,
        name: &ChannelName,
        ledger: &Ledger,
        round: &Round,
        audience: &mut dyn Audience,
    ) -> Result<()> {
        let (home, channel) = (self.disk.home(), self.disk.channel(name)?);
        let working =
            members(round, |wake| wake.is_open && teams::is_answering(home, &wake.session, name));
        let queued = members(round, |wake| wake.is_open && !working.contains(&wake.member));
        if working.is_empty() && !queued.is_empty() && ledger.due_notes.is_empty() {
            let pauses = EngineFiles::new(home.clone()).pauses()?;
            let unpaused = members(round, |wake| {
                wake.is_open && pauses.iter().all(|p| p.session_id != wake.session)
            });
            let hold = ledger
                .hold(&channel.limits, clock::local_time().date())
                .map(|hold| hold.reason(name));
            if let Some(why) =
                hold.or(unpaused.is_empty().then(|| "paused; see desk engine status".into()))
            {
                return Err(Error::new(
                    Kind::NoAnswer,
                    format!("the work of {} is held: {why}", Handle::list(&queued)),
                ));
            }
        }
        let mut permits = home.permits()?;
        permits.retain(|permit| {
            round.wakes.iter().any(|wake| wake.is_open && wake.session == permit.agent)
        });
        audience.waiting(&working, &queued, &permits)
    }
}

fn members(round: &Round, test: impl Fn(&Wake) -> bool) -> Vec<Handle> {
    let mut handles: Vec<Handle> =
        round.wakes.iter().filter(|wake| test(wake)).map(|wake| wake.member.clone()).collect();
    handles.sort();
    handles.dedup();
    handles
}

fn verdict(round: &Round) -> Result<()> {
    let failed = members(round, |wake| wake.failure.is_some());
    if !failed.is_empty() {
        let only_timeouts =
            round.wakes.iter().filter_map(|wake| wake.failure).all(|kind| kind == Kind::TimedOut);
        let kind = if only_timeouts { Kind::TimedOut } else { Kind::NoAnswer };
        let error = Error::new(kind, format!("no complete answer from {}", Handle::list(&failed)));
        return Err(if round.posts.is_empty() {
            error.hint("the job was dropped; see: desk engine events")
        } else {
            error
        });
    }
    if round.wakes.is_empty() {
        return Err(Error::new(
            Kind::NoAnswer,
            "nobody was asked: the round is at its relay limit",
        )
        .hint("a post by the operator starts a new one"));
    }
    Ok(())
}
