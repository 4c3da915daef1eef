//! Gathers what a prompt from the board is to say, as things stand at the moment of sending.

use crate::Result;
use crate::board::{Board, Task, notes};
use crate::ops::team::coverage::unread_notes;
use crate::prompts::{TaskBrief, Workplace};
use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Member, MessageId};
use crate::store::tasks::Boards;
use crate::store::{Cursor, Filter, Home, Store};

/// For the summaries of other tasks, and again for the messages in the task's thread.
const MAX_CONTEXT_BYTES: usize = 32 * 1024;
const MAX_MESSAGES: u64 = 100;

/// The message that a task was added with. Editing that message changes the brief.
pub fn as_added(store: &dyn Store, channel: &ChannelName, task: &Task) -> Result<String> {
    let root = Conversation::root(channel);
    if let Some(entry) = store.message(&root, &task.thread)? {
        return Ok(entry.message.body);
    } else if store.was_deleted(&root, &task.thread) {
        return Ok(task.spec.title.to_string());
    }
    let steps = Boards::of(store)?.history(channel, task.id)?;
    Ok(steps.first().map_or_else(
        || task.spec.title.to_string(),
        |(_, step)| notes::text(step),
    ))
}

/// As many of these tasks as fit, and the number of the others.
fn fitting(board: &Board, ids: &[TaskId]) -> Result<(Vec<Task>, usize)> {
    let mut tasks = Vec::new();
    let mut bytes = 0;
    for id in ids {
        let task = board.task(*id)?;
        bytes += task.spec.title.as_str().len() + task.summary.as_ref().map_or(0, String::len) + 60;
        if bytes > MAX_CONTEXT_BYTES {
            break;
        }
        tasks.push(task);
    }
    let left_out = ids.len() - tasks.len();
    Ok((tasks, left_out))
}

/// The newest messages of members that fit.
fn discussion(store: &dyn Store, channel: &ChannelName, task: &Task) -> Result<Vec<Entry>> {
    let thread = Conversation::new(channel, task.file());
    let mut entries = Vec::new();
    let newest = Filter {
        since: None,
        last: Some(MAX_MESSAGES),
    };
    store.read(&thread, &newest, &mut Cursor::default(), &mut |entry| {
        entries.extend(Some(entry).filter(|entry| !entry.message.author.is_desk()));
        Ok(())
    })?;
    let mut bytes = 0;
    let is_too_old = |entry: &Entry| {
        bytes += entry.message.body.len() + 100;
        bytes > MAX_CONTEXT_BYTES
    };
    let first = entries.iter().rposition(is_too_old).map_or(0, |at| at + 1);
    Ok(entries.split_off(first))
}

/// `None` unless the member's worktree has been made ready for this task.
fn workplace(
    home: &Home,
    channel: &ChannelName,
    member: &Member,
    task: &Task,
) -> Result<Option<Workplace>> {
    let name = member.handle.as_str();
    let record = home
        .worktree(channel, name)?
        .filter(|it| it.holding.purpose.is_some() && it.holding.purpose == task.purpose());
    Ok(home
        .team(channel)?
        .zip(record)
        .map(|(team, record)| Workplace {
            dir: team.worktree(name),
            unread_notes: unread_notes(home, &team, &member.handle),
            target: team.file.target,
            check: team.file.check,
            is_resumed: record.holding.is_resumed,
            conflicts: record.holding.conflicts,
            setup_failure: record.holding.setup_failure,
        }))
}

/// `None` if the board has moved on, and the note asks nothing of this member any more.
pub fn of_note(
    store: &dyn Store,
    channel: &Channel,
    member: &Member,
    note: &MessageId,
) -> Result<Option<TaskBrief>> {
    let Some(loaded) = Boards::of(store)?.load(&channel.name)? else {
        return Ok(None);
    };
    let board = loaded.whole()?;
    let is_cued = |task: &Task| {
        task.cue
            .iter()
            .any(|cue| cue.note == *note && cue.members.contains(&member.handle))
    };
    let task = board.active()?.into_iter().find(is_cued);
    let mut reports = board
        .reports()
        .filter(|(author, it)| it.note == *note && **author == member.handle);
    let (duty, (others, left_out)) = match (&task, reports.next()) {
        (Some(task), _) => (task.duty(), fitting(&board, &task.spec.after)?),
        (None, Some((_, report))) => (Duty::Results, fitting(&board, &report.tasks)?),
        (None, None) => return Ok(None),
    };
    let thread = task
        .as_ref()
        .map(|task| discussion(store, &channel.name, task))
        .transpose()?;
    let home = store.disk().map(|disk| disk.home());
    let workplace = home
        .zip(task.as_ref())
        .map(|(home, task)| workplace(home, &channel.name, member, task));
    Ok(Some(TaskBrief {
        workplace: workplace.transpose()?.flatten(),
        channel: channel.clone(),
        member: member.clone(),
        duty,
        task: task
            .map(|task| as_added(store, &channel.name, &task).map(|text| (task, text)))
            .transpose()?,
        others,
        left_out,
        thread: thread.unwrap_or_default(),
        is_headless: false,
        is_retry: false,
    }))
}
