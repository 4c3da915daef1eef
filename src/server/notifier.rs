//! Runs the operator's `notify` command: one at a time, with all that has come up since the last.

use std::fmt::Display;
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::timers::Clock;
use crate::environment::Environment;
use crate::ops::admin::needs;
use crate::protocol::backoff::Backoff;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::store::{Home, Ledger, Store};
use crate::{Error, Result};

/// Beyond this many items that wait for the command, the oldest are dropped.
const MAX_WAITING: usize = 10_000;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

const BACKOFF: Backoff = Backoff::from_secs(2, 15 * 60);

/// A server that runs until it is idle does not stay for more tries than this.
const TRIES_WORTH_STAYING_FOR: u32 = 3;

/// A session that is blocked for a moment, or is still starting, needs nobody.
const BLOCKED_GRACE: SignedDuration = SignedDuration::from_secs(3);
const BOOT_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// A new server takes a while to meet each problem again. For this long, a problem that it has not
/// seen does not count as ended, so a restart does not notify the operator twice.
const WARM_UP: Duration = Duration::from_secs(10);

/// Whether the server will scan for the operator's needs again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NeedsScan {
    Routine,
    /// The server is about to exit, so it cannot wait to see whether a problem passes.
    Last,
}

pub struct Notifier {
    home: Home,
    clock: Clock,
    /// What the next run of the command is told.
    pub needs: Vec<InboxItem>,
    running: Option<NotifyRun>,
    /// How many runs in a row have failed.
    failures: u32,
    retry_at: Instant,
    started: Instant,
}

struct NotifyRun {
    child: Child,
    started: Instant,
    /// What it has been told.
    needs: Vec<InboxItem>,
}

/// Whether a queue has been in its state for long enough that the operator may be told.
fn may_need_operator(queue: &QueueStatus, scan: NeedsScan) -> bool {
    let age = match queue.since {
        Some(since) => since.duration_until(Timestamp::now()),
        None => SignedDuration::MAX,
    };
    match queue.state {
        // The operator knows of a pause.
        QueueState::Paused => false,
        QueueState::Booting => age >= BOOT_GRACE,
        _ => age >= BLOCKED_GRACE || scan == NeedsScan::Last || !queue.budgets.is_empty(),
    }
}

impl Notifier {
    pub fn new(home: Home, clock: Clock) -> Self {
        Self {
            home,
            needs: Vec::new(),
            running: None,
            failures: 0,
            retry_at: clock.now(),
            started: clock.now(),
            clock,
        }
    }

    pub fn is_busy(&self) -> bool {
        let is_run_due = !self.needs.is_empty() && self.failures < TRIES_WORTH_STAYING_FOR;
        self.running.is_some() || is_run_due
    }

    /// Collects what has begun to wait for the operator since the last scan.
    pub fn scan(
        &mut self,
        store: &dyn Store,
        ledger: &Ledger,
        mut presence: Presence,
        scan: NeedsScan,
    ) -> Result<()> {
        presence
            .queues
            .retain(|queue| may_need_operator(queue, scan));
        let lasting = needs::lasting(&self.home, store, ledger, &presence)?;
        let is_complete = scan == NeedsScan::Last || self.clock.since(self.started) > WARM_UP;
        self.needs
            .extend(ledger.take_unnotified(lasting, is_complete)?);
        Ok(())
    }

    /// Keeps what a run that has failed was told, for the next.
    fn retry_later(&mut self, needs: Vec<InboxItem>, cause: impl Display) {
        let error = Error::failed(format!("the notify command failed: {cause}"));
        self.home.report(&error.hint("mend it in settings.json"));
        self.needs.splice(..0, needs);
        self.failures = self.failures.saturating_add(1);
        self.retry_at = self.clock.now() + BACKOFF.delay(self.failures);
    }

    /// Starts the command if there is news, unless an earlier run has yet to end or has just failed.
    pub fn poll(&mut self) {
        if let Some(mut run) = self.running.take() {
            if self.clock.since(run.started) > COMMAND_TIMEOUT {
                let _ = run.child.kill();
            }
            match run.child.try_wait() {
                Ok(None) => {
                    self.running = Some(run);
                    return;
                }
                Ok(Some(status)) if !status.success() => self.retry_later(run.needs, status),
                _ => self.failures = 0,
            }
        }
        if self.clock.now() >= self.retry_at {
            self.start();
        }
    }

    /// Starts the command if there is news, even if an earlier run has not ended.
    pub fn start(&mut self) {
        if self.needs.is_empty() {
            return;
        }
        let excess = self.needs.len().saturating_sub(MAX_WAITING);
        self.needs.drain(..excess);

        // While the settings cannot be read, the news waits for them.
        let Some(settings) = self.home.or_report(self.home.settings()) else {
            return;
        };
        let needs = std::mem::take(&mut self.needs);
        let Some(script) = settings.notify else {
            return;
        };
        match self.spawn(&script, &needs) {
            Ok(child) => {
                let started = self.clock.now();
                self.running = Some(NotifyRun {
                    child,
                    started,
                    needs,
                });
            }
            Err(cause) => self.retry_later(needs, cause),
        }
    }

    fn spawn(&self, script: &str, needs: &[InboxItem]) -> io::Result<Child> {
        let mut input = tempfile::tempfile()?;
        for need in needs {
            writeln!(input, "{}", serde_json::to_string(need)?)?;
        }
        input.rewind()?;
        let mut command = Command::new("/bin/sh");
        // The command gets the variables of no project, and of no session.
        Environment::for_work_in(&self.home, Path::new("/")).apply(&mut command);
        command
            .args(["-c", script])
            .env("DESK_HOME", self.home.path());
        command.envs(needs.last().map(|need| ("DESK_TEXT", &need.text)));
        command.stdin(input).stdout(Stdio::null()).spawn()
    }
}
