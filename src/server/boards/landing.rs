//! Carries out what a team's landing queue decides, until it has nothing under way.
//!
//! Each check has a thread of its own. All else is done here, one step after another. The queue is
//! saved after each event, so the next run goes on from there, however this one ends.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, Scope};

use jiff::Timestamp;

use crate::board::Task;
use crate::fs::signature::WatchedPaths;
use crate::landing::{
    BuildResult, Candidate, CheckResult, EntryId, LandingAction, LandingEvent, LandingQueue,
    PublishResult, Submission, TaskNews,
};
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::server::panics;
use crate::server::timers::LANDING_POLL;
use crate::store::Ledger;
use crate::work::base::follower::BaseFollower;
use crate::work::base::merge::QueuedMerge;
use crate::work::candidate::{CandidateBuilder, StackedWork};
use crate::work::check::CheckJob;
use crate::work::publish::{Clearance, Publication};
use crate::work::{TeamRepo, baseline, dropped, footprint, news, team_tasks};
use crate::{Error, Result};

/// What a queue with nothing under way is waiting for, besides new work.
#[derive(Default)]
pub struct QueueRest {
    pub due_at: Option<Timestamp>,
    /// The branches, and whatever is in the way of a task.
    pub watched: WatchedPaths,
}

/// Returns `None` if the run was stopped, because `is_wanted` has returned false.
pub fn run(repo: &TeamRepo, is_wanted: &(dyn Fn() -> bool + Sync)) -> Result<Option<QueueRest>> {
    let ledger = repo.ledger()?;
    let queue = ledger.landing_queue(&repo.team.channel, &repo.team.file.target)?;
    let (results, finished_checks) = mpsc::channel();
    thread::scope(|scope| {
        let mut driver = QueueDriver {
            repo: repo.clone(),
            ledger,
            saved: queue.clone(),
            queue,
            scope,
            is_wanted,
            results,
            stop_flags: BTreeMap::new(),
            tasks: BTreeMap::new(),
            base: BaseFollower::default(),
            branch_files: WatchedPaths::default(),
            obstacles: WatchedPaths::default(),
            clearance: None,
        };
        driver.drive(&finished_checks)
    })
}

struct QueueDriver<'scope, 'env> {
    repo: TeamRepo,
    ledger: Ledger,
    queue: LandingQueue,
    /// The queue as the ledger has it.
    saved: LandingQueue,
    scope: &'scope Scope<'scope, 'env>,
    is_wanted: &'env (dyn Fn() -> bool + Sync),
    /// Each check sends its lane and its result here.
    results: mpsc::Sender<(usize, CheckResult)>,
    stop_flags: BTreeMap<usize, Arc<AtomicBool>>,
    /// The tasks that the queue was last told of, as they were then.
    tasks: BTreeMap<TaskId, Task>,
    base: BaseFollower,
    branch_files: WatchedPaths,
    obstacles: WatchedPaths,
    /// For the commit whose check has begun last.
    clearance: Option<Clearance>,
}

/// The scope waits for the checks, so they must be stopped however the driver ends.
impl Drop for QueueDriver<'_, '_> {
    fn drop(&mut self) {
        for flag in self.stop_flags.values() {
            flag.store(true, Ordering::Relaxed);
        }
    }
}

impl QueueDriver<'_, '_> {
    fn drive(
        &mut self,
        checks: &mpsc::Receiver<(usize, CheckResult)>,
    ) -> Result<Option<QueueRest>> {
        self.handle(LandingEvent::Restarted)?;
        // What was watched for the held tasks is not saved, so they are looked at again.
        self.handle(LandingEvent::Disturbed)?;
        let lanes = self.repo.team.file.parallel.lanes();
        let has_new_settings = !self.queue.goes_by(baseline::settings(&self.repo)?, lanes);
        if has_new_settings || baseline::is_due(&self.repo)? {
            let checked = baseline::learn(&self.repo, self.is_wanted)?;
            self.bring_up(checked)?;
        }

        while (self.is_wanted)() {
            self.follow_team()?;
            if self.obstacles.has_changed() {
                self.obstacles = WatchedPaths::default();
                self.handle(LandingEvent::Disturbed)?;
            }
            if self.observe()? {
                continue;
            }
            if !self.queue.is_checking() {
                let mut watched = self.branch_files.clone();
                watched.extend(&self.obstacles);
                let due_at = self.queue.due_at();
                return Ok(Some(QueueRest { due_at, watched }));
            }
            if let Ok((lane, result)) = checks.recv_timeout(LANDING_POLL)
                && (self.is_wanted)()
            {
                self.observe()?;
                self.handle(LandingEvent::Checked { lane, result })?;
            }
        }
        Ok(None)
    }

    fn bring_up(&mut self, checked: Option<(Oid, CheckResult)>) -> Result<()> {
        self.handle(LandingEvent::BroughtUp {
            settings: baseline::settings(&self.repo)?,
            lanes: self.repo.team.file.parallel.lanes(),
            checked,
        })?;
        Ok(())
    }

    /// A `desk up` that leaves the team's file as it was stops no check.
    fn follow_team(&mut self) -> Result<()> {
        let TeamRepo {
            home, store, team, ..
        } = &self.repo;
        if let Some(current) = home.team(&team.channel)?
            && current.up_since != team.up_since
        {
            self.repo = TeamRepo::new(home, store, current);
            self.bring_up(None)?;
        }
        Ok(())
    }

    /// Tells the queue how the target and the board stand. Returns whether that has led to anything.
    fn observe(&mut self) -> Result<bool> {
        self.branch_files = WatchedPaths::default();
        self.branch_files.add(self.repo.files_of_branches()?);
        let tip = self.repo.tip()?;
        let found = team_tasks::waiting(&self.repo, &self.ledger)?;
        let (tasks, mut waiting): (Vec<Task>, Vec<Submission>) = found.into_iter().unzip();
        self.tasks = tasks.into_iter().map(|task| (task.id, task)).collect();
        let queues_tip = self.queue.tip();
        waiting.extend(
            self.base
                .submission(&self.repo, &self.ledger, &tip, queues_tip)?,
        );
        self.handle(LandingEvent::Observed { tip, waiting })
    }

    /// Gives the queue an event, and then the answer to each action that needs one. Returns whether
    /// there was any action.
    fn handle(&mut self, event: LandingEvent) -> Result<bool> {
        let mut has_acted = false;
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            for action in self.queue.handle(event, Timestamp::now()) {
                has_acted = true;
                events.extend(self.carry_out(action)?);
            }
        }
        if self.queue != self.saved {
            save(&self.repo, &self.ledger, &self.queue)?;
            self.saved = self.queue.clone();
        }
        Ok(has_acted)
    }

    fn carry_out(&mut self, action: LandingAction) -> Result<Option<LandingEvent>> {
        match action {
            LandingAction::Build { tip, parent, tasks } => {
                return Ok(Some(LandingEvent::Built(self.build(&tip, parent, &tasks))));
            }
            LandingAction::Publish { tip, candidates } => {
                return Ok(Some(LandingEvent::Published(
                    self.publish(&tip, &candidates)?,
                )));
            }
            LandingAction::Recover { tip, candidates } => {
                let publication = Publication {
                    repo: &self.repo,
                    tip: &tip,
                    stack: &self.with_tasks(&candidates)?,
                };
                return Ok(Some(LandingEvent::Published(publication.recover()?)));
            }
            LandingAction::Check {
                lane,
                commit,
                candidates,
            } => {
                let stack = self.with_tasks(&candidates)?;
                self.start_check(CheckJob {
                    lane,
                    commit: commit.clone(),
                    stack,
                })?;
                // The landing looks for itself if this fails.
                let found = Clearance::find(&self.repo, &self.repo.tip()?, &commit);
                self.clearance = found.unwrap_or_default();
            }
            LandingAction::Stop { lane } => {
                if let Some(flag) = self.stop_flags.get(&lane) {
                    flag.store(true, Ordering::Relaxed);
                }
            }
            LandingAction::Tell(id, news) => self.tell(id, news)?,
            LandingAction::ReportTarget(failure) => baseline::report(&self.repo, failure)?,
            LandingAction::LookForLanded(commit) => {
                // The next landing would make the queue forget this commit, so an error stops it.
                dropped::report(&self.repo, &self.ledger, &commit)?;
            }
        }
        Ok(None)
    }

    fn task(&self, id: TaskId) -> Result<Task> {
        match self.tasks.get(&id) {
            Some(task) => Ok(task.clone()),
            None => self.repo.board()?.task(id),
        }
    }

    fn with_tasks(&self, candidates: &[Candidate]) -> Result<Vec<StackedWork>> {
        let mut stack = Vec::new();
        for candidate in candidates {
            let task = match candidate.task {
                EntryId::Task(id) => Some(self.task(id)?),
                EntryId::BaseMerge => None,
            };
            stack.push(StackedWork {
                id: candidate.task,
                task,
                commit: candidate.commit.clone(),
            });
        }
        Ok(stack)
    }

    fn tell(&self, id: EntryId, news: TaskNews) -> Result<()> {
        let EntryId::Task(id) = id else {
            return match QueuedMerge::find(&self.repo, &self.ledger)? {
                Some(merge) => merge.record(news),
                None => Ok(()),
            };
        };
        let task = self.task(id)?;
        let has_landed = matches!(news, TaskNews::Landed(_));
        news::record(&self.repo, &self.ledger, &task, news)?;
        if has_landed {
            // A ref that stays now goes with the other old ones.
            let _ = footprint::delete_landed_ref(&self.repo, &task);
        }
        Ok(())
    }

    /// An error holds only the task that has met it.
    fn build(
        &mut self,
        tip: &Oid,
        mut parent: Oid,
        tasks: &[Submission],
    ) -> Vec<(EntryId, BuildResult)> {
        let mut results = Vec::new();
        for submission in tasks {
            let built = self.build_one(tip, &parent, submission);
            let result = built.unwrap_or_else(|error| BuildResult::Failed(error.one_line()));
            if let BuildResult::Built(candidate) | BuildResult::SameFiles(candidate) = &result {
                parent = candidate.commit.clone();
            }
            results.push((submission.task, result));
        }
        results
    }

    fn build_one(
        &mut self,
        tip: &Oid,
        parent: &Oid,
        submission: &Submission,
    ) -> Result<BuildResult> {
        let EntryId::Task(id) = submission.task else {
            return match QueuedMerge::find(&self.repo, &self.ledger)? {
                Some(merge) => merge.build(tip, parent, &mut self.obstacles),
                None => Ok(BuildResult::TurnedAway),
            };
        };
        let task = self.task(id)?;
        let builder = CandidateBuilder::new(&self.repo, &self.ledger, &task, submission)?;
        builder.build(tip, parent, &mut self.obstacles)
    }

    fn publish(&mut self, tip: &Oid, candidates: &[Candidate]) -> Result<PublishResult> {
        let publication = Publication {
            repo: &self.repo,
            tip,
            stack: &self.with_tasks(candidates)?,
        };
        publication.publish(self.clearance.take(), &mut self.obstacles, || {
            save(&self.repo, &self.ledger, &self.queue)?;
            self.saved = self.queue.clone();
            self.ledger.sync()
        })
    }

    fn start_check(&mut self, job: CheckJob) -> Result<()> {
        let is_stopped = Arc::new(AtomicBool::new(false));
        self.stop_flags.insert(job.lane, is_stopped.clone());
        let repo = self.repo.clone();
        let results = self.results.clone();
        let check = move || {
            let result = panics::catch(|| job.run(&repo, &|| !is_stopped.load(Ordering::Relaxed)));
            let result = result.unwrap_or_else(|error| CheckResult::Failed(error.one_line()));
            let _ = results.send((job.lane, result));
        };
        let spawned = thread::Builder::new()
            .name("check".into())
            .spawn_scoped(self.scope, check);
        spawned.map_err(|cause| Error::failed(format!("cannot start a thread: {cause}")))?;
        Ok(())
    }
}

fn save(repo: &TeamRepo, ledger: &Ledger, queue: &LandingQueue) -> Result<()> {
    ledger.save_landing_queue(&repo.team.channel, &repo.team.file.target, queue)
}
