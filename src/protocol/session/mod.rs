//! A session, which is something that can be woken, and the transport that reaches it.

pub mod presence;
pub mod queue;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::agent::Agent;
use super::string_type::string_type;
use super::{MemberType, SessionName};
use crate::{Error, Result};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    pub name: SessionName,
    #[serde(rename = "type")]
    pub kind: MemberType,
    /// The session's project folder. It qualifies the session's handle, and its command runs there.
    pub dir: PathBuf,
    #[serde(flatten)]
    pub via: Via,
}

/// The transport by which a prompt reaches a session, with what that transport needs to know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "transport", rename_all = "lowercase")]
pub enum Via {
    /// Runs a command for each prompt.
    Exec {
        command: String,
        /// How long the command may run, in seconds.
        #[serde(default = "Via::default_timeout_seconds")]
        timeout: u64,
    },
    /// Types the prompt into a tmux pane.
    Tmux(Pane),
    /// Starts a turn of a headless agent.
    Acp(Agent),
    /// Delivers through the hook of the Claude Code that runs in this pane.
    Claude(Pane),
    Codex(Codex),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Codex {
    pub program: PathBuf,
    /// The user's `PATH`, on which that program finds Node.js.
    pub path: String,
    pub codex_home: PathBuf,
    pub profile: Option<String>,
    pub binding: Binding,
}

/// Which Codex thread is meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Binding {
    Thread(ThreadId),
    /// The thread is whichever one this pane shows.
    Pane(Pane),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ThreadId(String);
string_type!(ThreadId);

impl FromStr for ThreadId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_uuid = text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
            && text.bytes().all(|b| b == b'-' || b.is_ascii_hexdigit());
        if !is_uuid {
            return Err(Error::refused(
                "a Codex thread's id is a UUID, as in $CODEX_THREAD_ID",
            ));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// The process that `desk run` started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub pid: u32,
    /// The start time, in clock ticks since boot. It tells this process from a later one with its
    /// id.
    pub birth: u64,
    pub at: Timestamp,
}

/// One tmux pane, pinned so that no other can be mistaken for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pane {
    /// The target as the user wrote it. It is shown, but not used to find the pane.
    pub target: String,
    pub socket: PathBuf,
    /// The pane's id, `%N`. A restarted tmux reuses these ids.
    pub pane: String,
    /// The tmux server's process id and start time.
    pub server: String,
    /// What was reading the terminal at registration, if it was no shell.
    pub program: Option<String>,
    /// Whether desk reads the screen before it types, and waits while keystrokes could do harm.
    /// `--no-hold` turns this off.
    pub hold: bool,
    /// The process in the pane, if `desk run` started it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Run>,
}

impl Pane {
    /// The command that shows this pane, whichever tmux server has it.
    pub fn attach_command(&self) -> String {
        let socket = super::text::shell_word(&self.socket.to_string_lossy());
        format!("tmux -S {socket} attach -t {}", self.pane)
    }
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
        let Via::Acp(agent) = self.via else {
            return None;
        };
        Some(NamedAgent {
            name: self.name,
            dir: self.dir,
            agent,
        })
    }
}

impl From<NamedAgent> for Session {
    fn from(NamedAgent { name, dir, agent }: NamedAgent) -> Self {
        Self {
            name,
            kind: MemberType::of_provider(&agent.provider),
            dir,
            via: Via::Acp(agent),
        }
    }
}

impl Via {
    /// How many seconds a command may run, unless the user has chosen.
    pub fn default_timeout_seconds() -> u64 {
        600
    }

    pub fn transport(&self) -> &'static str {
        match self {
            Self::Exec { .. } => "exec",
            Self::Tmux(_) => "tmux",
            Self::Acp(_) => "acp",
            Self::Claude(_) => "claude",
            Self::Codex(_) => "codex",
        }
    }

    pub fn is_terminal(&self) -> bool {
        !matches!(self, Self::Exec { .. } | Self::Acp(_))
    }

    pub fn pane(&self) -> Option<&Pane> {
        match self {
            Self::Tmux(pane)
            | Self::Claude(pane)
            | Self::Codex(Codex {
                binding: Binding::Pane(pane),
                ..
            }) => Some(pane),
            Self::Exec { .. } | Self::Acp(_) | Self::Codex(_) => None,
        }
    }

    /// Whether the user asked for the same thing, even if tmux has restarted since.
    pub fn has_same_target(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Tmux(a), Self::Tmux(b)) => (&a.target, &a.socket) == (&b.target, &b.socket),
            (Self::Exec { command: a, .. }, Self::Exec { command: b, .. }) => a == b,
            _ => self == other,
        }
    }
}

impl fmt::Display for Via {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exec { command, .. } => f.write_str(command),
            Self::Acp(agent) => agent.provider.fmt(f),
            Self::Codex(Codex {
                binding: Binding::Thread(id),
                ..
            }) => id.fmt(f),
            Self::Tmux(pane)
            | Self::Claude(pane)
            | Self::Codex(Codex {
                binding: Binding::Pane(pane),
                ..
            }) => match pane {
                Pane { target, pane, .. } if target == pane => f.write_str(pane),
                Pane { target, pane, .. } => write!(f, "{target} ({pane})"),
            },
        }
    }
}
