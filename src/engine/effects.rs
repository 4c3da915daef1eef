//! What goes into the engine, and what comes out.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use crate::protocol::queue::{Event, Hold, Item, Outcome, Record};
use crate::protocol::{ChannelName, SessionName};

/// Notices beyond this many fold into counts.
pub const QUEUE_CAPACITY: usize = 50;

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For records and events.
    pub wall: Timestamp,
    /// For deadlines, which a clock set back must not stretch. Any fixed origin will do.
    pub steady: Duration,
}

/// Something that happened to one session.
#[derive(Clone, Debug)]
pub enum Input {
    /// Its queue was read from disk. Whatever was being sent is queued again.
    Restored { records: Vec<Record>, next_seq: u64 },
    /// In order, and from one conversation. After a crash the same items may arrive again.
    Arrived(Vec<Item>),
    /// The last [`Effect::Send`] has ended.
    Finished(Outcome),
    /// Try now, without waiting out a back-off.
    Nudge,
    /// Like `Nudge`, and send again what may already have arrived: one record, or all.
    Revert(Option<u64>),
    /// The operator has seen that what is stuck did arrive, and that the session is well.
    Idle,
    /// One record, or all that are not being sent.
    Drop(Option<u64>),
}

/// To be carried out in order. Saves are durable before anything that follows them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Save(SessionName, Record),
    Remove(SessionName, u64),
    /// One prompt for all these records. To be answered with [`Input::Finished`].
    Send(SessionName, Vec<Record>),
    Log(Event),
}

pub(super) type Holds = BTreeMap<ChannelName, Hold>;
