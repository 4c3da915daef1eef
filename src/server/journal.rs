//! Writes what the engine decides. What the disk refuses is kept and tried again, so that
//! delivery goes on from memory while a disk is full.

use std::collections::BTreeMap;

use crate::Result;
use crate::protocol::SessionName;
use crate::protocol::queue::{Event, Record};
use crate::store::{EngineFiles, Home};

pub struct Journal {
    home: Home,
    files: EngineFiles,
    unsaved: BTreeMap<SessionName, BTreeMap<u64, Record>>,
    unremoved: Vec<(SessionName, u64)>,
    events: Vec<Event>,
}

impl Journal {
    pub fn new(home: &Home) -> Self {
        Self {
            home: home.clone(),
            files: EngineFiles::new(home.clone()),
            unsaved: BTreeMap::new(),
            unremoved: Vec::new(),
            events: Vec::new(),
        }
    }

    pub fn save(&mut self, session: SessionName, record: Record) {
        self.unsaved.entry(session).or_default().insert(record.seq, record);
    }

    pub fn remove(&mut self, session: SessionName, seq: u64) {
        if let Some(records) = self.unsaved.get_mut(&session) {
            records.remove(&seq);
        }
        self.unremoved.push((session, seq));
    }

    pub fn log(&mut self, event: Event) {
        self.events.push(event);
    }

    /// Once this succeeds, every record is durable.
    pub fn flush(&mut self) -> Result<()> {
        let mut result = Ok(());
        self.unsaved.retain(|session, records| {
            let records: Vec<&Record> = records.values().collect();
            let saved =
                if records.is_empty() { Ok(()) } else { self.files.save(session, &records) };
            saved.map_err(|error| result = Err(error)).is_err()
        });
        // A folded notice may go only after the count that stands for it is saved.
        self.unremoved.retain(|(session, seq)| {
            self.unsaved.contains_key(session)
                || self.home.or_report(self.files.remove(session, *seq)).is_none()
        });
        if !self.events.is_empty() {
            self.home.or_report(self.files.log(&std::mem::take(&mut self.events)));
        }
        result
    }
}
