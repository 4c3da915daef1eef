//! Turns file events into hints of where to look.
//!
//! Each folder is watched by itself, and announced only once its watch is in place. A recursive
//! watch adds new folders after announcing them, and misses what is written in between.
//!
//! That holds where events are exact, as on Linux: every change gives an event, in order. Elsewhere
//! a regular sweep finds the changes, and events only make them known sooner. Each watch costs file
//! descriptors there, so one recursive watch is used.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use notify::{
    Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _,
};

use super::locks::LOCKS;
use crate::Error;
use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::protocol::{ChannelName, Conversation};
use crate::store::Home;
use crate::store::index::{BARRIERS, IndexHint};
use crate::store::port::{Change, OnChange, Watch};

/// How often [`Change::Everything`] is reported while the system gives no events.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// How often [`Change::Everything`] is reported while the system gives events that are not exact.
pub const SWEEP: Duration = Duration::from_secs(3);

/// How often watches are renewed, in case a folder was swapped unseen.
const RENEW_INTERVAL: Duration = Duration::from_secs(30);

enum WatcherInput {
    Event(notify::Result<Event>),
    Stop,
}

struct StopOnDrop(Sender<WatcherInput>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(WatcherInput::Stop);
    }
}

struct ChannelWatcher {
    home: Home,
    /// The real path of `channels/`, as events name it.
    root: PathBuf,
    /// The one channel that is watched, or `None` if all are.
    only: Option<ChannelName>,
    has_exact_events: bool,
    /// `None` once the system has refused a watch.
    os_watcher: Option<RecommendedWatcher>,
    on_change: OnChange,
    /// The indexer hears of threads and barriers, in the order of their events.
    indexer: Option<Sender<IndexHint>>,
}

/// Watches one channel, or all. The watches are in place when this returns.
pub fn start(
    home: &Home,
    only: Option<ChannelName>,
    on_change: OnChange,
    indexer: Option<Sender<IndexHint>>,
) -> Watch {
    let mut watcher = ChannelWatcher::new(home, on_change);
    watcher.only = only;
    watcher.indexer = indexer;
    watcher.spawn()
}

impl ChannelWatcher {
    fn new(home: &Home, on_change: OnChange) -> Self {
        let path = home.channels_path();
        Self {
            home: home.clone(),
            root: path.canonicalize().unwrap_or(path),
            only: None,
            has_exact_events: HAS_EXACT_FILE_EVENTS,
            os_watcher: None,
            on_change,
            indexer: None,
        }
    }

    /// Puts the watches in place, and starts the thread that handles their events.
    fn spawn(mut self) -> Watch {
        let (sender, inbox) = mpsc::channel();
        let event_sender = sender.clone();
        let forward = move |event| {
            let _ = event_sender.send(WatcherInput::Event(event));
        };
        // The default mask includes opening a file, so our own reads would wake us.
        let config = Config::default()
            .with_event_kinds(EventKindMask::CORE)
            .with_follow_symlinks(false);
        match RecommendedWatcher::new(forward, config) {
            Ok(os_watcher) => self.os_watcher = Some(os_watcher),
            Err(cause) => self.fall_back_to_polling(&cause),
        }
        self.watch_all();

        let home = self.home.clone();
        let spawned = thread::Builder::new()
            .name("watch".into())
            .spawn(move || self.run(&inbox));
        if let Err(cause) = spawned {
            home.report(&Error::io("watch", home.path(), cause));
        }
        Box::new(StopOnDrop(sender))
    }

    fn run(&mut self, inbox: &Receiver<WatcherInput>) {
        let mut renewed_at = Instant::now();
        loop {
            let sweep_interval = self.sweep_interval();
            let interval = sweep_interval.unwrap_or(RENEW_INTERVAL);
            let timeout = interval.saturating_sub(renewed_at.elapsed());

            let may_have_missed = match inbox.recv_timeout(timeout) {
                Ok(WatcherInput::Event(Ok(event))) if !event.need_rescan() => {
                    for path in &event.paths {
                        self.report_path(path);
                    }
                    continue;
                }
                // The system reports an error, or that it has dropped events.
                Ok(WatcherInput::Event(_)) => true,
                Err(RecvTimeoutError::Timeout) => sweep_interval.is_some(),
                Ok(WatcherInput::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            };

            self.watch_all();
            renewed_at = Instant::now();
            if may_have_missed {
                self.tell_indexer(IndexHint::EventsLost);
                (self.on_change)(Change::Everything);
            }
        }
    }

    /// Returns how often everything must be looked at, or `None` if the events can be trusted.
    fn sweep_interval(&self) -> Option<Duration> {
        if self.os_watcher.is_none() {
            Some(POLL_INTERVAL)
        } else if self.has_exact_events {
            None
        } else {
            Some(SWEEP)
        }
    }

    fn tell_indexer(&self, hint: IndexHint) {
        if let Some(indexer) = &self.indexer {
            let _ = indexer.send(hint);
        }
    }

    fn fall_back_to_polling(&mut self, cause: &notify::Error) {
        self.os_watcher = None;
        let problem = Error::failed(format!("cannot watch {}: {cause}", self.root.display()));
        let hint = "looking twice a second instead; on Linux, raise fs.inotify's limits";
        self.home.report(&problem.hint(hint));
    }

    fn watch(&mut self, path: &Path) {
        let mode = if self.has_exact_events {
            RecursiveMode::NonRecursive
        } else if path == self.root {
            RecursiveMode::Recursive
        } else {
            return;
        };
        let Some(os_watcher) = &mut self.os_watcher else {
            return;
        };
        if !path
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_dir())
        {
            return;
        }

        if let Err(cause) = os_watcher.watch(path, mode)
            && matches!(
                cause.kind,
                ErrorKind::MaxFilesWatch | ErrorKind::WatchStartFailed
            )
        {
            self.fall_back_to_polling(&cause);
        }
    }

    /// Returns the channel that has this folder name, if it is one that we watch.
    fn watched_channel(&self, folder_name: &str) -> Option<ChannelName> {
        let channel: ChannelName = folder_name.parse().ok()?;
        match &self.only {
            Some(only) if *only != channel => None,
            _ => Some(channel),
        }
    }

    fn watch_channel(&mut self, channel: &ChannelName) {
        let folder = self.root.join(channel.as_str());
        self.watch(&folder);
        self.watch(&folder.join("_members"));
    }

    fn watch_all(&mut self) {
        let root = self.root.clone();
        self.watch(&root);
        if self.indexer.is_some() {
            self.watch(&root.join(LOCKS).join(BARRIERS));
        }

        let Ok(entries) = root.read_dir() else {
            return;
        };
        for entry in entries.flatten() {
            if let Some(channel) = self.watched_channel(&entry.file_name().to_string_lossy()) {
                self.watch_channel(&channel);
            }
        }
    }

    /// Reports the change that an event at `path` stands for, if any.
    fn report_path(&mut self, path: &Path) {
        let Ok(relative) = path.strip_prefix(&self.root) else {
            return;
        };
        let names: Vec<&str> = relative
            .iter()
            .map(|name| name.to_str().unwrap_or_default())
            .collect();

        match names[..] {
            // A reader has raised a barrier in `.locks/barriers/`. Removing it gives an event too,
            // which the test for existence leaves out.
            [LOCKS, _, barrier, ..] if path.exists() => {
                self.tell_indexer(IndexHint::Barrier(barrier.into()));
            }
            [] | [LOCKS, ..] => {}
            [folder_name, ..] => {
                if let Some(channel) = self.watched_channel(folder_name) {
                    self.report_in_channel(channel, &names[1..]);
                }
            }
        }
    }

    /// `names` is the event's path within the channel's folder.
    fn report_in_channel(&mut self, channel: ChannelName, names: &[&str]) {
        let change = match names {
            // The folder may be new, so it is watched before it is announced.
            [] | ["_members"] => {
                self.watch_channel(&channel);
                self.tell_indexer(IndexHint::FolderChanged(channel.clone()));
                Change::Channel(channel)
            }
            ["_members" | "_channel.json", ..] => Change::Members(channel),
            [name, ..] => {
                let Ok(file) = name.parse() else {
                    return;
                };
                let conversation = Conversation { channel, file };
                if conversation.file.parent().is_some() {
                    self.tell_indexer(IndexHint::ThreadChanged(conversation.clone()));
                }
                Change::Conversation(conversation)
            }
        };
        (self.on_change)(change);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::Arc;

    use super::*;

    #[test]
    fn events_that_are_not_exact_are_passed_on_and_never_put_off_the_next_sweep() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path(), Arc::new(|problem| panic!("{problem}"))).unwrap();
        let ops = home.ensure_dir("channels/ops").unwrap();
        let (sender, changes) = mpsc::channel();
        let on_change = Box::new(move |change| drop(sender.send(change)));
        let mut watcher = ChannelWatcher::new(&home, on_change);
        watcher.has_exact_events = false;
        let _watch = watcher.spawn();

        let root = Change::Conversation(Conversation::root(&"ops".parse().unwrap()));
        let started = Instant::now();
        let mut heard = Vec::new();
        while !(heard.contains(&root) && heard.contains(&Change::Everything)) {
            assert!(started.elapsed() < RENEW_INTERVAL, "{:?}", heard.last());
            fs::write(ops.path_of("root.md"), "").unwrap();
            heard.extend(changes.recv_timeout(RENEW_INTERVAL));
            heard.extend(changes.try_iter());
        }
    }
}
