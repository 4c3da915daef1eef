//! The steps by which finished work gets onto the target branch. Only desk takes them.

use super::event::{BlockCause, HoldCause, TaskEvent};
use super::task::{Task, TaskHold};
use super::transaction::BoardTransaction;
use crate::Result;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{ProjectPath, TaskId, TaskSpec, TaskState};
use crate::protocol::{Body, Handle};

/// What git and the check have found out about a task's work. Each text says why.
#[derive(Clone, Debug)]
pub enum LandingOutcome {
    /// This snapshot of the holder's worktree is the work.
    Pinned(Oid),
    /// The task goes back, at the cost of an attempt.
    Faulty(String),
    /// The task goes back, which is nobody's fault.
    Returned(String),
    /// The task goes back at no cost, for a conflict in these files.
    Conflicting(String, Vec<ProjectPath>),
    /// The task waits for this member's review.
    Referred(Handle, String),
    /// The task waits for a person.
    Held(TaskHold),
    HoldEnded,
    Landed(Oid),
    /// The work conflicts with that of another task, or with `None` with the target.
    Clashing(Option<TaskId>, String),
    Noted(String),
    /// The open task must not start until a person has answered this question.
    Questioned(String),
    /// desk cancels a task of its own.
    Withdrawn(String),
}

impl BoardTransaction<'_> {
    /// Records what was found out about `as_examined`, which is the task as it was when git or the
    /// check began. Those take a while, and the task may have moved on meanwhile. The outcome is
    /// then dropped as stale, unless it is a note, a landing or a withdrawal.
    pub fn record(&mut self, as_examined: &Task, outcome: LandingOutcome) -> Result<()> {
        let task = self.board.task(as_examined.id)?;
        let id = task.id;
        match outcome {
            LandingOutcome::Noted(text) => self.push(id, None, TaskEvent::Noted { text }, &[]),
            LandingOutcome::Landed(commit) => self.record_landing(&task, commit),
            LandingOutcome::Withdrawn(why) => self.withdraw(&task, why),
            _ if !task.is_unchanged_from(as_examined) => Ok(()),
            LandingOutcome::Pinned(snapshot) => {
                self.push(id, None, TaskEvent::Pinned { snapshot }, &[])
            }
            LandingOutcome::Faulty(why) => self.fail(&task, None, why),
            LandingOutcome::Returned(why) => self.send_back(&task, why, Vec::new()),
            LandingOutcome::Conflicting(why, files) => self.send_back(&task, why, files),
            LandingOutcome::Referred(reviewer, why) => {
                let wakes = [reviewer.clone()];
                self.push(id, None, TaskEvent::Referred { reviewer, why }, &wakes)
            }
            LandingOutcome::Held(hold) => self.set_hold(&task, Some(hold)),
            LandingOutcome::HoldEnded => self.set_hold(&task, None),
            LandingOutcome::Questioned(text) => {
                self.block(&task, None, BlockCause::Question, text, Vec::new())
            }
            LandingOutcome::Clashing(other, text) => self.warn_of_clash(&task, other, text),
        }
    }

    /// Marks the task as done. Its commit is on the target already, so this holds even for a task
    /// that was cancelled while no server ran.
    fn record_landing(&mut self, task: &Task, commit: Oid) -> Result<()> {
        let Some(policy) = &self.board.policy else {
            return Ok(());
        };
        if task.state == TaskState::Done {
            return Ok(());
        }
        let target = policy.target.clone();
        self.push(task.id, None, TaskEvent::Landed { commit, target }, &[])?;
        self.update_dependents(task)
    }

    /// Adds a task of desk's own, and returns it.
    pub fn add_for_desk(&mut self, spec: TaskSpec, brief: Body) -> Result<Task> {
        let id = self.board.next_id();
        let brief = Some(brief);
        let event = TaskEvent::Added {
            spec,
            brief,
            part_of: None,
        };
        self.push(id, None, event, &[])?;
        self.board.task(id)
    }

    fn withdraw(&mut self, task: &Task, text: String) -> Result<()> {
        if task.state.is_finished() {
            return Ok(());
        }
        self.push(task.id, None, TaskEvent::Noted { text }, &[])?;
        self.push(task.id, None, TaskEvent::Cancelled, &[])?;
        self.update_dependents(task)
    }

    /// Opens the task again at no cost, and returns it to its last holder if that member is free.
    fn send_back(&mut self, task: &Task, why: String, conflicts: Vec<ProjectPath>) -> Result<()> {
        let event = TaskEvent::Released {
            why,
            costs_attempt: false,
            is_excused: false,
            conflicts,
        };
        self.push(task.id, None, event, &[])?;
        self.follow_dependencies(task.id)?;
        self.hand_back(task)
    }

    fn set_hold(&mut self, task: &Task, hold: Option<TaskHold>) -> Result<()> {
        if hold == task.hold {
            return Ok(());
        }
        let event = match hold {
            Some(TaskHold { cause, why }) => TaskEvent::Held {
                why: Some(why),
                cause,
            },
            None => TaskEvent::Held {
                why: None,
                cause: HoldCause::default(),
            },
        };
        self.push(task.id, None, event, &[])
    }

    /// Opens a task again that the log calls finished, though desk has not finished it.
    pub fn revoke_finish(&mut self, id: TaskId) -> Result<()> {
        let why = "The board's log says that it is finished, but desk has not written that.";
        self.release(id, None, why.into())?;
        self.update_dependents(&self.board.task(id)?)
    }

    /// Warns of a clash with the task `other`, or with the target if that is `None`. The warning
    /// wakes a holder that the server has prompted.
    fn warn_of_clash(&mut self, task: &Task, other: Option<TaskId>, text: String) -> Result<()> {
        if task.is_warned_of(other) {
            return Ok(());
        }
        let is_prompted = task.state == TaskState::Working && task.prompt.is_some();
        let wakes = if is_prompted {
            task.holder.as_slice()
        } else {
            &[]
        };
        self.push(task.id, None, TaskEvent::Clashed { other, text }, wakes)
    }
}
