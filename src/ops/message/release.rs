//! Continuing or dropping held hand-offs, and asking failed jobs again.

use jiff::Timestamp;
use serde::Serialize;

use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::task::view::BoardView;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::team::task::{ChangeTask, Move, TaskCommand, TaskId, TaskState};
use crate::protocol::{ChannelName, Handle, MessageId};
use crate::store::Ledger;
use crate::store::ledger::{Release, Wake};
use crate::{Error, Result};

/// One member, to be woken by one message.
#[derive(Clone, Debug, Serialize)]
pub struct HandOff {
    pub channel: ChannelName,
    pub member: Handle,
    pub id: MessageId,
    /// The member is muted or has left, and so is not woken.
    #[serde(rename = "passedOver")]
    pub is_passed_over: bool,
}

impl From<&Wake> for HandOff {
    fn from(wake: &Wake) -> Self {
        Self {
            channel: wake.channel.clone(),
            member: wake.member.clone(),
            id: wake.question.id.clone(),
            is_passed_over: false,
        }
    }
}

/// Makes the ledger's change durable, and has a running server act on it now.
fn sync_and_notify(cx: &Context<'_>, ledger: &Ledger) -> Result<()> {
    ledger.sync()?;
    // A server that is out of reach finds the change within a second, or when it starts.
    let _ = cx.server.act(cx, EngineAction::DrainReadyAll);
    Ok(())
}

/// Continues or drops all that a channel's limits hold. Returns the hand-offs that were held.
pub struct ReleaseHolds {
    pub channel: ChannelName,
    pub verdict: Release,
}

impl Operation for ReleaseHolds {
    type Reply = Vec<HandOff>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Self { channel, verdict } = self;
        let roster = cx.store.channel(&channel)?;
        let ledger = cx.ledger()?;
        let is_shared = cx.store.disk().is_some_and(|disk| disk.is_shared(&channel));
        // A dropped prompt would only be given again.
        if verdict == Release::Drop {
            for first in ledger.held_requests(&channel)? {
                cancel_request(cx, &channel, first)?;
            }
        }
        let held = ledger.transaction(|| {
            let held = ledger.release(&channel, verdict, Timestamp::now())?;
            if is_shared && let Some(first) = held.first() {
                ledger.announce(verdict, first)?;
            }
            Ok(held)
        })?;
        if !held.is_empty() {
            sync_and_notify(cx, &ledger)?;
        }
        let hand_off = |wake: &Wake| {
            let is_passed_over = roster
                .member(&wake.member)
                .is_none_or(|member| member.muted);
            HandOff {
                is_passed_over,
                ..wake.into()
            }
        };
        Ok(held.iter().map(hand_off).collect())
    }
}

/// Cancels the tasks of a request that are not handed in yet.
fn cancel_request(cx: &Context<'_>, channel: &ChannelName, first: TaskId) -> Result<()> {
    let board = BoardView::or_empty(cx.store, channel)?.board;
    let needs_turn = |state| {
        matches!(
            state,
            TaskState::Open | TaskState::Working | TaskState::Blocked
        )
    };
    // The newest goes first, so that no task is blocked by the cancelling of an earlier one.
    for task in board.tasks(needs_turn)?.iter().rev() {
        if task.request.first == first {
            let command = TaskCommand::Set {
                id: task.id,
                update: Move::Cancel.into(),
            };
            cx.call(ChangeTask::new(channel.clone(), command))?;
        }
    }
    Ok(())
}

/// Asks again the failed jobs that are in the inbox.
pub struct RetryJobs {
    pub channel: ChannelName,
    /// The id of a question, or of the note of its failure. With none, all of the channel's.
    pub id: Option<MessageId>,
}

impl Operation for RetryJobs {
    type Reply = Vec<HandOff>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut failed = cx.ledger()?.failed_jobs(&self.channel)?;
        if let Some(id) = &self.id {
            failed.retain(|job| job.question.id == *id || job.answer.as_ref() == Some(id));
            if failed.is_empty() {
                return Err(
                    Error::not_found(format!("#{} has no failed job {id}", self.channel))
                        .hint("see those that it has: desk channels inbox"),
                );
            }
        }
        let is_by_agent = false;
        retry(cx, &self.channel, &failed, is_by_agent)
    }
}

/// Has the failed jobs asked again, and returns those that will be. Fails if there are jobs, and
/// none of their agents can be asked.
pub fn retry(
    cx: &Context<'_>,
    name: &ChannelName,
    failed: &[Wake],
    is_by_agent: bool,
) -> Result<Vec<HandOff>> {
    let channel = cx.store.channel(name)?;
    let ledger = cx.ledger()?;
    let mut retried = Vec::new();
    for job in failed {
        if ledger.retry(job, &channel, is_by_agent, Timestamp::now())? {
            retried.push(job.into());
        }
    }
    if retried.is_empty()
        && let Some(Wake { member, .. }) = failed.first()
    {
        let message = format!(
            "@{member} cannot be asked again: it is muted, has left #{name}, or is on another host"
        );
        let hint = "to take its failure out of the inbox: desk channels inbox --dismiss ID";
        return Err(Error::refused(message).hint(hint));
    }
    sync_and_notify(cx, &ledger)?;
    Ok(retried)
}
