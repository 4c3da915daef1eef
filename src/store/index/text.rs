//! Which stretches of which files may hold a text.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use jiff::Timestamp;
use regex::bytes::Regex;
use rusqlite::params;

use super::checked::{Checked, Effort, Need};
use super::database::Index;
use super::outline::hash;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::{ChannelName, FileName};
use crate::store::channel::folder::Folder;

const CHUNKS_AT_ONCE: usize = 512;

/// More trigrams than this narrow a search no further.
const MAX_TRIGRAMS: usize = 24;

/// What is known of every message that a search admits. A store may skip those that do not fit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Clues<'a> {
    /// The body holds this text, whatever its case.
    pub text: Option<&'a str>,
    /// The stored bytes match this.
    pub sieve: Option<&'a Regex>,
    /// It is not known to be older than this.
    pub since: Option<Timestamp>,
}

impl Clues<'_> {
    /// What they need of the index. `None` if it cannot help.
    pub(crate) fn need(self) -> Option<Need> {
        self.text
            .and_then(query)
            .map(|_| Need::Text)
            .or(self.since.map(|_| Need::Outline))
    }
}

/// The parts of a file that are worth reading, in order, for as long as it has this signature.
#[derive(Clone, Debug, Default)]
pub struct Stretches {
    pub signature: i64,
    pub ranges: Vec<Range<u64>>,
}

impl Stretches {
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
        ranges.into_iter().for_each(|range| self.add(range));
    }
}

/// Maps letters that differ only in case to one letter. SQLite's own folding knows fewer than a search.
fn fold(letter: char) -> char {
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

/// A query for the chunks that have the trigrams of `text`. `None` if it has none.
fn query(text: &str) -> Option<String> {
    let letters: Vec<char> = text.chars().map(fold).collect();
    let step = letters.len().div_ceil(MAX_TRIGRAMS).max(1);
    let quote =
        |trigram: &[char]| format!("\"{}\"", String::from_iter(trigram).replace('"', "\"\""));
    let trigrams: BTreeSet<String> = letters.windows(3).step_by(step).map(quote).collect();
    (!trigrams.is_empty()).then(|| Vec::from_iter(trigrams).join(" "))
}

/// A chunk's file, that file's signature, and the chunk's start and end.
type Located = (ChannelName, FileName, i64, u64, u64);

impl Index {
    /// Indexes the text of some chunks after `after`, and returns the last of them.
    pub(super) fn add_text(&self, home: &Home, after: i64) -> Result<Option<i64>> {
        let sql = "SELECT c.id, channel, name, start, end, hash FROM chunks c JOIN files f ON f.id = c.file
                   WHERE NOT has_text AND c.id > ? ORDER BY c.id LIMIT ?";
        if !self.exists(
            "SELECT 1 FROM chunks WHERE NOT has_text AND id > ?",
            [after],
        )? {
            return Ok(None);
        }
        self.prepare_to_write()?;
        self.transaction(|| {
            let chunks: Vec<(i64, ChannelName, FileName, u64, u64, i64)> =
                self.rows(sql, params![after, CHUNKS_AT_ONCE])?;
            for run in chunks.chunk_by(|a, b| (&a.1, &a.2) == (&b.1, &b.2)) {
                let (_, channel, file, ..) = &run[0];
                let folder = Folder::find(home, channel).ok().flatten();
                let Some(Ok(Some(mut scanner))) = folder.map(|it| it.read(file)) else {
                    continue;
                };
                for &(chunk, _, _, start, end, known) in run {
                    let mut bodies = String::new();
                    let mut from = start;
                    while let Some(span) = scanner.next(from)?.filter(|span| span.end <= end) {
                        bodies.extend(scanner.message(&span)?.body.chars().map(fold).chain(['\n']));
                        from = span.end;
                    }
                    // A chunk that has changed is left for the next refresh of its file.
                    if hash(&mut scanner, start..end)? == known {
                        self.run(
                            "INSERT INTO text (rowid, bodies) VALUES (?, ?)",
                            params![chunk, bodies],
                        )?;
                        self.run("UPDATE chunks SET has_text = 1 WHERE id = ?", [chunk])?;
                    }
                }
            }
            Ok(chunks.last().map(|(chunk, ..)| *chunk))
        })
    }

    /// Returns whether there was much to do. A little is quicker to scan.
    pub(super) fn add_all_text(&self, home: &Home, effort: &Effort<'_>) -> Result<bool> {
        let (total,) = self
            .row("SELECT count(*) FROM chunks WHERE NOT has_text", [])?
            .unwrap_or((0,));
        let mut last = Some(0);
        let mut done = 0;
        while let Some(after) =
            last.filter(|_| total > CHUNKS_AT_ONCE && effort.goes_on(done, total))
        {
            (last, done) = (self.add_text(home, after)?, done + CHUNKS_AT_ONCE);
        }
        Ok(done > 0)
    }

    /// Hands over each chunk that may fit the clues. Returns whether they narrow anything.
    fn candidates(&self, clues: Clues<'_>, mut take: impl FnMut(Located)) -> Result<bool> {
        let select = |source: &str, condition: &str| {
            format!(
                "SELECT channel, name, signature, start, end FROM {source} CROSS JOIN files f ON f.id = c.file
                 WHERE latest >= ? AND {condition}"
            )
        };
        let since = clues.since.map_or(i64::MIN, Timestamp::as_second);
        match (clues.text.and_then(query), clues.since) {
            (None, None) => return Ok(false),
            (None, Some(_)) => self.each(&select("chunks c", "1"), [since], take)?,
            (Some(query), _) => self.snapshot(|| {
                let matching = select(
                    "text CROSS JOIN chunks c ON c.id = text.rowid",
                    "text MATCH ?",
                );
                self.each(&matching, params![since, query], &mut take)?;
                let unindexed = select("chunks c INDEXED BY chunks_without_text", "NOT has_text");
                self.each(&unindexed, [since], &mut take)
            })?,
        }
        Ok(true)
    }
}

impl Checked {
    /// For each channel that the index covers, the files that may fit the clues, and where. A file
    /// with no stretches is to be read whole.
    pub(crate) fn narrow(
        &self,
        clues: Clues<'_>,
    ) -> HashMap<ChannelName, BTreeMap<FileName, Option<Stretches>>> {
        let whole =
            |files: &BTreeSet<FileName>| files.iter().map(|file| (file.clone(), None)).collect();
        let mut channels: HashMap<_, BTreeMap<_, _>> = self
            .stale
            .iter()
            .map(|(channel, files)| (channel.clone(), whole(files)))
            .collect();
        let add = |(channel, file, signature, start, end): Located| {
            let fresh = || {
                Some(Stretches {
                    signature,
                    ranges: Vec::new(),
                })
            };
            if let Some(files) = channels.get_mut(&channel)
                && let Some(stretches) = files.entry(file).or_insert_with(fresh)
            {
                stretches.add(start..end);
            }
        };
        let Ok(true) = self.index.candidates(clues, add) else {
            return HashMap::new();
        };
        channels
            .values_mut()
            .flat_map(BTreeMap::values_mut)
            .flatten()
            .for_each(Stretches::sort);
        channels
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stretches_are_joined_as_they_come_and_end_up_in_order() {
        let mut stretches = Stretches::default();
        [20..30, 30..40, 60..70, 0..10, 10..20]
            .into_iter()
            .for_each(|range| stretches.add(range));
        assert_eq!(stretches.ranges, [20..40, 60..70, 0..20]);
        stretches.sort();
        assert_eq!(stretches.ranges, [0..40, 60..70]);
    }

    #[test]
    fn letters_that_a_search_takes_for_the_same_are_folded_together() {
        let has_case = |c: &char| !c.to_lowercase().eq([*c]) || !c.to_uppercase().eq([*c]);
        let letters: String = ('\0'..=char::MAX).filter(has_case).collect();
        for letter in letters.chars() {
            for other in regex::Regex::new(&format!("(?i){letter}"))
                .unwrap()
                .find_iter(&letters)
            {
                assert_eq!(
                    other.as_str().chars().map(fold).next(),
                    Some(fold(letter)),
                    "{letter}"
                );
            }
        }
    }
}
