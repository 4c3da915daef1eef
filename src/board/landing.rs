//! The steps by which finished work gets onto the target branch. Only desk takes them.

use super::event::TaskEvent;
use super::task::Task;
use super::transaction::BoardTransaction;
use crate::Result;
use crate::protocol::Handle;
use crate::protocol::team::task::{ProjectPath, TaskId, TaskState};
use crate::protocol::team::{Branch, Oid};

/// What a team's file means for its board.
#[derive(Clone, Debug)]
pub struct LandingPolicy {
    pub target: Branch,
    pub reviewer: Option<Handle>,
    /// The members that have a worktree for a folder.
    pub agents: Vec<Handle>,
    pub is_up: bool,
}

impl LandingPolicy {
    /// Who is to review a task that `holder` has finished. No task escapes the team's review.
    pub(super) fn reviewer_of(&self, task: &Task, holder: &Handle) -> Option<Handle> {
        let own = task
            .spec
            .review
            .clone()
            .filter(|reviewer| reviewer != holder);
        let usual = match &self.reviewer {
            Some(usual) if usual == holder => Some(Handle::human()).filter(|_| !holder.is_human()),
            usual => usual.clone(),
        };
        // Only a person can name another reviewer in place of the team's, and not in place of a person.
        if task.author.is_human() && !usual.as_ref().is_some_and(Handle::is_human) {
            own.or(usual)
        } else {
            usual.or(own)
        }
    }
}

/// What git and the check have to say of a task's work.
#[derive(Clone, Debug)]
pub enum LandingOutcome {
    Pinned(Oid),
    /// It goes back, at the cost of an attempt.
    Faulty(String),
    /// It goes back, which is nobody's fault.
    Returned(String),
    /// The same, for a conflict in these files.
    Conflicting(String, Vec<ProjectPath>),
    /// It waits for a review.
    Referred(Handle, String),
    /// It waits for a person, or with `None` no longer does.
    Held(Option<String>),
    Landed(Oid),
    /// Its work conflicts with another task's, or with the target.
    Clashing(Option<TaskId>, String),
    Noted(String),
}

impl BoardTransaction<'_> {
    /// Records a finding about a task as it was `then`. One that is out of date changes nothing.
    pub fn find(&mut self, then: &Task, finding: LandingOutcome) -> Result<()> {
        let task = self.board.task(then.id)?;
        let id = task.id;
        let is_same = task.stands_as(then);
        match finding {
            LandingOutcome::Noted(text) => self.push(id, None, TaskEvent::Noted { text }, &[]),
            // Git has the last word, whatever was ordered while no server ran.
            LandingOutcome::Landed(commit) if task.state != TaskState::Done => {
                let Some(LandingPolicy { target, .. }) = self.board.terms.clone() else {
                    return Ok(());
                };
                self.push(id, None, TaskEvent::Landed { commit, target }, &[])?;
                task.dependents
                    .iter()
                    .try_for_each(|dependent| self.follow_dependencies(*dependent))
            }
            _ if !is_same => Ok(()),
            LandingOutcome::Pinned(snapshot) => {
                self.push(id, None, TaskEvent::Pinned { snapshot }, &[])
            }
            LandingOutcome::Faulty(why) => self.fail(&task, None, why),
            LandingOutcome::Returned(why) => {
                self.release(id, None, why)?;
                self.hand_back(&task)
            }
            LandingOutcome::Conflicting(why, conflicts) => {
                self.push(
                    id,
                    None,
                    TaskEvent::Released {
                        why,
                        costs_attempt: false,
                        conflicts,
                    },
                    &[],
                )?;
                self.follow_dependencies(id)?;
                self.hand_back(&self.board.task(id).map(|now| Task {
                    conflicts: now.conflicts,
                    ..task
                })?)
            }
            LandingOutcome::Referred(reviewer, why) => self.push(
                id,
                None,
                TaskEvent::Referred {
                    reviewer: reviewer.clone(),
                    why,
                },
                &[reviewer],
            ),
            LandingOutcome::Held(why) if why != task.hold => {
                self.push(id, None, TaskEvent::Held { why }, &[])
            }
            LandingOutcome::Clashing(other, text) if !task.clashes.contains(&other) => {
                let holder = task
                    .holder
                    .clone()
                    .filter(|_| task.state == TaskState::Working && task.cue.is_some());
                self.push(
                    id,
                    None,
                    TaskEvent::Clashed { other, text },
                    holder.as_slice(),
                )
            }
            LandingOutcome::Held(_) | LandingOutcome::Clashing(..) | LandingOutcome::Landed(_) => {
                Ok(())
            }
        }
    }
}
