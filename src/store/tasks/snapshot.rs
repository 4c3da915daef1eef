//! `_cache/tasks.v1`: what a board's log folds to, up to some line. It can be deleted at any time.
//!
//! | Part | Content |
//! |---|---|
//! | Prefix | The head's length and its hash, in eight bytes each |
//! | Head | A [`SnapshotHead`], in postcard's format |
//! | Records | For each task, four bytes of a hash and then a [`TaskRecord`], in postcard's format |
//!
//! So one task can be read without the others.

use std::cell::RefCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::finished::NewestFinished;
use super::log::LogPosition;
use crate::board::{Outline, Task};
use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::team::task::TaskId;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

const DIR: &str = "_cache";
const FILE: &str = "tasks.v1";
const PREFIX_BYTES: u64 = 16;

/// Raise this when the fields of anything in the file change. It seeds the head's hash, so each
/// release replaces another's snapshot, and no stale copy of a deleted text stays behind.
const LAYOUT: u64 = 2;

/// How many of the last folded bytes a [`LogFingerprint`] covers.
const FINGERPRINT_BYTES: u64 = 4096;

/// Tasks are mostly read in their order, so a read fetches this much at least.
const READ_AHEAD_BYTES: u64 = 4096;

/// `O` is an [`Outline`] when it is read, and a reference to one when it is written.
#[derive(Serialize, Deserialize)]
struct SnapshotHead<O> {
    position: LogPosition,
    fingerprint: LogFingerprint,
    outline: O,
    newest_finished: NewestFinished,
    /// The size of each task's record, with its hash.
    sizes: Vec<u32>,
}

/// The task comes first, so that it can be decoded alone.
#[derive(Serialize, Deserialize)]
pub(super) struct TaskRecord {
    pub task: Task,
    /// Where the log has the task's history.
    pub line_offsets: Vec<u64>,
}

/// Tells the log that was folded from one that an editor or git has changed.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
struct LogFingerprint {
    inode: u64,
    tail_hash: u64,
}

impl LogFingerprint {
    fn of(log: &File, position: LogPosition) -> Option<Self> {
        let length = position.bytes.min(FINGERPRINT_BYTES);
        let mut tail = vec![0; length as usize];
        log.read_exact_at(&mut tail, position.bytes - length).ok()?;
        Some(Self {
            inode: log.metadata().ok()?.ino(),
            tail_hash: xxh3_64(&tail),
        })
    }
}

fn head_hash(head: &[u8]) -> u64 {
    xxh3_64_with_seed(head, LAYOUT)
}

fn record_hash(record: &[u8]) -> [u8; 4] {
    (xxh3_64(record) as u32).to_le_bytes()
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_allocvec(value).map_err(|cause| Error::failed(cause.to_string()))
}

pub(super) struct BoardSnapshot {
    pub position: LogPosition,
    pub outline: Outline,
    pub newest_finished: NewestFinished,
    pub records: SnapshotRecords,
}

/// `None` if there is no snapshot, or it is damaged, or it is not of this log.
pub(super) fn open(folder: &Folder, log: &File) -> Option<BoardSnapshot> {
    let dir = folder.dir.dir(DIR).ok()??;
    let file = dir.open(FILE, OpenMode::Read).ok()??;
    let file_length = file.metadata().ok()?.len();
    let head_bytes = read_head(&file, file_length)?;
    let head: SnapshotHead<Outline> = postcard::from_bytes(&head_bytes).ok()?;

    let mut end = PREFIX_BYTES + head_bytes.len() as u64;
    let mut offsets = Vec::with_capacity(head.sizes.len() + 1);
    offsets.push(end);
    for size in head.sizes {
        end += u64::from(size);
        offsets.push(end);
    }
    if end != file_length || LogFingerprint::of(log, head.position)? != head.fingerprint {
        return None;
    }

    Some(BoardSnapshot {
        position: head.position,
        outline: head.outline,
        newest_finished: head.newest_finished,
        records: SnapshotRecords {
            dir,
            file,
            offsets,
            buffer: RefCell::default(),
        },
    })
}

fn read_head(file: &File, file_length: u64) -> Option<Vec<u8>> {
    let mut prefix = [[0; 8]; 2];
    file.read_exact_at(prefix.as_flattened_mut(), 0).ok()?;
    let [length, hash] = prefix.map(u64::from_le_bytes);
    if length > file_length {
        return None;
    }

    let mut head = vec![0; length as usize];
    file.read_exact_at(&mut head, PREFIX_BYTES).ok()?;
    (head_hash(&head) == hash).then_some(head)
}

pub(super) fn remove(folder: &Folder) -> Result<()> {
    match folder.dir.dir(DIR)? {
        Some(dir) => dir.remove(FILE),
        None => Ok(()),
    }
}

/// Reads the records of an open snapshot. A method returns `None` if the record is damaged.
pub(super) struct SnapshotRecords {
    dir: Dir,
    file: File,
    /// Where each record starts, and where the last one ends.
    offsets: Vec<u64>,
    buffer: RefCell<ReadAhead>,
}

impl SnapshotRecords {
    pub fn has(&self, id: TaskId) -> bool {
        id.index() + 1 < self.offsets.len()
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.decode(id, |bytes| postcard::from_bytes(bytes).ok())
    }

    pub fn line_offsets(&self, id: TaskId) -> Option<Vec<u64>> {
        let record: TaskRecord = self.decode(id, |bytes| postcard::from_bytes(bytes).ok())?;
        Some(record.line_offsets)
    }

    pub fn encoded(&self, id: TaskId) -> Option<Vec<u8>> {
        self.decode(id, |bytes| Some(bytes.to_vec()))
    }

    /// A damaged snapshot is removed, so that the next reader makes a new one.
    fn decode<T>(&self, id: TaskId, decode: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let mut buffer = self.buffer.borrow_mut();
        let value = self.read(id, &mut buffer).and_then(decode);
        if value.is_none() {
            let _ = self.dir.remove(FILE);
        }
        value
    }

    fn read<'a>(&self, id: TaskId, buffer: &'a mut ReadAhead) -> Option<&'a [u8]> {
        let start = *self.offsets.get(id.index())?;
        let end = *self.offsets.get(id.index() + 1)?;
        let bytes = buffer.read(&self.file, start..end, *self.offsets.last()?)?;
        let (hash, record) = bytes.split_first_chunk()?;
        (record_hash(record) == *hash).then_some(record)
    }
}

/// The bytes that were read last, and where in the file they start.
#[derive(Default)]
struct ReadAhead {
    start: u64,
    bytes: Vec<u8>,
}

impl ReadAhead {
    fn read(&mut self, file: &File, wanted: Range<u64>, file_length: u64) -> Option<&[u8]> {
        if wanted.start < self.start || wanted.end > self.start + self.bytes.len() as u64 {
            let end = wanted.end.max(wanted.start + READ_AHEAD_BYTES);
            let length = end.min(file_length) - wanted.start;
            self.start = wanted.start;
            self.bytes.resize(length as usize, 0);
            if file.read_exact_at(&mut self.bytes, self.start).is_err() {
                self.bytes.clear();
                return None;
            }
        }

        let from = (wanted.start - self.start) as usize;
        let to = (wanted.end - self.start) as usize;
        self.bytes.get(from..to)
    }
}

/// Collects a record for each task, in the order of their ids, and then writes the snapshot.
#[derive(Default)]
pub(super) struct SnapshotWriter {
    records: Vec<u8>,
    sizes: Vec<u32>,
}

impl SnapshotWriter {
    pub fn push(&mut self, record: &TaskRecord) -> Result<()> {
        self.push_encoded(&encode(record)?);
        Ok(())
    }

    pub fn push_encoded(&mut self, record: &[u8]) {
        let hash = record_hash(record);
        self.records.extend(hash);
        self.records.extend(record);
        self.sizes.push((hash.len() + record.len()) as u32);
    }

    pub fn write(
        self,
        folder: &Folder,
        log: &File,
        position: LogPosition,
        outline: &Outline,
        newest_finished: NewestFinished,
    ) -> Result<()> {
        let Some(fingerprint) = LogFingerprint::of(log, position) else {
            return Ok(());
        };
        let head = encode(&SnapshotHead {
            position,
            fingerprint,
            outline,
            newest_finished,
            sizes: self.sizes,
        })?;
        let prefix = [head.len() as u64, head_hash(&head)].map(u64::to_le_bytes);

        let dir = folder.dir.ensure_dir(DIR)?;
        let mut draft = dir.draft()?;
        draft.write(prefix.as_flattened())?;
        draft.write(&head)?;
        draft.write(&self.records)?;
        draft.replace(FILE)
    }
}
