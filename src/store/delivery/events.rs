//! `channels/_engine/events.jsonl`: the recent history of deliveries, which Desk writes too.
//!
//! The file is called the *ring*, because its older half is dropped when it grows too large. Desk
//! needs the lines' `seq` to rise, so lines that break that order are numbered again.

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Seek, SeekFrom, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::queues::EngineFiles;
use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{ChannelName, MessageId, SessionName};
use crate::store::channel::locks::lock_named;

const EVENTS: &str = "events.jsonl";

/// At this size the older half of the ring is dropped.
const MAX_EVENT_BYTES: u64 = 1024 * 1024;

const EVENT_POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// Enough for any line that we write.
const TAIL_BYTES: u64 = 16 * 1024;

/// The `version` of the lines that this release writes.
const OWN_VERSION: u32 = 2;
/// The `version` that an older line gets when it is numbered again.
const RENUMBERED_VERSION: u32 = 1;

/// Desk needs `seq` to rise from line to line, so the number of an event's queue item is `item` here.
#[derive(Serialize, Deserialize)]
struct EventLine<T> {
    seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<u64>,
    #[serde(flatten)]
    event: T,
}

type AnyLine = EventLine<Map<String, Value>>;

impl From<EventLine<EngineEvent>> for EngineEvent {
    fn from(line: EventLine<EngineEvent>) -> Self {
        // A line with no version has the item's number in `seq`.
        let seq = if line.version.is_some() {
            line.item
        } else {
            line.seq
        };
        Self { seq, ..line.event }
    }
}

/// Lines that are torn, or in another format, are skipped.
fn lines<T: DeserializeOwned>(
    bytes: &[u8],
    is_wanted: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = T> {
    let wanted = bytes
        .split(|byte| *byte == b'\n')
        .filter(move |line| is_wanted(line));
    wanted.filter_map(|line| serde_json::from_slice(line).ok())
}

fn encode<T: Serialize>(lines: impl IntoIterator<Item = EventLine<T>>) -> Vec<u8> {
    let encode = |line| serde_json::to_string(&line).unwrap_or_default() + "\n";
    lines
        .into_iter()
        .flat_map(|line| encode(line).into_bytes())
        .collect()
}

/// Returns the last line's number. A ring that we did not write last is first put in order.
fn last_seq(dir: &Dir) -> Result<u64> {
    let tail = newest_events(dir, TAIL_BYTES)?;
    let last = tail
        .strip_suffix(b"\n")
        .and_then(|whole| whole.rsplit(|byte| *byte == b'\n').next());
    if let Some(Ok(AnyLine {
        seq: Some(seq),
        version: Some(OWN_VERSION),
        ..
    })) = last.map(serde_json::from_slice)
    {
        return Ok(seq);
    }
    renumber(dir)
}

/// Rewrites the ring so that its numbers rise, and returns the last of them.
fn renumber(dir: &Dir) -> Result<u64> {
    let ring = newest_events(dir, 2 * MAX_EVENT_BYTES)?;
    let mut last = 0_u64;
    let mut all: Vec<AnyLine> = lines(&ring, |_| true).collect();
    for line in &mut all {
        if line.seq.is_none_or(|seq| seq <= last) {
            if line.version.is_none() {
                line.version = Some(RENUMBERED_VERSION);
                line.item = line.seq;
            }
            line.seq = Some(last.saturating_add(1));
        }
        last = line.seq.unwrap_or(last);
    }
    if dir.has(EVENTS)? {
        dir.write(EVENTS, &encode(all))?;
    }
    Ok(last)
}

/// Whole lines from the last `limit` bytes of the ring.
fn newest_events(dir: &Dir, limit: u64) -> Result<Vec<u8>> {
    let failed = |cause| dir.error("read", EVENTS, cause);
    let Some(mut file) = dir.open(EVENTS, OpenMode::Read)? else {
        return Ok(Vec::new());
    };
    let start = file.metadata().map_err(failed)?.len().saturating_sub(limit);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start)).map_err(failed)?;
    file.take(limit).read_to_end(&mut bytes).map_err(failed)?;
    if start > 0
        && let Some(end_of_partial_line) = memchr::memchr(b'\n', &bytes)
    {
        bytes.drain(..=end_of_partial_line);
    }
    Ok(bytes)
}

impl EngineFiles {
    pub fn log(&self, events: &[EngineEvent]) -> Result<()> {
        let dir = self.ensure_dir()?;
        let failed = |cause| dir.error("write", EVENTS, cause);
        let _lock = lock_named(&self.home, "_events")?;
        let line = |(event, seq): (&EngineEvent, u64)| EventLine {
            seq: Some(seq),
            version: Some(OWN_VERSION),
            item: event.seq,
            event: EngineEvent {
                seq: None,
                ..event.clone()
            },
        };
        // The cap keeps a wild number in the file from making the next ones overflow.
        let first_seq = last_seq(&dir)?.min(u64::MAX / 2) + 1;
        let lines = encode(events.iter().zip(first_seq..).map(line));

        let mut file = dir.open_or_create(EVENTS, OpenMode::Append)?;
        file.write_all(&lines).map_err(failed)?;
        if file.metadata().map_err(failed)?.len() > MAX_EVENT_BYTES {
            dir.write(EVENTS, &newest_events(&dir, MAX_EVENT_BYTES / 2)?)?;
        }
        Ok(())
    }

    /// Waits for events after `seen`, and returns them. If `seen` has left the ring, all are new.
    pub fn wait_for_events(&self, seen: Option<&EngineEvent>) -> Result<Vec<EngineEvent>> {
        let mut known = None;
        loop {
            let stat = match self.dir()? {
                Some(dir) => dir.stat(EVENTS)?,
                None => None,
            };
            let signature = stat.map(|stat| (stat.st_ino, stat.st_size));
            if signature != known {
                known = signature;
                let mut events = self.events()?;
                if let Some(last_seen) = events.iter().rposition(|event| Some(event) == seen) {
                    events.drain(..=last_seen);
                }
                if !events.is_empty() {
                    return Ok(events);
                }
            }
            std::thread::sleep(EVENT_POLL);
        }
    }

    /// The events whose lines have any of these words, oldest first. Others are not parsed.
    fn with_words(&self, words: &[&str]) -> Result<Vec<EventLine<EngineEvent>>> {
        let Some(dir) = self.dir()? else {
            return Ok(Vec::new());
        };
        let bytes = newest_events(&dir, 2 * MAX_EVENT_BYTES)?;
        let mut starts = BTreeSet::new();
        for at in words
            .iter()
            .flat_map(|word| memchr::memmem::find_iter(&bytes, word))
        {
            starts.insert(memchr::memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1));
        }
        let line = |start: usize| bytes[start..].split(|byte| *byte == b'\n').next();
        Ok(starts
            .into_iter()
            .filter_map(|start| serde_json::from_slice(line(start)?).ok())
            .collect())
    }

    /// The releases among the events, oldest first.
    pub fn releases(&self) -> Result<Vec<EngineEvent>> {
        let events = self
            .with_words(&["released"])?
            .into_iter()
            .map(EngineEvent::from);
        Ok(events
            .filter(|event| event.kind == EventKind::Released)
            .collect())
    }

    /// A channel's events that are about one message, or about a count that may stand for it.
    pub fn events_about(&self, channel: &ChannelName, id: &MessageId) -> Result<Vec<EngineEvent>> {
        // Only the event of a count has the field `firstId`.
        let events = self
            .with_words(&[id.as_str(), "firstId"])?
            .into_iter()
            .map(EngineEvent::from);
        Ok(events
            .filter(|event| event.channel.as_ref() == Some(channel))
            .collect())
    }

    /// The messages that another server, such as Desk's, has queued for each session.
    pub fn queued_by_others(&self) -> Result<HashSet<(SessionName, ChannelName, MessageId)>> {
        let Some(dir) = self.dir()? else {
            return Ok(HashSet::new());
        };
        let ring = newest_events(&dir, 2 * MAX_EVENT_BYTES)?;
        let own = format!("\"version\":{OWN_VERSION},");
        let others = lines(&ring, |line| {
            memchr::memmem::find(line, own.as_bytes()).is_none()
        });
        let queued = others
            .map(|line: EventLine<EngineEvent>| line.event)
            .filter(|event| event.kind == EventKind::Queued);
        Ok(queued
            .filter_map(|event| Some((event.session_id?, event.channel?, event.message_id?)))
            .collect())
    }

    /// Returns the events, oldest first.
    pub fn events(&self) -> Result<Vec<EngineEvent>> {
        let Some(dir) = self.dir()? else {
            return Ok(Vec::new());
        };
        let ring = newest_events(&dir, 2 * MAX_EVENT_BYTES)?;
        let all = lines::<EventLine<EngineEvent>>(&ring, |_| true);
        Ok(all.map(EngineEvent::from).collect())
    }
}
