//! Schedules the jobs of a team's worktrees and of its landing queue. Git is slow, so each job has
//! a thread.
//!
//! What is to be done follows from the board and the worktrees' records, so a crash loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::serial_worker::SerialWorker;
use crate::board::AvailabilityProbe;
use crate::board::{Board, LandingOutcome, Task, TaskHold};
use crate::member_status::Availability;
use crate::protocol::team::task::{Duty, TaskId, TaskState};
use crate::protocol::{Channel, Conversation, Handle, MessageId};
use crate::runtime::locked;
use crate::server::mailbox::Mailbox;
use crate::server::timers::{Clock, LANDING_RECHECK, SNAPSHOT_INTERVAL};
use crate::store::Change;
use crate::work::{TeamRepo, queue, worktree_jobs};
use crate::{Error, Result};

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
    /// How many tasks were done when the worktree last followed the target.
    done_count_at_follow: Option<usize>,
}

pub struct WorktreeScheduler {
    clock: Clock,
    worktrees: BTreeMap<Handle, MemberWorktree>,
    queue: SerialWorker,
    /// The tasks that were waiting to land when the landing queue was last started, each with the
    /// time since which it waited. `None` until the queue's first run.
    queued: Option<Vec<(TaskId, jiff::Timestamp)>>,
    memory: Arc<Mutex<queue::Memory>>,
    /// Tells the running jobs that this scheduler is gone, so that they stop.
    is_dropped: Arc<AtomicBool>,
    /// The team's `up_since` at the last run. A change means that `desk up` has run again.
    up_since: Option<jiff::Timestamp>,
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

/// Starts a job. If it keeps failing, that is reported, and the tasks in `blocked` are put on hold.
fn start_job(
    worker: &SerialWorker,
    repo: &TeamRepo,
    mailbox: &Mailbox,
    blocked: Vec<Task>,
    job: impl FnOnce(&TeamRepo) -> Result<()> + Send + 'static,
) -> Result<()> {
    let job_repo = repo.clone();
    let repo = repo.clone();
    let mailbox = mailbox.clone();
    let change = Change::Conversation(Conversation::root(&repo.team.channel));
    worker.start(
        move || job(&job_repo),
        move |error| report_and_hold(&repo, &blocked, error),
        move || mailbox.changed(change),
    )
}

fn report_and_hold(repo: &TeamRepo, tasks: &[Task], error: &Error) {
    repo.home.report(error);
    for task in tasks {
        let hold = LandingOutcome::Held(TaskHold::workspace(error.one_line()));
        repo.home.or_report(repo.record(task, hold));
    }
}

impl WorktreeJob {
    /// The tasks that cannot go on without this job.
    fn blocked_tasks(&self) -> Vec<Task> {
        match self {
            Self::Pin(task) | Self::Prepare(task) => vec![task.clone()],
            Self::Retire(_) | Self::Save | Self::Follow => Vec::new(),
        }
    }

    fn run(self, repo: &TeamRepo, member: &Handle, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        match self {
            Self::Pin(task) => worktree_jobs::pin(repo, &task),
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
            done_count_at_follow: None,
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
            Some(WorktreeJob::Follow) => self.done_count_at_follow = None,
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

        // A lead plans from what it reads in its own worktree.
        let is_lead = member.is_some() && channel.lead() == member;
        let done_count = board.ids(|state| state == TaskState::Done).count();
        if is_lead && is_idle && duty.is_none() && self.done_count_at_follow != Some(done_count) {
            self.done_count_at_follow = Some(done_count);
            return Ok(Some(WorktreeJob::Follow));
        }
        Ok(None)
    }
}

impl WorktreeScheduler {
    pub fn new(clock: Clock) -> Self {
        Self {
            queue: SerialWorker::new(clock.clone()),
            clock,
            worktrees: BTreeMap::new(),
            queued: None,
            memory: Arc::default(),
            is_dropped: Arc::default(),
            up_since: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        let mut worktrees = self.worktrees.values();
        worktrees.any(|worktree| worktree.worker.is_running()) || self.queue.is_running()
    }

    /// Returns a test with which a long job learns that it should stop: the server is stopping, or
    /// the team has been brought down, or the team's file has changed.
    fn is_wanted(&self) -> impl Fn(&TeamRepo) -> bool + Send + use<> {
        let is_dropped = self.is_dropped.clone();
        move |repo| {
            let Ok(Some(team)) = repo.home.team(&repo.team.channel) else {
                return false;
            };
            !is_dropped.load(Ordering::Relaxed)
                && team.up_since.is_some()
                && team.file == repo.team.file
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
        if self.up_since != repo.team.up_since {
            // After a new `desk up`, the check may differ, or what made it fail may be fixed.
            self.up_since = repo.team.up_since;
            self.memory = Arc::default();
            self.queued = None;
            for worktree in self.worktrees.values_mut() {
                worktree.done_count_at_follow = None;
            }
        }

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
            start_job(
                &worktree.worker,
                repo,
                mailbox,
                job.blocked_tasks(),
                move |repo| job.run(repo, &handle, &|| is_wanted(repo)),
            )?;
        }
        self.run_landing_queue(repo, board, mailbox)
    }

    fn run_landing_queue(
        &mut self,
        repo: &TeamRepo,
        board: &Board,
        mailbox: &Mailbox,
    ) -> Result<()> {
        let waiting = queue::waiting(board)?;
        let queued = Some(waiting.iter().map(|task| (task.id, task.since)).collect());
        // The queue runs once even with nothing waiting. That first run finds any landing that
        // reached git just before a crash, and was never recorded on the board.
        let is_news = self.queued.is_none() || (!waiting.is_empty() && self.queued != queued);
        if (is_news && self.queue.is_ready())
            || (!waiting.is_empty() && self.queue.is_ready_after(LANDING_RECHECK))
        {
            let memory = self.memory.clone();
            let is_wanted = self.is_wanted();
            self.queued = queued;
            start_job(&self.queue, repo, mailbox, waiting, move |repo| {
                queue::run(repo, &mut locked(&memory), &|| is_wanted(repo))
            })?;
        }
        Ok(())
    }
}
