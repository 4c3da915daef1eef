//! Brings a board in line with its channel's replies and its list of members.
//!
//! This needs only the channel's files. Commands do it too, so a board works with no server.

use jiff::SignedDuration;

use super::event::{BlockCause, TaskEvent};
use super::task::{Block, Task};
use super::transaction::BoardTransaction;
use crate::Result;
use crate::protocol::team::task::{Assignee, TaskChanges, TaskState};
use crate::protocol::{Channel, Handle, Member, Message};

/// Finds the first message in a blocked task's thread, since it was blocked, that passes the test.
pub type FindReply<'a> = &'a dyn Fn(&Task, &dyn Fn(&Message) -> bool) -> Result<Option<Message>>;

/// Reopens tasks whose question has been answered, and frees or escalates those whose members have
/// left or been muted.
///
/// A member may have joined on another host, and word of that may take as long as `lag` to come. So
/// a member counts as gone from a task only once the task has had its state for that long.
pub fn run(
    transaction: &mut BoardTransaction<'_>,
    find_reply: FindReply<'_>,
    lag: SignedDuration,
) -> Result<()> {
    let channel = transaction.channel;
    let now = transaction.now;
    let has_outlasted_lag = |task: &Task| task.since.duration_until(now).abs() >= lag;

    for task in transaction.board.active()? {
        if let Some((member, answer)) = answer_to(&task, channel, find_reply) {
            transaction.reopen(&task, member, Some(answer), None)?;
            continue;
        }
        if !has_outlasted_lag(&task) {
            continue;
        }
        if let Some(why) = holder_is_gone(&task, channel) {
            transaction.release(task.id, None, why)?;
        } else if let Some(why) = all_awaited_are_gone(&task, channel) {
            transaction.escalate(task.id, why)?;
        }
    }

    // A task that is reserved for a member who has left is opened to anyone.
    for id in transaction.board.ready() {
        if !transaction.board.is_reserved(id) {
            continue;
        }
        let task = transaction.board.task(id)?;
        if has_outlasted_lag(&task) && assignee_has_left(&task, channel) {
            let for_anyone = TaskChanges {
                assignee: Some(Assignee(None)),
                ..TaskChanges::default()
            };
            transaction.push(id, None, TaskEvent::Changed(for_anyone), &[])?;
        }
    }
    Ok(())
}

/// The reply that unblocks a task, and its author.
fn answer_to<'a>(
    task: &Task,
    channel: &'a Channel,
    find_reply: FindReply<'_>,
) -> Option<(&'a Member, String)> {
    let block = task.block.as_ref()?;
    // No reply can make up for a cancelled task that this one comes after.
    if block.cause == BlockCause::Dependency {
        return None;
    }
    let is_answer = |message: &Message| answerer(message, block, channel).is_some();
    // A thread that cannot be read holds only its own task.
    let Ok(Some(reply)) = find_reply(task, &is_answer) else {
        return None;
    };
    let member = answerer(&reply, block, channel)?;
    Some((member, reply.body))
}

/// The message's author, if that is a person or one of the agents that were asked.
fn answerer<'a>(message: &Message, block: &Block, channel: &'a Channel) -> Option<&'a Member> {
    let author = channel
        .members
        .iter()
        .find(|member| message.author.is(&member.handle))?;
    let may_answer = !author.is_agent() || block.asked.contains(&author.handle);
    may_answer.then_some(author)
}

fn holder_is_gone(task: &Task, channel: &Channel) -> Option<String> {
    if task.state != TaskState::Working {
        return None;
    }
    why_gone(task.holder.as_ref()?, channel)
}

/// If every member that the task awaits is gone, says why the last of them is. Returns `None` if
/// any is left, or if the task awaits nobody.
fn all_awaited_are_gone(task: &Task, channel: &Channel) -> Option<String> {
    let mut last_reason = None;
    for member in task.awaited() {
        last_reason = Some(why_gone(member, channel)?);
    }
    last_reason
}

fn assignee_has_left(task: &Task, channel: &Channel) -> bool {
    let assignee = task.spec.assignee.as_ref();
    assignee.is_some_and(|handle| channel.member(handle).is_none())
}

fn why_gone(handle: &Handle, channel: &Channel) -> Option<String> {
    match channel.member(handle) {
        None => Some(format!("@{handle} has left the channel.")),
        Some(member) if member.muted => Some(format!("@{handle} is muted.")),
        Some(_) => None,
    }
}
