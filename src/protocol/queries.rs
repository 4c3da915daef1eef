//! Requests whose reply is a run of messages, and the lines of that reply over HTTP.

use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::marks::Reaction;
use super::wire::{Failure, Identity, Post, Posted};
use super::{ChannelName, Entry, Handle, Line, MessageId};

/// Times in a channel are local to its home, so only there can an instant be compared with them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Moment {
    Instant(Timestamp),
    Local(DateTime),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum After {
    Message(MessageId),
    Moment(Moment),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reading {
    pub channel: ChannelName,
    pub thread: Option<MessageId>,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(flatten)]
    pub identity: Identity,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selection {
    pub message: Option<MessageId>,
    pub last: Option<u64>,
    pub since: Option<After>,
    pub unread: bool,
    pub view: Option<Line>,
    pub follow: bool,
    /// With reactions, and with a thread's parent.
    pub for_a_person: bool,
    /// Only as many unread messages as a model's tool shows whole.
    pub paged: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Search {
    pub query: String,
    pub regex: bool,
    /// None means all.
    pub channels: Vec<ChannelName>,
    pub author: Option<Handle>,
    pub mentions: Option<Handle>,
    pub has_thread: bool,
    pub since: Option<Moment>,
    pub last: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait {
    pub channel: Option<ChannelName>,
    #[serde(flatten)]
    pub identity: Identity,
    pub timeout: Option<Duration>,
    #[serde(default)]
    pub paged: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    #[serde(flatten)]
    pub post: Post,
    /// The first answer will do.
    #[serde(default)]
    pub any: bool,
    pub timeout: Duration,
}

/// What comes before the messages.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Preface {
    Heading {
        channel: ChannelName,
        goal: Line,
        members: Vec<Handle>,
    },
    Reactions(Vec<Reaction>),
    /// The question has landed.
    Posted(Posted),
    /// This one follows a full page: how many more messages stay unread.
    Left(u64),
}

impl Preface {
    /// What a reader is told of [`Self::Left`].
    pub fn left(count: u64) -> String {
        format!("{count} more unread: this is one page, so ask again for the next")
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Frame {
    Preface(Preface),
    Message(Entry),
    /// Print all so far. With a nonce, say so, and only then does it count as read.
    Flush(Option<Confirmation>),
    Done(()),
    Failed(Failure),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Confirmation {
    pub nonce: String,
}
