//! Adding a task.

use jiff::Timestamp;

use super::checks::{check_after, check_assignee_and_reviewer, check_title, conflict};
use crate::board::MAX_TASKS_BY_AGENTS;
use crate::board::event::{Request, TaskEvent};
use crate::board::fold::Board;
use crate::board::notes::DELETED;
use crate::board::task::Task;
use crate::board::transaction::BoardTransaction;
use crate::protocol::team::task::{TaskId, TaskSpec};
use crate::protocol::{Body, Member, MessageId};
use crate::{Error, Result};

const MAX_PATHS: usize = 100;

/// Says whether a person has asked for anything since a task was added. The arguments are the id of
/// that task's brief, and the time at which it was added.
pub type HasAsked<'a> = &'a dyn Fn(&MessageId, Timestamp) -> Result<bool>;

pub(super) fn add(
    transaction: &mut BoardTransaction<'_>,
    me: &Member,
    mut spec: TaskSpec,
    brief: Option<Body>,
    has_asked: HasAsked<'_>,
) -> Result<TaskId> {
    check_sizes(&spec)?;
    if let Some(id) = added_before(transaction.board, &spec)? {
        return Ok(id);
    }

    let id = transaction.board.next_id();
    let channel = transaction.channel;
    check_assignee_and_reviewer(channel, spec.assignee.as_ref(), spec.review.as_ref())?;
    check_after(transaction, id, &mut spec.after)?;
    if me.is_session() {
        check_limit_on_agents(transaction, has_asked)?;
    }

    let part_of = request_of(transaction, me, has_asked)?;
    transaction.push(
        id,
        Some(me),
        TaskEvent::Added {
            spec,
            brief,
            part_of,
        },
        &[],
    )?;
    Ok(id)
}

/// The request that a new task of this member's belongs to, or `None` if it begins one.
fn request_of(
    transaction: &BoardTransaction<'_>,
    me: &Member,
    has_asked: HasAsked<'_>,
) -> Result<Option<Request>> {
    if !me.is_session() {
        return Ok(None);
    }
    let board = &transaction.board;
    let active = board.active()?;
    let is_in_hand = |task: &Task| task.is_worked_on_by(&me.handle) || task.awaits(&me.handle);
    if let Some(Task { mut request, .. }) = active.into_iter().find(is_in_hand) {
        // A worker's side task is reported with the rest of its request. A lead plans, and so
        // hears of what it adds.
        if transaction.channel.lead() == Some(me) {
            request.reports_to = Some(me.handle.clone());
        }
        return Ok(Some(request));
    }

    let Some(last) = board.last_added_by(&me.handle) else {
        return Ok(None);
    };
    let last = board.task(last)?;
    if has_asked(&last.thread, last.added_at)? {
        return Ok(None);
    }
    Ok(Some(last.request))
}

fn check_sizes(spec: &TaskSpec) -> Result<()> {
    check_title(&spec.title)?;
    if spec.paths.len() > MAX_PATHS {
        return Err(Error::refused(format!(
            "a task can have {MAX_PATHS} paths at most"
        )));
    }
    Ok(())
}

/// The unfinished task of the same name, or the task that was added with the same key and title.
fn added_before(board: &Board, spec: &TaskSpec) -> Result<Option<TaskId>> {
    if let Some(name) = &spec.name {
        if name.is_empty() {
            return Err(
                Error::usage("the name is empty").hint("is the variable that holds it set?")
            );
        }
        if let Some(id) = board.unfinished_named(name) {
            return Ok(Some(id));
        }
    }
    let Some(key) = &spec.key else {
        return Ok(None);
    };
    if key.is_empty() {
        return Err(Error::usage("the key is empty").hint("is the variable that holds it set?"));
    }
    let Some(old) = board.with_key(key)? else {
        return Ok(None);
    };
    // The key of a plan's item is made from its title, which may have been changed since.
    let is_same = spec.plan.is_some() || old.spec.title == spec.title;
    if !is_same && old.spec.title.as_str() != DELETED {
        let error = conflict(format!(
            "the key \"{key}\" belongs to another task, {}",
            old.id
        ));
        return Err(error.hint("a retry needs the same title; else choose a new key"));
    }
    Ok(Some(old.id))
}

/// Refuses the task if agents have added [`MAX_TASKS_BY_AGENTS`] since a person last asked for anything.
/// Without this limit, agents could keep making work for each other.
fn check_limit_on_agents(
    transaction: &BoardTransaction<'_>,
    has_asked: HasAsked<'_>,
) -> Result<()> {
    let Some((brief, at)) = transaction.board.oldest_of_full_quota() else {
        return Ok(());
    };
    if has_asked(brief, *at)? {
        return Ok(());
    }
    let channel = &transaction.channel.name;
    let error = Error::refused(format!(
        "agents have added {MAX_TASKS_BY_AGENTS} tasks in #{channel} since a person last asked for anything, which is the limit"
    ));
    Err(error.hint("tell @human what is left to do; a post of theirs in the channel allows more"))
}
