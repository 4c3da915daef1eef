//! What woke each session or script last. Whatever it posts continues that round.

use jiff::Timestamp;
use rusqlite::params;

use super::columns::Micros;
use super::database::Ledger;
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Member, MessageId, Place, SessionName};
use crate::store::delivery::waits::Taken;

/// A place in a round, from which a post goes on.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cause {
    pub round: i64,
    /// The round's allowance at the time. Under a later one, hops are counted afresh.
    pub allowance: u32,
    /// The hop of the wake-ups that the post makes.
    pub hop: u32,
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

/// A session has one cause for all its channels.
fn key(channel: &ChannelName, author: &Member) -> String {
    let of_script = || format!("#{channel} @{}", author.handle.lowercase());
    author
        .session
        .as_ref()
        .map_or_else(of_script, SessionName::to_string)
}

impl Ledger {
    pub(super) fn cause_of_wake(&self, wake: i64) -> Result<Option<Cause>> {
        let found = self.row(
            "SELECT round, allowance, hop + 1 FROM wakes WHERE id = ?",
            [wake],
        )?;
        Ok(found.map(|(round, allowance, hop)| Cause {
            round,
            allowance,
            hop,
        }))
    }

    /// The cause of one who has been given a message, whether or not that made a wake-up.
    fn cause_of_message(
        &self,
        channel: &ChannelName,
        Place { file, id }: &Place,
    ) -> Result<Option<Cause>> {
        let found = self.row(
            "SELECT p.round, coalesce(w.allowance, r.allowance), coalesce(w.hop, p.hop) + 1
             FROM posts p JOIN rounds r ON r.id = p.round LEFT JOIN wakes w ON w.post = p.id
             WHERE p.channel = ? AND p.message = ? AND p.file = ? ORDER BY w.allowance DESC",
            params![channel, id, file],
        )?;
        Ok(found.map(|(round, allowance, hop)| Cause {
            round,
            allowance,
            hop,
        }))
    }

    fn set_cause(
        &self,
        author: &str,
        channel: &ChannelName,
        cause: Cause,
        at: Timestamp,
    ) -> Result<()> {
        let Cause {
            round,
            allowance,
            hop,
        } = cause;
        let values = params![author, channel, round, allowance, hop, Micros(at)];
        self.run("REPLACE INTO causes VALUES (?, ?, ?, ?, ?, ?)", values)
            .map(drop)
    }

    /// Makes a round that an agent has opened the cause of its further posts.
    pub(super) fn keep_to(
        &self,
        channel: &ChannelName,
        author: &Member,
        cause: Cause,
        now: Timestamp,
    ) -> Result<()> {
        self.set_cause(&key(channel, author), channel, cause, now)
    }

    /// Records a wake-up as it begins. Of several messages, the one in the newest round counts.
    pub fn wake_up(
        &self,
        waking @ Handoff {
            session,
            messages,
            at,
        }: &Handoff,
    ) -> Result<()> {
        self.transaction(|| {
            self.begin_task_turn(waking)?;
            let mut causes = Vec::new();
            for (Conversation { channel, file }, id) in messages {
                let place = Place::new(file, id);
                causes.extend(
                    self.cause_of_message(channel, &place)?
                        .map(|it| (channel, it)),
                );
                self.begin_silence(session, channel, &place, *at)?;
            }
            match causes
                .into_iter()
                .max_by_key(|(_, cause)| (cause.round, cause.hop))
            {
                Some((channel, cause)) => self.set_cause(session.as_str(), channel, cause, *at),
                None => Ok(()),
            }
        })
    }

    /// Lets the session's next post start a round, as after a person's prompt.
    pub fn forget_cause(&self, session: &SessionName) -> Result<()> {
        self.run("DELETE FROM causes WHERE author = ?", [session])
            .map(drop)
    }

    /// The round that a post by `author` continues. With `None`, it starts one.
    pub(super) fn cause(
        &self,
        channel: &ChannelName,
        author: &Member,
        prompts: &Prompts,
    ) -> Result<Option<Cause>> {
        let sql = "SELECT round, allowance, hop, at FROM causes WHERE author = ?";
        let stored = self.row(sql, [key(channel, author)])?;
        let mut latest = stored.map(|(round, allowance, hop, Micros(at))| {
            (
                Cause {
                    round,
                    allowance,
                    hop,
                },
                at,
            )
        });
        if let Some(Taken {
            channel: its_channel,
            place,
            at,
        }) = &prompts.waited
            && latest.is_none_or(|(_, earlier)| earlier < *at)
        {
            let cause = match self.cause_of_message(its_channel, place)? {
                // After a time with no server, the script has gone on to later messages.
                None => self.cause_of_last_wake(its_channel, author)?,
                cause => cause,
            };
            latest = cause.map(|cause| (cause, *at)).or(latest);
        }
        let is_superseded = |at| prompts.typed_at.is_some_and(|typed_at| typed_at > at);
        Ok(latest
            .filter(|(_, at)| !is_superseded(*at))
            .map(|(cause, _)| cause))
    }

    fn cause_of_last_wake(&self, channel: &ChannelName, script: &Member) -> Result<Option<Cause>> {
        let sql = "SELECT id FROM wakes WHERE channel = ? AND member = ? AND session IS NULL
                   ORDER BY id DESC";
        let last = self.row(sql, params![channel, script.handle])?;
        last.map_or(Ok(None), |(wake,)| self.cause_of_wake(wake))
    }

    /// The channel whose round a session is in, and since when.
    pub(super) fn errand(&self, session: &SessionName) -> Result<Option<(ChannelName, Timestamp)>> {
        let found = self.row("SELECT channel, at FROM causes WHERE author = ?", [session])?;
        Ok(found.map(|(channel, Micros(at))| (channel, at)))
    }

    /// The channel in which a session was last woken, unless a person has prompted it since.
    pub fn channel_of(
        &self,
        session: &SessionName,
        typed_at: Option<Timestamp>,
    ) -> Result<Option<ChannelName>> {
        let errand = self
            .errand(session)?
            .filter(|(_, at)| typed_at.is_none_or(|typed| typed < *at));
        Ok(errand.map(|(channel, _)| channel))
    }
}
