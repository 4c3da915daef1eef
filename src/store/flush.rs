//! Lets the threads of one process share a sync of the same file.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

/// A file's device and inode, and when its last good sync began.
type Last = Option<((u64, u64), Instant)>;

/// Files that share a lane only take turns.
static LANES: [Mutex<Last>; 16] = [const { Mutex::new(None) }; 16];

/// Returns once all that was written before the call is durable.
pub fn sync(file: &File, metadata: &Metadata) -> io::Result<()> {
    let (asked, identity) = (Instant::now(), (metadata.dev(), metadata.ino()));
    let lane = &LANES[metadata.ino() as usize % LANES.len()];
    let mut last = lane.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_some_and(|(synced, began)| synced == identity && began > asked) {
        return Ok(());
    }
    let began = Instant::now();
    file.sync_data().map(|()| *last = Some((identity, began)))
}
