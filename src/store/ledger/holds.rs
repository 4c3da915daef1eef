//! Hand-offs that a limit holds, until a person continues or drops them.

use std::collections::HashMap;

use jiff::Timestamp;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Micros};
use super::database::Ledger;
use super::notes::DueNote;
use super::wakes::{Wake, WakeState};
use crate::Result;
use crate::protocol::channel::limits::Limit;
use crate::protocol::inbox::InboxItem;
use crate::protocol::{ChannelName, Handle, Place, SessionName};

/// What a person has decided about held hand-offs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Release {
    Continue,
    Drop,
}

/// The members that wait in one round, and the first limit that it reached.
fn summarise(held: &[Wake]) -> Option<(Vec<Handle>, Limit)> {
    let mut members: Vec<Handle> = held.iter().map(|wake| wake.member.clone()).collect();
    members.sort();
    members.dedup();
    Some((members, held.first()?.held_by?))
}

impl Ledger {
    fn held_in(&self, channel: &ChannelName, round: i64) -> Result<Vec<Wake>> {
        let condition = "state = 'held' AND w.channel = ? AND w.round = ? ORDER BY w.id";
        self.wakes_where(condition, params![channel, round])
    }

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
            for round in held.chunk_by(|a, b| a.round == b.round) {
                match verdict {
                    Release::Continue => self.go_on(round, now)?,
                    Release::Drop => {
                        round
                            .iter()
                            .try_for_each(|wake| self.set_state(wake, WakeState::Dropped))?;
                    }
                }
            }
            Ok(held)
        })
    }

    /// Gives a round a fresh allowance, of which `used` wake-ups are taken already.
    pub(super) fn renew(&self, round: i64, used: usize) -> Result<()> {
        let sql = "UPDATE rounds SET allowance = allowance + 1, wake_ups = ? WHERE id = ?";
        self.run(sql, params![used, round]).map(drop)
    }

    fn go_on(&self, held: &[Wake], now: Timestamp) -> Result<()> {
        let Some(first) = held.first() else {
            return Ok(());
        };
        self.renew(first.round, held.len())?;
        for wake in held {
            let state = match (wake.item(), &wake.answer) {
                (Some(_), _) => WakeState::Released,
                (None, Some(_)) => WakeState::Queued,
                (None, None) => WakeState::Sent,
            };
            self.run(
                "UPDATE wakes SET state = ?1, hop = 0, at = ?2, released_at = ?2,
                    allowance = (SELECT allowance FROM rounds WHERE id = round) WHERE id = ?3",
                params![Json(state), Micros(now), wake.id],
            )?;
        }
        Ok(())
    }

    /// Adds a note that carries a verdict to the other hosts of a shared channel.
    pub fn announce(&self, verdict: Release, held: &Wake) -> Result<()> {
        let done = if verdict == Release::Continue {
            "continued"
        } else {
            "dropped"
        };
        let note = DueNote::new(
            &held.channel,
            None,
            format!("The operator has {done} what was held."),
        )?;
        self.transaction(|| {
            let post = self.add_note_in(held.round, &note)?;
            self.run(
                "UPDATE posts SET verdict = ? WHERE id = ?",
                params![Json(verdict), post],
            )
            .map(drop)
        })
    }

    /// The verdict that a note carries, if any.
    pub fn verdict_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Release>> {
        let Some((post, _)) = self.post_of(channel, place)? else {
            return Ok(None);
        };
        let found = self.row(
            "SELECT verdict FROM posts WHERE id = ? AND verdict NOT NULL",
            [post],
        )?;
        Ok(found.map(|(Json(verdict),)| verdict))
    }

    /// What the server is to queue. Call [`Self::is_queued`] once each is in its queue.
    pub fn released(&self) -> Result<Vec<Wake>> {
        self.wakes_where("state = 'released' ORDER BY w.id", [])
    }

    pub fn is_queued(&self, wake: &Wake) -> Result<()> {
        self.set_state(
            wake,
            if wake.answer.is_some() {
                WakeState::Queued
            } else {
                WakeState::Sent
            },
        )
    }

    /// What has been continued for a script after `since`. The time of each is that of its release.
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

    /// The rounds whose last job is done, and whose hold has had no note.
    pub(super) fn rounds_to_note(&self) -> Result<Vec<(i64, ChannelName)>> {
        self.rows(
            "SELECT DISTINCT round, channel FROM wakes w INDEXED BY wakes_to_note
             WHERE state = 'held' AND NOT is_noted AND NOT EXISTS (
                SELECT 1 FROM wakes WHERE round = w.round AND state IN ('queued', 'released')
                AND channel = w.channel)",
            [],
        )
    }

    /// Adds one note for each round that has come to rest with something held.
    pub fn note_holds(&self) -> Result<()> {
        for (round, channel) in self.rounds_to_note()? {
            self.transaction(|| self.note_hold(round, &channel))?;
        }
        Ok(())
    }

    fn note_hold(&self, round: i64, channel: &ChannelName) -> Result<()> {
        let values = params![round, channel];
        let is_told = self.exists("SELECT 1 FROM rounds WHERE id = ? AND is_away", [round])?
            || self.exists(
                "SELECT 1 FROM wakes WHERE round = ? AND state = 'held' AND channel = ? AND is_noted",
                values,
            )?;
        let sql = "UPDATE wakes SET is_noted = 1
                   WHERE round = ? AND state = 'held' AND channel = ? AND NOT is_noted";
        self.run(sql, values)?;
        if is_told {
            return Ok(());
        }
        let Some((members, limit)) = summarise(&self.held_in(channel, round)?) else {
            return Ok(());
        };
        let mut text = format!(
            "@human {}, so {} {} not asked. Go on with `desk channels continue {channel}`, or add `--drop`.",
            limit.event(),
            Handle::list(&members),
            if members.len() == 1 { "was" } else { "were" },
        );
        if let Some(flag) = limit.flag() {
            text += &format!(" The limit is set with `{flag}`.");
        }
        let note = DueNote::new(channel, self.opener(channel, round)?.as_ref(), text)?;
        self.add_note_in(round, &note).map(drop)
    }

    /// One inbox item for each round that has something held in a channel.
    pub fn hold_items(&self) -> Result<Vec<InboxItem>> {
        let held = self.wakes_where("state = 'held' ORDER BY w.channel, w.round, w.id", [])?;
        let item = |round: &[Wake]| {
            let (first, (members, limit)) = (round.first()?, summarise(round)?);
            let item = InboxItem::hold(
                &format!("hold {}", first.id),
                &first.channel,
                &members,
                limit,
            );
            let id = Some(first.question.id.clone());
            let count = Some(round.len() as u64);
            Some(InboxItem {
                id,
                count,
                session_id: first.session.clone(),
                ..item
            })
        };
        let is_same = |a: &Wake, b: &Wake| (a.round, &a.channel) == (b.round, &b.channel);
        Ok(held.chunk_by(is_same).filter_map(item).collect())
    }

    /// The oldest held hand-off of each member, with the number that the member has.
    pub fn held_members(&self) -> Result<Vec<(Wake, u64)>> {
        let sql =
            "SELECT min(id), count(*) FROM wakes WHERE state = 'held' GROUP BY channel, member";
        let mut members = Vec::new();
        for (id, count) in self.rows::<(i64, u64)>(sql, [])? {
            members.extend(
                self.wakes_where("w.id = ?", [id])?
                    .pop()
                    .map(|wake| (wake, count)),
            );
        }
        Ok(members)
    }

    /// Like [`Self::held_members`], for each session over all its channels.
    pub fn held_sessions(&self) -> Result<HashMap<SessionName, (Wake, u64)>> {
        let mut sessions: HashMap<SessionName, (Wake, u64)> = HashMap::new();
        for (wake, count) in self.held_members()? {
            let Some((session, _)) = wake.item() else {
                continue;
            };
            sessions.entry(session).or_insert((wake, 0)).1 += count;
        }
        Ok(sessions)
    }
}
