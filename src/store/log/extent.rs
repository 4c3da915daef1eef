//! Works out which blocks a bookmark covers, in a file that may have changed since it was made.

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
            // `latest` is never in the future, so it says nothing of a block that is.
            let time = scanner.message(&span)?.at;
            if time <= self.latest() || time > Some(now) {
                return Ok(true);
            }
            from = span.end;
        }
        Ok(false)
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

    /// Returns the offset just past the bookmark's block, or past the blocks that came before it.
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
        let all_earlier = self
            .all_passed_ids(folder, file)
            .or_else(|| seen::up_to(folder, file, &self.id));
        let earlier = all_earlier.as_deref().unwrap_or_default();

        let last_known = scanner.last_where(|span| {
            let id_hash = span.id.digest();
            trail.contains(&id_hash) || earlier.binary_search(&id_hash).is_ok()
        })?;
        let known_end = last_known.as_ref().map_or(0, |span| span.end);

        // Only the start of a trail has no gaps. The rest comes from earlier bookmarks, and the
        // reader has passed blocks after those which the trail does not list.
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

    /// Compares by time alone. In doubt this returns false, so that the block is shown again.
    fn is_newer_than(&self, scanner: &mut Scanner, span: &Span) -> Result<bool> {
        if !self.has_trail() {
            return Ok(span.id.stamp() < self.id.stamp());
        }
        let time = scanner.message(span)?.at;
        let latest = self.latest();
        Ok(time < latest || (time == latest && span.start < self.offset))
    }
}
