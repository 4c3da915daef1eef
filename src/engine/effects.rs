//! What goes into the engine, and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::protocol::queue::{Event, Hold, Item, Outcome, Record};
use crate::protocol::{ChannelName, SessionName};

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
    /// The operator has seen that what is stuck did arrive, and that the session is well.
    Idle,
    /// Drops one record, or all records that are not being sent.
    Drop(Option<u64>),
}

/// An action that the caller carries out, in order. A save must be durable before the next effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Save(SessionName, Record),
    Remove(SessionName, u64),
    /// Sends one prompt for all these records. The caller answers with [`Input::Finished`].
    Send(SessionName, Vec<Record>),
    Log(Event),
}

pub(super) type Holds = BTreeMap<ChannelName, Hold>;
