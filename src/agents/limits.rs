//! The time limits of one turn, and the ways in which its caller and the operator reach it.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, watch};

use crate::protocol::agent::turn::TurnStep;
use crate::store::Turns;

/// How often a turn checks its limits, and the files through which other processes reach it.
pub const TICK: Duration = Duration::from_millis(25);

/// What can cut a turn short. These apply from the moment that the turn is asked for.
pub struct TurnLimits<'a> {
    /// The agent's turn lock, and the requests to stop or steer its turn.
    pub turns: &'a Turns,
    /// The caller, or `None` in a turn that the agent started itself.
    pub listener: Option<&'a mpsc::UnboundedSender<TurnStep>>,
    /// Becomes true when the host shuts down.
    pub closing: watch::Receiver<bool>,
    pub asked_at: Instant,
    /// The limit for the whole turn, including its wait in the queue.
    pub timeout: Option<Duration>,
    /// How long the agent may send nothing.
    pub idle_timeout: Duration,
    /// The limit for one tool call.
    pub tool_timeout: Duration,
}

impl TurnLimits<'_> {
    /// Whether the host is shutting down, or the caller has stopped listening.
    pub fn is_abandoned(&self) -> bool {
        *self.closing.borrow() || self.listener.is_some_and(mpsc::UnboundedSender::is_closed)
    }

    /// Sends a step to the caller, if there still is one.
    pub fn show(&self, step: TurnStep) {
        if let Some(listener) = self.listener {
            let _ = listener.send(step);
        }
    }
}
