//! A remembered place in a conversation, and what its reader has passed on the way there.
//!
//! An offset is not enough, because editors and git move, remove and insert blocks. So a reader's
//! bookmark also has a trail: hashes of the ids just before it. In a long conversation, the trail
//! refers to the log in [`super::arrivals`] for the rest. [`super::extent`] uses both to find the
//! place again, and to find blocks that were inserted behind the reader.
//!
//! A reader has "passed" a block if it need not be shown that block again.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::arrivals::{ArrivalLog, Passed};
use super::scanner::{Scanner, Span};
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::channel::folder::Folder;

/// A trail starts with the ids of this many blocks that directly precede the bookmark's own.
pub(super) const TRAIL_BLOCKS: usize = 16;

/// A trail also takes ids from where its reader has been, in case the nearest blocks all vanish.
/// This leaves room for its own blocks, one earlier bookmark with its trail, and as many blocks
/// passed since.
const MAX_TRAIL_IDS: usize = 3 * TRAIL_BLOCKS + 1;

/// A remembered block. Rewrites move blocks, so the offset is checked on use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub offset: u64,
    pub id: MessageId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trail: Option<Trail>,
}

/// What came before a bookmark's block. It marks the place if another program removes the block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Trail {
    /// Hashes of the ids, nearest first.
    ids: Vec<u64>,
    /// No block that the reader has passed was written later than this.
    latest: Option<Timestamp>,
    /// Every block that the reader has passed, once there are too many for `ids`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    passed: Option<Passed>,
    /// The [`Scanner::identity`] of the file. A file that replaces it may have the same block at
    /// the same offset, but other blocks before it.
    #[serde(default, rename = "file", skip_serializing_if = "Option::is_none")]
    file_identity: Option<u64>,
    /// Whether a block that the reader had passed has ever gone missing. Such a block may come back
    /// after the bookmark, and must not be shown again.
    #[serde(default, rename = "wary", skip_serializing_if = "std::ops::Not::not")]
    has_lost_blocks: bool,
}

impl Trail {
    /// Whether `ids` lists every block that the reader has passed. A trail stops short of
    /// [`TRAIL_BLOCKS`] only if it has reached the start of the file.
    fn is_complete(&self) -> bool {
        self.ids.len() < TRAIL_BLOCKS
    }

    fn add_id(&mut self, id_hash: u64) {
        if !self.ids.contains(&id_hash) && self.ids.len() < MAX_TRAIL_IDS {
            self.ids.push(id_hash);
        }
    }

    /// Adds the ids of the bookmarks that the reader started from, the start of their trails, and
    /// the first blocks that it has passed since.
    fn add_ids(&mut self, progress: &ReadProgress) {
        for origin in &progress.origins {
            self.add_id(origin.id.digest());
            for &id_hash in origin.trail_ids().iter().take(TRAIL_BLOCKS) {
                self.add_id(id_hash);
            }
        }
        for &id_hash in progress.id_hashes.iter().take(TRAIL_BLOCKS) {
            self.add_id(id_hash);
        }
    }

    /// Raises `latest` to `time`, in whole seconds.
    fn raise_latest(&mut self, time: Option<Timestamp>) {
        let Some(latest) = time.max(self.latest) else {
            return;
        };
        // A time in the future is wrong, and would hide what is posted until then.
        let latest = latest.min(Timestamp::now());
        self.latest = Timestamp::from_second(latest.as_second()).ok();
    }
}

/// What a reader has passed on its way to a new bookmark.
pub(crate) struct ReadProgress {
    /// The bookmarks that the reader started from. Their blocks may be missing from the file.
    pub origins: Vec<Bookmark>,
    /// The hashes of the ids that the reader has passed since.
    pub id_hashes: Vec<u64>,
    /// The latest time among those blocks.
    pub latest: Option<Timestamp>,
}

impl ReadProgress {
    pub fn starting_at(origins: Vec<Bookmark>) -> Self {
        Self {
            origins,
            id_hashes: Vec::new(),
            latest: None,
        }
    }

    /// Records all that the reader has passed in terms of the file's arrival log.
    fn into_passed(
        self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Option<Passed> {
        if let Ok(log) = ArrivalLog::open(folder, file, scanner)
            && let Ok(passed) = look_up_passed(&log, &self.origins, self.id_hashes)
        {
            return Some(passed);
        }
        // The log cannot be used, perhaps for lack of write access, so the previous bookmark's
        // record is kept. That lacks the blocks passed since. After a merge they may be shown
        // again, but no unread block is hidden.
        self.origins
            .iter()
            .rev()
            .find_map(Bookmark::passed)
            .cloned()
    }
}

/// Looks up all that `origins` had passed, and the blocks with `id_hashes`, in the log.
fn look_up_passed(
    log: &ArrivalLog,
    origins: &[Bookmark],
    mut id_hashes: Vec<u64>,
) -> Result<Passed> {
    let mut earlier = Vec::new();
    for origin in origins {
        if let Some(passed) = origin.passed()
            && log.owns(passed)
        {
            earlier.push(passed.clone());
        } else if origin.has_complete_trail() {
            id_hashes.extend(origin.trail_ids());
            id_hashes.push(origin.id.digest());
        } else {
            // Only this origin's position is known, so all that arrived before it counts as passed.
            earlier.push(log.up_to(origin.id.digest())?);
        }
    }
    log.union(&earlier, id_hashes)
}

impl From<Span> for Bookmark {
    fn from(span: Span) -> Self {
        Self::bare(span.start, span.id)
    }
}

impl Bookmark {
    /// Makes a bookmark with no trail.
    pub fn bare(offset: u64, id: MessageId) -> Self {
        Self {
            offset,
            id,
            trail: None,
        }
    }

    /// Makes a bookmark that knows the blocks just before it. This writes nothing.
    pub(crate) fn with_trail(scanner: &mut Scanner, span: Span) -> Result<Self> {
        // `latest` must be no earlier than any block that was passed. At the end of the file, the
        // present time is such a bound, and using it saves parsing the blocks.
        let is_last = scanner.next(span.end)?.is_none();
        let mut latest = if is_last {
            Some(Timestamp::now())
        } else {
            scanner.message(&span)?.at
        };

        let mut ids = Vec::new();
        let mut before = span.start;
        while ids.len() < TRAIL_BLOCKS
            && let Some(earlier) = scanner.previous(before)?
        {
            ids.push(earlier.id.digest());
            before = earlier.start;
            if !is_last {
                latest = latest.max(scanner.message(&earlier)?.at);
            }
        }

        let mut trail = Trail {
            ids,
            latest: None,
            passed: None,
            file_identity: Some(scanner.identity()),
            has_lost_blocks: false,
        };
        trail.raise_latest(latest);
        Ok(Self {
            offset: span.start,
            id: span.id,
            trail: Some(trail),
        })
    }

    /// Makes a bookmark that can find its place after any change to the file, for a reader that
    /// skips to `span`. Every block before `span` counts as passed. In a long conversation this
    /// writes to the arrival log.
    pub(crate) fn lasting(
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        span: Span,
    ) -> Result<Self> {
        let mut bookmark = Self::with_trail(scanner, span)?;
        if let Some(trail) = &mut bookmark.trail
            && !trail.is_complete()
            && let Ok(log) = ArrivalLog::open(folder, file, scanner)
        {
            trail.passed = log.up_to(bookmark.id.digest()).ok();
        }
        Ok(bookmark)
    }

    /// Like [`Self::lasting`], for a reader that has read its way to `span`. `progress` says
    /// exactly which blocks it has passed, including any that are missing from the file now.
    pub(crate) fn reached(
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        span: Span,
        progress: ReadProgress,
    ) -> Result<Self> {
        let mut bookmark = Self::with_trail(scanner, span)?;
        bookmark.add_progress(folder, file, scanner, progress);
        Ok(bookmark)
    }

    /// Adds to what the reader has passed, when blocks before the bookmark may still be unread.
    pub(crate) fn add_partial_progress(
        &mut self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        progress: ReadProgress,
    ) {
        self.add_progress(folder, file, scanner, progress);
        if let Some(trail) = &mut self.trail
            && let Some(passed) = &mut trail.passed
        {
            // With no edition, the next reader cannot assume that all before the bookmark has been
            // passed.
            passed.edition = None;
        }
    }

    /// Merges `progress` into the trail: its ids, its latest time, whether blocks have gone
    /// missing, and in a long conversation its runs in the arrival log.
    fn add_progress(
        &mut self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        progress: ReadProgress,
    ) {
        let Some(trail) = &mut self.trail else {
            return;
        };
        trail.add_ids(&progress);

        let origins = &progress.origins;
        trail.has_lost_blocks |= origins
            .iter()
            .any(|origin| origin.has_lost_blocks() || origin.is_missing(scanner));

        let latest_of_origins = origins.iter().filter_map(Self::latest).max();
        trail.raise_latest(progress.latest.max(latest_of_origins));

        if !trail.is_complete() {
            trail.passed = progress.into_passed(folder, file, scanner);
        }
    }

    /// Whether the block is where it was, in the same file. If so, nothing was inserted before it.
    pub(crate) fn is_in_place(&self, scanner: &mut Scanner) -> Result<bool> {
        if let Some(trail) = &self.trail
            && let Some(identity) = trail.file_identity
            && identity != scanner.identity()
        {
            return Ok(false);
        }
        let span = scanner.at(self.offset)?;
        Ok(span.is_some_and(|span| span.id == self.id))
    }

    /// Whether the block is known to be nowhere in the file.
    fn is_missing(&self, scanner: &mut Scanner) -> bool {
        self.is_in_place(scanner) != Ok(true) && matches!(scanner.find(&self.id), Ok(None))
    }

    pub(super) fn has_trail(&self) -> bool {
        self.trail.is_some()
    }

    pub(super) fn has_complete_trail(&self) -> bool {
        self.trail.as_ref().is_some_and(Trail::is_complete)
    }

    pub(super) fn has_lost_blocks(&self) -> bool {
        self.trail
            .as_ref()
            .is_some_and(|trail| trail.has_lost_blocks)
    }

    pub(super) fn trail_ids(&self) -> &[u64] {
        match &self.trail {
            Some(trail) => &trail.ids,
            None => &[],
        }
    }

    pub(super) fn latest(&self) -> Option<Timestamp> {
        self.trail.as_ref()?.latest
    }

    pub(super) fn passed(&self) -> Option<&Passed> {
        self.trail.as_ref()?.passed.as_ref()
    }
}
