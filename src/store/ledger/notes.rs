//! Notes by `@desk` that are due to be posted.
//!
//! A note cannot be written to a channel within a ledger transaction. So the transaction stores the
//! note with its future id, and the server posts it afterwards. After a crash, the server looks for
//! that id, and so never posts a note twice.

use rusqlite::{Row, params};

use super::causes::Cause;
use super::database::Ledger;
use crate::Result;
use crate::fs::ids;
use crate::protocol::session::queue::BudgetHold;
use crate::protocol::{ChannelName, FileName, MessageId, Place};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DueNote {
    pub channel: ChannelName,
    pub place: Place,
    /// A message that is known to come before the note. The search for an earlier copy of the note
    /// need not look further back.
    pub after: Option<MessageId>,
    pub text: String,
}

impl DueNote {
    /// A note in the conversation of the message at `after`, or else in the main one.
    pub(super) fn new(channel: &ChannelName, after: Option<&Place>, text: String) -> Result<Self> {
        let file = match after {
            Some(place) => place.file.clone(),
            None => FileName::Root,
        };
        let id = ids::message_id()?;
        Ok(Self {
            channel: channel.clone(),
            place: Place { file, id },
            after: after.map(|place| place.id.clone()),
            text,
        })
    }
}

/// Reads the columns `file, message, channel, after, text`.
impl TryFrom<&Row<'_>> for DueNote {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            place: row.try_into()?,
            channel: row.get(2)?,
            after: row.get(3)?,
            text: row.get(4)?,
        })
    }
}

impl Ledger {
    pub(super) fn add_note(&self, note: &DueNote) -> Result<()> {
        let DueNote {
            channel,
            place,
            after,
            text,
        } = note;
        let sql = "INSERT INTO notes (channel, file, message, after, text) VALUES (?, ?, ?, ?, ?)";
        self.run(sql, params![channel, place.file, place.id, after, text])?;
        Ok(())
    }

    /// Adds a note that belongs to a round, and returns the id of its post.
    pub(super) fn add_note_to_round(&self, round: i64, note: &DueNote) -> Result<i64> {
        self.add_note(note)?;
        self.add_post(&note.channel, &note.place, Cause::start_of(round))
    }

    pub fn due_notes(&self) -> Result<Vec<DueNote>> {
        let sql = "SELECT file, message, channel, after, text FROM notes ORDER BY id";
        self.rows(sql, [])
    }

    /// Records that a note has been posted.
    pub fn mark_note_posted(&self, note: &DueNote) -> Result<()> {
        self.run("DELETE FROM notes WHERE message = ?", [&note.place.id])?;
        Ok(())
    }

    /// Tells a channel that a budget holds its work, once for each cause. `question` is the message
    /// of one of the held jobs.
    pub fn note_budget(&self, hold: &BudgetHold, question: &Place) -> Result<()> {
        let BudgetHold {
            channel,
            cause,
            reason,
            command,
        } = hold;
        self.transaction(|| {
            if !self.mark_done(&format!("{cause} in #{channel}"))? {
                return Ok(());
            }
            let text = format!(
                "@human {reason}. Work is held until tomorrow, or until you act: `{command}`"
            );
            // The note goes in the main conversation, even if the question is in a thread.
            let after = (question.file == FileName::Root).then_some(question);
            self.add_note(&DueNote::new(channel, after, text)?)
        })
    }
}
