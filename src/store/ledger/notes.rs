//! Notes by `@desk` that the ledger has decided on. Each has its id before it is posted, so that no
//! crash posts it twice.

use rusqlite::params;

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
    /// The note can only come after this message, so a search for it stops there.
    pub after: Option<MessageId>,
    pub text: String,
}

impl DueNote {
    /// A note in the conversation of the message at `after`, or else in the main one.
    pub(super) fn new(channel: &ChannelName, after: Option<&Place>, text: String) -> Result<Self> {
        let file = after.map_or(FileName::Root, |place| place.file.clone());
        let place = Place {
            file,
            id: ids::message_id()?,
        };
        let after = after.map(|it| it.id.clone());
        Ok(Self {
            channel: channel.clone(),
            place,
            after,
            text,
        })
    }
}

impl Ledger {
    pub(super) fn add_note(
        &self,
        DueNote {
            channel,
            place,
            after,
            text,
        }: &DueNote,
    ) -> Result<()> {
        let sql = "INSERT INTO notes (channel, file, message, after, text) VALUES (?, ?, ?, ?, ?)";
        self.run(sql, params![channel, place.file, place.id, after, text])
            .map(drop)
    }

    /// Adds a note that belongs to a round, and returns the id of its post.
    pub(super) fn add_note_in(&self, round: i64, note: &DueNote) -> Result<i64> {
        self.add_note(note)?;
        self.add_post(
            &note.channel,
            &note.place,
            Cause {
                round,
                allowance: 0,
                hop: 0,
            },
        )
    }

    pub fn due_notes(&self) -> Result<Vec<DueNote>> {
        let rows = self.rows(
            "SELECT channel, file, message, after, text FROM notes ORDER BY id",
            [],
        )?;
        let note = |(channel, file, id, after, text)| DueNote {
            channel,
            place: Place { file, id },
            after,
            text,
        };
        Ok(rows.into_iter().map(note).collect())
    }

    pub fn note_is_posted(&self, note: &DueNote) -> Result<()> {
        self.run("DELETE FROM notes WHERE message = ?", [&note.place.id])
            .map(drop)
    }

    /// Tells a channel that a budget holds its work, once for each cause. `job` is a held question.
    pub fn note_budget(&self, hold: &BudgetHold, job: &Place) -> Result<()> {
        let BudgetHold {
            channel,
            cause,
            reason,
            command,
        } = hold;
        self.transaction(|| {
            if !self.is_first(&format!("{cause} in #{channel}"))? {
                return Ok(());
            }
            let text = format!(
                "@human {reason}. Work is held until tomorrow, or until you act: `{command}`"
            );
            self.add_note(&DueNote::new(
                channel,
                Some(job).filter(|it| it.file == FileName::Root),
                text,
            )?)
        })
    }
}
