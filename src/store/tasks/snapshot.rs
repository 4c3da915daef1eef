//! `_cache/tasks.v1`: what a board's log folds to, up to some line. It can be deleted at any time.
//!
//! It has the length and a hash of its head, in eight bytes each. Then come the head and each task,
//! all in postcard's format, so that one task can be read without the others. Each task has four
//! bytes of its hash before it.

use std::cell::RefCell;
use std::fs::File;

use std::os::unix::fs::{FileExt, MetadataExt};
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::board::{Board, Outline, Task};
use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::team::task::TaskId;
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

const DIR: &str = "_cache";
const FILE: &str = "tasks.v1";
const PREFIX_BYTES: u64 = 16;

/// This much of the log before the mark must be as it was.
const CHECKED_BYTES: u64 = 4096;

/// Tasks are mostly read in their order, so a read takes in those that follow.
const WINDOW_BYTES: u64 = 4096;

/// How much of the log has been folded.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Mark {
    pub end: u64,
    pub lines: u64,
}

#[derive(Serialize, Deserialize)]
struct SnapshotHead<O> {
    mark: Mark,
    /// Tells the log from one that an editor or git has changed.
    seal: (u64, u64),
    outline: O,
    /// The bytes that each task takes.
    sizes: Vec<u32>,
}

fn seal(log: &File, end: u64) -> Option<(u64, u64)> {
    let mut tail = vec![0; end.min(CHECKED_BYTES) as usize];
    let start = end - tail.len() as u64;
    log.read_exact_at(&mut tail, start).ok()?;
    Some((log.metadata().ok()?.ino(), xxh3_64(&tail)))
}

#[derive(Clone)]
pub(super) struct BoardSnapshot(Rc<Tasks>);

struct Tasks {
    dir: Dir,
    file: File,
    /// Where each task starts, and where the last one ends.
    offsets: Vec<u64>,
    /// The offset and the bytes of the last read.
    window: RefCell<(u64, Vec<u8>)>,
}

impl BoardSnapshot {
    /// `None` if the snapshot is damaged. It is then removed, and the next reader makes it anew.
    fn with_bytes<T>(&self, id: TaskId, take: impl FnOnce(&[u8]) -> Option<T>) -> Option<T> {
        let Tasks {
            dir,
            file,
            offsets,
            window,
        } = &*self.0;
        let read = || {
            let start = *offsets.get(id.index())?;
            let end = *offsets.get(id.index() + 1)?;
            let (from, bytes) = &mut *window.borrow_mut();
            if start < *from || end > *from + bytes.len() as u64 {
                bytes.resize(
                    (end.max(start + WINDOW_BYTES).min(*offsets.last()?) - start) as usize,
                    0,
                );
                *from = start;
                file.read_exact_at(bytes, start)
                    .inspect_err(|_| bytes.clear())
                    .ok()?;
            }
            let (hash, task) = bytes
                .get((start - *from) as usize..(end - *from) as usize)?
                .split_first_chunk()?;
            take(Some(task).filter(|task| short_hash(task) == *hash)?)
        };
        read().or_else(|| dir.remove(FILE).ok().and(None))
    }

    pub fn task(&self, id: TaskId) -> Option<Task> {
        self.with_bytes(id, |bytes| postcard::from_bytes(bytes).ok())
    }
}

fn short_hash(bytes: &[u8]) -> [u8; 4] {
    (xxh3_64(bytes) as u32).to_le_bytes()
}

/// `None` if there is none, or it is not of this log.
pub(super) fn open(folder: &Folder, log: &File) -> Option<(BoardSnapshot, Outline, Mark)> {
    let dir = folder.dir.dir(DIR).ok()??;
    let file = dir.open(FILE, OpenMode::Read).ok()??;
    let length = file.metadata().ok()?.len();
    let mut prefix = [[0; 8]; 2];
    file.read_exact_at(prefix.as_flattened_mut(), 0).ok()?;
    let [head_length, hash] = prefix.map(u64::from_le_bytes);
    let mut bytes = vec![0; Some(head_length).filter(|it| *it <= length)? as usize];
    file.read_exact_at(&mut bytes, PREFIX_BYTES)
        .ok()
        .filter(|()| xxh3_64(&bytes) == hash)?;
    let head: SnapshotHead<Outline> = postcard::from_bytes(&bytes).ok()?;
    let mut offsets = Vec::with_capacity(head.sizes.len() + 1);
    let mut end = PREFIX_BYTES + head_length;
    offsets.push(end);
    for size in head.sizes {
        end += u64::from(size);
        offsets.push(end);
    }
    if end != length || seal(log, head.mark.end) != Some(head.seal) {
        return None;
    }
    let snapshot = BoardSnapshot(Rc::new(Tasks {
        dir,
        file,
        offsets,
        window: RefCell::default(),
    }));
    Some((snapshot, head.outline, head.mark))
}

pub(super) fn remove(folder: &Folder) -> Result<()> {
    folder.dir.dir(DIR)?.map_or(Ok(()), |dir| dir.remove(FILE))
}

/// `old` has the tasks that the board has not touched.
pub(super) fn write(
    folder: &Folder,
    log: &File,
    board: &Board,
    old: Option<&BoardSnapshot>,
    mark: Mark,
) -> Result<()> {
    let failed = |cause: postcard::Error| Error::failed(cause.to_string());
    let Some(seal) = seal(log, mark.end) else {
        return Ok(());
    };
    let mut tasks = Vec::new();
    let mut sizes = Vec::new();
    for id in board.ids(|_| true) {
        let old = old.filter(|_| board.touched(id).is_none());
        let bytes = match old.and_then(|old| old.with_bytes(id, |bytes| Some(bytes.to_vec()))) {
            Some(bytes) => bytes,
            None => postcard::to_allocvec(&board.task(id)?).map_err(failed)?,
        };
        let start = tasks.len();
        tasks.extend(short_hash(&bytes).iter().chain(&bytes));
        sizes.push((tasks.len() - start) as u32);
    }
    let head = SnapshotHead {
        mark,
        seal,
        outline: board.outline(),
        sizes,
    };
    let head = postcard::to_allocvec(&head).map_err(failed)?;
    let dir = folder.dir.ensure_dir(DIR)?;
    let mut draft = dir.draft()?;
    draft.write(
        [head.len() as u64, xxh3_64(&head)]
            .map(u64::to_le_bytes)
            .as_flattened(),
    )?;
    draft.write(&head)?;
    draft.write(&tasks)?;
    draft.replace(FILE)
}
