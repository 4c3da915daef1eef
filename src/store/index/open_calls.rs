//! Narrows a channel down to the few messages that decide which calls of the operator are open.
//!
//! [`super::calls`] defines calls and answers. The inbox applies the exact rules to the messages
//! that are returned here, so returning too many is harmless. A call is left out only if it is
//! settled, or is certainly older than the operator's last answer to its author.

use std::collections::BTreeSet;

use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Row, params};

use super::checked::CheckedIndex;
use super::database::Index;
use super::time::as_utc;
use crate::Result;
use crate::platform::clock;
use crate::protocol::{ChannelName, Conversation, Entry, FileName};
use crate::store::channel::folder::Folder;

/// No clock is put back by more than this.
const LONGEST_CLOCK_CHANGE: SignedDuration = SignedDuration::from_hours(2);

/// Where a message is. Locations sort by file, with root.md first, and then by offset.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MessageLocation {
    file: FileName,
    offset: u64,
    id: String,
}

impl TryFrom<&Row<'_>> for MessageLocation {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            file: row.get(0)?,
            offset: row.get(1)?,
            id: row.get(2)?,
        })
    }
}

/// Which rows of the `calls` table a query wants.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallRows {
    Calls,
    Answers,
}

/// The second before which a call is certainly older than the operator's last answer to its author.
#[derive(Clone, Copy)]
struct AnswerCutoff {
    /// The cutoff for calls whose zone is known.
    exact: i64,
    /// The cutoff for the other calls, as a local time read as UTC.
    local: i64,
}

impl AnswerCutoff {
    const NEVER_ANSWERED: Self = Self {
        exact: i64::MIN,
        local: i64::MIN,
    };

    fn at(answered: Timestamp) -> Self {
        Self {
            exact: answered.as_second(),
            local: lowest_local_time_from(answered).unwrap_or(i64::MIN),
        }
    }
}

/// Returns the lowest local time, read as UTC, that any moment from `instant` on can have. That is
/// the local time of `instant` itself, unless the clocks are about to go back.
fn lowest_local_time_from(instant: Timestamp) -> Option<i64> {
    let local = as_utc(clock::local(instant))?;
    let later = instant.checked_add(LONGEST_CLOCK_CHANGE).ok()?;
    let local_after_change = as_utc(clock::local(later))? - LONGEST_CLOCK_CHANGE.as_secs();
    Some(local.min(local_after_change))
}

impl Index {
    /// Lists the calls that may be open, and the operator's mentions that may yet have answered
    /// them.
    fn deciding_messages(&self, channel: &ChannelName) -> Result<BTreeSet<MessageLocation>> {
        let mut found = BTreeSet::new();
        let mut callers = BTreeSet::new();
        let mut from = String::new();
        while let Some(handle) = self.first_caller_from(channel, &from)? {
            let cutoff = self.answer_cutoff(channel, &handle)?;
            let calls = self.rows_since(channel, &handle, CallRows::Calls, cutoff)?;
            if !calls.is_empty() {
                found.extend(calls);
                found.extend(self.rows_since(channel, &handle, CallRows::Answers, cutoff)?);
                callers.insert(handle.clone());
            }
            // Skip to the next caller. The suffix sorts below every character of a handle, so no
            // other handle is skipped.
            from = handle + "\u{1}";
        }

        // Within root.md, an answer that stands after a call closes it, whatever their times say.
        // The cutoffs may have left out such an answer, so each caller's last one is added.
        if let Some(first) = found.first()
            && first.file == FileName::Root
        {
            let answers = self.last_answers_in_root(channel, first.offset, &callers)?;
            found.extend(answers);
        }
        Ok(found)
    }

    /// Returns the first handle, in order from `from`, that has an unsettled call.
    fn first_caller_from(&self, channel: &ChannelName, from: &str) -> Result<Option<String>> {
        let sql = "SELECT handle FROM calls WHERE NOT is_met AND channel = ? AND is_answer = 0
                   AND handle >= ? ORDER BY handle";
        let row = self.row(sql, params![channel, from])?;
        Ok(row.map(|(handle,)| handle))
    }

    /// Returns the cutoff that follows from the operator's last answer to `handle`. An answer whose
    /// zone is unknown counts at the earliest instant that it can mean.
    fn answer_cutoff(&self, channel: &ChannelName, handle: &str) -> Result<AnswerCutoff> {
        let sql = "SELECT time FROM calls WHERE NOT is_met AND channel = ? AND is_answer = 1
                   AND handle = ? AND is_exact = ? ORDER BY time DESC";
        let mut last_answer = None;
        for is_exact in [false, true] {
            if let Some((second,)) = self.row(sql, params![channel, handle, is_exact])? {
                let instant = if is_exact {
                    Timestamp::from_second(second).ok()
                } else {
                    earliest_instant(second)
                };
                last_answer = last_answer.max(instant);
            }
        }
        Ok(last_answer.map_or(AnswerCutoff::NEVER_ANSWERED, AnswerCutoff::at))
    }

    /// Lists a member's unsettled calls, or the answers to it, from the cutoff on.
    fn rows_since(
        &self,
        channel: &ChannelName,
        handle: &str,
        wanted: CallRows,
        cutoff: AnswerCutoff,
    ) -> Result<Vec<MessageLocation>> {
        let sql = "SELECT a.file, start + offset, message FROM calls a JOIN chunks c ON c.id = chunk
                   WHERE NOT is_met AND channel = ? AND is_answer = ? AND handle = ? AND is_exact = ? AND time >= ?";
        let is_answer = wanted == CallRows::Answers;
        let mut found: Vec<MessageLocation> = Vec::new();
        for (is_exact, since) in [(true, cutoff.exact), (false, cutoff.local)] {
            let values = params![channel, is_answer, handle, is_exact, since];
            found.append(&mut self.rows(sql, values)?);
        }
        Ok(found)
    }

    /// Lists the last answer to each of `callers` in root.md, from the chunk that holds `from` on.
    fn last_answers_in_root(
        &self,
        channel: &ChannelName,
        from: u64,
        callers: &BTreeSet<String>,
    ) -> Result<Vec<MessageLocation>> {
        let sql = "SELECT start FROM files f CROSS JOIN chunks c ON c.file = f.id
                   WHERE channel = ? AND name = 'root.md' AND start <= ? ORDER BY start DESC";
        let (chunk_start,): (u64,) = self.row(sql, params![channel, from])?.unwrap_or_default();

        let sql = "SELECT handle, a.file, max(start + offset), message FROM files f
                   CROSS JOIN chunks c ON c.file = f.id CROSS JOIN calls a ON a.chunk = c.id
                   WHERE f.channel = ? AND name = 'root.md' AND start >= ? AND is_answer GROUP BY handle";
        let rows: Vec<(String, FileName, u64, String)> =
            self.rows(sql, params![channel, chunk_start])?;

        let mut answers = Vec::new();
        for (handle, file, offset, id) in rows {
            if callers.contains(&handle) {
                answers.push(MessageLocation { file, offset, id });
            }
        }
        Ok(answers)
    }
}

/// Returns the earliest instant that a stored local time can mean in our own zone.
fn earliest_instant(local_second: i64) -> Option<Timestamp> {
    let local = Offset::UTC.to_datetime(Timestamp::from_second(local_second).ok()?);
    let (earliest, _) = clock::instants(local)?;
    Some(earliest)
}

impl CheckedIndex {
    /// Reads enough messages to tell which calls are open, each file's newest first and the main
    /// conversation last. Settled calls are left out. Returns `None` if the index cannot tell,
    /// which is so until [`Self::check_reactions`] has been called.
    pub(crate) fn calls(&self, folder: &Folder) -> Option<Vec<Entry>> {
        if !self.has_current_reactions || !self.is_current(&folder.name) {
            return None;
        }
        let found = self
            .index
            .snapshot(|| self.index.deciding_messages(&folder.name));
        let locations: Vec<MessageLocation> = found.ok()?.into_iter().collect();

        let mut entries = Vec::new();
        for in_one_file in locations.chunk_by(|a, b| a.file == b.file) {
            let conversation = Conversation::new(&folder.name, in_one_file[0].file.clone());
            let mut scanner = folder.read(&conversation.file).ok()??;
            for location in in_one_file {
                // A file that has changed since the check sends the caller back to scanning.
                let span = scanner.at(location.offset).ok()??;
                if span.id.as_str() != location.id {
                    return None;
                }
                let message = scanner.message(&span).ok()?;
                entries.push(Entry::new(conversation.clone(), message, 0));
            }
        }
        entries.reverse();
        Some(entries)
    }
}
