//! Keeps a repository's settings and its object reader from one run of git to the next.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::objects::Objects;
use super::settings::GitSettings;
use super::{command_in, process, require_success, split_fields};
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

pub(super) struct SessionCache {
    pub checkout: PathBuf,
    env: Environment,
    session: Mutex<Option<Arc<GitSession>>>,
}

impl SessionCache {
    pub fn new(checkout: &Path, env: Environment) -> Self {
        Self {
            checkout: checkout.into(),
            env,
            session: Mutex::default(),
        }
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

    fn start(&self, timeout: Duration) -> Result<GitSession> {
        let mut settings_files = WatchedPaths::default();
        settings_files.add([
            self.checkout.join(".git/config"),
            self.env.path_or("GIT_CONFIG_GLOBAL", ".gitconfig"),
        ]);

        let arguments = ["config", "--list", "--show-origin", "-z"];
        let mut command = command_in(&self.checkout, &self.env)?;
        command.args(arguments).stdin(Stdio::null());
        let stdout = require_success(&arguments, process::output(command, "config", timeout)?)?;
        let settings = GitSettings::parse(&split_fields(&stdout), &self.checkout);
        settings_files.add(settings.origins.clone());

        Ok(GitSession {
            settings: Arc::new(settings),
            objects: Arc::new(Objects::new(&self.checkout, &self.env, timeout)),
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
