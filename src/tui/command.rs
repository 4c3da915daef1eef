//! Everything that a key or a menu entry can stand for.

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
    Do(Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    NewChannel,
    NewAgent,
    Serve,
    Channel(ChannelAction),
    Member(MemberAction),
    Message(MessageAction),
    Agent(AgentAction),
    Engine(QueueAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueueAction {
    Pause,
    Deliver,
    Drop,
    Idle,
    Drain,
    Rebuild,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentAction {
    Stop,
    Restart,
    Join,
    Rename,
    Role,
    Face,
    Move,
    CopyFolder,
    Export,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelAction {
    AddMembers,
    Goal,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberAction {
    Mute,
    Lead,
    Remove,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageAction {
    React,
    Copy,
    Status,
    Edit,
    Delete,
}

/// What only the terminal can do.
pub enum TerminalRequest {
    Copy(String),
    Suspend,
    Redraw,
}
