//! One record in a queue, and how far its sending has got.

use crate::protocol::session::queue::{Item, ItemState, Pending, Record};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendPhase {
    Queued,
    Sending,
    /// The prompt may or may not have arrived. The string says why we cannot tell.
    SendFailed(String),
}

#[derive(Debug)]
pub struct Slot {
    pub record: Record,
    pub phase: SendPhase,
    /// Why the record was dropped while it was being sent. It is then not tried again.
    pub dropped: Option<&'static str>,
}

impl Slot {
    pub fn queued(record: Record) -> Self {
        Self {
            record,
            phase: SendPhase::Queued,
            dropped: None,
        }
    }

    /// Whether the next send may include this record. A stuck record is queued too, but waits for
    /// the operator.
    pub fn is_sendable(&self) -> bool {
        self.phase == SendPhase::Queued && self.record.stuck.is_none()
    }

    pub fn is_sending(&self) -> bool {
        self.phase == SendPhase::Sending
    }

    /// Whether this is an ordinary notice, which a count may replace when the queue is full.
    pub fn is_foldable(&self) -> bool {
        self.is_sendable() && !self.record.urgent && matches!(self.record.item, Item::Message(_))
    }

    pub fn state(&self) -> (ItemState, Option<String>) {
        match (&self.phase, self.record.stuck) {
            (_, Some(stall)) => (ItemState::Stuck, Some(stall.reason().to_owned())),
            (SendPhase::SendFailed(reason), _) => (ItemState::SendFailed, Some(reason.clone())),
            (SendPhase::Sending, _) => (ItemState::Sending, None),
            (SendPhase::Queued, _) => (ItemState::Queued, None),
        }
    }

    pub fn pending(&self) -> Pending {
        let (state, reason) = self.state();
        Pending {
            record: self.record.clone(),
            state,
            reason,
        }
    }
}
