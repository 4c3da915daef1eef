//! The next commit as it is put together, with the moves that commands and the scheduler share.

use jiff::Timestamp;

use super::eligibility::Eligibility;
use super::event::{BlockCause, BoardCommit, TaskEvent, TaskStep};
use super::fold::Board;
use super::task::Task;
use super::{MAX_ATTEMPTS, MAX_RETURNS};
use crate::Result;
use crate::fs::ids;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Channel, Handle, Member, MessageId};

/// When one task blocks or unblocks others, this many of them get a note. Each note is a file to
/// write and may wake an agent, and a task can have thousands of dependents.
const MAX_DEPENDENT_NOTES: usize = 8;

/// Collects the steps of one commit.
///
/// Each step is applied to the board at once, and nothing rolls it back. So if the transaction is
/// dropped before [`Self::finish`], the board is ahead of its log and must be dropped too.
///
/// Where a method takes `by`, that is the member who acts, and `None` is desk itself.
pub struct BoardTransaction<'a> {
    pub board: &'a mut Board,
    pub channel: &'a Channel,
    pub now: Timestamp,
    steps: Vec<TaskStep>,
    /// While this is set, new steps get no note and wake nobody.
    is_quiet: bool,
}

impl<'a> BoardTransaction<'a> {
    pub fn new(board: &'a mut Board, channel: &'a Channel, now: Timestamp) -> Self {
        Self {
            board,
            channel,
            now,
            steps: Vec::new(),
            is_quiet: false,
        }
    }

    /// Turns the steps into a commit with this id. Returns `None` if there are no steps.
    pub fn finish(self, id: MessageId) -> Option<BoardCommit> {
        if self.steps.is_empty() {
            return None;
        }
        let commit = BoardCommit {
            version: BoardCommit::VERSION,
            number: self.board.events() + 1,
            id,
            at: self.now,
            host: None,
            steps: self.steps,
        };
        self.board.end_commit(&commit);
        Some(commit)
    }

    pub(super) fn steps(&self) -> &[TaskStep] {
        &self.steps
    }

    /// `None` if the task has no holder, or its holder has left the channel.
    pub(super) fn holder_of(&self, task: &Task) -> Option<&'a Member> {
        self.channel.member(task.holder.as_ref()?)
    }

    /// Adds a step, whose note wakes those of `wakes` that can be woken.
    pub(super) fn push(
        &mut self,
        task: TaskId,
        by: Option<&Member>,
        event: TaskEvent,
        wakes: &[Handle],
    ) -> Result<()> {
        let mut woken = Vec::new();
        for member in &self.channel.members {
            if !self.is_quiet && member.is_wakeable() && wakes.contains(&member.handle) {
                woken.push(member.handle.clone());
            }
        }
        let step = TaskStep {
            task,
            by: by.map_or_else(Handle::desk, |member| member.handle.clone()),
            is_by_agent: by.is_some_and(Member::is_session),
            note: ids::message_id()?,
            wakes: woken,
            is_quiet: self.is_quiet,
            event,
        };
        self.board.apply_step(&step, self.now)?;
        self.steps.push(step);
        Ok(())
    }

    /// Claims a task for a member, and wakes that member.
    pub(super) fn hand(&mut self, id: TaskId, holder: &Handle, claim: u32) -> Result<()> {
        let event = TaskEvent::Taken {
            holder: holder.clone(),
            claim,
        };
        self.push(id, None, event, std::slice::from_ref(holder))
    }

    /// Gives a task that has just been opened again to its last holder, if that member may have it.
    /// `before` is the task as it was before it was opened.
    pub(super) fn hand_back(&mut self, before: &Task) -> Result<()> {
        let Some(holder) = self.holder_of(before) else {
            return Ok(());
        };
        if before.state.is_finished() {
            return Ok(());
        }
        let task = self.board.task(before.id)?;
        let rules = Eligibility::new(self.board, self.channel)?;
        if rules.to_hold(&task, holder).is_ok() {
            self.hand(task.id, &holder.handle, before.claim)?;
        }
        Ok(())
    }

    /// Blocks a task, and wakes the members in `asked` and the task's author. Members that cannot
    /// answer are left out, and if none remains, the operator is asked.
    pub(super) fn block(
        &mut self,
        task: &Task,
        by: Option<&Member>,
        cause: BlockCause,
        text: String,
        mut asked: Vec<Handle>,
    ) -> Result<()> {
        let blocker = by.map(|member| &member.handle);
        asked.retain(|handle| {
            let can_answer = self
                .channel
                .member(handle)
                .is_some_and(|member| !member.muted);
            can_answer && Some(handle) != blocker
        });
        // Without the limit, agents could ask and answer each other for ever.
        if asked.is_empty() || task.returns >= MAX_RETURNS {
            asked = vec![Handle::human()];
        }

        let mut wakes = asked.clone();
        if Some(&task.author) != blocker {
            wakes.push(task.author.clone());
        }
        let event = TaskEvent::Blocked { cause, text, asked };
        self.push(task.id, by, event, &wakes)
    }

    /// Wakes a task's holder again, since the task has news for it.
    pub fn prompt_with_news(&mut self, task: &Task, why: String) -> Result<()> {
        let event = TaskEvent::Prompted {
            why,
            is_reminder: false,
        };
        self.push(task.id, None, event, task.holder.as_slice())
    }

    /// Leaves a task to a person, since no agent can move it.
    pub(super) fn escalate(&mut self, id: TaskId, why: String) -> Result<()> {
        self.push(id, None, TaskEvent::Escalated { why }, &[])
    }

    /// Opens a task again, at no cost.
    pub(super) fn release(&mut self, id: TaskId, by: Option<&Member>, why: String) -> Result<()> {
        let event = TaskEvent::Released {
            why,
            costs_attempt: false,
            is_excused: false,
            conflicts: Vec::new(),
        };
        self.push(id, by, event, &[])?;
        self.follow_dependencies(id)
    }

    /// Like [`Self::release`], for a task whose holder had no fair turn.
    pub(super) fn excuse(&mut self, id: TaskId, why: String) -> Result<()> {
        let event = TaskEvent::Released {
            why,
            costs_attempt: false,
            is_excused: true,
            conflicts: Vec::new(),
        };
        self.push(id, None, event, &[])?;
        self.follow_dependencies(id)
    }

    /// Opens a task again at the cost of an attempt, or blocks it if that was the last.
    pub(super) fn fail(&mut self, task: &Task, by: Option<&Member>, why: String) -> Result<()> {
        let event = TaskEvent::Released {
            why: why.clone(),
            costs_attempt: true,
            is_excused: false,
            conflicts: Vec::new(),
        };
        self.push(task.id, by, event, &[])?;
        // `task` is the copy from before this step, and so does not count this attempt yet.
        if task.attempts + 1 >= MAX_ATTEMPTS {
            let text = format!("It has failed {MAX_ATTEMPTS} attempts. {why}");
            return self.block(task, None, BlockCause::Attempts, text, Vec::new());
        }

        self.follow_dependencies(task.id)?;
        // Work that was handed in is best corrected by the member that did it.
        if matches!(task.state, TaskState::Review | TaskState::Landing) {
            self.hand_back(task)?;
        }
        Ok(())
    }

    /// Opens a blocked or finished task again. A blocked task goes back to its holder, if that
    /// member is free.
    pub(super) fn reopen(
        &mut self,
        task: &Task,
        by: &Member,
        answer: Option<String>,
        why: Option<String>,
    ) -> Result<()> {
        self.push(task.id, Some(by), TaskEvent::Reopened { answer, why }, &[])?;
        self.follow_dependencies(task.id)?;
        self.hand_back(task)
    }

    /// Blocks an open task that comes after a cancelled one, and unblocks it once that is no longer
    /// so.
    pub(super) fn follow_dependencies(&mut self, id: TaskId) -> Result<()> {
        let task = self.board.task(id)?;
        let cancelled = self.board.cancelled_before(&task);
        if task.state == TaskState::Open && !cancelled.is_empty() {
            let cancelled = TaskId::list(&cancelled);
            let text = format!("It comes after {cancelled}, which is cancelled.");
            let asked = vec![task.author.clone()];
            return self.block(&task, None, BlockCause::Dependency, text, asked);
        }
        if task.is_blocked_by(BlockCause::Dependency) && cancelled.is_empty() {
            let event = TaskEvent::Reopened {
                answer: None,
                why: None,
            };
            return self.push(id, None, event, &[]);
        }
        Ok(())
    }

    /// Follows up on the tasks that come after one which has just been cancelled, reopened or
    /// landed.
    pub(super) fn update_dependents(&mut self, task: &Task) -> Result<()> {
        let first_step = self.steps.len();
        for &dependent in &task.dependents {
            self.is_quiet = self.steps.len() - first_step >= MAX_DEPENDENT_NOTES;
            self.follow_dependencies(dependent)?;
        }
        self.is_quiet = false;
        Ok(())
    }
}
