//! Gathers what a prompt from the board is to say, as things stand at the moment of sending.

use super::news::Unseen;
use crate::Result;
use crate::agents::Image;
use crate::board::{Board, Task, notes};
use crate::ops::message::linked_files;
use crate::ops::team::coverage::unread_notes;
use crate::ports::Parts;
use crate::prompts::{HolderNews, LandedWork, TaskBrief, TaskWorktree};
use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{Channel, ChannelName, Conversation, Entry, Member, MessageId};
use crate::store::tasks::Boards;
use crate::store::{Cursor, Filter, Home, Ledger, Store};

/// The summaries of other tasks may take this much of a prompt, and so may the task's thread.
const MAX_CONTEXT_BYTES: usize = 32 * 1024;
const MAX_MESSAGES: u64 = 100;

/// Roughly what a prompt adds around each task and each message.
const TASK_HEADING_BYTES: usize = 60;
const MESSAGE_HEADING_BYTES: usize = 100;

/// The message that a task was added with. Editing that message changes the brief.
pub fn original_message(store: &dyn Store, channel: &ChannelName, task: &Task) -> Result<String> {
    let root = Conversation::root(channel);
    if let Some(entry) = store.message(&root, &task.thread)? {
        return Ok(entry.message.body);
    }
    if store.was_deleted(&root, &task.thread) {
        return Ok(task.spec.title.to_string());
    }
    // The message is missing but was not deleted, so its text is rebuilt from the board's log.
    let steps = Boards::of(store)?.history(channel, task.id)?;
    match steps.first() {
        Some((_, added)) => Ok(notes::text(added)),
        None => Ok(task.spec.title.to_string()),
    }
}

/// A prompt, and what it shows a task's holder.
pub struct GatheredPrompt {
    pub brief: TaskBrief,
    /// To be marked as shown once the holder has the prompt.
    pub unseen: Option<Unseen>,
    pub images: Vec<Image>,
}

/// Gathers the prompt that `note` stands for. `None` if the board has moved on, and the note asks
/// nothing of this member any more.
pub fn of_note(
    parts: &Parts,
    channel: &Channel,
    member: &Member,
    note: &MessageId,
) -> Result<Option<GatheredPrompt>> {
    let store = &*parts.store;
    let Some(loaded) = Boards::of(store)?.load(&channel.name)? else {
        return Ok(None);
    };
    let board = loaded.whole()?;

    for task in board.active()? {
        if let Some(prompt) = &task.prompt
            && prompt.note == *note
            && prompt.members.contains(&member.handle)
        {
            return of_task(parts, &board, channel, member, task).map(Some);
        }
    }
    for (author, report) in board.reports() {
        if report.note == *note && *author == member.handle {
            return Ok(Some(GatheredPrompt {
                brief: of_report(store, &board, channel, member, &report.tasks)?,
                unseen: None,
                images: Vec::new(),
            }));
        }
    }
    Ok(None)
}

fn of_task(
    parts: &Parts,
    board: &Board,
    channel: &Channel,
    member: &Member,
    task: Task,
) -> Result<GatheredPrompt> {
    let store = &*parts.store;
    let name = &channel.name;
    let mut brief = with_summaries(board, channel, member, task.duty(), &task.spec.after)?;
    // This comes first, so that nothing counts as shown that the prompt lacks.
    let mut unseen = None;
    if brief.duty == Duty::Work {
        brief.news = unseen
            .insert(Unseen::of(store, name, member, &task)?)
            .news
            .clone();
        brief.under_way = board.under_way()?;
        brief
            .under_way
            .retain(|other| !other.is_held_by(&member.handle));
    }
    let text = original_message(store, name, &task)?;
    brief.thread = discussion(store, name, &task)?;

    let thread = brief.thread.iter().rev();
    let bodies =
        std::iter::once(text.as_str()).chain(thread.map(|entry| entry.message.body.as_str()));
    let (linked_files, images) = linked_files::read(&*parts.files, name, bodies);
    brief.linked_files = linked_files;
    let is_news = |entry: &Entry| {
        brief
            .news
            .notes
            .iter()
            .any(|note| note.message.id == entry.message.id)
    };
    brief.thread.retain(|entry| !is_news(entry));
    if let Some(disk) = store.disk() {
        brief.workplace = workplace(disk.home(), name, member, &task)?;
    }
    brief.task = Some((task, text));
    Ok(GatheredPrompt {
        brief,
        unseen,
        images,
    })
}

fn of_report(
    store: &dyn Store,
    board: &Board,
    channel: &Channel,
    member: &Member,
    tasks: &[TaskId],
) -> Result<TaskBrief> {
    let mut brief = with_summaries(board, channel, member, Duty::Results, tasks)?;
    let Some(disk) = store.disk() else {
        return Ok(brief);
    };
    if let Some(team) = disk.home().team(&channel.name)? {
        brief.delivery = Some(LandedWork {
            is_users_branch: team.base() == Some(&team.file.target),
            target: team.file.target,
        });
    }
    if let Some(task) = brief.others.last() {
        let first = board.task(task.request.first)?;
        if first.author == member.handle
            && let Some(session) = &member.session
        {
            let ledger = Ledger::open(disk.home())?;
            brief.asker = ledger.asker_before(session, &channel.name, first.added_at)?;
        }
    }
    Ok(brief)
}

/// Starts a brief with as many of these other tasks as fit.
fn with_summaries(
    board: &Board,
    channel: &Channel,
    member: &Member,
    duty: Duty,
    ids: &[TaskId],
) -> Result<TaskBrief> {
    let mut others = Vec::new();
    let mut bytes = 0;
    for id in ids {
        let task = board.task(*id)?;
        let summary_bytes = task.summary.as_ref().map_or(0, String::len);
        bytes += task.spec.title.as_str().len() + summary_bytes + TASK_HEADING_BYTES;
        if bytes > MAX_CONTEXT_BYTES {
            break;
        }
        others.push(task);
    }
    Ok(TaskBrief {
        channel: channel.clone(),
        member: member.clone(),
        duty,
        task: None,
        workplace: None,
        left_out: ids.len() - others.len(),
        others,
        thread: Vec::new(),
        news: HolderNews::default(),
        linked_files: Vec::new(),
        under_way: Vec::new(),
        asker: None,
        delivery: None,
        is_headless: false,
        is_retry: false,
    })
}

/// The newest messages of members in the task's thread, as many as fit.
fn discussion(store: &dyn Store, channel: &ChannelName, task: &Task) -> Result<Vec<Entry>> {
    let thread = Conversation::new(channel, task.file());
    let newest = Filter {
        since: None,
        last: Some(MAX_MESSAGES),
    };
    let mut entries = Vec::new();
    store.read(&thread, &newest, &mut Cursor::default(), &mut |entry| {
        if !entry.message.author.is_desk() {
            entries.push(entry);
        }
        Ok(())
    })?;

    let mut fitting = Vec::new();
    let mut bytes = 0;
    for entry in entries.into_iter().rev() {
        bytes += entry.message.body.len() + MESSAGE_HEADING_BYTES;
        if bytes > MAX_CONTEXT_BYTES {
            break;
        }
        fitting.push(entry);
    }
    fitting.reverse();
    Ok(fitting)
}

/// `None` unless the member's worktree has been made ready for this task.
fn workplace(
    home: &Home,
    channel: &ChannelName,
    member: &Member,
    task: &Task,
) -> Result<Option<TaskWorktree>> {
    let name = member.handle.as_str();
    let Some(record) = home.worktree(channel, name)? else {
        return Ok(None);
    };
    let holding = record.holding;
    // A worktree's purpose names the claim or the review that it was last prepared for.
    if holding.purpose.is_none() || holding.purpose != task.purpose() {
        return Ok(None);
    }
    let Some(team) = home.team(channel)? else {
        return Ok(None);
    };
    Ok(Some(TaskWorktree {
        dir: team.worktree(name),
        unread_notes: unread_notes(home, &team, &member.handle),
        target: team.file.target,
        check: team.file.check,
        is_resumed: holding.is_resumed,
        conflicts: holding.conflicts,
        is_rolled_back: holding.is_rolled_back,
        setup_failure: holding.setup_failure,
    }))
}
