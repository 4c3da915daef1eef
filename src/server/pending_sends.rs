//! Wake-ups that have begun, on their way to the ledger.
//!
//! They do not go through the mailbox, because intake must know of one before it sees any post that
//! the woken session makes.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::Result;
use crate::protocol::{Conversation, MessageId, SessionName};
use crate::runtime::locked;
use crate::store::Ledger;
use crate::store::ledger::HandedMessages;

#[derive(Clone, Default)]
pub struct PendingSends(Arc<Mutex<Vec<HandedMessages>>>);

impl PendingSends {
    /// Call this just before the session is handed the messages.
    pub fn add(&self, session: &SessionName, messages: Vec<(Conversation, MessageId)>) {
        locked(&self.0).push(HandedMessages {
            session: session.clone(),
            messages,
            at: Timestamp::now(),
        });
    }

    /// Only the dispatcher calls this. What the ledger refuses is kept for the next call.
    pub fn record(&self, ledger: &Ledger) -> Result<()> {
        let pending = locked(&self.0).clone();
        if !pending.is_empty() {
            ledger.transaction(|| {
                pending
                    .iter()
                    .try_for_each(|handed| ledger.record_wake_up(handed))
            })?;
            locked(&self.0).drain(..pending.len());
        }
        Ok(())
    }
}
