//! Waits for tasks, for longer than one call does.

use std::time::{Duration, Instant};

use super::Client;
use crate::Result;
use crate::ops::{AwaitTasks, TaskProgress, WaitOutcome};

impl Client {
    /// The outcome is pending only if `timeout` has passed, or `goes_on` has returned false.
    pub fn await_tasks(
        &self,
        wait: &AwaitTasks,
        timeout: Option<Duration>,
        goes_on: impl Fn() -> bool,
    ) -> Result<TaskProgress> {
        let started = Instant::now();
        let left = || timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        loop {
            let progress = self.call(AwaitTasks {
                patience: left(),
                ..wait.clone()
            })?;
            if progress.outcome != WaitOutcome::Pending
                || left() == Some(Duration::ZERO)
                || !goes_on()
            {
                return Ok(progress);
            }
        }
    }
}
