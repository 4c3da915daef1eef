//! What the delivery engine keeps and reports: queue records, pauses, events and status.
//!
//! Each session has one queue of [`Record`]s. When a queue overflows, the notices of a conversation
//! are *folded*: one [`Folded`] item, which only counts them, takes their place.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{
    Author, ChannelName, Conversation, Handle, Line, MessageId, Place, SessionName,
};

/// One entry in a session's queue. It holds references; the prompt is rendered when it is sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The record's number in its session's queue.
    pub seq: u64,
    pub queued_at: Timestamp,
    #[serde(flatten)]
    pub item: Item,
    /// Set if the prompt was sent but seems not to have been accepted. Only the operator resends
    /// it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stuck: Option<Stall>,
    /// It goes before the others, and a turn under way is interrupted for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
}

impl Record {
    pub fn is_job(&self) -> bool {
        matches!(self.item, Item::Job(_))
    }
}

/// How a prompt that was sent has failed to be taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stall {
    NeverAppeared,
    NotSubmitted,
    Unobservable,
    NotTaken,
}

impl Stall {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NeverAppeared => "the paste never appeared",
            Self::NotSubmitted => "the paste is visible but was not submitted",
            Self::Unobservable => "the screen is unobservable",
            Self::NotTaken => "the program was handed it, but has not taken it",
        }
    }
}

/// What a queued prompt is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Item {
    Message(Notice),
    Folded(Folded),
    Job(Job),
    /// A note of a task board, for a terminal or a command.
    Task(Notice),
    Briefing {
        channel: ChannelName,
        member: Handle,
    },
    /// Ready-made text, found in a home that Desk wrote.
    Prompt {
        prompt: String,
    },
}

/// A reference to one new message, of which a session is to be told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    #[serde(flatten)]
    pub conversation: Conversation,
    pub message_id: MessageId,
    pub author: Author,
    /// Ready-made prompt text, which only records written by Desk 0.4 have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prompt: Option<String>,
}

/// A message for a headless agent to answer. Never folded, nor dropped as already read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Job {
    #[serde(flatten)]
    pub conversation: Conversation,
    pub message_id: MessageId,
    /// The answer's id is chosen in advance, so that intake and recovery can recognise the answer.
    pub answer_id: MessageId,
}

impl Job {
    pub fn question(&self) -> Place {
        Place::new(&self.conversation.file, &self.message_id)
    }
}

/// Why a budget holds one agent's jobs in one channel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BudgetHold {
    pub channel: ChannelName,
    /// Names the budget, its amount and the day. The operator is told once of each cause.
    pub cause: String,
    pub reason: String,
    /// The command that ends the hold.
    pub command: String,
}

impl fmt::Display for BudgetHold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.reason, self.command)
    }
}

/// The notices of one conversation that no longer fit in the queue.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Folded {
    #[serde(flatten)]
    pub conversation: Conversation,
    pub count: u64,
    /// Counts of the first few authors only.
    pub authors: BTreeMap<Author, u64>,
    pub first_id: MessageId,
    pub last_id: MessageId,
    /// The range of records that were folded, so that any which a crash leaves behind can be
    /// removed.
    pub first_seq: u64,
    pub last_seq: u64,
    /// The item counts replies in all of the channel's threads, and `conversation` is only the
    /// thread of the last reply.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spans_threads: bool,
}

impl Folded {
    /// Whether it counts the notices of this conversation.
    pub fn covers(&self, other: &Conversation) -> bool {
        let is_thread = other.channel == self.conversation.channel && other.file.parent().is_some();
        if self.spans_threads {
            is_thread
        } else {
            self.conversation == *other
        }
    }
}

impl Item {
    /// Whether it is sent alone, and never as part of a digest.
    pub fn is_standalone(&self) -> bool {
        matches!(
            self,
            Self::Job(_) | Self::Task(_) | Self::Briefing { .. } | Self::Prompt { .. }
        )
    }

    /// How many deliveries the item stands for. Only a [`Folded`] item stands for more than one.
    pub fn weight(&self) -> u64 {
        match self {
            Self::Folded(folded) => folded.count,
            _ => 1,
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Message(_) => "message",
            Self::Folded(_) => "folded",
            Self::Job(_) => "job",
            Self::Task(_) => "task",
            Self::Briefing { .. } => "briefing",
            Self::Prompt { .. } => "prompt",
        }
    }

    /// Returns the id of the item's message. For a [`Folded`] item, that is the newest message.
    pub fn message_id(&self) -> Option<&MessageId> {
        match self {
            Self::Message(Notice { message_id, .. })
            | Self::Task(Notice { message_id, .. })
            | Self::Job(Job { message_id, .. }) => Some(message_id),
            Self::Folded(folded) => Some(&folded.last_id),
            Self::Briefing { .. } | Self::Prompt { .. } => None,
        }
    }

    pub fn channel(&self) -> Option<&ChannelName> {
        match self {
            Self::Message(Notice { conversation, .. })
            | Self::Task(Notice { conversation, .. })
            | Self::Job(Job { conversation, .. })
            | Self::Folded(Folded { conversation, .. }) => Some(&conversation.channel),
            Self::Briefing { channel, .. } => Some(channel),
            Self::Prompt { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pause {
    pub session_id: SessionName,
    pub paused_at: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<Line>,
    #[serde(default, skip_serializing_if = "PauseCause::is_operator")]
    pub cause: PauseCause,
}

/// A session has at most one pause for each cause, and each ends on its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PauseCause {
    /// `desk down` has made it, and `desk up` ends it.
    TeamDown,
    #[default]
    Operator,
}

impl PauseCause {
    fn is_operator(&self) -> bool {
        *self == Self::Operator
    }
}

/// One prompt for one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub session: SessionName,
    pub prompt: String,
    /// One line for the user, with the channels and the senders.
    pub headline: String,
    /// Set when the prompt is about exactly one message.
    pub message: Option<(Conversation, MessageId)>,
    /// Every message that the prompt is about.
    pub message_ids: Vec<MessageId>,
    /// Set when the prompt is from a task board. A report of results is about no one task.
    pub duty: Option<(Duty, Option<TaskId>)>,
}

/// Why a session cannot take a prompt right now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Sending could do harm, or would not be heard, until the user steps in.
    Held(String),
    /// It shows a dialog, and does nothing until the user answers.
    Asking(String),
    /// The user is working in it. That is a problem only once messages wait.
    InUse(String),
    /// It is in a turn, and needs nobody's help.
    Busy(String),
    /// Nobody is there.
    Offline(String),
    /// Its program is not ready yet.
    Booting(String),
}

impl Obstacle {
    pub fn state(&self) -> QueueState {
        match self {
            Self::Held(_) | Self::Asking(_) | Self::InUse(_) => QueueState::Held,
            Self::Busy(_) => QueueState::Busy,
            Self::Offline(_) => QueueState::Offline,
            Self::Booting(_) => QueueState::Booting,
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::Held(reason)
        | Self::Asking(reason)
        | Self::InUse(reason)
        | Self::Busy(reason)
        | Self::Offline(reason)
        | Self::Booting(reason)) = self;
        reason
    }
}

impl From<Obstacle> for Outcome {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Held(reason) | Obstacle::Asking(reason) | Obstacle::InUse(reason) => {
                Self::Held(reason)
            }
            Obstacle::Busy(reason) => Self::Busy(reason),
            Obstacle::Offline(reason) => Self::Offline(reason),
            Obstacle::Booting(reason) => Self::Booting(reason),
        }
    }
}

/// How one attempt to deliver ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    /// Nothing was sent, because nothing is left to say.
    Obsolete(String),
    /// Nothing was sent: it could do harm right now.
    Held(String),
    /// Nothing was sent: nobody is there.
    Offline(String),
    /// Nothing was sent: its program is not ready yet.
    Booting(String),
    /// Nothing was sent: it will be ready once its turn ends.
    Busy(String),
    /// It was refused, so sending it again is safe.
    Failed(String),
    /// It may have arrived. Only the operator or a restart sends it again.
    Unknown(String),
    Stuck(Stall),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum QueueState {
    Ready,
    Busy,
    Paused,
    Held,
    Offline,
    Booting,
    Retrying,
    SendFailed,
    Stuck,
    /// The session's pane shows nothing. Neither this nor `Unobservable` holds back deliveries.
    EmptyCapture,
    Unobservable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ItemState {
    Queued,
    Sending,
    /// The item is held by a budget.
    Held,
    SendFailed,
    Stuck,
}

/// A queued record, and how far its delivery has got.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pending {
    #[serde(flatten)]
    pub record: Record,
    pub state: ItemState,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStatus {
    pub session_id: SessionName,
    pub state: QueueState,
    /// Messages and briefings that have not arrived yet.
    pub queued: u64,
    pub paused: bool,
    pub reason: Option<String>,
    /// When it came into this state, if that is known.
    pub since: Option<Timestamp>,
    pub last_delivery_at: Option<Timestamp>,
    /// When a hold or a pause last ended.
    pub last_release_at: Option<Timestamp>,
    /// Hand-offs that a limit holds. They are queued only once the operator continues them.
    #[serde(default)]
    pub held: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub budgets: Vec<BudgetHold>,
    #[serde(default)]
    pub items: Vec<Pending>,
    /// The pause that gives the queue its `reason` is first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Pause>,
    /// The queue would be ready, but no server is running.
    #[serde(skip)]
    pub is_unserved: bool,
}

impl QueueStatus {
    pub fn item_being_sent(&self) -> Option<&Item> {
        let is_being_sent = |pending: &&Pending| pending.state == ItemState::Sending;
        let pending = self.items.iter().rfind(is_being_sent)?;
        Some(&pending.record.item)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Queued,
    Folded,
    Delivered,
    Dropped,
    Held,
    Offline,
    Retrying,
    SendFailed,
    Booting,
    Stuck,
    Reverted,
    Paused,
    Resumed,
    /// A hold or a pause has ended.
    Released,
    Rebuilt,
    /// Something on disk needs the operator.
    Problem,
}

/// One line of the engine's log of recent events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EngineEvent {
    pub at: Timestamp,
    pub kind: EventKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session_id: Option<SessionName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seq: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub channel: Option<ChannelName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message_id: Option<MessageId>,
    /// Set if the event is about a [`Folded`] item, whose messages run from this id to
    /// `message_id`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_id: Option<MessageId>,
    /// That folded item counts replies in all of the channel's threads.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spans_threads: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

impl EngineEvent {
    pub fn new(at: Timestamp, kind: EventKind, reason: Option<String>) -> Self {
        Self {
            at,
            kind,
            session_id: None,
            seq: None,
            channel: None,
            message_id: None,
            first_id: None,
            spans_threads: false,
            reason,
        }
    }
}

impl fmt::Display for QueueState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for ItemState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
