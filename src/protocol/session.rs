//! Something that can be woken, and the way to it.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::{MemberType, SessionName};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub name: SessionName,
    #[serde(rename = "type")]
    pub kind: MemberType,
    /// Its project folder: qualifies its handle, and is where its command runs.
    pub dir: PathBuf,
    #[serde(flatten)]
    pub via: Via,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "transport", rename_all = "lowercase")]
pub enum Via {
    Exec { command: String },
    Tmux(Pane),
    Acp(Agent),
}

/// One tmux pane, pinned so that no other can be mistaken for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pane {
    /// As the user wrote it. Only shown.
    pub target: String,
    pub socket: PathBuf,
    /// `%N`. A restarted tmux hands these out again.
    pub pane: String,
    /// The tmux server's process id and start time.
    pub server: String,
    /// What was reading the terminal at registration, if it was no shell.
    pub program: Option<String>,
    /// Whether keystrokes wait while they could do harm.
    pub hold: bool,
}

/// A session that is known to be an agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamedAgent {
    pub name: SessionName,
    pub dir: PathBuf,
    #[serde(flatten)]
    pub agent: Agent,
}

impl Session {
    pub fn into_agent(self) -> Option<NamedAgent> {
        let Via::Acp(agent) = self.via else { return None };
        Some(NamedAgent { name: self.name, dir: self.dir, agent })
    }
}

impl From<NamedAgent> for Session {
    fn from(NamedAgent { name, dir, agent }: NamedAgent) -> Self {
        Self { name, kind: MemberType::of_provider(&agent.provider), dir, via: Via::Acp(agent) }
    }
}

impl Via {
    pub fn transport(&self) -> &'static str {
        match self {
            Self::Exec { .. } => "exec",
            Self::Tmux(_) => "tmux",
            Self::Acp(_) => "acp",
        }
    }

    /// Whether the user asked for the same thing, even if tmux has restarted since.
    pub fn has_same_target(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tmux(a), Self::Tmux(b)) => (&a.target, &a.socket) == (&b.target, &b.socket),
            _ => self == other,
        }
    }
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exec { command } => f.write_str(command),
            Self::Acp(agent) => agent.provider.fmt(f),
            Self::Tmux(Pane { target, pane, .. }) if target == pane => f.write_str(pane),
            Self::Tmux(Pane { target, pane, .. }) => write!(f, "{target} ({pane})"),
        }
    }
}
