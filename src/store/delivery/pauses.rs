//! `channels/_engine/paused.json`: the sessions that the operator has paused.

use serde::{Deserialize, Serialize};

use super::queues::{DIR, EngineFiles};
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::SessionName;
use crate::protocol::queue::Pause;
use crate::store::channel::disk::lock_name;

const PAUSES: &str = "paused.json";

#[derive(Serialize, Deserialize)]
struct Pauses {
    items: Vec<Pause>,
}

impl Versioned for Pauses {
    const VERSION: u32 = 2;
}

impl EngineFiles {
    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.pauses_or(&[])
    }

    /// Reads the pauses. If the file is missing or damaged, writes `known` back and returns that.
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
}
