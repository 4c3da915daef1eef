//! Folds commits into the state of a board.
//!
//! A command must not pay for every task there has ever been. So a board keeps a few bytes for each
//! in its [`Outline`], and takes a whole task from a [`TaskSource`] only when it is asked for that
//! one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MAX_TASKS_BY_AGENTS;
use super::event::{BoardCommit, Request, TaskEvent, TaskStep};
use super::policy::LandingPolicy;
use super::task::Task;
use crate::protocol::team::task::{TaskId, TaskSpec, TaskState};
use crate::protocol::{ChannelName, Handle, Line, MessageId, text};
use crate::{Error, Result};

/// A request is recognised as a repeat for this many commits.
const REMEMBERED_COMMITS: usize = 1024;

/// The hash in the slot of a task that has no key.
const NO_KEY: u16 = 0;

/// Loads a whole task, as it was when the outline was made.
pub trait TaskSource {
    fn task(&self, id: TaskId) -> Result<Task>;
}

/// What the outline knows of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TaskSlot {
    state: TaskState,
    /// The task is open, and all that it comes after are done.
    is_ready: bool,
    /// The task has an assignee.
    is_reserved: bool,
    /// The task names a reviewer.
    is_reviewed: bool,
    priority: i32,
    /// A short hash of the task's key, or [`NO_KEY`].
    key: u16,
}

/// An agent has been told that these tasks of its own are finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishReport {
    pub note: MessageId,
    pub at: Timestamp,
    pub tasks: Vec<TaskId>,
}

/// The tasks whose results go to one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct AuthorTasks {
    unfinished: usize,
    /// The finished tasks that the agent has not been told of.
    unreported: Vec<TaskId>,
    /// What the agent was told last.
    report: Option<FinishReport>,
    /// The last task that the agent has added itself.
    last_added: Option<TaskId>,
}

/// All of a board except its tasks' details.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// How many commits have been folded.
    events: u64,
    /// A hash of each recent commit's id, with the task that it was about. The newest is last.
    recent: VecDeque<(u64, TaskId)>,
    /// One for each task, in the order of their ids.
    slots: Vec<TaskSlot>,
    /// How many unfinished tasks each member is to review.
    reviewers: BTreeMap<Handle, usize>,
    authors: BTreeMap<Handle, AuthorTasks>,
    /// The last task that was added under each name of `--unless-open`.
    named: BTreeMap<String, TaskId>,
    /// The briefs of the last tasks that agents have added, and when. The newest is last.
    added_by_agents: VecDeque<(MessageId, Timestamp)>,
}

impl Outline {
    pub fn events(&self) -> u64 {
        self.events
    }
}

#[derive(Default)]
pub struct Board {
    outline: Outline,
    /// The tasks that have changed since the outline was made.
    touched: BTreeMap<TaskId, Task>,
    source: Option<Box<dyn TaskSource>>,
    /// Only the board of a team with a repository has one.
    pub policy: Option<LandingPolicy>,
}

/// The lowest bit is always set, so that no hash equals [`NO_KEY`].
fn key_hash(key: &Line) -> u16 {
    (text::digest(key.as_str().as_bytes()) >> 16) as u16 | 1
}

fn keep_last<T>(queue: &mut VecDeque<T>, count: usize) {
    queue.drain(..queue.len().saturating_sub(count));
}

impl Board {
    pub fn new(outline: Outline, source: Box<dyn TaskSource>) -> Self {
        Self {
            outline,
            touched: BTreeMap::new(),
            source: Some(source),
            policy: None,
        }
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The task, if a commit has changed it since the outline was made.
    pub fn touched(&self, id: TaskId) -> Option<&Task> {
        self.touched.get(&id)
    }

    /// How many commits the board has.
    pub fn events(&self) -> u64 {
        self.outline.events
    }

    pub fn is_last_event(&self, id: &MessageId) -> bool {
        let last = self.outline.recent.back();
        last.is_some_and(|(hash, _)| *hash == id.digest())
    }

    /// The task that a recent commit with this id was about. A repeated request is answered with
    /// that task, and is not carried out again.
    pub fn outcome_of(&self, id: &MessageId) -> Option<TaskId> {
        let wanted = id.digest();
        let (_, task) = self
            .outline
            .recent
            .iter()
            .find(|(hash, _)| *hash == wanted)?;
        Some(*task)
    }

    /// Whether this is the board of a team with a repository, whose finished work must land.
    pub fn has_repository(&self) -> bool {
        self.policy.is_some()
    }

    pub fn is_team_down(&self) -> bool {
        self.policy.as_ref().is_some_and(|policy| !policy.is_up)
    }

    pub fn next_id(&self) -> TaskId {
        TaskId::at(self.outline.slots.len())
    }

    fn slot(&self, id: TaskId) -> Option<&TaskSlot> {
        self.outline.slots.get(id.index())
    }

    pub fn state(&self, id: TaskId) -> Option<TaskState> {
        self.slot(id).map(|slot| slot.state)
    }

    /// Whether the task is open, and all that it comes after are done.
    pub fn is_ready(&self, id: TaskId) -> bool {
        self.slot(id).is_some_and(|slot| slot.is_ready)
    }

    /// Whether only one member may take the task.
    pub fn is_reserved(&self, id: TaskId) -> bool {
        self.slot(id).is_some_and(|slot| slot.is_reserved)
    }

    pub fn names_reviewer(&self, id: TaskId) -> bool {
        self.slot(id).is_some_and(|slot| slot.is_reviewed)
    }

    pub fn task(&self, id: TaskId) -> Result<Task> {
        if let Some(task) = self.touched.get(&id) {
            return Ok(task.clone());
        }
        match &self.source {
            Some(source) if id < self.next_id() => source.task(id),
            _ => Err(Error::not_found(format!("there is no task {id}"))),
        }
    }

    /// Like [`Self::task`], for an id that a caller has given.
    pub fn require(&self, channel: &ChannelName, id: TaskId) -> Result<Task> {
        if self.slot(id).is_none() {
            let error = Error::not_found(format!("there is no task {id} in #{channel}"));
            return Err(error.hint(format!(
                "see those that it has: desk tasks list {channel} --all"
            )));
        }
        self.task(id)
    }

    fn ids_where(&self, test: impl Fn(&TaskSlot) -> bool) -> impl Iterator<Item = TaskId> {
        let slots = self.outline.slots.iter().enumerate();
        slots
            .filter(move |(_, slot)| test(slot))
            .map(|(index, _)| TaskId::at(index))
    }

    /// The ids of the tasks whose state passes `test`, oldest first.
    pub fn ids(&self, test: impl Fn(TaskState) -> bool) -> impl Iterator<Item = TaskId> {
        self.ids_where(move |slot| test(slot.state))
    }

    pub fn tasks(&self, test: impl Fn(TaskState) -> bool) -> Result<Vec<Task>> {
        self.ids(test).map(|id| self.task(id)).collect()
    }

    pub fn has_unfinished(&self) -> bool {
        self.ids(|state| !state.is_finished()).next().is_some()
    }

    pub fn working(&self) -> Result<Vec<Task>> {
        self.tasks(|state| state == TaskState::Working)
    }

    /// Whether a task in this state has changes that are begun, and not on the target yet.
    pub(super) fn is_under_way(&self, state: TaskState) -> bool {
        match state {
            TaskState::Working => true,
            TaskState::Review | TaskState::Landing => self.has_repository(),
            _ => false,
        }
    }

    /// The tasks whose changes have been begun, and are not on the target yet.
    pub fn under_way(&self) -> Result<Vec<Task>> {
        self.tasks(|state| self.is_under_way(state))
    }

    /// The task that a member's worktree is for: the one that it works on, or else the oldest that
    /// it is to review.
    pub fn duty_of(&self, member: &Handle) -> Result<Option<Task>> {
        let mut to_review = Vec::new();
        for task in self.under_way()? {
            if task.is_worked_on_by(member) {
                return Ok(Some(task));
            }
            if task.state == TaskState::Review && task.snapshot.is_some() && task.awaits(member) {
                to_review.push(task);
            }
        }
        Ok(to_review.into_iter().min_by_key(|task| task.since))
    }

    /// The tasks that are neither open nor finished.
    pub fn active(&self) -> Result<Vec<Task>> {
        self.tasks(|state| state != TaskState::Open && !state.is_finished())
    }

    /// The tasks that are ready, in the order in which they are taken.
    pub fn ready(&self) -> Vec<TaskId> {
        let mut ids: Vec<TaskId> = self.ids_where(|slot| slot.is_ready).collect();
        ids.sort_by_key(|id| Reverse(self.outline.slots[id.index()].priority));
        ids
    }

    pub fn with_key(&self, key: &Line) -> Result<Option<Task>> {
        let hash = key_hash(key);
        for id in self.ids_where(|slot| slot.key == hash) {
            let task = self.task(id)?;
            if task.spec.key.as_ref() == Some(key) {
                return Ok(Some(task));
            }
        }
        Ok(None)
    }

    /// The last task of this name, if it is unfinished.
    pub fn unfinished_named(&self, name: &Line) -> Option<TaskId> {
        let id = *self.outline.named.get(name.as_str())?;
        if self.state(id)?.is_finished() {
            return None;
        }
        Some(id)
    }

    /// The last task that an agent has added for a request of its own.
    pub(super) fn last_added_by(&self, agent: &Handle) -> Option<TaskId> {
        self.outline.authors.get(agent)?.last_added
    }

    /// The tasks that this one comes after, and that are not done.
    pub fn unmet(&self, task: &Task) -> Vec<TaskId> {
        let is_unmet = |id: &TaskId| self.state(*id) != Some(TaskState::Done);
        task.spec.after.iter().copied().filter(is_unmet).collect()
    }

    /// The tasks that this one comes after, and that are cancelled.
    pub(super) fn cancelled_before(&self, task: &Task) -> Vec<TaskId> {
        let is_cancelled = |id: &TaskId| self.state(*id) == Some(TaskState::Cancelled);
        let earlier = task.spec.after.iter().copied();
        earlier.filter(is_cancelled).collect()
    }

    /// Whether the member is the team's reviewer, or is to review an unfinished task.
    pub fn is_reviewer(&self, member: &Handle) -> bool {
        if let Some(policy) = &self.policy
            && policy.reviewer.as_ref() == Some(member)
        {
            return true;
        }
        let count = self.outline.reviewers.get(member);
        count.is_some_and(|count| *count > 0)
    }

    /// The agents whose tasks are all finished, each with those that it has not been told of.
    pub fn unreported(&self) -> impl Iterator<Item = (&Handle, &[TaskId])> {
        let authors = self.outline.authors.iter();
        authors
            .filter(|(_, tasks)| tasks.unfinished == 0 && !tasks.unreported.is_empty())
            .map(|(author, tasks)| (author, tasks.unreported.as_slice()))
    }

    /// The last report to each agent.
    pub fn reports(&self) -> impl Iterator<Item = (&Handle, &FinishReport)> {
        let authors = self.outline.authors.iter();
        authors.filter_map(|(author, tasks)| Some((author, tasks.report.as_ref()?)))
    }

    /// The brief's id and the time of the oldest among the last [`MAX_TASKS_BY_AGENTS`] tasks that agents
    /// have added. They may add another only if a person has asked for something since then.
    ///
    /// Returns `None` while agents have added fewer than that in all.
    pub fn oldest_of_full_quota(&self) -> Option<&(MessageId, Timestamp)> {
        let added = &self.outline.added_by_agents;
        if added.len() < MAX_TASKS_BY_AGENTS {
            return None;
        }
        added.front()
    }

    /// Fails if the commit cannot follow those before it. The board is then of no further use.
    pub fn apply(&mut self, commit: &BoardCommit) -> Result<()> {
        let number = commit.number;
        let last = self.events();
        if number != last + 1 {
            return Err(Error::refused(format!(
                "event {number} cannot follow event {last}"
            )));
        }
        for step in &commit.steps {
            self.apply_step(step, commit.at)?;
        }
        self.end_commit(commit);
        Ok(())
    }

    /// Counts a commit whose steps have been applied, and remembers which task it was about.
    pub(super) fn end_commit(&mut self, commit: &BoardCommit) {
        self.outline.events = commit.number;
        // desk may add steps of its own before and after those of a member's command.
        let by_member = commit.steps.iter().rfind(|step| step.by != Handle::desk());
        if let Some(step) = by_member.or(commit.steps.first()) {
            let recent = &mut self.outline.recent;
            recent.push_back((commit.id.digest(), step.task));
            keep_last(recent, REMEMBERED_COMMITS);
        }
    }

    pub(super) fn apply_step(&mut self, step: &TaskStep, at: Timestamp) -> Result<()> {
        match &step.event {
            TaskEvent::Added { spec, part_of, .. } => {
                self.add_task(step, spec, part_of.as_ref(), at)
            }
            TaskEvent::Reported { author, .. } => {
                let tasks = self.outline.authors.entry(author.clone()).or_default();
                tasks.report = Some(FinishReport {
                    note: step.note.clone(),
                    at,
                    tasks: std::mem::take(&mut tasks.unreported),
                });
                Ok(())
            }
            _ => self.update_task(step, at),
        }
    }

    fn add_task(
        &mut self,
        step: &TaskStep,
        spec: &TaskSpec,
        part_of: Option<&Request>,
        at: Timestamp,
    ) -> Result<()> {
        let id = step.task;
        if id != self.next_id() {
            return Err(Error::refused(format!("{id} is added out of turn")));
        }
        if part_of.is_some_and(|request| request.first >= id) {
            return Err(Error::refused(format!("{id} is part of a later task")));
        }
        let task = Task::new(step, spec, part_of, at);
        if let Some(name) = &spec.name {
            self.outline.named.insert(name.to_string(), id);
        }
        if task.request.reports_to.as_ref() == Some(&task.author) {
            let tasks = self.outline.authors.entry(task.author.clone()).or_default();
            tasks.last_added = Some(id);
        }
        self.update_dependents_of_earlier(&task, &[])?;
        if task.is_by_agent {
            let added = &mut self.outline.added_by_agents;
            added.push_back((task.thread.clone(), at));
            keep_last(added, MAX_TASKS_BY_AGENTS);
        }
        self.count_reviewer(&task, 1);
        self.recount(&task, step);
        self.put(task);
        Ok(())
    }

    fn update_task(&mut self, step: &TaskStep, at: Timestamp) -> Result<()> {
        let mut task = self.task(step.task)?;
        let old_state = task.state;
        let old_after = task.spec.after.clone();
        self.count_reviewer(&task, -1);
        task.apply(step, at);
        self.count_reviewer(&task, 1);

        self.update_dependents_of_earlier(&task, &old_after)?;
        if task.state.is_finished() != old_state.is_finished() {
            self.recount(&task, step);
        }
        let was_done = old_state == TaskState::Done;
        let is_done = task.state == TaskState::Done;
        let first_of_request = task.request.first;
        // Dependents are affected only when the task becomes done, or stops being done.
        let mut dependents = Vec::new();
        if is_done != was_done {
            dependents.clone_from(&task.dependents);
        }
        self.put(task);
        // Storing a dependent again works out anew whether it is ready.
        for id in dependents {
            self.put(self.task(id)?);
        }

        if (is_done && !was_done) || step.by.is_human() {
            let mut first = self.task(first_of_request)?;
            first.request_progress = first.request_progress.wrapping_add(1);
            self.put(first);
        }
        Ok(())
    }

    /// Lists `task` as a dependent of exactly the tasks that it comes after.
    fn update_dependents_of_earlier(&mut self, task: &Task, old_after: &[TaskId]) -> Result<()> {
        let new_after = &task.spec.after;
        for id in old_after.iter().chain(new_after) {
            let comes_after = new_after.contains(id);
            if comes_after == old_after.contains(id) {
                continue;
            }
            let mut earlier = self.task(*id)?;
            earlier.dependents.retain(|dependent| *dependent != task.id);
            if comes_after {
                earlier.dependents.push(task.id);
            }
            self.touched.insert(*id, earlier);
        }
        Ok(())
    }

    /// Adds `change` to the count of the task's reviewer, if it has one and is unfinished.
    fn count_reviewer(&mut self, task: &Task, change: isize) {
        if let Some(reviewer) = &task.spec.review
            && !task.state.is_finished()
        {
            let count = self.outline.reviewers.entry(reviewer.clone()).or_default();
            *count = count.saturating_add_signed(change);
        }
    }

    /// Updates what is to be reported, for a task that `step` has added, finished or reopened.
    fn recount(&mut self, task: &Task, step: &TaskStep) {
        let Some(agent) = &task.request.reports_to else {
            return;
        };
        let is_finished = task.state.is_finished();
        let change = if is_finished { -1 } else { 1 };
        let tasks = self.outline.authors.entry(agent.clone()).or_default();
        tasks.unfinished = tasks.unfinished.saturating_add_signed(change);
        tasks.unreported.retain(|id| *id != task.id);
        // An agent needs no word of a task that it has cancelled itself.
        let is_own_doing = task.state == TaskState::Cancelled && step.by == *agent;
        if is_finished && !is_own_doing {
            tasks.unreported.push(task.id);
        }
    }

    /// Stores a task, and its slot in the outline.
    fn put(&mut self, task: Task) {
        let slot = TaskSlot {
            state: task.state,
            is_ready: task.state == TaskState::Open && self.unmet(&task).is_empty(),
            is_reserved: task.spec.assignee.is_some(),
            is_reviewed: task.spec.review.is_some(),
            priority: task.spec.priority,
            key: task.spec.key.as_ref().map_or(NO_KEY, key_hash),
        };
        match self.outline.slots.get_mut(task.id.index()) {
            Some(old) => *old = slot,
            None => self.outline.slots.push(slot),
        }
        self.touched.insert(task.id, task);
    }
}
