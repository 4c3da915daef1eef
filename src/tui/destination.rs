//! The places that the sidebar lists and the main pane can show.

use crate::ops::{SessionKind, StatusRow};
use crate::protocol::{ChannelName, Handle, Line, SessionName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Recap,
    Inbox,
    Search,
    Stars,
    Engine,
    /// A saved search, by its name.
    View(Line),
    Channel(ChannelName),
    Board(ChannelName),
    /// A headless agent.
    Agent(SessionName),
    /// A terminal or a command.
    Session(SessionName),
    Script(Handle),
}

impl Destination {
    /// Returns `None` for the assistant, which the chat does not list.
    pub fn of_member(row: &StatusRow) -> Option<Self> {
        match row.kind {
            SessionKind::Headless => {
                let name: SessionName = row.name.parse().ok()?;
                if name.is_assistant() {
                    return None;
                }
                Some(Self::Agent(name))
            }
            SessionKind::Terminal | SessionKind::Command => {
                row.name.parse().ok().map(Self::Session)
            }
            SessionKind::Script => row.name.parse().ok().map(Self::Script),
            SessionKind::Check | SessionKind::Target => None,
        }
    }

    pub fn session(&self) -> Option<&SessionName> {
        match self {
            Self::Agent(name) | Self::Session(name) => Some(name),
            _ => None,
        }
    }

    pub fn has_composer(&self) -> bool {
        matches!(self, Self::Channel(_) | Self::Agent(_))
    }
}
