//! Holds a request whose turns finish no task.
//!
//! No relay limit counts a task's turns, so without this agents could add, fail and reopen tasks
//! all night.

use rusqlite::params;

use super::causes::Cause;
use super::database::Ledger;
use super::rounds::RoundOrigin;
use crate::Result;
use crate::protocol::channel::limits::Limit;
use crate::protocol::team::task::TaskId;
use crate::protocol::{Channel, ChannelName, Member, SessionName};

/// How a request stands on its board, as one of its turns is about to begin.
#[derive(Clone, Copy)]
pub struct RequestStanding {
    pub first: TaskId,
    /// This changes whenever one of its tasks is done, or a person acts on one.
    pub progress: u32,
    /// How many of its other tasks are under way. Their last turns may yet finish them.
    pub undecided: u32,
}

impl Ledger {
    /// Counts a turn. Returns the round for its wake-up, and the limit if that holds it. The held
    /// wake-ups of a request share a round, and so one note and one item of the inbox.
    pub(super) fn count_turn(
        &self,
        channel: &Channel,
        member: &Member,
        request: RequestStanding,
    ) -> Result<(Cause, Option<Limit>)> {
        let name = &channel.name;
        let sql = "SELECT progress, turns, held_round FROM requests WHERE channel = ? AND task = ?";
        let row: Option<(u32, u32, Option<i64>)> = self.row(sql, params![name, request.first])?;
        let (progress, mut turns, mut held_round) = row.unwrap_or_default();
        if progress != request.progress && held_round.is_none() {
            turns = 0;
        }

        let cause = match held_round {
            Some(round) => Cause::start_of(round),
            None => self.open_round(RoundOrigin::ThisHost)?,
        };
        let limit = channel.limits.loop_limit;
        if limit > 0 && turns.saturating_sub(request.undecided) >= limit {
            held_round = Some(cause.round);
        }
        let values = params![name, request.first, request.progress, turns + 1, held_round];
        self.run("REPLACE INTO requests VALUES (?, ?, ?, ?, ?)", values)?;
        if let Some(session) = &member.session {
            let values = params![session, name, request.first];
            self.run("REPLACE INTO counted_turns VALUES (?, ?, ?)", values)?;
        }
        Ok((cause, held_round.map(|_| Limit::NoProgress(limit))))
    }

    /// Takes a session's last turn out of the count, so that work goes on after an outage.
    pub(super) fn uncount_turn(&self, session: &SessionName) -> Result<()> {
        let sql = "UPDATE requests SET turns = max(turns - 1, 0)
                   WHERE (channel, task) IN (SELECT channel, task FROM counted_turns WHERE session = ?)";
        self.run(sql, [session])?;
        self.run("DELETE FROM counted_turns WHERE session = ?", [session])?;
        Ok(())
    }

    /// The first task of each request that is held.
    pub fn held_requests(&self, channel: &ChannelName) -> Result<Vec<TaskId>> {
        if !self.has_table("requests")? {
            return Ok(Vec::new());
        }
        let sql = "SELECT task FROM requests WHERE channel = ? AND held_round NOT NULL";
        let rows: Vec<(TaskId,)> = self.rows(sql, [channel])?;
        Ok(rows.into_iter().map(|(task,)| task).collect())
    }

    /// Gives each held request a fresh allowance.
    pub(super) fn release_requests(&self, channel: &ChannelName) -> Result<()> {
        let sql = "DELETE FROM requests WHERE channel = ? AND held_round NOT NULL";
        self.run(sql, [channel])?;
        Ok(())
    }
}
