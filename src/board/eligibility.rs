//! Whether a member may have a task, and if not, why not.
//!
//! These rules both decide and explain. The scheduler hands a task out only if
//! [`Eligibility::to_be_handed`] passes, `desk tasks take` asks [`Eligibility::to_hold`], and
//! `desk tasks list` turns the same [`WhyNot`] into each task's `next` line.

use std::cell::Cell;

use super::fold::Board;
use super::task::Task;
use crate::Result;
use crate::member_status::Availability;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Channel, Handle, Member};

/// A member with this many tasks in the landing queue gets no more. Work that is begun far ahead of
/// a slow check would mostly come back with conflicts.
pub(super) const MAX_LANDING_EACH: usize = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WhyNot {
    /// The task is held, blocked or finished.
    NotOpen,
    /// The task comes after these, which are not done.
    ComesAfter(Vec<TaskId>),
    /// This task is under way, and the paths of the two overlap.
    Overlaps(TaskId),
    /// The task's last holder is still in its turn.
    WindingDown,
    /// The task is reserved for this other member.
    ForAnother(Handle),
    /// The member is to review the task.
    IsReviewer,
    /// The member is handed only the tasks that are reserved for it.
    NotAWorker,
    /// The member has no session that desk could wake, so it must take its tasks itself.
    CannotBeWoken,
    Muted,
    /// The member works on this task.
    WorksOn(TaskId),
    /// The member has been woken to review this task, or to answer its question.
    IsAwaitedBy(TaskId),
    /// The member has [`MAX_LANDING_EACH`] tasks waiting to land.
    AheadOfQueue,
    /// The member is not idle, by the rule in `member_status.rs`.
    Unavailable(Availability),
    TeamDown,
    /// As many members are at work as the team's `max_working` allows.
    MaxWorking,
    /// A limit holds the task's request, since its turns finish no task.
    RequestHeld,
}

/// What is known of a channel's members beyond its files.
pub trait AvailabilityProbe {
    fn availability(&self, member: &Member) -> Availability;

    /// Whether a former holder's turn on the task has yet to end.
    fn is_winding_down(&self, _: TaskId) -> bool {
        false
    }

    /// Whether a limit holds the request that began with this task.
    fn is_request_held(&self, _: TaskId) -> bool {
        false
    }

    /// Whether desk keeps failing to prepare the member's worktree.
    fn has_broken_worktree(&self, _: &Member) -> bool {
        false
    }
}

/// The rules, for one board at one moment.
pub(super) struct Eligibility<'a> {
    board: &'a Board,
    /// The tasks that are being worked on, blocked, in review or landing.
    active: Vec<Task>,
    workers: Vec<&'a Member>,
    members: &'a [Member],
    /// Caches [`Self::count_at_work`], which asks about every member.
    at_work: Cell<Option<usize>>,
}

impl<'a> Eligibility<'a> {
    pub fn new(board: &'a Board, channel: &'a Channel) -> Result<Self> {
        let mut active = board.active()?;
        // There may be thousands of blocked tasks, and one that has woken nobody affects no rule.
        active.retain(|task| task.state != TaskState::Blocked || task.prompt.is_some());
        let workers = workers(board, channel);
        Ok(Self {
            board,
            active,
            workers,
            members: &channel.members,
            at_work: Cell::new(None),
        })
    }

    /// Whether the member may hold the task, by taking it or by getting it back.
    pub fn to_hold(&self, task: &Task, member: &Member) -> Result<(), WhyNot> {
        self.is_ready(task)?;
        check_named_members(task, &member.handle)?;
        self.can_hold_one(member)
    }

    /// Whether the server may hand the task to the member now, and wake it.
    pub fn to_be_handed(
        &self,
        task: &Task,
        member: &Member,
        probe: &dyn AvailabilityProbe,
    ) -> Result<(), WhyNot> {
        self.is_ready(task)?;
        self.is_candidate(task, member)?;
        if probe.is_winding_down(task.id) {
            return Err(WhyNot::WindingDown);
        }
        if probe.is_request_held(task.request.first) {
            return Err(WhyNot::RequestHeld);
        }
        self.is_free(member, probe)
    }

    /// Checks the task alone: it must be open, with no other task in its way.
    pub fn is_ready(&self, task: &Task) -> Result<(), WhyNot> {
        if task.state != TaskState::Open {
            return Err(WhyNot::NotOpen);
        }
        let unmet = self.board.unmet(task);
        if !unmet.is_empty() {
            return Err(WhyNot::ComesAfter(unmet));
        }
        match self.overlapping(task) {
            Some(other) => Err(WhyNot::Overlaps(other)),
            None => Ok(()),
        }
    }

    /// Checks whether the server would ever hand this task to this member, once both are free.
    pub fn is_candidate(&self, task: &Task, member: &Member) -> Result<(), WhyNot> {
        check_named_members(task, &member.handle)?;
        if member.muted {
            return Err(WhyNot::Muted);
        }
        if !member.is_wakeable() {
            return Err(WhyNot::CannotBeWoken);
        }
        if task.spec.assignee.is_none() && !self.is_worker(member) {
            return Err(WhyNot::NotAWorker);
        }
        Ok(())
    }

    /// Checks the member alone: whether it could be handed any task now.
    pub fn is_free(&self, member: &Member, probe: &dyn AvailabilityProbe) -> Result<(), WhyNot> {
        let handle = &member.handle;
        if self.board.is_team_down() {
            return Err(WhyNot::TeamDown);
        }
        self.can_hold_one(member)?;
        if let Some(task) = self.active.iter().find(|task| task.awaits(handle)) {
            return Err(WhyNot::IsAwaitedBy(task.id));
        }
        if self.landing_count(handle) >= MAX_LANDING_EACH {
            return Err(WhyNot::AheadOfQueue);
        }
        let availability = probe.availability(member);
        if availability != Availability::Idle {
            return Err(WhyNot::Unavailable(availability));
        }
        if let Some(policy) = &self.board.policy
            && let Some(max) = policy.max_working
            && self.count_at_work(probe) >= max.get()
        {
            return Err(WhyNot::MaxWorking);
        }
        Ok(())
    }

    /// How many members are in a turn, or are about to be woken for one.
    fn count_at_work(&self, probe: &dyn AvailabilityProbe) -> usize {
        if let Some(count) = self.at_work.get() {
            return count;
        }
        let mut count = 0;
        for member in self.members.iter().filter(|member| member.is_wakeable()) {
            let is_at_work = match probe.availability(member) {
                Availability::Busy => true,
                Availability::Idle => self
                    .task_of(&member.handle)
                    .is_some_and(|task| task.hold.is_none()),
                _ => false,
            };
            count += usize::from(is_at_work);
        }
        self.at_work.set(Some(count));
        count
    }

    fn can_hold_one(&self, member: &Member) -> Result<(), WhyNot> {
        if let Some(task) = self.task_of(&member.handle) {
            return Err(WhyNot::WorksOn(task.id));
        }
        if member.muted {
            return Err(WhyNot::Muted);
        }
        Ok(())
    }

    pub fn is_worker(&self, member: &Member) -> bool {
        self.workers
            .iter()
            .any(|worker| worker.handle == member.handle)
    }

    /// The task that the member works on.
    pub fn task_of(&self, member: &Handle) -> Option<&Task> {
        self.active.iter().find(|task| task.is_worked_on_by(member))
    }

    pub fn under_way(&self) -> impl DoubleEndedIterator<Item = &Task> {
        self.active
            .iter()
            .filter(|task| self.board.is_under_way(task.state))
    }

    /// A task under way whose paths overlap those of `task`.
    pub fn overlapping(&self, task: &Task) -> Option<TaskId> {
        self.under_way()
            .find(|other| other.id != task.id && task.overlaps(other))
            .map(|other| other.id)
    }

    /// How many of the member's tasks wait to land. A task with a hold does not count, since it may
    /// wait for another task that fixes the target, and the member must be free to get that one.
    fn landing_count(&self, member: &Handle) -> usize {
        let is_landing = |task: &&Task| {
            task.state == TaskState::Landing && task.is_held_by(member) && task.hold.is_none()
        };
        self.active.iter().filter(is_landing).count()
    }

    /// Makes later answers count with a hand-out that is planned, and not yet on the board.
    pub fn assume_handed(&mut self, mut task: Task, member: &Member) {
        task.state = TaskState::Working;
        task.holder = Some(member.handle.clone());
        self.active.push(task);
        self.at_work.set(self.at_work.get().map(|count| count + 1));
    }
}

/// Fails if the task is reserved for another member, or names this agent as its reviewer. Only a
/// person may review their own work.
fn check_named_members(task: &Task, member: &Handle) -> Result<(), WhyNot> {
    if let Some(assignee) = &task.spec.assignee
        && assignee != member
    {
        return Err(WhyNot::ForAnother(assignee.clone()));
    }
    if task.spec.review.as_ref() == Some(member) && !member.is_human() {
        return Err(WhyNot::IsReviewer);
    }
    Ok(())
}

/// The members that are handed the tasks which are for nobody in particular.
fn workers<'a>(board: &Board, channel: &'a Channel) -> Vec<&'a Member> {
    let mut workers = Vec::new();
    for member in &channel.members {
        let lacks_worktree = board
            .policy
            .as_ref()
            .is_some_and(|policy| !policy.agents.contains(&member.handle));
        if member.is_wakeable() && !member.supervisor && !lacks_worktree {
            workers.push(member);
        }
    }

    // Members that all review each other's tasks must also do them.
    if workers
        .iter()
        .all(|member| board.is_reviewer(&member.handle))
    {
        return workers;
    }
    workers.retain(|member| !board.is_reviewer(&member.handle));

    // The lead plans, and works only if nobody else can.
    if workers.len() > 1 {
        workers.retain(|member| channel.lead() != Some(member));
    }
    workers
}
