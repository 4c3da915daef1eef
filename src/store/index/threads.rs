//! Asks the index which threads have something unread, and which one holds a reply.
//!
//! A thread is "finished" if the cursor's bookmark is on its last block. Comparing every thread
//! with the cursor would be slow, so the index also keeps a watermark for each cursor's archive.
//! That is a value of the index's change counter: every thread that last changed up to then is
//! finished.

use std::collections::BTreeSet;

use rusqlite::{Row, params};

use super::checked::{CheckedIndex, Need};
use super::chunks::{NO_BLOCK, id_hash, place_hash};
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{FileName, MessageId};
use crate::store::channel::archive::{Archive, FileBookmarks};
use crate::store::channel::cursor::{Cursor, Pass};
use crate::store::channel::folder::Folder;
use crate::store::log::bookmark::Bookmark;
use crate::store::port::IsNews;

/// With more lookups than this, a cursor's archive is read whole.
const MANY_LOOKUPS: usize = 8192;

struct ThreadRow {
    file: FileName,
    /// The index's clock at the thread's last change.
    changed: i64,
    /// The [`place_hash`] of the thread's last block.
    last_place: i64,
    /// How many of its messages are news to the operator.
    news: u64,
}

impl TryFrom<&Row<'_>> for ThreadRow {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            file: row.get(0)?,
            changed: row.get(1)?,
            last_place: row.get(2)?,
            news: row.get(3)?,
        })
    }
}

impl ThreadRow {
    /// Whether these bookmarks leave a pass nothing to visit in the thread.
    fn is_finished(&self, bookmarks: &FileBookmarks, pass: Pass) -> bool {
        self.last_place == NO_BLOCK
            || self.ends_at(bookmarks.read.as_ref())
            || (pass == Pass::Wait && self.ends_at(bookmarks.waited.as_ref()))
    }

    fn ends_at(&self, bookmark: Option<&Bookmark>) -> bool {
        bookmark.is_some_and(|bookmark| {
            place_hash(id_hash(&bookmark.id), bookmark.offset) == self.last_place
        })
    }
}

/// A thread whose last message no bookmark is on.
struct UnreadThread {
    file: FileName,
    news: u64,
    has_bookmark: bool,
}

impl Folder {
    /// Lists at least the files that have something past the cursor, in the order of
    /// [`Self::files`].
    pub fn files_past(&self, cursor: &Cursor, pass: Pass) -> Result<Vec<FileName>> {
        self.newest_files_past(cursor, pass, usize::MAX)
    }

    /// Like [`Self::files_past`], but it may keep only the `limit` threads that have changed last,
    /// and as many more in which members have written.
    pub fn newest_files_past(
        &self,
        cursor: &Cursor,
        pass: Pass,
        limit: usize,
    ) -> Result<Vec<FileName>> {
        if let Some(checked) = CheckedIndex::open([self], Need::Threads)
            && let Ok(threads) = checked.unread_threads(self, cursor, pass, limit)
        {
            let files = threads.into_iter().map(|thread| thread.file);
            return Ok(checked.with_root_and_stale(self, files));
        }
        self.files()
    }

    /// Lists at least the threads that hold a reply with this id, and the main conversation.
    pub fn files_with(&self, id: &MessageId) -> Result<Vec<FileName>> {
        // The `+` keeps SQLite from starting with the channel's files, of which there are many.
        let sql = "SELECT name FROM replies r JOIN chunks c ON c.id = r.chunk JOIN files f ON f.id = c.file
                   WHERE r.id = ? AND +channel = ?";
        if let Some(checked) = CheckedIndex::open([self], Need::Threads)
            && let Ok(rows) = checked.index.rows(sql, params![id_hash(id), self.name])
        {
            let files = rows.into_iter().map(|(file,)| file);
            return Ok(checked.with_root_and_stale(self, files));
        }
        self.files()
    }
}

impl CheckedIndex {
    /// Adds the files that the index cannot rule out to `threads`, and sorts them all.
    fn with_root_and_stale(
        &self,
        folder: &Folder,
        threads: impl Iterator<Item = FileName>,
    ) -> Vec<FileName> {
        let mut files: BTreeSet<FileName> = threads.collect();
        files.insert(FileName::Root);
        if let Some(stale) = self.stale.get(&folder.name) {
            files.extend(stale.iter().cloned());
        }
        files.into_iter().collect()
    }

    /// Returns an archive's watermark, which it may inherit from the archive that it follows.
    /// Returns 0 if none is recorded.
    fn watermark(&self, archive: &Archive, pass: Pass) -> Result<i64> {
        let sql =
            "SELECT coalesce(max(changed), 0) FROM archives WHERE nonce IN (?, ?) AND pass = ?";
        let values = params![archive.nonce, archive.follows, pass as u8];
        let (changed,) = self.index.row(sql, values)?.unwrap_or((0,));
        Ok(changed)
    }

    fn save_watermark(&self, archive: &Archive, pass: Pass, changed: i64) -> Result<()> {
        self.index.transaction(|| {
            let sql = "DELETE FROM archives WHERE nonce = ? AND pass = ?";
            self.index.run(sql, params![archive.follows, pass as u8])?;
            let sql = "REPLACE INTO archives VALUES (?, ?, ?)";
            self.index
                .run(sql, params![archive.nonce, pass as u8, changed])?;
            Ok(())
        })
    }

    /// Lists the threads that the cursor may not have finished, in the order of their last changes.
    /// This also raises the archive's watermark past the finished threads at the start of that
    /// order, so later readers skip them.
    fn threads_to_compare(
        &self,
        folder: &Folder,
        cursor: &Cursor,
        pass: Pass,
    ) -> Result<Vec<ThreadRow>> {
        let old_watermark = match &cursor.archive {
            Some(archive) => self.watermark(archive, pass)?,
            None => 0,
        };
        let sql = "SELECT name, changed, last, news FROM files
                   WHERE channel = ? AND changed > ? AND name != 'root.md' ORDER BY changed";
        let mut threads: Vec<ThreadRow> =
            self.index.rows(sql, params![folder.name, old_watermark])?;
        let Some(archive) = &cursor.archive else {
            return Ok(threads);
        };
        if threads.len() > MANY_LOOKUPS {
            archive.preload();
        }

        let mut watermark = old_watermark;
        for thread in &threads {
            if !thread.is_finished(&cursor.archived(&thread.file), pass) {
                break;
            }
            watermark = thread.changed;
        }
        if watermark > old_watermark {
            // Without this record, the next reader only compares more threads.
            let _ = self.save_watermark(archive, pass, watermark);
        }

        // A bookmark that the cursor lists may be behind the archive's.
        let listed = cursor.listed_threads();
        threads.retain(|thread| thread.changed >= watermark || listed.contains(&thread.file));
        Ok(threads)
    }

    /// Lists the newest `limit` unread threads, and as many more that have news.
    fn unread_threads(
        &self,
        folder: &Folder,
        cursor: &Cursor,
        pass: Pass,
        limit: usize,
    ) -> Result<Vec<UnreadThread>> {
        let threads = self.threads_to_compare(folder, cursor, pass)?;
        let mut unread = Vec::new();
        for thread in threads.into_iter().rev() {
            // Threads with only desk's notes, such as those of tasks, stop at `limit`. Threads in
            // which members have written get as much room again, so that they are not crowded out.
            let room = if thread.news > 0 {
                limit.saturating_mul(2)
            } else {
                limit
            };
            if unread.len() >= room {
                continue;
            }

            let bookmarks = cursor.bookmarks(&thread.file);
            if !thread.is_finished(&bookmarks, pass) {
                unread.push(UnreadThread {
                    file: thread.file,
                    news: thread.news,
                    has_bookmark: !bookmarks.is_empty(),
                });
            }
        }
        Ok(unread)
    }

    /// Counts the unread messages that are news to the operator. Returns `None` if the index cannot
    /// tell.
    pub(crate) fn count_news(
        &self,
        folder: &Folder,
        cursor: &Cursor,
        is_news: IsNews<'_>,
    ) -> Option<u64> {
        if !self.is_current(&folder.name) {
            return None;
        }

        // A thread with no bookmark has its count in the index. The others must be opened.
        let mut total = 0;
        let mut partly_read = Vec::new();
        if cursor.archive.is_some() {
            let threads = self.unread_threads(folder, cursor, Pass::Read, usize::MAX);
            for thread in threads.ok()? {
                if thread.has_bookmark {
                    partly_read.push(thread.file);
                } else {
                    total += thread.news;
                }
            }
        } else {
            partly_read.extend(cursor.listed_threads().into_iter().cloned());
            total += self.news_in_other_threads(folder, &partly_read)?;
        }

        partly_read.push(FileName::Root);
        for file in &partly_read {
            total += self.count_news_in(folder, file, cursor, is_news).ok()?;
        }
        Some(total)
    }

    /// Sums the news of all threads but these.
    fn news_in_other_threads(&self, folder: &Folder, excluded: &[FileName]) -> Option<u64> {
        let names = serde_json::to_string(excluded).ok()?;
        let sql =
            "SELECT coalesce(sum(news), 0) FROM files INDEXED BY files_by_change WHERE channel = ?
                   AND name != 'root.md' AND name NOT IN (SELECT value FROM json_each(?))";
        let (news,) = self.index.row(sql, params![folder.name, names]).ok()??;
        Some(news)
    }

    /// Counts the unread news in one file. Chunks that lie wholly past both bookmarks have their
    /// counts in the index. The unread blocks before those chunks are parsed, and so is the whole
    /// rest of a file that has changed since it was indexed.
    fn count_news_in(
        &self,
        folder: &Folder,
        file: &FileName,
        cursor: &Cursor,
        is_news: IsNews<'_>,
    ) -> Result<u64> {
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(0);
        };
        let extents = cursor.extents(folder, file, &mut scanner)?;

        let sql = "SELECT min(start), coalesce(sum(c.news), 0) FROM files f JOIN chunks c ON c.file = f.id
                   WHERE channel = ? AND name = ? AND signature = ? AND start >= ?";
        let signature = Signature::of_file(scanner.file()).map(|signature| signature.hash);
        let past_both = extents.resume_offset(Pass::Wait);
        let row = self
            .index
            .row(sql, params![folder.name, file, signature, past_both])?;
        // `indexed_from` is the start of the first counted chunk, or `None` if no chunk was
        // counted.
        let (indexed_from, mut count): (Option<u64>, u64) = row.unwrap_or_default();

        for span in extents.inserted(Pass::Read) {
            if is_news(&scanner.message(span)?, extents.waited.covers(span)) {
                count += 1;
            }
        }

        let mut from = extents.resume_offset(Pass::Read);
        while let Some(span) = scanner.next(from)?
            && span.start < indexed_from.unwrap_or(u64::MAX)
        {
            if is_news(&scanner.message(&span)?, extents.waited.covers(&span)) {
                count += 1;
            }
            from = span.end;
        }
        Ok(count)
    }
}
