//! Lets the threads of one process share a sync of the same file.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::runtime::locked;

struct SyncGroup {
    is_syncing: bool,
    /// A file's device and inode, and when its last good sync began.
    last: Option<((u64, u64), Instant)>,
}

/// Each file maps to a lane by its inode. Different files in one lane sync one after another.
static LANES: [(Mutex<SyncGroup>, Condvar); 16] = [const {
    (
        Mutex::new(SyncGroup {
            is_syncing: false,
            last: None,
        }),
        Condvar::new(),
    )
}; 16];

/// Returns once all that was written before the call is durable.
pub fn sync(file: &File, metadata: &Metadata) -> io::Result<()> {
    let asked = Instant::now();
    let identity = (metadata.dev(), metadata.ino());
    let (lane, ended) = &LANES[metadata.ino() as usize % LANES.len()];
    let is_done = |lane: &SyncGroup| {
        lane.last
            .is_some_and(|(synced, began)| synced == identity && began > asked)
    };
    let mut turn = ended
        .wait_while(locked(lane), |lane| lane.is_syncing && !is_done(lane))
        .unwrap_or_else(PoisonError::into_inner);
    if is_done(&turn) {
        return Ok(());
    }
    turn.is_syncing = true;
    drop(turn);
    let began = Instant::now();
    let outcome = file.sync_data();
    *locked(lane) = SyncGroup {
        is_syncing: false,
        last: outcome.is_ok().then_some((identity, began)),
    };
    ended.notify_all();
    outcome
}
