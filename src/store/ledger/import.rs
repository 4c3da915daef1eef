//! Imports `state/rounds/<channel>.json`, in which desk 0.1.0 kept a channel's rounds.

use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::causes::Cause;
use super::columns::{Json, Micros};
use super::database::Ledger;
use super::notes::DueNote;
use super::rounds::RoundOrigin;
use super::spending::Day;
use super::wakes::WakeState;
use crate::Result;
use crate::error::Kind;
use crate::fs::home::Home;
use crate::fs::json::{self, Versioned};
use crate::protocol::channel::limits::Limit;
use crate::protocol::session::queue::Item;
use crate::protocol::{
    Author, Channel, ChannelName, Handle, Member, MessageId, Place, SessionName,
};
use crate::store::delivery::queues::EngineFiles;

const DIR: &str = "state/rounds";

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OldLedger {
    rounds: Vec<OldRound>,
    due_notes: Vec<OldNote>,
    /// The loop limit that held the whole channel.
    looped_at: Option<u32>,
    /// A day, and the tokens that were spent on it.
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
    has_had_turn: bool,
    #[serde(default)]
    own_answer: Option<Place>,
    #[serde(default)]
    is_away: bool,
}

impl OldWake {
    /// The wake that a queued item stands for. `None` if no message has caused the item.
    fn of_item(item: &Item, session: &SessionName, member: &Member) -> Option<Self> {
        let question = match item {
            Item::Job(job) => job.question(),
            Item::Message(notice) => Place::new(&notice.conversation.file, &notice.message_id),
            Item::Folded(folded) => Place::new(&folded.conversation.file, &folded.last_id),
            Item::Task(_) | Item::Briefing { .. } | Item::Prompt { .. } => return None,
        };
        let asker = match item {
            Item::Message(notice) => notice.author.clone(),
            _ => (&Handle::desk()).into(),
        };
        let answer = match item {
            Item::Job(job) => Some(job.answer_id.clone()),
            _ => None,
        };
        Some(Self {
            session: session.clone(),
            member: member.handle.clone(),
            question,
            asker,
            hop: 0,
            answer,
            is_open: true,
            failure: None,
            has_had_turn: false,
            own_answer: None,
            is_away: false,
        })
    }

    fn state(&self) -> WakeState {
        match self.answer {
            None => WakeState::Sent,
            Some(_) if self.is_open => WakeState::Queued,
            Some(_) => WakeState::Closed,
        }
    }
}

#[derive(Serialize, Deserialize)]
struct OldNote {
    place: Place,
    after: Option<MessageId>,
    text: String,
}

pub(super) fn remove_old_file(home: &Home, channel: &ChannelName) -> Result<()> {
    match home.dir(DIR)? {
        Some(dir) => dir.remove(&format!("{channel}.json")),
        None => Ok(()),
    }
}

fn channel_of_file(name: &str) -> Option<ChannelName> {
    name.strip_suffix(".json")?.parse().ok()
}

impl Ledger {
    /// Moves each channel's old file into the ledger, and deletes the file. Only the server calls
    /// this, before it loads the queues. It is safe to run again after a crash.
    pub fn import(
        &self,
        home: &Home,
        find_channel: impl Fn(&ChannelName) -> Option<Channel>,
    ) -> Result<()> {
        let Some(dir) = home.dir(DIR)? else {
            return Ok(());
        };
        for file in dir.names()? {
            let Some(channel) = channel_of_file(&file).and_then(|name| find_channel(&name)) else {
                continue;
            };
            let Some(old) = json::read::<OldLedger>(home, &dir, &file)? else {
                continue;
            };

            self.transaction(|| {
                if self.mark_done(&format!("import {file}"))? {
                    self.import_channel(&channel.name, &old)?;
                }
                Ok(())
            })?;
            if let Some(limit) = old.looped_at {
                self.import_held_items(home, &channel, Limit::Loop(limit))?;
            }
            self.sync()?;
            dir.remove(&file)?;
        }
        Ok(())
    }

    fn import_channel(&self, channel: &ChannelName, old: &OldLedger) -> Result<()> {
        for round in &old.rounds {
            self.import_round(channel, round)?;
        }
        for note in &old.due_notes {
            self.add_note(&DueNote {
                channel: channel.clone(),
                place: note.place.clone(),
                after: note.after.clone(),
                text: note.text.clone(),
            })?;
        }
        if let Some((date, tokens)) = old.spent {
            let at = Micros(Day::of(date).start);
            let tokens = tokens.min(u32::MAX.into());
            let sql = "INSERT INTO spending (at, channel, tokens, charge) VALUES (?1, ?2, ?3, ?3)";
            self.run(sql, params![at, channel, tokens])?;
        }
        Ok(())
    }

    fn import_round(&self, channel: &ChannelName, round: &OldRound) -> Result<()> {
        let origin = if round.is_away {
            RoundOrigin::OtherHost
        } else {
            RoundOrigin::ThisHost
        };
        let cause = self.open_round(origin)?;

        self.ensure_post(channel, &round.opener, cause)?;
        for place in &round.posts {
            self.ensure_post(channel, place, cause)?;
        }
        for wake in &round.wakes {
            self.import_wake(channel, wake, cause)?;
        }
        Ok(())
    }

    /// Returns the id of the new wake.
    fn import_wake(&self, channel: &ChannelName, wake: &OldWake, cause: Cause) -> Result<i64> {
        self.count_wake_up(cause.round)?;
        let post = self.ensure_post(channel, &wake.question, cause)?;
        self.insert(
            "INSERT INTO wakes (post, round, allowance, hop, channel, member, session, asker, answer,
                                at, state, is_away, was_asked, failure, own_answer)
             VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![
                post.id,
                cause.round,
                wake.hop,
                channel,
                wake.member,
                wake.session,
                wake.asker,
                wake.answer,
                Micros(Timestamp::now()),
                Json(wake.state()),
                wake.is_away,
                wake.has_had_turn,
                wake.failure.map(Json),
                wake.own_answer.as_ref().map(Json),
            ],
        )
    }

    /// The old loop limit held a channel's items in their queues. They become held hand-offs.
    fn import_held_items(&self, home: &Home, channel: &Channel, limit: Limit) -> Result<()> {
        let files = EngineFiles::new(home.clone());
        let cause = self.open_round(RoundOrigin::ThisHost)?;
        for queue in files.record_files()? {
            let Some(member) = channel.member_of_session(&queue.session) else {
                continue;
            };
            for record in &queue.records {
                if record.item.channel() == Some(&channel.name)
                    && let Some(wake) = OldWake::of_item(&record.item, &queue.session, member)
                {
                    self.import_as_held(&channel.name, &wake, cause, limit)?;
                    self.sync()?;
                    files.remove(&queue.session, record.seq)?;
                }
            }
        }
        Ok(())
    }

    fn import_as_held(
        &self,
        channel: &ChannelName,
        wake: &OldWake,
        cause: Cause,
        limit: Limit,
    ) -> Result<()> {
        let id = match self.wake_of(channel, &wake.question, &wake.member)? {
            Some(known) => known.id,
            None => self.import_wake(channel, wake, cause)?,
        };
        let sql = "UPDATE wakes SET state = 'held', held_by = ?, is_noted = 1 WHERE id = ?";
        self.run(sql, params![Json(limit), id])?;
        Ok(())
    }
}
