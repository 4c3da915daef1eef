//! `channels/_engine/`: queue records, pauses and the event ring.

use std::io::{Read, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::dir::{Access, Dir};
use crate::fs::json::{self, Versioned};
use crate::protocol::SessionName;
use crate::protocol::queue::{Event, Pause, Record};
use crate::store::Home;
use crate::store::channel::disk::lock_name;

const DIR: &str = "_engine";
const QUEUES: &str = "queue";
const PAUSES: &str = "paused.json";
const EVENTS: &str = "events.jsonl";

/// At this size the older half of the ring is dropped.
const MAX_EVENT_BYTES: u64 = 1024 * 1024;

const EVENT_POLL: std::time::Duration = std::time::Duration::from_millis(100);

/// Records written before any is synced, which is also how many files are open at once.
const SYNC_GROUP: usize = 16;

impl Versioned for Record {}

#[derive(Serialize, Deserialize)]
struct Pauses {
    items: Vec<Pause>,
}

impl Versioned for Pauses {
    const VERSION: u32 = 2;
}

#[derive(Debug)]
pub struct StoredQueue {
    pub session: SessionName,
    /// In order.
    pub records: Vec<Record>,
    pub next_seq: u64,
}

/// The engine's own state, which stays local whatever store holds the conversations.
#[derive(Clone, Debug)]
pub struct EngineFiles {
    home: Home,
}

fn record_name(seq: u64) -> String {
    format!("{seq:010}.json")
}

/// The names under which a record is still to be delivered. Desk renames one while sending it.
fn pending_names(seq: u64) -> [String; 3] {
    [record_name(seq), format!("{seq:010}.delivering"), format!("{seq:010}.json.delivering")]
}

impl EngineFiles {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    fn dir(&self) -> Result<Option<Dir>> {
        self.home.dir("channels")?.map_or(Ok(None), |channels| channels.dir(DIR))
    }

    pub(crate) fn ensure_dir(&self) -> Result<Dir> {
        self.home.ensure_dir("channels")?.ensure_dir(DIR)
    }

    fn queue_dirs(&self) -> Result<Option<Dir>> {
        self.dir()?.map_or(Ok(None), |dir| dir.dir(QUEUES))
    }

    pub fn has_queue(&self, session: &SessionName) -> Result<bool> {
        self.queue_dirs()?.map_or(Ok(false), |queues| queues.has(session.as_str()))
    }

    pub fn queues(&self) -> Result<Vec<StoredQueue>> {
        let Some(queues) = self.queue_dirs()? else { return Ok(Vec::new()) };
        let load = |name: &String| {
            let session = name.parse().ok()?;
            let dir = self.home.or_report(queues.dir(name))??;
            Some(self.queue(session, &dir))
        };
        queues.names()?.iter().filter_map(load).collect()
    }

    /// Removes what a killed server left. Only the server calls this.
    pub fn remove_drafts(&self) -> Result<()> {
        let Some(queues) = self.queue_dirs()? else { return Ok(()) };
        queues
            .names()?
            .iter()
            .filter_map(|name| queues.dir(name).ok()?)
            .try_for_each(|dir| dir.remove_drafts())
    }

    fn queue(&self, session: SessionName, dir: &Dir) -> Result<StoredQueue> {
        let mut queue = StoredQueue { session, records: Vec::new(), next_seq: 1 };
        for name in dir.names()? {
            let digits = name.split('.').next().filter(|digits| digits.len() == 10);
            let Some(seq) = digits.and_then(|digits| digits.parse::<u64>().ok()) else { continue };
            queue.next_seq = queue.next_seq.max(seq + 1);
            if pending_names(seq).contains(&name) {
                let record = self.home.or_report(json::read::<Record>(&self.home, dir, &name));
                queue.records.extend(record.flatten().map(|record| Record { seq, ..record }));
            }
        }
        queue.records.dedup_by_key(|record| record.seq);
        Ok(queue)
    }

    /// Returns once all are durable. They become visible in the order given.
    pub fn save(&self, session: &SessionName, records: &[&Record]) -> Result<()> {
        let dir = self.ensure_dir()?.ensure_dir(QUEUES)?.ensure_dir(session.as_str())?;
        for group in records.chunks(SYNC_GROUP) {
            let mut drafts = Vec::new();
            for record in group {
                let mut draft = dir.draft()?;
                draft.write(&json::encode(*record)?)?;
                drafts.push((draft, record_name(record.seq)));
            }
            drafts.into_iter().try_for_each(|(draft, name)| draft.replace(&name))?;
        }
        dir.sync()
    }

    pub fn remove(&self, session: &SessionName, seq: u64) -> Result<()> {
        let Some(queues) = self.queue_dirs()? else { return Ok(()) };
        let Some(dir) = queues.dir(session.as_str())? else { return Ok(()) };
        pending_names(seq).iter().try_for_each(|name| dir.remove(name))
    }

    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.pauses_or(&[])
    }

    /// If the file is missing or damaged, `known` stands, and is written again.
    pub fn pauses_or(&self, known: &[Pause]) -> Result<Vec<Pause>> {
        let stored = self.dir()?.map(|dir| json::read(&self.home, &dir, PAUSES)).transpose()?;
        if let Some(Pauses { items }) = stored.flatten() {
            return Ok(items);
        }
        known
            .iter()
            .try_for_each(|pause| self.set_pause(&pause.session_id, Some(pause.clone())))?;
        Ok(known.to_vec())
    }

    /// Pauses a session, or resumes it if `pause` is `None`.
    pub fn set_pause(&self, session: &SessionName, pause: Option<Pause>) -> Result<()> {
        let _lock = lock_name(&self.home, DIR)?;
        let mut items = self.pauses()?;
        items.retain(|pause| pause.session_id != *session);
        items.extend(pause);
        json::write(&self.ensure_dir()?, PAUSES, &Pauses { items })
    }

    pub fn log(&self, events: &[Event]) -> Result<()> {
        let dir = self.ensure_dir()?;
        let failed = |cause| dir.error("write", EVENTS, cause);
        let mut lines = Vec::new();
        for event in events {
            serde_json::to_writer(&mut lines, event).map_err(|cause| failed(cause.into()))?;
            lines.push(b'\n');
        }
        let mut file = dir.open_or_create(EVENTS, Access::Append)?;
        file.write_all(&lines).map_err(failed)?;
        if file.metadata().map_err(failed)?.len() > MAX_EVENT_BYTES {
            dir.write(EVENTS, &newest_events(&dir, MAX_EVENT_BYTES / 2)?)?;
        }
        Ok(())
    }

    /// Those after `seen`, once there are any. All are new if it has left the ring.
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

    /// Oldest first. Lines in another form, such as Desk's, are passed over.
    pub fn events(&self) -> Result<Vec<Event>> {
        let Some(dir) = self.dir()? else { return Ok(Vec::new()) };
        let bytes = newest_events(&dir, 2 * MAX_EVENT_BYTES)?;
        Ok(bytes
            .split(|&b| b == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }
}

/// Whole lines from the last `limit` bytes of the ring.
fn newest_events(dir: &Dir, limit: u64) -> Result<Vec<u8>> {
    let failed = |cause| dir.error("read", EVENTS, cause);
    let Some(mut file) = dir.open(EVENTS, Access::Read)? else { return Ok(Vec::new()) };
    let start = file.metadata().map_err(failed)?.len().saturating_sub(limit);
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(start)).map_err(failed)?;
    file.take(limit).read_to_end(&mut bytes).map_err(failed)?;
    let partial = memchr::memchr(b'\n', &bytes).filter(|_| start > 0).map_or(0, |end| end + 1);
    Ok(bytes.split_off(partial))
}
