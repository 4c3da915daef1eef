//! `channels/.locks/`: the lock files of channels, cursors and shared files.

use crate::Result;
use crate::fs::home::Home;
use crate::fs::lock::Lock;
use crate::platform::signals::DeferredStop;
use crate::store::host::foreign_lease;

pub(crate) const LOCKS: &str = ".locks";

/// A lock that is held for a moment. Ctrl-Z takes effect only once it is released, because a
/// stopped holder would block all who want the lock.
#[derive(Debug)]
pub(crate) struct BriefLock {
    _lock: Lock,
    _deferral: DeferredStop,
}

fn file_name(name: &str) -> String {
    format!("{name}.flock")
}

/// Takes `channels/.locks/<name>.flock`. Fails if Desk's own server is writing in this home.
pub(crate) fn lock_named(home: &Home, name: &str) -> Result<BriefLock> {
    foreign_lease::refuse_if_foreign(home)?;
    let dir = home.ensure_dir("channels")?.ensure_dir(LOCKS)?;
    let lock = Lock::take_reporting_delay(&dir, &file_name(name), &|delay| home.report(delay))?;
    Ok(BriefLock {
        _lock: lock,
        _deferral: DeferredStop::new(),
    })
}

pub(super) fn has_lock_file(home: &Home, name: &str) -> bool {
    let path = home.channels_path().join(LOCKS).join(file_name(name));
    path.exists()
}
