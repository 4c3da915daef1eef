//! A channel's message count, cached so that listing does not read large files again.

use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::bookmark::Bookmark;
use super::scanner::Scanner;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::ChannelName;
use crate::store::channel::disk::Disk;
use crate::store::channel::folder::Folder;

const DIR: &str = "_cache";
const FILE: &str = "count.json";

/// The cache is written only once it is this far behind, because counting the messages in so few
/// bytes is quicker than a write.
const UNCACHED_BYTES: u64 = 256 * 1024;

/// How many messages root.md has, up to and including one block.
#[derive(Serialize, Deserialize)]
struct CachedCount {
    /// A rewrite replaces root.md, so another inode means that the count may be wrong.
    inode: u64,
    through: Bookmark,
    messages: u64,
}

impl Versioned for CachedCount {}

/// How many messages root.md has before an offset.
#[derive(Default)]
struct PartialCount {
    offset: u64,
    messages: u64,
}

/// Returns what the cache knows of `root`. That is nothing if the file has been rewritten since.
fn read_cache(folder: &Folder, root: &mut Scanner) -> Result<PartialCount> {
    if root.end() > UNCACHED_BYTES
        && let Ok(Some(dir)) = folder.dir.dir(DIR)
        && let Some(cached) = json::read_cache::<CachedCount>(&dir, FILE)
        && let Some(span) = root.at(cached.through.offset)?
        && cached.inode == root.metadata().ino()
        && cached.through.id == span.id
    {
        return Ok(PartialCount {
            offset: span.end,
            messages: cached.messages,
        });
    }
    Ok(PartialCount::default())
}

fn write_cache(folder: &Folder, count: &CachedCount) -> Result<()> {
    json::write(&folder.dir.ensure_dir(DIR)?, FILE, count)
}

impl Disk {
    /// Counts the finalised messages in the main conversation.
    pub fn count(&self, channel: &ChannelName) -> Result<u64> {
        // With no server running, nothing else may come by to remove what rewrites have left
        // behind.
        self.drop_replaced_files(channel);
        let folder = self.open(channel)?;
        let mut root = folder.root()?;
        let cached = read_cache(&folder, &mut root)?;
        let messages = cached.messages.saturating_add(root.count(cached.offset)?);

        if root.end() > cached.offset + UNCACHED_BYTES
            && let Some(last) = root.last()?
        {
            let count = CachedCount {
                inode: root.metadata().ino(),
                through: last.into(),
                messages,
            };
            // A home that we cannot write is just counted again next time.
            let _ = write_cache(&folder, &count);
        }
        Ok(messages)
    }
}
