//! A holder finishes or blocks its task, and a reviewer approves or rejects it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::checks::{conflict, describe_state, require_task};
use crate::board::event::{BlockCause, TaskEvent};
use crate::board::task::Task;
use crate::board::transaction::BoardTransaction;
use crate::error::Kind;
use crate::protocol::team::task::{ClaimRef, TaskId, TaskState};
use crate::protocol::{Body, Handle, Member};
use crate::{Error, Result};

/// Finishes the member's task. Code in a team's repository goes on to land, any other work with a
/// reviewer goes into review, and the rest is done at once.
pub(super) fn done(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    claim: ClaimRef,
    summary: Option<Body>,
) -> Result<TaskId> {
    let task = claimed_task(transaction, &me.handle, claim)?;
    let summary = match (summary, &task.summary) {
        (Some(summary), _) => summary,
        (None, Some(earlier)) => earlier.parse()?,
        (None, None) => {
            let problem = format!("{} has no summary yet", task.id);
            return Err(Error::usage(problem).hint("give one that says what you have done"));
        }
    };
    let mut reviewer = task.reviewer_other_than(&me.handle);
    let mut lands = false;
    if !task.spec.no_code
        && let Some(policy) = &transaction.board.policy
    {
        reviewer = policy.reviewer_of(&task, &me.handle);
        lands = true;
    }

    // Work that is to land is reviewed only once it has passed the check.
    let woken = if lands { None } else { reviewer.clone() };
    let event = TaskEvent::Finished {
        summary,
        reviewer,
        lands,
    };
    transaction.push(task.id, Some(me), event, woken.as_slice())?;
    Ok(task.id)
}

/// Asks the members that the question mentions, or else the task's author.
pub(super) fn block(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    claim: ClaimRef,
    question: &Body,
) -> Result<TaskId> {
    let task = claimed_task(transaction, &me.handle, claim)?;
    // Each question wakes someone, so two agents could keep each other busy for ever.
    if task.state == TaskState::Blocked {
        return Err(conflict(describe_state(&task)).hint("to say more, post in its thread"));
    }

    let mut asked = BTreeSet::new();
    for handle in transaction.channel.mentioned_in(question.as_str()) {
        if let Some(member) = transaction.channel.member(&handle)
            && member.handle != me.handle
        {
            asked.insert(member.handle.clone());
        }
    }
    if asked.is_empty() {
        asked.insert(task.author.clone());
    }

    let asked = asked.into_iter().collect();
    let text = question.to_string();
    transaction.block(&task, Some(me), BlockCause::Question, text, asked)?;
    Ok(task.id)
}

pub(super) fn approve(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    id: TaskId,
    since: Option<Timestamp>,
) -> Result<TaskId> {
    task_to_review(transaction, me, id, since)?;
    transaction.push(id, Some(me), TaskEvent::Approved, &[])?;
    Ok(id)
}

pub(super) fn reject(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    id: TaskId,
    since: Option<Timestamp>,
    why: &Body,
) -> Result<TaskId> {
    let task = task_to_review(transaction, me, id, since)?;
    let why = format!("@{} has rejected it:\n\n{why}", me.handle);
    transaction.fail(&task, Some(me), why)?;
    Ok(id)
}

/// The task that `claim` names, or else the one that the member works on. Fails unless the member
/// holds that task, under the claim number that it has given, if any.
pub fn claimed_task(
    transaction: &BoardTransaction<'_>,
    me: &Handle,
    claim: ClaimRef,
) -> Result<Task> {
    let task = match claim.id {
        Some(id) => require_task(transaction, id)?,
        None => task_in_work(transaction, me)?,
    };
    let id = task.id;
    let channel = &transaction.channel.name;

    let is_claimed = matches!(task.state, TaskState::Working | TaskState::Blocked);
    if !is_claimed || !task.is_held_by(me) {
        let hint = if task.was_ever_taken() {
            format!("see what has happened: desk tasks show {channel} {id}")
        } else {
            format!("take it first: desk tasks take {channel} {id}")
        };
        let state = describe_state(&task);
        return Err(conflict(format!("@{me} has no claim on {id}: {state}")).hint(hint));
    }

    if let Some(number) = claim.claim
        && number != task.claim
    {
        return Err(conflict(format!(
            "claim {number} on {id} is stale: its claim is {} now",
            task.claim
        )));
    }
    Ok(task)
}

fn task_in_work(transaction: &BoardTransaction<'_>, me: &Handle) -> Result<Task> {
    let working = transaction.board.working()?;
    if let Some(task) = working.into_iter().find(|task| task.is_held_by(me)) {
        return Ok(task);
    }
    let channel = &transaction.channel.name;
    let hint = format!(
        "its claim may have ended, and a blocked task needs its id; see desk tasks list {channel}"
    );
    Err(conflict(format!("@{me} works on no task in #{channel}")).hint(hint))
}

/// Fails unless the task is in review, and the member may review it.
///
/// `since` is when the task came into review, as the reviewer was shown it. A different time means
/// that the work was handed in again, and the reviewer has not seen the new version.
fn task_to_review(
    transaction: &BoardTransaction<'_>,
    me: &Member,
    id: TaskId,
    since: Option<Timestamp>,
) -> Result<Task> {
    let task = require_task(transaction, id)?;
    let (TaskState::Review, Some(reviewer)) = (task.state, &task.reviewer) else {
        let state = describe_state(&task);
        return Err(conflict(format!("there is nothing to review: {state}")));
    };
    if since.is_some_and(|since| since != task.since) {
        return Err(conflict(format!(
            "{id} has changed since it was shown; look at it again"
        )));
    }
    if *reviewer != me.handle && me.is_agent() {
        let message = format!("only @{reviewer} or a person can review {id}");
        return Err(Error::new(Kind::Forbidden, message));
    }
    Ok(task)
}
