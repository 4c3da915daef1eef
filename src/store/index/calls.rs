//! Narrows a channel down to the few messages that decide which calls of the operator are open.

use std::collections::BTreeSet;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use rusqlite::{Params, params};

use super::checked::Checked;
use super::database::Index;
use super::outline::IndexedFile;
use crate::Result;
use crate::fs::home::Home;
use crate::platform::clock;
use crate::protocol::message::mention;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Handle, Message};
use crate::store::channel::folder::Folder;
use crate::store::channel::marks::LockState;
use crate::store::log::scanner::Scanner;

/// No zone is farther behind UTC than this.
const WESTMOST_SECONDS: i64 = 26 * 3600;

/// No clock is put back by more than this.
const LONGEST_FOLD: SignedDuration = SignedDuration::from_hours(2);

/// A message's time, in a form that is the same for readers in every zone.
#[derive(Clone, Copy)]
pub(super) enum IndexedTime {
    Exact(i64),
    /// The local time, read as UTC.
    Local(i64),
    Unknown,
}

fn as_utc(local: DateTime) -> Option<i64> {
    Offset::UTC
        .to_timestamp(local)
        .ok()
        .map(Timestamp::as_second)
}

impl IndexedTime {
    pub fn of(scanner: &mut Scanner, message: &Message) -> Self {
        match scanner.known_time(message) {
            Some(at) => Self::Exact(at.as_second()),
            None => message
                .timestamp
                .parse()
                .ok()
                .and_then(as_utc)
                .map_or(Self::Unknown, Self::Local),
        }
    }

    /// A second that it is not after.
    pub fn latest(self) -> i64 {
        match self {
            Self::Exact(second) => second + 1,
            Self::Local(second) => second + WESTMOST_SECONDS,
            Self::Unknown => i64::MAX,
        }
    }
}

/// A message's file, its offset there, and its id.
type MessageLocation = (FileName, u64, String);

impl Index {
    pub(super) fn add_calls(
        &self,
        IndexedFile { channel, file, .. }: &IndexedFile<'_>,
        (chunk, offset): (i64, u64),
        message: &Message,
        moment: IndexedTime,
    ) -> Result<()> {
        let is_answer = message.author.is(&Handle::human());
        let handles = match is_answer {
            true => mention::find(&message.body)
                .iter()
                .map(|it| it.handle.lowercase().to_string())
                .collect(),
            false if message.calls_operator() => vec![message.author.as_str().to_ascii_lowercase()],
            false => return Ok(()),
        };
        let (is_exact, time) = match moment {
            IndexedTime::Exact(time) => (true, time),
            IndexedTime::Local(time) => (false, time),
            IndexedTime::Unknown => (true, i64::MIN),
        };
        for handle in handles {
            let values = params![
                chunk, offset, channel, file, message.id, handle, is_answer, is_exact, time
            ];
            self.run(
                "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)",
                values,
            )?;
        }
        if is_answer {
            Ok(())
        } else {
            self.settle_message(channel, message.id.as_str())
        }
    }

    /// Works out again which of the calls that pass `condition` have had a reaction or a reply.
    pub(super) fn settle(&self, condition: &str, values: impl Params) -> Result<()> {
        let sql = format!(
            "UPDATE calls SET is_met = EXISTS (
                SELECT 1 FROM reactions r WHERE r.channel = calls.channel AND r.message = calls.message
                AND r.file = calls.file AND settles
             ) OR EXISTS (
                SELECT 1 FROM files f WHERE f.channel = calls.channel
                AND name = iif(calls.file = 'root.md', 'thread-' || message || '.md', calls.file)
                AND f.spoke > iif(calls.file = 'root.md', -1, (SELECT start FROM chunks WHERE id = chunk) + offset)
             ) WHERE NOT is_answer AND {condition}"
        );
        self.run(&sql, values).map(drop)
    }

    pub(super) fn settle_message(&self, channel: &ChannelName, id: &str) -> Result<()> {
        self.settle("channel = ? AND message = ?", params![channel, id])
    }

    /// A thread that has changed may settle its parent, and the calls within it.
    pub(super) fn settle_thread(&self, channel: &ChannelName, file: &FileName) -> Result<()> {
        let Some(parent) = file.parent() else {
            return Ok(());
        };
        self.settle_message(channel, parent.as_str())?;
        let within = "chunk IN (SELECT c.id FROM files f JOIN chunks c ON c.file = f.id
                      WHERE f.channel = ? AND name = ?)";
        self.settle(within, params![channel, file])
    }

    /// Times, exact and local, before which a call is older than the operator's last mention of `handle`.
    fn bounds(&self, channel: &ChannelName, handle: &str) -> Result<[i64; 2]> {
        let latest = |is_exact: bool| {
            let sql = "SELECT time FROM calls WHERE NOT is_met AND channel = ? AND is_answer = 1
                       AND handle = ? AND is_exact = ? ORDER BY time DESC";
            let found = self.row(sql, params![channel, handle, is_exact])?;
            Ok::<_, crate::Error>(found.and_then(|(time,)| Timestamp::from_second(time).ok()))
        };
        let guessed = latest(false)?.and_then(|it| clock::instants(Offset::UTC.to_datetime(it)));
        let Some(at) = latest(true)?.max(guessed.map(|(earliest, _)| earliest)) else {
            return Ok([i64::MIN; 2]);
        };
        // If the clocks go back soon after, a lower local time can still be a later one.
        let after = at
            .checked_add(LONGEST_FOLD)
            .ok()
            .and_then(|it| as_utc(clock::local(it)));
        let local = as_utc(clock::local(at)).min(after.map(|it| it - LONGEST_FOLD.as_secs()));
        Ok([at.as_second(), local.unwrap_or(i64::MIN)])
    }

    fn since(
        &self,
        channel: &ChannelName,
        handle: &str,
        is_answer: bool,
        bounds: [i64; 2],
    ) -> Result<Vec<MessageLocation>> {
        let sql = "SELECT a.file, start + offset, message FROM calls a JOIN chunks c ON c.id = chunk
                   WHERE NOT is_met AND channel = ? AND is_answer = ? AND handle = ? AND is_exact = ? AND time >= ?";
        let mut found = self.rows(sql, params![channel, is_answer, handle, true, bounds[0]])?;
        found.extend(self.rows(sql, params![channel, is_answer, handle, false, bounds[1]])?);
        Ok(found)
    }

    /// The calls that may be open, and the operator's mentions that may yet have answered them.
    fn deciding(&self, channel: &ChannelName) -> Result<BTreeSet<MessageLocation>> {
        let next_caller =
            "SELECT handle FROM calls WHERE NOT is_met AND channel = ? AND is_answer = 0
                           AND handle >= ? ORDER BY handle";
        let mut found = BTreeSet::new();
        let mut callers = BTreeSet::new();
        let mut from = String::new();
        while let Some((handle,)) = self.row::<(String,)>(next_caller, params![channel, from])? {
            let bounds = self.bounds(channel, &handle)?;
            let calls = self.since(channel, &handle, false, bounds)?;
            if !calls.is_empty() {
                found.extend(calls);
                found.extend(self.since(channel, &handle, true, bounds)?);
                callers.insert(handle.clone());
            }
            from = handle + "\u{1}";
        }
        // In the main conversation, a later place answers a call whatever the times say.
        let later = "SELECT handle, a.file, max(start + offset), message FROM files f
                     CROSS JOIN chunks c ON c.file = f.id CROSS JOIN calls a ON a.chunk = c.id
                     WHERE f.channel = ? AND name = 'root.md' AND start >= ? AND is_answer GROUP BY handle";
        if let Some((FileName::Root, first, _)) = found.first() {
            let chunk = "SELECT start FROM files f CROSS JOIN chunks c ON c.file = f.id
                         WHERE channel = ? AND name = 'root.md' AND start <= ? ORDER BY start DESC";
            let (start,): (u64,) = self
                .row(chunk, params![channel, first])?
                .unwrap_or_default();
            let last: Vec<(String, FileName, u64, String)> =
                self.rows(later, params![channel, start])?;
            let of_callers = last
                .into_iter()
                .filter(|(handle, ..)| callers.contains(handle));
            found.extend(of_callers.map(|(_, file, offset, id)| (file, offset, id)));
        }
        Ok(found)
    }
}

impl Checked {
    /// Call this before [`Self::calls`], which is wrong if it returns false.
    pub(crate) fn has_reactions(&self, home: &Home) -> bool {
        self.index
            .refresh_reactions(home, LockState::Unlocked)
            .is_ok()
    }

    /// Messages enough to tell which calls are open, each file's newest first and the main
    /// conversation last. Calls that a reaction or a reply has met are left out. `None` if the index
    /// cannot tell.
    pub(crate) fn calls(&self, folder: &Folder) -> Option<Vec<Entry>> {
        self.stale
            .get(&folder.name)
            .filter(|stale| stale.is_empty())?;
        let found = Vec::from_iter(
            self.index
                .snapshot(|| self.index.deciding(&folder.name))
                .ok()?,
        );
        let mut entries = Vec::new();
        for run in found.chunk_by(|a, b| a.0 == b.0) {
            let at = Conversation::new(&folder.name, run[0].0.clone());
            let mut scanner = folder.read(&at.file).ok()??;
            for (_, offset, id) in run {
                // A file that has changed since the check sends the caller back to scanning.
                let span = scanner
                    .at(*offset)
                    .ok()?
                    .filter(|span| span.id.as_str() == id)?;
                entries.push(Entry::new(at.clone(), scanner.message(&span).ok()?, 0));
            }
        }
        entries.reverse();
        Some(entries)
    }
}
