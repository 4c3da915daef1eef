//! A channel's message count, cached so that listing does not read large files again.

use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::bookmark::Bookmark;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::ChannelName;
use crate::store::channel::disk::Disk;

const DIR: &str = "_cache";
const FILE: &str = "count.json";

/// Counting this much is quicker than writing the cache.
const UNCACHED_BYTES: u64 = 256 * 1024;

#[derive(Serialize, Deserialize)]
struct Count {
    inode: u64,
    through: Bookmark,
    messages: u64,
}

impl Versioned for Count {}

impl Disk {
    /// Finalised messages in the main conversation.
    pub fn count(&self, channel: &ChannelName) -> Result<u64> {
        self.drop_replaced_files(channel);
        let folder = self.open(channel)?;
        let mut root = folder.root()?;
        let inode = root.metadata().ino();
        let mut from = 0;
        let mut messages = 0;
        if root.end() > UNCACHED_BYTES
            && let Ok(Some(dir)) = folder.dir.dir(DIR)
            && let Some(cached) = json::read_cache::<Count>(&dir, FILE)
            && let Some(span) = root.at(cached.through.offset)?
            && (cached.inode, &cached.through.id) == (inode, &span.id)
        {
            (from, messages) = (span.end, cached.messages);
        }
        messages = messages.saturating_add(root.count(from)?);
        if root.end() > from + UNCACHED_BYTES
            && let Some(last) = root.last()?
        {
            let count = Count {
                inode,
                through: last.into(),
                messages,
            };
            // A home that we cannot write is just counted again next time.
            let _ = folder
                .dir
                .ensure_dir(DIR)
                .and_then(|dir| json::write(&dir, FILE, &count));
        }
        Ok(messages)
    }
}
