//! Reactions, stars and saved views, as Desk's global files hold them.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::names::Handle;
use crate::protocol::{Author, Conversation, Entry, Line, MessageId};

pub use super::{Reacted, ReactionKind};

/// Identifies a message. It names the conversation too, because ids are unique only within a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    #[serde(flatten)]
    pub conversation: Conversation,
    pub id: MessageId,
}

impl From<&Entry> for Address {
    fn from(entry: &Entry) -> Self {
        Self {
            conversation: entry.conversation.clone(),
            id: entry.message.id.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reaction {
    #[serde(flatten)]
    pub address: Address,
    pub kind: ReactionKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Star {
    #[serde(flatten)]
    pub address: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<String>,
    pub saved_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct View {
    pub name: Line,
    pub filter: ViewFilter,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ViewFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub author: Option<Author>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mentions_me: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_thread: bool,
}

impl View {
    pub fn is_named(&self, name: &Line) -> bool {
        self.name.as_str().to_lowercase() == name.as_str().to_lowercase()
    }
}

impl Reaction {
    /// Whether the operator says by this reaction that the message has been dealt with.
    pub fn settles(&self) -> bool {
        self.kind != ReactionKind::Seen && self.reactor().is(&Handle::human())
    }

    /// Who reacted. Desk leaves the operator's name out.
    pub fn reactor(&self) -> Author {
        match &self.author {
            Some(author) => author.clone(),
            None => Author::from(&Handle::human()),
        }
    }
}
