//! The trait through which the engine reaches sessions.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use jiff::Timestamp;

use crate::engine::SEND_TIMEOUT;
use crate::error::Result;
use crate::protocol::agent::spending::Expense;
use crate::protocol::session::queue::{Delivery, Obstacle, Outcome, QueueState};
use crate::protocol::{Session, SessionName};
use crate::store::delivery::terminals::Resumable;

/// Delivers prompts to sessions, and reports on them. Implement it with `#[desk::async_trait]`.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Checks whether the session can take a delivery, without sending anything.
    async fn probe(&self, _: &SessionName) -> Result<(), Obstacle> {
        Ok(())
    }

    /// What the session seems to be doing. This is only displayed, and never delays a delivery.
    async fn activity(&self, _: &SessionName) -> QueueState {
        QueueState::Ready
    }

    /// What the session asks a person to permit, if it waits for that.
    async fn question(&self, _: &SessionName) -> Option<String> {
        None
    }

    /// A name for the session's conversation. When it changes, the session is briefed again.
    async fn conversation(&self, _: &SessionName) -> Option<String> {
        None
    }

    /// The conversation that the session would take up again, if it were started anew.
    async fn resumable(&self, _: &SessionName) -> Option<Resumable> {
        None
    }

    /// When each terminal last had output, in seconds since 1970. A terminal that is left out is
    /// probed anyway.
    async fn last_output(&self, _: &[Session]) -> HashMap<SessionName, i64> {
        HashMap::new()
    }

    /// When a person last gave the session a prompt. Its next post then starts a round.
    async fn typed_at(&self, _: &SessionName) -> Option<Timestamp> {
        None
    }

    /// The session's model calls since the last time that this was asked. `offsets` says how far
    /// each of the session's records has been read, and the caller keeps it for the next time.
    async fn expenses(
        &self,
        _: &SessionName,
        _offsets: &mut BTreeMap<PathBuf, u64>,
    ) -> Vec<Expense> {
        Vec::new()
    }

    /// Interrupts the session's turn, if that is safe. Returns false if none was under way.
    async fn interrupt(&self, _: &SessionName) -> Result<bool, Obstacle> {
        Ok(false)
    }

    /// How long a send may take.
    fn send_timeout(&self, _: &SessionName) -> Duration {
        SEND_TIMEOUT
    }

    /// Sends a delivery. The future is dropped if it takes too long, and must then leave nothing
    /// running.
    async fn send(&self, delivery: &Delivery) -> Outcome;
}
