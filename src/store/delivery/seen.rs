//! Which blocks intake has handed to the engine, so that none is delivered twice.
//!
//! `_intake/<file>.seen` is the *log*. It has a header, and then a hash of every id seen, eight
//! bytes each. The header is a *checkpoint*: the last block seen. The hashes decide what has been
//! seen, and the checkpoint only saves scanning the conversation from its start.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt};

use super::addressing;
use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json;
use crate::platform::system;
use crate::protocol::{FileName, Message, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::log::scanner::{Scanner, Span};

pub(super) const DIR: &str = "_intake";
const MAGIC: [u8; 8] = *b"deskIN01";
const HEADER_BYTES: u64 = 32;

const WORDS_AT_ONCE: usize = 8192;
const MAX_BATCH: usize = 4096;
const MAX_BATCH_BYTES: usize = 1024 * 1024;

/// The last block seen, and the file that it was seen in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Checkpoint {
    inode: u64,
    offset: u64,
    /// The hash of the block's id.
    id: u64,
}

impl Checkpoint {
    fn of(scanner: &Scanner, span: &Span) -> Self {
        Self {
            inode: scanner.metadata().ino(),
            offset: span.start,
            id: span.id.digest(),
        }
    }

    fn header(self) -> Vec<u8> {
        [
            MAGIC,
            self.inode.to_le_bytes(),
            self.offset.to_le_bytes(),
            self.id.to_le_bytes(),
        ]
        .concat()
    }

    /// Where to go on from, or `None` if the file has been rewritten.
    fn resume(self, scanner: &mut Scanner) -> Result<Option<u64>> {
        let span = scanner.at(self.offset)?;
        Ok(span
            .filter(|span| Self::of(scanner, span) == self)
            .map(|span| span.end))
    }
}

struct SeenLog {
    dir: Dir,
    name: String,
    file: File,
    position: Checkpoint,
    count: u64,
}

impl SeenLog {
    fn open(folder: &Folder, conversation: &FileName) -> Result<Self> {
        let dir = state_dir(folder)?;
        let name = log_name(conversation);
        let file = dir.open_or_create(&name, OpenMode::Update)?;
        let failed = |cause| dir.error("read", &name, cause);
        let len = file.metadata().map_err(failed)?.len();
        let mut words = [[0; 8]; 4];
        file.read_at(words.as_flattened_mut(), 0).map_err(failed)?;
        let [magic, inode, offset, id] = words;
        if len > 0 && (magic != MAGIC || len < HEADER_BYTES) {
            json::quarantine(
                &folder.home,
                &dir,
                &name,
                "it is no record of seen messages",
            );
            dir.write(&name, &Checkpoint::default().header())?;
            return Self::open(folder, conversation);
        }
        let [inode, offset, id] = [inode, offset, id].map(u64::from_le_bytes);
        let count = len.saturating_sub(HEADER_BYTES) / 8;
        Ok(Self {
            dir,
            name,
            file,
            position: Checkpoint { inode, offset, id },
            count,
        })
    }

    /// The last `wanted` hashes, sorted.
    fn recent(&self, wanted: u64) -> Result<Vec<u64>> {
        let failed = |cause| self.dir.error("read", &self.name, cause);
        let first = self.count.saturating_sub(wanted);
        let mut reader = BufReader::new(&self.file);
        reader
            .seek(SeekFrom::Start(HEADER_BYTES + first * 8))
            .map_err(failed)?;
        let mut hashes = Vec::with_capacity((self.count - first) as usize);
        for _ in first..self.count {
            let mut word = [0; 8];
            reader.read_exact(&mut word).map_err(failed)?;
            hashes.push(u64::from_le_bytes(word));
        }
        hashes.sort_unstable();
        Ok(hashes)
    }

    /// Records a batch as seen, without syncing. After a power cut the record can only lag, which
    /// repeats a notice but loses none.
    fn commit(&mut self, batch: &[Message], position: Checkpoint) -> Result<()> {
        let failed = |cause| self.dir.error("write", &self.name, cause);
        // A new log gets its header first. Otherwise a crash after the next write would leave a
        // file without the magic bytes, which counts as damaged.
        if self.count == 0 {
            self.file
                .write_all_at(&self.position.header(), 0)
                .map_err(failed)?;
        }
        let hashes: Vec<u8> = batch
            .iter()
            .flat_map(|message| message.id.digest().to_le_bytes())
            .collect();
        self.file
            .write_all_at(&hashes, HEADER_BYTES + self.count * 8)
            .map_err(failed)?;
        self.file
            .write_all_at(&position.header(), 0)
            .map_err(failed)?;
        self.count += batch.len() as u64;
        self.position = position;
        Ok(())
    }
}

fn log_name(file: &FileName) -> String {
    format!("{file}.seen")
}

/// Opens `_intake/` but never creates it: an empty one would mean "adopted, and nothing seen yet".
pub(super) fn state_dir(folder: &Folder) -> Result<Dir> {
    folder
        .dir
        .dir(DIR)?
        .ok_or_else(|| folder.dir.error("open", DIR, std::io::ErrorKind::NotFound))
}

/// Removes from `ids`, which are hashes, those of messages that the file has or once had.
pub fn drop_known(folder: &Folder, file: &FileName, ids: &mut HashSet<u64>) -> Result<()> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(());
    };
    // Blocks before the checkpoint were logged before it was saved, so only later ones are scanned.
    let resume = SeenLog::open(folder, file)?.position.resume(&mut scanner)?;
    scanner.each(resume.unwrap_or(0), |_, span| {
        ids.remove(&span.id.digest());
        Ok(())
    })?;
    let log = SeenLog::open(folder, file)?;
    let mut words = vec![[0; 8]; WORDS_AT_ONCE];
    // A filter on the low 16 bits of each id avoids a set lookup for nearly all of the log.
    let mut prefilter = vec![false; 1 << 16];
    let slot = |id: u64| usize::from(id as u16);
    for &id in &*ids {
        prefilter[slot(id)] = true;
    }
    for first in (0..log.count).step_by(words.len()) {
        let words = &mut words[..(log.count - first).min(WORDS_AT_ONCE as u64) as usize];
        let read = log
            .file
            .read_exact_at(words.as_flattened_mut(), HEADER_BYTES + first * 8);
        read.map_err(|cause| log.dir.error("read", &log.name, cause))?;
        for id in words.iter().copied().map(u64::from_le_bytes) {
            if prefilter[slot(id)] {
                ids.remove(&id);
            }
        }
    }
    Ok(())
}

/// Returns the hashes of all ids seen in a file, sorted.
pub fn seen(folder: &Folder, file: &FileName) -> Result<Vec<u64>> {
    SeenLog::open(folder, file)?.recent(u64::MAX)
}

/// The hashes of the ids that arrived in a file up to this one, sorted. `None` if it has not been
/// seen. This needs no write access.
pub fn up_to(folder: &Folder, file: &FileName, id: &MessageId) -> Option<Vec<u64>> {
    let mut hashes = in_order(folder, file)?;
    let position = hashes.iter().position(|hash| *hash == id.digest())?;
    hashes.truncate(position + 1);
    hashes.sort_unstable();
    Some(hashes)
}

pub fn has_seen(folder: &Folder, file: &FileName, id: &MessageId) -> bool {
    in_order(folder, file).is_some_and(|hashes| hashes.contains(&id.digest()))
}

fn in_order(folder: &Folder, file: &FileName) -> Option<Vec<u64>> {
    let bytes = state_dir(folder)
        .ok()?
        .read(&log_name(file), u32::MAX.into())
        .ok()??;
    let words = bytes.get(HEADER_BYTES as usize..)?.as_chunks().0;
    Some(words.iter().copied().map(u64::from_le_bytes).collect())
}

/// Returns whether a file may have unseen blocks. A rewritten file counts, even if none is new.
pub fn has_unseen(folder: &Folder, file: &FileName) -> Result<bool> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(false);
    };
    let resume = SeenLog::open(folder, file)?.position.resume(&mut scanner)?;
    Ok(scanner.next(resume.unwrap_or(0))?.is_some())
}

/// Hands unseen blocks to `accept`, and returns how many there were. `on_cut_off` hears of an
/// unfinished block that a new one has followed, and that so can never be finished.
pub fn drain(
    folder: &Folder,
    file: &FileName,
    on_cut_off: &mut dyn FnMut(MessageId),
    accept: &mut dyn FnMut(&[Message]) -> Result<()>,
) -> Result<usize> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(0);
    };
    let mut log = SeenLog::open(folder, file)?;
    let resume = log.position.resume(&mut scanner)?;
    let mut next = scanner.next(resume.unwrap_or(0))?;
    if next.is_none() {
        return Ok(0);
    }

    // The log is in step if the checkpoint is on the log's last id. A checkpoint on an earlier
    // block was made while the file was cut short, as in the middle of an editor's save.
    let is_in_step = resume.is_some() && log.recent(1)? == [log.position.id];
    // If the log is in step, an id can come again only from a repeated append, or from the last
    // batch if a crash kept its checkpoint from being written. The last batch's worth of hashes is
    // then enough. After a rewrite, any id may come again, so all are read.
    let look_back = if is_in_step {
        MAX_BATCH as u64
    } else {
        u64::MAX
    };
    let seen = log.recent(look_back)?;

    let mut total = 0;
    let mut in_last_batch = HashSet::new();
    let mut previous_end = resume.unwrap_or(0);
    while next.is_some() {
        let mut batch = Vec::new();
        let mut bytes = 0;
        let mut position = log.position;
        let mut in_batch = HashSet::new();
        while batch.len() < MAX_BATCH
            && bytes < MAX_BATCH_BYTES
            && let Some(span) = next.take()
        {
            position = Checkpoint::of(&scanner, &span);
            let known =
                seen.binary_search(&position.id).is_ok() || in_last_batch.contains(&position.id);
            if !known && in_batch.insert(position.id) {
                if let Some((_, id)) = scanner.header_in(previous_end..span.start)? {
                    on_cut_off(id);
                }
                let message = scanner.message(&span)?;
                bytes += message.body.len();
                batch.push(message);
            }
            previous_end = span.end;
            next = scanner.next(span.end)?;
        }

        let restored = addressing::restore(&log.dir, file, &mut batch)?;
        if !batch.is_empty() {
            accept(&batch)?;
        }
        log.commit(&batch, position)?;
        addressing::forget(&log.dir, &restored)?;
        total += batch.len();
        in_last_batch = in_batch;
    }
    Ok(total)
}

/// Call this before editing a message, so that an unrouted one is routed by its original mentions.
pub fn keep_addressing(folder: &Folder, file: &FileName, message: &Message) -> Result<()> {
    let log = SeenLog::open(folder, file)?;
    match log.recent(u64::MAX)?.binary_search(&message.id.digest()) {
        Ok(_) => Ok(()),
        Err(_) => addressing::keep(&log.dir, file, message),
    }
}

pub fn forget_file(folder: &Folder, file: &FileName) -> Result<()> {
    state_dir(folder)?.remove(&log_name(file))
}

/// Writes a log in which every block that the file has now is seen.
pub(super) fn write_history(dir: &Dir, file: &FileName, scanner: &mut Scanner) -> Result<()> {
    let name = log_name(file);
    let failed = |cause| dir.error("write", &name, cause);
    let Some(last) = scanner.last()? else {
        return Ok(());
    };
    let mut log = BufWriter::new(dir.open_or_create(&name, OpenMode::Update)?);
    log.write_all(&Checkpoint::of(scanner, &last).header())
        .map_err(failed)?;
    scanner.each(0, |_, span| {
        log.write_all(&span.id.digest().to_le_bytes())
            .map_err(failed)
    })?;
    log.flush()
        .and_then(|()| system::sync_in_order(log.get_ref()))
        .map_err(failed)
}
