//! Undoing a task that has landed.

use super::add::{self, HasAsked};
use super::checks::{conflict, describe_state, require_task};
use crate::Result;
use crate::board::event::TaskEvent;
use crate::board::notes::MAX_TITLE_CHARS;
use crate::board::transaction::BoardTransaction;
use crate::protocol::team::task::{TaskId, TaskSpec, TaskState};
use crate::protocol::text::excerpt;
use crate::protocol::{Body, Handle, Line, Member};

/// Adds the task that reverses `id`, and has desk hand it in. If its change conflicts or fails the
/// check, it is open to any member. Asking again returns the same task, unless that is cancelled.
pub(super) fn revert(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    id: TaskId,
    why: Option<Body>,
    has_asked: HasAsked<'_>,
) -> Result<TaskId> {
    let landed = require_task(transaction, id)?;
    let Some(commit) = &landed.commit else {
        let state = describe_state(&landed);
        return Err(conflict(format!("{id} has landed no commit: {state}")));
    };
    let Some(policy) = transaction.board.policy.clone() else {
        return Err(conflict(
            "this channel has no team with a repository".into(),
        ));
    };
    let mut key = Line::lossy(&format!("revert {commit}"));
    while let Some(earlier) = transaction.board.with_key(&key)? {
        if earlier.state != TaskState::Cancelled {
            return Ok(earlier.id);
        }
        key = Line::lossy(&format!("revert {commit} after {}", earlier.id));
    }

    let title = excerpt(
        &format!("Revert {id}: {}", landed.spec.title),
        MAX_TITLE_CHARS - 1,
    );
    let mut brief = format!("This reverts {id}, which landed as {commit}.");
    if let Some(why) = why {
        brief = format!("{why}\n\n{brief}");
    }
    let spec = TaskSpec {
        title: Line::lossy(&title),
        key: Some(key),
        ..TaskSpec::default()
    };
    let new_id = add::add(transaction, me, spec, Some(brief.parse()?), has_asked)?;

    let taken = TaskEvent::Taken {
        holder: Handle::desk(),
        claim: 1,
    };
    transaction.push(new_id, None, taken, &[])?;
    let finished = TaskEvent::Finished {
        summary: format!("{title}\n\n{brief}").parse()?,
        reviewer: policy.reviewer_of(&transaction.board.task(new_id)?, &me.handle),
        lands: true,
    };
    transaction.push(new_id, None, finished, &[])?;
    let text = format!(
        "@{} has asked for {id} to be undone, as {new_id}.",
        me.handle
    );
    transaction.push(id, None, TaskEvent::Noted { text }, &[])?;
    Ok(new_id)
}
