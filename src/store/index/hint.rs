//! What the file watcher tells the indexer.

use crate::protocol::{ChannelName, Conversation};

pub enum IndexHint {
    ThreadChanged(Conversation),
    /// A channel's folder may have been replaced.
    FolderChanged(ChannelName),
    /// Any file may have changed without an event.
    EventsLost,
    /// Somebody has raised the barrier with this name.
    Barrier(String),
}
