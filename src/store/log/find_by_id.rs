//! Finds a block by its id, mostly without reading the file: ids hold the time of their writing.

use std::ops::Range;

use memchr::memmem::Finder;

use super::scanner::{FIRST_READ, LARGEST_READ, Scanner, Span};
use crate::Result;
use crate::protocol::MessageId;

/// How far out of their order in time blocks may stand, and still be found at once.
const SLACK: u64 = 64 * 1024;

impl Scanner {
    /// The last block with this id that starts in `range`.
    fn find_in(&mut self, id: &MessageId, range: Range<u64>) -> Result<Option<Span>> {
        let header = format!("### {id}");
        let finder = Finder::new(&header);
        let mut to = range.end;
        let mut step = FIRST_READ;
        while to > range.start {
            let from = to.saturating_sub(step).max(range.start);
            let bytes = self.exact_bytes(from..to + header.len() as u64)?;
            let hits: Vec<usize> = finder.find_iter(bytes).collect();
            for hit in hits.into_iter().rev() {
                if let Some(span) = self.at(from + hit as u64)?.filter(|span| span.id == *id) {
                    return Ok(Some(span));
                }
            }
            (to, step) = (from, LARGEST_READ.min(step * 2));
        }
        Ok(None)
    }

    /// Returns roughly the offset at which `is_before` turns false, if the file is in time order.
    fn bisect(&mut self, is_before: impl Fn(&MessageId) -> bool) -> Result<u64> {
        let mut low = 0;
        let mut high = self.end();
        while high - low > FIRST_READ {
            let middle = low.midpoint(high);
            self.exact_bytes(middle..middle + FIRST_READ / 4)?;
            match self.header_in(middle..high)? {
                Some((_, id)) if is_before(&id) => low = middle,
                _ => high = middle,
            }
        }
        Ok(low)
    }

    /// Searches near the file's end, and where the time in the id suggests. If the id holds no
    /// time, the whole file is searched.
    pub fn find_quickly(&mut self, id: &MessageId) -> Result<Option<Span>> {
        let tail = if id.tells_time() {
            self.end().saturating_sub(SLACK)
        } else {
            0
        };
        let recent = self.find_in(id, tail..self.end())?;
        if recent.is_some() || tail == 0 {
            return Ok(recent);
        }
        let first = self.bisect(|other| other.stamp() < id.stamp())?;
        let last = self.bisect(|other| other.stamp() <= id.stamp())?;
        self.find_in(id, first.saturating_sub(SLACK)..tail.min(last + SLACK))
    }

    pub fn find(&mut self, id: &MessageId) -> Result<Option<Span>> {
        match self.find_quickly(id)? {
            None if id.tells_time() => self.find_in(id, 0..self.end()),
            found => Ok(found),
        }
    }
}
