//! Lets a command that waits outlast a channel's absence, as during `git stash` or an editor's save.

use crate::Result;
use crate::error::Kind;
use crate::protocol::ChannelName;
use crate::store::Store;

/// Turns the failure to find a channel that may come back into `None`.
pub fn outlast<T>(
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
