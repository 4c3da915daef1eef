//! Decides which round an agent's or a script's post belongs to.
//!
//! A message does not say what it responds to. So the ledger remembers what last woke each session
//! or script, which is its *cause*, and whatever that author posts next continues the same round. A
//! prompt that a person types ends this, and the author's next post starts a new round.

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
    /// Which of the round's allowances was current at the time: 0 at first, and one more each time
    /// that a person continues the round. Under a later allowance, hops are counted afresh.
    pub allowance_seq: u32,
    /// The hop of the wake-ups that the post makes.
    pub hop: u32,
}

impl Cause {
    pub fn start_of(round: i64) -> Self {
        Self {
            round,
            allowance_seq: 0,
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
            allowance_seq: row.get(1)?,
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

/// The messages of one prompt, and when the session was handed that prompt. A digest has several
/// messages, and so covers several wakes.
#[derive(Clone, Debug)]
pub struct HandedMessages {
    pub session: SessionName,
    pub messages: Vec<(Conversation, MessageId)>,
    pub at: Timestamp,
}

/// What may have set an author to work, apart from the server's own wake-ups. The ledger cannot see
/// these events, so the caller looks them up.
#[derive(Clone, Debug, Default)]
pub struct AuthorTriggers {
    /// When a person last typed a prompt into the author's terminal.
    pub typed_at: Option<Timestamp>,
    /// The last message that `wait` gave the author, and when.
    pub waited: Option<Taken>,
    /// The author is a terminal or a headless agent, so all that it posts after one prompt is one
    /// round. A script that nothing has woken starts a new round with each post.
    pub is_agent: bool,
}

/// The author's key in the table `causes`. A session has one cause for all its channels, and a
/// script has one in each.
fn author_key(channel: &ChannelName, author: &Member) -> String {
    match &author.session {
        Some(session) => session.to_string(),
        None => format!("#{channel} @{}", author.handle.lowercase()),
    }
}

impl Ledger {
    /// Records that a session is being handed a prompt. This has three effects:
    ///
    /// - What the session spends from now on counts for the task that the prompt is about, if any.
    /// - If a supervisor watches the member, the wait for a check-in begins.
    /// - The session's next posts continue the round of these messages.
    pub fn record_wake_up(&self, handed: &HandedMessages) -> Result<()> {
        self.transaction(|| {
            self.begin_task_turn(handed)?;
            for (Conversation { channel, file }, id) in &handed.messages {
                let place = Place::new(file, id);
                self.begin_silence(&handed.session, channel, &place, handed.at)?;
            }
            self.store_newest_cause(handed)
        })
    }

    /// A session has only one cause, but a digest may have messages from several rounds. The newest
    /// round counts, at its highest hop. If no message is in a round, the old cause stays.
    fn store_newest_cause(&self, handed: &HandedMessages) -> Result<()> {
        let mut causes = Vec::new();
        for (Conversation { channel, file }, id) in &handed.messages {
            if let Some(cause) = self.cause_of_message(channel, &Place::new(file, id))? {
                causes.push((channel, cause));
            }
        }

        let newest = causes
            .into_iter()
            .max_by_key(|(_, cause)| (cause.round, cause.hop));
        if let Some((channel, cause)) = newest {
            self.store_cause(handed.session.as_str(), channel, cause, handed.at)?;
        }
        Ok(())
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
            allowance_seq,
            hop,
        } = cause;
        let values = params![author_key, channel, round, allowance_seq, hop, Micros(at)];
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

    /// The point from which a post by `author` goes on. The latest of three events decides: a
    /// wake-up by the server, a message from `wait`, or a prompt that a person has typed. Returns
    /// `None` after a typed prompt, or if nothing has woken the author. The post then starts a
    /// round.
    pub(super) fn cause_of_author(
        &self,
        channel: &ChannelName,
        author: &Member,
        prompts: &AuthorTriggers,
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

        // `wait` reads the channel's files itself, so it can return a message before the server has
        // recorded that message in the ledger. The script's last recorded wake then stands in for
        // the missing one.
        let sql = "SELECT id FROM wakes WHERE channel = ? AND member = ? AND session IS NULL
                   ORDER BY id DESC";
        match self.value(sql, params![waited.channel, script.handle])? {
            Some(wake) => self.cause_of_wake(wake),
            None => Ok(None),
        }
    }

    /// The cause of the member that a wake has woken: the same round, one hop further.
    pub(super) fn cause_of_wake(&self, wake: i64) -> Result<Option<Cause>> {
        let sql = "SELECT round, allowance, hop + 1 FROM wakes WHERE id = ?";
        self.row(sql, [wake])
    }

    /// The cause that any reader of this message gets. `None` if the message is in no round.
    ///
    /// The cause is one hop after the message's wakes, or after the post itself if it woke nobody.
    /// The wakes of one message differ only if some were held and then continued, or retried, which
    /// restarts them at hop 0 of a later allowance. The query takes the wake with the latest
    /// allowance, so that the reader goes on from that restart.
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
