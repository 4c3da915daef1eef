//! Merges the matches of a search in many conversation files, newest first.

use std::collections::{BinaryHeap, VecDeque};

use jiff::Timestamp;
use regex::bytes::Regex;

use super::bookmark::Bookmark;
use super::reverse_reader::ReverseReader;
use crate::Result;
use crate::protocol::{Conversation, Entry};
use crate::store::channel::disk::Disk;
use crate::store::index::CandidateRanges;

/// Only this many files stay open, since there can be thousands. Others are reopened as needed.
const MAX_OPEN_FILES: usize = 8;

/// A conversation that is searched.
pub struct SearchedFile {
    conversation: Conversation,
    candidates: Option<CandidateRanges>,
    /// Where the file's next match is, so that the search can go on after the file was closed.
    next_match: Option<Bookmark>,
}

impl SearchedFile {
    /// A conversation that is searched from end to start, with no help from the index.
    pub fn whole(conversation: Conversation) -> Self {
        Self::new(conversation, None)
    }

    /// With no `candidates`, the whole file is searched.
    pub fn new(conversation: Conversation, candidates: Option<CandidateRanges>) -> Self {
        Self {
            conversation,
            candidates,
            next_match: None,
        }
    }
}

/// A file's next match, and the reader that goes on from there.
struct PendingMatch {
    file_index: usize,
    reader: ReverseReader,
    entry: Entry,
}

/// Iterates over matches, newest first: by position within a file, and by time between files. A
/// file that cannot be read is reported and left out.
///
/// `prefilter` is a cheap test of a block's raw bytes. Only blocks that pass it are parsed and
/// given to `is_match`.
pub struct MergedMatches<'a> {
    disk: &'a Disk,
    prefilter: Option<&'a Regex>,
    is_match: &'a dyn Fn(&Entry) -> bool,
    files: Vec<SearchedFile>,
    /// The time of each file's next match, and the file's index. Threads come later in `files`, so
    /// they win a tie with their parents.
    queue: BinaryHeap<(Option<Timestamp>, usize)>,
    /// The files that are open, with the one that was used last in front.
    open: VecDeque<PendingMatch>,
}

impl<'a> MergedMatches<'a> {
    pub fn new(
        disk: &'a Disk,
        files: Vec<SearchedFile>,
        prefilter: Option<&'a Regex>,
        is_match: &'a dyn Fn(&Entry) -> bool,
    ) -> Self {
        let mut matches = Self {
            disk,
            prefilter,
            is_match,
            files,
            queue: BinaryHeap::new(),
            open: VecDeque::new(),
        };
        for file_index in 0..matches.files.len() {
            if let Some(first) = matches.open_at_next_match(file_index) {
                matches.enqueue(first);
            }
        }
        matches
    }

    fn open_reader(&self, file: &SearchedFile) -> Result<Option<ReverseReader>> {
        ReverseReader::open(
            self.disk.open(&file.conversation.channel)?,
            &file.conversation,
            file.candidates.as_ref(),
            file.next_match.as_ref(),
        )
    }

    fn open_at_next_match(&self, file_index: usize) -> Option<PendingMatch> {
        let opened = self.open_reader(&self.files[file_index]);
        let reader = self.disk.home().or_report(opened)??;
        self.read_to_match(file_index, reader)
    }

    fn read_to_match(&self, file_index: usize, mut reader: ReverseReader) -> Option<PendingMatch> {
        loop {
            let entry = self.disk.home().or_report(reader.next(self.prefilter))??;
            if (self.is_match)(&entry) {
                return Some(PendingMatch {
                    file_index,
                    reader,
                    entry,
                });
            }
        }
    }

    /// Queues a file's next match, and closes the least recently used file if too many are open.
    fn enqueue(&mut self, pending: PendingMatch) {
        self.files[pending.file_index].next_match = pending.reader.last_returned().cloned();
        self.queue
            .push((pending.entry.message.at, pending.file_index));
        self.open.truncate(MAX_OPEN_FILES - 1);
        self.open.push_front(pending);
    }

    /// Takes a file's next match, for which it opens the file again if that was closed.
    fn take_match(&mut self, file_index: usize) -> Option<PendingMatch> {
        match self
            .open
            .iter()
            .position(|open| open.file_index == file_index)
        {
            Some(position) => self.open.remove(position),
            None => self.open_at_next_match(file_index),
        }
    }
}

impl Iterator for MergedMatches<'_> {
    type Item = Entry;

    fn next(&mut self) -> Option<Entry> {
        loop {
            let (_, file_index) = self.queue.pop()?;
            let Some(newest) = self.take_match(file_index) else {
                continue;
            };
            if let Some(following) = self.read_to_match(file_index, newest.reader) {
                self.enqueue(following);
            }
            return Some(newest.entry);
        }
    }
}
