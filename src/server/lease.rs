//! Makes this process the home's only server.
//!
//! A file lock allows one of our servers for each home. A lease folder, whose time is renewed every
//! second, also keeps out Desk's server.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::oneshot;

use super::timers::LEASE_RENEWAL;
use crate::runtime::locked;
use crate::store::host::foreign_lease::{self, LEASE};
use crate::store::host::server_lock::{self, LEASE_STALE_AFTER, ServerInfo, ServerLock};
use crate::store::{Dir, EngineFiles, Home};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A process that was killed a moment ago may still hold the kernel lock.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

/// An older Desk server marked a home with this file.
const RETIRED_PID_FILE: &str = "engine.pid";

pub struct Lease {
    held: Arc<Mutex<HeldLease>>,
    lost: oneshot::Receiver<Error>,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

struct HeldLease {
    home: Home,
    /// The lease folder is kept open, so that its inode cannot be given to a successor's folder.
    folder: Dir,
    lock: ServerLock,
}

impl Lease {
    /// Blocks for a few seconds if a killed server's lease has yet to go stale.
    pub fn acquire(home: &Home) -> Result<Self> {
        let engine = EngineFiles::new(home.clone()).ensure_dir()?;
        if engine.has(RETIRED_PID_FILE)? {
            let path = engine.path_of(RETIRED_PID_FILE);
            return Err(Error::refused(format!(
                "{} shows that an older Desk server ran here",
                path.display()
            ))
            .hint("stop every Desk server for this home, delete that file, and start again"));
        }
        let lock = take_lock(home)?;
        let folder = take_folder(home, &engine, &lock)?;
        let held = Arc::new(Mutex::new(HeldLease {
            home: home.clone(),
            folder,
            lock,
        }));

        let (stop, stopped) = mpsc::channel();
        let (report, lost) = oneshot::channel();
        let renewed = held.clone();
        let beat = move || {
            while stopped.recv_timeout(LEASE_RENEWAL) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = locked(&renewed).renew() {
                    let _ = report.send(error);
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("lease".into()).spawn(beat);
        let thread = thread.map_err(|cause| engine.error("renew", LEASE, cause))?;
        Ok(Self {
            held,
            lost,
            heartbeat: Some((stop, thread)),
        })
    }

    /// Tells clients where to find us.
    pub fn publish(&mut self, info: &ServerInfo) -> Result<()> {
        locked(&self.held).lock.publish(info)
    }

    /// Completes when the lease can no longer be renewed, and says why.
    pub async fn lost(&mut self) -> Error {
        (&mut self.lost)
            .await
            .unwrap_or_else(|_| Error::failed("the lease's heartbeat has stopped"))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl HeldLease {
    fn check_is_ours(&self) -> io::Result<()> {
        let named = self.folder.path().symlink_metadata()?;
        let held = self.folder.as_file().metadata()?;
        if (named.dev(), named.ino()) == (held.dev(), held.ino()) {
            Ok(())
        } else {
            Err(io::Error::other("another program has replaced it"))
        }
    }

    fn renew(&self) -> Result<()> {
        let now = SystemTime::now();
        self.lock.touch(now);
        self.check_is_ours()
            .and_then(|()| self.folder.as_file().set_modified(now))
            .map_err(|cause| {
                let lease = self.folder.path().display();
                let home = self.home.path().display();
                Error::failed(format!(
                    "lost the lease {lease}, so no longer serving {home}: {cause}"
                ))
                .hint("make sure that no other server runs on this home, then run desk serve")
            })
    }
}

impl Drop for HeldLease {
    fn drop(&mut self) {
        if self.check_is_ours().is_ok() {
            let _ = std::fs::remove_dir(self.folder.path());
        }
    }
}

fn take_lock(home: &Home) -> Result<ServerLock> {
    let started = Instant::now();
    while started.elapsed() < LOCK_TIMEOUT {
        if let Some(lock) = ServerLock::try_take(home)? {
            return Ok(lock);
        }
        thread::sleep(POLL_INTERVAL);
    }
    let whereabouts = match server_lock::live_server(home)? {
        Some(server) => format!("process {}, at {}", server.pid, server.url()),
        None => "it is starting".into(),
    };
    Err(Error::refused(format!(
        "a server is already running on {} ({whereabouts})",
        home.path().display()
    ))
    .hint("use it, or stop it with desk serve --stop"))
}

/// Makes the lease folder. If one exists, its time is watched: a change means that another server
/// is alive, and otherwise the folder is removed once it is stale. The wait is timed as well as the
/// folder's age, since a changed clock makes that age wrong.
fn take_folder(home: &Home, engine: &Dir, lock: &ServerLock) -> Result<Dir> {
    let modified = || {
        engine
            .path_of(LEASE)
            .symlink_metadata()
            .and_then(|metadata| metadata.modified())
            .ok()
    };
    let started = Instant::now();
    let first = modified();
    loop {
        let last = modified();
        if last.is_none() {
            lock.touch(SystemTime::now());
            if engine.make_dir(LEASE)? {
                break;
            }
        } else if last != first {
            return Err(foreign_lease::foreign_server(home));
        }
        let age = last.and_then(|at| at.elapsed().ok()).unwrap_or_default();
        if age.max(started.elapsed()) > LEASE_STALE_AFTER {
            engine.remove(LEASE)?;
        } else {
            thread::sleep(POLL_INTERVAL);
        }
    }
    engine
        .dir(LEASE)?
        .ok_or_else(|| engine.error("open", LEASE, io::ErrorKind::NotFound))
}
