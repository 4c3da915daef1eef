//! Cancelling the turn that an agent is in.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::show;
use crate::agents::CANCEL_GRACE;
use crate::error::Kind;
use crate::fs::home::Home;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{NamedAgent, SessionName};
use crate::store::{Activity, Turns};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// How long the process that runs a turn may take to end it, once the agent's own grace is over.
const SHUTDOWN_MARGIN: Duration = Duration::from_secs(1);

/// Cancels an agent's turn. With `waits`, the reply is false if the agent was idle.
pub struct StopAgent {
    pub name: SessionName,
    /// Whether to wait until the turn has ended.
    pub waits: bool,
}

impl Operation for StopAgent {
    type Reply = bool;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let named = show::require(cx.home, &self.name)?;
        if self.waits {
            return stop(cx.home, &named);
        }
        Turns::open(cx.home, &named.agent.id)?.request_stop()?;
        Ok(true)
    }
}

/// Cancels the running turn, whichever process runs it, and waits for it to end. Returns false if
/// there was none.
pub fn stop(home: &Home, named: &NamedAgent) -> Result<bool> {
    let turns = Turns::open(home, &named.agent.id)?;
    if turns.activity()? == Activity::Idle {
        return Ok(false);
    }
    turns.request_stop()?;

    let started = Instant::now();
    while turns.is_stop_requested() && turns.activity()? != Activity::Idle {
        if started.elapsed() > CANCEL_GRACE + SHUTDOWN_MARGIN {
            let message = format!(
                "{} has not stopped: the process that runs it does not respond",
                named.name
            );
            return Err(Error::new(Kind::TimedOut, message));
        }
        sleep(POLL_INTERVAL);
    }
    Ok(true)
}
