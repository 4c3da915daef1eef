//! Which process serves this home, and where it listens.
//!
//! A server takes two file locks. The owner lock keeps out a second server from the start. The
//! server lock follows once `server.json` is written, and shows that this file is current.
//!
//! The server of Desk, the project that desk follows, knows neither lock. It is kept out by a
//! *lease*, a folder whose time the running server renews. See `foreign_lease.rs`.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::platform::process;
use crate::platform::socket::SocketPath;
use crate::store::Home;
use crate::{Error, Result};

/// A lease that has not been renewed for this long belongs to no running server.
pub const LEASE_STALE_AFTER: Duration = Duration::from_secs(3);

pub(super) const STATE: &str = "state";
const SERVER_FILE: &str = "server.json";
pub(super) const OWNER_LOCK: &str = "seat.flock";
const SERVER_LOCK: &str = "server.flock";
const LOG_FILE: &str = "server.log";

/// `state/server.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServerInfo {
    pub host: IpAddr,
    pub port: u16,
    pub pid: u32,
    /// The server stops by itself once it has nothing to do.
    pub until_idle: bool,
    /// The server has the standard parts, so a command may write the files itself, to the same
    /// effect.
    #[serde(default)]
    pub is_standard: bool,
    /// The server's version. It is empty for the first release, which did not write it.
    #[serde(default)]
    pub release: String,
}

impl Versioned for ServerInfo {}

impl ServerInfo {
    pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

    /// Fails if the server's process is stopped, as after Ctrl-Z. It would then accept a connection,
    /// and never answer.
    pub fn require_awake(&self) -> Result<()> {
        if !process::run_of(self.pid).is_some_and(process::is_stopped) {
            return Ok(());
        }
        let error = Error::new(Kind::NoServer, "the server is suspended, as by Ctrl-Z");
        Err(error.hint(format!("let it go on: kill -CONT {}", self.pid)))
    }

    /// Returns the address at which this machine reaches the server.
    pub fn url(&self) -> String {
        let host = match self.host {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            host => host,
        };
        format!("http://{}", SocketAddr::new(host, self.port))
    }
}

/// The file lock that allows one server for each home. A server holds it until it exits.
#[derive(Debug)]
pub struct ServerLock {
    state: Dir,
    /// This second lock is taken once the address is published, and shows that `server.json` is
    /// current.
    published: Option<(Lock, ServerInfo)>,
    lock: Lock,
}

impl ServerLock {
    pub fn try_take(home: &Home) -> Result<Option<Self>> {
        let state = home.ensure_dir(STATE)?;
        let is_new = !state.has(OWNER_LOCK)?;
        let Some(lock) = Lock::try_take(&state, OWNER_LOCK)? else {
            return Ok(None);
        };
        // A new lock file has the present time, which would say that a fresh lease is ours. That
        // lease may be Desk's, so the file is backdated until `touch` is called.
        if is_new {
            let _ = lock.file().set_modified(SystemTime::UNIX_EPOCH);
        }
        Ok(Some(Self {
            state,
            published: None,
            lock,
        }))
    }

    pub fn publish(&mut self, info: &ServerInfo) -> Result<()> {
        json::write(&self.state, SERVER_FILE, info)?;
        self.published = Some((Lock::take(&self.state, SERVER_LOCK)?, info.clone()));
        Ok(())
    }

    /// Sets the lock file's time, and restores `server.json` if it is missing. Call this before
    /// taking or renewing the lease.
    ///
    /// A lease does not say whose it is. A command takes it for ours, and not Desk's, if the lock
    /// file is as fresh. That works even while our server is starting, or has just been killed.
    pub fn touch(&self, now: SystemTime) {
        let _ = self.lock.file().set_modified(now);

        // Someone may have removed the file while the server runs.
        if let Some((_, info)) = &self.published
            && self.state.has(SERVER_FILE) == Ok(false)
        {
            let _ = json::write(&self.state, SERVER_FILE, info);
        }
    }
}

impl Drop for ServerLock {
    fn drop(&mut self) {
        if self.published.is_some() {
            let _ = self.state.remove(SERVER_FILE);
            let _ = self.lock.file().set_modified(SystemTime::UNIX_EPOCH);
        }
    }
}

/// Our server, if one is running. A `server.json` that a kill left behind does not count.
pub fn live_server(home: &Home) -> Result<Option<ServerInfo>> {
    let Some(state) = home.dir(STATE)? else {
        return Ok(None);
    };
    // The lock may be held while the file is missing. That soon passes: a running server writes the
    // file again, and a server that is stopping lets go of the lock.
    let started = Instant::now();
    while Lock::is_held(&state, SERVER_LOCK)? {
        if let Some(info) = json::read(home, &state, SERVER_FILE)? {
            return Ok(Some(info));
        }
        if started.elapsed() > LEASE_STALE_AFTER {
            return Err(state.error("read", SERVER_FILE, std::io::ErrorKind::NotFound));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Ok(None)
}

/// Where a detached server writes its stderr.
pub fn open_log(home: &Home) -> Result<(File, PathBuf)> {
    let state = home.ensure_dir(STATE)?;
    Ok((state.open_log(LOG_FILE)?, state.path_of(LOG_FILE)))
}

/// Whether a server is running, or is still starting.
pub fn is_taken(home: &Home) -> Result<bool> {
    let Some(state) = home.dir(STATE)? else {
        return Ok(false);
    };
    Lock::is_held(&state, OWNER_LOCK)
}

/// The socket over which a server that is being replaced passes on the environments that commands
/// have forwarded to it.
pub fn handover_socket(home: &Home) -> std::io::Result<SocketPath> {
    SocketPath::new(&home.path().join(STATE), "handover.sock")
}
