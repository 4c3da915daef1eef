//! Changing a task, and releasing, cancelling or reopening it.

use super::checks::{
    check_after, check_assignee_and_reviewer, check_title, conflict, describe_state, require_task,
};
use crate::board::MAX_RETURNS;
use crate::board::event::TaskEvent;
use crate::board::task::Task;
use crate::board::transaction::BoardTransaction;
use crate::error::Kind;
use crate::protocol::team::task::{Move, Rewording, TaskChanges, TaskId, TaskState, TaskUpdate};
use crate::protocol::{Body, Channel, Member};
use crate::{Error, Result};

pub(super) fn set(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    id: TaskId,
    update: TaskUpdate,
) -> Result<TaskId> {
    let TaskUpdate {
        mut movement,
        why,
        changes,
        rewording,
    } = update;
    let task = require_task(transaction, id)?;
    let has_changes = !changes.is_empty() || !rewording.is_empty();
    if movement.is_none() && !has_changes {
        return Err(Error::usage("nothing is to be changed")
            .hint("give --release, --cancel, --reopen, or what is to change; see --help"));
    }
    if why.is_some() && movement != Some(Move::Reopen) {
        return Err(Error::usage("only --reopen takes a reason"));
    }

    // A holder needs no right to give up its own task.
    let gives_up = movement == Some(Move::Release) && task.is_held_by(&me.handle);
    if !gives_up || has_changes {
        require_in_charge(transaction.channel, &task, me)?;
    }
    if !fits_state(&task, movement, &changes, &rewording) {
        let state = describe_state(&task);
        return Err(conflict(format!("nothing was changed: {state}")));
    }

    // A task that is given to another member is taken from its holder.
    if movement.is_none()
        && task.state == TaskState::Working
        && changes
            .new_assignee()
            .is_some_and(|new| !task.is_held_by(new))
    {
        movement = Some(Move::Release);
    }
    if me.is_session() && !gives_up && matches!(movement, Some(Move::Release | Move::Reopen)) {
        require_returns_left(&task)?;
    }

    if !changes.is_empty() {
        change(transaction, me, &task, changes)?;
    }
    if !rewording.is_empty() {
        // The old words are erased, and a reviewer takes the new ones for their author's.
        if me.is_agent() && task.author != me.handle {
            let message = format!(
                "only its author @{} or a person can reword {id}",
                task.author
            );
            return Err(Error::new(Kind::Forbidden, message).hint("post in its thread instead"));
        }
        if let Some(title) = &rewording.title {
            check_title(title)?;
        }
        transaction.push(id, Some(me), TaskEvent::Reworded, &[])?;
    }
    // The task is read again, so that the move sees the changes.
    let task = transaction.board.task(id)?;
    match movement {
        None => transaction.follow_dependencies(id)?,
        Some(Move::Release) => release(transaction, me, &task)?,
        Some(Move::Cancel) => cancel(transaction, me, &task)?,
        Some(Move::Reopen) => reopen(transaction, me, &task, why)?,
    }
    Ok(id)
}

/// Fails unless the member is a person, the task's author or the channel's lead.
fn require_in_charge(channel: &Channel, task: &Task, me: &Member) -> Result<()> {
    if !me.is_agent() || task.author == me.handle || channel.lead() == Some(me) {
        return Ok(());
    }
    let message = format!(
        "only its author @{}, the lead or a person can change {}",
        task.author, task.id
    );
    Err(Error::new(Kind::Forbidden, message).hint("its holder can block or release it"))
}

/// Whether the command makes sense in the task's state.
fn fits_state(
    task: &Task,
    movement: Option<Move>,
    changes: &TaskChanges,
    rewording: &Rewording,
) -> bool {
    match movement {
        Some(Move::Release) => {
            let can_be_released = matches!(
                task.state,
                TaskState::Working | TaskState::Blocked | TaskState::Landing
            );
            can_be_released && task.holder.is_some()
        }
        Some(Move::Reopen) => task.state == TaskState::Blocked || task.state.is_finished(),
        Some(Move::Cancel) => !task.state.is_finished(),
        None => match task.state {
            TaskState::Done | TaskState::Cancelled => false,
            // Once the work is handed in, it is settled what it is, and who reviews it.
            TaskState::Review | TaskState::Landing => {
                changes.no_code.is_none() && changes.review.is_none() && rewording.brief.is_none()
            }
            TaskState::Open | TaskState::Working | TaskState::Blocked => true,
        },
    }
}

fn require_returns_left(task: &Task) -> Result<()> {
    if task.returns < MAX_RETURNS {
        return Ok(());
    }
    let id = task.id;
    let message =
        format!("agents have put {id} back to work {MAX_RETURNS} times, which is the limit");
    Err(Error::refused(message).hint("ask @human, who can do it again"))
}

fn change(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    task: &Task,
    mut changes: TaskChanges,
) -> Result<()> {
    // An agent could otherwise take work past the reviewer that a person has chosen.
    if changes.review.is_some() && me.is_agent() && task.spec.review.is_some() {
        let message = format!("only a person can change who reviews {}", task.id);
        return Err(Error::new(Kind::Forbidden, message));
    }
    if changes.assignee.is_some() || changes.review.is_some() {
        let assignee = changes
            .assignee
            .as_ref()
            .map_or(&task.spec.assignee, |new| &new.0);
        let reviewer = changes
            .review
            .as_ref()
            .map_or(&task.spec.review, |new| &new.0);
        check_assignee_and_reviewer(transaction.channel, assignee.as_ref(), reviewer.as_ref())?;
    }
    if let Some(after) = &mut changes.after {
        check_after(transaction, task.id, after)?;
    }
    transaction.push(task.id, Some(me), TaskEvent::Changed(changes), &[])
}

fn release(transaction: &mut BoardTransaction<'_>, me: &Member, task: &Task) -> Result<()> {
    let handle = &me.handle;
    // If this cost no attempt, an agent could be handed a task and give it up for ever.
    if me.is_session() && task.is_held_by(handle) {
        return transaction.fail(task, Some(me), format!("@{handle} has given it up."));
    }
    transaction.release(task.id, Some(me), format!("@{handle} has released it."))
}

fn cancel(transaction: &mut BoardTransaction<'_>, me: &Member, task: &Task) -> Result<()> {
    transaction.push(task.id, Some(me), TaskEvent::Cancelled, &[])?;
    transaction.update_dependents(task)
}

fn reopen(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    task: &Task,
    why: Option<Body>,
) -> Result<()> {
    let id = task.id;
    if let Some(cancelled) = transaction.board.cancelled_before(task).first() {
        let error = Error::refused(format!("{id} comes after {cancelled}, which is cancelled"));
        return Err(error.hint(format!(
            "reopen {cancelled}, or choose anew what {id} comes after with --after"
        )));
    }
    transaction.reopen(task, me, None, why.map(|why| why.to_string()))?;
    transaction.update_dependents(task)
}
