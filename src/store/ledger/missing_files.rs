//! Work that waits for a missing file.
//!
//! git can take a channel's files away for a while, as during a stash or a checkout. A hand-off
//! whose message is gone is then *parked* until the message is back. An answer that cannot be
//! posted is kept, so that the agent's turn is not paid for twice.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::Json;
use super::database::Ledger;
use super::wakes::Wake;
use crate::Result;
use crate::error::Kind;
use crate::protocol::session::queue::Job;
use crate::protocol::{Conversation, Handle, MessageId, Place, SessionName};

/// A job's result that has yet to be posted: an answer, or a note of why there is none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unposted {
    pub author: Handle,
    pub text: String,
    pub failure: Option<Kind>,
}

impl Ledger {
    /// Holds a session's hand-off until its message is back. The hold is marked as noted so that it
    /// gets no note, since a post to a file that git has set aside would make a conflict.
    pub fn park(&self, session: &SessionName, at: &Conversation, id: &MessageId) -> Result<()> {
        let sql = "UPDATE wakes SET state = 'held', held_by = 'missing', is_noted = 1
                   WHERE id = ? AND state IN ('queued', 'sent', 'released')";
        for wake in self.wakes_of(&at.channel, &Place::new(&at.file, id))? {
            if wake.session.as_ref() == Some(session) {
                self.run(sql, [wake.id])?;
            }
        }
        Ok(())
    }

    pub fn parked(&self) -> Result<Vec<Wake>> {
        self.wakes_where(
            "state = 'held' AND held_by = 'missing' ORDER BY w.channel, w.round, w.id",
            [],
        )
    }

    /// Lets the server queue a parked hand-off again. Its round gets no fresh allowance.
    pub fn unpark(&self, wake: &Wake) -> Result<()> {
        let sql =
            "UPDATE wakes SET state = 'released', held_by = NULL WHERE id = ? AND state = 'held'";
        self.run(sql, [wake.id])?;
        Ok(())
    }

    /// Stores a job's result durably, or with `None` forgets it.
    pub fn keep_unposted(&self, job: &Job, unposted: Option<&Unposted>) -> Result<()> {
        let sql = "UPDATE wakes SET unposted = ? WHERE answer = ?";
        self.run(sql, params![unposted.map(Json), job.answer_id])?;
        self.sync()
    }

    pub fn unposted(&self, job: &Job) -> Result<Option<Unposted>> {
        let sql = "SELECT unposted FROM wakes WHERE answer = ? AND unposted NOT NULL";
        Ok(self.value(sql, [&job.answer_id])?.map(Json::into_inner))
    }
}
