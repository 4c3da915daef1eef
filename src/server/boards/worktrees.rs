//! Schedules the jobs of a team's worktrees and of its landing queue. Git is slow, so each job has
//! a thread.
//!
//! What is to be done follows from the board and the worktrees' records, so a crash loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::fetch_scheduler::FetchScheduler;
use super::landing_scheduler::LandingScheduler;
use super::serial_worker::SerialWorker;
use super::team_job::start_job;
use crate::Result;
use crate::board::{AvailabilityProbe, Board, Task};
use crate::fs::signature::WatchedPaths;
use crate::member_status::Availability;
use crate::protocol::team::task::{Duty, TaskId, TaskState};
use crate::protocol::{Channel, Handle, MessageId};
use crate::server::mailbox::Mailbox;
use crate::server::timers::{Clock, SNAPSHOT_INTERVAL};
use crate::work::worktree_jobs::CheckTiming;
use crate::work::{TeamRepo, team_tasks, worktree_jobs};

/// After this many failures in a row of a job that a task waits for, the worktree is made anew.
const FAILURES_BEFORE_REPAIR: u32 = 2;

/// The jobs that follow a landing look at every file. Whoever waits for that landing goes first.
const TIDYING_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone)]
enum WorktreeJob {
    /// Takes the snapshot of a finished task that is to land.
    Pin(Task),
    /// Makes the worktree ready for a task.
    Prepare(Task),
    /// Keeps what the worktree has of a task that its member no longer holds.
    Retire(TaskId),
    /// Takes a snapshot.
    Save,
    /// Moves the worktree to the target's tip.
    Follow,
}

struct MemberWorktree {
    worker: SerialWorker,
    last_job: Option<WorktreeJob>,
    /// The member has been busy since the last snapshot.
    is_unsaved: bool,
    /// The member finished a turn after the last snapshot, even if it was never seen busy.
    has_finished_turn: bool,
    /// The note that last prompted the member. When it changes, a turn has ended.
    prompt_note: Option<MessageId>,
    /// The target's files, as they were when the worktree last followed it.
    followed: Option<WatchedPaths>,
}

pub struct WorktreeScheduler {
    clock: Clock,
    worktrees: BTreeMap<Handle, MemberWorktree>,
    landing: LandingScheduler,
    fetches: FetchScheduler,
    /// Tells the running jobs that this scheduler is gone, so that they stop.
    is_dropped: Arc<AtomicBool>,
    /// The team as it was at the last run. All jobs share it, and so one reader of git's objects.
    repo: Option<TeamRepo>,
}

impl Drop for WorktreeScheduler {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

/// Whether a member may be woken for a duty: its worktree must be ready first.
pub fn is_ready_for(
    repo: &TeamRepo,
    board: &Board,
    member: &Handle,
    id: TaskId,
    duty: Duty,
) -> bool {
    let Ok(task) = board.task(id) else {
        return true;
    };
    let needs_worktree =
        matches!(duty, Duty::Work | Duty::Review) && repo.needs_worktree(member, &task);
    !needs_worktree || worktree_jobs::is_ready(repo, member, &task)
}

/// Replaces what is broken, after this many failures in a row of a member's jobs.
fn repair(repo: &TeamRepo, member: &Handle, task: &Task, failures: u32) -> Result<()> {
    // The task's own files may be what cannot be written, so this is tried only once.
    if failures == FAILURES_BEFORE_REPAIR {
        worktree_jobs::replace_if_unwritable(repo, member)?;
    }
    if failures >= FAILURES_BEFORE_REPAIR {
        worktree_jobs::replace_unreadable(repo, member, task)?;
    }
    Ok(())
}

impl WorktreeJob {
    /// The task that cannot go on without this job.
    fn blocked_task(&self) -> Option<&Task> {
        match self {
            Self::Pin(task) | Self::Prepare(task) => Some(task),
            Self::Retire(_) | Self::Save | Self::Follow => None,
        }
    }

    fn run(self, repo: &TeamRepo, member: &Handle, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        if matches!(self, Self::Retire(_) | Self::Follow) {
            std::thread::sleep(TIDYING_DELAY);
        }
        match self {
            Self::Pin(task) => worktree_jobs::pin(repo, &task, CheckTiming::Imminent),
            Self::Prepare(task) => worktree_jobs::prepare(repo, member, &task, is_wanted),
            Self::Retire(id) => worktree_jobs::retire(repo, member, id),
            Self::Save => worktree_jobs::save(repo, member),
            Self::Follow => worktree_jobs::follow(repo, member),
        }
    }
}

impl MemberWorktree {
    fn new(clock: Clock) -> Self {
        Self {
            worker: SerialWorker::new(clock),
            last_job: None,
            is_unsaved: false,
            has_finished_turn: false,
            prompt_note: None,
            followed: None,
        }
    }

    /// Notes whether the member may have changed files since the last snapshot.
    fn observe(&mut self, duty: Option<&Task>, availability: &Availability) {
        let prompt = duty.and_then(|task| task.prompt.as_ref());
        let prompt_note = prompt.map(|prompt| prompt.note.clone());
        self.has_finished_turn |= self.prompt_note.is_some() && self.prompt_note != prompt_note;
        self.prompt_note = prompt_note;
        self.is_unsaved |= *availability == Availability::Busy;
    }

    /// Makes a failed `Save` or `Follow` due again. The board itself asks again for the other jobs.
    fn retry_failed_job(&mut self) {
        if !self.worker.has_unreported_failure() {
            return;
        }
        match self.last_job {
            Some(WorktreeJob::Save) => self.is_unsaved = true,
            Some(WorktreeJob::Follow) => self.followed = None,
            _ => {}
        }
    }

    /// Chooses the most urgent job for one member's worktree, in the order of [`WorktreeJob`]'s
    /// variants.
    fn next_job(
        &mut self,
        repo: &TeamRepo,
        board: &Board,
        channel: &Channel,
        handle: &Handle,
        probe: &dyn AvailabilityProbe,
    ) -> Result<Option<WorktreeJob>> {
        let member = channel.member(handle).filter(|member| member.is_session());
        let availability = member.map_or(Availability::Idle, |member| probe.availability(member));
        let is_idle = availability == Availability::Idle;
        let is_busy = availability == Availability::Busy;
        let duty = board
            .duty_of(handle)?
            .filter(|task| repo.needs_worktree(handle, task));
        self.observe(duty.as_ref(), &availability);
        if !self.worker.is_ready() {
            return Ok(None);
        }
        self.retry_failed_job();

        for task in board.tasks(|state| state == TaskState::Landing)? {
            if task.is_held_by(handle) && task.snapshot.is_none() {
                return Ok(Some(WorktreeJob::Pin(task)));
            }
        }
        // A member that took its task itself has no prompt, and is waiting for the worktree. Any
        // other member may be at work in the folder unless it is idle.
        if let Some(task) = &duty
            && (is_idle || task.prompt.is_none())
            && !worktree_jobs::is_ready(repo, handle, task)
        {
            return Ok(Some(WorktreeJob::Prepare(task.clone())));
        }

        let Some(record) = repo.home.worktree(&channel.name, handle.as_str())? else {
            return Ok(None);
        };
        let checked_out = record.holding.task.and_then(|id| board.task(id).ok());
        if let Some(task) = &checked_out
            && !is_busy
            && (!task.is_held_by(handle) || task.state.is_finished())
        {
            return Ok(Some(WorktreeJob::Retire(task.id)));
        }
        if self.has_finished_turn || (!is_busy && mem::take(&mut self.is_unsaved)) {
            return Ok(Some(WorktreeJob::Save));
        }
        if let Some(task) = &checked_out {
            let is_due =
                task.state == TaskState::Working && self.worker.is_ready_after(SNAPSHOT_INTERVAL);
            return Ok(is_due.then_some(WorktreeJob::Save));
        }

        // A lead plans from what it reads in its own worktree, and so does any agent that adds tasks.
        let is_lead = member.is_some() && channel.lead() == member;
        let plans = is_lead || board.reports().any(|(author, _)| author == handle);
        let has_target_moved = || self.followed.as_ref().is_none_or(WatchedPaths::has_changed);
        if plans && is_idle && duty.is_none() && has_target_moved() {
            let mut watched = WatchedPaths::default();
            watched.add(repo.files_of_ref(&repo.team.file.target.full_name())?);
            self.followed = Some(watched);
            return Ok(Some(WorktreeJob::Follow));
        }
        Ok(None)
    }
}

impl WorktreeScheduler {
    pub fn new(clock: Clock) -> Self {
        Self {
            landing: LandingScheduler::new(clock.clone()),
            fetches: FetchScheduler::new(clock.clone()),
            clock,
            worktrees: BTreeMap::new(),
            is_dropped: Arc::default(),
            repo: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        let mut worktrees = self.worktrees.values();
        worktrees.any(|worktree| worktree.worker.is_running()) || self.landing.is_running()
    }

    /// Whether a job is running on this member's worktree.
    pub fn is_changing(&self, member: &Handle) -> bool {
        let worktree = self.worktrees.get(member);
        worktree.is_some_and(|worktree| worktree.worker.is_running())
    }

    /// The members for whose worktrees the jobs keep failing.
    pub fn broken(&self) -> Vec<Handle> {
        let worktrees = self.worktrees.iter();
        worktrees
            .filter(|(_, worktree)| worktree.worker.failures() > FAILURES_BEFORE_REPAIR)
            .map(|(handle, _)| handle.clone())
            .collect()
    }

    /// Returns the shared handle on the team, which is new whenever the team's record has changed.
    fn shared_repo(&mut self, repo: &TeamRepo, board: &Board) -> Result<TeamRepo> {
        if let Some(shared) = &self.repo
            && shared.team == repo.team
        {
            shared.close_idle_git();
            return Ok(shared.clone());
        }
        team_tasks::adopt(&repo.home, &repo.ledger()?, &repo.team.channel, board)?;
        for worktree in self.worktrees.values_mut() {
            worktree.followed = None;
        }
        Ok(self.repo.insert(repo.clone()).clone())
    }

    /// Returns a test with which a long job learns that it should stop: the server is stopping, or
    /// the team has been brought down, or the team's file has changed.
    fn is_wanted(&self) -> impl Fn(&TeamRepo) -> bool + Send + Sync + use<> {
        let is_dropped = self.is_dropped.clone();
        move |repo| {
            let Ok(Some(team)) = repo.home.team(&repo.team.channel) else {
                return false;
            };
            !is_dropped.load(Ordering::Relaxed)
                && team.up_since.is_some()
                && team.file == repo.team.file
                && team.repository == repo.team.repository
        }
    }

    /// Starts the jobs that are due.
    pub fn run(
        &mut self,
        repo: &TeamRepo,
        board: &Board,
        channel: &Channel,
        probe: &dyn AvailabilityProbe,
        mailbox: &Mailbox,
    ) -> Result<()> {
        let repo = &self.shared_repo(repo, board)?;
        let mut handles: BTreeSet<_> = worktree_jobs::members(repo)?.into_iter().collect();
        for task in board.under_way()? {
            handles.extend(task.awaited().chain(&task.holder).cloned());
        }
        for handle in handles {
            let is_wanted = self.is_wanted();
            let worktree = self
                .worktrees
                .entry(handle.clone())
                .or_insert_with(|| MemberWorktree::new(self.clock.clone()));
            let next = worktree.next_job(repo, board, channel, &handle, probe);
            let Some(job) = repo.home.or_report(next).flatten() else {
                continue;
            };
            // Every job begins with a snapshot.
            worktree.has_finished_turn = false;
            worktree.last_job = Some(job.clone());
            let blocked = job.blocked_task().cloned();
            let failures = worktree.worker.failures();
            let tasks = blocked.iter().cloned().collect();
            start_job(&worktree.worker, repo, mailbox, tasks, move |repo| {
                if let Some(task) = &blocked {
                    repair(repo, &handle, task, failures)?;
                }
                job.run(repo, &handle, &|| is_wanted(repo))
            })?;
        }
        self.fetches.run(repo, mailbox)?;
        self.landing.run(repo, board, mailbox, self.is_wanted())
    }
}
