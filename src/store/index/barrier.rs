//! Lets a reader learn that the server has indexed every change made so far.
//!
//! Otherwise the reader would have to stat each thread to check the index. Instead it "raises a
//! barrier": it adds a name to a folder that the server watches. File events come in order, so when
//! the server hears of that name it has heard of every earlier change. It indexes those, and then
//! "lowers" the barrier by removing the name.

use std::time::{Duration, Instant};

use super::database;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::home::Home;
use crate::fs::ids;
use crate::fs::lock::Lock;
use crate::store::channel::locks::LOCKS;

/// The folder is in `channels/.locks/`, where a sandbox may write too.
pub const DIR: &str = "barriers";

/// Each barrier is a link to this file, since a link is much cheaper than a new file.
const LINK_TARGET: &str = "barrier";

/// The names of the server's own barriers start with this.
const OWN_PREFIX: &str = "own-";

/// The server holds this lock for as long as it keeps the index up to date.
const INDEXER_LOCK: &str = "keeper.flock";

/// After this long the server is taken to be busy or stopped, and the reader checks the files
/// itself.
const TIMEOUT: Duration = Duration::from_millis(100);
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(20);

pub(super) struct Barriers {
    locks: Dir,
    dir: Dir,
}

impl Barriers {
    /// Opens the folder of barriers, and creates what is missing.
    pub fn create(home: &Home) -> Option<Self> {
        let locks = home.ensure_dir("channels").ok()?.ensure_dir(LOCKS).ok()?;
        locks.open_or_create(LINK_TARGET, OpenMode::Update).ok()?;
        let dir = locks.ensure_dir(DIR).ok()?;
        Some(Self { locks, dir })
    }

    fn open(home: &Home) -> Option<Self> {
        let locks = home.dir("channels").ok()??.dir(LOCKS).ok()??;
        let dir = locks.dir(DIR).ok()??;
        Some(Self { locks, dir })
    }

    /// Adds a barrier, and returns its name.
    fn raise(&self, prefix: &str) -> Option<String> {
        let name = format!("{prefix}{}", ids::hex(1).ok()?);
        let is_linked = self.locks.link(LINK_TARGET, &self.dir, &name).ok()?;
        is_linked.then_some(name)
    }

    /// Raises the server's own barrier, which shows whether file events work. It replaces any
    /// earlier one.
    pub fn raise_own(&self) -> Option<String> {
        for name in self.dir.names().ok()? {
            if name.starts_with(OWN_PREFIX) {
                self.lower(&name);
            }
        }
        self.raise(OWN_PREFIX)
    }

    pub fn lower(&self, name: &str) {
        let _ = self.dir.remove(name);
    }
}

/// Shows readers that an indexer is running, until the lock is dropped.
pub(super) fn announce_indexer(home: &Home) -> Option<Lock> {
    let dir = database::ensure_dir(home)?;
    Lock::try_take(&dir, INDEXER_LOCK).ok()?
}

pub(super) fn has_indexer(home: &Home) -> bool {
    database::dir(home).is_some_and(|dir| Lock::is_held(&dir, INDEXER_LOCK) == Ok(true))
}

/// Returns true once the server has indexed all that was written before this call. Returns false if
/// there is no server, or it does not answer in time.
pub(super) fn wait_for_indexer(home: &Home) -> bool {
    if !has_indexer(home) {
        return false;
    }
    let Some(barriers) = Barriers::open(home) else {
        return false;
    };
    let Some(name) = barriers.raise("") else {
        return false;
    };

    let started = Instant::now();
    while barriers.dir.has(&name) != Ok(false) {
        if started.elapsed() > TIMEOUT {
            barriers.lower(&name);
            return false;
        }
        // Poll less often as the wait grows, but never oversleep by more than an eighth of it.
        std::thread::sleep(MIN_POLL_INTERVAL.max(started.elapsed() / 8));
    }
    true
}
