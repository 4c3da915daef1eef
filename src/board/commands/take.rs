//! A member takes a task itself. `eligibility.rs` has the rules, and this file words the refusals.

use super::checks::{conflict, describe_state, require_task};
use crate::board::eligibility::{Eligibility, WhyNot};
use crate::board::event::TaskEvent;
use crate::board::task::Task;
use crate::board::transaction::BoardTransaction;
use crate::protocol::Member;
use crate::protocol::team::task::TaskId;
use crate::{Error, Result};

/// How many tasks under way are named when none is ready.
const MAX_NAMED: usize = 3;

/// With no `id`, takes the first task that is ready for the member.
pub(super) fn take(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    id: Option<TaskId>,
) -> Result<TaskId> {
    let task = choose(transaction, me, id)?;
    let event = TaskEvent::Taken {
        holder: me.handle.clone(),
        claim: task.claim + 1,
    };
    transaction.push(task.id, Some(me), event, &[])?;
    Ok(task.id)
}

fn choose(transaction: &BoardTransaction<'_>, me: &Member, id: Option<TaskId>) -> Result<Task> {
    let rules = Eligibility::new(transaction.board, transaction.channel)?;
    // A task that has come back to a person or a script is held already, and nothing could wake its
    // holder to say so. The holder learns of it by taking it again.
    if let Some(own) = rules.task_of(&me.handle)
        && own.is_handed_back
        && id.is_none_or(|id| id == own.id)
    {
        return Ok(own.clone());
    }

    let task = match id {
        Some(id) => require_task(transaction, id)?,
        None => first_ready(transaction, &rules, me)?,
    };
    match rules.to_hold(&task, me) {
        Ok(()) => Ok(task),
        Err(why_not) => Err(refusal(transaction, &task, me, why_not)),
    }
}

fn first_ready(
    transaction: &BoardTransaction<'_>,
    rules: &Eligibility<'_>,
    me: &Member,
) -> Result<Task> {
    for id in transaction.board.ready() {
        let task = transaction.board.task(id)?;
        // A member that can hold no task at all is told that, and not that none is ready.
        if let Ok(()) | Err(WhyNot::WorksOn(_) | WhyNot::Muted) = rules.to_hold(&task, me) {
            return Ok(task);
        }
    }

    let channel = &transaction.channel.name;
    let mut facts = vec![format!("no task is ready for you in #{channel}")];
    facts.extend(rules.under_way().rev().take(MAX_NAMED).map(describe_state));
    let hint = format!("see what each waits for: desk tasks list {channel}");
    Err(conflict(facts.join("; ")).hint(hint))
}

fn refusal(transaction: &BoardTransaction<'_>, task: &Task, me: &Member, why_not: WhyNot) -> Error {
    let id = task.id;
    let channel = &transaction.channel.name;
    let me = &me.handle;
    match why_not {
        WhyNot::NotOpen if task.is_worked_on_by(me) => conflict(describe_state(task)).hint(
            format!("that is you; see where it stands: desk tasks show {channel} {id}"),
        ),
        WhyNot::ComesAfter(earlier) => {
            let earlier = TaskId::list(&earlier);
            conflict(format!("{id} is not ready: it comes after {earlier}"))
        }
        WhyNot::Overlaps(other) => conflict(format!(
            "{id} waits for {other}, whose paths overlap its own"
        )),
        WhyNot::ForAnother(assignee) => conflict(format!("{id} is for @{assignee}")),
        WhyNot::IsReviewer => conflict(format!(
            "you are to review {id}, so another member must do it"
        )),
        WhyNot::WorksOn(own) => conflict(format!(
            "{own} is held by @{me}, and a member works on one task at a time"
        ))
        .hint("finish it with done or block, or give it up with set --release"),
        WhyNot::Muted => Error::refused(format!("@{me} is muted, and so can hold no task")),
        // The task is not open. The other reasons apply only when the server hands a task out.
        _ => conflict(describe_state(task)),
    }
}
