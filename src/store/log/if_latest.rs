//! The condition of `post --if-latest`: nobody has posted after the message that the author names.
//!
//! It lets an author post only if it has seen all that came before.

use crate::error::Kind;
use crate::protocol::{Conversation, MessageId};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

/// Fails if anybody has posted after `latest`. Notes do not count, so a join causes no conflict.
pub fn require_latest(folder: &Folder, to: &Conversation, latest: &MessageId) -> Result<()> {
    let newer = count_newer(folder, to, latest)?;
    if newer == 0 {
        return Ok(());
    }
    let message = format!("nothing was posted: {latest} is not the latest in {to} ({newer} newer)");
    Err(Error::new(Kind::Conflict, message)
        .hint("read what you missed, then post with the newest id"))
}

/// Counts the messages after `id` that are not desk's notes. In a thread, `id` may be the parent's.
fn count_newer(folder: &Folder, conversation: &Conversation, id: &MessageId) -> Result<u64> {
    let is_parent = conversation.file.parent() == Some(id);
    let mut scanner = match folder.read(&conversation.file)? {
        Some(scanner) => scanner,
        None if is_parent => return Ok(0),
        None => return Err(conversation.no_such_message(id)),
    };
    let from = match scanner.find(id)? {
        Some(span) => span.end,
        None if is_parent => 0,
        None => return Err(conversation.no_such_message(id)),
    };

    let mut count = 0;
    scanner.each(from, |scanner, span| {
        if !scanner.message(&span)?.author.is_desk() {
            count += 1;
        }
        Ok(())
    })?;
    Ok(count)
}

impl Disk {
    /// Fails if anybody has posted after `latest`.
    pub fn require_latest(&self, to: &Conversation, latest: &MessageId) -> Result<()> {
        require_latest(&self.open(&to.channel)?, to, latest)
    }
}
