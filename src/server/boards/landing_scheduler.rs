//! Starts a team's landing queue when something has changed, and at no other time.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use jiff::Timestamp;

use super::landing::{self, QueueRest};
use super::serial_worker::SerialWorker;
use super::team_job::start_job;
use crate::Result;
use crate::board::Board;
use crate::protocol::team::task::TaskId;
use crate::runtime::locked;
use crate::server::mailbox::Mailbox;
use crate::server::timers::{Clock, REF_EXPIRY_INTERVAL};
use crate::work::{TeamRepo, baseline, footprint, team_tasks};

struct QueuedTask {
    id: TaskId,
    since: Timestamp,
    is_held: bool,
}

pub struct LandingScheduler {
    clock: Clock,
    worker: SerialWorker,
    /// The tasks that were waiting to land when the queue was last at rest.
    queued: Vec<QueuedTask>,
    /// `None` unless the queue's last run has come to rest. The first run finds any landing that
    /// reached git just before a crash.
    rest: Arc<Mutex<Option<QueueRest>>>,
    /// The team's `up_since` when the queue was last started.
    up_since: Option<Timestamp>,
    refs_expired_at: Option<Instant>,
}

impl LandingScheduler {
    pub fn new(clock: Clock) -> Self {
        Self {
            worker: SerialWorker::new(clock.clone()),
            clock,
            queued: Vec::new(),
            rest: Arc::default(),
            up_since: None,
            refs_expired_at: None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.worker.is_running()
    }

    fn has_news(&self, repo: &TeamRepo, queued: &[QueuedTask]) -> bool {
        let Some(rest) = &*locked(&self.rest) else {
            return true;
        };
        // A task that has left, or has got a hold, gives the queue nothing to do.
        let is_known = |task: &QueuedTask| {
            self.queued.iter().any(|old| {
                old.id == task.id && old.since == task.since && (task.is_held || !old.is_held)
            })
        };
        self.up_since != repo.team.up_since
            || !queued.iter().all(is_known)
            || rest.due_at.is_some_and(|due_at| due_at <= Timestamp::now())
            || rest.watched.has_changed()
    }

    pub fn run(
        &mut self,
        repo: &TeamRepo,
        board: &Board,
        mailbox: &Mailbox,
        is_wanted: impl Fn(&TeamRepo) -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        if !self.worker.is_ready() {
            return Ok(());
        }
        let waiting = team_tasks::in_queue(board)?;
        let queued = waiting.iter().map(|task| QueuedTask {
            id: task.id,
            since: task.since,
            is_held: task.hold.is_some(),
        });
        let queued: Vec<_> = queued.collect();
        let has_news = self.has_news(repo, &queued);
        self.queued = queued;
        let expires_refs = self
            .refs_expired_at
            .is_none_or(|at| self.clock.since(at) >= REF_EXPIRY_INTERVAL);
        if !has_news && !expires_refs {
            return Ok(());
        }

        self.up_since = repo.team.up_since;
        if expires_refs {
            self.refs_expired_at = Some(self.clock.now());
        }
        let rest = self.rest.clone();
        *locked(&rest) = None;
        start_job(&self.worker, repo, mailbox, waiting, move |repo| {
            if expires_refs {
                repo.home
                    .or_report(footprint::delete_old_refs(repo, Timestamp::now()));
            }
            let ended = landing::run(repo, &|| is_wanted(repo));
            *locked(&rest) = ended.inspect_err(|error| {
                repo.home.or_report(baseline::give_up(repo, error));
            })?;
            Ok(())
        })
    }
}
