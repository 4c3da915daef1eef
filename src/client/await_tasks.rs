//! Waits for tasks for any length of time. A single `AwaitTasks` call caps its own timeout, so the
//! call is repeated until the tasks settle.

use std::time::{Duration, Instant};

use super::Client;
use crate::Result;
use crate::ops::{AwaitTasks, TaskProgress, WaitOutcome};

impl Client {
    /// Waits until the tasks are finished or stuck. The outcome is `Pending` only if `timeout` has
    /// passed. `wait.timeout` is ignored.
    pub fn await_tasks(
        &self,
        wait: &AwaitTasks,
        timeout: Option<Duration>,
    ) -> Result<TaskProgress> {
        self.await_tasks_or_cancel(wait, timeout, || false)
    }

    /// Like [`Self::await_tasks`], but it also stops waiting once `is_cancelled` returns true.
    pub fn await_tasks_or_cancel(
        &self,
        wait: &AwaitTasks,
        timeout: Option<Duration>,
        is_cancelled: impl Fn() -> bool,
    ) -> Result<TaskProgress> {
        let started = Instant::now();
        let time_left = || timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        loop {
            let progress = self.call(AwaitTasks {
                timeout: time_left(),
                ..wait.clone()
            })?;
            let is_settled = progress.outcome != WaitOutcome::Pending;
            if is_settled || time_left() == Some(Duration::ZERO) || is_cancelled() {
                return Ok(progress);
            }
        }
    }
}
