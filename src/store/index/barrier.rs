//! Lets a reader learn that the server has indexed every change made so far, with no look at any thread.
//!
//! The reader adds a name to a folder that the server watches. File events come in order, so when the
//! server hears of that name it has heard of all before it. It indexes those, and removes the name.

use std::time::{Duration, Instant};

use super::database;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::home::Home;
use crate::fs::ids;
use crate::fs::lock::Lock;
use crate::store::channel::disk::LOCKS;

/// It is in `channels/.locks/`, where a sandbox may write too.
pub const DIR: &str = "barriers";

/// Each barrier is a link to this file, since a link is much cheaper than a new file.
const ORIGIN: &str = "barrier";

const KEEPER_LOCK: &str = "keeper.flock";

/// After this long the server is taken to be busy or stopped, and the reader looks for itself.
const PATIENCE: Duration = Duration::from_millis(100);
const NAP: Duration = Duration::from_micros(20);

pub(super) struct Barriers {
    locks: Dir,
    dir: Dir,
}

impl Barriers {
    pub fn create(home: &Home) -> Option<Self> {
        let locks = home.ensure_dir("channels").ok()?.ensure_dir(LOCKS).ok()?;
        locks.open_or_create(ORIGIN, OpenMode::Update).ok()?;
        Some(Self {
            dir: locks.ensure_dir(DIR).ok()?,
            locks,
        })
    }

    pub fn raise(&self) -> Option<String> {
        let name = ids::hex(1).ok()?;
        self.locks
            .link(ORIGIN, &self.dir, &name)
            .ok()?
            .then_some(name)
    }

    /// The server's own barrier, which shows whether file events work. It replaces any earlier one.
    pub fn raise_own(&self) -> Option<String> {
        const PREFIX: &str = "own-";
        self.dir
            .names()
            .ok()?
            .iter()
            .filter(|it| it.starts_with(PREFIX))
            .for_each(|it| self.lower(it));
        let name = format!("{PREFIX}{}", ids::hex(1).ok()?);
        self.locks
            .link(ORIGIN, &self.dir, &name)
            .ok()?
            .then_some(name)
    }

    pub fn lower(&self, name: &str) {
        let _ = self.dir.remove(name);
    }
}

/// Shows readers that a server keeps the index, until the lock is dropped.
pub(super) fn announce(home: &Home) -> Option<Lock> {
    Lock::try_take(&database::ensure_dir(home)?, KEEPER_LOCK).ok()?
}

pub(super) fn is_kept(home: &Home) -> bool {
    database::dir(home).is_some_and(|dir| Lock::is_held(&dir, KEEPER_LOCK) == Ok(true))
}

/// Returns true once the server has indexed all that was written before this call.
pub(super) fn pass(home: &Home) -> bool {
    let raise = || {
        let locks = home.dir("channels").ok()??.dir(LOCKS).ok()??;
        let barriers = Barriers {
            dir: locks.dir(DIR).ok()??,
            locks,
        };
        barriers.raise().map(|name| (barriers, name))
    };
    let Some((barriers, name)) = is_kept(home).then(raise).flatten() else {
        return false;
    };
    let started = Instant::now();
    while barriers.dir.has(&name) != Ok(false) {
        if started.elapsed() > PATIENCE {
            barriers.lower(&name);
            return false;
        }
        std::thread::sleep(NAP.max(started.elapsed() / 8));
    }
    true
}
