//! The lease folder, which keeps Desk's own server and ours from writing at once.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::server_lock::{LEASE_STALE_AFTER, OWNER_LOCK, STATE, live_server};
use crate::store::Home;
use crate::{Error, Result};

pub const LEASE: &str = "server-owner.lease";

pub fn lease_path(home: &Home) -> PathBuf {
    home.channels_path().join("_engine").join(LEASE)
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.symlink_metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
}

fn apart(a: SystemTime, b: SystemTime) -> Duration {
    a.duration_since(b)
        .unwrap_or_else(|earlier| earlier.duration())
}

/// Desk's server takes none of our locks, so its lease is all that keeps our writes apart.
pub fn refuse_if_foreign(home: &Home) -> Result<()> {
    let lease = lease_path(home);
    let fresh = || modified(&lease).filter(|&at| apart(at, SystemTime::now()) < LEASE_STALE_AFTER);
    let Some(touched) = fresh() else {
        return Ok(());
    };
    let ours = modified(&home.path().join(STATE).join(OWNER_LOCK))
        .is_some_and(|at| apart(at, touched) < LEASE_STALE_AFTER);
    // Our server gives up the lease first, so look again in case it has just stopped.
    if ours || live_server(home)?.is_some() || fresh().is_none() {
        return Ok(());
    }
    Err(foreign_server(home))
}

pub fn foreign_server(home: &Home) -> Error {
    let path = home.path().display();
    let lease = lease_path(home);
    Error::refused(format!(
        "Desk's own server is running on {path}: it holds {}",
        lease.display()
    ))
    .hint("stop that server first; reading works meanwhile")
}
