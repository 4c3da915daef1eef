//! Indexes the trigrams of messages, and finds the parts of files that a search must read.
//!
//! A trigram is three characters in a row. A chunk can hold a text only if it has all the text's
//! trigrams, so the other chunks are skipped. The search itself still reads the chunks that remain.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use jiff::Timestamp;
use regex::bytes::Regex;
use rusqlite::{Row, params};

use super::checked::{CheckedIndex, Need, TimeBudget};
use super::chunks::content_hash;
use super::database::Index;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::{ChannelName, FileName};
use crate::store::channel::folder::Folder;
use crate::store::log::scanner::Scanner;

const CHUNKS_AT_ONCE: usize = 512;

/// A query has at most this many trigrams, spread evenly over its text. More would hardly narrow
/// the search further.
const MAX_TRIGRAMS: usize = 24;

/// What is known of every message that a search matches. A store may skip those that do not fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct SearchHints<'a> {
    /// The body holds this text, whatever its case.
    pub text: Option<&'a str>,
    /// The stored bytes match this.
    pub prefilter: Option<&'a Regex>,
    /// The message is not known to be older than this.
    pub since: Option<Timestamp>,
}

impl SearchHints<'_> {
    /// Returns what a search with these hints needs of the index, or `None` if that cannot help.
    pub(crate) fn need(self) -> Option<Need> {
        if self.text.and_then(trigram_query).is_some() {
            Some(Need::Text)
        } else if self.since.is_some() {
            Some(Need::AllFiles)
        } else {
            None
        }
    }
}

/// The parts of a file that may have a match, in order, for as long as it has this signature.
#[derive(Clone, Debug, Default)]
pub struct CandidateRanges {
    pub signature: i64,
    pub ranges: Vec<Range<u64>>,
}

impl CandidateRanges {
    fn new(signature: i64) -> Self {
        Self {
            signature,
            ranges: Vec::new(),
        }
    }

    /// Neighbours are joined as they come, so a search that hits everything stays small.
    fn add(&mut self, range: Range<u64>) {
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    fn sort(&mut self) {
        let mut ranges = std::mem::take(&mut self.ranges);
        ranges.sort_unstable_by_key(|range| range.start);
        for range in ranges {
            self.add(range);
        }
    }
}

/// The files of one channel that may have a match. A file maps to `None` if the index is stale for
/// it, so that all of it must be searched.
type CandidateFiles = BTreeMap<FileName, Option<CandidateRanges>>;

/// Maps letters that differ only in case to one letter. SQLite's own folding knows fewer such
/// letters than a search does.
fn fold_case(letter: char) -> char {
    match letter {
        '\0' => ' ',
        _ if letter.is_ascii() => letter.to_ascii_uppercase(),
        _ => letter
            .to_lowercase()
            .flat_map(char::to_uppercase)
            .next()
            .unwrap_or(letter),
    }
}

/// Builds a full-text query for the trigrams of `text`. Returns `None` if it is too short to have
/// any.
fn trigram_query(text: &str) -> Option<String> {
    let letters: Vec<char> = text.chars().map(fold_case).collect();
    let step = letters.len().div_ceil(MAX_TRIGRAMS).max(1);
    let trigrams: BTreeSet<String> = letters.windows(3).step_by(step).map(quote).collect();
    if trigrams.is_empty() {
        return None;
    }
    let terms: Vec<String> = trigrams.into_iter().collect();
    Some(terms.join(" "))
}

fn quote(trigram: &[char]) -> String {
    let text: String = trigram.iter().collect();
    format!("\"{}\"", text.replace('"', "\"\""))
}

/// A chunk whose text has yet to be indexed.
struct UnindexedChunk {
    id: i64,
    channel: ChannelName,
    file: FileName,
    range: Range<u64>,
    hash: i64,
}

impl TryFrom<&Row<'_>> for UnindexedChunk {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            channel: row.get(1)?,
            file: row.get(2)?,
            range: row.get(3)?..row.get(4)?,
            hash: row.get(5)?,
        })
    }
}

impl UnindexedChunk {
    fn is_in_same_file(&self, other: &Self) -> bool {
        self.channel == other.channel && self.file == other.file
    }

    fn open_file(&self, home: &Home) -> Option<Scanner> {
        let folder = Folder::find(home, &self.channel).ok()??;
        folder.read(&self.file).ok()?
    }
}

/// A chunk that may have a match.
struct CandidateChunk {
    channel: ChannelName,
    file: FileName,
    file_signature: i64,
    range: Range<u64>,
}

impl TryFrom<&Row<'_>> for CandidateChunk {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            channel: row.get(0)?,
            file: row.get(1)?,
            file_signature: row.get(2)?,
            range: row.get(3)?..row.get(4)?,
        })
    }
}

/// Builds a query for [`CandidateChunk`]s. Its first parameter is the earliest second that is
/// wanted.
fn select_candidates(source: &str, condition: &str) -> String {
    format!(
        "SELECT channel, name, signature, start, end FROM {source} CROSS JOIN files f ON f.id = c.file
         WHERE latest >= ? AND {condition}"
    )
}

impl Index {
    /// Indexes the text of some chunks after the chunk `after`. Returns the id of the last of them,
    /// or `None` if there were none.
    pub(super) fn add_text(&self, home: &Home, after: i64) -> Result<Option<i64>> {
        // Mostly there is nothing to do, and finding that out needs no write lock.
        let sql = "SELECT 1 FROM chunks WHERE NOT has_text AND id > ?";
        if !self.exists(sql, [after])? {
            return Ok(None);
        }

        self.prepare_to_write()?;
        self.transaction(|| {
            let sql = "SELECT c.id, channel, name, start, end, hash FROM chunks c JOIN files f ON f.id = c.file
                       WHERE NOT has_text AND c.id > ? ORDER BY c.id LIMIT ?";
            let chunks: Vec<UnindexedChunk> = self.rows(sql, params![after, CHUNKS_AT_ONCE])?;
            for in_one_file in chunks.chunk_by(UnindexedChunk::is_in_same_file) {
                let Some(mut scanner) = in_one_file[0].open_file(home) else {
                    continue;
                };
                for chunk in in_one_file {
                    self.add_chunk_text(&mut scanner, chunk)?;
                }
            }
            Ok(chunks.last().map(|chunk| chunk.id))
        })
    }

    fn add_chunk_text(&self, scanner: &mut Scanner, chunk: &UnindexedChunk) -> Result<()> {
        let mut bodies = String::new();
        let mut from = chunk.range.start;
        while let Some(span) = scanner.next(from)?
            && span.end <= chunk.range.end
        {
            let message = scanner.message(&span)?;
            bodies.extend(message.body.chars().map(fold_case));
            bodies.push('\n');
            from = span.end;
        }

        // A chunk that has changed is left for the next refresh of its file.
        if content_hash(scanner, &chunk.range)? != chunk.hash {
            return Ok(());
        }
        let sql = "INSERT INTO text (rowid, bodies) VALUES (?, ?)";
        self.run(sql, params![chunk.id, bodies])?;
        self.run("UPDATE chunks SET has_text = 1 WHERE id = ?", [chunk.id])?;
        Ok(())
    }

    /// Indexes the missing text until the time is up. Returns whether it indexed any.
    pub(super) fn add_all_text(&self, home: &Home, budget: &TimeBudget<'_>) -> Result<bool> {
        let sql = "SELECT count(*) FROM chunks WHERE NOT has_text";
        let (total,): (usize,) = self.row(sql, [])?.unwrap_or_default();
        if total <= CHUNKS_AT_ONCE {
            // A little text is quicker to scan.
            return Ok(false);
        }

        let mut last_indexed = Some(0);
        let mut done = 0;
        while let Some(after) = last_indexed
            && budget.may_continue(done, total)
        {
            last_indexed = self.add_text(home, after)?;
            done += CHUNKS_AT_ONCE;
        }
        Ok(done > 0)
    }

    /// Visits each chunk that may fit the hints.
    fn each_candidate(
        &self,
        hints: SearchHints<'_>,
        mut visit: impl FnMut(CandidateChunk),
    ) -> Result<()> {
        let since = hints.since.map_or(i64::MIN, Timestamp::as_second);
        let Some(query) = hints.text.and_then(trigram_query) else {
            return self.each(&select_candidates("chunks c", "1"), [since], visit);
        };

        let matching = select_candidates(
            "text CROSS JOIN chunks c ON c.id = text.rowid",
            "text MATCH ?",
        );
        // A chunk whose text is not indexed may hold anything.
        let unindexed =
            select_candidates("chunks c INDEXED BY chunks_without_text", "NOT has_text");
        self.snapshot(|| {
            self.each(&matching, params![since, query], &mut visit)?;
            self.each(&unindexed, [since], &mut visit)
        })
    }
}

impl CheckedIndex {
    /// Finds the files that may fit the hints, and where. A channel that the result leaves out is
    /// to be read whole.
    pub(crate) fn narrow(&self, hints: SearchHints<'_>) -> HashMap<ChannelName, CandidateFiles> {
        // The index may be wrong about a stale file, so all of that is read.
        let mut channels: HashMap<ChannelName, CandidateFiles> = HashMap::new();
        for (channel, stale) in &self.stale {
            let files = stale.iter().map(|file| (file.clone(), None)).collect();
            channels.insert(channel.clone(), files);
        }

        let outcome = self.index.each_candidate(hints, |chunk| {
            let Some(files) = channels.get_mut(&chunk.channel) else {
                return;
            };
            let candidates = files
                .entry(chunk.file)
                .or_insert_with(|| Some(CandidateRanges::new(chunk.file_signature)));
            if let Some(candidates) = candidates {
                candidates.add(chunk.range);
            }
        });
        if outcome.is_err() {
            return HashMap::new();
        }

        for files in channels.values_mut() {
            for candidates in files.values_mut().flatten() {
                candidates.sort();
            }
        }
        channels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_joined_as_they_come_and_end_up_in_order() {
        let mut candidates = CandidateRanges::default();
        for range in [20..30, 30..40, 60..70, 0..10, 10..20] {
            candidates.add(range);
        }
        assert_eq!(candidates.ranges, [20..40, 60..70, 0..20]);
        candidates.sort();
        assert_eq!(candidates.ranges, [0..40, 60..70]);
    }

    #[test]
    fn letters_that_a_search_takes_for_the_same_are_folded_together() {
        let has_case = |c: &char| !c.to_lowercase().eq([*c]) || !c.to_uppercase().eq([*c]);
        let letters: String = ('\0'..=char::MAX).filter(has_case).collect();
        for letter in letters.chars() {
            let pattern = regex::Regex::new(&format!("(?i){letter}")).unwrap();
            for other in pattern.find_iter(&letters) {
                let folded = other.as_str().chars().map(fold_case).next();
                assert_eq!(folded, Some(fold_case(letter)), "{letter}");
            }
        }
    }
}
