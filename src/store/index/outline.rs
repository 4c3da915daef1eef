//! Brings one file's rows up to date. Only chunks whose bytes are new are parsed.

use std::collections::HashMap;
use std::ops::Range;

use rusqlite::params;
use xxhash_rust::xxh3::Xxh3Default;

use super::calls::IndexedTime;
use super::database::Index;
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{ChannelName, FileName, Handle, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::log::scanner::{LARGEST_READ, Scanner, Span};

/// A chunk ends after one block in so many, chosen by its id. So an edit moves no other boundary.
const BLOCKS_PER_CHUNK: u64 = 8;
const MAX_CHUNK_BYTES: u64 = 32 * 1024;

/// The value of `files.last` for a file with no block.
pub(super) const EMPTY: i64 = 0;

/// Who will notice a change that comes too soon after a refresh to change the file's signature.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    FileEvents,
    Nobody,
}

/// A stored chunk: its row, its start and end, and its hash.
type IndexedChunk = (i64, u64, u64, i64);

pub(super) fn id_hash(id: &MessageId) -> i64 {
    id.digest() as i64
}

/// A bookmark with the same hash is on that very block, and nothing has been put in before it.
pub(super) fn place_hash(id: i64, offset: u64) -> i64 {
    id.wrapping_add_unsigned(offset)
}

pub(super) fn hash(scanner: &mut Scanner, Range { start, end }: Range<u64>) -> Result<i64> {
    let mut hasher = Xxh3Default::new();
    for from in (start..end).step_by(LARGEST_READ as usize) {
        hasher.update(scanner.bytes(from..end.min(from + LARGEST_READ))?);
    }
    Ok(hasher.digest() as i64)
}

/// The blocks of the chunk that starts at `from`.
fn next_chunk(scanner: &mut Scanner, from: u64) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    let mut end = from;
    while let Some(span) = scanner.next(end)? {
        end = span.end;
        let is_last =
            (span.id.digest() >> 32) % BLOCKS_PER_CHUNK == 0 || end - from > MAX_CHUNK_BYTES;
        spans.push(span);
        if is_last {
            break;
        }
    }
    Ok(spans)
}

/// The file that is being indexed.
pub(super) struct IndexedFile<'a> {
    pub row: i64,
    pub channel: &'a ChannelName,
    pub file: &'a FileName,
}

impl Index {
    /// The row and the signature that a file has here.
    pub(super) fn file(
        &self,
        channel: &ChannelName,
        file: &FileName,
    ) -> Result<Option<(i64, i64)>> {
        self.row(
            "SELECT id, signature FROM files WHERE channel = ? AND name = ?",
            params![channel, file],
        )
    }

    /// Call this in a transaction. Returns false if the file cannot be indexed now, and is marked so.
    pub(super) fn refresh(
        &self,
        folder: &Folder,
        file: &FileName,
        witness: Witness,
    ) -> Result<bool> {
        let channel = &folder.name;
        let known = self.file(&folder.name, file)?;
        let opened = folder.read(file);
        if matches!(opened, Ok(None)) {
            known.map_or(Ok(()), |(row, _)| self.forget_file(row))?;
            return self.settle_thread(channel, file).map(|()| true);
        }
        let insert = || {
            self.insert(
                "INSERT INTO files (channel, name) VALUES (?, ?)",
                params![channel, file],
            )
        };
        let subject = IndexedFile {
            row: known.map_or_else(insert, |(row, _)| Ok(row))?,
            channel,
            file,
        };
        let mut signature = None;
        if let Ok(Some(mut scanner)) = opened {
            signature = Signature::of_file(scanner.file()).filter(|it| it.size == scanner.end());
            self.split(&subject, &mut scanner)?;
            // An editor has shortened the file under us.
            signature.take_if(|it| it.size != scanner.end());
        }
        let trusted = signature.filter(|it| witness == Witness::FileEvents || !it.is_racy());
        self.sum_up(&subject, trusted.map_or(0, |it| it.hash))?;
        self.settle_thread(channel, file)
            .map(|()| signature.is_some())
    }

    fn split(&self, subject: &IndexedFile<'_>, scanner: &mut Scanner) -> Result<()> {
        let sql = "SELECT id, start, end, hash FROM chunks WHERE file = ? ORDER BY start";
        let old: Vec<IndexedChunk> = self.rows(sql, [subject.row])?;
        let mut kept = 0;
        let mut from = 0;
        // The last chunk may go on in what has been appended.
        while let [(_, start, end, known), _, ..] = old[kept..]
            && start == from
            && hash(scanner, start..end)? == known
        {
            (kept, from) = (kept + 1, end);
        }
        let mut spare: HashMap<i64, Vec<&IndexedChunk>> = HashMap::new();
        old[kept..]
            .iter()
            .for_each(|chunk| spare.entry(chunk.3).or_default().push(chunk));
        loop {
            let spans = next_chunk(scanner, from)?;
            let Some(end) = spans.last().map(|span| span.end) else {
                break;
            };
            let hash = hash(scanner, from..end)?;
            match spare.get_mut(&hash).and_then(Vec::pop) {
                Some((_, start, ..)) if *start == from => {}
                Some((row, ..)) => {
                    self.run(
                        "UPDATE chunks SET start = ?, end = ? WHERE id = ?",
                        params![from, end, row],
                    )?;
                }
                None => self.add_chunk(subject, scanner, &spans, from..end, hash)?,
            }
            from = end;
        }
        spare
            .into_values()
            .flatten()
            .try_for_each(|(row, ..)| self.forget_chunk(*row))
    }

    fn add_chunk(
        &self,
        subject: &IndexedFile<'_>,
        scanner: &mut Scanner,
        spans: &[Span],
        Range { start, end }: Range<u64>,
        hash: i64,
    ) -> Result<()> {
        let mut messages = Vec::new();
        let mut spoke = None;
        let mut news = 0;
        let mut latest = i64::MIN;
        for span in spans {
            let message = scanner.message(span)?;
            let moment = IndexedTime::of(scanner, &message);
            latest = latest.max(moment.latest());
            news += i64::from(message.author.is_news());
            if message.author.is(&Handle::human()) {
                spoke = Some(span.start - start);
            }
            messages.push((span.start - start, message, moment));
        }
        let last = spans.last().map_or(EMPTY, |span| {
            place_hash(id_hash(&span.id), span.start - start)
        });
        let chunk = self.insert(
            "INSERT INTO chunks (file, start, end, hash, last, news, spoke, latest) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            params![subject.row, start, end, hash, last, news, spoke, latest],
        )?;
        for (offset, message, moment) in &messages {
            self.add_calls(subject, (chunk, *offset), message, *moment)?;
            if *subject.file != FileName::Root {
                self.run(
                    "INSERT OR IGNORE INTO replies VALUES (?, ?)",
                    [chunk, id_hash(&message.id)],
                )?;
            }
        }
        Ok(())
    }

    fn sum_up(&self, subject: &IndexedFile<'_>, signature: i64) -> Result<()> {
        let sql = "SELECT last, start FROM chunks WHERE file = ? ORDER BY start DESC";
        let last = self
            .row(sql, [subject.row])?
            .map_or(EMPTY, |(last, start)| place_hash(last, start));
        self.run("UPDATE clock SET now = now + 1", [])?;
        self.run(
            "UPDATE files SET signature = ?2, last = ?3, changed = (SELECT now FROM clock),
                news = (SELECT coalesce(sum(news), 0) FROM chunks WHERE file = ?1),
                spoke = iif(name = 'root.md', NULL, (SELECT max(start + spoke) FROM chunks WHERE file = ?1))
             WHERE id = ?1",
            [subject.row, signature, last],
        )
        .map(drop)
    }

    fn forget_chunk(&self, chunk: i64) -> Result<()> {
        if self.exists("SELECT 1 FROM chunks WHERE id = ? AND has_text", [chunk])? {
            self.run("DELETE FROM text WHERE rowid = ?", [chunk])?;
        }
        self.run("DELETE FROM replies WHERE chunk = ?", [chunk])?;
        self.run("DELETE FROM calls WHERE chunk = ?", [chunk])?;
        self.run("DELETE FROM chunks WHERE id = ?", [chunk])
            .map(drop)
    }

    fn forget_file(&self, row: i64) -> Result<()> {
        let chunks = self.rows("SELECT id FROM chunks WHERE file = ?", [row])?;
        chunks
            .into_iter()
            .try_for_each(|(chunk,)| self.forget_chunk(chunk))?;
        self.run("DELETE FROM files WHERE id = ?", [row]).map(drop)
    }

    /// Forgets each channel that is not among these.
    pub(super) fn keep_only(&self, channels: &[ChannelName]) -> Result<()> {
        let mut after = String::new();
        while let Some((name,)) = self.row::<(ChannelName,)>(
            "SELECT channel FROM files WHERE channel > ? ORDER BY 1",
            [&after],
        )? {
            if !channels.contains(&name) {
                self.transaction(|| {
                    self.run("DELETE FROM kept WHERE channel = ?", [&name])?;
                    let files = self.rows("SELECT id FROM files WHERE channel = ?", [&name])?;
                    files
                        .into_iter()
                        .try_for_each(|(row,)| self.forget_file(row))
                })?;
            }
            after = name.to_string();
        }
        Ok(())
    }
}
