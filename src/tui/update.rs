//! The messages that other threads send to the main thread.

use ratatui::crossterm::event::Event;

use super::composer::UnsentText;
use super::dialog::ChatJobOutcome;
use super::panes::task_page::TaskPage;
use super::snapshot::ChatSnapshot;
use crate::ops::{Change, Recap};
use crate::protocol::Entry;
use crate::protocol::inbox::InboxItem;
use crate::{Error, Result};

pub enum Update {
    Input(Event),
    /// A channel's files have changed.
    ChannelChanged(Change),
    /// A file in the home's state folder has changed.
    StateChanged,
    Snapshot(Box<ChatSnapshot>),
    Inbox(Vec<InboxItem>),
    SearchResults {
        query: String,
        hits: Result<Vec<Entry>>,
    },
    Task(Box<TaskPage>),
    Recap(Box<Recap>),
    /// A job that had a thread of its own has ended.
    SlowJobEnded(Result<ChatJobOutcome>),
    /// The oldest job in the queue has ended.
    JobEnded(Result<ChatJobOutcome>),
    /// A turn has ended. Its prompt is included if the agent never received it.
    TurnEnded(Option<UnsentText>),
    /// A signal asks the process to suspend itself.
    Suspend,
    /// The process runs again after being suspended.
    Resumed,
    /// An error to show to the user. The chat goes on.
    Problem(Error),
    /// The chat must quit, because of a signal, a panic or the end of the terminal's input.
    Stop,
}
