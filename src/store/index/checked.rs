//! Checks the index against the files, and refreshes it as far as time and permissions allow.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::barrier;
use super::chunks::ChangeDetection;
use super::database::Index;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::{ChannelName, FileName};
use crate::store::channel::folder::Folder;
use crate::store::channel::marks::LockState;

/// Scanning a root.md of up to this size is quicker than opening the index.
const SMALL_BYTES: u64 = 1024 * 1024;

/// How long a command spends refreshing the index before it scans the remaining files instead. A
/// command that shows progress to a person has no such limit.
const BUDGET: Duration = Duration::from_millis(500);

/// Files are indexed in transactions of this many, so that other writers get their turns.
pub(super) const FILES_AT_ONCE: usize = 256;

/// What a query will ask of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// The rows of the threads.
    Threads,
    /// The rows of the threads and of the main conversation.
    AllFiles,
    /// All those rows, and the text of the messages.
    Text,
}

impl Need {
    fn includes_root(self) -> bool {
        self != Self::Threads
    }
}

/// The index, as it has just been checked for some channels.
pub struct CheckedIndex {
    pub(super) index: Index,
    /// For each channel that it covers, the files that the index may be wrong about.
    pub(super) stale: BTreeMap<ChannelName, BTreeSet<FileName>>,
    /// Whether [`Self::check_reactions`] has brought the indexed reactions up to date.
    pub(super) has_current_reactions: bool,
}

/// Limits the time that a command spends on the index, unless a person is watching its progress.
pub(super) struct TimeBudget<'a> {
    home: &'a Home,
    started: Instant,
}

impl TimeBudget<'_> {
    /// Shows the progress if the work has become slow. Returns false once it is time to stop.
    pub fn may_continue(&self, done: usize, total: usize) -> bool {
        if self.started.elapsed() <= BUDGET {
            return true;
        }
        let Some(show_progress) = self.home.progress() else {
            return false;
        };
        show_progress(done as u64, total as u64);
        true
    }
}

impl Drop for TimeBudget<'_> {
    fn drop(&mut self) {
        // A total of 0 clears the progress that was shown.
        self.may_continue(0, 0);
    }
}

/// Whether a channel's root.md is slower to scan than to look up.
pub(super) fn has_large_root(folder: &Folder) -> bool {
    folder
        .signature(&FileName::Root)
        .is_some_and(|root| root.size > SMALL_BYTES)
}

fn signature_hash(folder: &Folder, file: &FileName) -> Option<i64> {
    folder.signature(file).map(|signature| signature.hash)
}

impl Index {
    /// Lists the files that are new, changed or gone since they were indexed. This costs a stat for
    /// each.
    pub(super) fn changed_files(&self, folder: &Folder) -> Result<BTreeSet<FileName>> {
        let sql = "SELECT name, signature FROM files WHERE channel = ?";
        let rows = self.rows(sql, [&folder.name])?;
        let mut indexed: HashMap<FileName, i64> = rows.into_iter().collect();

        let mut changed = folder.files()?;
        changed.retain(|file| match indexed.remove(file) {
            Some(signature) => Some(signature) != signature_hash(folder, file),
            None => true,
        });
        // The rows that are left have no file.
        changed.extend(indexed.into_keys());
        Ok(changed.into_iter().collect())
    }

    pub(super) fn has_current_root(&self, folder: &Folder) -> Result<bool> {
        let row = self.file_row(&folder.name, &FileName::Root)?;
        Ok(row.map(|row| row.signature) == signature_hash(folder, &FileName::Root))
    }

    /// Whether the server's indexer follows the file events of a channel's threads.
    fn is_followed(&self, channel: &ChannelName) -> Result<bool> {
        self.exists("SELECT 1 FROM kept WHERE channel = ?", [channel])
    }

    /// Lists the stale files of a channel that the indexer follows and has caught up with. Only
    /// root.md needs a stat. A thread is stale only if its signature is stored as 0, which means in
    /// doubt.
    fn files_in_doubt(&self, folder: &Folder) -> Result<BTreeSet<FileName>> {
        let sql =
            "SELECT name FROM files INDEXED BY files_in_doubt WHERE channel = ? AND signature = 0";
        let rows = self.rows(sql, [&folder.name])?;
        let mut files: BTreeSet<FileName> = rows.into_iter().map(|(file,)| file).collect();
        if !self.has_current_root(folder)? {
            files.insert(FileName::Root);
        }
        Ok(files)
    }

    /// Indexes files in one transaction, and returns those that are now up to date.
    pub(super) fn refresh_all<'a>(
        &self,
        folder: &Folder,
        files: &'a [FileName],
        detection: ChangeDetection,
    ) -> Result<Vec<&'a FileName>> {
        self.prepare_to_write()?;
        self.transaction(|| {
            let mut refreshed = Vec::new();
            for file in files {
                if self.refresh(folder, file, detection)? {
                    refreshed.push(file);
                }
            }
            Ok(refreshed)
        })
    }
}

impl CheckedIndex {
    /// Opens the index for those of `folders` that are large, finds their stale files, and
    /// refreshes as many as it can. Returns `None` if all the channels are quicker to scan, or the
    /// index cannot be used.
    pub(crate) fn open<'a>(
        folders: impl IntoIterator<Item = &'a Folder>,
        need: Need,
    ) -> Option<Self> {
        let mut covered = Vec::new();
        let mut has_crowded = false;
        for folder in folders {
            let is_crowded = folder.is_crowded().ok()?;
            has_crowded |= is_crowded;
            if is_crowded || (need.includes_root() && has_large_root(folder)) {
                covered.push(folder);
            }
        }
        let home = &covered.first()?.home;

        // Waiting for the server pays only if it spares us a stat for each of many threads.
        let is_indexer_caught_up = has_crowded && barrier::wait_for_indexer(home);
        let index = Index::open(home)?;
        let stale = index.snapshot(|| {
            let mut stale = BTreeMap::new();
            for folder in &covered {
                let mut files = if is_indexer_caught_up && index.is_followed(&folder.name)? {
                    index.files_in_doubt(folder)?
                } else {
                    index.changed_files(folder)?
                };
                if !need.includes_root() {
                    files.remove(&FileName::Root);
                }
                stale.insert(folder.name.clone(), files);
            }
            Ok(stale)
        });

        let mut checked = Self {
            index,
            stale: stale.ok()?,
            has_current_reactions: false,
        };
        // A caller that may not write scans what it could not refresh.
        let _ = checked.refresh_stale(home, &covered, need);
        Some(checked)
    }

    /// Indexes the stale files, and then the missing text, until the time is up.
    fn refresh_stale(&mut self, home: &Home, folders: &[&Folder], need: Need) -> Result<()> {
        let budget = TimeBudget {
            home,
            started: Instant::now(),
        };
        let total = self.stale.values().map(BTreeSet::len).sum();
        let mut done = 0;
        for folder in folders {
            let stale = self.stale.entry(folder.name.clone()).or_default();
            let files: Vec<FileName> = stale.iter().cloned().collect();
            for batch in files.chunks(FILES_AT_ONCE) {
                if !budget.may_continue(done, total) {
                    return Ok(());
                }
                done += batch.len();
                for file in self
                    .index
                    .refresh_all(folder, batch, ChangeDetection::Signature)?
                {
                    stale.remove(file);
                }
            }
        }

        // A running server indexes the text by itself.
        let mut wrote_much = total > FILES_AT_ONCE;
        if need == Need::Text && !barrier::has_indexer(home) {
            wrote_much |= self.index.add_all_text(home, &budget)?;
        }
        if wrote_much {
            self.index.tidy();
        }
        Ok(())
    }

    /// Brings the reactions up to date too, if it can.
    pub(crate) fn check_reactions(&mut self, home: &Home) {
        let refreshed = self.index.refresh_reactions(home, LockState::Unlocked);
        self.has_current_reactions = refreshed.is_ok();
    }

    /// Whether the index covers a channel, and is up to date for all its files.
    pub(super) fn is_current(&self, channel: &ChannelName) -> bool {
        self.stale.get(channel).is_some_and(BTreeSet::is_empty)
    }
}
