//! Keeps the `calls` table up to date, from which the operator's inbox is built.
//!
//! A call is a message that mentions the operator. It is settled once the operator has reacted to
//! it or replied in its thread, which the column `is_met` records.
//!
//! An answer is a message in which the operator mentions a member. It may close that member's
//! earlier calls too. That depends on times, so [`super::open_calls`] works it out for each query.

use rusqlite::{Params, params};

use super::database::Index;
use super::time::IndexedTime;
use crate::Result;
use crate::protocol::message::mention;
use crate::protocol::{ChannelName, FileName, Handle, Message};

/// A message in a chunk that is being indexed.
pub(super) struct ChunkMessage {
    pub message: Message,
    /// The offset of the message's block, from the chunk's start.
    pub offset: u64,
    pub time: IndexedTime,
}

impl Index {
    /// Adds a row if the message is a call, or a row for each mention if it is an answer.
    pub(super) fn add_calls(
        &self,
        channel: &ChannelName,
        file: &FileName,
        chunk: i64,
        indexed: &ChunkMessage,
    ) -> Result<()> {
        let ChunkMessage {
            message, offset, ..
        } = indexed;
        let is_answer = message.author.is(&Handle::human());
        // A row's handle is the member who is answered, or the member who calls.
        let handles = if is_answer {
            mention::find(&message.body)
                .iter()
                .map(|mention| mention.handle.lowercase().to_string())
                .collect()
        } else if message.calls_operator() {
            vec![message.author.as_str().to_ascii_lowercase()]
        } else {
            return Ok(());
        };

        let (is_exact, time) = match indexed.time {
            IndexedTime::Exact(second) => (true, second),
            IndexedTime::Local(second) => (false, second),
            IndexedTime::Unknown => (true, i64::MIN),
        };
        let sql = "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)";
        for handle in handles {
            let values = params![
                chunk, offset, channel, file, message.id, handle, is_answer, is_exact, time
            ];
            self.run(sql, values)?;
        }

        if !is_answer {
            self.settle_message(channel, message.id.as_str())?;
        }
        Ok(())
    }

    /// Recomputes `is_met` for the calls that pass the SQL `condition`.
    ///
    /// A call is met if it has a reaction that settles it, or if the operator has written in its
    /// thread. For a call in root.md any reply counts, hence the offset of -1. For a call within a
    /// thread, the operator's last message (`spoke`) must come after the call.
    fn settle(&self, condition: &str, values: impl Params) -> Result<()> {
        let sql = format!(
            "UPDATE calls SET is_met = EXISTS (
                SELECT 1 FROM reactions r WHERE r.channel = calls.channel AND r.message = calls.message
                AND r.file = calls.file AND settles
             ) OR EXISTS (
                SELECT 1 FROM files f WHERE f.channel = calls.channel
                AND name = iif(calls.file = 'root.md', 'thread-' || message || '.md', calls.file)
                AND f.spoke > iif(calls.file = 'root.md', -1, (SELECT start FROM chunks WHERE id = chunk) + offset)
             ) WHERE NOT is_answer AND {condition}"
        );
        self.run(&sql, values)?;
        Ok(())
    }

    pub(super) fn settle_all(&self) -> Result<()> {
        self.settle("1", [])
    }

    pub(super) fn settle_message(&self, channel: &ChannelName, id: &str) -> Result<()> {
        self.settle("channel = ? AND message = ?", params![channel, id])
    }

    /// A thread that has changed may settle its parent, and the calls within it.
    pub(super) fn settle_thread(&self, channel: &ChannelName, file: &FileName) -> Result<()> {
        let Some(parent) = file.parent() else {
            return Ok(());
        };
        self.settle_message(channel, parent.as_str())?;
        let within = "chunk IN (SELECT c.id FROM files f JOIN chunks c ON c.file = f.id
                      WHERE f.channel = ? AND name = ?)";
        self.settle(within, params![channel, file])
    }
}
