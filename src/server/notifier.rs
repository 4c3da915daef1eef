//! Runs the operator's `notify` command: one at a time, with all that has come up since the last.

use jiff::{SignedDuration, Timestamp};
use std::io::{self, Seek, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::Error;
use crate::Result;
use crate::environment::Environment;
use crate::ops::admin::needs;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::store::Home;
use crate::store::{Ledger, Store};

const MAX_WAITING: usize = 10_000;

const PATIENCE: Duration = Duration::from_secs(30);

/// A session may be in the way for a moment, or be starting, and need nobody.
const PASSING: SignedDuration = SignedDuration::from_secs(3);
const STARTING: SignedDuration = SignedDuration::from_secs(30);

/// For so long after a start, a setback that has not shown again may still last.
const SETTLING: Duration = Duration::from_secs(10);

pub struct Notifier {
    home: Home,
    pub needs: Vec<InboxItem>,
    running: Option<(Child, Instant)>,
    started: Instant,
}

impl Notifier {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            needs: Vec::new(),
            running: None,
            started: Instant::now(),
        }
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || !self.needs.is_empty()
    }

    /// Looks for what has newly come to wait for the operator. `is_last` if no look will follow.
    pub fn look(
        &mut self,
        store: &dyn Store,
        ledger: &Ledger,
        mut presence: Presence,
        is_last: bool,
    ) -> Result<()> {
        presence.queues.retain(
            |QueueStatus {
                 state,
                 since,
                 budgets,
                 ..
             }| {
                let age = since.map_or(SignedDuration::MAX, |at| {
                    at.duration_until(Timestamp::now())
                });
                match state {
                    // The operator knows of a pause.
                    QueueState::Paused => false,
                    QueueState::Booting => age >= STARTING,
                    _ => age >= PASSING || is_last || !budgets.is_empty(),
                }
            },
        );
        let lasting = needs::lasting(&self.home, store, ledger, &presence)?;
        self.needs
            .extend(ledger.take_news(lasting, is_last || self.started.elapsed() > SETTLING)?);
        Ok(())
    }

    fn complain(&self, cause: impl std::fmt::Display) {
        self.home.report(
            &Error::failed(format!("the notify command failed: {cause}"))
                .hint("mend it in settings.json"),
        );
    }

    pub fn turn(&mut self) {
        if let Some((child, started)) = &mut self.running {
            if started.elapsed() > PATIENCE {
                let _ = child.kill();
            }
            match child.try_wait() {
                Ok(None) => return,
                Ok(Some(status)) if !status.success() => self.complain(status),
                _ => {}
            }
            self.running = None;
        }
        self.start();
    }

    /// Starts the command now, even if an earlier run has not ended.
    pub fn start(&mut self) {
        // While the settings cannot be read, the news waits for them.
        self.needs
            .drain(..self.needs.len().saturating_sub(MAX_WAITING));
        let settings = self
            .needs
            .first()
            .and_then(|_| self.home.or_report(self.home.settings()));
        let Some(settings) = settings else { return };
        let needs = std::mem::take(&mut self.needs);
        match settings.notify.map(|script| self.spawn(&script, &needs)) {
            Some(Ok(child)) => self.running = Some((child, Instant::now())),
            Some(Err(cause)) => self.complain(cause),
            None => {}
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
