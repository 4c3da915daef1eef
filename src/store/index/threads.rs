//! Which threads have something unread, and which one holds a reply.

use std::collections::BTreeSet;

use rusqlite::params;

use super::checked::{Checked, Need};
use super::outline::{EMPTY, id_hash, place_hash};
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{FileName, Message, MessageId};
use crate::store::channel::archive::{Archive, ThreadBookmarks};
use crate::store::channel::cursor::{Cursor, Pass};
use crate::store::channel::folder::Folder;

/// With more lookups than this, a cursor's archive is read whole.
const MANY_LOOKUPS: usize = 8192;

/// A thread's name, the clock at its last change, a hash of its last block's place, and its count of news.
type Thread = (FileName, i64, i64, u64);

fn is_through([read, waited]: &ThreadBookmarks, pass: Pass, last: i64) -> bool {
    let marks = read
        .iter()
        .chain(waited.iter().filter(|_| pass == Pass::Wait));
    last == EMPTY
        || marks
            .into_iter()
            .any(|mark| place_hash(id_hash(&mark.id), mark.offset) == last)
}

impl Folder {
    /// Lists at least the files that have something past the cursor, in the order of [`Self::files`].
    pub fn files_past(&self, cursor: &Cursor, pass: Pass) -> Result<Vec<FileName>> {
        self.newest_past(cursor, pass, usize::MAX)
    }

    /// Like [`Self::files_past`], but it may leave out all threads but the `most` that have changed last,
    /// and as many more in which members have written.
    pub fn newest_past(&self, cursor: &Cursor, pass: Pass, most: usize) -> Result<Vec<FileName>> {
        let indexed = Checked::of(&[self], Need::Threads).and_then(|checked| {
            let threads = checked.behind(self, cursor, pass, most).ok()?;
            Some(checked.with_stale(self, threads.into_iter().map(|((file, ..), _)| file)))
        });
        indexed.map_or_else(|| self.files(), Ok)
    }

    /// Lists at least the threads that hold a reply with this id, and the main conversation.
    pub fn files_with(&self, id: &MessageId) -> Result<Vec<FileName>> {
        let sql = "SELECT name FROM replies r JOIN chunks c ON c.id = r.chunk JOIN files f ON f.id = c.file
                   WHERE r.id = ? AND +channel = ?";
        let indexed = Checked::of(&[self], Need::Threads).and_then(|checked| {
            let rows = checked
                .index
                .rows(sql, params![id_hash(id), self.name])
                .ok()?;
            Some(checked.with_stale(self, rows.into_iter().map(|(file,)| file)))
        });
        indexed.map_or_else(|| self.files(), Ok)
    }
}

impl Checked {
    fn with_stale(
        &self,
        folder: &Folder,
        threads: impl Iterator<Item = FileName>,
    ) -> Vec<FileName> {
        let stale = self.stale.get(&folder.name).into_iter().flatten().cloned();
        BTreeSet::from_iter(threads.chain(stale).chain([FileName::Root]))
            .into_iter()
            .collect()
    }

    /// The clock up to which an archive is known to be through every thread.
    fn watermark(&self, archive: &Archive, pass: Pass) -> Result<i64> {
        let sql =
            "SELECT coalesce(max(changed), 0) FROM archives WHERE nonce IN (?, ?) AND pass = ?";
        let found = self
            .index
            .row(sql, params![archive.nonce, archive.follows, pass as u8])?;
        Ok(found.map_or(0, |(changed,)| changed))
    }

    /// The newest threads whose last message no bookmark is on, each with whether it has any bookmark.
    fn behind(
        &self,
        folder: &Folder,
        cursor: &Cursor,
        pass: Pass,
        most: usize,
    ) -> Result<Vec<(Thread, bool)>> {
        let archive = cursor.archive.as_ref();
        let since = archive.map_or(Ok(0), |archive| self.watermark(archive, pass))?;
        let sql = "SELECT name, changed, last, news FROM files
                   WHERE channel = ? AND changed > ? AND name != 'root.md' ORDER BY changed";
        let threads: Vec<Thread> = self.index.rows(sql, params![folder.name, since])?;
        if threads.len() > MANY_LOOKUPS {
            archive.and_then(Archive::load);
        }
        let archived = |file: &FileName| archive.and_then(|it| it.get(file)).unwrap_or_default();
        let is_archived = |(file, _, last, _): &&Thread| is_through(&archived(file), pass, *last);
        let through = threads
            .iter()
            .take_while(is_archived)
            .last()
            .map_or(since, |(_, at, ..)| *at);
        // A bookmark of the cursor's own may be behind the archive's.
        let own = cursor.listed_threads();
        let is_in_doubt = |(file, changed, ..): &Thread| *changed >= through || own.contains(&file);
        let lagging = |thread: Thread| {
            let marks = cursor.over(&thread.0, archived(&thread.0));
            (!is_through(&marks, pass, thread.2)).then(|| (thread, marks != [None, None]))
        };
        let mut behind = Vec::new();
        for thread @ (.., news) in threads.into_iter().rev().filter(is_in_doubt) {
            // The notes of many tasks must not crowd out what members have written.
            if behind.len() < most || (news > 0 && behind.len() - most < most) {
                behind.extend(lagging(thread));
            }
        }
        if let Some(archive) = archive.filter(|_| through > since) {
            // Without this record, the next reader only compares more threads.
            let _ = self.index.transaction(|| {
                self.index.run(
                    "DELETE FROM archives WHERE nonce = ? AND pass = ?",
                    params![archive.follows, pass as u8],
                )?;
                self.index.run(
                    "REPLACE INTO archives VALUES (?, ?, ?)",
                    params![archive.nonce, pass as u8, through],
                )
            });
        }
        Ok(behind)
    }

    /// How many unread messages are news to the operator. `counts` decides on those that are read,
    /// and is told whether a wait has passed them. `None` if the index cannot tell.
    pub(crate) fn count_news(
        &self,
        folder: &Folder,
        cursor: &Cursor,
        counts: &dyn Fn(&Message, bool) -> bool,
    ) -> Option<u64> {
        self.stale
            .get(&folder.name)
            .filter(|stale| stale.is_empty())?;
        let mut total = 0;
        let mut begun = Vec::new();
        if cursor.archive.is_some() {
            for ((file, .., news), has_mark) in
                self.behind(folder, cursor, Pass::Read, usize::MAX).ok()?
            {
                if has_mark {
                    begun.push(file);
                } else {
                    total += news;
                }
            }
        } else {
            begun.extend(cursor.listed_threads().into_iter().cloned());
            let names = serde_json::to_string(&begun).ok()?;
            let sql = "SELECT coalesce(sum(news), 0) FROM files INDEXED BY files_by_change WHERE channel = ?
                       AND name != 'root.md' AND name NOT IN (SELECT value FROM json_each(?))";
            (total,) = self.index.row(sql, params![folder.name, names]).ok()??;
        }
        for file in begun.iter().chain([&FileName::Root]) {
            total += self.count_in(folder, file, cursor, counts).ok()?;
        }
        Some(total)
    }

    /// Whole chunks past both bookmarks have their counts in the index, and the rest is read.
    fn count_in(
        &self,
        folder: &Folder,
        file: &FileName,
        cursor: &Cursor,
        counts: &dyn Fn(&Message, bool) -> bool,
    ) -> Result<u64> {
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(0);
        };
        let extents = cursor.extents(folder, file, &mut scanner)?;
        let mut from = extents.resume(Pass::Read);
        let sql = "SELECT min(start), coalesce(sum(c.news), 0) FROM files f JOIN chunks c ON c.file = f.id
                   WHERE channel = ? AND name = ? AND signature = ? AND start >= ?";
        let signature = Signature::of_file(scanner.file()).map(|it| it.hash);
        let values = params![folder.name, file, signature, extents.resume(Pass::Wait)];
        let (indexed_from, mut count): (Option<u64>, u64) =
            self.index.row(sql, values)?.unwrap_or_default();
        for span in extents.inserted(Pass::Read) {
            count += u64::from(counts(&scanner.message(span)?, extents.waited.covers(span)));
        }
        while let Some(span) = scanner
            .next(from)?
            .filter(|it| indexed_from.is_none_or(|at| it.start < at))
        {
            count += u64::from(counts(
                &scanner.message(&span)?,
                extents.waited.covers(&span),
            ));
            from = span.end;
        }
        Ok(count)
    }
}
