//! The places that the sidebar lists.

use crate::ops::{SessionKind, StatusRow};
use crate::protocol::{ChannelName, Handle, Line, SessionName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Recap,
    Inbox,
    Search,
    Stars,
    Engine,
    View(Line),
    Channel(ChannelName),
    Board(ChannelName),
    Agent(SessionName),
    /// A terminal or a command.
    Session(SessionName),
    Script(Handle),
}

impl Destination {
    pub fn of_member(StatusRow { name, kind, .. }: &StatusRow) -> Option<Self> {
        match kind {
            SessionKind::Headless => name
                .parse()
                .ok()
                .filter(|it: &SessionName| !it.is_assistant())
                .map(Self::Agent),
            SessionKind::Terminal | SessionKind::Command => name.parse().ok().map(Self::Session),
            SessionKind::Script => name.parse().ok().map(Self::Script),
        }
    }

    pub fn session(&self) -> Option<&SessionName> {
        match self {
            Self::Agent(name) | Self::Session(name) => Some(name),
            _ => None,
        }
    }
}
