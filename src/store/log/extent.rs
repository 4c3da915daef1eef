//! Works out which blocks a bookmark covers, in a file that may have changed since it was made.
//!
//! Usually the bookmark's block is where it was, and covers all before it. But a merge can insert
//! unread blocks behind the reader, an editor can move read ones ahead of it, and the block itself
//! can vanish. Then the ids in the bookmark's trail decide, and times are the last resort.

use jiff::Timestamp;

use super::arrivals::ArrivalLog;
use super::bookmark::{Bookmark, TRAIL_BLOCKS};
use super::scanner::{Scanner, Span};
use crate::Result;
use crate::protocol::FileName;
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;

/// How far a bookmark reaches in the file as it is now.
#[derive(Default)]
pub(crate) struct Extent {
    /// The offset just past the last block that the reader has passed.
    pub end: u64,
    /// The blocks before `end` that the reader has never passed, because a merge or an editor
    /// inserted them later. They are in the file's order.
    pub inserted: Vec<Span>,
}

impl Extent {
    /// Whether the reader has passed this block.
    pub fn covers(&self, span: &Span) -> bool {
        span.start < self.end && !self.is_inserted(span)
    }

    fn is_inserted(&self, span: &Span) -> bool {
        self.inserted
            .binary_search_by_key(&span.start, |inserted| inserted.start)
            .is_ok()
    }
}

impl Bookmark {
    /// Finds what the reader has passed. Blocks may have been inserted before the bookmark, or
    /// moved to after it.
    pub(crate) fn extent(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Extent> {
        let mut extent = Extent {
            end: self.past(folder, file, scanner)?,
            inserted: Vec::new(),
        };
        if self.has_passed_all_before(folder, file, scanner)?
            && !self.may_have_passed_any_after(scanner, extent.end)?
        {
            return Ok(extent);
        }
        let Some(passed_ids) = self.all_passed_ids(folder, file) else {
            return Ok(extent);
        };

        // The order of the blocks may have changed, so each is judged by its id.
        scanner.each(0, |_, span| {
            if passed_ids.binary_search(&span.id.digest()).is_ok() {
                extent.end = extent.end.max(span.end);
            } else {
                extent.inserted.push(span);
            }
            Ok(())
        })?;
        extent.inserted.retain(|span| span.start < extent.end);
        Ok(extent)
    }

    /// Whether it is certain that nothing was inserted before the bookmark.
    fn has_passed_all_before(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<bool> {
        if self.is_in_place(scanner)? {
            return Ok(true);
        }
        let Some(passed) = self.passed() else {
            return Ok(false);
        };
        let log = ArrivalLog::open(folder, file, scanner);
        Ok(log.is_ok_and(|log| log.has_only_grown_since(passed)))
    }

    /// Whether a block after `from` may be one that the reader passed and that has come back.
    fn may_have_passed_any_after(&self, scanner: &mut Scanner, mut from: u64) -> Result<bool> {
        if !self.has_lost_blocks() {
            return Ok(false);
        }
        let now = Timestamp::now();
        while let Some(span) = scanner.next(from)? {
            let time = scanner.message(&span)?.at;
            if self.may_have_passed_block_from(time, now) {
                return Ok(true);
            }
            from = span.end;
        }
        Ok(false)
    }

    /// Whether the reader may have passed a block that is dated `time`.
    fn may_have_passed_block_from(&self, time: Option<Timestamp>, now: Timestamp) -> bool {
        let Some(time) = time else {
            return true;
        };
        // `latest` is capped at the present, so it cannot rule out a block dated in the future.
        time > now || self.latest().is_some_and(|latest| time <= latest)
    }

    /// Returns the sorted hashes of all the ids that the reader has passed, if they are known.
    fn all_passed_ids(&self, folder: &Folder, file: &FileName) -> Option<Vec<u64>> {
        let mut id_hashes = if self.has_complete_trail() {
            Vec::new()
        } else {
            self.passed()?.id_hashes(folder, file)?
        };
        id_hashes.extend(self.trail_ids());
        id_hashes.push(self.id.digest());
        id_hashes.sort();
        Some(id_hashes)
    }

    /// Returns the offset just past the bookmark's block. If that block is missing, returns the
    /// offset just past the last block that came before it.
    pub(crate) fn past(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<u64> {
        if let Some(span) = scanner.at(self.offset)?
            && span.id == self.id
        {
            return Ok(span.end);
        }
        if let Some(span) = scanner.find(&self.id)? {
            return Ok(span.end);
        }
        // The block is deleted, or the file is an older version, or an editor is amid a save.
        self.past_earlier_blocks(folder, file, scanner)
    }

    /// Returns the offset just past the last block that came before the bookmark's missing one.
    fn past_earlier_blocks(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<u64> {
        let trail = self.trail_ids();
        // If the bookmark does not know all that it has passed, the server's intake log may know
        // which blocks arrived before the missing one.
        let all_earlier = self
            .all_passed_ids(folder, file)
            .or_else(|| seen::up_to(folder, file, &self.id));
        let earlier = all_earlier.as_deref().unwrap_or_default();

        let last_known = scanner.last_where(|span| {
            let id_hash = span.id.digest();
            trail.contains(&id_hash) || earlier.binary_search(&id_hash).is_ok()
        })?;
        let known_end = last_known.as_ref().map_or(0, |span| span.end);

        // The last known block is the right place if we know every earlier block, or if it is among
        // the bookmark's direct predecessors. The rest of a trail comes from older bookmarks, and
        // the reader has passed unlisted blocks after those. Only their times can identify them.
        let nearest = &trail[..trail.len().min(TRAIL_BLOCKS)];
        let is_nearest = last_known.is_some_and(|span| nearest.contains(&span.id.digest()));
        if all_earlier.is_some() || is_nearest {
            return Ok(known_end);
        }
        self.skip_older_blocks(scanner, known_end)
    }

    /// Moves `from` past the blocks that are older than the bookmark.
    fn skip_older_blocks(&self, scanner: &mut Scanner, mut from: u64) -> Result<u64> {
        while let Some(span) = scanner.next(from)?
            && self.is_newer_than(scanner, &span)?
        {
            from = span.end;
        }
        Ok(from)
    }

    /// Whether the bookmark is newer than a block, by time alone. A block from the same second, or
    /// with no readable time, counts as older only if it is before the bookmark's old offset.
    fn is_newer_than(&self, scanner: &mut Scanner, span: &Span) -> Result<bool> {
        if !self.has_trail() {
            return Ok(span.id.stamp() < self.id.stamp());
        }
        let time = scanner.message(span)?.at;
        let latest = self.latest();
        if time.is_none() || time == latest {
            return Ok(span.start < self.offset);
        }
        Ok(time < latest)
    }
}
