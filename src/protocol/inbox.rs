//! An item that waits for the operator: a line of the inbox, or of the `notify` command's input.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::agent::turn::Permit;
use super::channel::limits::Limit;
use super::session::presence::{MemberState, TerminalStatus};
use super::session::queue::{BudgetHold, QueueState, QueueStatus};
use super::team::task::TaskId;
use super::{ChannelName, Entry, Handle, MessageId, SessionName, text};
use crate::Error;

const MAX_QUOTED_CHARS: usize = 200;

/// The kinds of item, with the most pressing first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InboxKind {
    Permission,
    Dialog,
    Stalled,
    Hold,
    /// A provider or an agent that is handed no task for now.
    Outage,
    /// A task that a person is to move.
    Task,
    Failure,
    /// A permission request that nobody answered in time.
    Expired,
    /// A background task whose result could not be posted.
    Result,
    /// A block from an outside writer that was cut off before its end marker.
    Unfinished,
    Mention,
    /// An answer to `desk tell`.
    Reply,
    Delivery,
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
    /// The tasks that it is about.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<TaskId>,
    /// One line, for a person. For most kinds it ends with the command, in brackets.
    pub text: String,
    /// The command that deals with it.
    pub command: String,
    /// Names what has brought it about. The operator is notified once for each cause.
    #[serde(skip)]
    pub cause: String,
}

fn word(session: &SessionName) -> String {
    text::shell_word(session.as_str())
}

impl InboxItem {
    pub fn new(kind: InboxKind, cause: impl fmt::Display, what: &str, command: String) -> Self {
        let text = match kind {
            InboxKind::Mention | InboxKind::Reply | InboxKind::Delivery | InboxKind::Unread => {
                what.to_owned()
            }
            _ => format!("{what} ({command})"),
        };
        Self {
            kind,
            channel: None,
            id: None,
            session_id: None,
            count: None,
            tasks: Vec::new(),
            text: text::inert_line(&text),
            command,
            cause: cause.to_string(),
        }
    }

    /// The text without the command.
    pub fn what(&self) -> &str {
        self.text
            .strip_suffix(&format!(" ({})", self.command))
            .unwrap_or(&self.text)
    }

    fn about(self, session: &SessionName) -> Self {
        Self {
            session_id: Some(session.clone()),
            ..self
        }
    }

    fn quoting(
        kind: InboxKind,
        Entry {
            conversation,
            message,
            ..
        }: &Entry,
        command: String,
    ) -> Self {
        let quote = text::excerpt(&message.body, MAX_QUOTED_CHARS);
        let item = Self::new(
            kind,
            &message.id,
            &format!("@{}: {quote}", message.author),
            command,
        );
        Self {
            channel: Some(conversation.channel.clone()),
            id: Some(message.id.clone()),
            ..item
        }
    }

    pub fn mention(entry: &Entry) -> Self {
        let parent = entry.thread.as_ref().unwrap_or(&entry.message.id);
        let channel = &entry.conversation.channel;
        let command = format!("desk channels post {channel} --thread {parent} TEXT");
        Self::quoting(InboxKind::Mention, entry, command)
    }

    pub fn reply(entry: &Entry) -> Self {
        let command = format!("desk channels read {} --unread", entry.conversation.channel);
        Self::quoting(InboxKind::Reply, entry, command)
    }

    pub fn unread(channel: &ChannelName, count: u64) -> Self {
        let command = format!("desk channels read {channel} --unread");
        let item = Self::new(
            InboxKind::Unread,
            channel,
            &format!("{count} unread"),
            command,
        );
        Self {
            channel: Some(channel.clone()),
            count: Some(count),
            ..item
        }
    }

    pub fn permission(
        Permit {
            id,
            agent,
            kind,
            target,
            ..
        }: &Permit,
    ) -> Self {
        let what = format!("{agent} asks to {kind}: {target}");
        Self::new(InboxKind::Permission, id, &what, format!("ta permit {id}")).about(agent)
    }

    pub fn stalled(agent: &SessionName, tool: &str, minutes: i64) -> Self {
        let what = format!("{agent} has been in one tool call for {minutes} min: {tool}");
        let command = format!("ta agent stop {}", word(agent));
        Self::new(
            InboxKind::Stalled,
            format!("stalled {agent}"),
            &what,
            command,
        )
        .about(agent)
    }

    /// `pane` is the command that shows the terminal. `None` unless it waits for an answer.
    pub fn dialog(sighting: &TerminalStatus, pane: String) -> Option<Self> {
        let TerminalStatus {
            session,
            doing,
            reason,
            ..
        } = sighting;
        let why = sighting.reason_with_question().or(reason.clone())?;
        let what = format!("{session} needs you: {why}");
        let item = Self::new(InboxKind::Dialog, format!("{session} held"), &what, pane);
        (*doing == MemberState::NeedsYou).then(|| item.about(session))
    }

    /// The hand-offs of one round that are held in a channel. `cause` names the round.
    pub fn hold(cause: &str, channel: &ChannelName, members: &[Handle], limit: Limit) -> Self {
        let what = format!("not asked: {}, because {limit}", Handle::list(members));
        let command = limit.remedy(channel);
        Self {
            channel: Some(channel.clone()),
            ..Self::new(InboxKind::Hold, cause, &what, command)
        }
    }

    /// A file of the operator's that cannot be used, and so holds what it governs.
    pub fn damage(error: &Error, command: String) -> Self {
        Self::new(InboxKind::Hold, &error.message, &error.one_line(), command)
    }

    pub fn budget(
        BudgetHold {
            channel,
            cause,
            reason,
            command,
        }: &BudgetHold,
    ) -> Self {
        let item = Self::new(InboxKind::Hold, cause, reason, command.clone());
        Self {
            channel: Some(channel.clone()),
            ..item
        }
    }

    /// `None` unless the queue has something in it that will not go by itself. `remedy` is the
    /// command that helps if the session is held or absent.
    pub fn delivery(status: &QueueStatus, remedy: String) -> Option<Self> {
        let QueueStatus {
            session_id,
            state,
            queued,
            reason,
            since,
            ..
        } = status;
        // A hold with no time is that of a limit or a budget, which has an item of its own.
        let is_limited = *state == QueueState::Held && since.is_none();
        if *queued == 0 || is_limited {
            return None;
        }
        let name = word(session_id);
        let command = match state {
            QueueState::Ready
            | QueueState::Busy
            | QueueState::EmptyCapture
            | QueueState::Unobservable => return None,
            QueueState::Paused => format!("desk resume {name}"),
            QueueState::SendFailed | QueueState::Stuck => format!("desk engine revert {name}"),
            QueueState::Retrying => format!("desk engine deliver {name}"),
            QueueState::Held | QueueState::Booting | QueueState::Offline => remedy,
        };
        let why = reason
            .as_ref()
            .map(|why| format!(": {why}"))
            .unwrap_or_default();
        let cause = format!("{session_id} {state}");
        let what = format!("{session_id} is {state}{why}");
        let item = Self::new(InboxKind::Delivery, cause, &what, command);
        Some(Self {
            count: Some(*queued),
            ..item.about(session_id)
        })
    }
}
