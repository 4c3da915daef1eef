//! Watches for changes outside conversations: agents, sessions, permissions, reactions, the server.

use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};

use notify::{Config, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};

use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::store::channel::watch::SWEEP;
use crate::store::index;
use crate::store::port::Watch;
use crate::store::{EngineFiles, Home, ledger};
use crate::{Error, Result, runtime};

impl Home {
    /// Calls `on_change` after each change, until the returned watch is dropped.
    pub fn watch_state(&self, on_change: impl Fn() + Clone + Send + 'static) -> Result<Watch> {
        let (sweep_guard, stopped) = mpsc::channel();
        if !HAS_EXACT_FILE_EVENTS {
            let on_change = on_change.clone();
            runtime::spawn_thread("sweep", move || sweep(&stopped, on_change))?;
        }

        let index = index::path(self);
        let on_event = move |event: notify::Result<Event>| {
            // SQLite opens its files for writing even to read them, so each read ends in an event.
            // A caller that reads a database in `on_change` would wake itself without end.
            if let Ok(event) = event
                && event.paths.iter().any(|path| is_database(path, &index))
            {
                return;
            }
            on_change();
        };
        let failed =
            |cause| Error::failed(format!("cannot watch {}: {cause}", self.path().display()));
        let mut watcher = RecommendedWatcher::new(on_event, watcher_config()).map_err(failed)?;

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
        Ok(Box::new((watcher, sweep_guard)))
    }
}

/// Makes up for missed events by calling `on_change` at intervals, until the sender is dropped.
fn sweep(stopped: &Receiver<()>, on_change: impl Fn()) {
    while stopped.recv_timeout(SWEEP) == Err(RecvTimeoutError::Timeout) {
        on_change();
    }
}

/// Writes are not watched, because a server's heartbeat makes one every second. The end of a turn
/// or of a server shows as the closing of its lock, even after a kill.
fn watcher_config() -> Config {
    let kinds = EventKindMask::CREATE
        | EventKindMask::REMOVE
        | EventKindMask::MODIFY_NAME
        | EventKindMask::ACCESS_CLOSE;
    Config::default()
        .with_event_kinds(kinds)
        .with_follow_symlinks(false)
}

fn is_database(path: &Path, index: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    path.starts_with(index) || name.to_string_lossy().starts_with(ledger::FILE)
}
