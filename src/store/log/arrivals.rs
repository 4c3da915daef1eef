//! `_arrivals/<file>.v1`: a long conversation's blocks, in the order in which readers first met
//! them.
//!
//! A merge can put a block anywhere, so a position in the file does not say what a reader has seen.
//! This log only grows, so a block keeps its number in it. A reader records what it has seen as
//! runs of those numbers, which nearly always make a single run.
//!
//! An edition is a period in which the file only had blocks appended. A merge or a deletion starts
//! a new one. While the edition lasts, a reader knows that nothing was inserted behind it.
//!
//! The log is made of eight-byte words: a header, and then a hash of each block's id.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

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
const WORD_BYTES: u64 = 8;
const HEADER_WORDS: u64 = 6;
const WORDS_PER_READ: u64 = 512;

/// Bounds the size of a bookmark. A gap between runs is a block that was missing from the file when
/// the reader passed. If there are more runs than this, the oldest gaps are closed, and their
/// blocks count as read.
const MAX_RUNS: usize = 64;

/// The blocks that a reader has passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passed {
    /// The nonce of the log that the numbers refer to.
    #[serde(rename = "log")]
    log_nonce: u64,
    /// The edition in which the reader had passed every block before its bookmark. This is `None`
    /// if the reader stopped with some of those blocks unread.
    pub edition: Option<u64>,
    /// The first number of each run, and the number after its last.
    runs: Vec<(u64, u64)>,
}

impl Passed {
    /// Returns the sorted hashes of the blocks' ids, or `None` if the log is gone. This needs no
    /// write access.
    pub fn id_hashes(&self, folder: &Folder, file: &FileName) -> Option<Vec<u64>> {
        let dir = folder.dir.dir(DIR).ok()??;
        let log = dir.open(&log_name(file), OpenMode::Read).ok()??;
        let word_count = log.metadata().ok()?.len() / WORD_BYTES;
        let nonce = read_words(&log, 0..1).ok()?;
        if nonce != [self.log_nonce] {
            return None;
        }

        let mut id_hashes = Vec::new();
        for (start, end) in &self.runs {
            let start = start.saturating_add(HEADER_WORDS);
            let end = end.saturating_add(HEADER_WORDS).min(word_count);
            id_hashes.extend(read_words(&log, start..end).ok()?);
        }
        id_hashes.sort_unstable();
        Some(id_hashes)
    }
}

/// Describes the conversation file as it was when the log was last brought up to date.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Header {
    /// A random number that is chosen when the log is created. If the log is deleted and built
    /// again, its blocks get other numbers, and the new nonce shows that old runs do not apply.
    nonce: u64,
    /// Counts the changes to the order of the blocks, other than appends.
    edition: u64,
    /// A hash of all the ids, in the file's order.
    order_hash: u64,
    /// The [`Scanner::identity`] of the file, or 0 if it had no block.
    file_identity: u64,
    /// The offset of the file's last block.
    last_offset: u64,
    last_id_hash: u64,
}

impl Header {
    fn read(log: &File) -> Option<Self> {
        let words = read_words(log, 0..HEADER_WORDS).ok()?;
        Some(Self {
            nonce: words[0],
            edition: words[1],
            order_hash: words[2],
            file_identity: words[3],
            last_offset: words[4],
            last_id_hash: words[5],
        })
    }

    fn to_words(self) -> [u64; HEADER_WORDS as usize] {
        [
            self.nonce,
            self.edition,
            self.order_hash,
            self.file_identity,
            self.last_offset,
            self.last_id_hash,
        ]
    }

    /// Records `span` as the file's last block, and chains its id into `order_hash`.
    fn add_block(&mut self, scanner: &Scanner, span: &Span) {
        self.file_identity = scanner.identity();
        self.last_offset = span.start;
        self.last_id_hash = span.id.digest();
        let words = [self.order_hash, self.last_id_hash].map(u64::to_le_bytes);
        self.order_hash = text::digest(words.as_flattened());
    }

    /// Returns where a scan for appended blocks can start: the end of the last known block. Returns
    /// `None` if that block has moved or the file was replaced, so that all must be scanned again.
    fn resume_offset(&self, scanner: &mut Scanner) -> Result<Option<u64>> {
        if let Some(span) = scanner.at(self.last_offset)?
            && span.id.digest() == self.last_id_hash
            && scanner.identity() == self.file_identity
        {
            return Ok(Some(span.end));
        }
        Ok(None)
    }
}

fn log_name(file: &FileName) -> String {
    format!("{file}.v1")
}

fn read_words(file: &File, range: Range<u64>) -> io::Result<Vec<u64>> {
    let count = range.end.saturating_sub(range.start);
    let mut words = vec![[0; WORD_BYTES as usize]; count as usize];
    let offset = range.start.saturating_mul(WORD_BYTES);
    file.read_exact_at(words.as_flattened_mut(), offset)?;
    Ok(words.into_iter().map(u64::from_le_bytes).collect())
}

pub fn remove(folder: &Folder, file: &FileName) -> Result<()> {
    match folder.dir.dir(DIR)? {
        Some(dir) => dir.remove(&log_name(file)),
        None => Ok(()),
    }
}

/// A log that is locked, and that has every block of its file.
pub struct ArrivalLog {
    dir: Dir,
    name: String,
    /// The log is its own lock file.
    lock: Lock,
    /// Holds off Ctrl-Z, because a stopped process would keep other readers out of the log.
    _deferral: DeferredStop,
    header: Header,
    /// How many blocks the log has.
    count: u64,
}

impl ArrivalLog {
    /// Locks the file's log, and adds the blocks that it lacks.
    pub fn open(folder: &Folder, file: &FileName, scanner: &mut Scanner) -> Result<Self> {
        let dir = folder.dir.ensure_dir(DIR)?;
        let name = log_name(file);
        // A reader can do without the log, so it does not wait long for a stopped holder.
        let lock = lock::with_short_wait(|| Lock::take(&dir, &name))?;

        let metadata = lock
            .file()
            .metadata()
            .map_err(|cause| dir.error("read", &name, cause))?;
        let count = (metadata.len() / WORD_BYTES).saturating_sub(HEADER_WORDS);
        let header = match Header::read(lock.file()) {
            Some(header) => header,
            None => Header {
                nonce: ids::number()?,
                ..Header::default()
            },
        };

        let mut log = Self {
            dir,
            name,
            lock,
            _deferral: DeferredStop::new(),
            header,
            count,
        };
        log.catch_up(scanner)?;
        Ok(log)
    }

    /// Reads the id hashes of the blocks with these numbers.
    fn read(&self, numbers: Range<u64>) -> Result<Vec<u64>> {
        let words = numbers.start + HEADER_WORDS..numbers.end + HEADER_WORDS;
        read_words(self.lock.file(), words)
            .map_err(|cause| self.dir.error("read", &self.name, cause))
    }

    /// Nothing is synced. After a power cut the same blocks are added again, in the file's order.
    fn write_words(&self, first_word: u64, words: &[u64]) -> Result<()> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.lock
            .file()
            .write_all_at(&bytes, first_word * WORD_BYTES)
            .map_err(|cause| self.dir.error("write", &self.name, cause))
    }

    /// Appends the blocks that the file has and the log lacks, and then stores the new header.
    fn catch_up(&mut self, scanner: &mut Scanner) -> Result<()> {
        let old = self.header;
        let mut id_hashes = self.scan_file(scanner)?;
        if self.header == old {
            return Ok(());
        }

        // Checking for duplicates means reading the whole log, so it is skipped when the blocks
        // were appended right after the log's newest entry. Otherwise some may be in the log
        // already, as when git checks out an older file and then the newer one again.
        let newest = self.read(self.count.saturating_sub(1)..self.count)?;
        let are_all_new = self.header.edition == old.edition && newest == [old.last_id_hash];
        if !are_all_new && !id_hashes.is_empty() {
            let mut known = self.read(0..self.count)?;
            known.sort_unstable();
            id_hashes.retain(|id_hash| known.binary_search(id_hash).is_err());
        }

        self.write_words(HEADER_WORDS + self.count, &id_hashes)?;
        self.count += id_hashes.len() as u64;
        self.write_words(0, &self.header.to_words())
    }

    /// Brings the header up to date with the file. Returns the id hashes of the blocks that were
    /// appended. If the order has changed in another way, it starts a new edition and returns all.
    fn scan_file(&mut self, scanner: &mut Scanner) -> Result<Vec<u64>> {
        let old = self.header;
        if old.last_offset >= scanner.end() {
            // The header points past our view of the file, so another reader has seen appends that
            // came after we opened it. Without a refresh, that would look like a rewrite.
            scanner.refresh()?;
        }
        let resume_offset = old.resume_offset(scanner)?;
        if resume_offset.is_none() {
            self.header = Header {
                nonce: old.nonce,
                edition: old.edition,
                ..Header::default()
            };
        }

        let mut id_hashes = Vec::new();
        let mut keeps_old_order = resume_offset.is_some();
        scanner.each(resume_offset.unwrap_or(0), |scanner, span| {
            self.header.add_block(scanner, &span);
            id_hashes.push(self.header.last_id_hash);
            // The blocks so far are exactly those that were known, in the same order. So the file
            // was only edited, and only the blocks after this one are new.
            if self.header.order_hash == old.order_hash {
                keeps_old_order = true;
                id_hashes = Vec::new();
            }
            Ok(())
        })?;

        if !keeps_old_order {
            self.header.edition = old.edition.wrapping_add(1);
        }
        Ok(id_hashes)
    }

    /// Whether the numbers in `passed` refer to this log.
    pub fn owns(&self, passed: &Passed) -> bool {
        passed.log_nonce == self.header.nonce
    }

    /// Whether the file has had only appends since a reader passed all before its bookmark.
    pub fn has_only_grown_since(&self, passed: &Passed) -> bool {
        self.owns(passed) && passed.edition == Some(self.header.edition)
    }

    /// Returns all the blocks of `earlier`, and the blocks with these id hashes.
    pub fn union(&self, earlier: &[Passed], id_hashes: Vec<u64>) -> Result<Passed> {
        let mut runs = Vec::new();
        for passed in earlier {
            runs.extend(&passed.runs);
        }
        self.add_to_runs(&mut runs, id_hashes)?;
        Ok(self.passed(runs))
    }

    /// Adds the numbers of the blocks with these id hashes to `runs`.
    fn add_to_runs(&self, runs: &mut Vec<(u64, u64)>, mut id_hashes: Vec<u64>) -> Result<()> {
        id_hashes.sort_unstable();
        id_hashes.dedup();
        let mut is_found = vec![false; id_hashes.len()];
        let mut missing = id_hashes.len();

        // The blocks mostly follow those that were passed before, so the search starts there.
        let runs_end = runs.iter().map(|&(_, end)| end).max().unwrap_or(0);
        let first = runs_end.min(self.count);
        for numbers in batches(first..self.count).chain(batches(0..first)) {
            if missing == 0 {
                break;
            }
            for (number, id_hash) in numbers.clone().zip(self.read(numbers)?) {
                let Ok(index) = id_hashes.binary_search(&id_hash) else {
                    continue;
                };
                if !is_found[index] {
                    is_found[index] = true;
                    missing -= 1;
                }
                match runs.last_mut() {
                    Some((_, end)) if *end == number => *end += 1,
                    _ => runs.push((number, number + 1)),
                }
            }
        }
        Ok(())
    }

    /// Returns every block that entered the log no later than the one with `id_hash`. This is the
    /// best guess for a reader that has a position, but no record of what it passed.
    pub fn up_to(&self, id_hash: u64) -> Result<Passed> {
        let end = if id_hash == self.header.last_id_hash {
            self.count
        } else {
            let block = self.union(&[], vec![id_hash])?;
            block.runs.first().map_or(0, |&(_, end)| end)
        };
        Ok(self.passed(vec![(0, end)]))
    }

    fn passed(&self, runs: Vec<(u64, u64)>) -> Passed {
        Passed {
            log_nonce: self.header.nonce,
            edition: Some(self.header.edition),
            runs: merge_runs(runs),
        }
    }
}

/// Cuts a range of numbers into pieces that are each read at once.
fn batches(numbers: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let end = numbers.end;
    numbers
        .step_by(WORDS_PER_READ as usize)
        .map(move |start| start..end.min(start + WORDS_PER_READ))
}

/// Sorts runs, joins those that touch, and closes the oldest gaps if there are too many.
fn merge_runs(mut runs: Vec<(u64, u64)>) -> Vec<(u64, u64)> {
    runs.sort_unstable();
    let mut merged: Vec<(u64, u64)> = Vec::new();
    for (start, end) in runs {
        match merged.last_mut() {
            Some((_, last_end)) if start <= *last_end => *last_end = end.max(*last_end),
            _ => merged.push((start, end)),
        }
    }

    if merged.len() > MAX_RUNS {
        let (first_start, _) = merged[0];
        merged.drain(..merged.len() - MAX_RUNS);
        merged[0].0 = first_start;
    }
    merged
}
