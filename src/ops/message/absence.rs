//! Lets a command that waits outlast a channel's absence, as during `git stash` or an editor's
//! save.

use crate::Result;
use crate::error::Kind;
use crate::protocol::ChannelName;
use crate::store::Store;

/// Passes `result` on, unless it has failed because the channel is missing and may come back. That
/// failure becomes `None`, and the caller is to go on waiting.
///
/// `was_seen` says that the caller has found the channel before. Without that, the channel's folder
/// must still be there, so that a mistyped name fails at once.
pub fn unless_away<T>(
    store: &dyn Store,
    channel: &ChannelName,
    was_seen: bool,
    result: Result<T>,
) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == Kind::NotFound && store.may_return(channel, was_seen) => {
            Ok(None)
        }
        result => result.map(Some),
    }
}

/// Like [`unless_away`], for a channel that the caller has found before.
pub fn unless_away_since_seen<T>(
    store: &dyn Store,
    channel: &ChannelName,
    result: Result<T>,
) -> Result<Option<T>> {
    let was_seen = true;
    unless_away(store, channel, was_seen, result)
}
