//! Keeps the members' queues in step with the prompts that a board wants sent.
//!
//! A board prompts a member by posting a note. Each prompt goes through three steps: its note is
//! posted, its wake-up is recorded in the ledger, and the server queues that wake-up.

use jiff::{SignedDuration, Timestamp};

use super::members::worked_on;
use super::steering;
use crate::Result;
use crate::board::Board;
use crate::engine::Input;
use crate::protocol::session::queue::Item;
use crate::protocol::team::task::{Duty, TaskId, TaskState};
use crate::protocol::{Channel, ChannelName, Conversation, FileName, Handle, Place, SessionName};
use crate::server::cancellation::Cancel;
use crate::server::effects::Effects;
use crate::store::ledger::{RequestStanding, TaskWake};
use crate::store::{Ledger, Store};

/// An older report wakes nobody. Only the ledger knows that a report was delivered, so without this
/// limit a lost ledger would have old reports sent again.
const MAX_REPORT_AGE: SignedDuration = SignedDuration::from_hours(24);

/// A note that is to wake a member.
pub struct PendingPrompt {
    pub member: Handle,
    note: Place,
    /// `None` for a report on finished tasks.
    pub task: Option<(TaskId, Duty)>,
    /// The task, or else the last of those that are reported.
    subject: TaskId,
}

#[derive(PartialEq)]
enum PendingPromptState {
    /// Its note cannot be found, as when its writer was killed.
    Unposted,
    Posted,
    /// The ledger has its wake-up.
    Recorded,
}

impl PendingPrompt {
    fn state(
        &self,
        ledger: &Ledger,
        store: &dyn Store,
        channel: &ChannelName,
    ) -> Result<PendingPromptState> {
        if ledger.wake_of(channel, &self.note, &self.member)?.is_some() {
            return Ok(PendingPromptState::Recorded);
        }
        let conversation = Conversation::new(channel, self.note.file.clone());
        match store.find_message_quickly(&conversation, &self.note.id) {
            Ok(Some(_)) => Ok(PendingPromptState::Posted),
            _ => Ok(PendingPromptState::Unposted),
        }
    }
}

/// The prompts that the board wants its members to have, whether or not they have been sent.
pub fn pending(board: &Board) -> Result<Vec<PendingPrompt>> {
    let mut prompts = Vec::new();
    for task in board.active()? {
        let Some(prompt) = &task.prompt else { continue };
        for member in &prompt.members {
            prompts.push(PendingPrompt {
                member: member.clone(),
                note: task.place_of(prompt),
                task: Some((task.id, task.duty())),
                subject: task.id,
            });
        }
    }
    for (author, report) in board.reports() {
        if report.at.duration_until(Timestamp::now()) < MAX_REPORT_AGE
            && let Some(&subject) = report.tasks.last()
        {
            prompts.push(PendingPrompt {
                member: author.clone(),
                note: Place::new(&FileName::Root, &report.note),
                task: None,
                subject,
            });
        }
    }
    Ok(prompts)
}

pub fn any_note_is_missing(
    ledger: &Ledger,
    store: &dyn Store,
    channel: &ChannelName,
    prompts: &[PendingPrompt],
) -> Result<bool> {
    for prompt in prompts {
        if prompt.state(ledger, store, channel)? == PendingPromptState::Unposted {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Enters the prompt's wake-up in the ledger, once, as soon as its note is posted.
pub fn record_wake(
    ledger: &Ledger,
    effects: &Effects,
    board: &Board,
    channel: &Channel,
    prompt: &PendingPrompt,
) -> Result<()> {
    let worker = &effects.worker;
    let Some(member) = channel.member(&prompt.member) else {
        return Ok(());
    };
    if member.wakes().is_none()
        || prompt.state(ledger, &*worker.parts.store, &channel.name)? != PendingPromptState::Posted
    {
        return Ok(());
    }

    let wake = TaskWake {
        channel,
        member,
        note: prompt.note.clone(),
        is_headless: worker.home.is_headless(member),
        task: prompt.task,
        request: request_standing(board, prompt.subject)?,
    };
    ledger.add_task_wake(&wake, Timestamp::now())?;
    if let Some((id, Duty::Work)) = prompt.task {
        steering::steer_holder(effects, ledger, channel, member, &board.task(id)?)?;
    }
    Ok(())
}

fn request_standing(board: &Board, id: TaskId) -> Result<RequestStanding> {
    let first = board.task(id)?.request.first;
    let mut undecided = 0;
    for task in board.active()? {
        if task.id != id && task.request.first == first && task.state != TaskState::Blocked {
            undecided += 1;
        }
    }
    Ok(RequestStanding {
        first,
        progress: board.task(first)?.request_progress,
        undecided,
    })
}

/// Takes the channel's prompts that are no longer pending out of a session's queue.
pub fn withdraw_stale(
    effects: &mut Effects,
    session: &SessionName,
    channel: &ChannelName,
    pending: &[PendingPrompt],
) {
    let mut stale = Vec::new();
    for queued in effects.engine.task_notices(session) {
        if let Item::Task(notice) = &queued.record.item
            && notice.conversation.channel == *channel
            && pending
                .iter()
                .all(|prompt| prompt.note.id != notice.message_id)
        {
            stale.push(queued.record.seq);
        }
    }
    for seq in stale {
        effects.input(session, Input::Withdraw(seq));
    }
}

/// Stops a session's work on a task that its member no longer holds.
pub fn cancel_unclaimed_work(
    effects: &Effects,
    ledger: &Ledger,
    session: &SessionName,
    board: &Board,
    channel: &Channel,
) -> Result<()> {
    let member = channel
        .members
        .iter()
        .find(|member| member.session.as_ref() == Some(session));
    for sending in effects.engine.summary(session).items {
        if let Some(id) = worked_on(ledger, &channel.name, &sending)?
            && let Ok(task) = board.task(id)
            && member.is_none_or(|member| !task.is_held_by(&member.handle))
        {
            effects.cancel(session, Cancel::Superseded(channel.name.clone()));
        }
    }
    Ok(())
}
