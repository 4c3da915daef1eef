//! Finds the tasks that were finished last, without reading all that ever were.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::board::{Board, Task};
use crate::protocol::team::task::{TaskId, TaskState};

/// How many of the newest tasks can be asked for, in each finished state.
pub const MAX_NEWEST_FINISHED: usize = 50;

/// More tasks are listed than can be asked for, so that the spare ones can replace tasks that are
/// reopened. Only when the spares have run out must every finished task be read again.
const KEPT_WITH_SPARES: usize = 2 * MAX_NEWEST_FINISHED;

/// Orders tasks by when they were finished, and then by id.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct FinishedAt {
    nanosecond: i128,
    id: TaskId,
}

impl From<&Task> for FinishedAt {
    fn from(task: &Task) -> Self {
        Self {
            nanosecond: task.since.as_nanosecond(),
            id: task.id,
        }
    }
}

/// The newest tasks in each finished state, newest first. Any task that is left out is older than
/// all that are listed.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NewestFinished {
    done: Vec<FinishedAt>,
    cancelled: Vec<FinishedAt>,
}

impl NewestFinished {
    /// The lists for `board` as it is now. `self` must be from the snapshot that it was loaded from.
    pub fn updated(&self, board: &Board) -> Result<Self> {
        Ok(Self {
            done: update(&self.done, board, TaskState::Done)?,
            cancelled: update(&self.cancelled, board, TaskState::Cancelled)?,
        })
    }

    pub fn ids(&self, state: TaskState) -> Vec<TaskId> {
        let list: &[FinishedAt] = match state {
            TaskState::Done => &self.done,
            TaskState::Cancelled => &self.cancelled,
            _ => &[],
        };
        let newest = list.iter().take(MAX_NEWEST_FINISHED);
        newest.map(|finished| finished.id).collect()
    }
}

/// Brings the snapshot's list for one state up to date with the tasks that have changed since.
fn update(old: &[FinishedAt], board: &Board, state: TaskState) -> Result<Vec<FinishedAt>> {
    let ids = || board.ids(|other| other == state);

    let mut list = old.to_vec();
    list.retain(|finished| board.touched(finished.id).is_none());
    for task in ids().filter_map(|id| board.touched(id)) {
        // A task that is older than all the listed ones may have unlisted ones ahead of it.
        let finished = FinishedAt::from(task);
        if old.last().is_none_or(|oldest| finished >= *oldest) {
            list.push(finished);
        }
    }

    // Too few are left, so the list is rebuilt from every task in this state.
    if list.len() < ids().take(MAX_NEWEST_FINISHED).count() {
        list.clear();
        for id in ids() {
            list.push(FinishedAt::from(&board.task(id)?));
        }
    }
    list.sort_by_key(|finished| Reverse(*finished));
    list.truncate(KEPT_WITH_SPARES);
    Ok(list)
}
