//! The bookkeeping that no member is asked to do: freeing claims, reminding, counting attempts,
//! handing out tasks, and reporting results.
//!
//! Each chore follows from how things stand, and from no memory of how they got there. So a crash
//! loses none, and each host of a fleet does them for its own members.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::MAX_REPEATS;
use super::event::{BlockCause, TaskEvent};
use super::fold::Board;
use super::task::{Task, TaskPrompt};
use super::transaction::BoardTransaction;
use crate::Result;
use crate::protocol::team::task::{Assignee, TaskChanges, TaskId, TaskState};
use crate::protocol::{Channel, Handle, Member, Message};

/// Work that is begun far ahead of a slow check would mostly come back with conflicts.
const MAX_LANDING_EACH: usize = 2;

/// Whether a member with a session can be handed a task. Of several that apply, the last counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Availability {
    Idle,
    /// It will be idle with no help, or another host looks after it.
    Busy,
    /// Its provider fails for now, and is tried again later.
    Resting(String),
    /// A person must see to it.
    Hindered(String),
    /// Its session has ended.
    Gone(String),
}

/// What has become of a cue, for one of its members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PromptProgress {
    /// It is waiting, or under way.
    Pending,
    /// It has ended. The text, which may be empty, is how.
    Ended(String),
    /// The member's provider has failed, which is no fault of the task's.
    Excused(String),
    /// The operator has interrupted it, or its note is missing.
    Lost(String),
    /// It was ended at a request for permission that nobody answered. The text asks a person for that.
    Unanswered(String),
}

/// What the server sees of a channel's members.
pub trait MemberProbe {
    fn availability(&self, member: &Member) -> Availability;

    /// With no cue, the member has taken the task itself.
    fn turn(
        &self,
        task: &Task,
        cue: Option<&TaskPrompt>,
        member: &Member,
    ) -> Result<PromptProgress>;

    /// Whether a former holder's turn on the task has yet to end.
    fn is_winding_down(&self, _: TaskId) -> bool {
        false
    }
}

/// A turn that is lost again and again, or cannot be looked into, counts as one that has ended.
fn turn_of(crew: &dyn MemberProbe, task: &Task, member: &Member) -> PromptProgress {
    let turn = crew.turn(task, task.cue.as_ref(), member);
    match turn.unwrap_or_else(|error| PromptProgress::Lost(error.one_line())) {
        PromptProgress::Lost(why) if task.cue.iter().any(|cue| cue.repeats >= MAX_REPEATS) => {
            PromptProgress::Ended(why)
        }
        turn => turn,
    }
}

/// Finds the first message in a blocked task's thread, since it was blocked, that passes the test.
pub type FindReply<'a> = &'a dyn Fn(&Task, &dyn Fn(&Message) -> bool) -> Result<Option<Message>>;

/// The members that are handed the tasks which are for nobody in particular.
pub fn workers<'a>(board: &Board, channel: &'a Channel) -> Vec<&'a Member> {
    // Any other member's folder is no worktree.
    let is_placed = |it: &Member| {
        board
            .terms
            .iter()
            .all(|terms| terms.agents.contains(&it.handle))
    };
    let works = |it: &&Member| it.is_wakeable() && !it.supervisor && is_placed(it);
    let mut workers = Vec::from_iter(channel.members.iter().filter(works));
    // Members that review each other's tasks must also do them.
    if workers
        .iter()
        .any(|member| !board.is_reviewer(&member.handle))
    {
        workers.retain(|member| !board.is_reviewer(&member.handle));
    }
    if workers.len() > 1
        && !workers
            .iter()
            .any(|member| board.is_reviewer(&member.handle))
    {
        workers.retain(|member| channel.lead() != Some(member));
    }
    workers
}

/// Why a member can no longer be counted on, if it cannot.
fn absence(channel: &Channel, handle: &Handle) -> Option<String> {
    match channel.member(handle) {
        None => Some(format!("@{handle} has left the channel.")),
        Some(member) if member.muted => Some(format!("@{handle} is muted.")),
        Some(_) => None,
    }
}

/// The chores that need only the channel's files. Commands do them too, so a board needs no server.
///
/// A member may have joined on another host, and word of that may take as long as `lag` to come.
pub fn mend(
    draft: &mut BoardTransaction<'_>,
    find_reply: FindReply<'_>,
    lag: SignedDuration,
) -> Result<()> {
    let channel = draft.channel;
    let now = draft.now;
    let is_settled = |task: &Task| task.since.duration_until(now).abs() >= lag;
    for task in draft.board.active()? {
        let author = |message: &Message| {
            channel
                .members
                .iter()
                .find(|it| message.author.is(&it.handle))
        };
        let resumes = |message: &Message| {
            let is_asked = |it: &Member| {
                task.block
                    .iter()
                    .any(|block| block.asked.contains(&it.handle))
            };
            author(message).is_some_and(|member| !member.is_agent() || is_asked(member))
        };
        let is_answerable = task
            .block
            .as_ref()
            .is_some_and(|it| it.cause != BlockCause::Dependency);
        // A thread that cannot be read holds only its own task.
        let reply = is_answerable
            .then(|| find_reply(&task, &resumes).ok())
            .flatten()
            .flatten();
        let absence = |handle| absence(channel, handle).filter(|_| is_settled(&task));
        let holder = task
            .holder
            .as_ref()
            .filter(|_| task.state == TaskState::Working);
        let away = Option::<Vec<_>>::from_iter(task.awaited().map(absence));
        if let Some((member, reply)) = reply.and_then(|reply| Some((author(&reply)?, reply))) {
            draft.reopen(&task, member, Some(reply.body))?;
        } else if let Some(why) = holder.and_then(absence) {
            draft.release(task.id, None, why)?;
        } else if let Some(why) = away.and_then(|mut all| all.pop()) {
            draft.push(task.id, None, TaskEvent::Escalated { why }, &[])?;
        }
    }
    for id in draft.board.ready() {
        let reserved = draft
            .board
            .is_reserved(id)
            .then(|| draft.board.task(id))
            .transpose()?;
        let assignee = reserved
            .filter(is_settled)
            .and_then(|task| task.spec.assignee);
        if assignee.is_some_and(|it| channel.member(&it).is_none()) {
            let changes = TaskChanges {
                assignee: Some(Assignee(None)),
                ..TaskChanges::default()
            };
            draft.push(id, None, TaskEvent::Changed(changes), &[])?;
        }
    }
    Ok(())
}

/// The chores that need a server. Call [`mend`] first.
pub fn run(draft: &mut BoardTransaction<'_>, crew: &dyn MemberProbe) -> Result<()> {
    let touched = Vec::from_iter(draft.steps().iter().map(|step| step.task));
    // A cue of this very draft has no note yet, and so has woken nobody.
    for task in draft
        .board
        .active()?
        .iter()
        .filter(|task| !touched.contains(&task.id))
    {
        match task.state {
            TaskState::Working => watch_holder(draft, crew, task)?,
            _ => watch_others(draft, crew, task)?,
        }
    }
    hand_out(draft, crew)?;
    report(draft, crew)
}

fn prompt(
    draft: &mut BoardTransaction<'_>,
    task: &Task,
    member: &Member,
    why: String,
    is_reminder: bool,
) -> Result<()> {
    let wakes = std::slice::from_ref(&member.handle);
    draft.push(
        task.id,
        None,
        TaskEvent::Prompted { why, is_reminder },
        wakes,
    )
}

fn was_reminded(task: &Task) -> bool {
    task.cue.as_ref().is_some_and(|cue| cue.is_reminder)
}

fn watch_holder(
    draft: &mut BoardTransaction<'_>,
    crew: &dyn MemberProbe,
    task: &Task,
) -> Result<()> {
    let Some(holder) = task.holder.as_ref().and_then(|it| draft.channel.member(it)) else {
        return Ok(());
    };
    let handle = &holder.handle;
    if task.cue.is_none() && !holder.is_session() {
        return Ok(());
    } else if let Availability::Gone(why) = crew.availability(holder) {
        return draft.release(
            task.id,
            None,
            format!("@{handle} is gone: {why}. Its work so far is as it left it."),
        );
    }
    match turn_of(crew, task, holder) {
        PromptProgress::Pending => Ok(()),
        PromptProgress::Excused(why) => draft.release(task.id, None, why),
        PromptProgress::Lost(why) => prompt(draft, task, holder, why, false),
        PromptProgress::Unanswered(text) => {
            let asked = vec![Handle::human()];
            draft.push(
                task.id,
                None,
                TaskEvent::Blocked {
                    cause: BlockCause::Question,
                    text,
                    asked,
                },
                &[],
            )
        }
        PromptProgress::Ended(how) => {
            let why = format!("The turn of @{handle} has ended with neither done nor block. {how}");
            if was_reminded(task) {
                draft.fail(task, None, why.trim_end().into())
            } else {
                prompt(draft, task, holder, why.trim_end().into(), true)
            }
        }
    }
}

/// Watches a reviewer, or those who are asked a question. If none of them moves it, a person must.
fn watch_others(
    draft: &mut BoardTransaction<'_>,
    crew: &dyn MemberProbe,
    task: &Task,
) -> Result<()> {
    let channel = draft.channel;
    let mut failure = None;
    let mut is_pending = false;
    let members = task
        .cue
        .iter()
        .flat_map(|cue| &cue.members)
        .filter_map(|it| channel.member(it));
    for member in members.filter(|member| !member.muted) {
        let handle = &member.handle;
        let availability = crew.availability(member);
        let turn = turn_of(crew, task, member);
        if !task.awaited().any(|awaited| awaited == handle) {
            continue;
        }
        match (turn, availability) {
            (_, Availability::Gone(why)) => failure = Some(format!("@{handle} is gone: {why}.")),
            (PromptProgress::Pending, _)
            | (PromptProgress::Excused(_), Availability::Resting(_)) => is_pending = true,
            (PromptProgress::Excused(why) | PromptProgress::Lost(why), _) => {
                return prompt(draft, task, member, why, false);
            }
            (PromptProgress::Unanswered(why), _) => failure = Some(why),
            (PromptProgress::Ended(how), _) => {
                let why = format!("The turn of @{handle} has ended, and has not moved it. {how}");
                if task.state == TaskState::Review && !was_reminded(task) {
                    return prompt(draft, task, member, why.trim_end().into(), true);
                }
                failure = Some(why.trim_end().into());
            }
        }
    }
    match failure.filter(|_| !is_pending) {
        Some(why) => draft.push(task.id, None, TaskEvent::Escalated { why }, &[]),
        None => Ok(()),
    }
}

/// The members that have been woken for a task, that work on one, or that are too far ahead of the queue.
fn engaged(board: &Board) -> Result<Vec<Handle>> {
    let landing = board.tasks(|state| state == TaskState::Landing)?;
    let is_ahead = |member: &Handle| {
        landing
            .iter()
            .filter(|task| task.is_held_by(member) && task.hold.is_none())
            .count()
            >= MAX_LANDING_EACH
    };
    let of_task = |task: Task| match task.state {
        TaskState::Working => Vec::from_iter(task.holder),
        TaskState::Landing => Vec::from_iter(task.holder.filter(is_ahead)),
        _ => task.awaited().cloned().collect(),
    };
    Ok(board.active()?.into_iter().flat_map(of_task).collect())
}

fn hand_out(draft: &mut BoardTransaction<'_>, crew: &dyn MemberProbe) -> Result<()> {
    let channel = draft.channel;
    let ready = draft.board.ready();
    if ready.is_empty() || draft.board.terms.iter().any(|terms| !terms.is_up) {
        return Ok(());
    }
    let engaged = engaged(draft.board)?;
    let workers = workers(draft.board, channel);
    let is_idle = |member: &&Member| {
        member.is_wakeable()
            && !engaged.contains(&member.handle)
            && crew.availability(member) == Availability::Idle
    };
    let mut idle = Vec::from_iter(channel.members.iter().filter(is_idle));
    let mut working = draft.board.under_way()?;
    for id in ready {
        let is_reserved = draft.board.is_reserved(id);
        let is_candidate = |member: &Member| is_reserved || workers.contains(&member);
        if !idle.iter().any(|member| is_candidate(member)) || crew.is_winding_down(id) {
            continue;
        }
        let task = draft.board.task(id)?;
        let candidates = idle
            .iter()
            .filter(|it| is_candidate(it) && task.may_go_to(&it.handle));
        let chosen = candidates
            .min_by_key(|it| task.failed_by.as_ref() == Some(&it.handle))
            .copied();
        if let Some(member) = chosen.filter(|_| task.rival(&working).is_none()) {
            draft.hand(id, &member.handle, task.claim + 1)?;
            idle.retain(|other| *other != member);
            working.push(task);
        }
    }
    Ok(())
}

/// An author that is still in its turn may add more tasks, so it is told only once it is idle.
fn report(draft: &mut BoardTransaction<'_>, crew: &dyn MemberProbe) -> Result<()> {
    let is_due = |author: &Handle| {
        let member = draft
            .channel
            .member(author)
            .filter(|member| member.is_wakeable());
        member.is_some_and(|member| crew.availability(member) == Availability::Idle)
    };
    let due = draft
        .board
        .unreported()
        .filter(|(author, _)| is_due(author));
    let due = Vec::from_iter(
        due.filter_map(|(author, ids)| Some((author.clone(), *ids.last()?, ids.len()))),
    );
    for (author, last, count) in due {
        draft.push(
            last,
            None,
            TaskEvent::Reported {
                author: author.clone(),
                count,
            },
            &[author],
        )?;
    }
    Ok(())
}
