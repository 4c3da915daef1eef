//! Keeps a repository's settings and its object reader from one run of git to the next.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use super::objects::Objects;
use super::settings::GitSettings;
use super::{command_in, process, require_success, split_fields, subcommand};
use crate::Result;
use crate::environment::Environment;
use crate::fs::signature::WatchedPaths;
use crate::runtime::locked;

/// A reader keeps deleted packs on disk, and a new file of settings may be included from anywhere.
/// So no session is used for longer than this.
const LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct GitSession {
    pub settings: Arc<GitSettings>,
    pub objects: Arc<Objects>,
    started: Instant,
    settings_files: WatchedPaths,
}

/// Where a checkout's repository is.
pub struct GitDirs {
    /// The checkout's own git folder, with its `HEAD` and its index.
    pub own: PathBuf,
    /// The git folder that all checkouts share. In the main checkout, it is the same.
    pub common: PathBuf,
}

pub(super) struct SessionCache {
    pub checkout: PathBuf,
    env: Environment,
    program: OnceLock<PathBuf>,
    session: Mutex<Option<Arc<GitSession>>>,
    dirs: OnceLock<GitDirs>,
}

impl SessionCache {
    pub fn new(checkout: &Path, env: Environment) -> Self {
        Self {
            checkout: checkout.into(),
            env,
            program: OnceLock::new(),
            session: Mutex::default(),
            dirs: OnceLock::new(),
        }
    }

    /// Git is looked up from the user's checkout, since a relative folder on the `PATH` would
    /// otherwise find an agent's file. With a bare name Rust would fork, which is slow in a server.
    fn program(&self) -> Result<&Path> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let Some(found) = self.env.find_program("git", &self.checkout) else {
            return Err(process::cannot_run("it is not on the PATH"));
        };
        Ok(self.program.get_or_init(|| self.checkout.join(found)))
    }

    pub fn command_in(&self, dir: &Path, env: &Environment) -> Result<Command> {
        command_in(self.program()?, dir, env)
    }

    /// Starts a new session if the last is old, or a file of settings has changed.
    pub fn current(&self, timeout: Duration) -> Result<Arc<GitSession>> {
        let mut cached = locked(&self.session);
        if let Some(session) = &*cached
            && session.started.elapsed() < LIFETIME
            && !session.settings_files.has_changed()
        {
            return Ok(session.clone());
        }
        let session = Arc::new(self.start(timeout)?);
        *cached = Some(session.clone());
        Ok(session)
    }

    /// Runs git with none of desk's settings.
    pub fn run(&self, arguments: &[&str], timeout: Duration) -> Result<Vec<u8>> {
        let mut command = self.command_in(&self.checkout, &self.env)?;
        command.args(arguments).stdin(Stdio::null());
        require_success(
            arguments,
            process::output(command, subcommand(arguments), timeout)?,
        )
    }

    pub fn dirs(&self, timeout: Duration) -> Result<&GitDirs> {
        if let Some(dirs) = self.dirs.get() {
            return Ok(dirs);
        }
        let arguments = [
            "rev-parse",
            "--path-format=absolute",
            "--git-dir",
            "--git-common-dir",
        ];
        let output = self.run(&arguments, timeout)?;
        let lines = output.split(|byte| *byte == b'\n');
        let mut paths = lines.map(|line| PathBuf::from(OsStr::from_bytes(line)));
        let dirs = GitDirs {
            own: paths.next().unwrap_or_default(),
            common: paths.next().unwrap_or_default(),
        };
        Ok(self.dirs.get_or_init(|| dirs))
    }

    fn start(&self, timeout: Duration) -> Result<GitSession> {
        let mut settings_files = WatchedPaths::default();
        settings_files.add([
            self.dirs(timeout)?.common.join("config"),
            self.env.path_or("GIT_CONFIG_GLOBAL", ".gitconfig"),
        ]);

        let stdout = self.run(&["config", "--list", "--show-origin", "-z"], timeout)?;
        let settings = GitSettings::parse(&split_fields(&stdout), &self.checkout);
        settings_files.add(settings.origins.clone());

        Ok(GitSession {
            settings: Arc::new(settings),
            objects: Arc::new(Objects::new(
                self.program()?,
                &self.checkout,
                &self.env,
                timeout,
            )),
            started: Instant::now(),
            settings_files,
        })
    }

    /// This never waits, since the server's main loop calls it.
    pub fn close_if_old(&self) {
        if let Ok(mut cached) = self.session.try_lock() {
            cached.take_if(|session| session.started.elapsed() >= LIFETIME);
        }
    }
}
