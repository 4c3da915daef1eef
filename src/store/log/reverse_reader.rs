//! Reads a conversation backwards, and parses only the blocks that may match a search.
//!
//! Two things let it skip blocks. A prefilter is a pattern that the raw bytes of every wanted block
//! match. Candidates are the ranges of the file in which the index says that a match may be.

use std::ops::Range;

use regex::bytes::Regex;

use super::bookmark::Bookmark;
use super::reading::EntryReader;
use super::scanner::Scanner;
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{Conversation, Entry};
use crate::store::channel::folder::Folder;
use crate::store::index::CandidateRanges;

/// How much of the file is tested against the prefilter at once.
const STEP_BYTES: u64 = 96 * 1024;

/// No match of a prefilter may be longer than this, since the steps overlap by only this much.
pub const MAX_MATCH_BYTES: u64 = 1024;

/// Reads one conversation, newest first.
pub struct ReverseReader {
    scanner: Scanner,
    entries: EntryReader<Folder>,
    /// The only parts of the file that can have a match, if the index knows them.
    candidates: Option<Vec<Range<u64>>>,
    /// What is left of the range whose blocks are being read. All after it has been dealt with.
    remaining: Range<u64>,
    last_returned: Option<Bookmark>,
}

impl ReverseReader {
    /// Opens a reader whose first block is the one at `start`, or else the file's last. Returns
    /// `None` if there is no such file.
    pub fn open(
        folder: Folder,
        conversation: &Conversation,
        candidates: Option<&CandidateRanges>,
        start: Option<&Bookmark>,
    ) -> Result<Option<Self>> {
        let file = &conversation.file;
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(None);
        };
        let end = match start {
            Some(bookmark) => bookmark.past(&folder, file, &mut scanner)?,
            None => scanner.end(),
        };

        // The ranges are wrong if the file has changed since the index was asked.
        let signature = Signature::of_file(scanner.file()).map(|signature| signature.hash);
        let candidates = candidates.filter(|candidates| Some(candidates.signature) == signature);
        Ok(Some(Self {
            candidates: candidates.map(|candidates| candidates.ranges.clone()),
            scanner,
            entries: EntryReader::new(folder, file),
            remaining: end..end,
            last_returned: None,
        }))
    }

    /// Returns the next older message whose bytes match `prefilter`, if there is a prefilter.
    pub fn next(&mut self, prefilter: Option<&Regex>) -> Result<Option<Entry>> {
        loop {
            if self.remaining.is_empty() {
                let Some(range) = self.previous_range(prefilter)? else {
                    return Ok(None);
                };
                self.remaining = range;
            }
            let Some(span) = self.scanner.previous(self.remaining.end)? else {
                return Ok(None);
            };
            self.remaining.end = span.start;

            let bytes = self.scanner.block_bytes(&span)?;
            if prefilter.is_none_or(|prefilter| prefilter.is_match(bytes)) {
                let entry = self.entries.read(&mut self.scanner, &span)?;
                self.last_returned = Some(span.into());
                return Ok(Some(entry));
            }
        }
    }

    /// Returns the bookmark at which a new reader would return the last entry again.
    pub fn last_returned(&self) -> Option<&Bookmark> {
        self.last_returned.as_ref()
    }

    /// Finds the next older range that may have a match.
    fn previous_range(&mut self, prefilter: Option<&Regex>) -> Result<Option<Range<u64>>> {
        let before = self.remaining.end;
        if let Some(candidates) = &self.candidates {
            let earlier_count = candidates.partition_point(|range| range.start < before);
            let last = candidates[..earlier_count].last();
            return Ok(last.map(|range| range.start..range.end.min(before)));
        }
        match prefilter {
            Some(prefilter) => last_matching_range(&mut self.scanner, prefilter, before),
            None => Ok(Some(0..before)),
        }
    }
}

/// Finds the last range before `before` that has a match. The range ends where a block starts, or
/// at `before`.
fn last_matching_range(
    scanner: &mut Scanner,
    prefilter: &Regex,
    before: u64,
) -> Result<Option<Range<u64>>> {
    let mut step_end = before;
    while step_end > 0 {
        let start = step_end.saturating_sub(STEP_BYTES);
        let overlap_end = before.min(step_end + MAX_MATCH_BYTES);
        if prefilter.is_match(scanner.exact_bytes(start..overlap_end)?) {
            let end = scanner.header_or_end(overlap_end..before)?;
            return Ok(Some(start..end));
        }
        step_end = start;
    }
    Ok(None)
}
