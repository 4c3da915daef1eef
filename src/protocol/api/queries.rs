//! Places to read from, and the lines of a streamed reply.

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::wire::{Failure, Posted};
use crate::protocol::channel::Channel;
use crate::protocol::{ChannelName, Entry, Handle, Line, MessageId};

/// A point in time. A local one is in the zone of whoever carries out the request.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Moment {
    Instant(Timestamp),
    Local(DateTime),
}

/// Where a read starts: after a message, or after a point in time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum After {
    Message(MessageId),
    Moment(Moment),
}

/// A part of a streamed reply that is not a message.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preface {
    Heading {
        channel: ChannelName,
        goal: Line,
        members: Vec<Handle>,
    },
    /// The question has been posted.
    Posted(Posted),
    /// Follows a full page, and says how many more messages stay unread.
    Left(u64),
}

impl Preface {
    pub fn heading(channel: Channel) -> Self {
        let mut members: Vec<Handle> = channel
            .members
            .into_iter()
            .map(|member| member.handle)
            .collect();
        members.sort();
        Self::Heading {
            channel: channel.name,
            goal: channel.goal,
            members,
        }
    }

    /// The text that a reader is shown for [`Self::Left`].
    pub fn left(count: u64) -> String {
        format!("{count} more unread: this is one page, so ask again for the next")
    }
}

/// One line of a streamed reply. A stream ends with `Done` or `Failed`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Frame {
    Preface(Preface),
    Message(Entry),
    /// Asks the client to print what it has. If there is a nonce, the messages count as read only
    /// once the client confirms it.
    Flush(Option<Confirmation>),
    Done(()),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Confirmation {
    pub nonce: String,
}
