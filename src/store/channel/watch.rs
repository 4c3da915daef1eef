//! Turns file events into hints of where to look.
//!
//! Each folder is watched by itself, and announced only once its watch is in place. A recursive
//! watch adds new folders after announcing them, and misses what is written in between.
//!
//! Where events are not exact, they only bring a look forward. One recursive watch serves there,
//! since each watch costs descriptors, and a regular look finds what it has missed.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use notify::{
    Config, ErrorKind, Event, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _,
};

use super::disk::LOCKS;
use crate::Error;
use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::protocol::{ChannelName, Conversation};
use crate::store::Home;
use crate::store::index::{BARRIERS, Hint};
use crate::store::port::{Change, OnChange, Watch};

/// How often to say "look everywhere" while the system gives no events.
const POLL: Duration = Duration::from_millis(500);

/// How often to look everywhere while the system gives events that are not exact.
pub const SWEEP: Duration = Duration::from_secs(3);

/// How often watches are renewed, in case a folder was swapped unseen.
const RENEW: Duration = Duration::from_secs(30);

enum Signal {
    Event(notify::Result<Event>),
    Stop,
}

struct StopOnDrop(Sender<Signal>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        let _ = self.0.send(Signal::Stop);
    }
}

struct Watcher {
    home: Home,
    root: PathBuf,
    only: Option<ChannelName>,
    is_exact: bool,
    /// `None` once the system has refused a watch.
    system: Option<RecommendedWatcher>,
    on_change: OnChange,
    /// Whoever keeps the index hears of threads and barriers, in the order of their events.
    keeper: Option<Sender<Hint>>,
}

/// Watches are in place when this returns.
pub fn start(
    home: &Home,
    only: Option<ChannelName>,
    on_change: OnChange,
    keeper: Option<Sender<Hint>>,
) -> Watch {
    start_as(HAS_EXACT_FILE_EVENTS, home, only, on_change, keeper)
}

fn start_as(
    is_exact: bool,
    home: &Home,
    only: Option<ChannelName>,
    on_change: OnChange,
    keeper: Option<Sender<Hint>>,
) -> Watch {
    let (signals, inbox) = mpsc::channel();
    let events = signals.clone();
    let forward = move |event| drop(events.send(Signal::Event(event)));
    // The default mask includes opening a file, so our own reads would wake us.
    let config = Config::default()
        .with_event_kinds(EventKindMask::CORE)
        .with_follow_symlinks(false);
    let root = home
        .channels_path()
        .canonicalize()
        .unwrap_or_else(|_| home.channels_path());
    let mut watcher = Watcher {
        home: home.clone(),
        root,
        only,
        is_exact,
        system: None,
        on_change,
        keeper,
    };
    match RecommendedWatcher::new(forward, config) {
        Ok(system) => watcher.system = Some(system),
        Err(cause) => watcher.give_up(&cause),
    }
    watcher.watch_all();
    let spawned = thread::Builder::new()
        .name("watch".into())
        .spawn(move || watcher.run(&inbox));
    home.or_report(spawned.map_err(|cause| Error::io("watch", home.path(), cause)));
    Box::new(StopOnDrop(signals))
}

impl Watcher {
    fn run(&mut self, inbox: &Receiver<Signal>) {
        let mut renewed = Instant::now();
        loop {
            let period = match (&self.system, self.is_exact) {
                (None, _) => POLL,
                (Some(_), false) => SWEEP,
                (Some(_), true) => RENEW,
            };
            let may_have_missed = match inbox.recv_timeout(period.saturating_sub(renewed.elapsed()))
            {
                Ok(Signal::Event(Ok(event))) if !event.need_rescan() => {
                    event.paths.iter().for_each(|path| self.changed(path));
                    continue;
                }
                Ok(Signal::Event(_)) => true,
                Err(RecvTimeoutError::Timeout) => period != RENEW,
                Ok(Signal::Stop) | Err(RecvTimeoutError::Disconnected) => return,
            };
            self.watch_all();
            renewed = Instant::now();
            if may_have_missed {
                self.tell_keeper(Hint::Doubt(None));
                (self.on_change)(Change::Everything);
            }
        }
    }

    fn tell_keeper(&self, hint: Hint) {
        let _ = self.keeper.as_ref().map(|keeper| keeper.send(hint));
    }

    fn barriers(&self) -> PathBuf {
        self.root.join(LOCKS).join(BARRIERS)
    }

    fn give_up(&mut self, cause: &notify::Error) {
        self.system = None;
        let problem = Error::failed(format!("cannot watch {}: {cause}", self.root.display()));
        self.home.report(
            &problem.hint("looking twice a second instead; on Linux, raise fs.inotify's limits"),
        );
    }

    fn watch(&mut self, path: &Path) {
        let depth = match self.is_exact {
            true => RecursiveMode::NonRecursive,
            false if path == self.root => RecursiveMode::Recursive,
            false => return,
        };
        let is_folder = || {
            path.symlink_metadata()
                .is_ok_and(|metadata| metadata.is_dir())
        };
        if let Some(system) = &mut self.system
            && is_folder()
            && let Err(cause) = system.watch(path, depth)
            && matches!(
                cause.kind,
                ErrorKind::MaxFilesWatch | ErrorKind::WatchStartFailed
            )
        {
            self.give_up(&cause);
        }
    }

    fn wanted(&self, name: &str) -> Option<ChannelName> {
        name.parse()
            .ok()
            .filter(|name| self.only.as_ref().is_none_or(|only| only == name))
    }

    fn watch_channel(&mut self, channel: &ChannelName) {
        let folder = self.root.join(channel.as_str());
        self.watch(&folder);
        self.watch(&folder.join("_members"));
    }

    fn watch_all(&mut self) {
        self.watch(&self.root.clone());
        if self.keeper.is_some() {
            self.watch(&self.barriers());
        }
        for entry in self.root.read_dir().into_iter().flatten().flatten() {
            if let Some(channel) = self.wanted(&entry.file_name().to_string_lossy()) {
                self.watch_channel(&channel);
            }
        }
    }

    fn changed(&mut self, path: &Path) {
        let Ok(relative) = path.strip_prefix(&self.root) else {
            return;
        };
        let mut names = relative
            .iter()
            .map(|name| name.to_str().unwrap_or_default());
        let first = names.next().unwrap_or_default();
        if first == LOCKS {
            let barrier = names.nth(1).filter(|_| path.exists());
            return barrier
                .into_iter()
                .for_each(|name| self.tell_keeper(Hint::Barrier(name.into())));
        }
        let Some(channel) = self.wanted(first) else {
            return;
        };
        let change = match (names.next(), names.next()) {
            (None, _) | (Some("_members"), None) => {
                self.watch_channel(&channel);
                self.tell_keeper(Hint::Doubt(Some(channel.clone())));
                Change::Channel(channel)
            }
            (Some("_members" | "_channel.json"), _) => Change::Members(channel),
            (Some(name), _) => match name.parse() {
                Ok(file) => Change::Conversation(Conversation { channel, file }),
                Err(_) => return,
            },
        };
        if let Change::Conversation(thread) = &change
            && thread.file.parent().is_some()
        {
            self.tell_keeper(Hint::Thread(thread.clone()));
        }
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
        let (tell, changes) = mpsc::channel();
        let _watch = start_as(
            false,
            &home,
            None,
            Box::new(move |it| drop(tell.send(it))),
            None,
        );
        let root = Change::Conversation(Conversation::root(&"ops".parse().unwrap()));
        let started = Instant::now();
        let mut heard = Vec::new();
        while !(heard.contains(&root) && heard.contains(&Change::Everything)) {
            assert!(started.elapsed() < RENEW, "{:?}", heard.last());
            fs::write(ops.path_of("root.md"), "").unwrap();
            heard.extend(
                changes
                    .recv_timeout(RENEW)
                    .into_iter()
                    .chain(changes.try_iter()),
            );
        }
    }
}
