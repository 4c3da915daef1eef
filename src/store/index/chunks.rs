//! Brings one file's rows up to date.
//!
//! A file is indexed in chunks, each a run of whole blocks. Only chunks whose bytes are new are
//! parsed.

use std::collections::HashMap;
use std::ops::Range;

use rusqlite::{Row, params};
use xxhash_rust::xxh3::Xxh3Default;

use super::calls::ChunkMessage;
use super::database::Index;
use super::time::IndexedTime;
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{ChannelName, FileName, Handle, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::log::scanner::{Scanner, Span};
use crate::store::log::window::LARGEST_READ;

/// The average number of blocks in a chunk. A chunk ends after each block whose id's hash is a
/// multiple of this. Boundaries that depend on ids, and not on offsets, stay on the same blocks
/// after an edit, so only the edited chunk is parsed again.
const BLOCKS_PER_CHUNK: u64 = 8;

/// A chunk also ends once it is larger than this.
const MAX_CHUNK_BYTES: u64 = 32 * 1024;

/// The value of `files.last` for a file with no block.
pub(super) const NO_BLOCK: i64 = 0;

/// The stored signature of a file that must be looked at again. No real signature is 0.
pub(super) const IN_DOUBT: i64 = 0;

/// How the next change to a file will be noticed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChangeDetection {
    /// The indexer will get an event for every write, however soon it comes.
    FileEvents,
    /// The file's signature will be compared with the stored one. Two writes within one tick of the
    /// clock can leave the same signature, so a file that has only just changed is stored as in
    /// doubt.
    Signature,
}

pub(super) struct FileRow {
    pub id: i64,
    pub signature: i64,
}

struct ChunkRow {
    id: i64,
    range: Range<u64>,
    hash: i64,
}

impl TryFrom<&Row<'_>> for ChunkRow {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            range: row.get(1)?..row.get(2)?,
            hash: row.get(3)?,
        })
    }
}

/// A chunk as the file has it now.
struct ScannedChunk {
    blocks: Vec<Span>,
    range: Range<u64>,
    hash: i64,
}

/// The file that is being indexed.
struct IndexedFile<'a> {
    id: i64,
    channel: &'a ChannelName,
    name: &'a FileName,
}

pub(super) fn id_hash(id: &MessageId) -> i64 {
    id.digest() as i64
}

/// Hashes a block's id and offset. A bookmark with the same hash is on that very block, and nothing
/// has been inserted before it.
///
/// The hash is a plain sum. So a chunk can store it for an offset from its own start, which stays
/// valid when the chunk moves, and the chunk's start is added later.
pub(super) fn place_hash(id_hash: i64, offset: u64) -> i64 {
    id_hash.wrapping_add_unsigned(offset)
}

pub(super) fn content_hash(scanner: &mut Scanner, range: &Range<u64>) -> Result<i64> {
    let mut hasher = Xxh3Default::new();
    for from in range.clone().step_by(LARGEST_READ as usize) {
        let to = range.end.min(from + LARGEST_READ);
        hasher.update(scanner.bytes(from..to)?);
    }
    Ok(hasher.digest() as i64)
}

/// Reads the chunk that starts at `start`. Returns `None` if no block follows.
fn next_chunk(scanner: &mut Scanner, start: u64) -> Result<Option<ScannedChunk>> {
    let mut blocks = Vec::new();
    let mut end = start;
    while let Some(span) = scanner.next(end)? {
        end = span.end;
        let is_boundary = (span.id.digest() >> 32) % BLOCKS_PER_CHUNK == 0;
        blocks.push(span);
        if is_boundary || end - start > MAX_CHUNK_BYTES {
            break;
        }
    }
    if blocks.is_empty() {
        return Ok(None);
    }

    let range = start..end;
    let hash = content_hash(scanner, &range)?;
    Ok(Some(ScannedChunk {
        blocks,
        range,
        hash,
    }))
}

/// Returns the chunks at the file's start that are as they were. The last chunk never counts, since
/// it may go on in what has been appended.
fn unchanged_prefix<'a>(scanner: &mut Scanner, chunks: &'a [ChunkRow]) -> Result<&'a [ChunkRow]> {
    let mut count = 0;
    let mut end = 0;
    for chunk in &chunks[..chunks.len().saturating_sub(1)] {
        if chunk.range.start != end || content_hash(scanner, &chunk.range)? != chunk.hash {
            break;
        }
        count += 1;
        end = chunk.range.end;
    }
    Ok(&chunks[..count])
}

impl Index {
    pub(super) fn file_row(
        &self,
        channel: &ChannelName,
        file: &FileName,
    ) -> Result<Option<FileRow>> {
        let sql = "SELECT id, signature FROM files WHERE channel = ? AND name = ?";
        let row = self.row(sql, params![channel, file])?;
        Ok(row.map(|(id, signature)| FileRow { id, signature }))
    }

    /// Brings a file's rows up to date, or removes them if the file is gone, and recomputes the
    /// calls that it may settle. Call this in a transaction.
    ///
    /// Returns false if the file cannot be read or changed length meanwhile. It is then stored as
    /// in doubt.
    pub(super) fn refresh(
        &self,
        folder: &Folder,
        name: &FileName,
        detection: ChangeDetection,
    ) -> Result<bool> {
        let channel = &folder.name;
        let row = self.file_row(channel, name)?;
        let opened = folder.read(name);
        if let Ok(None) = opened {
            if let Some(row) = row {
                self.forget_file(row.id)?;
            }
            self.settle_thread(channel, name)?;
            return Ok(true);
        }

        let id = match row {
            Some(row) => row.id,
            None => self.insert(
                "INSERT INTO files (channel, name) VALUES (?, ?)",
                params![channel, name],
            )?,
        };
        let file = IndexedFile { id, channel, name };
        let signature = match opened {
            Ok(Some(mut scanner)) => self.index_content(&file, &mut scanner)?,
            _ => None,
        };

        let stored_signature = match signature {
            Some(signature) if detection == ChangeDetection::FileEvents || !signature.is_racy() => {
                signature.hash
            }
            _ => IN_DOUBT,
        };
        self.update_file_row(id, stored_signature)?;
        self.settle_thread(channel, name)?;
        Ok(signature.is_some())
    }

    /// Indexes a file's chunks. Returns the signature of what was indexed, or `None` if the file's
    /// length has changed meanwhile.
    fn index_content(
        &self,
        file: &IndexedFile<'_>,
        scanner: &mut Scanner,
    ) -> Result<Option<Signature>> {
        let opened_len = scanner.end();
        let signature = Signature::of_file(scanner.file());
        self.update_chunks(file, scanner)?;

        // The scanner's end moves if an editor shortens the file under us.
        if scanner.end() != opened_len {
            return Ok(None);
        }
        Ok(signature.filter(|signature| signature.size == opened_len))
    }

    fn update_chunks(&self, file: &IndexedFile<'_>, scanner: &mut Scanner) -> Result<()> {
        let sql = "SELECT id, start, end, hash FROM chunks WHERE file = ? ORDER BY start";
        let rows: Vec<ChunkRow> = self.rows(sql, [file.id])?;
        let unchanged = unchanged_prefix(scanner, &rows)?;

        // The other chunks may only have moved, so they are looked up by their content.
        let mut unmatched: HashMap<i64, Vec<&ChunkRow>> = HashMap::new();
        for row in &rows[unchanged.len()..] {
            unmatched.entry(row.hash).or_default().push(row);
        }

        let mut from = unchanged.last().map_or(0, |row| row.range.end);
        while let Some(chunk) = next_chunk(scanner, from)? {
            match unmatched.get_mut(&chunk.hash).and_then(Vec::pop) {
                Some(row) if row.range.start == chunk.range.start => {}
                Some(row) => self.move_chunk(row.id, &chunk.range)?,
                None => self.add_chunk(file, scanner, &chunk)?,
            }
            from = chunk.range.end;
        }

        for row in unmatched.into_values().flatten() {
            self.forget_chunk(row.id)?;
        }
        Ok(())
    }

    fn move_chunk(&self, chunk_id: i64, range: &Range<u64>) -> Result<()> {
        let sql = "UPDATE chunks SET start = ?, end = ? WHERE id = ?";
        self.run(sql, params![range.start, range.end, chunk_id])?;
        Ok(())
    }

    fn add_chunk(
        &self,
        file: &IndexedFile<'_>,
        scanner: &mut Scanner,
        chunk: &ScannedChunk,
    ) -> Result<()> {
        let mut messages = Vec::new();
        for span in &chunk.blocks {
            let message = scanner.message(span)?;
            messages.push(ChunkMessage {
                offset: span.start - chunk.range.start,
                time: IndexedTime::of(scanner, &message),
                message,
            });
        }

        let chunk_id = self.insert_chunk_row(file.id, chunk, &messages)?;
        for indexed in &messages {
            self.add_calls(file.channel, file.name, chunk_id, indexed)?;
            if *file.name != FileName::Root {
                let sql = "INSERT OR IGNORE INTO replies VALUES (?, ?)";
                self.run(sql, [chunk_id, id_hash(&indexed.message.id)])?;
            }
        }
        Ok(())
    }

    /// Returns the new row's id. schema.sql explains the columns.
    fn insert_chunk_row(
        &self,
        file_id: i64,
        chunk: &ScannedChunk,
        messages: &[ChunkMessage],
    ) -> Result<i64> {
        let mut last = NO_BLOCK;
        let mut news: i64 = 0;
        let mut spoke = None;
        let mut latest = i64::MIN;
        for ChunkMessage {
            message,
            offset,
            time,
        } in messages
        {
            last = place_hash(id_hash(&message.id), *offset);
            latest = latest.max(time.upper_bound());
            if message.author.is_news() {
                news += 1;
            }
            if message.author.is(&Handle::human()) {
                spoke = Some(*offset);
            }
        }

        let Range { start, end } = chunk.range;
        let sql = "INSERT INTO chunks (file, start, end, hash, last, news, spoke, latest)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.insert(
            sql,
            params![file_id, start, end, chunk.hash, last, news, spoke, latest],
        )
    }

    /// Sums up a file's chunks in its row. The row is stamped with the next value of `clock`, a
    /// counter by which readers find the files that have changed since they last looked.
    fn update_file_row(&self, file_id: i64, signature: i64) -> Result<()> {
        let sql = "SELECT last, start FROM chunks WHERE file = ? ORDER BY start DESC";
        let last = match self.row(sql, [file_id])? {
            Some((last_in_chunk, chunk_start)) => place_hash(last_in_chunk, chunk_start),
            None => NO_BLOCK,
        };

        self.run("UPDATE clock SET now = now + 1", [])?;
        self.run(
            "UPDATE files SET signature = ?2, last = ?3, changed = (SELECT now FROM clock),
                news = (SELECT coalesce(sum(news), 0) FROM chunks WHERE file = ?1),
                spoke = iif(name = 'root.md', NULL, (SELECT max(start + spoke) FROM chunks WHERE file = ?1))
             WHERE id = ?1",
            [file_id, signature, last],
        )?;
        Ok(())
    }

    fn forget_chunk(&self, chunk_id: i64) -> Result<()> {
        if self.exists("SELECT 1 FROM chunks WHERE id = ? AND has_text", [chunk_id])? {
            self.run("DELETE FROM text WHERE rowid = ?", [chunk_id])?;
        }
        self.run("DELETE FROM replies WHERE chunk = ?", [chunk_id])?;
        self.run("DELETE FROM calls WHERE chunk = ?", [chunk_id])?;
        self.run("DELETE FROM chunks WHERE id = ?", [chunk_id])?;
        Ok(())
    }

    fn forget_file(&self, file_id: i64) -> Result<()> {
        for (chunk_id,) in self.rows("SELECT id FROM chunks WHERE file = ?", [file_id])? {
            self.forget_chunk(chunk_id)?;
        }
        self.run("DELETE FROM files WHERE id = ?", [file_id])?;
        Ok(())
    }

    fn forget_channel(&self, channel: &ChannelName) -> Result<()> {
        self.run("DELETE FROM kept WHERE channel = ?", [channel])?;
        for (file_id,) in self.rows("SELECT id FROM files WHERE channel = ?", [channel])? {
            self.forget_file(file_id)?;
        }
        Ok(())
    }

    /// Forgets each channel that is not among these.
    pub(super) fn keep_only(&self, channels: &[ChannelName]) -> Result<()> {
        let next_channel = "SELECT channel FROM files WHERE channel > ? ORDER BY 1";
        let mut after = String::new();
        while let Some((channel,)) = self.row::<(ChannelName,)>(next_channel, [&after])? {
            if !channels.contains(&channel) {
                self.transaction(|| self.forget_channel(&channel))?;
            }
            after = channel.to_string();
        }
        Ok(())
    }
}
