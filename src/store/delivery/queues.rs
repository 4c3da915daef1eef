//! The queue of each session. Notices are files in `channels/_engine/`, and jobs are in the ledger.

use std::collections::BTreeMap;

use super::foreign::{PENDING, ParsedRecord, StoredRecord};
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::home::Home;
use crate::fs::json;
use crate::protocol::SessionName;
use crate::protocol::session::queue::Record;
use crate::store::ledger::Ledger;

pub(super) const DIR: &str = "_engine";
const QUEUES: &str = "queue";
/// How many records are written before any is synced, and so how many files are open at once.
const SYNC_GROUP: usize = 16;

#[derive(Debug)]
pub struct StoredQueue {
    pub session: SessionName,
    /// The records, in order of their sequence numbers.
    pub records: Vec<Record>,
    pub next_seq: u64,
}

impl StoredQueue {
    fn empty(session: SessionName) -> Self {
        Self {
            session,
            records: Vec::new(),
            next_seq: 1,
        }
    }
}

/// The engine's own state, which stays local whatever store holds the conversations.
#[derive(Clone, Debug)]
pub struct EngineFiles {
    pub(super) home: Home,
}

fn record_name(seq: u64) -> String {
    format!("{seq:010}.json")
}

fn pending_names(seq: u64) -> [String; PENDING.len()] {
    PENDING.map(|ending| format!("{seq:010}.{ending}"))
}

impl EngineFiles {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    pub(super) fn dir(&self) -> Result<Option<Dir>> {
        match self.home.dir("channels")? {
            Some(channels) => channels.dir(DIR),
            None => Ok(None),
        }
    }

    pub(crate) fn ensure_dir(&self) -> Result<Dir> {
        self.home.ensure_dir("channels")?.ensure_dir(DIR)
    }

    fn queue_dirs(&self) -> Result<Option<Dir>> {
        match self.dir()? {
            Some(dir) => dir.dir(QUEUES),
            None => Ok(None),
        }
    }

    pub fn has_queue(&self, ledger: &Ledger, session: &SessionName) -> Result<bool> {
        if let Some(queues) = self.queue_dirs()?
            && queues.has(session.as_str())?
        {
            return Ok(true);
        }
        ledger.has_jobs(session)
    }

    pub fn queues(&self, ledger: &Ledger) -> Result<Vec<StoredQueue>> {
        let by_name = |queue: StoredQueue| (queue.session.clone(), queue);
        let mut queues: BTreeMap<_, _> = self.record_files()?.into_iter().map(by_name).collect();
        for (session, record) in ledger.stored_jobs()? {
            let queue = queues
                .entry(session.clone())
                .or_insert_with(|| StoredQueue::empty(session));
            queue.next_seq = queue.next_seq.max(record.seq + 1);
            queue.records.push(record);
        }
        for queue in queues.values_mut() {
            queue.records.sort_by_key(|record| record.seq);
            // A crash may leave a job in both places while it is being moved.
            queue.records.dedup();
        }
        Ok(queues.into_values().collect())
    }

    /// Moves the jobs that desk 0.1.0 kept as files into the ledger. Only the server calls this.
    pub fn move_jobs(&self, ledger: &Ledger) -> Result<()> {
        for queue in self.record_files()? {
            let jobs: Vec<&Record> = queue
                .records
                .iter()
                .filter(|record| record.is_job())
                .collect();
            if jobs.is_empty() {
                continue;
            }
            ledger.save_jobs(&queue.session, &jobs)?;
            ledger.sync()?;
            for job in jobs {
                self.remove(&queue.session, job.seq)?;
            }
        }
        Ok(())
    }

    /// The queues with only those records that are files, and so without the ledger's jobs.
    pub(crate) fn record_files(&self) -> Result<Vec<StoredQueue>> {
        let Some(queues) = self.queue_dirs()? else {
            return Ok(Vec::new());
        };
        let sessions = self.home.session_names()?;
        let mut found = Vec::new();
        for name in queues.names()? {
            let Ok(named) = name.parse::<SessionName>() else {
                continue;
            };
            let Some(dir) = self.home.or_report(queues.dir(&name)).flatten() else {
                continue;
            };
            // On a disk that ignores case, `Bot` has the folder that a former `bot` has left.
            let owner = sessions.iter().find(|session| {
                session.eq_ignoring_case(&named)
                    && queues.still_names(session.as_str(), dir.as_file()) == Ok(true)
            });
            found.push(self.read_queue(owner.cloned().unwrap_or(named), &dir)?);
        }
        Ok(found)
    }

    /// Removes the temporary files that a killed server has left. Only the server calls this.
    pub fn remove_drafts(&self) -> Result<()> {
        let Some(queues) = self.queue_dirs()? else {
            return Ok(());
        };
        queues
            .names()?
            .iter()
            .filter_map(|name| queues.dir(name).ok()?)
            .try_for_each(|dir| dir.remove_drafts())
    }

    fn read_queue(&self, session: SessionName, dir: &Dir) -> Result<StoredQueue> {
        let mut queue = StoredQueue::empty(session);
        for name in dir.names()? {
            let digits = name.split('.').next().filter(|digits| digits.len() == 10);
            let Some(seq) = digits.and_then(|digits| digits.parse::<u64>().ok()) else {
                continue;
            };
            queue.next_seq = queue.next_seq.max(seq + 1);
            if !pending_names(seq).contains(&name) {
                continue;
            }
            let parsed = json::read::<ParsedRecord>(&self.home, dir, &name);
            if let Some(parsed) = self.home.or_report(parsed).flatten() {
                queue.records.push(Record {
                    seq,
                    ..parsed.into()
                });
            }
        }
        queue.records.dedup_by_key(|record| record.seq);
        Ok(queue)
    }

    /// Saves records, and returns once all are durable. They become visible in the order given.
    pub fn save(&self, session: &SessionName, records: &[&Record]) -> Result<()> {
        let dir = self
            .ensure_dir()?
            .ensure_dir(QUEUES)?
            .ensure_dir(session.as_str())?;
        for group in records.chunks(SYNC_GROUP) {
            let mut drafts = Vec::new();
            for record in group {
                let mut draft = dir.draft()?;
                draft.write(&json::encode(&StoredRecord::from(*record))?)?;
                drafts.push((draft, record_name(record.seq)));
            }
            drafts
                .into_iter()
                .try_for_each(|(draft, name)| draft.replace(&name))?;
        }
        dir.sync()
    }

    /// Removes a record of either kind.
    pub fn discard(&self, ledger: &Ledger, session: &SessionName, seq: u64) -> Result<()> {
        if ledger.remove_job(session, seq)? {
            Ok(())
        } else {
            self.remove(session, seq)
        }
    }

    pub(crate) fn remove(&self, session: &SessionName, seq: u64) -> Result<()> {
        let Some(queues) = self.queue_dirs()? else {
            return Ok(());
        };
        let Some(dir) = queues.dir(session.as_str())? else {
            return Ok(());
        };
        pending_names(seq)
            .iter()
            .try_for_each(|name| dir.remove(name))
    }
}
