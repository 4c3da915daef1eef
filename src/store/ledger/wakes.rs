//! Wakes, each of which records that one message wakes one member.

use jiff::Timestamp;
use rusqlite::{Params, Row, params};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::columns::{Json, Micros};
use super::database::Ledger;
use crate::Result;
use crate::error::Kind;
use crate::protocol::channel::limits::Limit;
use crate::protocol::session::queue::{Item, Job, Notice};
use crate::protocol::{Author, ChannelName, Conversation, Handle, MessageId, Place, SessionName};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WakeState {
    /// A limit holds it for a person.
    Held,
    /// It has been continued or retried, and the server has yet to queue it.
    Released,
    /// It is a job that is waiting or running.
    Queued,
    /// It is no job, so the ledger follows it no further.
    Sent,
    /// It is a job that has left its queue.
    Closed,
    /// It was held, and a person has dropped it.
    Dropped,
    /// It is a job that failed, and another has taken its place.
    Retried,
}

/// The waking of one member by one message: a row of `wakes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wake {
    pub id: i64,
    pub round: i64,
    pub channel: ChannelName,
    /// The message that wakes the member.
    pub question: Place,
    pub member: Handle,
    /// `None` for a script that waits.
    pub session: Option<SessionName>,
    /// The author of that message.
    pub asker: Author,
    /// For a job, the id that its answer will have.
    pub answer: Option<MessageId>,
    /// When the wake was recorded, or when a person last continued it.
    pub at: Timestamp,
    pub state: WakeState,
    /// The session is on another host.
    pub is_away: bool,
    /// The limit that holds it, or once held it.
    pub held_by: Option<Limit>,
    /// The agent has had its turn. A job that closes without one was dropped.
    pub has_had_turn: bool,
    pub failure: Option<Kind>,
    /// The post that is the answer, if the agent made that itself during its turn.
    pub own_answer: Option<Place>,
}

const SELECT: &str = "SELECT w.id, w.round, w.channel, p.file, p.message, member, session, asker,
    answer, at, state, is_away, held_by, was_asked, failure, own_answer
    FROM wakes w JOIN posts p ON p.id = w.post";

impl TryFrom<&Row<'_>> for Wake {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            round: row.get(1)?,
            channel: row.get(2)?,
            question: Place {
                file: row.get(3)?,
                id: row.get(4)?,
            },
            member: row.get(5)?,
            session: row.get(6)?,
            asker: row.get(7)?,
            answer: row.get(8)?,
            at: row.get::<_, Micros>(9)?.0,
            state: row.get::<_, Json<_>>(10)?.0,
            is_away: row.get(11)?,
            held_by: optional_json(row, 12)?,
            has_had_turn: row.get(13)?,
            failure: optional_json(row, 14)?,
            own_answer: optional_json(row, 15)?,
        })
    }
}

fn optional_json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<T>> {
    let json: Option<Json<T>> = row.get(column)?;
    Ok(json.map(Json::into_inner))
}

impl Wake {
    /// Whether it is a job that is still to be done.
    pub fn is_open(&self) -> bool {
        self.answer.is_some() && matches!(self.state, WakeState::Queued | WakeState::Released)
    }

    /// Whether the member may still be about to get the message. A notice stays pending for good,
    /// since the ledger does not follow its delivery.
    pub fn is_pending(&self) -> bool {
        let may_go_on = matches!(
            self.state,
            WakeState::Queued | WakeState::Sent | WakeState::Held
        );
        may_go_on && !self.has_had_turn
    }

    /// Whether it is a job that will be done with no help from a person. That includes a job whose
    /// message is missing, which is queued again once the message is back.
    pub fn is_awaited(&self) -> bool {
        self.is_open() || (self.answer.is_some() && self.hold() == Some(Limit::Missing))
    }

    /// The limit that holds it now.
    pub fn hold(&self) -> Option<Limit> {
        match self.state {
            WakeState::Held => self.held_by,
            _ => None,
        }
    }

    /// Says why it is held, and what to do about that.
    pub fn why_held(&self) -> Option<String> {
        let limit = self.hold()?;
        let remedy = limit.remedy(&self.channel);
        Some(format!("{limit}; go on with: {remedy}"))
    }

    /// The session whose queue it goes into, and its item there. `None` unless that queue is on
    /// this host.
    pub fn item(&self) -> Option<(SessionName, Item)> {
        let session = self.local_session()?.clone();
        let conversation = Conversation::new(&self.channel, self.question.file.clone());
        let message_id = self.question.id.clone();
        if let Some(answer_id) = self.answer.clone() {
            let job = Job {
                conversation,
                message_id,
                answer_id,
            };
            return Some((session, Item::Job(job)));
        }

        let notice = Notice {
            conversation,
            message_id,
            author: self.asker.clone(),
            prompt: None,
        };
        if self.asker.is_board() {
            Some((session, Item::Task(notice)))
        } else {
            Some((session, Item::Message(notice)))
        }
    }

    /// The session that it wakes, if that is on this host.
    pub fn local_session(&self) -> Option<&SessionName> {
        if self.is_away {
            return None;
        }
        self.session.as_ref()
    }

    /// The state that it has once it is in its queue.
    pub(super) fn state_when_queued(&self) -> WakeState {
        if self.answer.is_some() {
            WakeState::Queued
        } else {
            WakeState::Sent
        }
    }
}

impl Ledger {
    /// `condition` is what follows `WHERE`. In it, `w` is the wake and `p` its post.
    pub(super) fn wakes_where(&self, condition: &str, values: impl Params) -> Result<Vec<Wake>> {
        self.rows(&format!("{SELECT} WHERE {condition}"), values)
    }

    pub(super) fn wake_by_id(&self, id: i64) -> Result<Option<Wake>> {
        Ok(self.wakes_where("w.id = ?", [id])?.pop())
    }

    /// The wake-ups that one message has made, or would have made but for a limit.
    pub fn wakes_of(&self, channel: &ChannelName, place: &Place) -> Result<Vec<Wake>> {
        self.wakes_where(
            "p.channel = ? AND p.message = ? AND p.file = ? AND state != 'retried' ORDER BY w.id",
            params![channel, place.id, place.file],
        )
    }

    pub fn wake_of(
        &self,
        channel: &ChannelName,
        place: &Place,
        member: &Handle,
    ) -> Result<Option<Wake>> {
        let wakes = self.wakes_of(channel, place)?;
        Ok(wakes.into_iter().find(|wake| wake.member == *member))
    }

    /// Returns the job whose answer, or note of failure, is at `place`.
    pub fn answered_by(&self, channel: &ChannelName, place: &Place) -> Result<Option<Wake>> {
        let mut jobs = self.wakes_where("answer = ?", [&place.id])?;
        jobs.retain(|job| job.channel == *channel && job.question.file == place.file);
        Ok(jobs.pop())
    }

    pub(super) fn set_state(&self, wake: &Wake, state: WakeState) -> Result<()> {
        let sql = "UPDATE wakes SET state = ? WHERE id = ?";
        self.run(sql, params![Json(state), wake.id])?;
        Ok(())
    }
}
