//! An item that waits for the operator: a line of the inbox, or of the `notify` command's input.

use std::fmt;

use serde::Serialize;

use super::turn::Permit;
use super::{ChannelName, Message, MessageId, SessionName, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum InboxKind {
    Permission,
    Mention,
    Delivery,
    Stalled,
    Unread,
}

impl fmt::Display for InboxKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InboxItem {
    pub kind: InboxKind,
    pub channel: Option<ChannelName>,
    pub id: Option<MessageId>,
    pub session_id: Option<SessionName>,
    pub count: Option<u64>,
    /// One line, for a person.
    pub text: String,
}

impl InboxItem {
    pub fn new(kind: InboxKind, text: String) -> Self {
        Self {
            kind,
            channel: None,
            id: None,
            session_id: None,
            count: None,
            text: text::inert_line(&text),
        }
    }

    pub fn mention(channel: &ChannelName, Message { id, author, body, .. }: &Message) -> Self {
        let need =
            Self::new(InboxKind::Mention, format!("@{author}: {}", text::excerpt(body, 200)));
        Self { channel: Some(channel.clone()), id: Some(id.clone()), ..need }
    }

    pub fn permission(Permit { id, agent, kind, target, .. }: &Permit) -> Self {
        let need = Self::new(
            InboxKind::Permission,
            format!("{agent} asks to {kind}: {target} (ta permit {id})"),
        );
        Self { session_id: Some(agent.clone()), ..need }
    }

    pub fn stalled(agent: &SessionName, tool: &str, minutes: i64) -> Self {
        let stop = format!("ta agent stop {}", text::shell_word(agent.as_str()));
        let text = format!("{agent} has been in one tool call for {minutes} min: {tool} ({stop})");
        Self { session_id: Some(agent.clone()), ..Self::new(InboxKind::Stalled, text) }
    }

    pub fn delivery(session: &SessionName, state: impl fmt::Display, reason: Option<&str>) -> Self {
        let why = reason.map(|why| format!(": {why}")).unwrap_or_default();
        Self {
            session_id: Some(session.clone()),
            ..Self::new(InboxKind::Delivery, format!("{session} is {state}{why}"))
        }
    }
}
