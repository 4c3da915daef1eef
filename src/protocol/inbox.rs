//! An item that waits for the operator: a line of the inbox, or of the `notify` command's input.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::agent::turn::Permit;
use super::channel::limits::Limit;
use super::hold::{Hold, HoldSubject};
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
    /// A headless agent that has been in one tool call for a long time.
    Stalled,
    /// Work that a limit, a budget or a damaged file holds.
    Hold,
    /// A provider or an agent that is handed no task for now.
    Outage,
    /// A task that a person is to move.
    Task,
    Failure,
    /// A permission request that nobody answered in time.
    Expired,
    /// Something that has landed, or has left the target, which a person should know of.
    Landing,
    /// A background task whose result could not be posted.
    Result,
    /// A block from an outside writer that was cut off before its end marker.
    Unfinished,
    Mention,
    /// An answer to `desk tell`.
    Reply,
    /// A queue whose prompts will not go by themselves.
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
    /// How many messages are unread or queued, for the kinds `Unread` and `Delivery`.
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

    fn with_session(self, session: &SessionName) -> Self {
        Self {
            session_id: Some(session.clone()),
            ..self
        }
    }

    fn quoting(kind: InboxKind, entry: &Entry, command: String) -> Self {
        let message = &entry.message;
        let quote = text::excerpt(&message.body, MAX_QUOTED_CHARS);
        let item = Self::new(
            kind,
            &message.id,
            &format!("@{}: {quote}", message.author),
            command,
        );
        Self {
            channel: Some(entry.conversation.channel.clone()),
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

    pub fn permission(permit: &Permit) -> Self {
        let hold = Hold::Permission(permit.clone());
        let command = hold.remedy(HoldSubject::session(&permit.agent, None));
        Self::new(InboxKind::Permission, &permit.id, &hold.text(), command)
            .with_session(&permit.agent)
    }

    pub fn stalled(agent: &SessionName, tool: &str, minutes: i64) -> Self {
        let what = format!("{agent} has been in one tool call for {minutes} min: {tool}");
        let command = format!("ta agent stop {}", text::shell_word(agent.as_str()));
        Self::new(
            InboxKind::Stalled,
            format!("stalled {agent}"),
            &what,
            command,
        )
        .with_session(agent)
    }

    /// A terminal that waits for an answer. `command` shows the terminal.
    pub fn dialog(session: &SessionName, why: &str, command: String) -> Self {
        // `delivery` gives a held queue this same cause. So the operator is notified once, and not
        // again for the prompts that wait behind the dialog.
        let cause = format!("{session} {}", QueueState::Held);
        let what = format!("{session} needs you: {why}");
        Self::new(InboxKind::Dialog, cause, &what, command).with_session(session)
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

    pub fn budget(hold: &BudgetHold) -> Self {
        let item = Self::new(
            InboxKind::Hold,
            &hold.cause,
            &hold.reason,
            hold.command.clone(),
        );
        Self {
            channel: Some(hold.channel.clone()),
            ..item
        }
    }

    /// A queue whose prompts will not go by themselves. `command` makes them go.
    pub fn delivery(queue: &QueueStatus, why: Option<&str>, command: String) -> Self {
        let session = &queue.session_id;
        let state = queue.state;
        let what = match why {
            Some(why) => format!("{session} is {state}: {why}"),
            None => format!("{session} is {state}"),
        };
        let cause = format!("{session} {state}");
        let item = Self::new(InboxKind::Delivery, cause, &what, command);
        Self {
            count: Some(queue.queued),
            ..item.with_session(session)
        }
    }
}
