//! A remembered place in a conversation, and how it is found again after the file has changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::arrivals::{ArrivalLog, Passed};
use super::scanner::{Scanner, Span};
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;

/// How many of the blocks before it a reader's bookmark knows.
const TRAIL_BLOCKS: usize = 16;

/// A remembered block. Rewrites move blocks, so the offset is checked on use.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bookmark {
    pub offset: u64,
    pub id: MessageId,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    trail: Option<Trail>,
}

/// What came before a block. It marks the place if another program takes the block away.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Trail {
    /// Hashes of the ids, nearest first.
    ids: Vec<u64>,
    /// No block that its reader has passed was written later than this.
    latest: Option<Timestamp>,
    /// Every block that its reader has passed, once there are too many for `ids`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    passed: Option<Passed>,
    /// The file that it was made in. Another may have other blocks of the same length before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    file: Option<u64>,
    /// Blocks that its reader had passed were once away, and so may yet come back behind it.
    #[serde(default, rename = "wary", skip_serializing_if = "std::ops::Not::not")]
    is_wary: bool,
}

impl Trail {
    /// Whether `ids` has every block that its reader has passed.
    fn is_whole(&self) -> bool {
        self.ids.len() < TRAIL_BLOCKS
    }

    fn with_time(self, at: Option<Timestamp>) -> Self {
        // A time in the future is wrong, and would hide what is posted until then.
        let second = at
            .max(self.latest)
            .map(|at| at.min(Timestamp::now()).as_second());
        Self {
            latest: second.and_then(|second| Timestamp::from_second(second).ok()),
            ..self
        }
    }
}

/// What a reader has passed on its way to a new bookmark.
#[derive(Default)]
pub(crate) struct Passage {
    /// The bookmarks that it has come from. Their blocks may be away just now.
    pub formers: Vec<Bookmark>,
    /// The hashes of the ids that it has passed since, and the latest of their times.
    pub ids: Vec<u64>,
    pub latest: Option<Timestamp>,
}

/// How far a bookmark reaches in the file as it is now.
#[derive(Default)]
pub(crate) struct Extent {
    pub past: u64,
    /// The blocks before there that its reader has never passed, since a merge or an editor has
    /// put them in.
    pub inserted: Vec<Span>,
}

impl Extent {
    pub fn covers(&self, span: &Span) -> bool {
        span.start < self.past
            && self
                .inserted
                .binary_search_by_key(&span.start, |it| it.start)
                .is_err()
    }
}

impl From<Span> for Bookmark {
    fn from(span: Span) -> Self {
        Self::bare(span.start, span.id)
    }
}

impl Bookmark {
    pub fn bare(offset: u64, id: MessageId) -> Self {
        Self {
            offset,
            id,
            trail: None,
        }
    }

    /// A bookmark that knows the blocks just before it.
    pub(crate) fn near(scanner: &mut Scanner, span: Span) -> Result<Self> {
        let is_last = scanner.next(span.end)?.is_none();
        let mut ids = Vec::new();
        let mut latest = if is_last {
            Some(Timestamp::now())
        } else {
            scanner.message(&span)?.at
        };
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
        let trail = Trail {
            ids,
            latest: None,
            passed: None,
            file: Some(scanner.identity()),
            is_wary: false,
        }
        .with_time(latest);
        Ok(Self {
            trail: Some(trail),
            ..span.into()
        })
    }

    /// A bookmark that outlasts any change to its file. All before it counts as passed.
    pub(crate) fn lasting(
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        span: Span,
    ) -> Result<Self> {
        let mut mark = Self::near(scanner, span)?;
        if let Some(trail) = mark.trail.as_mut().filter(|trail| !trail.is_whole()) {
            trail.passed = ArrivalLog::of(folder, file, scanner)
                .and_then(|it| it.up_to(mark.id.digest()))
                .ok();
        }
        Ok(mark)
    }

    /// A lasting bookmark on a file's last block.
    pub(crate) fn at_end(
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Option<Self>> {
        scanner
            .last()?
            .map(|span| Self::lasting(folder, file, scanner, span))
            .transpose()
    }

    /// A lasting bookmark for a reader that has passed every block up to `span`.
    pub(crate) fn reached(
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        span: Span,
        passage: Passage,
    ) -> Result<Self> {
        Ok(Self::near(scanner, span)?.having_passed(folder, file, scanner, passage, true))
    }

    /// Adds to what its reader has passed. `is_complete` if that is now all before the bookmark.
    pub(crate) fn having_passed(
        mut self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
        Passage {
            formers,
            mut ids,
            latest,
        }: Passage,
        is_complete: bool,
    ) -> Self {
        let Some(mut trail) = self.trail.take() else {
            return self;
        };
        let former_ids = formers.iter().flat_map(|former| {
            let near = former.ids().iter().take(TRAIL_BLOCKS).copied();
            [former.id.digest()].into_iter().chain(near)
        });
        for id in former_ids.chain(ids.iter().take(TRAIL_BLOCKS).copied()) {
            if !trail.ids.contains(&id) && trail.ids.len() <= 3 * TRAIL_BLOCKS {
                trail.ids.push(id);
            }
        }
        let mut is_away = |former: &Self| {
            former.is_in_place(scanner) != Ok(true) && matches!(scanner.find(&former.id), Ok(None))
        };
        trail.is_wary |= formers
            .iter()
            .any(|former| former.is_wary() || is_away(former));
        let earlier = formers
            .iter()
            .filter_map(|former| former.trail.as_ref()?.latest)
            .max();
        trail = trail.with_time(latest.max(earlier));
        if !trail.is_whole() {
            let mut join = |log: ArrivalLog| {
                let mut known = Vec::new();
                for former in &formers {
                    match former.passed().filter(|passed| log.owns(passed)) {
                        Some(passed) => known.push(passed.clone()),
                        None if former.is_whole() => {
                            ids.extend(former.ids().iter().chain([&former.id.digest()]));
                        }
                        None => known.push(log.up_to(former.id.digest())?),
                    }
                }
                log.join(&Vec::from_iter(&known), std::mem::take(&mut ids))
            };
            // With no log, the older record stands. After a merge it repeats messages, and hides none.
            let older = || formers.iter().rev().find_map(Self::passed).cloned();
            trail.passed = ArrivalLog::of(folder, file, scanner)
                .and_then(&mut join)
                .ok()
                .or_else(older);
        }
        if let Some(passed) = trail.passed.as_mut().filter(|_| !is_complete) {
            passed.edition = None;
        }
        Self {
            trail: Some(trail),
            ..self
        }
    }

    fn ids(&self) -> &[u64] {
        self.trail.as_ref().map_or(&[], |trail| &trail.ids)
    }

    fn passed(&self) -> Option<&Passed> {
        self.trail.as_ref()?.passed.as_ref()
    }

    fn is_wary(&self) -> bool {
        self.trail.as_ref().is_some_and(|trail| trail.is_wary)
    }

    fn is_whole(&self) -> bool {
        self.trail.as_ref().is_some_and(Trail::is_whole)
    }

    /// The hashes of all that its reader has passed, sorted. `None` if they are not known.
    fn all_ids(&self, folder: &Folder, file: &FileName) -> Option<Vec<u64>> {
        let mut ids = if self.is_whole() {
            Vec::new()
        } else {
            self.passed()?.ids(folder, file)?
        };
        ids.extend(self.ids().iter().chain([&self.id.digest()]));
        ids.sort();
        Some(ids)
    }

    /// Whether its block is where it was, in the same file. Then nothing has been put in before it.
    pub(crate) fn is_in_place(&self, scanner: &mut Scanner) -> Result<bool> {
        let file = self.trail.as_ref().and_then(|trail| trail.file);
        Ok(file.is_none_or(|file| file == scanner.identity())
            && scanner
                .at(self.offset)?
                .is_some_and(|span| span.id == self.id))
    }

    /// Whether a block after `from` has a time at which its reader could have passed it.
    fn has_older_after(&self, scanner: &mut Scanner, mut from: u64) -> Result<bool> {
        let latest = self.trail.as_ref().and_then(|trail| trail.latest);
        let now = Timestamp::now();
        while let Some(span) = scanner.next(from)? {
            let at = scanner.message(&span)?.at;
            if at <= latest || at > Some(now) {
                return Ok(true);
            }
            from = span.end;
        }
        Ok(false)
    }

    /// What its reader has passed. Blocks may have been put in before it, or moved behind it.
    pub(crate) fn extent(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Extent> {
        let mut extent = Extent {
            past: self.past(folder, file, scanner)?,
            inserted: Vec::new(),
        };
        let is_unchanged = |scanner: &mut Scanner, passed| {
            ArrivalLog::of(folder, file, scanner).is_ok_and(|log| log.is_unchanged_for(passed))
        };
        let is_whole_before =
            self.is_in_place(scanner)? || self.passed().is_some_and(|it| is_unchanged(scanner, it));
        if is_whole_before && !(self.is_wary() && self.has_older_after(scanner, extent.past)?) {
            return Ok(extent);
        }
        let Some(ids) = self.all_ids(folder, file) else {
            return Ok(extent);
        };
        let mut from = 0;
        while let Some(span) = scanner.next(from)? {
            from = span.end;
            match ids.binary_search(&span.id.digest()) {
                Ok(_) => extent.past = extent.past.max(span.end),
                Err(_) => extent.inserted.push(span),
            }
        }
        extent.inserted.retain(|span| span.start < extent.past);
        Ok(extent)
    }

    /// The offset just past all that came up to the bookmark.
    pub(crate) fn past(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<u64> {
        if let Some(span) = scanner.at(self.offset)?.filter(|span| span.id == self.id) {
            return Ok(span.end);
        }
        if let Some(span) = scanner.find(&self.id)? {
            return Ok(span.end);
        }
        // The block is deleted, or the file is an older version, or an editor is amid a save.
        let arrived = self
            .all_ids(folder, file)
            .or_else(|| seen::up_to(folder, file, &self.id));
        let trail = self.ids();
        let came_before = |span: &Span| {
            let id = span.id.digest();
            trail.contains(&id)
                || arrived
                    .as_ref()
                    .is_some_and(|ids| ids.binary_search(&id).is_ok())
        };
        let known = scanner.last_where(came_before)?;
        // Between a former bookmark and the trail's own blocks, there are some that it does not know.
        let is_near = |span: &Span| {
            trail
                .iter()
                .take(TRAIL_BLOCKS)
                .any(|id| *id == span.id.digest())
        };

        let is_exact = arrived.is_some() || known.as_ref().is_some_and(is_near);
        let from = known.map_or(0, |span| span.end);
        if is_exact {
            Ok(from)
        } else {
            self.past_older(scanner, from)
        }
    }

    /// With no known block left, only times can tell. In doubt, a block is shown again.
    fn past_older(&self, scanner: &mut Scanner, mut from: u64) -> Result<u64> {
        while let Some(span) = scanner.next(from)? {
            let is_older = match &self.trail {
                Some(Trail { latest, .. }) => {
                    let at = scanner.message(&span)?.at;
                    at < *latest || (at == *latest && span.start < self.offset)
                }
                None => span.id.stamp() < self.id.stamp(),
            };
            if !is_older {
                break;
            }
            from = span.end;
        }
        Ok(from)
    }
}
