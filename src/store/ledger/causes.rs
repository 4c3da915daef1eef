//! What last woke each session or script. Whatever it posts continues that round.

use jiff::Timestamp;
use rusqlite::{Row, params};

use super::columns::Micros;
use super::database::Ledger;
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Member, MessageId, Place, SessionName};
use crate::store::delivery::waits::Taken;

/// The point in a round from which a post goes on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cause {
    pub round: i64,
    /// The round's allowance at the time. Under a later one, hops are counted afresh.
    pub allowance: u32,
    /// The hop of the wake-ups that the post makes.
    pub hop: u32,
}

impl Cause {
    pub fn start_of(round: i64) -> Self {
        Self {
            round,
            allowance: 0,
            hop: 0,
        }
    }
}

/// Reads the columns `round, allowance, hop`.
impl TryFrom<&Row<'_>> for Cause {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            round: row.get(0)?,
            allowance: row.get(1)?,
            hop: row.get(2)?,
        })
    }
}

/// An author's cause, and when the author got it.
#[derive(Clone, Copy)]
struct DatedCause {
    cause: Cause,
    at: Timestamp,
}

/// Reads the columns `round, allowance, hop, at`.
impl TryFrom<&Row<'_>> for DatedCause {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            cause: row.try_into()?,
            at: row.get::<_, Micros>(3)?.0,
        })
    }
}

/// A session is being handed these messages.
#[derive(Clone, Debug)]
pub struct Handoff {
    pub session: SessionName,
    pub messages: Vec<(Conversation, MessageId)>,
    pub at: Timestamp,
}

/// What has prompted an author, apart from the server's own wake-ups.
#[derive(Clone, Debug, Default)]
pub struct Prompts {
    /// When a person last typed a prompt into its terminal.
    pub typed_at: Option<Timestamp>,
    /// The last message that `wait` gave it, and when.
    pub waited: Option<Taken>,
    /// It is a terminal or a headless agent, so all that it posts after one prompt is one round.
    pub is_agent: bool,
}

/// A session has one cause for all its channels, and a script has one in each.
fn author_key(channel: &ChannelName, author: &Member) -> String {
    match &author.session {
        Some(session) => session.to_string(),
        None => format!("#{channel} @{}", author.handle.lowercase()),
    }
}

impl Ledger {
    /// Records a wake-up as it begins. Of several messages, the one in the newest round counts.
    pub fn wake_up(&self, handoff: &Handoff) -> Result<()> {
        let session = &handoff.session;
        self.transaction(|| {
            self.begin_task_turn(handoff)?;

            let mut causes = Vec::new();
            for (Conversation { channel, file }, id) in &handoff.messages {
                let place = Place::new(file, id);
                if let Some(cause) = self.cause_of_message(channel, &place)? {
                    causes.push((channel, cause));
                }
                self.begin_silence(session, channel, &place, handoff.at)?;
            }

            let newest = causes
                .into_iter()
                .max_by_key(|(_, cause)| (cause.round, cause.hop));
            if let Some((channel, cause)) = newest {
                self.store_cause(session.as_str(), channel, cause, handoff.at)?;
            }
            Ok(())
        })
    }

    /// Makes the author's further posts go on from `cause`.
    pub(super) fn set_cause(
        &self,
        channel: &ChannelName,
        author: &Member,
        cause: Cause,
        now: Timestamp,
    ) -> Result<()> {
        self.store_cause(&author_key(channel, author), channel, cause, now)
    }

    fn store_cause(
        &self,
        author_key: &str,
        channel: &ChannelName,
        cause: Cause,
        at: Timestamp,
    ) -> Result<()> {
        let Cause {
            round,
            allowance,
            hop,
        } = cause;
        let values = params![author_key, channel, round, allowance, hop, Micros(at)];
        self.run("REPLACE INTO causes VALUES (?, ?, ?, ?, ?, ?)", values)?;
        Ok(())
    }

    /// Lets the session's next post start a round, as after a person's prompt.
    pub fn forget_cause(&self, session: &SessionName) -> Result<()> {
        if self.has_file() {
            self.run("DELETE FROM causes WHERE author = ?", [session])?;
        }
        Ok(())
    }

    /// The round that a post by `author` continues. With `None`, the post starts one.
    pub(super) fn cause_of_author(
        &self,
        channel: &ChannelName,
        author: &Member,
        prompts: &Prompts,
    ) -> Result<Option<Cause>> {
        let sql = "SELECT round, allowance, hop, at FROM causes WHERE author = ?";
        let mut latest: Option<DatedCause> = self.row(sql, [author_key(channel, author)])?;

        if let Some(waited) = &prompts.waited
            && latest.is_none_or(|stored| stored.at < waited.at)
            && let Some(cause) = self.cause_of_wait(waited, author)?
        {
            latest = Some(DatedCause {
                cause,
                at: waited.at,
            });
        }

        let Some(DatedCause { cause, at }) = latest else {
            return Ok(None);
        };
        if prompts.typed_at.is_some_and(|typed_at| typed_at > at) {
            return Ok(None);
        }
        Ok(Some(cause))
    }

    /// The cause of a script that `wait` has given a message.
    fn cause_of_wait(&self, waited: &Taken, script: &Member) -> Result<Option<Cause>> {
        if let Some(cause) = self.cause_of_message(&waited.channel, &waited.place)? {
            return Ok(Some(cause));
        }

        // No server has entered that message yet, so the script's last wake stands in for it.
        let sql = "SELECT id FROM wakes WHERE channel = ? AND member = ? AND session IS NULL
                   ORDER BY id DESC";
        match self.value(sql, params![waited.channel, script.handle])? {
            Some(wake) => self.cause_of_wake(wake),
            None => Ok(None),
        }
    }

    pub(super) fn cause_of_wake(&self, wake: i64) -> Result<Option<Cause>> {
        let sql = "SELECT round, allowance, hop + 1 FROM wakes WHERE id = ?";
        self.row(sql, [wake])
    }

    /// The cause of a member that has been given a message, whether or not that made a wake-up.
    fn cause_of_message(&self, channel: &ChannelName, place: &Place) -> Result<Option<Cause>> {
        self.row(
            "SELECT p.round, coalesce(w.allowance, r.allowance), coalesce(w.hop, p.hop) + 1
             FROM posts p JOIN rounds r ON r.id = p.round LEFT JOIN wakes w ON w.post = p.id
             WHERE p.channel = ? AND p.message = ? AND p.file = ? ORDER BY w.allowance DESC",
            params![channel, place.id, place.file],
        )
    }

    /// The channel whose round a session is in, and since when.
    pub(super) fn last_woken_in(
        &self,
        session: &SessionName,
    ) -> Result<Option<(ChannelName, Timestamp)>> {
        let found = self.row("SELECT channel, at FROM causes WHERE author = ?", [session])?;
        Ok(found.map(|(channel, Micros(at))| (channel, at)))
    }

    /// The channel in which a session was last woken, unless a person has prompted it since.
    pub fn channel_of(
        &self,
        session: &SessionName,
        typed_at: Option<Timestamp>,
    ) -> Result<Option<ChannelName>> {
        let Some((channel, woken_at)) = self.last_woken_in(session)? else {
            return Ok(None);
        };
        if typed_at.is_some_and(|typed_at| typed_at >= woken_at) {
            return Ok(None);
        }
        Ok(Some(channel))
    }
}
