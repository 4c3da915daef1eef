//! What the main pane and the side pane can show. Each submodule holds and draws one kind of pane.

pub mod agent;
pub mod board;
pub mod engine;
pub mod inbox;
mod member;
pub mod members;
pub mod recap;
pub mod search;
pub mod sidebar;
pub mod stars;
mod task;
pub mod task_page;

use ratatui::layout::Rect;
use ratatui::widgets::{Borders, Paragraph};

use self::agent::AgentPane;
use self::board::BoardPane;
use self::engine::EngineRow;
use self::inbox::InboxPane;
use self::recap::RecapPane;
use self::search::SearchPane;
use self::task::TaskPane;
use super::canvas::Canvas;
use super::destination::Destination;
use super::feed::Feed;
use super::field::Field;
use super::focus::Focus;
use super::lines::span;
use super::picker::{AnyPicker, Picker};
use super::style::{BOLD, DIM, PLAIN};
use crate::protocol::{Channel, ChannelName, Entry, Handle};

const WELCOME: &str = "Channels where your agents talk.

c  create a channel
n  create an agent
?  list the keys
q  quit";

pub enum MainPane {
    Welcome,
    Channel(Box<Feed>),
    Board(Box<BoardPane>),
    Agent(Box<AgentPane>),
    /// A terminal, a command or a script.
    Member(Destination),
    Recap(Box<RecapPane>),
    Inbox(InboxPane),
    Search(Box<SearchPane>),
    Stars(Picker<Entry>),
    Engine(Picker<EngineRow>),
}

impl MainPane {
    pub fn destination(&self) -> Option<Destination> {
        Some(match self {
            Self::Welcome => return None,
            Self::Channel(feed) => Destination::Channel(feed.conversation.channel.clone()),
            Self::Board(board) => Destination::Board(board.overview.channel.clone()),
            Self::Agent(pane) => Destination::Agent(pane.named.name.clone()),
            Self::Member(member) => member.clone(),
            Self::Recap(_) => Destination::Recap,
            Self::Inbox(_) => Destination::Inbox,
            Self::Search(search) => match &search.view {
                Some(name) => Destination::View(name.clone()),
                None => Destination::Search,
            },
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

    /// Whether one task's page is open in place of its board.
    pub fn shows_task(&self) -> bool {
        matches!(self, Self::Board(board) if board.open_task.is_some())
    }

    pub fn task_mut(&mut self) -> Option<&mut TaskPane> {
        match self {
            Self::Board(board) => board.open_task.as_mut(),
            _ => None,
        }
    }

    pub fn feed_mut(&mut self) -> Option<&mut Feed> {
        match self {
            Self::Channel(feed) => Some(feed),
            _ => None,
        }
    }

    pub fn field_mut(&mut self) -> Option<&mut Field> {
        match self {
            Self::Channel(feed) => Some(&mut feed.composer.field),
            Self::Agent(pane) => Some(&mut pane.composer.field),
            Self::Search(search) => Some(&mut search.query),
            _ => None,
        }
    }

    pub fn list_mut(&mut self) -> Option<&mut dyn AnyPicker> {
        if self.shows_task() {
            return None;
        }
        match self {
            Self::Board(board) => Some(&mut board.list),
            Self::Recap(pane) => Some(&mut pane.list),
            Self::Inbox(inbox) => Some(&mut inbox.list),
            Self::Search(search) => Some(&mut search.hits),
            Self::Stars(list) => Some(list),
            Self::Engine(list) => Some(list),
            Self::Welcome | Self::Channel(_) | Self::Agent(_) | Self::Member(_) => None,
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect) {
        match self {
            Self::Welcome => draw_welcome(canvas, area),
            Self::Channel(feed) => draw_channel(canvas, area, feed),
            Self::Board(board) => board.draw(canvas, area),
            Self::Agent(pane) => pane.draw(canvas, area),
            Self::Member(destination) => member::draw(canvas, area, destination),
            Self::Recap(pane) => pane.draw(canvas, area),
            Self::Inbox(inbox) => inbox.draw(canvas, area),
            Self::Search(search) => search.draw(canvas, area),
            Self::Stars(list) => stars::draw(canvas, area, list),
            Self::Engine(list) => engine::draw(canvas, area, list),
        }
    }
}

fn draw_welcome(canvas: &mut Canvas<'_, '_>, area: Rect) {
    let area = canvas.draw_title(area, "Welcome", "");
    let lines = canvas.content_context(area).wrap(" ", WELCOME, PLAIN);
    canvas.frame.render_widget(Paragraph::new(lines), area);
}

fn draw_channel(canvas: &mut Canvas<'_, '_>, area: Rect, feed: &mut Feed) {
    let snapshot = canvas.cx.snapshot;
    let name = &feed.conversation.channel;
    let members = snapshot.members(name);
    let goal = match snapshot.channels.get(name) {
        Some(overview) => overview.channel.goal.as_str(),
        None => "",
    };
    let member_count = match members.len() {
        1 => "1 member".into(),
        count => format!("{count} members"),
    };

    let area = canvas.draw_channel_heading(area, name, goal, &member_count);
    feed.draw(canvas, area, Focus::Main, members);
}

/// The pane that is shown beside a channel or its board.
pub enum SidePane {
    Thread(Box<Feed>),
    Members(Picker<Handle>),
}

impl SidePane {
    pub fn feed_mut(&mut self) -> Option<&mut Feed> {
        match self {
            Self::Thread(feed) => Some(feed),
            Self::Members(_) => None,
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas<'_, '_>, area: Rect, channel: &Channel) {
        let title = match self {
            Self::Thread(_) => "Thread",
            Self::Members(_) => "Members",
        };
        let area = canvas.draw_border(area, Borders::LEFT);
        let area = canvas.draw_heading(area, vec![span(title, BOLD)], span("Esc closes", DIM));

        match self {
            Self::Thread(feed) => feed.draw(canvas, area, Focus::Side, &channel.members),
            Self::Members(list) => members::draw(canvas, area, list, channel),
        }
    }
}
