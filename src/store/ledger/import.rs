//! Takes in `state/rounds/<channel>.json`, in which desk 0.1.0 kept a channel's rounds.

use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::causes::Cause;
use super::columns::{Json, Micros};
use super::database::Ledger;
use super::notes::DueNote;
use super::spending::Day;
use super::wakes::WakeState;
use crate::Result;
use crate::error::Kind;
use crate::fs::home::Home;
use crate::fs::json::{self, Versioned};
use crate::protocol::channel::limits::Limit;
use crate::protocol::session::queue::{Folded, Item, Notice};
use crate::protocol::{Author, Channel, ChannelName, Handle, MessageId, Place, SessionName};
use crate::store::delivery::queues::{EngineFiles, StoredQueue};

const DIR: &str = "state/rounds";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OldLedger {
    rounds: Vec<OldRound>,
    due_notes: Vec<OldNote>,
    /// The loop limit that held the whole channel.
    looped_at: Option<u32>,
    spent: Option<(Date, u64)>,
}

impl Versioned for OldLedger {}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OldRound {
    opener: Place,
    wakes: Vec<OldWake>,
    posts: Vec<Place>,
    #[serde(default)]
    is_away: bool,
}

#[derive(Serialize, Deserialize)]
struct OldWake {
    session: SessionName,
    member: Handle,
    question: Place,
    asker: Author,
    hop: u32,
    answer: Option<MessageId>,
    is_open: bool,
    failure: Option<Kind>,
    #[serde(default)]
    was_asked: bool,
    #[serde(default)]
    own_answer: Option<Place>,
    #[serde(default)]
    is_away: bool,
}

#[derive(Serialize, Deserialize)]
struct OldNote {
    place: Place,
    after: Option<MessageId>,
    text: String,
}

fn file_name(channel: &ChannelName) -> String {
    format!("{channel}.json")
}

pub(super) fn forget(home: &Home, channel: &ChannelName) -> Result<()> {
    home.dir(DIR)?
        .map_or(Ok(()), |dir| dir.remove(&file_name(channel)))
}

impl Ledger {
    /// Only the server calls this, before it loads the queues. A crash may make it run again.
    pub fn import(
        &self,
        home: &Home,
        find: impl Fn(&ChannelName) -> Option<Channel>,
    ) -> Result<()> {
        let Some(dir) = home.dir(DIR)? else {
            return Ok(());
        };
        for name in dir.names()? {
            let channel = name
                .strip_suffix(".json")
                .and_then(|stem| find(&stem.parse().ok()?));
            let Some(channel) = channel else { continue };
            let Some(old) = json::read::<OldLedger>(home, &dir, &name)? else {
                continue;
            };
            self.transaction(|| {
                if self.is_first(&format!("import {name}"))? {
                    self.import_one(&channel.name, &old)
                } else {
                    Ok(())
                }
            })?;
            if let Some(limit) = old.looped_at {
                self.keep_held(home, &channel, Limit::Loop(limit))?;
            }
            self.sync()?;
            dir.remove(&name)?;
        }
        Ok(())
    }

    fn import_one(&self, channel: &ChannelName, old: &OldLedger) -> Result<()> {
        for OldRound {
            opener,
            wakes,
            posts,
            is_away,
        } in &old.rounds
        {
            let cause = self.open_round(*is_away)?;
            for place in std::iter::once(opener).chain(posts) {
                self.ensure_post(channel, place, cause)?;
            }
            wakes
                .iter()
                .try_for_each(|wake| self.import_wake(channel, wake, cause))?;
        }
        for OldNote { place, after, text } in &old.due_notes {
            let place = place.clone();
            let after = after.clone();
            let text = text.clone();
            self.add_note(&DueNote {
                channel: channel.clone(),
                place,
                after,
                text,
            })?;
        }
        if let Some((date, tokens)) = old.spent {
            let sql = "INSERT INTO spending (at, channel, tokens, charge) VALUES (?1, ?2, ?3, ?3)";
            self.run(
                sql,
                params![
                    Micros(Day::of(date).start),
                    channel,
                    tokens.min(u32::MAX.into())
                ],
            )?;
        }
        Ok(())
    }

    /// Returns the id of a message's row, which is added in `cause`'s round if there is none.
    fn ensure_post(&self, channel: &ChannelName, place: &Place, cause: Cause) -> Result<i64> {
        match self.post_of(channel, place)? {
            Some((post, _)) => Ok(post),
            None => self.add_post(channel, place, cause),
        }
    }

    fn import_wake(&self, channel: &ChannelName, wake: &OldWake, cause: Cause) -> Result<()> {
        let state = match (&wake.answer, wake.is_open) {
            (None, _) => WakeState::Sent,
            (Some(_), true) => WakeState::Queued,
            (Some(_), false) => WakeState::Closed,
        };
        self.run(
            "UPDATE rounds SET wake_ups = wake_ups + 1 WHERE id = ?",
            [cause.round],
        )?;
        self.run(
            "INSERT INTO wakes (post, round, allowance, hop, channel, member, session, asker, answer,
                                at, state, is_away, was_asked, failure, own_answer)
             VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                self.ensure_post(channel, &wake.question, cause)?,
                cause.round,
                wake.hop,
                channel,
                wake.member,
                wake.session,
                wake.asker,
                wake.answer,
                Micros(Timestamp::now()),
                Json(state),
                wake.is_away,
                wake.was_asked,
                wake.failure.map(Json),
                wake.own_answer.as_ref().map(Json),
            ],
        )
        .map(drop)
    }

    /// The old loop limit held a channel's items in their queues. They become held hand-offs.
    fn keep_held(&self, home: &Home, channel: &Channel, limit: Limit) -> Result<()> {
        let files = EngineFiles::new(home.clone());
        let cause = self.open_round(false)?;
        for StoredQueue {
            session, records, ..
        } in files.record_files()?
        {
            let Some(member) = channel.member_of_session(&session) else {
                continue;
            };
            for record in records
                .iter()
                .filter(|it| it.item.channel() == Some(&channel.name))
            {
                let (question, answer) = match &record.item {
                    Item::Job(job) => (job.question(), Some(job.answer_id.clone())),
                    Item::Message(Notice {
                        conversation,
                        message_id: id,
                        ..
                    })
                    | Item::Folded(Folded {
                        conversation,
                        last_id: id,
                        ..
                    }) => (Place::new(&conversation.file, id), None),
                    Item::Task(_) | Item::Briefing { .. } | Item::Prompt { .. } => continue,
                };
                let known = || self.wake_of(&channel.name, &question, &member.handle);
                if known()?.is_none() {
                    let asker = match &record.item {
                        Item::Message(notice) => notice.author.clone(),
                        _ => (&Handle::desk()).into(),
                    };
                    let wake = OldWake {
                        session: session.clone(),
                        member: member.handle.clone(),
                        question: question.clone(),
                        asker,
                        hop: 0,
                        answer,
                        is_open: true,
                        failure: None,
                        was_asked: false,
                        own_answer: None,
                        is_away: false,
                    };
                    self.import_wake(&channel.name, &wake, cause)?;
                }
                let sql = "UPDATE wakes SET state = 'held', held_by = ?, is_noted = 1 WHERE id = ?";
                self.run(sql, params![Json(limit), known()?.map(|wake| wake.id)])?;
                self.sync()?;
                files.remove(&session, record.seq)?;
            }
        }
        Ok(())
    }
}
