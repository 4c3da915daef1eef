//! Waiting for tasks to be finished.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::view::BoardView;
use super::{availability, workplace};
use crate::Result;
use crate::board::Task;
use crate::ops::message::absence;
use crate::ops::message::alarm::Alarm;
use crate::ops::{Context, Operation};
use crate::protocol::ChannelName;
use crate::protocol::team::task::{TaskId, TaskState, TaskView};

/// One call waits this long at most, which is less than a client waits for a reply.
const MAX_PATIENCE: Duration = Duration::from_secs(20);

/// A terminal's state changes no file, so a waiter also looks this often.
const LOOK: Duration = Duration::from_secs(1);

/// Returns once the wait is over, or `patience` has passed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitTasks {
    pub channel: ChannelName,
    /// With none, all of the channel's, and any that are added meanwhile.
    #[serde(default)]
    pub ids: Vec<TaskId>,
    /// Waits only for as long as the tasks are in review or about to land, whoever is to move them.
    #[serde(default)]
    pub review: bool,
    pub patience: Option<Duration>,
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
    /// The tasks are listed only if the wait is over, or with `is_last`.
    fn look(&self, cx: &Context<'_>, is_last: bool) -> Result<TaskProgress> {
        let reading = BoardView::or_empty(cx.store, &self.channel)?;
        let BoardView {
            board,
            channel,
            damage,
        } = &reading;
        damage.clone().map_or(Ok(()), Err)?;
        let mut ids = self.ids.clone();
        ids.iter()
            .try_for_each(|id| board.require(&self.channel, *id).map(drop))?;
        if ids.is_empty() {
            ids.extend(board.ids(|state| !state.is_finished()));
        }
        let outlook = reading.outlook(availability::of(cx, channel))?;
        let all =
            |test: fn(TaskState) -> bool| ids.iter().filter_map(|id| board.state(*id)).all(test);
        // Whoever gets a task back goes on at once, so its worktree must have the target's side by then.
        let is_back = || {
            let site = workplace::site(cx, &self.channel)?;
            let me = cx.member(channel)?;
            let is_pending = |task: &Task| {
                let is_due = task.state == TaskState::Working
                    && task.is_held_by(&me.handle)
                    && task.cue.is_none()
                    && task.hold.is_none();
                is_due
                    && site.iter().any(|site| {
                        site.needs_worktree(&me.handle, task) && workplace::of(site, task).is_none()
                    })
            };
            Result::<_>::Ok(
                !ids.iter()
                    .filter_map(|id| board.task(*id).ok())
                    .any(|task| is_pending(&task)),
            )
        };
        let outcome = match self.review {
            true if all(|state| state == TaskState::Done) => WaitOutcome::Finished,
            true if all(|state| !matches!(state, TaskState::Review | TaskState::Landing))
                && is_back()? =>
            {
                WaitOutcome::Stuck
            }
            false if all(TaskState::is_finished) => WaitOutcome::Finished,
            false if !outlook.is_moving(ids.clone(), &cx.member(channel)?.handle)? => {
                WaitOutcome::Stuck
            }
            _ => WaitOutcome::Pending,
        };
        ids.retain(|_| is_last || outcome != WaitOutcome::Pending);
        let tasks = ids.into_iter().map(|id| Ok(outlook.view(board.task(id)?)));
        Ok(TaskProgress {
            outcome,
            tasks: tasks.collect::<Result<_>>()?,
        })
    }
}

impl Operation for AwaitTasks {
    type Reply = TaskProgress;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let patience = self
            .patience
            .map_or(MAX_PATIENCE, |given| given.min(MAX_PATIENCE));
        let alarm = Alarm::new(cx.store, Some(&self.channel), Some(patience));
        let mut is_last = false;
        loop {
            match absence::outlast(cx.store, &self.channel, false, self.look(cx, is_last))? {
                Some(progress) if is_last || progress.outcome != WaitOutcome::Pending => {
                    return Ok(progress);
                }
                None if is_last => {
                    return Ok(TaskProgress {
                        outcome: WaitOutcome::Pending,
                        tasks: Vec::new(),
                    });
                }
                _ => is_last = !alarm.sleep_at_most(LOOK),
            }
            cx.authorize_again(std::slice::from_ref(&self.channel))?;
        }
    }
}
