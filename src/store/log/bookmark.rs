//! A remembered place in a conversation, and how it is found again after the file has changed.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::scanner::{Scanner, Span};
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;

/// How many of the blocks before it a reader's bookmark knows.
const TRAIL_BLOCKS: usize = 16;

/// The longest run of new blocks that is found before a bookmark.
const MAX_INSERTED: usize = 1000;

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
}

impl From<Span> for Bookmark {
    fn from(span: Span) -> Self {
        Self::bare(span.start, span.id)
    }
}

impl Bookmark {
    pub fn bare(offset: u64, id: MessageId) -> Self {
        Self { offset, id, trail: None }
    }

    /// A bookmark that outlasts its block.
    pub(crate) fn lasting(scanner: &mut Scanner, span: Span) -> Result<Self> {
        let is_last = scanner.next(span.end)?.is_none();
        let mut ids = Vec::new();
        let mut latest = if is_last { Some(Timestamp::now()) } else { scanner.message(&span)?.at };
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
        Ok(Self { trail: Some(Trail { ids, latest }), ..span.into() }.having_passed(None, None))
    }

    /// Adds what its reader has passed on the way from `former`, whose block may be away just now.
    pub(crate) fn having_passed(mut self, former: Option<&Self>, at: Option<Timestamp>) -> Self {
        if let Some(Trail { ids, latest }) = &mut self.trail {
            let older =
                former.iter().flat_map(|former| former.ids().iter().take(TRAIL_BLOCKS).copied());
            for id in former.map(|former| former.id.digest()).into_iter().chain(older) {
                if !ids.contains(&id) {
                    ids.push(id);
                }
            }
            let earlier = former.and_then(|former| former.trail.as_ref()?.latest);
            // A time in the future is wrong, and would hide what is posted until then.
            let second =
                at.max(earlier).max(*latest).map(|at| at.min(Timestamp::now()).as_second());
            *latest = second.and_then(|second| Timestamp::from_second(second).ok());
        }
        self
    }

    /// A lasting bookmark on a file's last block.
    pub(crate) fn at_end(scanner: &mut Scanner) -> Result<Option<Self>> {
        scanner.last()?.map(|span| Self::lasting(scanner, span)).transpose()
    }

    fn ids(&self) -> &[u64] {
        self.trail.as_ref().map_or(&[], |trail| &trail.ids)
    }

    /// New blocks that a merge or an editor has put among those just before the bookmark, oldest
    /// first, and then the bookmark's own. It is empty if there are none. Threads are not searched,
    /// since the index passes over one whose last block has been read.
    pub(crate) fn inserted(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Vec<Span>> {
        let has_moved = scanner.at(self.offset)?.is_none_or(|span| span.id != self.id);
        let is_searched = has_moved && self.trail.is_some() && *file == FileName::Root;
        let Some(own) = is_searched.then(|| scanner.find(&self.id)).transpose()?.flatten() else {
            return Ok(Vec::new());
        };
        let near = &self.ids()[..self.ids().len().min(TRAIL_BLOCKS)];
        let (mut before, mut found, mut sure, mut left) = (own.start, Vec::new(), 0, near.len());
        while left > 0
            && found.len() - sure < MAX_INSERTED
            && let Some(span) = scanner.previous(before)?
        {
            before = span.start;
            if near.contains(&span.id.digest()) {
                (sure, left) = (found.len(), left - 1);
            } else if !self.ids().contains(&span.id.digest()) {
                found.push(span);
            }
        }
        // Only what stands after a block of the trail is known to be new.
        found.truncate(sure);
        if let Some(arrived) = found.first().and_then(|_| seen::up_to(folder, file, &self.id)) {
            found.retain(|span| arrived.binary_search(&span.id.digest()).is_err());
        }
        found.reverse();
        if !found.is_empty() {
            found.push(own);
        }
        Ok(found)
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
        let arrived = seen::up_to(folder, file, &self.id);
        let trail = self.ids();
        let came_before = |span: &Span| {
            let id = span.id.digest();
            trail.contains(&id)
                || arrived.as_ref().is_some_and(|ids| ids.binary_search(&id).is_ok())
        };
        let known = scanner.last_where(came_before)?;
        // Between a former bookmark and the trail's own blocks, there are some that it does not know.
        let is_near =
            |span: &Span| trail.iter().take(TRAIL_BLOCKS).any(|id| *id == span.id.digest());
        let is_whole = self.trail.is_some() && trail.len() < TRAIL_BLOCKS;
        let is_exact = arrived.is_some() || is_whole || known.as_ref().is_some_and(is_near);
        let from = known.map_or(0, |span| span.end);
        if is_exact { Ok(from) } else { self.past_older(scanner, from) }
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
