//! Messages, and the conversations that hold them.

pub mod block;
pub(super) mod body;
pub(super) mod markers;
pub mod marks;
pub mod mention;
pub mod preamble;
pub mod receipt;

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::{Body, ChannelName, Handle, MessageId, text, time};
use crate::{Error, Result};

const MAX_AUTHOR_CHARS: usize = 64;

/// The name in a block's author line. Other programs may write one that is not a valid handle.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String")]
pub struct Author(String);

impl Author {
    /// The author that is recorded for a task board's prompts. No member can have this name.
    pub fn board() -> Self {
        Self("the task board".into())
    }

    pub fn is_board(&self) -> bool {
        *self == Self::board()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is(&self, handle: &Handle) -> bool {
        handle.is(&self.0)
    }

    /// Whether this is the author of notes, which wake nobody.
    pub fn is_desk(&self) -> bool {
        self.is(&Handle::desk())
    }

    /// Whether this author's messages count among the operator's unread ones.
    pub fn is_news(&self) -> bool {
        !self.is(&Handle::human()) && !self.is_desk()
    }

    /// Returns the name as one word, so that it cannot add instructions to a prompt.
    pub fn as_word(&self) -> String {
        let word_char = |c: char| {
            if c.is_alphanumeric() || Handle::is_inner_char(c) {
                c
            } else {
                '_'
            }
        };
        self.0
            .chars()
            .take(MAX_AUTHOR_CHARS)
            .map(word_char)
            .collect()
    }
}

impl From<String> for Author {
    fn from(name: String) -> Self {
        let is_plain = name.len() <= MAX_AUTHOR_CHARS && name.chars().all(Handle::is_inner_char);
        if is_plain {
            Self(name)
        } else {
            Self(text::excerpt(&name, MAX_AUTHOR_CHARS))
        }
    }
}

impl From<&Handle> for Author {
    fn from(handle: &Handle) -> Self {
        Self(handle.to_string())
    }
}

impl fmt::Display for Author {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A message, as read from a complete block.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub author: Author,
    /// The time as it is written, in the writer's zone. Zones differ, so never compare these.
    pub timestamp: String,
    /// That time as an instant, if it can be parsed. Within a file, only position gives the order.
    #[serde(default)]
    pub at: Option<Timestamp>,
    pub body: String,
}

impl Message {
    /// `now` is an instant, and the writer's local time then.
    pub fn new(id: MessageId, author: &Handle, now: (Timestamp, DateTime), body: &Body) -> Self {
        let (instant, local_time) = now;
        Self {
            id,
            author: author.into(),
            timestamp: time::stamp(local_time),
            at: Some(instant),
            body: body.to_string(),
        }
    }

    /// Whether a member mentions the operator in this message. desk's notes do not count, since the
    /// inbox lists their causes separately.
    pub fn calls_operator(&self) -> bool {
        self.author.is_news() && mention::names(&self.body, &Handle::human())
    }

    /// Whether the message mentions a member. A note by desk names many members in passing, so only
    /// its first word counts.
    pub fn is_for(&self, member: &Handle) -> bool {
        if self.author.is_desk() {
            let first_word = self.body.split(' ').next().unwrap_or_default();
            return mention::names(first_word, member);
        }
        mention::names(&self.body, member)
    }

    /// Whether the message is known to have been written before `limit`.
    pub fn is_before(&self, limit: Timestamp) -> bool {
        self.at.is_some_and(|at| at < limit)
    }
}

/// The name of a conversation's file in its channel's folder.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum FileName {
    #[default]
    Root,
    Thread(MessageId),
}

impl FileName {
    /// The message that a thread is under. The main conversation has none.
    pub fn parent(&self) -> Option<&MessageId> {
        match self {
            Self::Root => None,
            Self::Thread(parent) => Some(parent),
        }
    }
}

impl From<Option<MessageId>> for FileName {
    fn from(parent: Option<MessageId>) -> Self {
        parent.map_or(Self::Root, Self::Thread)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => f.write_str("root.md"),
            Self::Thread(parent) => write!(f, "thread-{parent}.md"),
        }
    }
}

impl FromStr for FileName {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if name == "root.md" {
            return Ok(Self::Root);
        }
        if let Some(rest) = name.strip_prefix("thread-")
            && let Some(parent) = rest.strip_suffix(".md")
        {
            return Ok(Self::Thread(parent.parse()?));
        }
        Err(Error::refused(
            "a conversation file is root.md or thread-ID.md",
        ))
    }
}

impl TryFrom<String> for FileName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        name.parse()
    }
}

impl From<FileName> for String {
    fn from(name: FileName) -> Self {
        name.to_string()
    }
}

/// A channel's main conversation, or one of its threads.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Conversation {
    pub channel: ChannelName,
    #[serde(default)]
    pub file: FileName,
}

impl Conversation {
    pub fn new(channel: &ChannelName, file: impl Into<FileName>) -> Self {
        Self {
            channel: channel.clone(),
            file: file.into(),
        }
    }

    pub fn root(channel: &ChannelName) -> Self {
        Self::new(channel, FileName::Root)
    }

    pub fn no_such_message(&self, id: &MessageId) -> Error {
        let channel = &self.channel;
        let parent = match self.file.parent() {
            Some(parent) => format!(" {parent}"),
            None => String::new(),
        };
        Error::not_found(format!("there is no message {id} in {self}")).hint(format!(
            "see the newest ones: desk channels read {channel}{parent} --limit 20"
        ))
    }
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.file {
            FileName::Root => write!(f, "#{}", self.channel),
            FileName::Thread(parent) => write!(f, "#{}, thread {parent}", self.channel),
        }
    }
}

/// Identifies a message within its channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Place {
    pub file: FileName,
    pub id: MessageId,
}

impl Place {
    pub fn new(file: &FileName, id: &MessageId) -> Self {
        Self {
            file: file.clone(),
            id: id.clone(),
        }
    }
}

/// One member's reaction to a message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reacted {
    pub kind: ReactionKind,
    pub author: Author,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum ReactionKind {
    Ack,
    Seen,
    Done,
    ThumbsUp,
}

impl fmt::Display for ReactionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A message with its conversation and its count of replies. This is the public JSON form.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub conversation: Conversation,
    #[serde(flatten)]
    pub message: Message,
    /// The message whose thread this one is in. It repeats what `conversation` says, for readers of
    /// the JSON.
    pub thread: Option<MessageId>,
    pub replies: u64,
    /// The author is waiting, right now, for replies in the message's thread.
    #[serde(
        default,
        rename = "awaitsReply",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub awaits_reply: bool,
    /// Only `read` fills these in.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reactions: Vec<Reacted>,
}

impl Entry {
    pub fn new(conversation: Conversation, message: Message, replies: u64) -> Self {
        let thread = conversation.file.parent().cloned();
        Self {
            conversation,
            message,
            thread,
            replies,
            awaits_reply: false,
            reactions: Vec::new(),
        }
    }

    pub fn place(&self) -> Place {
        Place::new(&self.conversation.file, &self.message.id)
    }
}
