//! Everything that a key or a menu entry can stand for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChatCommand {
    /// Moves the selection down, or up if the number is negative.
    Step(isize),
    /// Scrolls up by whole pages, or down if the number is negative.
    ScrollPages(isize),
    Top,
    Bottom,
    Open,
    Back,
    Send,
    /// Moves the focus to another part of the screen.
    CycleFocus(Direction),
    /// Enters a neighbouring channel or agent of the sidebar.
    SwitchConversation(Direction),
    /// Moves the focus to the field that narrows the sidebar.
    Filter,
    /// Goes from a channel to its board, or back.
    Board,
    Recap,
    Inbox,
    Search,
    Engine,
    /// Opens or closes the list of the channel's members.
    Members,
    /// Goes to the unread messages above the view, or else to an unread thread.
    Unread,
    /// Opens the thread of the selected task.
    TaskThread,
    /// Goes to another file of a task's diff.
    JumpToFile(Direction),
    Menu,
    Help,
    Redraw,
    Suspend,
    /// Quits, but asks first if that would stop an agent's turn.
    Quit,
    ForceQuit,
    Do(Action),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Next,
    Previous,
}

/// A command that acts on the home or on what is selected, where the others only move around the
/// chat. The `actions` module carries these out.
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
    /// Interrupts and pauses the session, or resumes it.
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
    /// Wakes the members that a limit holds in this channel.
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

/// Something that needs the terminal itself, which the app does not own. The screen carries it out
/// before the next frame.
pub enum TerminalRequest {
    Copy(String),
    /// Hands the terminal to a program until it ends. `name` is for the message if it fails.
    Run {
        name: String,
        command: Box<std::process::Command>,
    },
    Suspend,
    Redraw,
}
