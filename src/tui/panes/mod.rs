//! What can be in each part of the screen, and how its inside is drawn.

pub mod agent;
pub mod board;
pub mod engine;
pub mod inbox;
pub mod member;
pub mod members;
pub mod recap;
pub mod search;
pub mod sidebar;
pub mod task;

use super::destination::Destination;
use super::feed::Feed;
use super::scroll::Picker;
use crate::protocol::{ChannelName, Entry, Handle};

pub enum Main {
    Welcome,
    Channel(Box<Feed>),
    Board(Box<board::BoardPane>),
    Agent(Box<agent::AgentPane>),
    /// A terminal, a command or a script.
    Member(Destination),
    Recap(Box<recap::RecapPane>),
    Inbox(inbox::Inbox),
    Search(Box<search::SearchPane>),
    Stars(Picker<Entry>),
    Engine(Picker<engine::EngineRow>),
}

/// The pane that is shown beside a channel or its board.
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

impl Focus {
    pub fn is_in_sidebar(self) -> bool {
        matches!(self, Self::Sidebar | Self::Filter)
    }

    pub fn is_beside(self) -> bool {
        matches!(self, Self::Side | Self::SideInput)
    }
}

impl Main {
    pub fn place(&self) -> Option<Destination> {
        Some(match self {
            Self::Welcome => return None,
            Self::Channel(feed) => Destination::Channel(feed.conversation.channel.clone()),
            Self::Board(board) => Destination::Board(board.overview.channel.clone()),
            Self::Agent(talk) => Destination::Agent(talk.named.name.clone()),
            Self::Member(place) => place.clone(),
            Self::Recap(_) => Destination::Recap,
            Self::Inbox(_) => Destination::Inbox,
            Self::Search(search) => search
                .view
                .clone()
                .map_or(Destination::Search, Destination::View),
            Self::Stars(_) => Destination::Stars,
            Self::Engine(_) => Destination::Engine,
        })
    }

    pub fn channel(&self) -> Option<&ChannelName> {
        match self {
            Self::Channel(feed) => Some(&feed.conversation.channel),
            Self::Board(board) => Some(&board.overview.channel),
            _ => None,
        }
    }

    /// The task that is open, on a page of its own.
    pub fn page(&mut self) -> Option<&mut task::TaskPane> {
        if let Self::Board(board) = self {
            board.page.as_mut()
        } else {
            None
        }
    }
}
