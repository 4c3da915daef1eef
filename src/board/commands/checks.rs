//! The checks and the refusals that several commands share.

use std::collections::BTreeSet;

use crate::board::notes::MAX_TITLE_CHARS;
use crate::board::task::Task;
use crate::board::transaction::BoardTransaction;
use crate::error::Kind;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Channel, Handle, Line, text};
use crate::{Error, Result};

const MAX_AFTER: usize = 1000;
const MAX_QUOTED_CHARS: usize = 200;

pub(super) fn conflict(message: String) -> Error {
    Error::new(Kind::Conflict, message)
}

/// Says what a task's state is, and who has it.
pub(super) fn describe_state(task: &Task) -> String {
    let id = task.id;
    match (task.state, &task.holder) {
        (TaskState::Working, Some(holder)) => format!("{id} is held by @{holder}"),
        (TaskState::Review, Some(holder)) => {
            format!("{id} is finished by @{holder}, and in review")
        }
        (TaskState::Landing, Some(holder)) => {
            format!("{id} is finished by @{holder}, and about to land")
        }
        (TaskState::Done, Some(holder)) => format!("{id} is done, by @{holder}"),
        (TaskState::Open, _) => format!("{id} is open, and nobody holds it"),
        (state, _) => match &task.block {
            Some(block) => {
                let why = text::excerpt(&block.text, MAX_QUOTED_CHARS);
                format!("{id} is {state}: {why}")
            }
            None => format!("{id} is {state}"),
        },
    }
}

/// Finds a task by an id that a member has given.
pub(super) fn require_task(transaction: &BoardTransaction<'_>, id: TaskId) -> Result<Task> {
    transaction.board.require(&transaction.channel.name, id)
}

pub(super) fn check_title(title: &Line) -> Result<()> {
    if title.is_empty() || title.as_str().chars().count() > MAX_TITLE_CHARS {
        let error = Error::refused(format!("a title has 1 to {MAX_TITLE_CHARS} characters"));
        return Err(error.hint("say the rest in the brief, with --brief TEXT or --file PATH"));
    }
    Ok(())
}

/// Both must be members, and no agent may be both.
pub(super) fn check_assignee_and_reviewer(
    channel: &Channel,
    assignee: Option<&Handle>,
    reviewer: Option<&Handle>,
) -> Result<()> {
    if let Some(assignee) = assignee {
        channel.require_member(assignee)?;
    }
    let Some(reviewer) = reviewer else {
        return Ok(());
    };
    channel.require_member(reviewer)?;
    if assignee == Some(reviewer) && !reviewer.is_human() {
        return Err(Error::refused(format!(
            "@{reviewer} cannot review its own work"
        )));
    }
    Ok(())
}

/// Sorts the tasks that `id` is to come after, and drops duplicates. Fails if one of them is
/// missing or cancelled, or would close a cycle.
pub(super) fn check_after(
    transaction: &BoardTransaction<'_>,
    id: TaskId,
    after: &mut Vec<TaskId>,
) -> Result<()> {
    after.sort_unstable();
    after.dedup();
    if after.len() > MAX_AFTER {
        return Err(Error::refused(format!(
            "a task can come after {MAX_AFTER} others at most"
        )));
    }

    let later = itself_and_later(transaction, id)?;
    for earlier in after {
        if require_task(transaction, *earlier)?.state == TaskState::Cancelled {
            return Err(Error::refused(format!(
                "{earlier} is cancelled, so nothing can come after it"
            )));
        }
        if later.contains(earlier) {
            return Err(Error::refused(format!(
                "{id} cannot come after {earlier}: that would close a cycle, in which each waits for the other"
            )));
        }
    }
    Ok(())
}

/// The task `id`, and all that come after it, directly or not.
fn itself_and_later(transaction: &BoardTransaction<'_>, id: TaskId) -> Result<BTreeSet<TaskId>> {
    let mut found = BTreeSet::from([id]);
    let is_being_added = transaction.board.state(id).is_none();
    if is_being_added {
        return Ok(found);
    }
    let mut pending = vec![id];
    while let Some(next) = pending.pop() {
        for dependent in require_task(transaction, next)?.dependents {
            if found.insert(dependent) {
                pending.push(dependent);
            }
        }
    }
    Ok(found)
}
