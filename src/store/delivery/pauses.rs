//! The sessions that are paused, in three files of `channels/_engine/`.

use serde::{Deserialize, Serialize};

use super::queues::{DIR, EngineFiles};
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::session::queue::{Pause, PauseCause};
use crate::protocol::{Handle, SessionName};
use crate::store::channel::locks::lock_named;

/// The operator's pauses. The original Desk reads this file too.
const OPERATOR_PAUSES: &str = "paused.json";

/// The original Desk refuses to start if its file has a name that it would not give. The operator's
/// pauses of such sessions are kept here.
const OTHER_PAUSES: &str = "paused-others.json";

/// The pauses that `desk down` has made.
const TEAM_PAUSES: &str = "paused-teams.json";

/// Release 0.2.0 had no file of team pauses. It kept them among the operator's, with this reason.
const OLD_TEAM_REASON: &str = "its team is down";

#[derive(Serialize, Deserialize)]
struct PauseFile {
    items: Vec<Pause>,
}

impl Versioned for PauseFile {
    const VERSION: u32 = 2;
}

impl EngineFiles {
    pub fn pauses(&self) -> Result<Vec<Pause>> {
        self.pauses_or(&[])
    }

    /// Reads the pauses. If `paused.json` is missing, writes `known` back and returns that.
    pub fn pauses_or(&self, known: &[Pause]) -> Result<Vec<Pause>> {
        let Some(mut pauses) = self.read_pauses(OPERATOR_PAUSES)? else {
            return self.restore_pauses(known);
        };
        pauses.extend(self.read_pauses(OTHER_PAUSES)?.unwrap_or_default());
        match self.read_pauses(TEAM_PAUSES)? {
            Some(of_teams) => pauses.extend(of_teams),
            None => mark_old_team_pauses(&mut pauses),
        }
        Ok(pauses)
    }

    /// Replaces the session's pause that has the same cause, and keeps its others.
    pub fn add_pause(&self, pause: Pause) -> Result<()> {
        let _lock = lock_named(&self.home, DIR)?;
        let mut pauses = self.pauses()?;
        pauses.retain(|other| other.session_id != pause.session_id || other.cause != pause.cause);
        pauses.push(pause);
        self.save_pauses(pauses)
    }

    /// Ends the session's pause that has the cause `only`, or else all of its pauses. Returns whether
    /// there was one to end.
    pub fn end_pauses(&self, session: &SessionName, only: Option<PauseCause>) -> Result<bool> {
        let is_to_end = |pause: &Pause| {
            pause.session_id == *session && only.is_none_or(|cause| cause == pause.cause)
        };
        if !self.pauses()?.iter().any(is_to_end) {
            return Ok(false);
        }

        let _lock = lock_named(&self.home, DIR)?;
        let mut pauses = self.pauses()?;
        pauses.retain(|pause| !is_to_end(pause));
        self.save_pauses(pauses)?;
        Ok(true)
    }

    /// Gives `to` each pause that `from` has.
    pub fn copy_pauses(&self, from: &SessionName, to: &SessionName) -> Result<()> {
        for mut pause in self.pauses()? {
            if pause.session_id == *from {
                pause.session_id = to.clone();
                self.add_pause(pause)?;
            }
        }
        Ok(())
    }

    fn read_pauses(&self, name: &str) -> Result<Option<Vec<Pause>>> {
        let Some(dir) = self.dir()? else {
            return Ok(None);
        };
        let file = json::read_strictly::<PauseFile>(&dir, name)?;
        Ok(file.map(|file| file.items))
    }

    fn restore_pauses(&self, known: &[Pause]) -> Result<Vec<Pause>> {
        if known.is_empty() {
            return Ok(self.read_pauses(TEAM_PAUSES)?.unwrap_or_default());
        }
        let _lock = lock_named(&self.home, DIR)?;
        self.save_pauses(known.to_vec())?;
        Ok(known.to_vec())
    }

    fn save_pauses(&self, pauses: Vec<Pause>) -> Result<()> {
        let mut of_teams = Vec::new();
        let mut of_operator = Vec::new();
        let mut others = Vec::new();
        for pause in pauses {
            match pause.cause {
                PauseCause::TeamDown => of_teams.push(pause),
                PauseCause::Operator if is_name_of_desk(&pause.session_id) => {
                    of_operator.push(pause);
                }
                PauseCause::Operator => others.push(pause),
            }
        }

        // The teams' file is written first, so that a crash cannot lose an old team pause that is
        // moving there. It is written even if it is empty, since a missing one marks an old home.
        let dir = self.ensure_dir()?;
        json::write(&dir, TEAM_PAUSES, &PauseFile { items: of_teams })?;
        if others.is_empty() {
            dir.remove(OTHER_PAUSES)?;
        } else {
            json::write(&dir, OTHER_PAUSES, &PauseFile { items: others })?;
        }
        json::write(&dir, OPERATOR_PAUSES, &PauseFile { items: of_operator })
    }
}

/// Whether the original Desk accepts this name.
fn is_name_of_desk(name: &SessionName) -> bool {
    let name = name.as_str();
    name.starts_with(|first: char| first.is_ascii_alphabetic())
        && name.chars().all(Handle::is_inner_char)
}

fn mark_old_team_pauses(pauses: &mut [Pause]) {
    for pause in pauses {
        if let Some(reason) = &pause.reason
            && reason.as_str() == OLD_TEAM_REASON
        {
            pause.cause = PauseCause::TeamDown;
        }
    }
}
