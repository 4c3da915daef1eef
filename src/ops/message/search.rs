//! Finding messages by their text, author and more.

use std::collections::{BinaryHeap, VecDeque};

use jiff::civil::DateTime;
use regex::{Regex, RegexBuilder};

use crate::protocol::marks::ViewFilter;
use crate::protocol::{Author, ChannelName, Conversation, Entry, Handle, mention, time};
use crate::store::{Backwards, Bookmark, Disk, MAX_MATCH_BYTES, Store};
use crate::{Error, Result};

const MAX_QUERY_BYTES: usize = 4096;
const OPEN_FILES: usize = 8;

/// Text to find, whatever its case.
#[derive(Clone, Debug)]
pub struct Pattern {
    pub regex: Regex,
    /// Matches the stored bytes of every message that `regex` matches.
    pub(crate) sieve: Option<regex::bytes::Regex>,
}

impl Pattern {
    pub fn regex(query: &str) -> Result<Self> {
        let built = RegexBuilder::new(query).case_insensitive(true).multi_line(true).build();
        let invalid = |cause: regex::Error| {
            let cause = cause.to_string();
            Error::usage(format!(
                "the pattern is invalid: {}",
                cause.lines().last().unwrap_or_default()
            ))
        };
        Ok(Self { regex: built.map_err(invalid)?, sieve: None })
    }

    pub fn literal(query: &str) -> Result<Self> {
        if query.len() > MAX_QUERY_BYTES {
            return Err(Error::usage("the query is over 4 KiB"));
        }
        // Line ends and invalid bytes are stored otherwise than they are read.
        let piece =
            query.split(['\n', '\u{fffd}']).max_by_key(|piece| piece.len()).unwrap_or_default();
        let piece: String = piece.chars().take(MAX_MATCH_BYTES as usize / 4).collect();
        let sieve =
            regex::bytes::RegexBuilder::new(&regex::escape(&piece)).case_insensitive(true).build();
        Ok(Self { sieve: sieve.ok(), ..Self::regex(&regex::escape(query))? })
    }
}

/// All of these must hold.
#[derive(Clone, Debug, Default)]
pub struct Criteria {
    pub text: Option<Pattern>,
    pub author: Option<Handle>,
    pub mentions: Option<Handle>,
    pub has_thread: bool,
    pub since: Option<DateTime>,
}

impl Criteria {
    /// `me` is whoever is reading.
    pub fn of_view(filter: &ViewFilter, me: Handle) -> Result<Self> {
        Ok(Self {
            text: filter.text.as_deref().map(Pattern::literal).transpose()?,
            author: filter
                .author
                .as_ref()
                .map(Author::as_str)
                .filter(|name| !name.is_empty())
                .map(str::parse)
                .transpose()?,
            mentions: filter.mentions_me.then_some(me),
            has_thread: filter.has_thread,
            since: None,
        })
    }

    pub fn admits(&self, Entry { message, replies, .. }: &Entry) -> bool {
        self.text.as_ref().is_none_or(|text| text.regex.is_match(&message.body))
            && self.author.as_ref().is_none_or(|author| message.author.is(author))
            && self.mentions.as_ref().is_none_or(|handle| mention::names(&message.body, handle))
            && (!self.has_thread || *replies > 0)
            && self.since.is_none_or(|since| !time::is_before(&message.timestamp, since))
    }
}

/// A conversation with matches left. It may be closed meanwhile, since there can be thousands.
struct SearchedFile {
    conversation: Conversation,
    place: Option<Bookmark>,
}

/// Matches, newest first: by position within a file, and by time between files. A file that cannot be
/// read is reported and left out.
pub struct Hits<'a> {
    disk: &'a Disk,
    criteria: &'a Criteria,
    sources: Vec<SearchedFile>,
    /// The time of each source's next match. Threads come later, and so win a tie with their parents.
    heads: BinaryHeap<(String, usize)>,
    /// The sources that were used last, each with its next match.
    open: VecDeque<(usize, Backwards, Entry)>,
}

impl Hits<'_> {
    fn next_match(&self, mut reader: Backwards) -> Option<(Backwards, Entry)> {
        let sieve = self.criteria.text.as_ref().and_then(|text| text.sieve.as_ref());
        loop {
            let entry = self.disk.home().or_report(reader.next(sieve))??;
            if self.criteria.admits(&entry) {
                return Some((reader, entry));
            }
        }
    }

    fn reopen(&self, number: usize) -> Option<(Backwards, Entry)> {
        let SearchedFile { conversation, place } = &self.sources[number];
        self.next_match(
            self.disk.home().or_report(self.disk.backwards(conversation, place.as_ref()))??,
        )
    }

    fn enter(&mut self, number: usize, next: Option<(Backwards, Entry)>) {
        let Some((reader, entry)) = next else { return };
        self.sources[number].place = reader.place().cloned();
        self.heads.push((entry.message.timestamp.clone(), number));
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
            let kept =
                kept.and_then(|at| self.open.remove(at)).map(|(_, reader, entry)| (reader, entry));
            if let Some((reader, entry)) = kept.or_else(|| self.reopen(number)) {
                self.enter(number, self.next_match(reader));
                return Some(entry);
            }
        }
    }
}

pub fn search<'a>(
    disk: &'a Disk,
    channels: &[ChannelName],
    criteria: &'a Criteria,
) -> Result<Hits<'a>> {
    let (sources, heads, open) = Default::default();
    let mut hits = Hits { disk, criteria, sources, heads, open };
    for channel in channels.iter().rev() {
        for conversation in disk.conversations(channel)? {
            let number = hits.sources.len();
            hits.sources.push(SearchedFile { conversation, place: None });
            hits.enter(number, hits.reopen(number));
        }
    }
    Ok(hits)
}
