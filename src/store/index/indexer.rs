//! The server's thread that keeps the index up to date, so that readers need not stat every thread.
//!
//! A large channel first goes into the backlog, where its files are compared with the index and
//! indexed in batches. After that the channel is "followed": file events tell the indexer of each
//! thread that changes. The table `kept` lists the followed channels, and a reader that has passed
//! a [`barrier`] trusts the index for their threads.
//!
//! root.md changes too often to index at each event. It is polled instead, and readers check its
//! signature themselves.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::barrier::{self, Barriers};
use super::checked::{self, FILES_AT_ONCE};
use super::chunks::ChangeDetection;
use super::database::Index;
use super::hint::IndexHint;
use crate::fs::lock::Lock;
use crate::platform::system::HAS_EXACT_FILE_EVENTS;
use crate::protocol::{ChannelName, Conversation, FileName};
use crate::store::channel::folder::Folder;
use crate::store::channel::marks::LockState;
use crate::store::channel::watch;
use crate::store::{Disk, OnChange, Storage, Watch};
use crate::{Result, runtime};

/// How often each large channel's root.md is checked. It is indexed once it has not changed between
/// two polls.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// How often all channels are listed, to see whether a small one has grown.
const LISTING_INTERVAL: Duration = Duration::from_secs(30);

/// How often every thread is compared with the index, for what file events have missed.
const SWEEP_INTERVAL: Duration = Duration::from_secs(300);

impl Disk {
    /// Like `watch`, and keeps the index up to date for as long as the watch lasts.
    pub fn watch_and_index(&self, on_change: OnChange) -> Watch {
        let home = self.home();
        // A barrier proves nothing unless every event comes, and in order. On other systems no
        // indexer runs, and each reader refreshes the index itself.
        if !HAS_EXACT_FILE_EVENTS {
            return watch::start(home, None, on_change, None);
        }

        // The folder of barriers must exist before it can be watched.
        Barriers::create(home);
        let (hints, inbox) = mpsc::channel();
        let watch = watch::start(home, None, on_change, Some(hints));

        let disk = self.clone();
        let spawned = runtime::spawn_thread("index", move || Indexer::new(disk).run(&inbox));
        home.or_report(spawned);
        watch
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum PollDepth {
    /// Only what is new or has changed is queued.
    Changes,
    /// Every large channel is compared with the index again.
    Sweep,
}

/// A channel that waits to be indexed.
struct BacklogEntry {
    channel: ChannelName,
    files: BacklogFiles,
}

/// Which of a channel's files have yet to be indexed.
enum BacklogFiles {
    /// Whichever turn out to differ when the channel is compared with the index.
    AllChanged,
    Listed(Vec<FileName>),
}

struct Indexer {
    disk: Disk,
    /// The index is opened once there is a large channel.
    index: Option<Index>,
    /// Shows readers that an indexer is running. It is held while `index` is open.
    announcement: Option<Lock>,
    /// The channels whose threads are all indexed, apart from those in `changed_threads`.
    followed: HashSet<ChannelName>,
    /// The threads that have had file events since they were last indexed.
    changed_threads: BTreeMap<ChannelName, BTreeSet<FileName>>,
    backlog: Vec<BacklogEntry>,
    /// The signature of each large channel's root.md at the last poll.
    root_signatures: HashMap<ChannelName, i64>,
    /// The id of the chunk after which the indexing of text goes on. Each poll starts again from 0,
    /// and this is `None` once the last chunk has been reached.
    text_after: Option<i64>,
    /// Whether `own_barrier` has come back as an event, which shows that file events work.
    events_work: bool,
    /// The barrier that the indexer raises itself, as a test of file events.
    own_barrier: Option<String>,
    next_listing: Instant,
}

impl Indexer {
    fn new(disk: Disk) -> Self {
        Self {
            disk,
            index: None,
            announcement: None,
            followed: HashSet::new(),
            changed_threads: BTreeMap::new(),
            backlog: Vec::new(),
            root_signatures: HashMap::new(),
            text_after: None,
            events_work: false,
            own_barrier: None,
            next_listing: Instant::now(),
        }
    }

    /// Forgets everything and closes the index, so readers stop trusting it until the next poll.
    fn reset(&mut self) {
        *self = Self::new(self.disk.clone());
    }

    fn run(mut self, inbox: &Receiver<IndexHint>) {
        let mut next_poll = Instant::now();
        let mut next_sweep = Instant::now() + SWEEP_INTERVAL;
        let mut timeout = Duration::ZERO;
        loop {
            match inbox.recv_timeout(timeout) {
                Ok(first) => {
                    self.handle(first);
                    for hint in inbox.try_iter() {
                        self.handle(hint);
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }

            let now = Instant::now();
            if next_poll <= now {
                next_poll = now + POLL_INTERVAL;
                let mut depth = PollDepth::Changes;
                if next_sweep <= now {
                    next_sweep = now + SWEEP_INTERVAL;
                    depth = PollDepth::Sweep;
                }
                self.reset_on_error(|indexer| indexer.poll(depth));
            }

            // A reader may be waiting for its barrier, so only one short step is done before the
            // inbox is checked again.
            let has_more = self.reset_on_error(Self::step) == Some(true);
            timeout = if has_more {
                Duration::ZERO
            } else {
                next_poll.saturating_duration_since(Instant::now())
            };
        }

        if let Some(index) = &self.index {
            index.tidy();
        }
    }

    fn reset_on_error<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Option<T> {
        match work(self) {
            Ok(value) => Some(value),
            Err(error) => {
                tracing::info!("the index waits: {error}");
                self.reset();
                None
            }
        }
    }

    fn handle(&mut self, hint: IndexHint) {
        match hint {
            IndexHint::ThreadChanged(Conversation { channel, file }) => {
                if self.followed.contains(&channel) || self.is_in_backlog(&channel) {
                    self.changed_threads
                        .entry(channel)
                        .or_default()
                        .insert(file);
                }
            }
            IndexHint::FolderChanged(channel) => {
                self.reset_on_error(|indexer| indexer.unfollow(&channel));
            }
            IndexHint::EventsLost => self.reset(),
            IndexHint::Barrier(name) => self.answer_barrier(&name),
        }
    }

    /// Indexes all that came before a barrier, and lowers it. After a failure the barrier stays, so
    /// its reader times out and checks the files itself.
    fn answer_barrier(&mut self, name: &str) {
        if self.own_barrier.as_deref() == Some(name) {
            self.events_work = true;
        }
        let is_caught_up = self.reset_on_error(Self::index_changed_threads).is_some();
        let has_index = self.index.as_ref().is_some_and(Index::is_current);

        if let Some(barriers) = Barriers::create(self.disk.home())
            && is_caught_up
            && has_index
        {
            barriers.lower(name);
        }
    }

    fn is_in_backlog(&self, channel: &ChannelName) -> bool {
        self.backlog.iter().any(|entry| entry.channel == *channel)
    }

    fn unfollow(&mut self, channel: &ChannelName) -> Result<()> {
        self.backlog.retain(|entry| entry.channel != *channel);
        let was_followed = self.followed.remove(channel);
        if was_followed && let Some(index) = &self.index {
            index.run("DELETE FROM kept WHERE channel = ?", [channel])?;
        }
        Ok(())
    }

    fn index_changed_threads(&mut self) -> Result<()> {
        let Some(index) = &self.index else {
            return Ok(());
        };
        let mut missing_channels = Vec::new();
        for (channel, threads) in std::mem::take(&mut self.changed_threads) {
            if let Some(folder) = Folder::find(self.disk.home(), &channel)? {
                let threads: Vec<FileName> = threads.into_iter().collect();
                index.refresh_all(&folder, &threads, ChangeDetection::FileEvents)?;
            } else {
                missing_channels.push(channel);
            }
        }

        // While a channel's root.md is missing, its threads cannot be indexed.
        for channel in &missing_channels {
            self.unfollow(channel)?;
        }
        Ok(())
    }

    /// Opens the index, unless it cannot be used or another indexer has it.
    fn open_index(&mut self) -> Result<()> {
        let home = self.disk.home();
        let Some(index) = Index::open(home) else {
            return Ok(());
        };
        // The channels that the last server followed must be forgotten before readers trust this
        // one.
        index.run("DELETE FROM kept", [])?;

        self.announcement = barrier::announce_indexer(home);
        if self.announcement.is_some() {
            self.index = Some(index);
        }
        self.own_barrier = Barriers::create(home).and_then(|barriers| barriers.raise_own());
        Ok(())
    }

    /// Does the periodic work: queues the large channels that need indexing, indexes changed
    /// threads and reactions, forgets channels that are gone, and restarts the indexing of text.
    fn poll(&mut self, depth: PollDepth) -> Result<()> {
        if self.index.as_ref().is_some_and(|index| !index.is_current()) {
            self.reset();
        }

        let lists_all = depth == PollDepth::Sweep || self.next_listing <= Instant::now();
        let channels = if lists_all {
            self.list_channels()?
        } else {
            self.root_signatures.keys().cloned().collect()
        };
        for channel in &channels {
            let Some(folder) = self.open_if_large(channel) else {
                continue;
            };
            if self.index.is_none() {
                self.open_index()?;
            }
            if self.index.is_none() {
                return Ok(());
            }
            self.queue_channel(&folder, depth)?;
        }
        self.index_changed_threads()?;

        let Some(index) = &self.index else {
            return Ok(());
        };
        if lists_all {
            index.keep_only(&channels)?;
            self.followed.retain(|channel| channels.contains(channel));
            self.backlog
                .retain(|entry| channels.contains(&entry.channel));
        }
        // A reactions file that cannot be used is reported by whoever asks for it.
        let _ = index.refresh_reactions(self.disk.home(), LockState::Unlocked);
        self.text_after.get_or_insert(0);
        Ok(())
    }

    fn list_channels(&mut self) -> Result<Vec<ChannelName>> {
        let channels = self.disk.channels()?;
        self.next_listing = Instant::now() + LISTING_INTERVAL;
        self.root_signatures
            .retain(|channel, _| channels.contains(channel));
        Ok(channels)
    }

    /// Opens a channel that is worth indexing.
    fn open_if_large(&self, channel: &ChannelName) -> Option<Folder> {
        let folder = Folder::find(self.disk.home(), channel).ok()??;
        let is_large = self.followed.contains(channel)
            || checked::has_large_root(&folder)
            || folder.is_crowded() == Ok(true);
        is_large.then_some(folder)
    }

    /// Adds a channel, or only its root.md, to the backlog if it needs indexing.
    fn queue_channel(&mut self, folder: &Folder, depth: PollDepth) -> Result<()> {
        let channel = &folder.name;
        let signature = folder
            .signature(&FileName::Root)
            .map_or(0, |root| root.hash);
        let last_signature = self.root_signatures.insert(channel.clone(), signature);
        let is_quiet = last_signature.is_none_or(|last| last == signature);
        if self.is_in_backlog(channel) {
            return Ok(());
        }

        // A channel can be followed only if file events work. Without them it comes here at every
        // poll, so it is compared with the index only while its root.md is quiet.
        let wants_following = !self.followed.contains(channel) && (is_quiet || self.events_work);
        let files = if depth == PollDepth::Sweep || wants_following {
            BacklogFiles::AllChanged
        } else if is_quiet
            && let Some(index) = &self.index
            && !index.has_current_root(folder)?
        {
            BacklogFiles::Listed(vec![FileName::Root])
        } else {
            return Ok(());
        };
        self.backlog.push(BacklogEntry {
            channel: channel.clone(),
            files,
        });
        Ok(())
    }

    /// Does a little of the work that is waiting. Returns whether there may be more.
    fn step(&mut self) -> Result<bool> {
        if let Some(entry) = self.backlog.pop() {
            self.index_some_files(entry)?;
            return Ok(true);
        }
        self.index_some_text()
    }

    /// Indexes one batch of a channel's files. After the last batch, the channel is followed.
    fn index_some_files(&mut self, entry: BacklogEntry) -> Result<()> {
        let Some(index) = &self.index else {
            return Ok(());
        };
        let channel = entry.channel;
        let Some(folder) = Folder::find(self.disk.home(), &channel)? else {
            return Ok(());
        };
        let mut files = match entry.files {
            BacklogFiles::Listed(files) => files,
            BacklogFiles::AllChanged => index.changed_files(&folder)?.into_iter().collect(),
        };

        let batch = files.split_off(files.len().saturating_sub(FILES_AT_ONCE));
        if !batch.is_empty() {
            // The batch may include root.md, for which the indexer gets no events. Readers check
            // that by its signature alone.
            index.refresh_all(&folder, &batch, ChangeDetection::Signature)?;
        }

        if !files.is_empty() {
            let files = BacklogFiles::Listed(files);
            self.backlog.push(BacklogEntry { channel, files });
        } else if self.events_work && self.followed.insert(channel.clone()) {
            index.run("REPLACE INTO kept VALUES (?)", [channel])?;
        }
        Ok(())
    }

    /// Indexes the text of one batch of chunks. Returns whether there may be more.
    fn index_some_text(&mut self) -> Result<bool> {
        let (Some(index), Some(after)) = (&self.index, self.text_after) else {
            return Ok(false);
        };
        self.text_after = index.add_text(self.disk.home(), after)?;
        if self.text_after.is_some() {
            return Ok(true);
        }
        let has_written = after > 0;
        if has_written {
            index.tidy();
        }
        Ok(false)
    }
}
