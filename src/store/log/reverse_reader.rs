//! Reads a conversation backwards, parsing only the blocks whose bytes match a pattern.

use std::ops::Range;

use regex::bytes::Regex;

use super::bookmark::Bookmark;
use super::reading::Entries;
use super::scanner::Scanner;
use crate::Result;
use crate::fs::signature::Signature;
use crate::protocol::{Conversation, Entry};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::store::index::Stretches;

const WINDOW: u64 = 96 * 1024;

/// No match of a sieve may be longer than this.
pub const MAX_MATCH_BYTES: u64 = 1024;

/// Finds the last range before `before` that has a match. Returns its start, and the start of a
/// block after it.
fn last_stretch(scanner: &mut Scanner, sieve: &Regex, before: u64) -> Result<Option<(u64, u64)>> {
    let mut to = before;
    while to > 0 {
        let from = to.saturating_sub(WINDOW);
        let end = before.min(to + MAX_MATCH_BYTES);
        if sieve.is_match(scanner.exact_bytes(from..end)?) {
            return Ok(Some((
                from,
                scanner.header_in(end..before)?.map_or(before, |(at, _)| at),
            )));
        }
        to = from;
    }
    Ok(None)
}

/// One conversation, newest first.
pub struct Backwards {
    scanner: Scanner,
    entries: Entries<Folder>,
    /// The only parts of the file that are worth reading, if the index has told of them.
    ranges: Option<Vec<Range<u64>>>,
    /// What is left of the stretch that has a match.
    stretch: Range<u64>,
    /// The bookmark of the entry that was returned last.
    place: Option<Bookmark>,
}

impl Backwards {
    /// Returns the next older message that matches `sieve`, or any message if there is no sieve.
    pub fn next(&mut self, sieve: Option<&Regex>) -> Result<Option<Entry>> {
        let Self {
            scanner,
            entries,
            ranges,
            stretch,
            place,
        } = self;
        loop {
            if stretch.is_empty() {
                let found = match (&*ranges, sieve) {
                    (Some(ranges), _) => {
                        let earlier =
                            &ranges[..ranges.partition_point(|it| it.start < stretch.end)];
                        earlier
                            .last()
                            .map(|range| (range.start, range.end.min(stretch.end)))
                    }
                    (None, Some(sieve)) => last_stretch(scanner, sieve, stretch.end)?,
                    (None, None) => Some((0, stretch.end)),
                };
                let Some((from, end)) = found else {
                    return Ok(None);
                };
                *stretch = from..end;
            }
            let Some(span) = scanner.previous(stretch.end)? else {
                return Ok(None);
            };
            stretch.end = span.start;
            let bytes = scanner.block_bytes(&span)?;
            if sieve.is_none_or(|sieve| sieve.is_match(bytes)) {
                let entry = entries.at(scanner, &span)?;
                *place = Some(span.into());
                return Ok(Some(entry));
            }
        }
    }

    /// Returns the bookmark at which a new reader would return the last entry again.
    pub fn place(&self) -> Option<&Bookmark> {
        self.place.as_ref()
    }
}

impl Disk {
    /// Opens a reader at the end, or at the block at `place`. Returns `None` if there is no such
    /// file.
    pub fn backwards(
        &self,
        Conversation { channel, file }: &Conversation,
        stretches: Option<&Stretches>,
        place: Option<&Bookmark>,
    ) -> Result<Option<Backwards>> {
        let folder = self.open(channel)?;
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(None);
        };
        let end = match place {
            Some(place) => place.past(&folder, file, &mut scanner)?,
            None => scanner.end(),
        };
        let signature = Signature::of_file(scanner.file()).map(|it| it.hash);
        Ok(Some(Backwards {
            ranges: stretches
                .filter(|it| Some(it.signature) == signature)
                .map(|it| it.ranges.clone()),
            scanner,
            entries: Entries::new(folder, file),
            stretch: end..end,
            place: None,
        }))
    }
}
