//! Checks the index against the files, and mends it as far as there is time and leave to.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::barrier;
use super::database::Index;
use super::outline::Witness;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::{ChannelName, FileName};
use crate::store::channel::folder::Folder;

/// Reading this much is quicker than opening the index.
const SMALL_BYTES: u64 = 1024 * 1024;

/// With nobody watching, a command spends this long on the index, and scans what is left.
const BUDGET: Duration = Duration::from_millis(500);

/// Files are indexed in transactions of this many, so that other writers get their turns.
pub(super) const FILES_AT_ONCE: usize = 256;

/// What a query will ask of the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Threads,
    /// The main conversation too.
    Outline,
    /// And the text of both.
    Text,
}

/// The index, as it has just been checked for some channels.
pub struct Checked {
    pub(super) index: Index,
    /// For each channel that it covers, the files that the index may be wrong about.
    pub(super) stale: BTreeMap<ChannelName, BTreeSet<FileName>>,
}

/// Keeps the time that a command spends on the index, and shows a person how far it is.
pub(super) struct Effort<'a> {
    home: &'a Home,
    started: Instant,
}

impl Effort<'_> {
    /// Returns false once it is time to stop.
    pub fn goes_on(&self, done: usize, total: usize) -> bool {
        let is_slow = self.started.elapsed() > BUDGET;
        let progress = self.home.progress().filter(|_| is_slow);
        progress
            .inspect(|show| show(done as u64, total as u64))
            .is_some()
            || !is_slow
    }
}

impl Drop for Effort<'_> {
    fn drop(&mut self) {
        self.goes_on(0, 0);
    }
}

pub(super) fn is_large(folder: &Folder) -> bool {
    folder
        .signature(&FileName::Root)
        .is_some_and(|root| root.size > SMALL_BYTES)
}

impl Index {
    /// The files that differ from their rows. This costs a stat for each.
    pub(super) fn compare(&self, folder: &Folder) -> Result<BTreeSet<FileName>> {
        let rows = self.rows(
            "SELECT name, signature FROM files WHERE channel = ?",
            [&folder.name],
        )?;
        let mut known: HashMap<FileName, i64> = rows.into_iter().collect();
        let mut files = folder.files()?;
        files.retain(|file| {
            known
                .remove(file)
                .is_none_or(|it| Some(it) != folder.signature(file).map(|it| it.hash))
        });
        Ok(files.into_iter().chain(known.into_keys()).collect())
    }

    pub(super) fn has_root(&self, folder: &Folder) -> Result<bool> {
        let known = self
            .file(&folder.name, &FileName::Root)?
            .map(|(_, signature)| signature);
        Ok(known == folder.signature(&FileName::Root).map(|it| it.hash))
    }

    /// The files in doubt, in a channel whose threads the server follows. `None` if it does not.
    fn doubts_of_keeper(&self, folder: &Folder) -> Result<Option<BTreeSet<FileName>>> {
        if !self.exists("SELECT 1 FROM kept WHERE channel = ?", [&folder.name])? {
            return Ok(None);
        }
        let sql =
            "SELECT name FROM files INDEXED BY files_in_doubt WHERE channel = ? AND signature = 0";
        let mut files: BTreeSet<_> = self
            .rows(sql, [&folder.name])?
            .into_iter()
            .map(|(it,)| it)
            .collect();
        if !self.has_root(folder)? {
            files.insert(FileName::Root);
        }
        Ok(Some(files))
    }

    /// Indexes files in one transaction, and returns those that are now in step.
    pub(super) fn refresh_all<'a>(
        &self,
        folder: &Folder,
        files: &'a [FileName],
        witness: Witness,
    ) -> Result<Vec<&'a FileName>> {
        self.prepare_to_write()?;
        self.transaction(|| {
            let mut done = Vec::new();
            for file in files {
                if self.refresh(folder, file, witness)? {
                    done.push(file);
                }
            }
            Ok(done)
        })
    }
}

impl Checked {
    /// `None` if all of these channels are quicker to scan, or the index cannot be used.
    pub(crate) fn of(folders: &[&Folder], need: Need) -> Option<Self> {
        let mut covered = Vec::new();
        let mut has_crowded = false;
        for folder in folders {
            let is_crowded = folder.is_crowded().ok()?;
            has_crowded |= is_crowded;
            if is_crowded || (need > Need::Threads && is_large(folder)) {
                covered.push(*folder);
            }
        }
        let home = &covered.first()?.home;
        let is_vouched = has_crowded && barrier::pass(home);
        let index = Index::open(home)?;
        let stale_in = |folder: &&Folder| {
            let doubts = if is_vouched {
                index.doubts_of_keeper(folder)?
            } else {
                None
            };
            let mut stale = doubts.map_or_else(|| index.compare(folder), Ok)?;
            stale.retain(|file| need > Need::Threads || *file != FileName::Root);
            Ok((folder.name.clone(), stale))
        };
        let stale = index
            .snapshot(|| covered.iter().map(stale_in).collect())
            .ok()?;
        let mut checked = Self { index, stale };
        // A caller that may not write scans what it could not mend.
        let _ = checked.mend(home, &covered, need);
        Some(checked)
    }

    fn mend(&mut self, home: &Home, folders: &[&Folder], need: Need) -> Result<()> {
        let effort = Effort {
            home,
            started: Instant::now(),
        };
        let mut done = 0;
        let total = self.stale.values().map(BTreeSet::len).sum();
        for folder in folders {
            let stale = self.stale.entry(folder.name.clone()).or_default();
            let files = Vec::from_iter(stale.iter().cloned());
            for batch in files.chunks(FILES_AT_ONCE) {
                if !effort.goes_on(done, total) {
                    return Ok(());
                }
                done += batch.len();
                for file in self.index.refresh_all(folder, batch, Witness::Nobody)? {
                    stale.remove(file);
                }
            }
        }
        let wants_text = need == Need::Text && !barrier::is_kept(home);
        if (wants_text && self.index.add_all_text(home, &effort)?) || total > FILES_AT_ONCE {
            self.index.tidy();
        }
        Ok(())
    }
}
