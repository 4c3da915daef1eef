//! The condition that nobody has posted after some message.

use crate::error::Kind;
use crate::protocol::{Conversation, MessageId};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

/// Fails if anybody has posted after `latest`. Notes do not count, so a join causes no conflict.
pub fn require_latest(folder: &Folder, to: &Conversation, latest: &MessageId) -> Result<()> {
    let mut newer = 0;
    if let Some(mut scanner) = folder.read(&to.file)? {
        let from = scanner.find(latest)?.map(|span| span.end);
        let from = from.or((to.file.parent() == Some(latest)).then_some(0));
        scanner.each(
            from.ok_or_else(|| to.no_such_message(latest))?,
            |scanner, span| {
                newer += u64::from(!scanner.message(&span)?.author.is_desk());
                Ok(())
            },
        )?;
    } else if to.file.parent() != Some(latest) {
        return Err(to.no_such_message(latest));
    }
    match newer {
        0 => Ok(()),
        _ => Err(Error::new(
            Kind::Conflict,
            format!("nothing was posted: {latest} is not the latest in {to} ({newer} newer)"),
        )
        .hint("read what you missed, then post with the newest id")),
    }
}

impl Disk {
    /// Fails if anybody has posted after `latest`.
    pub fn require_latest(&self, to: &Conversation, latest: &MessageId) -> Result<()> {
        require_latest(&self.open(&to.channel)?, to, latest)
    }
}
