//! What a session or a script is doing, in the words of `desk status`.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::queue::QueueStatus;
use crate::protocol::SessionName;

/// Of several that apply to a session, the first is shown.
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

/// What a look at a terminal has shown.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalStatus {
    pub session: SessionName,
    pub doing: MemberState,
    pub reason: Option<String>,
    /// When it was first seen doing that.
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
}
