//! Who is running an agent, and how others reach that turn: files in `agents/<id>/`.
//!
//! The turn may run in a server or in any `ta` process, so these files are the only way to reach
//! it.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::ids;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::agent::AgentId;
use crate::protocol::agent::turn::Ask;
use crate::protocol::{ChannelName, MessageId, SessionName};
use crate::store::Home;

const LOCK: &str = "turn.flock";
const STOP: &str = "stop";
const STEERING: &str = "steering";
/// Lists the jobs that have begun and not ended, each by the id that its answer is to have.
const JOB: &str = "job.v1";
const STALLED: &str = "stalled.json";

/// The lock file names the turn's channel. The name is padded to this length, so that it overwrites
/// the last one.
const CHANNEL_BYTES: usize = 64;
const MAX_JOB_FILE_BYTES: u64 = 64 * 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Activity {
    Idle,
    /// The agent is answering in this channel, or with `None`, someone who asked it directly.
    Answering(Option<ChannelName>),
}

/// A tool call that has been running for long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stalled {
    pub tool: String,
    pub since: Timestamp,
}

impl Versioned for Stalled {}

/// The state of a request to steer, which is to add text to a turn that is already running.
///
/// The state is part of the name of the request's file, and changes by renaming. So if the turn
/// takes a request just as its sender withdraws it, only one of the two succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
    /// The request waits for the turn to see it.
    Offered,
    /// The turn is passing the text to the agent.
    Taken,
    /// The agent has accepted the text.
    Injected,
    /// The text could not be added to the turn.
    Declined,
}

/// Identifies one request to steer.
#[derive(Debug)]
pub struct Ticket(String);

impl Ticket {
    fn file(&self, state: Steering) -> String {
        format!("v1.{}.{state:?}", self.0)
    }
}

/// The files through which one agent's turn is claimed, watched, stopped and steered.
#[derive(Debug)]
pub struct Turns {
    dir: Dir,
}

/// The right to run the agent, held until dropped.
#[derive(Debug)]
pub struct TurnLock {
    _lock: Lock,
}

impl Home {
    /// A quick test of whether any agent has a stalled tool call. It may wrongly say yes, since a
    /// turn that was killed leaves its file behind.
    pub fn may_have_stalled(&self) -> Result<bool> {
        let Some(agents) = self.dir("agents")? else {
            return Ok(false);
        };
        Ok(agents
            .names()?
            .iter()
            .any(|id| agents.has(&format!("{id}/{STALLED}")) == Ok(true)))
    }

    /// `None` unless the session is a headless agent that has run.
    pub fn activity_of(&self, session: &SessionName) -> Option<Activity> {
        let named = self.session(session).ok()??.into_agent()?;
        let turns = Turns::find(self, &named.agent.id).ok()??;
        turns.activity().ok()
    }
}

impl Turns {
    pub fn open(home: &Home, agent: &AgentId) -> Result<Self> {
        Ok(Self {
            dir: home.ensure_dir(&format!("agents/{agent}"))?,
        })
    }

    /// `None` if the agent has never run.
    pub fn find(home: &Home, agent: &AgentId) -> Result<Option<Self>> {
        Ok(home
            .dir(&format!("agents/{agent}"))?
            .map(|dir| Self { dir }))
    }

    /// Takes the turn lock. Returns `None` while someone else is running the agent.
    pub fn try_begin(&self, channel: Option<&ChannelName>) -> Result<Option<TurnLock>> {
        let Some(lock) = Lock::try_take(&self.dir, LOCK)? else {
            return Ok(None);
        };
        // A request to stop, or a stalled call, that an earlier turn has left is not about this
        // one.
        self.acknowledge_stop()?;
        self.set_stalled(None)?;

        let name = channel.map_or("", ChannelName::as_str);
        let padded = format!("{name:CHANNEL_BYTES$}");
        lock.file()
            .write_all_at(padded.as_bytes(), 0)
            .map_err(|cause| self.dir.error("write", LOCK, cause))?;
        Ok(Some(TurnLock { _lock: lock }))
    }

    pub fn activity(&self) -> Result<Activity> {
        if !Lock::is_held(&self.dir, LOCK)? {
            return Ok(Activity::Idle);
        }
        let padded = self
            .dir
            .read(LOCK, CHANNEL_BYTES as u64)?
            .unwrap_or_default();
        let channel = String::from_utf8_lossy(&padded).trim().parse().ok();
        Ok(Activity::Answering(channel))
    }

    /// When the last turn began. Each turn writes the lock file once, at its start.
    pub fn started_at(&self) -> Option<Timestamp> {
        let metadata = self.dir.path_of(LOCK).metadata().ok()?;
        metadata.modified().ok()?.try_into().ok()
    }

    pub fn request_stop(&self) -> Result<()> {
        self.dir.open_or_create(STOP, OpenMode::Update).map(drop)
    }

    pub fn is_stop_requested(&self) -> bool {
        self.dir.has(STOP).unwrap_or(false)
    }

    pub fn acknowledge_stop(&self) -> Result<()> {
        self.dir.remove(STOP)
    }

    pub fn set_stalled(&self, stalled: Option<&Stalled>) -> Result<()> {
        match stalled {
            Some(stalled) => json::write(&self.dir, STALLED, stalled),
            None => self.dir.remove(STALLED),
        }
    }

    pub fn stalled(&self) -> Result<Option<Stalled>> {
        let Some(stalled) = json::read_cache(&self.dir, STALLED) else {
            return Ok(None);
        };
        // A turn that was killed leaves the file behind.
        if self.activity()? == Activity::Idle {
            return Ok(None);
        }
        Ok(Some(stalled))
    }

    /// Records that the job with this answer's id has started. The record is not synced, so a
    /// caller that needs it to outlast a power cut must sync the returned file.
    pub fn begin_job(&self, answer: &MessageId) -> Result<File> {
        let mut file = self.dir.open_or_create(JOB, OpenMode::Append)?;
        writeln!(file, "{answer}").map_err(|cause| self.dir.error("write", JOB, cause))?;
        Ok(file)
    }

    /// Returns the answer's id of each job that has begun and not ended, one a line.
    fn begun_jobs(&self) -> String {
        match self.dir.read(JOB, MAX_JOB_FILE_BYTES) {
            Ok(Some(bytes)) => String::from_utf8_lossy(&bytes).into_owned(),
            _ => String::new(),
        }
    }

    pub fn end_job(&self, answer: &MessageId) -> Result<()> {
        // The file may list other jobs too, which must stay. A job that was cut off can wait while
        // its channel is held, and the agent runs other channels' jobs meanwhile.
        let jobs = self.begun_jobs();
        let others: String = jobs
            .split_inclusive('\n')
            .filter(|id| id.trim() != answer.as_str())
            .collect();
        if others.is_empty() {
            self.dir.remove(JOB)
        } else {
            self.dir.write(JOB, others.as_bytes())
        }
    }

    /// Whether that job was started and never ended.
    pub fn was_cut_off(&self, answer: &MessageId) -> bool {
        self.begun_jobs().lines().any(|id| id == answer.as_str())
    }

    pub fn offer_steering(&self, text: &str) -> Result<Ticket> {
        let ticket = Ticket(ids::hex(1)?);
        self.dir
            .ensure_dir(STEERING)?
            .write(&ticket.file(Steering::Offered), text.as_bytes())?;
        Ok(ticket)
    }

    /// Claims the next steering offer, and returns it with its text.
    pub fn take_steering(&self) -> Result<Option<(Ticket, String)>> {
        let Some(dir) = self.dir.dir(STEERING)? else {
            return Ok(None);
        };
        for name in dir.names()? {
            let ticket = Ticket(name.split('.').nth(1).unwrap_or_default().to_owned());
            if name == ticket.file(Steering::Offered)
                && self.advance(&ticket, Steering::Offered, Steering::Taken)
            {
                let text = dir.read(&ticket.file(Steering::Taken), Ask::MAX_TEXT_BYTES as u64)?;
                return Ok(text.map(|text| (ticket, String::from_utf8_lossy(&text).into_owned())));
            }
        }
        Ok(None)
    }

    /// Moves a ticket to the state `to`. Returns false if it was not in the state `from`.
    pub fn advance(&self, ticket: &Ticket, from: Steering, to: Steering) -> bool {
        let Ok(Some(dir)) = self.dir.dir(STEERING) else {
            return false;
        };
        dir.rename(&ticket.file(from), &ticket.file(to)).is_ok()
    }

    /// Removes the ticket if it is in this state, and returns whether it was.
    pub fn redeem(&self, ticket: &Ticket, state: Steering) -> Result<bool> {
        let dir = self.dir.ensure_dir(STEERING)?;
        // Removing a missing file succeeds too, so only a rename tells whether it was in this
        // state.
        let spent = format!("{}.spent", ticket.0);
        let redeemed = dir.rename(&ticket.file(state), &spent).is_ok();
        dir.remove(&spent)?;
        Ok(redeemed)
    }

    /// Opens the log for the stderr and stray output of a process that this agent starts.
    pub fn open_log(&self) -> Result<File> {
        self.dir.open_log("agent.log")
    }
}
