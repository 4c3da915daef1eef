//! What a session or a script is doing, in the words of `desk status`.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::queue::QueueStatus;
use crate::protocol::SessionName;
use crate::protocol::agent::AgentId;

/// What a session is doing. If several states apply, the one that is listed first here is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    Paused,
    NeedsYou,
    Working,
    Held,
    Offline,
    Idle,
}

impl fmt::Display for MemberState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a terminal was doing when desk last read it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalStatus {
    pub session: SessionName,
    #[serde(rename = "doing")]
    pub state: MemberState,
    pub reason: Option<String>,
    /// When it was first seen in that state.
    pub since: Timestamp,
    /// While it is working, when a person last typed a prompt into it.
    pub typed_at: Option<Timestamp>,
    /// While it waits for a permission, what its screen asks about.
    #[serde(default)]
    pub question: Option<String>,
}

impl TerminalStatus {
    /// Why it waits, with what it asks about. `None` if it asks nothing.
    pub fn reason_with_question(&self) -> Option<String> {
        let question = self.question.as_ref()?;
        match &self.reason {
            Some(reason) => Some(format!("{reason}: {question}")),
            None => Some(question.clone()),
        }
    }
}

/// The queues and the terminals, as they are known without a new look at any pane.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Presence {
    /// Each status lists only the item that is being sent.
    pub queues: Vec<QueueStatus>,
    pub terminals: Vec<TerminalStatus>,
    /// The headless agents that have left work running.
    #[serde(default)]
    pub background: Vec<AgentId>,
}

impl Presence {
    pub fn queue(&self, name: &SessionName) -> Option<&QueueStatus> {
        self.queues.iter().find(|queue| queue.session_id == *name)
    }

    pub fn terminal(&self, name: &SessionName) -> Option<&TerminalStatus> {
        self.terminals.iter().find(|seen| seen.session == *name)
    }
}
