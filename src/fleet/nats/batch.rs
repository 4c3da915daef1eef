//! The format of what hosts send each other. None of it can name a command, a session or a path.

use serde::{Deserialize, Serialize};

use super::roster::RosterPatch;
use crate::fleet::bridge::MessageRouting;
use crate::protocol::{Author, Body, Handle, Line, MessageId, Place};
use crate::store::AttachmentChunk;
use crate::{Error, Result};

const VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Payload {
    /// A new message, or an old one that is sent as history.
    Message {
        place: Place,
        author: Author,
        timestamp: Line,
        /// The message's time as an instant, so that each host can write it in its own zone.
        at: Option<jiff::Timestamp>,
        body: Body,
        /// Whom the message wakes. A message that is only history has `None`, and wakes nobody.
        #[serde(rename = "carry")]
        routing: Option<MessageRouting>,
    },
    Edit {
        place: Place,
        body: Body,
    },
    Delete(Place),
    Roster(RosterPatch),
    /// A chunk of a file, with its data in base64.
    Chunk(AttachmentChunk, String),
    Ending(DeliveryEnd),
    /// Whether that message's author is waiting for replies now.
    Waiting(MessageId, bool),
}

/// The end of a delivery, of a job or of a notice, to one of the sending host's own members.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeliveryEnd {
    pub member: Handle,
    pub id: MessageId,
    /// The first message's id, if this stands for a run of messages.
    pub first_id: Option<MessageId>,
    pub was_delivered: bool,
    pub reason: Option<Line>,
}

/// An encoded batch: a line with the version, then a line for each payload.
pub struct PayloadBatch(Vec<u8>);

impl Default for PayloadBatch {
    fn default() -> Self {
        Self(format!("{VERSION}\n").into_bytes())
    }
}

impl PayloadBatch {
    pub fn encode_line(payload: &Payload) -> Result<String> {
        let json =
            serde_json::to_string(payload).map_err(|cause| Error::failed(cause.to_string()))?;
        Ok(json + "\n")
    }

    pub fn add(&mut self, line: &str) {
        self.0.extend(line.as_bytes());
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// Returns the encoded batch, or `None` if it is empty.
    pub fn into_bytes(self) -> Option<Vec<u8>> {
        (self.size() > Self::default().size()).then_some(self.0)
    }

    /// Parses a batch. An invalid line fails alone. A newer version fails the whole batch, so that
    /// none of it is skipped.
    pub fn parse(bytes: &[u8]) -> Result<impl Iterator<Item = serde_json::Result<Payload>>> {
        let mut lines = bytes
            .split(|&byte| byte == b'\n')
            .filter(|line| !line.is_empty())
            .peekable();
        let version = lines
            .peek()
            .and_then(|line| serde_json::from_slice::<u32>(line).ok());
        if version.is_some_and(|version| version > VERSION) {
            return Err(Error::refused("a host of the fleet runs a newer desk")
                .hint("upgrade desk here too"));
        }
        if version.is_some() {
            lines.next();
        }
        Ok(lines.map(serde_json::from_slice))
    }
}
