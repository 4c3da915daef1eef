//! What can be in each part of the screen, and how its inside is drawn.

pub mod agent;
pub mod engine;
pub mod inbox;
pub mod members;
pub mod search;
pub mod sidebar;

use super::feed::Feed;
use super::scroll::Picker;
use crate::protocol::{ChannelName, Handle, SessionName};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Inbox,
    Search,
    Engine,
    Channel(ChannelName),
    Agent(SessionName),
}

pub enum Main {
    Welcome,
    Channel(Box<Feed>),
    Agent(Box<agent::AgentPane>),
    Inbox(inbox::Inbox),
    Search(Box<search::SearchPane>),
    Engine(Picker<engine::EngineRow>),
}

/// The pane that is shown beside a channel.
pub enum Side {
    Thread(Box<Feed>),
    Members(Picker<Handle>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Focus {
    Filter,
    Sidebar,
    Main,
    MainInput,
    Side,
    SideInput,
}

impl Main {
    pub fn place(&self) -> Option<Destination> {
        Some(match self {
            Self::Welcome => return None,
            Self::Channel(feed) => Destination::Channel(feed.conversation.channel.clone()),
            Self::Agent(talk) => Destination::Agent(talk.named.name.clone()),
            Self::Inbox(_) => Destination::Inbox,
            Self::Search(_) => Destination::Search,
            Self::Engine(_) => Destination::Engine,
        })
    }

    pub fn channel(&self) -> Option<&ChannelName> {
        if let Self::Channel(feed) = self { Some(&feed.conversation.channel) } else { None }
    }
}
