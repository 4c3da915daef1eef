//! The posts of a round, and how the round stands for one who waits for it.

use rusqlite::params;

use super::causes::Cause;
use super::database::Ledger;
use super::wakes::Wake;
use crate::Result;
use crate::fs::home::Home;
use crate::protocol::MessageId;
use crate::protocol::{ChannelName, Place, SessionName};

/// The part of a round that has followed from one post, in that post's channel.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub wakes: Vec<Wake>,
    /// What has been posted since, in order.
    pub posts: Vec<Place>,
    /// A note has yet to be posted.
    pub has_note_due: bool,
}

impl Ledger {
    /// The ids of a message's row and of its round.
    pub(super) fn post_of(
        &self,
        channel: &ChannelName,
        Place { file, id }: &Place,
    ) -> Result<Option<(i64, i64)>> {
        let sql = "SELECT id, round FROM posts WHERE channel = ? AND message = ? AND file = ?";
        self.row(sql, params![channel, id, file])
    }

    /// Whether a message has been entered in a round.
    pub fn has_post(&self, channel: &ChannelName, place: &Place) -> Result<bool> {
        Ok(self.post_of(channel, place)?.is_some())
    }

    pub(super) fn add_post(
        &self,
        channel: &ChannelName,
        Place { file, id }: &Place,
        cause: Cause,
    ) -> Result<i64> {
        self.insert(
            "INSERT INTO posts (channel, message, file, round, hop) VALUES (?, ?, ?, ?, ?)",
            params![channel, id, file, cause.round, cause.hop],
        )
    }

    /// A round's first message in one channel.
    pub(super) fn opener(&self, channel: &ChannelName, round: i64) -> Result<Option<Place>> {
        let sql = "SELECT file, message FROM posts WHERE round = ? AND channel = ? ORDER BY id";
        Ok(self
            .row(sql, params![round, channel])?
            .map(|(file, id)| Place { file, id }))
    }

    /// The first message, in this channel, of the round that a message belongs to.
    pub fn opener_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Place>> {
        self.post_of(channel, place)?
            .map_or(Ok(None), |(_, round)| self.opener(channel, round))
    }

    /// `None` if no server has entered the message.
    pub fn round_from(&self, channel: &ChannelName, place: &Place) -> Result<Option<Round>> {
        self.snapshot(|| {
            let Some((post, round)) = self.post_of(channel, place)? else {
                return Ok(None);
            };
            let values = params![round, channel, post];
            let sql = "SELECT file, message FROM posts WHERE round = ? AND channel = ? AND id > ?
                       ORDER BY id";
            let posts = self
                .rows(sql, values)?
                .into_iter()
                .map(|(file, id)| Place { file, id });
            let notes = self.due_notes()?;
            let is_due = |place: &Place| notes.iter().any(|note| note.place == *place);
            let posts = posts.take_while(|place| !is_due(place)).collect();
            let wakes = self.wakes_where(
                "w.round = ? AND w.channel = ? AND post >= ? AND state != 'retried'",
                values,
            )?;
            let has_note_due = notes.iter().any(|note| note.channel == *channel)
                || self.rounds_to_note()?.contains(&(round, channel.clone()));
            Ok(Some(Round {
                wakes,
                posts,
                has_note_due,
            }))
        })
    }

    /// A number that rises with the order in which a channel's messages were entered.
    pub fn order_of(&self, channel: &ChannelName, id: &MessageId) -> Result<Option<i64>> {
        let found = self.row(
            "SELECT id FROM posts WHERE channel = ? AND message = ?",
            params![channel, id],
        )?;
        Ok(found.map(|(order,)| order))
    }

    /// Forgets a channel, so that a new one with its name starts afresh. Its spending still counts
    /// for its agents and for the home.
    fn forget_channel(&self, channel: &ChannelName) -> Result<()> {
        self.transaction(|| {
            let tables = ["posts", "wakes", "causes", "silences", "notes", "alerts"];
            for table in tables.into_iter().chain(self.task_turns()?) {
                self.run(&format!("DELETE FROM {table} WHERE channel = ?"), [channel])?;
            }
            self.run(
                "UPDATE spending SET channel = NULL WHERE channel = ?",
                [channel],
            )
            .map(drop)
        })
    }

    /// Forgets all that waits for a session that has been removed, or for a person because of it.
    pub fn forget_session(&self, session: &SessionName) -> Result<()> {
        self.transaction(|| {
            let sql = "UPDATE wakes SET state = 'dropped' WHERE state = 'held' AND session = ?";
            self.run(sql, [session])?;
            self.run("DELETE FROM alerts WHERE session = ?", [session])?;
            self.forget_cause(session)
        })
    }

    pub fn rename_session(&self, from: &SessionName, to: &SessionName) -> Result<()> {
        self.transaction(|| {
            for table in ["wakes", "alerts", "spending"]
                .into_iter()
                .chain(self.task_turns()?)
            {
                self.run(
                    &format!("UPDATE {table} SET session = ? WHERE session = ?"),
                    [to, from],
                )?;
            }
            self.run(
                "UPDATE OR REPLACE causes SET author = ? WHERE author = ?",
                [to, from],
            )
            .map(drop)
        })
    }
}

impl Home {
    pub(crate) fn forget_rounds(&self, channel: &ChannelName) {
        // A sandbox may keep us out, and stale rounds cost little.
        let _ = Ledger::open(self).and_then(|ledger| ledger.forget_channel(channel));
        let _ = super::import::forget(self, channel);
    }
}
