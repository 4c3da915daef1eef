//! Keeps the ledger in step when a channel is destroyed, or a session is removed or renamed.

use super::database::Ledger;
use super::import;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::{ChannelName, SessionName};

const TABLES_OF_CHANNELS: [&str; 11] = [
    "posts",
    "wakes",
    "causes",
    "silences",
    "notes",
    "alerts",
    "task_turns",
    "team_tasks",
    "landing_queues",
    "requests",
    "counted_turns",
];

const TABLES_OF_SESSIONS: [&str; 4] = ["wakes", "alerts", "spending", "task_turns"];

impl Home {
    /// Removes what the ledger has of a destroyed channel, as far as that is possible.
    pub(crate) fn forget_rounds(&self, channel: &ChannelName) {
        // Errors are ignored. A command in a sandbox may not write the ledger, and stale rounds
        // cost little.
        let _ = Ledger::open(self).and_then(|ledger| ledger.forget_channel(channel));
        let _ = import::remove_old_file(self, channel);
    }
}

impl Ledger {
    /// Forgets a channel, so that a new one with its name starts afresh. Its spending still counts
    /// for its agents and for the home.
    fn forget_channel(&self, channel: &ChannelName) -> Result<()> {
        if !self.has_file() {
            return Ok(());
        }
        self.transaction(|| {
            for table in TABLES_OF_CHANNELS {
                self.run(&format!("DELETE FROM {table} WHERE channel = ?"), [channel])?;
            }
            let sql = "UPDATE spending SET channel = NULL WHERE channel = ?";
            self.run(sql, [channel])?;
            Ok(())
        })
    }

    /// Forgets all that waits for a session that has been removed, or for a person because of it.
    pub fn forget_session(&self, session: &SessionName) -> Result<()> {
        if !self.has_file() {
            return Ok(());
        }
        self.transaction(|| {
            let sql = "UPDATE wakes SET state = 'dropped' WHERE state = 'held' AND session = ?";
            self.run(sql, [session])?;
            self.run("DELETE FROM alerts WHERE session = ?", [session])?;
            self.forget_cause(session)
        })
    }

    pub fn rename_session(&self, from: &SessionName, to: &SessionName) -> Result<()> {
        if !self.has_file() {
            return Ok(());
        }
        self.transaction(|| {
            for table in TABLES_OF_SESSIONS {
                let sql = format!("UPDATE {table} SET session = ? WHERE session = ?");
                self.run(&sql, [to, from])?;
            }
            let sql = "UPDATE OR REPLACE unpriced SET session = ? WHERE session = ?";
            self.run(sql, [to, from])?;
            let sql = "UPDATE OR REPLACE causes SET author = ? WHERE author = ?";
            self.run(sql, [to, from])?;
            Ok(())
        })
    }
}
