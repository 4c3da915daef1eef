//! What each key does. The same tables give the hints, the menus and the help.

use Command::{Do, Open};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::actions::{
    AgentDeed as A, ChannelDeed as C, Deed, EngineDeed as E, MemberDeed as B, MessageDeed as M,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Step(isize),
    Page(isize),
    Top,
    Bottom,
    Open,
    Back,
    Send,
    Pane(isize),
    Place(isize),
    Filter,
    Inbox,
    Search,
    Engine,
    Members,
    Unread,
    Menu,
    Help,
    Redraw,
    Suspend,
    Quit,
    Leave,
    Do(Deed),
}

/// Its keys, with spaces between them, and what they do. With no keys it is only in the menu.
pub struct Binding(pub &'static str, pub &'static str, pub Command);

impl Binding {
    pub fn key(&self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

pub type Table = &'static [Binding];

pub const ALWAYS: Table = &[
    Binding("Tab", "next pane", Command::Pane(1)),
    Binding("⇧Tab", "previous pane", Command::Pane(-1)),
    Binding("Esc", "back", Command::Back),
    Binding("^K", "find a channel or agent", Command::Filter),
    Binding("^N", "next channel or agent", Command::Place(1)),
    Binding("^P", "previous one", Command::Place(-1)),
    Binding("^G", "inbox", Command::Inbox),
    Binding("^F", "search messages", Command::Search),
    Binding("^O", "members", Command::Members),
    Binding("PgUp", "scroll up", Command::Page(1)),
    Binding("PgDn", "scroll down", Command::Page(-1)),
    Binding("F1", "keys", Command::Help),
    Binding("^L", "redraw", Command::Redraw),
    Binding("^Z", "suspend", Command::Suspend),
    Binding("^C", "quit", Command::Quit),
];

pub const NOT_TYPING: Table = &[
    Binding("↑ k", "up", Command::Step(-1)),
    Binding("↓ j", "down", Command::Step(1)),
    Binding("g Home", "first", Command::Top),
    Binding("G End", "last", Command::Bottom),
    Binding("Space", "menu of actions", Command::Menu),
    Binding("i", "inbox", Command::Inbox),
    Binding("/", "search messages", Command::Search),
    Binding("m", "members", Command::Members),
    Binding("e", "engine", Command::Engine),
    Binding("c", "new channel", Do(Deed::NewChannel)),
    Binding("n", "new agent", Do(Deed::NewAgent)),
    Binding("S", "start the server", Do(Deed::Serve)),
    Binding("?", "keys", Command::Help),
    Binding("q", "quit", Command::Quit),
];

pub const COMPOSER: Table = &[Binding("Enter", "send", Command::Send)];

/// A field above a list that it narrows.
pub const FINDER: Table = &[
    Binding("Enter", "open", Open),
    Binding("↑", "up", Command::Step(-1)),
    Binding("↓", "down", Command::Step(1)),
];

pub const SIDEBAR: Table = &[Binding("Enter", "open", Open)];

pub const CHANNEL: Table = &[
    Binding("a", "add members", Do(Deed::Channel(C::AddMembers))),
    Binding("", "set the goal", Do(Deed::Channel(C::Goal))),
    Binding("D", "delete the channel", Do(Deed::Channel(C::Destroy))),
];

pub const MESSAGE: Table = &[
    Binding("Enter t", "thread", Open),
    Binding("r", "react", Do(Deed::Message(M::React))),
    Binding("y", "copy", Do(Deed::Message(M::Copy))),
    Binding("s", "status", Do(Deed::Message(M::Status))),
    Binding("E", "edit", Do(Deed::Message(M::Edit))),
    Binding("x", "delete", Do(Deed::Message(M::Delete))),
    Binding("u", "to what is unread", Command::Unread),
];

pub const MEMBER: Table = &[
    Binding("M", "mute", Do(Deed::Member(B::Mute))),
    Binding("l", "lead", Do(Deed::Member(B::Lead))),
    Binding("x", "remove", Do(Deed::Member(B::Remove))),
    Binding("r", "restart", Do(Deed::Agent(A::Restart))),
    Binding("Enter", "open its conversation", Open),
];

pub const AGENT: Table = &[
    Binding("s", "stop", Do(Deed::Agent(A::Stop))),
    Binding("r", "restart", Do(Deed::Agent(A::Restart))),
    Binding("a", "add to a channel", Do(Deed::Agent(A::Join))),
    Binding("R", "rename", Do(Deed::Agent(A::Rename))),
    Binding("E", "edit its role", Do(Deed::Agent(A::Role))),
    Binding("", "choose its face", Do(Deed::Agent(A::Face))),
    Binding("", "move to a folder", Do(Deed::Agent(A::Move))),
    Binding("y", "copy its folder", Do(Deed::Agent(A::CopyFolder))),
    Binding("w", "export the conversation", Do(Deed::Agent(A::Export))),
    Binding("D", "delete the agent", Do(Deed::Agent(A::Delete))),
];

pub const INBOX: Table =
    &[Binding("Enter", "open or answer", Open), Binding("r", "react", Do(Deed::Message(M::React)))];

pub const ENGINE: Table = &[
    Binding("p", "pause/resume", Do(Deed::Engine(E::Pause))),
    Binding("d", "deliver now", Do(Deed::Engine(E::Deliver))),
    Binding("x", "drop", Do(Deed::Engine(E::Drop))),
    Binding("I", "mark idle", Do(Deed::Engine(E::Idle))),
    Binding("D", "drain all", Do(Deed::Engine(E::Drain))),
    Binding("B", "rebuild", Do(Deed::Engine(E::Rebuild))),
];

pub const SECTIONS: [(&str, Table); 7] = [
    ("Anywhere (^ is Ctrl)", ALWAYS),
    ("When not typing", NOT_TYPING),
    ("On a message", MESSAGE),
    ("In a channel", CHANNEL),
    ("On a member", MEMBER),
    ("On an agent", AGENT),
    ("In the engine", ENGINE),
];

fn name(key: KeyEvent) -> Option<String> {
    let plain = match (key.code, key.modifiers - KeyModifiers::SHIFT) {
        (KeyCode::Char(c), KeyModifiers::CONTROL) => {
            return Some(format!("^{}", c.to_ascii_uppercase()));
        }
        (_, modifiers) if !modifiers.is_empty() => return None,
        (KeyCode::Char(' '), _) => "Space",
        (KeyCode::Char(c), _) => return Some(c.into()),
        (KeyCode::Enter, _) if key.modifiers.is_empty() => "Enter",
        (KeyCode::Tab, _) => "Tab",
        (KeyCode::BackTab, _) => "⇧Tab",
        (KeyCode::Esc, _) => "Esc",
        (KeyCode::Up, _) => "↑",
        (KeyCode::Down, _) => "↓",
        (KeyCode::Home, _) => "Home",
        (KeyCode::End, _) => "End",
        (KeyCode::PageUp, _) => "PgUp",
        (KeyCode::PageDown, _) => "PgDn",
        (KeyCode::F(1), _) => "F1",
        _ => return None,
    };
    Some(plain.into())
}

pub fn find(tables: &[Table], key: KeyEvent) -> Option<Command> {
    let name = name(key)?;
    tables
        .iter()
        .copied()
        .flatten()
        .find(|binding| binding.0.split(' ').any(|key| key == name))
        .map(|binding| binding.2)
}
