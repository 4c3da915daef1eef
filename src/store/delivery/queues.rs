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
/// Records written before any is synced, which is also how many files are open at once.
const SYNC_GROUP: usize = 16;

#[derive(Debug)]
pub struct StoredQueue {
    pub session: SessionName,
    /// The records, in order of their sequence numbers.
    pub records: Vec<Record>,
    pub next_seq: u64,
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
        self.home
            .dir("channels")?
            .map_or(Ok(None), |channels| channels.dir(DIR))
    }

    pub(crate) fn ensure_dir(&self) -> Result<Dir> {
        self.home.ensure_dir("channels")?.ensure_dir(DIR)
    }

    fn queue_dirs(&self) -> Result<Option<Dir>> {
        self.dir()?.map_or(Ok(None), |dir| dir.dir(QUEUES))
    }

    pub fn has_queue(&self, ledger: &Ledger, session: &SessionName) -> Result<bool> {
        Ok(self
            .queue_dirs()?
            .map_or(Ok(false), |queues| queues.has(session.as_str()))?
            || ledger.has_jobs(session)?)
    }

    pub fn queues(&self, ledger: &Ledger) -> Result<Vec<StoredQueue>> {
        let by_name = |queue: StoredQueue| (queue.session.clone(), queue);
        let mut queues: BTreeMap<_, _> = self.record_files()?.into_iter().map(by_name).collect();
        for (session, record) in ledger.stored_jobs()? {
            let empty = StoredQueue {
                session: session.clone(),
                records: Vec::new(),
                next_seq: 1,
            };
            let queue = queues.entry(session).or_insert(empty);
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
        for StoredQueue {
            session, records, ..
        } in self.record_files()?
        {
            let jobs: Vec<&Record> = records.iter().filter(|record| record.is_job()).collect();
            if !jobs.is_empty() {
                ledger
                    .save_jobs(&session, &jobs)
                    .and_then(|()| ledger.sync())?;
                jobs.iter()
                    .try_for_each(|job| self.remove(&session, job.seq))?;
            }
        }
        Ok(())
    }

    pub(crate) fn record_files(&self) -> Result<Vec<StoredQueue>> {
        let Some(queues) = self.queue_dirs()? else {
            return Ok(Vec::new());
        };
        let sessions = self.home.session_names()?;
        let load = |name: &String| {
            let session: SessionName = name.parse().ok()?;
            let dir = self.home.or_report(queues.dir(name))??;
            // On a disk that ignores case, `Bot` has the folder that a former `bot` has left.
            let is_heir = |it: &&SessionName| {
                it.is_same_but_for_case(&session)
                    && queues.still_names(it.as_str(), dir.as_file()) == Ok(true)
            };
            let heir = sessions.iter().find(is_heir).cloned();
            Some(self.queue(heir.unwrap_or(session), &dir))
        };
        queues.names()?.iter().filter_map(load).collect()
    }

    /// Removes what a killed server left. Only the server calls this.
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

    fn queue(&self, session: SessionName, dir: &Dir) -> Result<StoredQueue> {
        let mut queue = StoredQueue {
            session,
            records: Vec::new(),
            next_seq: 1,
        };
        for name in dir.names()? {
            let digits = name.split('.').next().filter(|digits| digits.len() == 10);
            let Some(seq) = digits.and_then(|digits| digits.parse::<u64>().ok()) else {
                continue;
            };
            queue.next_seq = queue.next_seq.max(seq + 1);
            if pending_names(seq).contains(&name) {
                let record = self
                    .home
                    .or_report(json::read::<ParsedRecord>(&self.home, dir, &name));
                queue.records.extend(record.flatten().map(|found| Record {
                    seq,
                    ..found.into()
                }));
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
