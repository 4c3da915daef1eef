//! Waiting for tasks to be finished.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::BoardView;
use super::{availability, workplace};
use crate::Result;
use crate::board::Board;
use crate::ops::message::absence;
use crate::ops::message::alarm::Alarm;
use crate::ops::{Context, Operation};
use crate::protocol::ChannelName;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};

/// One call waits this long at most, which is less than a client waits for a reply.
const MAX_TIMEOUT: Duration = Duration::from_secs(20);

/// A terminal's state changes no file, so a waiter also looks this often.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the wait is over, or `timeout` has passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitTasks {
    pub channel: ChannelName,
    /// With none, all of the channel's, and any that are added meanwhile.
    #[serde(default)]
    pub ids: Vec<TaskId>,
    /// Waits only for as long as the tasks are in review or about to land, whoever is to move them.
    #[serde(default)]
    pub review: bool,
    #[serde(rename = "patience")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaitOutcome {
    /// All are done or cancelled.
    Finished,
    /// Only a person can move the rest, or the caller itself. After a review, they have come back.
    Stuck,
    Pending,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskProgress {
    pub outcome: WaitOutcome,
    /// The tasks that were named, or else the unfinished ones.
    pub tasks: Vec<TaskView>,
}

impl AwaitTasks {
    /// Reads the board once. The reply lists the tasks only if the caller will return it: when the
    /// wait is over, or when `is_last` says that the time is up.
    fn check_board(&self, cx: &Context<'_>, is_last: bool) -> Result<TaskProgress> {
        let view = BoardView::or_empty(cx.store, &self.channel)?;
        if let Some(error) = &view.damage {
            return Err(error.clone());
        }
        let ids = self.awaited(&view.board)?;
        let outcome = if self.review {
            review_outcome(cx, &view, &ids)?
        } else {
            outcome(cx, &view, &ids)?
        };

        let mut tasks = Vec::new();
        if is_last || outcome != WaitOutcome::Pending {
            // A finished task has no next step, so what its members are doing does not matter.
            let members = if outcome == WaitOutcome::Finished {
                availability::without_server(cx.home)
            } else {
                availability::ask_server(cx, &view.channel)
            };
            let outlook = view.outlook(members)?;
            for id in ids {
                tasks.push(outlook.view(view.board.task(id)?));
            }
        }
        Ok(TaskProgress { outcome, tasks })
    }

    fn awaited(&self, board: &Board) -> Result<Vec<TaskId>> {
        if self.ids.is_empty() {
            return Ok(board.ids(|state| !state.is_finished()).collect());
        }
        for id in &self.ids {
            board.require(&self.channel, *id)?;
        }
        Ok(self.ids.clone())
    }
}

fn are_all(board: &Board, ids: &[TaskId], test: fn(TaskState) -> bool) -> bool {
    ids.iter().filter_map(|id| board.state(*id)).all(test)
}

fn outcome(cx: &Context<'_>, view: &BoardView, ids: &[TaskId]) -> Result<WaitOutcome> {
    if are_all(&view.board, ids, TaskState::is_finished) {
        return Ok(WaitOutcome::Finished);
    }
    let me = cx.member(&view.channel)?;
    let outlook = view.outlook(availability::ask_server(cx, &view.channel))?;
    if outlook.is_moving(ids, &me.handle)? {
        return Ok(WaitOutcome::Pending);
    }
    Ok(WaitOutcome::Stuck)
}

/// The outcome of a wait for a verdict. Here `Stuck` means that every task has had its verdict, and
/// not all are done.
fn review_outcome(cx: &Context<'_>, view: &BoardView, ids: &[TaskId]) -> Result<WaitOutcome> {
    if are_all(&view.board, ids, |state| state == TaskState::Done) {
        return Ok(WaitOutcome::Finished);
    }
    let has_verdict = |state| !matches!(state, TaskState::Review | TaskState::Landing);
    if are_all(&view.board, ids, has_verdict) && !is_worktree_pending(cx, view, ids)? {
        return Ok(WaitOutcome::Stuck);
    }
    Ok(WaitOutcome::Pending)
}

/// Whether a task has come back to the caller, whose worktree is not ready for it yet. The caller
/// starts work as soon as its wait is over, so it must have the target's changes by then.
fn is_worktree_pending(cx: &Context<'_>, view: &BoardView, ids: &[TaskId]) -> Result<bool> {
    let repo = workplace::team_repo(cx, &view.channel.name)?;
    let me = cx.member(&view.channel)?;
    let Some(repo) = repo else {
        return Ok(false);
    };
    for task in ids.iter().flat_map(|id| view.board.task(*id)) {
        let is_back = task.is_worked_on_by(&me.handle) && task.prompt.is_none();
        if is_back
            && task.hold.is_none()
            && repo.needs_worktree(&me.handle, &task)
            && workplace::ready_worktree(&repo, &task).is_none()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Operation for AwaitTasks {
    type Reply = TaskProgress;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let timeout = self.timeout.unwrap_or(MAX_TIMEOUT).min(MAX_TIMEOUT);
        let alarm = Alarm::new(cx.store, Some(&self.channel), Some(timeout));
        let mut is_last = false;
        loop {
            let progress = self.check_board(cx, is_last);
            // There is nothing to see while the channel's folder is away.
            let was_seen = false;
            let progress = absence::unless_away(cx.store, &self.channel, was_seen, progress)?;
            let progress = progress.unwrap_or(TaskProgress {
                outcome: WaitOutcome::Pending,
                tasks: Vec::new(),
            });
            if is_last || progress.outcome != WaitOutcome::Pending {
                return Ok(progress);
            }
            is_last = !alarm.sleep_at_most(POLL_INTERVAL);
            cx.authorize_again(std::slice::from_ref(&self.channel))?;
        }
    }
}
