//! What goes into the engine, and what comes out.

use std::time::Duration;

use jiff::Timestamp;

use crate::protocol::session::queue::{BudgetHold, EngineEvent, Item, Job, Outcome, Record};
use crate::protocol::{ChannelName, Conversation, MessageId, SessionName};

/// A queue holds this many notices. Older ones are folded into counts.
pub const QUEUE_CAPACITY: usize = 50;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// The wall-clock time, which goes into records and events.
    pub wall: Timestamp,
    /// A monotonic time with any fixed origin, so that setting the clock back stretches no
    /// deadline.
    pub steady: Duration,
}

impl Now {
    /// For a command that works on the queues once, and keeps no deadline.
    pub fn outside_server() -> Self {
        Self {
            wall: Timestamp::now(),
            steady: Duration::ZERO,
        }
    }
}

/// Something that happened to one session.
#[derive(Clone, Debug)]
pub enum Input {
    /// Its queue was read from disk. Whatever was being sent is queued again.
    Restored { records: Vec<Record>, next_seq: u64 },
    /// New items arrived, in order and from one conversation. After a crash they may arrive again.
    Arrived(Vec<Item>),
    /// The last [`Effect::Send`] has ended.
    Finished(Outcome),
    /// Try now, without waiting out a back-off.
    Nudge,
    /// Like `Nudge`, and send again what may already have arrived: one record, or all.
    Revert(Option<u64>),
    /// The operator confirms that the stuck records did arrive. They are removed as delivered, and
    /// any back-off ends.
    Idle,
    /// Drops one record, or all. A send that is under way is not cut off.
    Drop(Option<u64>),
    /// Drops a prompt that its task board no longer needs.
    Withdraw(u64),
    /// Drops what is waiting from a channel that has been destroyed.
    DropChannel(ChannelName),
    /// Makes the record of this message urgent.
    Hasten(Conversation, MessageId),
    /// Says whether a budget holds the jobs from a channel.
    Budget(ChannelName, Option<BudgetHold>),
    /// A pause, or a hold outside the queue, has ended. The string says which.
    Released(String),
}

/// An action that the caller carries out, in order. A save must be durable before the next effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Save(SessionName, Record),
    Remove(SessionName, u64),
    /// Sends one prompt for all these records. The caller answers with [`Input::Finished`].
    Send(SessionName, Vec<Record>),
    /// A job is leaving its queue, done or dropped.
    Close(Job),
    Log(EngineEvent),
}
