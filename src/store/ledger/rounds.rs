//! Rounds: their allowances, their posts, and their progress, for a command that waits for a round
//! to end.

use rusqlite::params;

use super::causes::Cause;
use super::database::Ledger;
use super::wakes::Wake;
use crate::Result;
use crate::protocol::{ChannelName, MessageId, Place};

/// The part of a round that has followed from one post, in that post's channel.
#[derive(Clone, Debug, Default)]
pub struct Round {
    pub wakes: Vec<Wake>,
    /// What has been posted since, in order.
    pub posts: Vec<Place>,
    /// desk has yet to post a note in this channel, such as the one that reports a hold.
    pub has_note_due: bool,
}

/// Where a round began. That host posts its notes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RoundOrigin {
    ThisHost,
    OtherHost,
}

/// A message's row in `posts`.
#[derive(Clone, Copy)]
pub(super) struct PostRow {
    pub id: i64,
    pub round: i64,
}

impl Ledger {
    pub(super) fn open_round(&self, origin: RoundOrigin) -> Result<Cause> {
        let is_away = origin == RoundOrigin::OtherHost;
        let round = self.insert("INSERT INTO rounds (is_away) VALUES (?)", [is_away])?;
        Ok(Cause::start_of(round))
    }

    /// How many wake-ups a round has made under its current allowance.
    pub(super) fn wake_ups_in(&self, round: i64) -> Result<u32> {
        let sql = "SELECT wake_ups FROM rounds WHERE id = ?";
        Ok(self.value(sql, [round])?.unwrap_or_default())
    }

    pub(super) fn count_wake_up(&self, round: i64) -> Result<()> {
        let sql = "UPDATE rounds SET wake_ups = wake_ups + 1 WHERE id = ?";
        self.run(sql, [round])?;
        Ok(())
    }

    /// The number of the round's current allowance, which is how often it has been renewed.
    pub(super) fn current_allowance_seq(&self, round: i64) -> Result<u32> {
        let sql = "SELECT allowance FROM rounds WHERE id = ?";
        Ok(self.value(sql, [round])?.unwrap_or_default())
    }

    /// Gives a round a fresh allowance, of which `used` wake-ups are taken already.
    pub(super) fn renew_allowance(&self, round: i64, used: usize) -> Result<()> {
        let sql = "UPDATE rounds SET allowance = allowance + 1, wake_ups = ? WHERE id = ?";
        self.run(sql, params![used, round])?;
        Ok(())
    }

    /// Moves a cause to its round's current allowance. A person may have continued the round while
    /// the author was at work. That work then counts as the first hop of the fresh allowance, so
    /// the old hop count does not hold its posts again.
    pub(super) fn under_current_allowance(&self, cause: Cause) -> Result<Cause> {
        let allowance_seq = self.current_allowance_seq(cause.round)?;
        if allowance_seq == cause.allowance_seq {
            return Ok(cause);
        }
        Ok(Cause {
            round: cause.round,
            allowance_seq,
            hop: cause.hop.min(1),
        })
    }

    pub(super) fn post_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<PostRow>> {
        let sql = "SELECT id, round FROM posts WHERE channel = ? AND message = ? AND file = ?";
        let found = self.row(sql, params![channel, place.id, place.file])?;
        Ok(found.map(|(id, round)| PostRow { id, round }))
    }

    /// Whether a message has been entered in a round.
    pub fn has_post(&self, channel: &ChannelName, place: &Place) -> Result<bool> {
        Ok(self.post_of(channel, place)?.is_some())
    }

    /// Returns the id of the new row.
    pub(super) fn add_post(
        &self,
        channel: &ChannelName,
        place: &Place,
        cause: Cause,
    ) -> Result<i64> {
        self.insert(
            "INSERT INTO posts (channel, message, file, round, hop) VALUES (?, ?, ?, ?, ?)",
            params![channel, place.id, place.file, cause.round, cause.hop],
        )
    }

    /// Returns a message's row, which is added in `cause`'s round if there is none.
    pub(super) fn ensure_post(
        &self,
        channel: &ChannelName,
        place: &Place,
        cause: Cause,
    ) -> Result<PostRow> {
        if let Some(post) = self.post_of(channel, place)? {
            return Ok(post);
        }
        Ok(PostRow {
            id: self.add_post(channel, place, cause)?,
            round: cause.round,
        })
    }

    /// A round's first message in one channel.
    pub(super) fn opener(&self, channel: &ChannelName, round: i64) -> Result<Option<Place>> {
        let sql = "SELECT file, message FROM posts WHERE round = ? AND channel = ? ORDER BY id";
        self.row(sql, params![round, channel])
    }

    /// The first message, in this channel, of the round that a message belongs to.
    pub fn opener_of(&self, channel: &ChannelName, place: &Place) -> Result<Option<Place>> {
        match self.post_of(channel, place)? {
            Some(post) => self.opener(channel, post.round),
            None => Ok(None),
        }
    }

    /// What has followed from a message. `None` if no server has entered it.
    pub fn round_from(&self, channel: &ChannelName, place: &Place) -> Result<Option<Round>> {
        self.snapshot(|| match self.post_of(channel, place)? {
            Some(post) => self.round_after(channel, post).map(Some),
            None => Ok(None),
        })
    }

    fn round_after(&self, channel: &ChannelName, post: PostRow) -> Result<Round> {
        let values = params![post.round, channel, post.id];
        let sql = "SELECT file, message FROM posts WHERE round = ? AND channel = ? AND id > ?
                   ORDER BY id";
        let mut posts: Vec<Place> = self.rows(sql, values)?;

        // A note has its row before it is posted, so the list stops short of the first such note.
        let notes = self.due_notes()?;
        let is_unposted = |place: &Place| notes.iter().any(|note| note.place == *place);
        if let Some(first_unposted) = posts.iter().position(is_unposted) {
            posts.truncate(first_unposted);
        }

        let wakes = self.wakes_where(
            "w.round = ? AND w.channel = ? AND post >= ? AND state != 'retried'",
            values,
        )?;
        let round_here = (post.round, channel.clone());
        let has_note_due = notes.iter().any(|note| note.channel == *channel)
            || self.rounds_with_unnoted_holds()?.contains(&round_here);
        Ok(Round {
            wakes,
            posts,
            has_note_due,
        })
    }

    /// A number that rises with the order in which a channel's messages were entered.
    pub fn order_of(&self, channel: &ChannelName, id: &MessageId) -> Result<Option<i64>> {
        let sql = "SELECT id FROM posts WHERE channel = ? AND message = ?";
        self.value(sql, params![channel, id])
    }
}
