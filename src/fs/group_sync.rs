//! Lets the threads of one process share a sync of the same file.
//!
//! A sync is the slow part of a post, and it covers all that was written before it began. So while
//! one thread syncs, the others wait, and the next sync serves all of them.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::runtime::locked;

/// A file's device and inode.
type FileIdentity = (u64, u64);

/// A sync that has succeeded. It covers all that was written to its file before it began.
struct FinishedSync {
    file: FileIdentity,
    began: Instant,
}

struct SyncState {
    is_syncing: bool,
    last: Option<FinishedSync>,
}

impl SyncState {
    fn has_synced_since(&self, file: FileIdentity, time: Instant) -> bool {
        self.last
            .as_ref()
            .is_some_and(|last| last.file == file && last.began > time)
    }
}

/// The files that map to one shard sync one after another.
struct SyncShard {
    state: Mutex<SyncState>,
    sync_ended: Condvar,
}

impl SyncShard {
    const fn new() -> Self {
        Self {
            state: Mutex::new(SyncState {
                is_syncing: false,
                last: None,
            }),
            sync_ended: Condvar::new(),
        }
    }
}

/// Each file maps to a shard by its inode.
static SHARDS: [SyncShard; 16] = [const { SyncShard::new() }; 16];

/// Returns once all that was written before the call is durable.
pub fn sync(file: &File, metadata: &Metadata) -> io::Result<()> {
    let asked = Instant::now();
    let identity = (metadata.dev(), metadata.ino());
    let shard = &SHARDS[metadata.ino() as usize % SHARDS.len()];

    // Wait until another thread's sync covers our writes, or it is our turn.
    let mut state = locked(&shard.state);
    loop {
        if state.has_synced_since(identity, asked) {
            return Ok(());
        }
        if !state.is_syncing {
            break;
        }
        state = shard
            .sync_ended
            .wait(state)
            .unwrap_or_else(PoisonError::into_inner);
    }
    state.is_syncing = true;
    drop(state);

    let began = Instant::now();
    let outcome = file.sync_data();

    let finished = FinishedSync {
        file: identity,
        began,
    };
    *locked(&shard.state) = SyncState {
        is_syncing: false,
        last: outcome.is_ok().then_some(finished),
    };
    shard.sync_ended.notify_all();
    outcome
}
