//! `_arrivals/<file>.v1`: a long conversation's blocks, in the order in which readers first met them.
//!
//! A merge can put a block anywhere, so a position does not say what a reader has seen. The reader
//! keeps that as runs of numbers in this log, which nearly always make a single run. The log is a
//! header, and then a hash of each id in eight bytes.

use std::os::unix::fs::FileExt;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::scanner::{Scanner, Span};
use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::ids;
use crate::fs::lock::{self, Lock};
use crate::platform::signals::DeferredStop;
use crate::protocol::{FileName, text};
use crate::store::channel::folder::Folder;

const DIR: &str = "_arrivals";
const HEADER_WORDS: usize = 6;
const WORDS_AT_ONCE: u64 = 512;

/// A gap between runs is a block that was away when its reader passed. Older gaps are closed.
const MAX_RUNS: usize = 64;

/// The blocks that a reader has passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passed {
    /// The log that the numbers are for.
    log: u64,
    /// The edition in which the reader had passed every block before its bookmark, if there is one.
    pub edition: Option<u64>,
    /// The first number of each run, and the number after its last.
    runs: Vec<(u64, u64)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Header {
    /// Tells this log from one that has been deleted.
    nonce: u64,
    /// Counts the changes to the order of the blocks, other than appends.
    edition: u64,
    /// A hash of the ids in the file's order, up to its last block.
    order: u64,
    /// The file, and the offset and the id's hash of its last block. The file is 0 if it had none.
    file: u64,
    offset: u64,
    id: u64,
}

impl Header {
    fn pass(&mut self, scanner: &Scanner, span: &Span) {
        (self.file, self.offset, self.id) = (scanner.identity(), span.start, span.id.digest());
        self.order = text::digest([self.order, self.id].map(u64::to_le_bytes).as_flattened());
    }
}

fn name(file: &FileName) -> String {
    format!("{file}.v1")
}

pub fn remove(folder: &Folder, file: &FileName) -> Result<()> {
    folder
        .dir
        .dir(DIR)?
        .map_or(Ok(()), |dir| dir.remove(&name(file)))
}

impl Passed {
    /// The hashes of the blocks' ids, sorted. `None` if the log is gone. This needs no write access.
    pub fn ids(&self, folder: &Folder, file: &FileName) -> Option<Vec<u64>> {
        let log = folder
            .dir
            .dir(DIR)
            .ok()??
            .open(&name(file), OpenMode::Read)
            .ok()??;
        let length = log.metadata().ok()?.len() / 8;
        words(&log, 0..1)
            .ok()
            .filter(|header| *header == [self.log])?;
        let mut ids = Vec::new();
        for (start, end) in &self.runs {
            let [start, end] = [start, end].map(|it| it.saturating_add(HEADER_WORDS as u64));
            ids.extend(words(&log, start..end.min(length)).ok()?);
        }
        ids.sort_unstable();
        Some(ids)
    }
}

fn words(file: &std::fs::File, range: std::ops::Range<u64>) -> std::io::Result<Vec<u64>> {
    let mut words = vec![[0; 8]; range.end.saturating_sub(range.start) as usize];
    file.read_exact_at(words.as_flattened_mut(), range.start.saturating_mul(8))?;
    Ok(words.into_iter().map(u64::from_le_bytes).collect())
}

/// A log that is locked, and has every block of its file.
pub struct ArrivalLog {
    dir: Dir,
    name: String,
    lock: Lock,
    _deferral: DeferredStop,
    header: Header,
    count: u64,
}

impl ArrivalLog {
    pub fn of(folder: &Folder, file: &FileName, scanner: &mut Scanner) -> Result<Self> {
        let dir = folder.dir.ensure_dir(DIR)?;
        let name = name(file);
        // A reader can do without the log, so it does not wait long for a stopped one.
        let lock = lock::until(Some(Instant::now()), || Lock::take(&dir, &name))?;
        let length = lock
            .file()
            .metadata()
            .map_err(|it| dir.error("read", &name, it))?
            .len()
            / 8;
        let header = match words(lock.file(), 0..HEADER_WORDS as u64).as_deref() {
            Ok(&[nonce, edition, order, file, offset, id]) => Header {
                nonce,
                edition,
                order,
                file,
                offset,
                id,
            },
            _ => Header {
                nonce: ids::number()?,
                ..Header::default()
            },
        };
        let count = length.saturating_sub(HEADER_WORDS as u64);
        let mut log = Self {
            dir,
            name,
            lock,
            _deferral: DeferredStop::new(),
            header,
            count,
        };
        log.catch_up(scanner).map(|()| log)
    }

    fn read(&self, numbers: std::ops::Range<u64>) -> Result<Vec<u64>> {
        let skip = HEADER_WORDS as u64;
        words(self.lock.file(), numbers.start + skip..numbers.end + skip)
            .map_err(|cause| self.dir.error("read", &self.name, cause))
    }

    /// Nothing is synced. After a power cut the same blocks are entered again, in the file's order.
    fn write(&self, at: u64, words: &[u64]) -> Result<()> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let written = self.lock.file().write_all_at(&bytes, at * 8);
        written.map_err(|cause| self.dir.error("write", &self.name, cause))
    }

    fn catch_up(&mut self, scanner: &mut Scanner) -> Result<()> {
        let old = self.header;
        if old.offset >= scanner.end() {
            // Another reader may have seen more of the file.
            scanner.refresh()?;
        }
        let last = scanner
            .at(old.offset)?
            .filter(|span| span.id.digest() == old.id);
        let resume = last
            .filter(|_| scanner.identity() == old.file)
            .map(|span| span.end);
        if resume.is_none() {
            self.header = Header {
                nonce: old.nonce,
                edition: old.edition,
                ..Header::default()
            };
        }
        let mut new = Vec::new();
        let mut is_append = resume.is_some();
        scanner.each(resume.unwrap_or(0), |scanner, span| {
            self.header.pass(scanner, &span);
            new.push(self.header.id);
            // An edit moves blocks, and leaves their order as it was.
            if self.header.order == old.order {
                is_append = true;
                new = Vec::new();
            }
            Ok(())
        })?;
        self.header.edition = old.edition.wrapping_add((!is_append).into());
        if self.header == old {
            return Ok(());
        }
        // After a file has been short for a while, what follows its last block is known already.
        let newest = self.read(self.count.saturating_sub(1)..self.count)?;
        if !(new.is_empty() || is_append && newest == [old.id]) {
            let mut known = self.read(0..self.count)?;
            known.sort_unstable();
            new.retain(|id| known.binary_search(id).is_err());
        }
        self.write(HEADER_WORDS as u64 + self.count, &new)?;
        self.count += new.len() as u64;
        let Header {
            nonce,
            edition,
            order,
            file,
            offset,
            id,
        } = self.header;
        self.write(0, &[nonce, edition, order, file, offset, id])
    }

    pub fn owns(&self, passed: &Passed) -> bool {
        passed.log == self.header.nonce
    }

    /// Whether only appends have come since its reader had passed all before its bookmark.
    pub fn is_unchanged_for(&self, passed: &Passed) -> bool {
        self.owns(passed) && passed.edition == Some(self.header.edition)
    }

    fn passed(&self, mut all: Vec<(u64, u64)>) -> Passed {
        all.sort_unstable();
        let mut runs: Vec<(u64, u64)> = Vec::new();
        for (start, end) in all {
            match runs.last_mut() {
                Some((_, last)) if start <= *last => *last = end.max(*last),
                _ => runs.push((start, end)),
            }
        }
        if let Some(excess) = runs.len().checked_sub(MAX_RUNS) {
            runs[excess].0 = runs[0].0;
            runs.drain(..excess);
        }
        Passed {
            log: self.header.nonce,
            edition: Some(self.header.edition),
            runs,
        }
    }

    /// All that `earlier` have, and the blocks with these ids.
    pub fn join(&self, earlier: &[&Passed], mut ids: Vec<u64>) -> Result<Passed> {
        let mut runs = Vec::from_iter(earlier.iter().flat_map(|it| &it.runs).copied());
        ids.sort_unstable();
        ids.dedup();
        // The blocks mostly follow those that were passed before, so the search starts there.
        let hint = runs
            .iter()
            .map(|(_, end)| *end)
            .max()
            .unwrap_or(0)
            .min(self.count);
        let mut is_found = vec![false; ids.len()];
        let mut left = ids.len();
        for part in [hint..self.count, 0..hint] {
            for start in part.clone().step_by(WORDS_AT_ONCE as usize) {
                if left == 0 {
                    break;
                }
                let chunk = self.read(start..part.end.min(start + WORDS_AT_ONCE))?;
                for (number, id) in (start..).zip(chunk) {
                    let Ok(at) = ids.binary_search(&id) else {
                        continue;
                    };
                    left -= usize::from(!std::mem::replace(&mut is_found[at], true));
                    match runs.last_mut() {
                        Some((_, end)) if *end == number => *end += 1,
                        _ => runs.push((number, number + 1)),
                    }
                }
            }
        }
        Ok(self.passed(runs))
    }

    /// All that arrived up to a block, for a reader of whom only its place is known.
    pub fn up_to(&self, id: u64) -> Result<Passed> {
        let end = if id == self.header.id {
            self.count
        } else {
            self.join(&[], vec![id])?
                .runs
                .first()
                .map_or(0, |(_, end)| *end)
        };
        Ok(self.passed(vec![(0, end)]))
    }
}
