//! Writes what the engine decides. What the disk refuses is kept and tried again, so that
//! delivery goes on from memory while a disk is full.

use std::collections::BTreeMap;

use crate::Result;
use crate::protocol::SessionName;
use crate::protocol::session::queue::{EngineEvent, Record};
use crate::store::{EngineFiles, Home, Ledger};

pub struct Journal {
    home: Home,
    files: EngineFiles,
    unsaved: BTreeMap<SessionName, BTreeMap<u64, Record>>,
    unremoved: Vec<(SessionName, u64)>,
    events: Vec<EngineEvent>,
    /// The ledger has commits that must outlast a power cut.
    pub needs_sync: bool,
}

impl Journal {
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            files: EngineFiles::new(home.clone()),
            unsaved: BTreeMap::new(),
            unremoved: Vec::new(),
            events: Vec::new(),
            needs_sync: false,
        }
    }

    pub fn save(&mut self, session: SessionName, record: Record) {
        self.unsaved
            .entry(session)
            .or_default()
            .insert(record.seq, record);
    }

    pub fn remove(&mut self, session: SessionName, seq: u64) {
        if let Some(records) = self.unsaved.get_mut(&session) {
            records.remove(&seq);
        }
        self.unremoved.push((session, seq));
    }

    pub fn log(&mut self, event: EngineEvent) {
        self.events.push(event);
    }

    /// Once this succeeds, every record is durable.
    pub fn flush(&mut self, ledger: &Ledger) -> Result<()> {
        let mut result = Ok(());
        self.unsaved.retain(|session, records| {
            let (jobs, others): (Vec<&Record>, _) = records.values().partition(|it| it.is_job());
            let mut saved = Ok(());
            if !jobs.is_empty() {
                saved = ledger.save_jobs(session, &jobs);
                self.needs_sync = true;
            }
            if !others.is_empty() {
                saved = saved.and(self.files.save(session, &others));
            }
            saved.map_err(|error| result = Err(error)).is_err()
        });
        if self.needs_sync {
            let synced = ledger.sync();
            self.needs_sync = synced.is_err();
            result = result.and(synced);
        }
        // A folded notice may go only after the count that stands for it is saved.
        self.unremoved.retain(|(session, seq)| {
            self.unsaved.contains_key(session)
                || self
                    .home
                    .or_report(self.files.discard(ledger, session, *seq))
                    .is_none()
        });
        if !self.events.is_empty() {
            self.home
                .or_report(self.files.log(&std::mem::take(&mut self.events)));
        }
        result
    }
}
