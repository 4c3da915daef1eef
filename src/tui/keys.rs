//! What each key does. The same tables give the hints, the menus and the help.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::command::ChatCommand::{self, Do, Open};
use super::command::{
    Action, AgentAction as A, ChannelAction as C, MemberAction as B, MessageAction as M,
    QueueAction as E, SessionAction as S, TaskAction as T,
};

/// Its keys, with spaces between them, and what they do. With no keys it is only in the menu.
pub struct KeyBinding(pub &'static str, pub &'static str, pub ChatCommand);

impl KeyBinding {
    pub fn key(&self) -> &'static str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

pub type Table = &'static [KeyBinding];

pub const ALWAYS: Table = &[
    KeyBinding("Tab", "next pane", ChatCommand::Pane(1)),
    KeyBinding("⇧Tab", "previous pane", ChatCommand::Pane(-1)),
    KeyBinding("Esc", "back", ChatCommand::Back),
    KeyBinding("^K", "find a channel or member", ChatCommand::Filter),
    KeyBinding("^N", "next channel or agent", ChatCommand::Place(1)),
    KeyBinding("^P", "previous one", ChatCommand::Place(-1)),
    KeyBinding("^T", "task board, and back", ChatCommand::Board),
    KeyBinding("^R", "while you were away", ChatCommand::Recap),
    KeyBinding("^G", "inbox", ChatCommand::Inbox),
    KeyBinding("^F", "search messages", ChatCommand::Search),
    KeyBinding("^O", "members", ChatCommand::Members),
    KeyBinding("PgUp", "scroll up", ChatCommand::Page(1)),
    KeyBinding("PgDn", "scroll down", ChatCommand::Page(-1)),
    KeyBinding("F1", "keys", ChatCommand::Help),
    KeyBinding("^L", "redraw", ChatCommand::Redraw),
    KeyBinding("^Z", "suspend", ChatCommand::Suspend),
    KeyBinding("^C", "quit", ChatCommand::Quit),
];

pub const NOT_TYPING: Table = &[
    KeyBinding("↑ k", "up", ChatCommand::Step(-1)),
    KeyBinding("↓ j", "down", ChatCommand::Step(1)),
    KeyBinding("g Home", "first", ChatCommand::Top),
    KeyBinding("G End", "last", ChatCommand::Bottom),
    KeyBinding("Space", "menu of actions", ChatCommand::Menu),
    KeyBinding("b", "task board, and back", ChatCommand::Board),
    KeyBinding("i", "inbox", ChatCommand::Inbox),
    KeyBinding("/", "search messages", ChatCommand::Search),
    KeyBinding("m", "members", ChatCommand::Members),
    KeyBinding("e", "engine", ChatCommand::Engine),
    KeyBinding("c", "new channel", Do(Action::NewChannel)),
    KeyBinding("n", "new agent", Do(Action::NewAgent)),
    KeyBinding("S", "start the server", Do(Action::Serve)),
    KeyBinding("X", "stop everyone", Do(Action::StopAll)),
    KeyBinding("U", "resume everyone", Do(Action::ResumeAll)),
    KeyBinding("?", "keys", ChatCommand::Help),
    KeyBinding("q", "quit", ChatCommand::Quit),
];

pub const COMPOSER: Table = &[KeyBinding("Enter", "send", ChatCommand::Send)];

/// A field above a list that it narrows.
pub const FINDER: Table = &[
    KeyBinding("Enter", "open", Open),
    KeyBinding("↑", "up", ChatCommand::Step(-1)),
    KeyBinding("↓", "down", ChatCommand::Step(1)),
];

pub const SEARCH: Table = &[KeyBinding("^S", "save as a view", Do(Action::SaveView))];

pub const VIEW: Table = &[KeyBinding("x", "delete the view", Do(Action::RemoveView))];

pub const SIDEBAR: Table = &[KeyBinding("Enter", "open", Open)];

pub const CHANNEL: Table = &[
    KeyBinding("a", "add members", Do(Action::Channel(C::AddMembers))),
    KeyBinding("A", "attach a file", Do(Action::Attach)),
    KeyBinding(
        "C",
        "continue a held round",
        Do(Action::Channel(C::Continue)),
    ),
    KeyBinding("", "set the title", Do(Action::Channel(C::Title))),
    KeyBinding("", "set the goal", Do(Action::Channel(C::Goal))),
    KeyBinding("D", "delete the channel", Do(Action::Channel(C::Destroy))),
];

pub const MESSAGE: Table = &[
    KeyBinding("Enter t", "thread", Open),
    KeyBinding("r", "react", Do(Action::Message(M::React))),
    KeyBinding(">", "quote", Do(Action::Message(M::Quote))),
    KeyBinding("o", "open its file", Do(Action::Message(M::OpenFile))),
    KeyBinding("*", "star", Do(Action::Message(M::Star))),
    KeyBinding("f", "share", Do(Action::Message(M::Share))),
    KeyBinding("y", "copy", Do(Action::Message(M::Copy))),
    KeyBinding("s", "status", Do(Action::Message(M::Status))),
    KeyBinding("E", "edit", Do(Action::Message(M::Edit))),
    KeyBinding("x", "delete", Do(Action::Message(M::Delete))),
    KeyBinding("u", "to what is unread", ChatCommand::Unread),
];

pub const BOARD: Table = &[
    KeyBinding("Enter", "open", Open),
    KeyBinding("a", "add", Do(Action::Task(T::Add))),
];

pub const ANY_TASK: Table = &[KeyBinding("#", "open by id", Do(Action::Task(T::Find)))];

pub const TASK: Table = &[KeyBinding("t", "thread", ChatCommand::Thread)];

pub const UNFINISHED: Table = &[
    KeyBinding("r", "reassign", Do(Action::Task(T::Reassign))),
    KeyBinding("x", "cancel", Do(Action::Task(T::Cancel))),
];

pub const REOPEN: Table = &[KeyBinding("o", "reopen", Do(Action::Task(T::Reopen)))];

pub const REVIEW: Table = &[
    KeyBinding("A", "approve", Do(Action::Task(T::Approve))),
    KeyBinding("R", "reject", Do(Action::Task(T::Reject))),
];

pub const CHANGE: Table = &[
    KeyBinding("]", "next file", ChatCommand::File(1)),
    KeyBinding("[", "previous", ChatCommand::File(-1)),
];

pub const SESSION: Table = &[KeyBinding(
    "p",
    "stop/resume",
    Do(Action::Session(S::Pause)),
)];

pub const TERMINAL: Table = &[KeyBinding(
    "Enter",
    "go to its pane",
    Do(Action::Session(S::GoToPane)),
)];

pub const STARS: Table = &[
    KeyBinding("Enter", "open", Open),
    KeyBinding("*", "unstar", Do(Action::Message(M::Star))),
];

pub const MEMBER: Table = &[
    KeyBinding("M", "mute", Do(Action::Member(B::Mute))),
    KeyBinding("l", "lead", Do(Action::Member(B::Lead))),
    KeyBinding("x", "remove", Do(Action::Member(B::Remove))),
    KeyBinding("r", "restart", Do(Action::Agent(A::Restart))),
    KeyBinding("Enter", "open", Open),
];

pub const AGENT: Table = &[
    KeyBinding("o", "options", Do(Action::Agent(A::Settings))),
    KeyBinding("s", "end its turn", Do(Action::Agent(A::Stop))),
    KeyBinding("C", "compact", Do(Action::Agent(A::Compact))),
    KeyBinding("F", "fork", Do(Action::Agent(A::Fork))),
    KeyBinding("r", "restart", Do(Action::Agent(A::Restart))),
    KeyBinding("a", "add to a channel", Do(Action::Agent(A::Join))),
    KeyBinding("R", "rename", Do(Action::Agent(A::Rename))),
    KeyBinding("E", "edit its role", Do(Action::Agent(A::Role))),
    KeyBinding("", "set its title", Do(Action::Agent(A::Title))),
    KeyBinding("", "choose its face", Do(Action::Agent(A::Face))),
    KeyBinding("", "move to a folder", Do(Action::Agent(A::Move))),
    KeyBinding("y", "copy its folder", Do(Action::Agent(A::CopyFolder))),
    KeyBinding("w", "export the conversation", Do(Action::Agent(A::Export))),
    KeyBinding("D", "delete the agent", Do(Action::Agent(A::Delete))),
];

pub const INBOX: Table = &[KeyBinding("Enter", "open or answer", Open)];

pub const HOLD: Table = &[KeyBinding(
    "C",
    "continue",
    Do(Action::Channel(C::Continue)),
)];

pub const FAILURE: Table = &[KeyBinding("x", "dismiss", Do(Action::Dismiss))];

pub const CALL: Table = &[KeyBinding("r", "react", Do(Action::Message(M::React)))];

pub const ENGINE: Table = &[
    KeyBinding("p", "pause/resume", Do(Action::Engine(E::Pause))),
    KeyBinding("d", "deliver now", Do(Action::Engine(E::Deliver))),
    KeyBinding("x", "drop", Do(Action::Engine(E::Drop))),
    KeyBinding("I", "mark idle", Do(Action::Engine(E::Idle))),
    KeyBinding("D", "drain all", Do(Action::Engine(E::Drain))),
    KeyBinding("B", "rebuild", Do(Action::Engine(E::Rebuild))),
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

pub fn find(tables: &[Table], key: KeyEvent) -> Option<ChatCommand> {
    let name = name(key)?;
    tables
        .iter()
        .copied()
        .flatten()
        .find(|binding| binding.0.split(' ').any(|key| key == name))
        .map(|binding| binding.2)
}
