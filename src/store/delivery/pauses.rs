//! `channels/_engine/paused.json`: the sessions that the operator has paused.

use serde::{Deserialize, Serialize};

use super::queues::{DIR, EngineFiles};
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::Handle;
use crate::protocol::SessionName;
use crate::protocol::session::queue::Pause;
use crate::store::channel::disk::lock_name;

const PAUSES: &str = "paused.json";

/// Desk refuses to start if its file has a name that it would not give, so those are kept apart.
const OTHER_PAUSES: &str = "paused-others.json";

fn suits_desk(pause: &Pause) -> bool {
    let name = pause.session_id.as_str();
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(Handle::is_inner_char)
}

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

    /// Reads the pauses. If their file is missing, writes `known` back and returns that.
    pub fn pauses_or(&self, known: &[Pause]) -> Result<Vec<Pause>> {
        let read = |name| {
            self.dir()?
                .map_or(Ok(None), |dir| json::read_strictly::<Pauses>(&dir, name))
        };
        if let Some(Pauses { mut items }) = read(PAUSES)? {
            items.extend(
                read(OTHER_PAUSES)?
                    .into_iter()
                    .flat_map(|others| others.items),
            );
            return Ok(items);
        }
        if !known.is_empty() {
            let _lock = lock_name(&self.home, DIR)?;
            self.save_pauses(known.to_vec())?;
        }
        Ok(known.to_vec())
    }

    fn save_pauses(&self, pauses: Vec<Pause>) -> Result<()> {
        let (dir, (items, others)) = (
            self.ensure_dir()?,
            pauses.into_iter().partition::<Vec<_>, _>(suits_desk),
        );
        if others.is_empty() {
            dir.remove(OTHER_PAUSES)?
        } else {
            json::write(&dir, OTHER_PAUSES, &Pauses { items: others })?
        }
        json::write(&dir, PAUSES, &Pauses { items })
    }

    /// Pauses a session, or resumes it if `pause` is `None`.
    pub fn set_pause(&self, session: &SessionName, pause: Option<Pause>) -> Result<()> {
        let _lock = lock_name(&self.home, DIR)?;
        let mut items = self.pauses()?;
        items.retain(|pause| pause.session_id != *session);
        items.extend(pause);
        self.save_pauses(items)
    }
}
