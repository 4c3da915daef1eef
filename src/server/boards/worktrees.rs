//! Sees to a team's worktrees and its landing queue. Git is slow, so each chore has a thread.
//!
//! What is to be done follows from the board and the worktrees' records, so a crash loses nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Result;
use crate::board::scheduler::{Availability, MemberProbe};
use crate::board::{Board, LandingOutcome, Task};
use crate::protocol::team::task::{Duty, TaskId, TaskState};
use crate::protocol::{Channel, Conversation, Handle, MessageId};
use crate::runtime::{self, locked};
use crate::server::mailbox::Mailbox;
use crate::server::timers::WORKER_BACKOFF;
use crate::store::Change;
use crate::work::{TeamRepo, queue, worktree_jobs};

/// How soon a chore is tried again if it has failed, or has left something waiting.
const RETRY: Duration = Duration::from_secs(1);

/// A failure that lasts for this many tries is told to the operator.
const MAX_QUIET_FAILURES: u32 = 3;

/// In a long turn, and for a person, a snapshot is taken this often.
const SAVE_PACE: Duration = Duration::from_secs(30);

enum WorktreeJob {
    Pin(Task),
    Prepare(Task),
    Retire(TaskId),
    Save,
    Follow,
}

#[derive(Default)]
struct JobProgress {
    is_running: bool,
    ended: Option<Instant>,
    failures: u32,
}

/// Chores that run one after another.
#[derive(Default)]
struct SerialWorker(Arc<Mutex<JobProgress>>);

impl SerialWorker {
    fn has_rested(&self, rest: Duration) -> bool {
        let JobProgress {
            is_running,
            ended,
            failures,
        } = *locked(&self.0);
        let rest = rest.max(WORKER_BACKOFF.delay(failures));
        !is_running && ended.is_none_or(|at| at.elapsed() >= rest)
    }

    /// `tasks` are those that a lasting failure holds.
    fn start(
        &self,
        site: &TeamRepo,
        mailbox: &Mailbox,
        tasks: Vec<Task>,
        work: impl FnOnce(&TeamRepo) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let site = site.clone();
        let mailbox = mailbox.clone();
        let progress = self.0.clone();
        locked(&self.0).is_running = true;
        let started = runtime::spawn_thread("work", move || {
            let failure = work(&site).err();
            let failures = failure
                .as_ref()
                .map_or(0, |_| locked(&progress).failures.saturating_add(1));
            if let Some(error) = failure.filter(|_| failures >= MAX_QUIET_FAILURES) {
                site.home.report(&error);
                for task in &tasks {
                    site.home
                        .or_report(site.record(task, LandingOutcome::Held(Some(error.one_line()))));
                }
            }
            *locked(&progress) = JobProgress {
                is_running: false,
                ended: Some(Instant::now()),
                failures,
            };
            mailbox.changed(Change::Conversation(Conversation::root(&site.team.channel)));
        });
        started
            .map(drop)
            .inspect_err(|_| locked(&self.0).is_running = false)
    }
}

#[derive(Default)]
struct MemberWorktree {
    lane: SerialWorker,
    /// Its member has had a turn since the last snapshot.
    is_unsaved: bool,
    /// Its task has moved on from a prompt since then, so a turn is over, however short it was.
    has_turned: bool,
    cue: Option<MessageId>,
    /// How many tasks were done when it last followed the target.
    followed: Option<usize>,
}

#[derive(Default)]
pub struct WorktreeScheduler {
    seats: BTreeMap<Handle, MemberWorktree>,
    queue: SerialWorker,
    /// What was waiting when the queue was last started.
    queued: Option<Vec<(TaskId, jiff::Timestamp)>>,
    memory: Arc<Mutex<queue::Memory>>,
    is_dropped: Arc<AtomicBool>,
    up_since: Option<jiff::Timestamp>,
}

impl Drop for WorktreeScheduler {
    fn drop(&mut self) {
        self.is_dropped.store(true, Ordering::Relaxed);
    }
}

/// Whether a member may be woken for a duty: its worktree must be ready first.
pub fn admits(site: &TeamRepo, board: &Board, member: &Handle, (id, duty): (TaskId, Duty)) -> bool {
    let task = board.task(id).ok().filter(|task| {
        matches!(duty, Duty::Work | Duty::Review) && site.needs_worktree(member, task)
    });
    task.is_none_or(|task| worktree_jobs::is_ready(site, member, &task))
}

impl MemberWorktree {
    fn next(
        &mut self,
        site: &TeamRepo,
        board: &Board,
        channel: &Channel,
        handle: &Handle,
        crew: &dyn MemberProbe,
    ) -> Result<Option<WorktreeJob>> {
        let member = channel.member(handle).filter(|member| member.is_session());
        let availability = member.map_or(Availability::Idle, |member| crew.availability(member));
        let is_idle = availability == Availability::Idle;
        let duty = board
            .duty_of(handle)?
            .filter(|task| site.needs_worktree(handle, task));
        let cue = duty
            .as_ref()
            .and_then(|task| Some(task.cue.as_ref()?.note.clone()));
        self.has_turned |= self.cue.is_some() && self.cue != cue;
        self.cue = cue;
        self.is_unsaved |= availability == Availability::Busy;
        if !self.lane.has_rested(Duration::ZERO) {
            return Ok(None);
        }
        let finished = board.tasks(|state| state == TaskState::Landing)?;
        if let Some(task) = finished
            .into_iter()
            .find(|task| task.is_held_by(handle) && task.snapshot.is_none())
        {
            return Ok(Some(WorktreeJob::Pin(task)));
        }
        // A member that has taken a task itself is waiting for this. Any other may be at work in the folder.
        if let Some(task) = duty.clone().filter(|it| {
            (is_idle || it.cue.is_none()) && !worktree_jobs::is_ready(site, handle, it)
        }) {
            return Ok(Some(WorktreeJob::Prepare(task)));
        }
        let Some(record) = site.home.worktree(&channel.name, handle.as_str())? else {
            return Ok(None);
        };
        let held = record.holding.task.and_then(|id| board.task(id).ok());
        let is_over = availability != Availability::Busy;
        let landed = Some(board.ids(|state| state == TaskState::Done).count());
        Ok(match held {
            Some(task) if is_over && (!task.is_held_by(handle) || task.state.is_finished()) => {
                Some(WorktreeJob::Retire(task.id))
            }
            _ if self.has_turned || (is_over && std::mem::take(&mut self.is_unsaved)) => {
                Some(WorktreeJob::Save)
            }
            Some(task) if task.state == TaskState::Working && self.lane.has_rested(SAVE_PACE) => {
                Some(WorktreeJob::Save)
            }
            // A lead plans from what it reads in its own worktree.
            None if is_idle
                && duty.is_none()
                && member.is_some()
                && channel.lead() == member
                && self.followed != landed =>
            {
                self.followed = landed;
                Some(WorktreeJob::Follow)
            }
            _ => None,
        })
    }
}

impl WorktreeScheduler {
    pub fn is_busy(&self) -> bool {
        self.seats
            .values()
            .map(|seat| &seat.lane)
            .chain([&self.queue])
            .any(|lane| locked(&lane.0).is_running)
    }

    /// Long work stops once the server does, or the team is brought down.
    fn is_wanted(&self) -> impl Fn(&TeamRepo) -> bool + Send + use<> {
        let is_dropped = self.is_dropped.clone();
        move |site| {
            let now = site.home.team(&site.team.channel).ok().flatten();
            !is_dropped.load(Ordering::Relaxed)
                && now.is_some_and(|now| now.up_since.is_some() && now.file == site.team.file)
        }
    }

    pub fn tend(
        &mut self,
        site: &TeamRepo,
        board: &Board,
        channel: &Channel,
        crew: &dyn MemberProbe,
        mailbox: &Mailbox,
    ) -> Result<()> {
        if std::mem::replace(&mut self.up_since, site.team.up_since) != site.team.up_since {
            // The check may be another now, or what made it fail may have been mended.
            (self.memory, self.queued) = Default::default();
            self.seats
                .values_mut()
                .for_each(|seat| seat.followed = None);
        }
        let mut handles = BTreeSet::from_iter(worktree_jobs::members(site)?);
        for task in board.under_way()? {
            handles.extend(task.awaited().chain(&task.holder).cloned());
        }
        for handle in handles {
            let is_wanted = self.is_wanted();
            let seat = self.seats.entry(handle.clone()).or_default();
            let Some(chore) = site
                .home
                .or_report(seat.next(site, board, channel, &handle, crew))
                .flatten()
            else {
                continue;
            };
            // Every chore begins with a snapshot.
            seat.has_turned = false;
            let held = match &chore {
                WorktreeJob::Pin(task) | WorktreeJob::Prepare(task) => vec![task.clone()],
                _ => Vec::new(),
            };
            seat.lane
                .start(site, mailbox, held, move |site| match chore {
                    WorktreeJob::Pin(task) => worktree_jobs::pin(site, &task),
                    WorktreeJob::Prepare(task) => {
                        worktree_jobs::prepare(site, &handle, &task, &|| is_wanted(site))
                    }
                    WorktreeJob::Retire(id) => worktree_jobs::retire(site, &handle, id),
                    WorktreeJob::Save => worktree_jobs::save(site, &handle),
                    WorktreeJob::Follow => worktree_jobs::follow(site, &handle),
                })?;
        }
        let waiting = queue::waiting(board)?;
        let queued = Some(Vec::from_iter(
            waiting.iter().map(|task| (task.id, task.since)),
        ));
        // The first run finds any landing that a crash has kept from the board.
        let is_news = self.queued.is_none() || (!waiting.is_empty() && self.queued != queued);
        if (is_news && self.queue.has_rested(Duration::ZERO))
            || (!waiting.is_empty() && self.queue.has_rested(RETRY))
        {
            let memory = self.memory.clone();
            let is_wanted = self.is_wanted();
            self.queued = queued;
            self.queue.start(site, mailbox, waiting, move |site| {
                queue::run(site, &mut locked(&memory), &|| is_wanted(site))
            })?;
        }
        Ok(())
    }
}
