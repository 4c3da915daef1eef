//! Follows the round that a post sets off, whichever server runs it.
//!
//! A round is a post together with all the wake-ups and answers that follow from it. Its state is
//! in the ledger, so it outlives a server, and the next server carries it on.
//!
//! A server does not have the environment variables of the command that posted. The command
//! therefore *forwards* them for the round's agents, and does so again to each new server.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use super::Client;
use crate::environment::Environment;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::{Change, ExpectsAnswers, ForwardedEnv, RoundProgress, RoundState, ShowChannel};
use crate::protocol::agent::turn::Permit;
use crate::protocol::api::wire::{Post, Posted};
use crate::protocol::{ChannelName, Entry, Handle, Place};
use crate::store::host::server_lock;
use crate::{Error, Result};

/// The wait between polls at first, and after each change in the channel. It is short because the
/// server updates the ledger just after a post.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// The wait doubles up to this while nothing changes. Waiting for file events alone would not do,
/// because the ledger can change without any event in the channel.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(25);

/// How often another machine's server is asked how a round is going.
const REMOTE_POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How long a server has to enter the post in the ledger. After that, we assume that the post has
/// started no round, and stop waiting.
const LEDGER_ENTRY_TIMEOUT: Duration = Duration::from_secs(10);

/// How many servers in a row may end without the round having moved.
const MAX_STARTS_WITHOUT_PROGRESS: u32 = 3;

/// Receives a round's posts and progress while a command waits for the round to end.
pub trait RoundObserver {
    fn on_post(&mut self, entry: &Entry) -> Result<()>;

    /// Called at each poll that finds no new post. An error stops the waiting, but not the agents.
    fn on_waiting(
        &mut self,
        working: &[Handle],
        queued: &[Handle],
        permits: &[Permit],
    ) -> Result<()>;
}

#[derive(Clone, Debug)]
pub struct RoundWaitOptions {
    pub timeout: Option<Duration>,
    /// Start a temporary server whenever there is none.
    pub starts_server: bool,
    /// The environment to forward again to any server that takes the round over.
    pub forwarded_env: Option<ForwardedEnv>,
}

impl Client {
    /// Forwards this command's environment to the round that `post` is about to start. A round is
    /// identified by its first post, so this also chooses the id and sets it in `post`.
    ///
    /// Returns what was forwarded, for [`RoundWaitOptions::forwarded_env`]. A remote client
    /// forwards nothing, and gets `None`.
    pub fn forward_env_to_round(&self, post: &mut Post) -> Result<Option<ForwardedEnv>> {
        if self.is_remote() {
            return Ok(None);
        }
        post.after = self.parts.store.last_id(&post.conversation())?;
        let id = ids::message_id()?;
        post.id = Some(id.clone());

        let place = Place {
            file: post.conversation().file,
            id,
        };
        let forwarded_env = ForwardedEnv {
            channel: post.channel.clone(),
            place: Some(place),
            env: Environment::current(&self.home),
        };
        self.call(forwarded_env.clone())?;
        Ok(Some(forwarded_env))
    }

    /// Shows what is posted in the round until it ends. Fails if an agent gave no answer.
    pub fn await_round(
        &self,
        channel: &ChannelName,
        posted: &Posted,
        options: &RoundWaitOptions,
        observer: &mut dyn RoundObserver,
    ) -> Result<()> {
        let recipients = [posted.wakes.as_slice(), &posted.held].concat();
        // The caller expects answers. A post that reaches nobody and has drawn a warning has
        // probably gone wrong, so it is reported as a failure.
        if recipients.is_empty() && !posted.warnings.is_empty() {
            let problem = format!("{} is posted, but nobody was asked", posted.id);
            let hint = format!("see who can be: desk members list {channel}");
            return Err(Error::new(Kind::NoAnswer, problem).hint(hint));
        }

        let expects_answers = ExpectsAnswers {
            channel: channel.clone(),
            wakes: recipients.clone(),
        };
        if !posted.held.is_empty() || self.call(expects_answers)? {
            return self.follow_round(channel, posted, options, observer);
        }

        // No headless agent was woken, or the caller is one itself, so there is no answer to wait
        // for. The post must still be delivered.
        if options.starts_server && !recipients.is_empty() {
            self.ensure_server(options.forwarded_env.as_ref())?;
        }
        Ok(())
    }

    fn follow_round(
        &self,
        channel: &ChannelName,
        posted: &Posted,
        options: &RoundWaitOptions,
        observer: &mut dyn RoundObserver,
    ) -> Result<()> {
        let (sender, changes) = mpsc::channel();
        let _watch = self.watch(Some(channel), move |change| {
            let _ = sender.send(change);
        });
        let follower = RoundFollower {
            client: self,
            channel,
            posted,
            options,
            changes,
            started: Instant::now(),
            posts_shown: 0,
            server_pid: None,
            starts_without_progress: 0,
            poll_interval: MIN_POLL_INTERVAL,
        };
        follower.run(observer)
    }
}

/// Polls one round until it ends.
struct RoundFollower<'a> {
    client: &'a Client,
    channel: &'a ChannelName,
    /// The post that opened the round.
    posted: &'a Posted,
    options: &'a RoundWaitOptions,
    changes: Receiver<Change>,
    started: Instant,
    /// How many of the round's posts we have received. The next poll returns only later ones.
    posts_shown: usize,
    /// The server that was running at the last poll.
    server_pid: Option<u32>,
    /// How many times we have had to start a server since the round last had a new post.
    starts_without_progress: u32,
    poll_interval: Duration,
}

impl RoundFollower<'_> {
    fn run(mut self, observer: &mut dyn RoundObserver) -> Result<()> {
        loop {
            // Check for the server before reading the round. In the other order, a server could
            // finish the round and exit in between, and we would think that it had left the round
            // unfinished.
            self.track_server()?;

            let awaited = match self.round_state()? {
                RoundState::Over => return Ok(()),
                RoundState::Posted { entries } => {
                    // A deleted post is `None`. It is not shown, but it counts towards
                    // `posts_shown`.
                    for entry in entries.iter().flatten() {
                        observer.on_post(entry)?;
                    }
                    self.posts_shown += entries.len();
                    self.starts_without_progress = 0;
                    continue;
                }
                RoundState::Working {
                    working,
                    queued,
                    permits,
                } => {
                    observer.on_waiting(&working, &queued, &permits)?;
                    [working, queued].concat()
                }
                RoundState::Unknown => {
                    self.check_entry_timeout()?;
                    observer.on_waiting(&[], &self.posted.wakes, &[])?;
                    self.posted.wakes.clone()
                }
            };

            self.check_timeout(&awaited)?;
            if self.server_pid.is_none() && !self.client.is_remote() {
                self.start_server()?;
            }
            self.wait_for_change();
        }
    }

    /// Notes which server is running, and forwards the environment again if that has changed.
    fn track_server(&mut self) -> Result<()> {
        let server = server_lock::live_server(&self.client.home).ok().flatten();
        let pid = server.map(|server| server.pid);
        if pid == self.server_pid {
            return Ok(());
        }
        self.server_pid = pid;
        if let Some(forwarded_env) = &self.options.forwarded_env {
            self.client.call(forwarded_env.clone())?;
        }
        Ok(())
    }

    fn round_state(&self) -> Result<RoundState> {
        let opener = Place {
            file: self.posted.file.clone(),
            id: self.posted.id.clone(),
        };
        self.client.call(RoundProgress {
            channel: self.channel.clone(),
            opener,
            shown: self.posts_shown,
        })
    }

    /// Fails once it is too late for the post to be entered in the ledger.
    fn check_entry_timeout(&self) -> Result<()> {
        if self.started.elapsed() <= LEDGER_ENTRY_TIMEOUT {
            return Ok(());
        }
        // If the channel has been destroyed, that is the better error.
        self.client.call(ShowChannel {
            channel: self.channel.clone(),
        })?;
        let hint = format!("see what followed: {}", self.read_command());
        Err(Error::new(Kind::NoAnswer, "the round is not on record").hint(hint))
    }

    fn check_timeout(&self, awaited: &[Handle]) -> Result<()> {
        if let Some(timeout) = self.options.timeout
            && self.started.elapsed() >= timeout
        {
            let problem = format!("timed out waiting for {}", Handle::list(awaited));
            let hint = format!("they go on; follow them: {} --follow", self.read_command());
            return Err(Error::new(Kind::TimedOut, problem).hint(hint));
        }
        Ok(())
    }

    /// Starts a server to carry the round on. Fails if the caller does not want that, or if servers
    /// keep ending without moving the round.
    fn start_server(&mut self) -> Result<()> {
        self.starts_without_progress += 1;
        if !self.options.starts_server || self.starts_without_progress > MAX_STARTS_WITHOUT_PROGRESS
        {
            let error = Error::new(Kind::NoServer, "the server ended before the round did");
            return Err(error.hint("run ta serve; the round goes on there"));
        }
        self.client
            .ensure_server(self.options.forwarded_env.as_ref())
    }

    /// Sleeps until the channel changes or the next poll is due. Polls slow down while nothing changes.
    fn wait_for_change(&mut self) {
        let timeout = if self.client.is_remote() {
            REMOTE_POLL_INTERVAL
        } else {
            self.poll_interval
        };
        self.poll_interval = match self.changes.recv_timeout(timeout) {
            Ok(_) => MIN_POLL_INTERVAL,
            Err(_) => MAX_POLL_INTERVAL.min(self.poll_interval * 2),
        };
        // The next poll covers all the changes so far.
        while self.changes.try_recv().is_ok() {}
    }

    /// The command that prints what has followed the post.
    fn read_command(&self) -> String {
        format!(
            "desk channels read {} --since {}",
            self.channel, self.posted.id
        )
    }
}
