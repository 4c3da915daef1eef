//! What each key does. The same tables give the hints, the menus and the help.
//!
//! Each table holds the keys of one situation, such as a selected message. A key is looked up in
//! the tables of the focused part, then in [`ALWAYS`], and last in [`NOT_TYPING`] unless a text
//! field has the focus. So one letter can mean different things in different panes.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::command::ChatCommand::{self, Do, Open};
use super::command::{
    Action, AgentAction, ChannelAction, Direction, MemberAction, MessageAction, QueueAction,
    SessionAction, TaskAction,
};

pub struct KeyBinding {
    /// The names of the keys, separated by spaces. A binding with none is only in the menu.
    pub keys: &'static str,
    pub label: &'static str,
    pub command: ChatCommand,
}

impl KeyBinding {
    pub fn has_key(&self) -> bool {
        !self.keys.is_empty()
    }

    pub fn first_key(&self) -> &'static str {
        self.keys.split(' ').next().unwrap_or_default()
    }
}

pub type KeyTable = &'static [KeyBinding];

/// Returns the command of the first binding that has this key.
pub fn find(tables: &[KeyTable], key: KeyEvent) -> Option<ChatCommand> {
    let pressed = key_name(key)?;
    let mut bindings = tables.iter().copied().flatten();
    let binding = bindings.find(|binding| binding.keys.split(' ').any(|name| name == pressed))?;
    Some(binding.command)
}

/// Spells a key as the tables do.
fn key_name(key: KeyEvent) -> Option<String> {
    let modifiers = key.modifiers - KeyModifiers::SHIFT;
    if modifiers == KeyModifiers::CONTROL {
        let letter = key.code.as_char()?;
        return Some(format!("^{}", letter.to_ascii_uppercase()));
    }
    if !modifiers.is_empty() {
        return None;
    }

    let name = match key.code {
        KeyCode::Char(' ') => "Space",
        KeyCode::Char(letter) => return Some(letter.into()),
        // Shift-Enter is a line break.
        KeyCode::Enter if key.modifiers.is_empty() => "Enter",
        KeyCode::Tab => "Tab",
        KeyCode::BackTab => "⇧Tab",
        KeyCode::Esc => "Esc",
        KeyCode::Up => "↑",
        KeyCode::Down => "↓",
        KeyCode::Home => "Home",
        KeyCode::End => "End",
        KeyCode::PageUp => "PgUp",
        KeyCode::PageDown => "PgDn",
        KeyCode::F(1) => "F1",
        _ => return None,
    };
    Some(name.into())
}

pub const ALWAYS: KeyTable = &[
    bind("Tab", "next pane", ChatCommand::CycleFocus(Direction::Next)),
    bind(
        "⇧Tab",
        "previous pane",
        ChatCommand::CycleFocus(Direction::Previous),
    ),
    bind("Esc", "back", ChatCommand::Back),
    bind("^K", "find a channel or member", ChatCommand::Filter),
    bind(
        "^N",
        "next channel or agent",
        ChatCommand::SwitchConversation(Direction::Next),
    ),
    bind(
        "^P",
        "previous one",
        ChatCommand::SwitchConversation(Direction::Previous),
    ),
    bind("^T", "task board, and back", ChatCommand::Board),
    bind("^R", "while you were away", ChatCommand::Recap),
    bind("^G", "inbox", ChatCommand::Inbox),
    bind("^F", "search messages", ChatCommand::Search),
    bind("^O", "members", ChatCommand::Members),
    bind("PgUp", "scroll up", ChatCommand::ScrollPages(1)),
    bind("PgDn", "scroll down", ChatCommand::ScrollPages(-1)),
    bind("F1", "keys", ChatCommand::Help),
    bind("^L", "redraw", ChatCommand::Redraw),
    bind("^Z", "suspend", ChatCommand::Suspend),
    bind("^C", "quit", ChatCommand::Quit),
];

pub const NOT_TYPING: KeyTable = &[
    bind("↑ k", "up", ChatCommand::Step(-1)),
    bind("↓ j", "down", ChatCommand::Step(1)),
    bind("g Home", "first", ChatCommand::Top),
    bind("G End", "last", ChatCommand::Bottom),
    bind("Space", "menu of actions", ChatCommand::Menu),
    bind("b", "task board, and back", ChatCommand::Board),
    bind("i", "inbox", ChatCommand::Inbox),
    bind("/", "search messages", ChatCommand::Search),
    bind("m", "members", ChatCommand::Members),
    bind("e", "engine", ChatCommand::Engine),
    bind("c", "new channel", Do(Action::NewChannel)),
    bind("n", "new agent", Do(Action::NewAgent)),
    bind("S", "start the server", Do(Action::Serve)),
    bind("X", "stop everyone", Do(Action::StopAll)),
    bind("U", "resume everyone", Do(Action::ResumeAll)),
    bind("?", "keys", ChatCommand::Help),
    bind("q", "quit", ChatCommand::Quit),
];

pub const COMPOSER: KeyTable = &[bind("Enter", "send", ChatCommand::Send)];

/// The keys of a field that narrows the list below it.
pub const FINDER: KeyTable = &[
    bind("Enter", "open", Open),
    bind("↑", "up", ChatCommand::Step(-1)),
    bind("↓", "down", ChatCommand::Step(1)),
];

pub const SEARCH: KeyTable = &[bind("^S", "save as a view", Do(Action::SaveView))];

pub const VIEW: KeyTable = &[bind("x", "delete the view", Do(Action::RemoveView))];

pub const SIDEBAR: KeyTable = &[bind("Enter", "open", Open)];

pub const CHANNEL: KeyTable = &[
    bind("a", "add members", channel(ChannelAction::AddMembers)),
    bind("A", "attach a file", Do(Action::Attach)),
    bind(
        "C",
        "continue a held round",
        channel(ChannelAction::Continue),
    ),
    bind("", "set the title", channel(ChannelAction::Title)),
    bind("", "set the goal", channel(ChannelAction::Goal)),
    bind("D", "delete the channel", channel(ChannelAction::Destroy)),
];

pub const MESSAGE: KeyTable = &[
    bind("Enter t", "thread", Open),
    bind("r", "react", message(MessageAction::React)),
    bind(">", "quote", message(MessageAction::Quote)),
    bind("o", "open its file", message(MessageAction::OpenFile)),
    bind("*", "star", message(MessageAction::Star)),
    bind("f", "share", message(MessageAction::Share)),
    bind("y", "copy", message(MessageAction::Copy)),
    bind("s", "status", message(MessageAction::Status)),
    bind("E", "edit", message(MessageAction::Edit)),
    bind("x", "delete", message(MessageAction::Delete)),
    bind("u", "to what is unread", ChatCommand::Unread),
];

pub const BOARD: KeyTable = &[
    bind("Enter", "open", Open),
    bind("a", "add", task(TaskAction::Add)),
];

/// The keys that reach a task whether or not the board lists it.
pub const ANY_TASK: KeyTable = &[bind("#", "open by id", task(TaskAction::Find))];

pub const TASK: KeyTable = &[bind("t", "thread", ChatCommand::TaskThread)];

/// The keys of a task that is neither done nor cancelled.
pub const UNFINISHED: KeyTable = &[
    bind("r", "reassign", task(TaskAction::Reassign)),
    bind("x", "cancel", task(TaskAction::Cancel)),
];

pub const REOPEN: KeyTable = &[bind("o", "reopen", task(TaskAction::Reopen))];

pub const REVIEW: KeyTable = &[
    bind("A", "approve", task(TaskAction::Approve)),
    bind("R", "reject", task(TaskAction::Reject)),
];

pub const DIFF: KeyTable = &[
    bind("]", "next file", ChatCommand::JumpToFile(Direction::Next)),
    bind(
        "[",
        "previous",
        ChatCommand::JumpToFile(Direction::Previous),
    ),
];

pub const SESSION: KeyTable = &[bind("p", "stop/resume", session(SessionAction::Pause))];

pub const TERMINAL: KeyTable = &[bind(
    "Enter",
    "go to its pane",
    session(SessionAction::GoToPane),
)];

pub const STARS: KeyTable = &[
    bind("Enter", "open", Open),
    bind("*", "unstar", message(MessageAction::Star)),
];

pub const MEMBER: KeyTable = &[
    bind("M", "mute", member(MemberAction::Mute)),
    bind("l", "lead", member(MemberAction::Lead)),
    bind("x", "remove", member(MemberAction::Remove)),
    bind("r", "restart", agent(AgentAction::Restart)),
    bind("Enter", "open", Open),
];

pub const AGENT: KeyTable = &[
    bind("o", "options", agent(AgentAction::Settings)),
    bind("s", "end its turn", agent(AgentAction::Stop)),
    bind("C", "compact", agent(AgentAction::Compact)),
    bind("F", "fork", agent(AgentAction::Fork)),
    bind("r", "restart", agent(AgentAction::Restart)),
    bind("a", "add to a channel", agent(AgentAction::Join)),
    bind("R", "rename", agent(AgentAction::Rename)),
    bind("E", "edit its role", agent(AgentAction::Role)),
    bind("", "set its title", agent(AgentAction::Title)),
    bind("", "choose its face", agent(AgentAction::Face)),
    bind("", "move to a folder", agent(AgentAction::Move)),
    bind("y", "copy its folder", agent(AgentAction::CopyFolder)),
    bind("w", "export the conversation", agent(AgentAction::Export)),
    bind("D", "delete the agent", agent(AgentAction::Delete)),
];

pub const INBOX: KeyTable = &[bind("Enter", "open or answer", Open)];

/// The keys of an inbox item that says a limit holds a member.
pub const HOLD: KeyTable = &[bind("C", "continue", channel(ChannelAction::Continue))];

/// The keys of an inbox item that only informs, such as a failure.
pub const DISMISSIBLE: KeyTable = &[bind("x", "dismiss", Do(Action::Dismiss))];

pub const MENTION: KeyTable = &[bind("r", "react", message(MessageAction::React))];

pub const ENGINE: KeyTable = &[
    bind("p", "pause/resume", queue(QueueAction::Pause)),
    bind("d", "deliver now", queue(QueueAction::Deliver)),
    bind("x", "drop", queue(QueueAction::Drop)),
    bind("I", "mark idle", queue(QueueAction::Idle)),
    bind("D", "drain all", queue(QueueAction::Drain)),
    bind("B", "rebuild", queue(QueueAction::Rebuild)),
];

const fn bind(keys: &'static str, label: &'static str, command: ChatCommand) -> KeyBinding {
    KeyBinding {
        keys,
        label,
        command,
    }
}

const fn agent(action: AgentAction) -> ChatCommand {
    Do(Action::Agent(action))
}

const fn channel(action: ChannelAction) -> ChatCommand {
    Do(Action::Channel(action))
}

const fn member(action: MemberAction) -> ChatCommand {
    Do(Action::Member(action))
}

const fn message(action: MessageAction) -> ChatCommand {
    Do(Action::Message(action))
}

const fn queue(action: QueueAction) -> ChatCommand {
    Do(Action::Engine(action))
}

const fn session(action: SessionAction) -> ChatCommand {
    Do(Action::Session(action))
}

const fn task(action: TaskAction) -> ChatCommand {
    Do(Action::Task(action))
}
