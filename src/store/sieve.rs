//! Reads a conversation backwards, parsing only the blocks whose bytes match a pattern.

use regex::bytes::Regex;

use super::Disk;
use super::reading::Entries;
use super::scan::Scanner;
use crate::Result;
use crate::protocol::{Conversation, Entry};

const WINDOW: u64 = 96 * 1024;

/// No match of a sieve may be longer than this.
pub const MAX_MATCH_BYTES: u64 = 1024;

/// The last stretch before `before` that has a match: where it starts, and a block's start after it.
fn last_stretch(scanner: &mut Scanner, sieve: &Regex, before: u64) -> Result<Option<(u64, u64)>> {
    let mut to = before;
    while to > 0 {
        let (from, end) = (to.saturating_sub(WINDOW), before.min(to + MAX_MATCH_BYTES));
        if sieve.is_match(scanner.exact_bytes(from..end)?) {
            return Ok(Some((from, scanner.header_in(end..before)?.map_or(before, |(at, _)| at))));
        }
        to = from;
    }
    Ok(None)
}

impl Disk {
    /// Newest first. With no sieve, every message.
    pub fn read_backwards(
        &self,
        Conversation { channel, file }: &Conversation,
        sieve: Option<&Regex>,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<()> {
        let folder = self.open(channel)?;
        let Some(mut scanner) = folder.read(file)? else { return Ok(()) };
        let (mut entries, mut before) = (Entries::new(&folder, file), scanner.end());
        while before > 0 {
            let stretch = sieve
                .map_or(Ok(Some((0, before))), |sieve| last_stretch(&mut scanner, sieve, before))?;
            let Some((from, end)) = stretch else { break };
            before = end;
            while before > from {
                let Some(span) = scanner.previous(before)? else { return Ok(()) };
                before = span.start;
                let bytes = scanner.block_bytes(&span)?;
                if sieve.is_none_or(|sieve| sieve.is_match(bytes)) {
                    visit(entries.at(&mut scanner, &span)?);
                }
            }
        }
        Ok(())
    }
}
