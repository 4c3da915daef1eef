//! Folds events into the state of a board.
//!
//! A command must not pay for every task there has ever been. So a board keeps a few bytes for each
//! in its [`Outline`], and takes a whole task from a [`TaskSource`] only when it is asked for that one.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::MAX_BY_AGENTS;
use super::event::{BoardCommit, TaskEvent, TaskStep};
use super::landing::LandingPolicy;
use super::task::Task;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{ChannelName, Handle, Line, MessageId, text};
use crate::{Error, Result};

/// A request is recognised as a repeat for this many events.
const REMEMBERED_EVENTS: usize = 1024;

/// Holds the tasks that no event has touched since the outline was made.
pub trait TaskSource {
    fn task(&self, id: TaskId) -> Result<Task>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct TaskSlot {
    state: TaskState,
    is_ready: bool,
    is_reserved: bool,
    is_reviewed: bool,
    priority: i32,
    /// A short hash of its key, or 0.
    key: u16,
}

/// An agent has been told that these tasks of its own are finished.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinishReport {
    pub note: MessageId,
    pub at: Timestamp,
    pub tasks: Vec<TaskId>,
}

/// The tasks that one agent has added.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct AuthorTasks {
    unfinished: usize,
    unreported: Vec<TaskId>,
    report: Option<FinishReport>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    /// How many events have been folded.
    events: u64,
    /// A hash of each recent event's id, with the task that it was about. The newest is last.
    recent: VecDeque<(u64, TaskId)>,
    rows: Vec<TaskSlot>,
    /// How many unfinished tasks each member is to review.
    reviewers: BTreeMap<Handle, usize>,
    batches: BTreeMap<Handle, AuthorTasks>,
    /// The briefs of the last tasks that agents have added, and when.
    by_agents: VecDeque<(MessageId, Timestamp)>,
}

impl Outline {
    pub fn events(&self) -> u64 {
        self.events
    }
}

#[derive(Default)]
pub struct Board {
    outline: Outline,
    touched: BTreeMap<TaskId, Task>,
    shelf: Option<Box<dyn TaskSource>>,
    /// With these, its channel is a team with a repository.
    pub terms: Option<LandingPolicy>,
}

fn key_hash(key: Option<&Line>) -> u16 {
    key.map_or(0, |key| {
        (text::digest(key.as_str().as_bytes()) >> 16) as u16 | 1
    })
}

impl Board {
    pub fn new(outline: Outline, shelf: Box<dyn TaskSource>) -> Self {
        Self {
            outline,
            touched: BTreeMap::new(),
            shelf: Some(shelf),
            terms: None,
        }
    }

    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// The task, if an event has changed it since it was shelved.
    pub fn touched(&self, id: TaskId) -> Option<&Task> {
        self.touched.get(&id)
    }

    pub fn events(&self) -> u64 {
        self.outline.events
    }

    pub fn is_last_event(&self, id: &MessageId) -> bool {
        self.outline
            .recent
            .back()
            .is_some_and(|(last, _)| *last == id.digest())
    }

    /// The task that a recent event with this id was about.
    pub fn outcome_of(&self, id: &MessageId) -> Option<TaskId> {
        let wanted = id.digest();
        self.outline
            .recent
            .iter()
            .find(|(id, _)| *id == wanted)
            .map(|(_, task)| *task)
    }

    pub fn next_id(&self) -> TaskId {
        TaskId::at(self.outline.rows.len())
    }

    pub fn state(&self, id: TaskId) -> Option<TaskState> {
        self.outline.rows.get(id.index()).map(|row| row.state)
    }

    pub fn is_ready(&self, id: TaskId) -> bool {
        self.outline
            .rows
            .get(id.index())
            .is_some_and(|row| row.is_ready)
    }

    /// Whether only one member may take it.
    pub fn is_reserved(&self, id: TaskId) -> bool {
        self.outline
            .rows
            .get(id.index())
            .is_some_and(|row| row.is_reserved)
    }

    pub fn is_reviewed(&self, id: TaskId) -> bool {
        self.outline
            .rows
            .get(id.index())
            .is_some_and(|row| row.is_reviewed)
    }

    pub fn task(&self, id: TaskId) -> Result<Task> {
        match (
            self.touched.get(&id),
            self.shelf.as_ref().filter(|_| id < self.next_id()),
        ) {
            (Some(task), _) => Ok(task.clone()),
            (None, Some(shelf)) => shelf.task(id),
            (None, None) => Err(Error::not_found(format!("there is no task {id}"))),
        }
    }

    /// Like [`Self::task`], for an id that a caller has given.
    pub fn require(&self, channel: &ChannelName, id: TaskId) -> Result<Task> {
        self.state(id).ok_or_else(|| {
            Error::not_found(format!("there is no task {id} in #{channel}")).hint(format!(
                "see those that it has: desk tasks list {channel} --all"
            ))
        })?;
        self.task(id)
    }

    fn ids_where(&self, test: impl Fn(&TaskSlot) -> bool) -> impl Iterator<Item = TaskId> {
        let rows = self.outline.rows.iter().enumerate();
        rows.filter(move |(_, row)| test(row))
            .map(|(index, _)| TaskId::at(index))
    }

    /// The ids of the tasks whose state passes `test`, oldest first.
    pub fn ids(&self, test: impl Fn(TaskState) -> bool) -> impl Iterator<Item = TaskId> {
        self.ids_where(move |row| test(row.state))
    }

    pub fn tasks(&self, test: impl Fn(TaskState) -> bool) -> Result<Vec<Task>> {
        self.ids(test).map(|id| self.task(id)).collect()
    }

    pub fn working(&self) -> Result<Vec<Task>> {
        self.tasks(|state| state == TaskState::Working)
    }

    /// The tasks whose changes have been begun, and are not on the target yet.
    pub fn under_way(&self) -> Result<Vec<Task>> {
        let is_unlanded = |state| matches!(state, TaskState::Review | TaskState::Landing);
        self.tasks(|state| {
            state == TaskState::Working || (self.terms.is_some() && is_unlanded(state))
        })
    }

    /// The task that a member's worktree is for: the one that it works on, or else is to review.
    pub fn duty_of(&self, member: &Handle) -> Result<Option<Task>> {
        let is_its = |task: &Task| match task.state {
            TaskState::Working => task.is_held_by(member),
            _ => task.purpose().is_some() && task.awaited().any(|it| it == member),
        };
        let duties = self.under_way()?.into_iter().filter(is_its);
        Ok(duties.min_by_key(|task| (task.state != TaskState::Working, task.since)))
    }

    /// The tasks that wait for one member or another.
    pub fn active(&self) -> Result<Vec<Task>> {
        self.tasks(|state| state != TaskState::Open && !state.is_finished())
    }

    /// The tasks that are ready, in the order in which they are taken.
    pub fn ready(&self) -> Vec<TaskId> {
        let mut ids = Vec::from_iter(self.ids_where(|row| row.is_ready));
        ids.sort_by_key(|id| Reverse(self.outline.rows[id.index()].priority));
        ids
    }

    pub fn with_key(&self, key: &Line) -> Result<Option<Task>> {
        let hash = key_hash(Some(key));
        let mut tasks = self
            .ids_where(|row| row.key == hash)
            .map(|id| self.task(id));
        tasks
            .find(|task| {
                task.as_ref()
                    .map_or(true, |it| it.spec.key.as_ref() == Some(key))
            })
            .transpose()
    }

    /// The tasks before this one that are in some state other than done.
    pub fn unmet(&self, task: &Task) -> Vec<TaskId> {
        let is_unmet = |id: &TaskId| self.state(*id) != Some(TaskState::Done);
        task.spec.after.iter().copied().filter(is_unmet).collect()
    }

    pub fn is_reviewer(&self, member: &Handle) -> bool {
        self.outline
            .reviewers
            .get(member)
            .is_some_and(|count| *count > 0)
            || self
                .terms
                .iter()
                .any(|terms| terms.reviewer.as_ref() == Some(member))
    }

    /// The agents whose tasks are all finished, each with those that it has not been told of.
    pub fn unreported(&self) -> impl Iterator<Item = (&Handle, &[TaskId])> {
        let finished = self
            .outline
            .batches
            .iter()
            .filter(|(_, batch)| batch.unfinished == 0);
        finished
            .map(|(author, it)| (author, &it.unreported[..]))
            .filter(|(_, ids)| !ids.is_empty())
    }

    /// The last report to each agent.
    pub fn reports(&self) -> impl Iterator<Item = (&Handle, &FinishReport)> {
        self.outline
            .batches
            .iter()
            .filter_map(|(author, it)| Some((author, it.report.as_ref()?)))
    }

    /// If agents have added as many tasks as one request allows, the first one's brief and time.
    pub fn first_of_allowance(&self) -> Option<&(MessageId, Timestamp)> {
        self.outline
            .by_agents
            .front()
            .filter(|_| self.outline.by_agents.len() >= MAX_BY_AGENTS)
    }

    /// Fails if the event cannot follow those before it. The board is then of no further use.
    pub fn apply(&mut self, event: &BoardCommit) -> Result<()> {
        if event.number != self.events() + 1 {
            let number = event.number;
            let last = self.events();
            return Err(Error::refused(format!(
                "event {number} cannot follow event {last}"
            )));
        }
        event
            .steps
            .iter()
            .try_for_each(|step| self.apply_step(step, event.at))?;
        self.end_event(event);
        Ok(())
    }

    pub(super) fn end_event(&mut self, event: &BoardCommit) {
        let Outline { events, recent, .. } = &mut self.outline;
        *events = event.number;
        // The steps of a member's order come after any chores, and before those that follow from it.
        let own = event.steps.iter().rfind(|step| step.by != Handle::desk());
        recent.extend(
            own.or(event.steps.first())
                .map(|step| (event.id.digest(), step.task)),
        );
        recent.drain(..recent.len().saturating_sub(REMEMBERED_EVENTS));
    }

    pub(super) fn apply_step(&mut self, step: &TaskStep, at: Timestamp) -> Result<()> {
        let (old, mut task) = match &step.deed {
            TaskEvent::Added { spec, .. } if step.task == self.next_id() => {
                (None, Task::new(step, spec, at))
            }
            TaskEvent::Added { .. } => {
                return Err(Error::refused(format!(
                    "{} is added out of turn",
                    step.task
                )));
            }
            TaskEvent::Reported { author, .. } => {
                let batch = self.outline.batches.entry(author.clone()).or_default();
                let tasks = std::mem::take(&mut batch.unreported);
                batch.report = Some(FinishReport {
                    note: step.note.clone(),
                    at,
                    tasks,
                });
                return Ok(());
            }
            _ => self
                .task(step.task)
                .map(|task| (Some((task.state, task.spec.after.clone())), task))?,
        };
        task.apply(step, at);
        let (old_state, old_after) = old.unzip();
        self.link(&task, &old_after.unwrap_or_default())?;
        self.count(&task, old_state, step);
        let is_done = task.state == TaskState::Done;
        let has_turned = is_done != (old_state == Some(TaskState::Done));
        let dependents = if has_turned {
            task.dependents.clone()
        } else {
            Vec::new()
        };
        self.put(task);
        dependents
            .into_iter()
            .try_for_each(|id| self.task(id).map(|task| self.put(task)))
    }

    /// Keeps each task's list of dependents in step with the `after` of this one.
    fn link(&mut self, task: &Task, old: &[TaskId]) -> Result<()> {
        let new = &task.spec.after;
        for id in old
            .iter()
            .chain(new)
            .filter(|id| old.contains(id) != new.contains(id))
        {
            let mut earlier = self.task(*id)?;
            earlier.dependents.retain(|dependent| *dependent != task.id);
            earlier
                .dependents
                .extend(new.contains(id).then_some(task.id));
            self.touched.insert(*id, earlier);
        }
        Ok(())
    }

    /// Updates the counts that a task is part of. `old` is its state before the step.
    fn count(&mut self, task: &Task, old: Option<TaskState>, step: &TaskStep) {
        let Outline {
            reviewers,
            batches,
            by_agents,
            ..
        } = &mut self.outline;
        if old.is_none() && task.is_by_agent {
            by_agents.push_back((task.thread.clone(), task.since));
            by_agents.drain(..by_agents.len().saturating_sub(MAX_BY_AGENTS));
        }
        let is_finished = task.state.is_finished();
        if is_finished == old.is_none_or(TaskState::is_finished) {
            return;
        }
        let change = if is_finished { -1 } else { 1 };
        if let Some(reviewer) = &task.spec.review {
            let count = reviewers.entry(reviewer.clone()).or_default();
            *count = count.saturating_add_signed(change);
        }
        if task.is_by_agent {
            let batch = batches.entry(task.author.clone()).or_default();
            batch.unfinished = batch.unfinished.saturating_add_signed(change);
            batch.unreported.retain(|id| *id != task.id);
            // An author needs no word of a task that it has cancelled itself.
            let is_own_doing = task.state == TaskState::Cancelled && step.by == task.author;
            batch
                .unreported
                .extend((is_finished && !is_own_doing).then_some(task.id));
        }
    }

    fn put(&mut self, task: Task) {
        let row = TaskSlot {
            state: task.state,
            is_ready: task.state == TaskState::Open && self.unmet(&task).is_empty(),
            is_reserved: task.spec.assignee.is_some(),
            is_reviewed: task.spec.review.is_some(),
            priority: task.spec.priority,
            key: key_hash(task.spec.key.as_ref()),
        };
        match self.outline.rows.get_mut(task.id.index()) {
            Some(old) => *old = row,
            None => self.outline.rows.push(row),
        }
        self.touched.insert(task.id, task);
    }
}
