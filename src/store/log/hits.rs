//! Merges the matches of many conversation files, newest first.

use jiff::Timestamp;
use std::collections::{BinaryHeap, VecDeque};

use regex::bytes::Regex;

use super::bookmark::Bookmark;
use super::reverse_reader::Backwards;
use crate::protocol::{Conversation, Entry};
use crate::store::channel::disk::Disk;
use crate::store::index::Stretches;

const OPEN_FILES: usize = 8;

/// A conversation with matches left. It may be closed meanwhile, since there can be thousands.
struct SearchedFile {
    conversation: Conversation,
    stretches: Option<Stretches>,
    place: Option<Bookmark>,
}

/// Iterates over matches, newest first: by position within a file, and by time between files. A
/// file that cannot be read is reported and left out.
pub struct Hits<'a> {
    disk: &'a Disk,
    sieve: Option<&'a Regex>,
    admits: &'a dyn Fn(&Entry) -> bool,
    sources: Vec<SearchedFile>,
    /// The time of each file's next match. Threads come later, so they win a tie with their
    /// parents.
    heads: BinaryHeap<(Option<Timestamp>, usize)>,
    /// The sources that were used last, each with its next match.
    open: VecDeque<(usize, Backwards, Entry)>,
}

impl Hits<'_> {
    fn next_match(&self, mut reader: Backwards) -> Option<(Backwards, Entry)> {
        loop {
            let entry = self.disk.home().or_report(reader.next(self.sieve))??;
            if (self.admits)(&entry) {
                return Some((reader, entry));
            }
        }
    }

    fn reopen(&self, number: usize) -> Option<(Backwards, Entry)> {
        let SearchedFile {
            conversation,
            stretches,
            place,
        } = &self.sources[number];
        self.next_match(self.disk.home().or_report(self.disk.backwards(
            conversation,
            stretches.as_ref(),
            place.as_ref(),
        ))??)
    }

    fn enter(&mut self, number: usize, next: Option<(Backwards, Entry)>) {
        let Some((reader, entry)) = next else { return };
        self.sources[number].place = reader.place().cloned();
        self.heads.push((entry.message.at, number));
        self.open.truncate(OPEN_FILES - 1);
        self.open.push_front((number, reader, entry));
    }
}

impl Iterator for Hits<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            let (_, number) = self.heads.pop()?;
            let kept = self.open.iter().position(|(open, ..)| *open == number);
            let kept = kept
                .and_then(|at| self.open.remove(at))
                .map(|(_, reader, entry)| (reader, entry));
            if let Some((reader, entry)) = kept.or_else(|| self.reopen(number)) {
                self.enter(number, self.next_match(reader));
                return Some(entry);
            }
        }
    }
}

impl<'a> Hits<'a> {
    pub fn new(
        disk: &'a Disk,
        conversations: Vec<(Conversation, Option<Stretches>)>,
        sieve: Option<&'a Regex>,
        admits: &'a dyn Fn(&Entry) -> bool,
    ) -> Self {
        let (sources, heads, open) = Default::default();
        let mut hits = Self {
            disk,
            sieve,
            admits,
            sources,
            heads,
            open,
        };
        for (number, (conversation, stretches)) in conversations.into_iter().enumerate() {
            hits.sources.push(SearchedFile {
                conversation,
                stretches,
                place: None,
            });
            hits.enter(number, hits.reopen(number));
        }
        hits
    }
}
