//! Runs slow jobs in the background, one at a time, and backs off while they fail.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::runtime::{self, locked};
use crate::server::panics;
use crate::server::timers::{Clock, WORKER_BACKOFF};
use crate::{Error, Result};

/// The operator is told once this many jobs in a row have failed.
const FAILURES_BEFORE_REPORT: u32 = 3;

#[derive(Default)]
struct JobProgress {
    is_running: bool,
    ended: Option<Instant>,
    /// How many jobs in a row have failed.
    failures: u32,
}

pub struct SerialWorker {
    clock: Clock,
    progress: Arc<Mutex<JobProgress>>,
}

impl SerialWorker {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            progress: Arc::default(),
        }
    }

    pub fn is_running(&self) -> bool {
        locked(&self.progress).is_running
    }

    /// Whether a job may start: none is running, and any back-off is over.
    pub fn is_ready(&self) -> bool {
        self.is_ready_after(Duration::ZERO)
    }

    /// Like [`Self::is_ready`], but the last job must also have ended at least `pause` ago.
    pub fn is_ready_after(&self, pause: Duration) -> bool {
        let progress = locked(&self.progress);
        let delay = pause.max(WORKER_BACKOFF.delay(progress.failures));
        !progress.is_running
            && progress
                .ended
                .is_none_or(|at| self.clock.since(at) >= delay)
    }

    /// How many jobs in a row have failed.
    pub fn failures(&self) -> u32 {
        locked(&self.progress).failures
    }

    /// Whether the last job has failed, but not yet often enough to be reported.
    pub fn has_unreported_failure(&self) -> bool {
        (1..FAILURES_BEFORE_REPORT).contains(&locked(&self.progress).failures)
    }

    /// Runs `job` on a new thread. A panic counts as a failure, and `report` gets each failure that
    /// lasts. `on_end` is called last, however the job has ended.
    pub fn start(
        &self,
        job: impl FnOnce() -> Result<()> + Send + 'static,
        report: impl FnOnce(&Error) + Send + 'static,
        on_end: impl FnOnce() + Send + 'static,
    ) -> Result<()> {
        let clock = self.clock.clone();
        let progress = self.progress.clone();
        locked(&self.progress).is_running = true;
        let spawned = runtime::spawn_thread("work", move || {
            let mut failures = 0;
            if let Err(error) = panics::catch(job) {
                failures = locked(&progress).failures.saturating_add(1);
                if failures >= FAILURES_BEFORE_REPORT {
                    // Reporting writes to the board, and may hit the same bug as the job did.
                    let _ = panics::catch(|| {
                        report(&error);
                        Ok(())
                    });
                }
            }
            *locked(&progress) = JobProgress {
                is_running: false,
                ended: Some(clock.now()),
                failures,
            };
            on_end();
        });
        if spawned.is_err() {
            locked(&self.progress).is_running = false;
        }
        spawned.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Runs a job to its end, and returns the failure that was reported, if one was.
    fn run(worker: &SerialWorker, job: fn() -> Result<()>) -> Option<String> {
        let (reporter, reports) = mpsc::channel();
        let (ender, ended) = mpsc::channel();
        let report = move |error: &Error| reporter.send(error.one_line()).unwrap();
        worker
            .start(job, report, move || ender.send(()).unwrap())
            .unwrap();
        ended.recv().unwrap();
        reports.try_recv().ok()
    }

    #[test]
    fn a_job_that_panics_is_tried_again_and_then_reported() {
        let clock = Clock::manual();
        let worker = SerialWorker::new(clock.clone());

        for seconds in [1, 2] {
            assert_eq!(run(&worker, || panic!("no tip")), None);
            assert!(worker.has_unreported_failure());
            clock.advance(Duration::from_secs(seconds - 1));
            assert!(!worker.is_ready());
            clock.advance(Duration::from_secs(1));
            assert!(worker.is_ready());
        }
        let reported = run(&worker, || panic!("no tip"));
        assert_eq!(reported.as_deref(), Some("internal error: no tip"));
        assert!(!worker.has_unreported_failure());
    }

    #[test]
    fn a_success_ends_the_back_off() {
        let worker = SerialWorker::new(Clock::manual());
        run(&worker, || Err(Error::failed("git has failed")));
        assert!(!worker.is_ready());

        run(&worker, || Ok(()));
        assert!(worker.is_ready());
        assert!(!worker.is_ready_after(Duration::from_secs(1)));
    }

    #[test]
    fn a_panic_while_reporting_does_not_stall_the_worker() {
        let worker = SerialWorker::new(Clock::manual());
        for _ in 0..FAILURES_BEFORE_REPORT {
            let (ender, ended) = mpsc::channel();
            let on_end = move || ender.send(()).unwrap();
            worker
                .start(|| panic!("no tip"), |_| panic!("no board"), on_end)
                .unwrap();
            ended.recv().unwrap();
            assert!(!worker.is_running());
        }
    }
}
