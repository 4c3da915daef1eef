//! The next event, as it is put together, with the moves that orders and chores have in common.

use jiff::Timestamp;

use super::event::{BlockCause, BoardCommit, TaskEvent, TaskStep};
use super::fold::Board;
use super::task::Task;
use super::{MAX_ATTEMPTS, MAX_RETURNS};
use crate::Result;
use crate::fs::ids;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Channel, Handle, Member, MessageId};

/// Each step is applied to the board at once. If the draft is dropped, so must the board be.
pub struct BoardTransaction<'a> {
    pub board: &'a mut Board,
    pub channel: &'a Channel,
    pub now: Timestamp,
    steps: Vec<TaskStep>,
}

impl<'a> BoardTransaction<'a> {
    pub fn new(board: &'a mut Board, channel: &'a Channel, now: Timestamp) -> Self {
        Self {
            board,
            channel,
            now,
            steps: Vec::new(),
        }
    }

    /// `None` if nothing has happened.
    pub fn finish(self, id: MessageId) -> Option<BoardCommit> {
        let Self {
            board, now, steps, ..
        } = self;
        let number = board.events() + 1;
        let event = BoardCommit {
            version: BoardCommit::VERSION,
            number,
            id,
            at: now,
            host: None,
            steps,
        };
        (!event.steps.is_empty())
            .then_some(event)
            .inspect(|event| board.end_event(event))
    }

    pub(super) fn steps(&self) -> &[TaskStep] {
        &self.steps
    }

    /// Adds a step by a member, or with `None` by desk. It wakes those of `wakes` that can be woken.
    pub(super) fn push(
        &mut self,
        task: TaskId,
        by: Option<&Member>,
        deed: TaskEvent,
        wakes: &[Handle],
    ) -> Result<()> {
        let is_woken = |member: &&Member| member.is_wakeable() && wakes.contains(&member.handle);
        let step = TaskStep {
            task,
            by: by.map_or_else(Handle::desk, |member| member.handle.clone()),
            is_by_agent: by.is_some_and(Member::is_session),
            note: ids::message_id()?,
            wakes: self
                .channel
                .members
                .iter()
                .filter(is_woken)
                .map(|it| it.handle.clone())
                .collect(),
            deed,
        };
        self.board.apply_step(&step, self.now)?;
        self.steps.push(step);
        Ok(())
    }

    /// The server claims a task for a member, and wakes it.
    pub(super) fn hand(&mut self, id: TaskId, holder: &Handle, claim: u32) -> Result<()> {
        let deed = TaskEvent::Taken {
            holder: holder.clone(),
            claim,
        };
        self.push(id, None, deed, std::slice::from_ref(holder))
    }

    /// Gives a task that has come back to the member who had it, if that member is free for it.
    pub(super) fn hand_back(&mut self, before: &Task) -> Result<()> {
        let holder = before
            .holder
            .as_ref()
            .and_then(|holder| self.channel.member(holder));
        let Some(Member {
            handle,
            muted: false,
            ..
        }) = holder
        else {
            return Ok(());
        };
        let working = self.board.working()?;
        let is_free = self.board.is_ready(before.id)
            && !before.state.is_finished()
            && before.may_go_to(handle)
            && before.rival(&self.board.under_way()?).is_none()
            && working.iter().all(|task| !task.is_held_by(handle));
        if is_free {
            self.hand(before.id, handle, before.claim)
        } else {
            Ok(())
        }
    }

    /// Blocks a task. Its author is woken too, whoever is asked.
    pub(super) fn block(
        &mut self,
        task: &Task,
        by: Option<&Member>,
        (cause, text): (BlockCause, String),
        mut asked: Vec<Handle>,
    ) -> Result<()> {
        let is_other = |member: &Handle| by.is_none_or(|by| by.handle != *member);
        asked.retain(|it| is_other(it) && self.channel.member(it).is_some_and(|it| !it.muted));
        // Otherwise agents could ask and answer each other for ever.
        if asked.is_empty() || task.returns >= MAX_RETURNS {
            asked = vec![Handle::human()];
        }
        let mut wakes = asked.clone();
        wakes.extend(Some(task.author.clone()).filter(is_other));
        self.push(
            task.id,
            by,
            TaskEvent::Blocked { cause, text, asked },
            &wakes,
        )
    }

    /// Opens a task again, at no cost.
    pub(super) fn release(&mut self, id: TaskId, by: Option<&Member>, why: String) -> Result<()> {
        self.push(
            id,
            by,
            TaskEvent::Released {
                why,
                costs_attempt: false,
                conflicts: Vec::new(),
            },
            &[],
        )?;
        self.follow_dependencies(id)
    }

    /// Opens a task again at the cost of an attempt, or blocks it if that was the last.
    pub(super) fn fail(&mut self, task: &Task, by: Option<&Member>, why: String) -> Result<()> {
        self.push(
            task.id,
            by,
            TaskEvent::Released {
                why: why.clone(),
                costs_attempt: true,
                conflicts: Vec::new(),
            },
            &[],
        )?;
        if task.attempts + 1 >= MAX_ATTEMPTS {
            let text = format!("It has failed {MAX_ATTEMPTS} attempts. {why}");
            return self.block(task, None, (BlockCause::Attempts, text), Vec::new());
        }
        self.follow_dependencies(task.id)?;
        if matches!(task.state, TaskState::Review | TaskState::Landing) {
            self.hand_back(task)
        } else {
            Ok(())
        }
    }

    pub(super) fn reopen(
        &mut self,
        task: &Task,
        by: &Member,
        answer: Option<String>,
    ) -> Result<()> {
        self.push(task.id, Some(by), TaskEvent::Reopened { answer }, &[])?;
        self.follow_dependencies(task.id)?;
        self.hand_back(task)
    }

    pub(super) fn cancelled_before(&self, task: &Task) -> Vec<TaskId> {
        let is_cancelled = |id: &TaskId| self.board.state(*id) == Some(TaskState::Cancelled);
        task.spec
            .after
            .iter()
            .copied()
            .filter(is_cancelled)
            .collect()
    }

    /// An open task that comes after a cancelled one goes to its author, until that is no longer so.
    pub(super) fn follow_dependencies(&mut self, id: TaskId) -> Result<()> {
        let task = self.board.task(id)?;
        let cancelled = self.cancelled_before(&task);
        if task.state == TaskState::Open && !cancelled.is_empty() {
            let text = format!(
                "It comes after {}, which is cancelled.",
                TaskId::list(&cancelled)
            );
            self.block(
                &task,
                None,
                (BlockCause::Dependency, text),
                vec![task.author.clone()],
            )
        } else if task.is_blocked_by(BlockCause::Dependency) && cancelled.is_empty() {
            self.push(id, None, TaskEvent::Reopened { answer: None }, &[])
        } else {
            Ok(())
        }
    }
}
