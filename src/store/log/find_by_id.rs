//! Finds a block by its id, mostly without reading the file: ids hold the time of their writing.

use std::ops::Range;

use memchr::memmem::Finder;

use super::scanner::{Scanner, Span};
use super::window::{FIRST_READ, LARGEST_READ};
use crate::Result;
use crate::protocol::MessageId;

/// A block may be this far from its place in the order of time, and still be found quickly.
const SLACK_BYTES: u64 = 64 * 1024;

impl Scanner {
    /// Finds the last block with this id, even if that takes a search of the whole file.
    pub fn find(&mut self, id: &MessageId) -> Result<Option<Span>> {
        if id.has_timestamp()
            && let Some(span) = self.find_quickly(id)?
        {
            return Ok(Some(span));
        }
        self.find_in(id, 0..self.end())
    }

    /// Searches near the file's end, and where the time in the id suggests. If the id holds no
    /// time, the whole file is searched.
    pub fn find_quickly(&mut self, id: &MessageId) -> Result<Option<Span>> {
        let tail_start = self.end().saturating_sub(SLACK_BYTES);
        if !id.has_timestamp() || tail_start == 0 {
            return self.find_in(id, 0..self.end());
        }
        if let Some(span) = self.find_in(id, tail_start..self.end())? {
            return Ok(Some(span));
        }

        // Many blocks may share the id's time, so both ends of their run are found.
        let first = self.bisect(|other| other.stamp() < id.stamp())?;
        let last = self.bisect(|other| other.stamp() <= id.stamp())?;
        let start = first.saturating_sub(SLACK_BYTES);
        let end = tail_start.min(last + SLACK_BYTES);
        self.find_in(id, start..end)
    }

    /// Finds the last block with this id that starts in `range`.
    fn find_in(&mut self, id: &MessageId, range: Range<u64>) -> Result<Option<Span>> {
        let header = format!("### {id}");
        let finder = Finder::new(&header);
        let mut to = range.end;
        let mut step = FIRST_READ;
        while to > range.start {
            let from = to.saturating_sub(step).max(range.start);
            // The extra bytes catch a header that starts before `to` and ends after it.
            let bytes = self.exact_bytes(from..to + header.len() as u64)?;
            let hits: Vec<usize> = finder.find_iter(bytes).collect();
            for hit in hits.into_iter().rev() {
                if let Some(span) = self.at(from + hit as u64)?
                    && span.id == *id
                {
                    return Ok(Some(span));
                }
            }

            to = from;
            step = LARGEST_READ.min(step * 2);
        }
        Ok(None)
    }

    /// Returns roughly the offset at which `is_before` turns false, if the file is in time order.
    fn bisect(&mut self, is_before: impl Fn(&MessageId) -> bool) -> Result<u64> {
        let mut low = 0;
        let mut high = self.end();
        while high - low > FIRST_READ {
            let middle = low.midpoint(high);
            // Load a small window first. Left to itself, the search for a header would read far
            // ahead at every step of the bisection.
            self.exact_bytes(middle..middle + FIRST_READ / 4)?;
            match self.header_in(middle..high)? {
                Some((_, id)) if is_before(&id) => low = middle,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}
