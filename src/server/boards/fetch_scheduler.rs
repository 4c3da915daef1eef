//! Fetches the upstream of a team's base: at `desk up`, every few minutes, and when the user has.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::serial_worker::SerialWorker;
use super::team_job::start_job;
use crate::Result;
use crate::fs::signature::WatchedPaths;
use crate::runtime::locked;
use crate::server::mailbox::Mailbox;
use crate::server::timers::{Clock, FETCH_INTERVAL};
use crate::work::TeamRepo;
use crate::work::base::fetch;

pub struct FetchScheduler {
    worker: SerialWorker,
    /// The team's `up_since` at the last fetch.
    up_since: Option<Timestamp>,
    /// One of these changes when the user fetches or pushes.
    watched: Arc<Mutex<WatchedPaths>>,
}

impl FetchScheduler {
    pub fn new(clock: Clock) -> Self {
        Self {
            worker: SerialWorker::new(clock),
            up_since: None,
            watched: Arc::default(),
        }
    }

    pub fn run(&mut self, repo: &TeamRepo, mailbox: &Mailbox) -> Result<()> {
        if repo.team.base().is_none() || !self.worker.is_ready() {
            return Ok(());
        }
        let is_due = self.up_since != repo.team.up_since
            || self.worker.is_ready_after(FETCH_INTERVAL)
            || locked(&self.watched).has_changed();
        if !is_due {
            return Ok(());
        }

        self.up_since = repo.team.up_since;
        let watched = self.watched.clone();
        start_job(&self.worker, repo, mailbox, Vec::new(), move |repo| {
            let paths = fetch::run(repo)?;
            *locked(&watched) = paths;
            Ok(())
        })
    }
}
