//! Tells of changes outside conversations: agents, sessions, permissions, reactions, the server.

use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::store::channel::watch::SWEEP;
use crate::store::index;
use crate::store::port::Watch;
use crate::store::{EngineFiles, Home, ledger};
use crate::{Error, Result, runtime};

impl Home {
    pub fn watch_state(&self, on_change: impl Fn() + Clone + Send + 'static) -> Result<Watch> {
        let (sweeping, stopped) = mpsc::channel::<()>();
        if !HAS_EXACT_FILE_EVENTS {
            let on_change = on_change.clone();
            runtime::spawn_thread("sweep", move || {
                while stopped.recv_timeout(SWEEP) == Err(RecvTimeoutError::Timeout) {
                    on_change();
                }
            })?;
        }
        // Writes are not watched, because a server's heartbeat makes one every second. The end of a
        // turn or of a server shows as the closing of its lock, even after a kill.
        let kinds = EventKindMask::CREATE
            | EventKindMask::REMOVE
            | EventKindMask::MODIFY_NAME
            | EventKindMask::ACCESS_CLOSE;
        let config = Config::default()
            .with_event_kinds(kinds)
            .with_follow_symlinks(false);
        let failed =
            |cause| Error::failed(format!("cannot watch {}: {cause}", self.path().display()));
        let index = index::path(self);
        let on_event = move |event: notify::Result<Event>| {
            // Merely reading a database closes files that were open for writing.
            let is_database = |path: &PathBuf| {
                path.starts_with(&index)
                    || path
                        .file_name()
                        .is_some_and(|name| name.to_string_lossy().starts_with(ledger::FILE))
            };
            if !event.is_ok_and(|event| event.paths.iter().any(is_database)) {
                on_change();
            }
        };
        let mut watcher = RecommendedWatcher::new(on_event, config).map_err(failed)?;
        let engine = EngineFiles::new(self.clone());
        for dir in [
            engine.ensure_dir()?,
            engine.ensure_waits()?,
            self.ensure_dir("channels")?,
        ] {
            watcher
                .watch(dir.path(), RecursiveMode::NonRecursive)
                .map_err(failed)?;
        }
        for name in ["agents", "sessions", "state"] {
            watcher
                .watch(self.ensure_dir(name)?.path(), RecursiveMode::Recursive)
                .map_err(failed)?;
        }
        Ok(Box::new((watcher, sweeping)))
    }
}
