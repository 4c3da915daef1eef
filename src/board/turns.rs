//! What happens to a task when a member's turn on it has ended, and the task has not moved.
//!
//! A holder or a reviewer is reminded once. After that, a holder loses an attempt, and any other
//! task goes to a person. `server/boards/members.rs` decides when a turn counts as ended.

use serde::{Deserialize, Serialize};

use super::MAX_REPEATS;
use super::eligibility::AvailabilityProbe;
use super::event::{BlockCause, TaskEvent};
use super::task::Task;
use super::transaction::BoardTransaction;
use crate::Result;
use crate::member_status::Availability;
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Handle, Member};

/// What has become of a task's prompt, for one of its members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PromptProgress {
    /// The prompt is waiting, or its turn is under way.
    Pending,
    /// The turn has ended. The text, which may be empty, says how.
    Ended(String),
    /// The member's provider has failed, which is no fault of the task's.
    Excused(String),
    /// The operator has interrupted the turn, or the prompt's note is missing.
    Lost(String),
    /// The turn was ended at a request for permission that nobody answered. The text asks a person
    /// for that permission.
    Unanswered(String),
}

/// What the server sees of its members' turns.
pub trait TurnProbe: AvailabilityProbe {
    /// How far the member's turn on the task has got. The task may have no prompt, if the member
    /// has taken it itself.
    fn progress(&self, task: &Task, member: &Member) -> Result<PromptProgress>;
}

pub(super) fn follow_up(
    transaction: &mut BoardTransaction<'_>,
    probe: &dyn TurnProbe,
) -> Result<()> {
    let touched: Vec<TaskId> = transaction.steps().iter().map(|step| step.task).collect();
    for task in transaction.board.active()? {
        // A prompt from this very transaction has no note yet, and so has woken nobody.
        if touched.contains(&task.id) {
            continue;
        }
        if task.state == TaskState::Working {
            follow_up_holder(transaction, probe, &task)?;
        } else {
            follow_up_awaited(transaction, probe, &task)?;
        }
    }
    Ok(())
}

/// A turn that is lost again and again, or cannot be looked into, counts as one that has ended.
fn progress_of(probe: &dyn TurnProbe, task: &Task, member: &Member) -> PromptProgress {
    let progress = probe
        .progress(task, member)
        .unwrap_or_else(|error| PromptProgress::Lost(error.one_line()));
    let repeats = task.prompt.as_ref().map_or(0, |prompt| prompt.repeats);
    match progress {
        PromptProgress::Lost(why) if repeats >= MAX_REPEATS => PromptProgress::Ended(why),
        progress => progress,
    }
}

/// Follows up on the member that works on the task: reminds it, prompts it again, or takes the task
/// from it.
fn follow_up_holder(
    transaction: &mut BoardTransaction<'_>,
    probe: &dyn TurnProbe,
    task: &Task,
) -> Result<()> {
    let Some(holder) = transaction.holder_of(task) else {
        return Ok(());
    };
    // A person or a script that has taken a task has no turn that desk could watch.
    if task.prompt.is_none() && !holder.is_session() {
        return Ok(());
    }
    let handle = &holder.handle;
    if let Availability::Gone(why) = probe.availability(holder) {
        let why = format!("@{handle} is gone: {why}. Its work so far is as it left it.");
        return transaction.release(task.id, None, why);
    }

    match progress_of(probe, task, holder) {
        PromptProgress::Pending => Ok(()),
        PromptProgress::Excused(why) => transaction.excuse(task.id, why),
        PromptProgress::Lost(why) => prompt_again(transaction, task, handle, why),
        PromptProgress::Unanswered(text) => {
            let event = TaskEvent::Blocked {
                cause: BlockCause::Question,
                text,
                asked: vec![Handle::human()],
            };
            transaction.push(task.id, None, event, &[])
        }
        PromptProgress::Ended(how) => {
            let why = format!("The turn of @{handle} has ended with neither done nor block. {how}");
            let why = why.trim_end().to_owned();
            if task.was_reminded() {
                transaction.fail(task, None, why)
            } else {
                remind(transaction, task, handle, why)
            }
        }
    }
}

/// Follows up on a reviewer, or on those who are asked a question. If none of them moves the task,
/// a person must.
fn follow_up_awaited(
    transaction: &mut BoardTransaction<'_>,
    probe: &dyn TurnProbe,
    task: &Task,
) -> Result<()> {
    let mut failure = None;
    let mut is_pending = false;
    for handle in task.prompted_members() {
        let Some(member) = transaction.channel.member(handle) else {
            continue;
        };
        if member.muted {
            continue;
        }
        // The probe is asked even about a member that the task does not await, such as its author.
        // Asking has a side effect: a temporary server keeps running until that member has been
        // told.
        let availability = probe.availability(member);
        let progress = progress_of(probe, task, member);
        if !task.awaits(handle) {
            continue;
        }
        if let Availability::Gone(why) = availability {
            failure = Some(format!("@{handle} is gone: {why}."));
            continue;
        }

        let is_backing_off = matches!(availability, Availability::BackingOff(_));
        match progress {
            PromptProgress::Pending => is_pending = true,
            // A new prompt would fail too, so it waits until the provider's back-off has ended.
            PromptProgress::Excused(_) if is_backing_off => is_pending = true,
            PromptProgress::Excused(why) | PromptProgress::Lost(why) => {
                return prompt_again(transaction, task, handle, why);
            }
            PromptProgress::Unanswered(why) => failure = Some(why),
            PromptProgress::Ended(how) => {
                let why = format!("The turn of @{handle} has ended, and has not moved it. {how}");
                let why = why.trim_end().to_owned();
                if task.state == TaskState::Review && !task.was_reminded() {
                    return remind(transaction, task, handle, why);
                }
                failure = Some(why);
            }
        }
    }

    if !is_pending && let Some(why) = failure {
        transaction.escalate(task.id, why)?;
    }
    Ok(())
}

/// Repeats a prompt that had no fair turn. The member still has its reminder to come.
fn prompt_again(
    transaction: &mut BoardTransaction<'_>,
    task: &Task,
    member: &Handle,
    why: String,
) -> Result<()> {
    let event = TaskEvent::Prompted {
        why,
        is_reminder: false,
    };
    transaction.push(task.id, None, event, std::slice::from_ref(member))
}

fn remind(
    transaction: &mut BoardTransaction<'_>,
    task: &Task,
    member: &Handle,
    why: String,
) -> Result<()> {
    let event = TaskEvent::Prompted {
        why,
        is_reminder: true,
    };
    transaction.push(task.id, None, event, std::slice::from_ref(member))
}
