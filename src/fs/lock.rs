//! File locks (`flock`) on permanent sidecar files. The kernel releases a killed process's lock,
//! and replacing the guarded file by a rename does not bypass it.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use fs2::FileExt;

use super::dir::{Dir, OpenMode};
use crate::error::Kind;
use crate::{Error, Result};

/// How long to wait for a lock. No rewrite takes this long, so only a stopped holder times us out.
const MAX_TIMEOUT: Duration = Duration::from_secs(60);

/// Every wait lasts at least this long, even past the deadline, so that a holder which is still
/// running can finish.
const MIN_TIMEOUT: Duration = Duration::from_secs(2);

/// We poll briefly first, because a post holds the lock for less time than a thread takes to start.
const POLL_INTERVAL: Duration = Duration::from_micros(100);
const POLLS: u32 = 10;

/// How long to wait out a [`Lock::is_held`] probe, which takes microseconds unless it is stopped.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A caller that has waited this long is told why.
const LONG_WAIT: Duration = Duration::from_secs(5);

thread_local!(static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) });

/// Runs `work` with a deadline for the locks that it takes on this thread. Each wait for a lock
/// ends at the deadline, but lasts at least two seconds. An earlier deadline of the caller stays.
pub fn until<T>(deadline: Option<Instant>, work: impl FnOnce() -> T) -> T {
    let outer = DEADLINE.get();
    DEADLINE.set(deadline.into_iter().chain(outer).min());
    let result = work();
    DEADLINE.set(outer);
    result
}

/// Runs `work` with the shortest wait for each lock, which is two seconds. This is for work that
/// can be skipped, so that a stopped holder does not block the caller for a minute.
pub fn with_short_wait<T>(work: impl FnOnce() -> T) -> T {
    until(Some(Instant::now()), work)
}

/// Returns how long this thread may wait for a lock.
fn timeout() -> Duration {
    let Some(deadline) = DEADLINE.get() else {
        return MAX_TIMEOUT;
    };
    let left = deadline.saturating_duration_since(Instant::now());
    left.clamp(MIN_TIMEOUT, MAX_TIMEOUT)
}

fn locked_too_long(dir: &Dir, name: &str, waited: Duration) -> Error {
    let path = dir.path_of(name);
    let problem = format!(
        "{} has been locked for {} s",
        path.display(),
        waited.as_secs()
    );
    Error::new(Kind::TimedOut, problem).hint("resume or end the stopped desk process that holds it")
}

/// An exclusive file lock, which is held until it is dropped.
#[derive(Debug)]
pub struct Lock(File);

fn is_contended(cause: &io::Error) -> bool {
    cause.kind() == fs2::lock_contended_error().kind()
}

impl Lock {
    /// Takes the lock, or returns `None` if someone else holds it. A brief probe by
    /// [`Self::is_held`] does not count as holding it.
    pub fn try_take(dir: &Dir, name: &str) -> Result<Option<Self>> {
        let started = Instant::now();
        loop {
            if let Some(lock) = Self::try_once(dir, name)? {
                return Ok(Some(lock));
            }
            // A probe holds a shared lock for a moment, which makes our attempt fail too. If no one
            // holds the lock exclusively, a probe was the cause, so try again.
            if Self::is_held(dir, name)? || started.elapsed() > PROBE_TIMEOUT {
                return Ok(None);
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn try_once(dir: &Dir, name: &str) -> Result<Option<Self>> {
        let file = dir.open_or_create(name, OpenMode::Update)?;
        match FileExt::try_lock_exclusive(&file) {
            Ok(()) => Ok(Some(Self(file))),
            Err(cause) if is_contended(&cause) => Ok(None),
            Err(cause) => Err(dir.error("lock", name, cause)),
        }
    }

    /// Waits for the lock. Fails if the holder keeps it too long.
    pub fn take(dir: &Dir, name: &str) -> Result<Self> {
        Self::take_reporting_delay(dir, name, &|_| {})
    }

    /// Like [`Self::take`]. If the wait gets long, `tell` is given the reason, and the wait goes
    /// on.
    pub fn take_reporting_delay(dir: &Dir, name: &str, tell: &dyn Fn(&Error)) -> Result<Self> {
        loop {
            let lock = match Self::try_once(dir, name)? {
                Some(lock) => lock,
                None => Self::wait_for(dir, name, tell)?,
            };
            // A sidecar that was deleted while we waited locks nobody out.
            if dir.still_names(name, &lock.0)? {
                return Ok(lock);
            }
        }
    }

    fn wait_for(dir: &Dir, name: &str, tell: &dyn Fn(&Error)) -> Result<Self> {
        let file = dir.open_or_create(name, OpenMode::Update)?;
        for _ in 0..POLLS {
            thread::sleep(POLL_INTERVAL);
            if FileExt::try_lock_exclusive(&file).is_ok() {
                return Ok(Self(file));
            }
        }

        // flock has no timeout, so another thread does the waiting. If we have given up by the time
        // it gets the lock, the send fails and drops that.
        let failed = |cause| dir.error("lock", name, cause);
        let (sender, receiver) = mpsc::channel();
        let wait = move || {
            let lock = FileExt::lock_exclusive(&file).map(|()| Self(file));
            let _ = sender.send(lock);
        };
        thread::Builder::new().spawn(wait).map_err(failed)?;

        let timeout = timeout();
        let mut received = receiver.recv_timeout(timeout.min(LONG_WAIT));
        if received.is_err() && timeout >= LONG_WAIT {
            tell(&locked_too_long(dir, name, LONG_WAIT));
            received = receiver.recv_timeout(timeout - LONG_WAIT);
        }
        match received {
            Ok(lock) => lock.map_err(failed),
            Err(_) => Err(locked_too_long(dir, name, timeout)),
        }
    }

    pub fn file(&self) -> &File {
        &self.0
    }

    /// Returns whether someone holds the lock. This needs no write access.
    pub fn is_held(dir: &Dir, name: &str) -> Result<bool> {
        let Some(file) = dir.open(name, OpenMode::Read)? else {
            return Ok(false);
        };
        match FileExt::try_lock_shared(&file) {
            Ok(()) => {
                // The probe now holds a shared lock. Dropping a `Lock` unlocks it explicitly,
                // whereas closing the file would not while a forked child shares the descriptor.
                drop(Self(file));
                Ok(false)
            }
            Err(cause) if is_contended(&cause) => Ok(true),
            Err(cause) => Err(dir.error("lock", name, cause)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child between fork and exec shares the descriptor.
        let _ = FileExt::unlock(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    #[test]
    fn a_probe_keeps_nobody_from_taking_the_lock() {
        let folder = tempfile::tempdir().unwrap();
        let dir = Dir::ensure_at(folder.path()).unwrap();
        let is_done = AtomicBool::new(false);
        let misses = thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    Lock::is_held(&dir, "lock").unwrap();
                }
            });
            let misses = (0..5000)
                .filter(|_| Lock::try_take(&dir, "lock").unwrap().is_none())
                .count();
            is_done.store(true, Ordering::Relaxed);
            misses
        });
        assert_eq!(misses, 0);
        let _held = Lock::try_take(&dir, "lock").unwrap();
        assert!(Lock::try_take(&dir, "lock").unwrap().is_none());
    }
}
