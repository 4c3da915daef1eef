//! The server's thread that keeps the index in step, so that readers need not look at every thread.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::barrier::{self, Barriers};
use super::checked::{self, FILES_AT_ONCE};
use super::database::Index;
use super::outline::Witness;
use crate::fs::lock::Lock;
use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::protocol::{ChannelName, Conversation, FileName};
use crate::store::channel::folder::Folder;
use crate::store::channel::marks::LockState;
use crate::store::channel::watch;
use crate::store::{Disk, OnChange, Storage, Watch};
use crate::{Result, runtime};

/// How often main conversations are looked at. One is indexed once it has been quiet for that long.
const LOOK: Duration = Duration::from_secs(2);

/// How often small channels are looked at, to see whether they have grown.
const LISTING: Duration = Duration::from_secs(30);

/// How often every thread is looked at, for what file events have missed.
const SWEEP: Duration = Duration::from_secs(300);

pub enum Hint {
    Thread(Conversation),
    /// A channel's folder may have been replaced. With none, events may have been lost.
    Doubt(Option<ChannelName>),
    Barrier(String),
}

struct Indexer {
    disk: Disk,
    /// It is opened with the first large channel, and the lock shows readers that it is kept.
    index: Option<(Index, Lock)>,
    /// The crowded channels whose threads are all indexed, apart from those in `changed`.
    kept: HashSet<ChannelName>,
    changed: BTreeMap<ChannelName, BTreeSet<FileName>>,
    /// The channels that are being compared, with the files that are still to be indexed.
    backlog: Vec<(ChannelName, Option<Vec<FileName>>)>,
    /// The signature of each main conversation at the last look.
    roots: HashMap<ChannelName, i64>,
    /// The chunk after which text may be missing.
    text_after: Option<i64>,
    /// A barrier of our own has come back, so file events work.
    has_events: bool,
    own_barrier: Option<String>,
    next_listing: Instant,
}

impl Disk {
    /// Like `watch`, and keeps the index for as long as the watch lasts.
    pub fn watch_and_index(&self, on_change: OnChange) -> Watch {
        // A barrier proves nothing unless events come in order, so there each reader checks the index.
        if !HAS_EXACT_FILE_EVENTS {
            return watch::start(self.home(), None, on_change, None);
        }
        let ((hints, inbox), disk) = (mpsc::channel(), self.clone());
        Barriers::create(self.home());
        let watch = watch::start(self.home(), None, on_change, Some(hints));
        self.home()
            .or_report(runtime::spawn_thread("index", move || {
                Indexer::new(disk).run(&inbox);
            }));
        watch
    }
}

impl Indexer {
    fn new(disk: Disk) -> Self {
        let (kept, changed, backlog, roots) = Default::default();
        Self {
            disk,
            index: None,
            kept,
            changed,
            backlog,
            roots,
            text_after: None,
            has_events: false,
            own_barrier: None,
            next_listing: Instant::now(),
        }
    }

    fn run(mut self, inbox: &Receiver<Hint>) {
        let mut next_look = Instant::now();
        let mut next_sweep = Instant::now() + SWEEP;
        let mut rest = Duration::ZERO;
        loop {
            match inbox.recv_timeout(rest) {
                Ok(hint) => {
                    self.hear(hint);
                    inbox.try_iter().for_each(|hint| self.hear(hint));
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            let started = Instant::now();
            if next_look <= started {
                let is_sweep = next_sweep <= started;
                next_look = started + LOOK;
                next_sweep = if is_sweep {
                    started + SWEEP
                } else {
                    next_sweep
                };
                self.attempt(|keeper| keeper.look(is_sweep));
            }
            // Readers wait for barriers, so the work is done in short steps.
            let has_more = self.attempt(Self::step) == Some(true);
            rest = if has_more {
                Duration::ZERO
            } else {
                next_look.saturating_duration_since(Instant::now())
            };
        }
        self.index.inspect(|(index, _)| index.tidy());
    }

    /// After a failure nothing is vouched for, and the next look starts afresh.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        let done = work(self)
            .inspect_err(|error| tracing::info!("the index waits: {error}"))
            .ok();
        if done.is_none() {
            *self = Self::new(self.disk.clone());
        }
        done
    }

    fn hear(&mut self, hint: Hint) {
        match hint {
            Hint::Thread(Conversation { channel, file }) => {
                if self.kept.contains(&channel) || self.backlog.iter().any(|it| it.0 == channel) {
                    self.changed.entry(channel).or_default().insert(file);
                }
            }
            Hint::Doubt(None) => *self = Self::new(self.disk.clone()),
            Hint::Doubt(Some(channel)) => drop(self.attempt(|keeper| keeper.disown(&channel))),
            Hint::Barrier(name) => {
                self.has_events |= self.own_barrier.as_ref() == Some(&name);
                let is_in_step = self.attempt(Self::catch_up).is_some();
                let has_index = self
                    .index
                    .as_ref()
                    .is_some_and(|(index, _)| index.is_current());
                if let Some(barriers) =
                    Barriers::create(self.disk.home()).filter(|_| is_in_step && has_index)
                {
                    barriers.lower(&name);
                }
            }
        }
    }

    fn disown(&mut self, channel: &ChannelName) -> Result<()> {
        self.backlog.retain(|(name, _)| name != channel);
        if let (true, Some((index, _))) = (self.kept.remove(channel), &self.index) {
            index.run("DELETE FROM kept WHERE channel = ?", [channel])?;
        }
        Ok(())
    }

    fn catch_up(&mut self) -> Result<()> {
        let Some((index, _)) = &self.index else {
            return Ok(());
        };
        for (channel, files) in std::mem::take(&mut self.changed) {
            let folder = Folder::find(self.disk.home(), &channel)?;
            match folder {
                Some(folder) => {
                    drop(index.refresh_all(
                        &folder,
                        &Vec::from_iter(files),
                        Witness::FileEvents,
                    )?);
                }
                None => drop(self.changed.insert(channel, files)),
            }
        }
        // Its root.md is away, so its threads cannot be indexed.
        std::mem::take(&mut self.changed)
            .keys()
            .try_for_each(|channel| self.disown(channel))
    }

    fn open(&mut self) -> Result<()> {
        let home = self.disk.home();
        let Some(index) = Index::open(home) else {
            return Ok(());
        };
        // What the last server vouched for must be forgotten before readers trust this one.
        index.run("DELETE FROM kept", [])?;
        self.index = barrier::announce(home).map(|lock| (index, lock));
        self.own_barrier = Barriers::create(home).and_then(|barriers| barriers.raise_own());
        Ok(())
    }

    fn look(&mut self, is_sweep: bool) -> Result<()> {
        if self
            .index
            .as_ref()
            .is_some_and(|(index, _)| !index.is_current())
        {
            *self = Self::new(self.disk.clone());
        }
        let home = self.disk.home().clone();
        let lists = is_sweep || self.next_listing <= Instant::now();
        let names = if lists {
            self.disk.channels()?
        } else {
            self.roots.keys().cloned().collect()
        };
        if lists {
            self.next_listing = Instant::now() + LISTING;
            self.roots.retain(|name, _| names.contains(name));
        }
        for name in &names {
            let Ok(Some(folder)) = Folder::find(&home, name) else {
                continue;
            };
            let is_kept = self.kept.contains(name);
            if !(is_kept || checked::is_large(&folder) || folder.is_crowded() == Ok(true)) {
                continue;
            }
            if self.index.is_none() {
                self.open()?;
            }
            let Some((index, _)) = &self.index else {
                return Ok(());
            };
            let root = folder.signature(&FileName::Root).map_or(0, |it| it.hash);
            let is_quiet = self
                .roots
                .insert(name.clone(), root)
                .is_none_or(|last| last == root);
            if self.backlog.iter().any(|(waiting, _)| waiting == name) {
                continue;
            } else if is_sweep || (!is_kept && (is_quiet || self.has_events)) {
                self.backlog.push((name.clone(), None));
            } else if is_quiet && !index.has_root(&folder)? {
                self.backlog
                    .push((name.clone(), Some(vec![FileName::Root])));
            }
        }
        self.catch_up()?;
        if let Some((index, _)) = &self.index {
            if lists {
                index.keep_only(&names)?;
                self.kept.retain(|name| names.contains(name));
                self.backlog.retain(|(name, _)| names.contains(name));
            }
            // A file that cannot be used is reported by whoever asks for it.
            let _ = index.refresh_reactions(&home, LockState::Unlocked);
            self.text_after.get_or_insert(0);
        }
        Ok(())
    }

    /// Does a little of the work that is waiting. Returns whether there is more.
    fn step(&mut self) -> Result<bool> {
        let (Some((index, _)), home) = (&self.index, self.disk.home()) else {
            return Ok(false);
        };
        let Some((channel, files)) = self.backlog.pop() else {
            let Some(after) = self.text_after else {
                return Ok(false);
            };
            self.text_after = index.add_text(home, after)?;
            if self.text_after.is_none() && after > 0 {
                index.tidy();
            }
            return Ok(self.text_after.is_some());
        };
        let Some(folder) = Folder::find(home, &channel)? else {
            return Ok(true);
        };
        let mut files = files.map_or_else(|| index.compare(&folder).map(Vec::from_iter), Ok)?;
        let batch = files.split_off(files.len().saturating_sub(FILES_AT_ONCE));
        if !batch.is_empty() {
            // Readers check a main conversation by its signature alone.
            index.refresh_all(&folder, &batch, Witness::Nobody)?;
        }
        if !files.is_empty() {
            self.backlog.push((channel, Some(files)));
        } else if self.has_events && self.kept.insert(channel.clone()) {
            index.run("REPLACE INTO kept VALUES (?)", [channel])?;
        }
        Ok(true)
    }
}
