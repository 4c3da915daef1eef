//! The lease folder, which keeps Desk's own server and ours from writing at once.
//!
//! Desk, with a capital, is the project that desk follows, and its server can run on the same home.
//! Whichever server runs keeps renewing the folder's modification time.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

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

/// Whether two times are closer than a lease lasts, in either order.
fn are_close(first: SystemTime, second: SystemTime) -> bool {
    let gap = first
        .duration_since(second)
        .unwrap_or_else(|earlier| earlier.duration());
    gap < LEASE_STALE_AFTER
}

/// Returns when the lease was last renewed, unless it is stale or missing.
fn fresh_renewal(lease: &Path) -> Option<SystemTime> {
    modified(lease).filter(|&at| are_close(at, SystemTime::now()))
}

/// Fails if Desk's server holds the lease. That server takes none of our locks, so a write of ours
/// could collide with one of its own.
pub fn refuse_if_foreign(home: &Home) -> Result<()> {
    let lease = lease_path(home);
    let Some(renewed_at) = fresh_renewal(&lease) else {
        return Ok(());
    };

    // Our server touches its lock file each time that it renews the lease.
    let our_lock = home.path().join(STATE).join(OWNER_LOCK);
    let is_ours = modified(&our_lock).is_some_and(|at| are_close(at, renewed_at));
    if is_ours || live_server(home)?.is_some() {
        return Ok(());
    }
    // Our own server may have stopped since the lease was read. It gives up the lease before its
    // locks, so in that case the lease is gone by now.
    if fresh_renewal(&lease).is_none() {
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
