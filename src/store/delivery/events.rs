//! `channels/_engine/events.jsonl`: the recent history of deliveries.

use std::io::{Read, Seek, SeekFrom, Write};

use super::queues::EngineFiles;
use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::queue::{Event, EventKind};

const EVENTS: &str = "events.jsonl";

/// At this size the older half of the ring is dropped.
const MAX_EVENT_BYTES: u64 = 1024 * 1024;

const EVENT_POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// Whole lines from the last `limit` bytes of the ring.
fn newest_events(dir: &Dir, limit: u64) -> Result<Vec<u8>> {
    let failed = |cause| dir.error("read", EVENTS, cause);
    let Some(mut file) = dir.open(EVENTS, OpenMode::Read)? else { return Ok(Vec::new()) };
    let start = file.metadata().map_err(failed)?.len().saturating_sub(limit);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start)).map_err(failed)?;
    file.take(limit).read_to_end(&mut bytes).map_err(failed)?;
    let partial = memchr::memchr(b'\n', &bytes).filter(|_| start > 0).map_or(0, |end| end + 1);
    Ok(bytes.split_off(partial))
}

impl EngineFiles {
    pub fn log(&self, events: &[Event]) -> Result<()> {
        let dir = self.ensure_dir()?;
        let failed = |cause| dir.error("write", EVENTS, cause);
        let mut lines = Vec::new();
        for event in events {
            serde_json::to_writer(&mut lines, event).map_err(|cause| failed(cause.into()))?;
            lines.push(b'\n');
        }
        let mut file = dir.open_or_create(EVENTS, OpenMode::Append)?;
        file.write_all(&lines).map_err(failed)?;
        if file.metadata().map_err(failed)?.len() > MAX_EVENT_BYTES {
            dir.write(EVENTS, &newest_events(&dir, MAX_EVENT_BYTES / 2)?)?;
        }
        Ok(())
    }

    /// Waits for events after `seen`, and returns them. If `seen` has left the ring, all are new.
    pub fn wait_for_events(&self, seen: Option<&Event>) -> Result<Vec<Event>> {
        let mut known = None;
        loop {
            let stat = self.dir()?.map(|dir| dir.stat(EVENTS)).transpose()?.flatten();
            let now = stat.map(|stat| (stat.st_ino, stat.st_size));
            if std::mem::replace(&mut known, now) != now {
                let mut events = self.events()?;
                let old = events.iter().rposition(|event| Some(event) == seen);
                events.drain(..old.map_or(0, |at| at + 1));
                if !events.is_empty() {
                    return Ok(events);
                }
            }
            std::thread::sleep(EVENT_POLL);
        }
    }

    /// The releases among the events, oldest first.
    pub fn releases(&self) -> Result<Vec<Event>> {
        let Some(dir) = self.dir()? else { return Ok(Vec::new()) };
        let (bytes, word) =
            (newest_events(&dir, 2 * MAX_EVENT_BYTES)?, memchr::memmem::Finder::new("released"));
        let lines = bytes.split(|&b| b == b'\n').filter(|line| word.find(line).is_some());
        let events = lines.filter_map(|line| serde_json::from_slice::<Event>(line).ok());
        Ok(events.filter(|event| event.kind == EventKind::Released).collect())
    }

    /// Returns the events, oldest first. Lines in another format, such as Desk 0.4's, are skipped.
    pub fn events(&self) -> Result<Vec<Event>> {
        let Some(dir) = self.dir()? else { return Ok(Vec::new()) };
        let bytes = newest_events(&dir, 2 * MAX_EVENT_BYTES)?;
        Ok(bytes
            .split(|&b| b == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }
}
