//! Hand-offs that a limit holds, until a person continues or drops them.
//!
//! The command that continues a hold only marks its wakes as released. The server finds those, and
//! puts them in their queues.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Micros};
use super::database::Ledger;
use super::notes::DueNote;
use super::wakes::{Wake, WakeState};
use crate::Result;
use crate::protocol::inbox::InboxItem;
use crate::protocol::{ChannelName, Handle, Place, SessionName};

/// What a person has decided about held hand-offs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Release {
    Continue,
    Drop,
}

impl Ledger {
    /// Continues or drops all that is held in a channel, and returns it.
    pub fn release(
        &self,
        channel: &ChannelName,
        verdict: Release,
        now: Timestamp,
    ) -> Result<Vec<Wake>> {
        self.transaction(|| {
            let mut held = self.wakes_where("state = 'held' AND w.channel = ?", [channel])?;
            held.sort_by_key(|wake| (wake.round, wake.id));
            self.release_requests(channel)?;
            for of_round in held.chunk_by(|a, b| a.round == b.round) {
                match verdict {
                    Release::Continue => self.continue_round(of_round, now)?,
                    Release::Drop => self.drop_wakes(of_round)?,
                }
            }
            Ok(held)
        })
    }

    /// Releases the held wakes of one round, as the first hop of a fresh allowance.
    fn continue_round(&self, held: &[Wake], now: Timestamp) -> Result<()> {
        let Some(first) = held.first() else {
            return Ok(());
        };
        self.renew_allowance(first.round, held.len())?;

        for wake in held {
            let state = match wake.local_session() {
                Some(_) => WakeState::Released,
                // This host's server has nothing to queue for a script, or for another host.
                None => wake.state_when_queued(),
            };
            self.run(
                "UPDATE wakes SET state = ?1, hop = 0, at = ?2, released_at = ?2,
                    allowance = (SELECT allowance FROM rounds WHERE id = round) WHERE id = ?3",
                params![Json(state), Micros(now), wake.id],
            )?;
        }
        Ok(())
    }

    fn drop_wakes(&self, held: &[Wake]) -> Result<()> {
        for wake in held {
            self.set_state(wake, WakeState::Dropped)?;
        }
        Ok(())
    }

    /// Adds a note that carries a verdict to the other hosts of a shared channel, so that they
    /// continue or drop their copies of the hold. The note goes in the round of `held`.
    pub fn announce(&self, verdict: Release, held: &Wake) -> Result<()> {
        let done = match verdict {
            Release::Continue => "continued",
            Release::Drop => "dropped",
        };
        let text = format!("The operator has {done} what was held.");
        let note = DueNote::new(&held.channel, None, text)?;
        self.transaction(|| {
            let post = self.add_note_to_round(held.round, &note)?;
            let sql = "UPDATE posts SET verdict = ? WHERE id = ?";
            self.run(sql, params![Json(verdict), post])?;
            Ok(())
        })
    }

    /// The verdict that a note carries, if any.
    pub fn verdict_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Release>> {
        let Some(post) = self.post_of(channel, place)? else {
            return Ok(None);
        };
        let sql = "SELECT verdict FROM posts WHERE id = ? AND verdict NOT NULL";
        Ok(self.value(sql, [post.id])?.map(Json::into_inner))
    }

    /// The wakes that the server is to queue. Call [`Self::mark_queued`] once each is in its queue.
    pub fn released(&self) -> Result<Vec<Wake>> {
        self.wakes_where("state = 'released' ORDER BY w.id", [])
    }

    /// Records that a released wake is in its queue.
    pub fn mark_queued(&self, wake: &Wake) -> Result<()> {
        self.set_state(wake, wake.state_when_queued())
    }

    /// A script's wakes that were continued after `since`. The `at` of each is when that happened.
    pub fn continued_for(
        &self,
        channel: &ChannelName,
        member: &Handle,
        since: Timestamp,
    ) -> Result<Vec<Wake>> {
        self.wakes_where(
            "w.channel = ? AND member = ? AND released_at > ? AND session IS NULL
             ORDER BY released_at, w.id",
            params![channel, member, Micros(since)],
        )
    }

    /// The rounds that are due a note about their held wakes, each with the channel. A round is
    /// listed only once its last job there is done, so the note comes after the answers.
    pub(super) fn rounds_with_unnoted_holds(&self) -> Result<Vec<(i64, ChannelName)>> {
        self.rows(
            "SELECT DISTINCT round, channel FROM wakes w INDEXED BY wakes_to_note
             WHERE state = 'held' AND NOT is_noted AND NOT EXISTS (
                SELECT 1 FROM wakes WHERE round = w.round AND state IN ('queued', 'released')
                AND channel = w.channel)",
            [],
        )
    }

    /// Adds one note for each round that has stopped with something held.
    pub fn note_holds(&self) -> Result<()> {
        for (round, channel) in self.rounds_with_unnoted_holds()? {
            self.transaction(|| self.note_hold(round, &channel))?;
        }
        Ok(())
    }

    /// Marks a round's held wakes as noted, and adds the note if this host is to post one.
    fn note_hold(&self, round: i64, channel: &ChannelName) -> Result<()> {
        // This is asked first, because the update makes every hold look as if it had a note.
        let needs_note = self.hold_needs_note(round, channel)?;
        let sql = "UPDATE wakes SET is_noted = 1
                   WHERE round = ? AND state = 'held' AND channel = ? AND NOT is_noted";
        self.run(sql, params![round, channel])?;
        if !needs_note {
            return Ok(());
        }

        let condition = "state = 'held' AND w.channel = ? AND w.round = ? ORDER BY w.id";
        let held = self.wakes_where(condition, params![channel, round])?;
        let Some(text) = hold_text(channel, &held) else {
            return Ok(());
        };
        let opener = self.opener(channel, round)?;
        let note = DueNote::new(channel, opener.as_ref(), text)?;
        self.add_note_to_round(round, &note)?;
        Ok(())
    }

    /// A hold gets one note, from the host on which its round began.
    fn hold_needs_note(&self, round: i64, channel: &ChannelName) -> Result<bool> {
        if self.exists("SELECT 1 FROM rounds WHERE id = ? AND is_away", [round])? {
            return Ok(false);
        }
        let sql =
            "SELECT 1 FROM wakes WHERE round = ? AND state = 'held' AND channel = ? AND is_noted";
        Ok(!self.exists(sql, params![round, channel])?)
    }

    /// One inbox item for each round that has something held in a channel.
    pub fn hold_items(&self) -> Result<Vec<InboxItem>> {
        let held = self.wakes_where("state = 'held' ORDER BY w.channel, w.round, w.id", [])?;
        let rounds = held.chunk_by(|a, b| a.round == b.round && a.channel == b.channel);
        Ok(rounds.filter_map(hold_item).collect())
    }

    /// The oldest held hand-off of each member, and how many that member has.
    pub fn held_members(&self) -> Result<Vec<(Wake, u64)>> {
        let sql =
            "SELECT min(id), count(*) FROM wakes WHERE state = 'held' GROUP BY channel, member";
        let mut members = Vec::new();
        for (oldest, count) in self.rows(sql, [])? {
            if let Some(wake) = self.wake_by_id(oldest)? {
                members.push((wake, count));
            }
        }
        Ok(members)
    }

    /// Like [`Self::held_members`], for each session over all its channels.
    pub fn held_sessions(&self) -> Result<HashMap<SessionName, (Wake, u64)>> {
        let mut sessions = HashMap::new();
        for (wake, count) in self.held_members()? {
            if let Some(session) = wake.local_session().cloned() {
                let (_, total) = sessions.entry(session).or_insert((wake, 0));
                *total += count;
            }
        }
        Ok(sessions)
    }
}

/// The note for the held wakes of one round. It names the first limit that the round reached.
fn hold_text(channel: &ChannelName, held: &[Wake]) -> Option<String> {
    let limit = held.first()?.held_by?;
    let members = members_of(held);
    let mut text = format!(
        "@human {}, so {} {} not asked. Go on with `desk channels continue {channel}`, or add `--drop`.",
        limit.event(),
        Handle::list(&members),
        if members.len() == 1 { "was" } else { "were" },
    );
    if let Some(flag) = limit.flag() {
        text += &format!(" The limit is set with `{flag}`.");
    }
    Some(text)
}

/// The inbox item for the held wakes of one round.
fn hold_item(held: &[Wake]) -> Option<InboxItem> {
    let first = held.first()?;
    let cause = format!("hold {}", first.id);
    let item = InboxItem::hold(&cause, &first.channel, &members_of(held), first.held_by?);
    Some(InboxItem {
        id: Some(first.question.id.clone()),
        count: Some(held.len() as u64),
        session_id: first.session.clone(),
        ..item
    })
}

fn members_of(wakes: &[Wake]) -> Vec<Handle> {
    let mut members: Vec<Handle> = wakes.iter().map(|wake| wake.member.clone()).collect();
    members.sort();
    members.dedup();
    members
}
