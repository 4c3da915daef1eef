//! `state/runs/<session>/`: what one run of an agent's terminal program needs.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Home;
use super::dir::Dir;
use super::json::{self, Versioned};
use crate::protocol::SessionName;
use crate::{Error, Result};

const SOCKET: &str = "hook.sock";
const SETTINGS: &str = "settings.json";
const LAUNCH: &str = "launch.json";

/// A program to start, with all that it inherits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub dir: OsString,
    pub env: Vec<(OsString, OsString)>,
}

impl Versioned for Launch {}

pub struct RunFiles {
    home: Home,
    dir: Dir,
}

impl RunFiles {
    pub fn open(home: &Home, session: &SessionName) -> Result<Self> {
        Ok(Self { home: home.clone(), dir: home.ensure_dir(&format!("state/runs/{session}"))? })
    }

    pub fn save_settings(&self, settings: &serde_json::Value) -> Result<PathBuf> {
        self.dir.write(SETTINGS, settings.to_string().as_bytes())?;
        Ok(self.dir.path_of(SETTINGS))
    }

    /// In a file, because a command line would show the environment to every user.
    pub fn save_launch(&self, launch: &Launch) -> Result<()> {
        json::write(&self.dir, LAUNCH, launch)
    }

    pub fn take_launch(&self) -> Result<Launch> {
        let launch = json::read(&self.home, &self.dir, LAUNCH);
        self.dir.remove(LAUNCH)?;
        launch?.ok_or_else(|| Error::not_found("there is nothing to start"))
    }

    /// Through the open folder, because a socket's path may have only 107 bytes.
    fn short_path(&self, name: &str) -> PathBuf {
        format!("/proc/self/fd/{}/{name}", self.dir.as_file().as_raw_fd()).into()
    }

    /// Valid while `self` lives.
    pub fn hook_socket(&self) -> PathBuf {
        self.short_path(SOCKET)
    }

    pub fn forget_hook(&self) -> Result<()> {
        self.dir.remove(SOCKET)
    }

    fn inode(&self, name: &str) -> Option<u64> {
        self.dir.stat(name).ok()?.map(|stat| stat.st_ino)
    }

    /// Tells one hook's socket from the next.
    pub fn hook_id(&self) -> Option<u64> {
        self.inode(SOCKET)
    }

    /// Puts a new socket in place of the old in one step, and returns it with its id.
    pub fn bind_hook<T>(&self, bind: impl FnOnce(&Path) -> io::Result<T>) -> Result<(T, u64)> {
        let name = format!("{SOCKET}.{}", std::process::id());
        self.dir.remove(&name)?;
        let bound =
            bind(&self.short_path(&name)).map_err(|e| self.dir.error("create", &name, e))?;
        let id = self.inode(&name).unwrap_or_default();
        self.dir.rename(&name, SOCKET)?;
        Ok((bound, id))
    }
}
