//! Everything that a key or a menu entry can stand for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChatCommand {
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
    /// From a channel to its board, and back.
    Board,
    Recap,
    Inbox,
    Search,
    Engine,
    Members,
    Unread,
    /// The thread of a task.
    Thread,
    /// The next file of a change, or the one before.
    File(isize),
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
    StopAll,
    ResumeAll,
    Attach,
    SaveView,
    RemoveView,
    Dismiss,
    Task(TaskAction),
    Session(SessionAction),
    Channel(ChannelAction),
    Member(MemberAction),
    Message(MessageAction),
    Agent(AgentAction),
    Engine(QueueAction),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskAction {
    Add,
    Find,
    Reassign,
    Cancel,
    Reopen,
    Approve,
    Reject,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionAction {
    /// Stops and pauses it, or ends its pause.
    Pause,
    GoToPane,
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
    Settings,
    Compact,
    Fork,
    Title,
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
    Continue,
    Title,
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
    Star,
    Quote,
    Share,
    OpenFile,
    Copy,
    Status,
    Edit,
    Delete,
}

/// What only the terminal can do.
pub enum TerminalRequest {
    Copy(String),
    /// A program that takes the terminal until it ends, with its name for a failure.
    Run(String, Box<std::process::Command>),
    Suspend,
    Redraw,
}
