//! Writes what the engine decides. What the disk refuses is kept and tried again, so that
//! delivery goes on from memory while a disk is full.

use std::collections::BTreeMap;
use std::mem;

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
        for (session, records) in mem::take(&mut self.unsaved) {
            if let Err(error) = self.write(ledger, &session, &records) {
                result = Err(error);
                self.unsaved.insert(session, records);
            }
        }
        if self.needs_sync {
            let synced = ledger.sync();
            self.needs_sync = synced.is_err();
            result = result.and(synced);
        }

        self.unremoved.retain(|(session, seq)| {
            // A folded notice may go only after the count that stands for it is saved.
            if self.unsaved.contains_key(session) {
                return true;
            }
            let removed = self.files.discard(ledger, session, *seq);
            self.home.or_report(removed).is_none()
        });
        if !self.events.is_empty() {
            let events = mem::take(&mut self.events);
            self.home.or_report(self.files.log(&events));
        }
        result
    }

    /// Jobs go to the ledger, and other records to files. One failing does not stop the other.
    fn write(
        &mut self,
        ledger: &Ledger,
        session: &SessionName,
        records: &BTreeMap<u64, Record>,
    ) -> Result<()> {
        let (jobs, others): (Vec<&Record>, _) =
            records.values().partition(|record| record.is_job());
        let mut saved = Ok(());
        if !jobs.is_empty() {
            saved = ledger.save_jobs(session, &jobs);
            self.needs_sync = true;
        }
        if !others.is_empty() {
            saved = saved.and(self.files.save(session, &others));
        }
        saved
    }
}
