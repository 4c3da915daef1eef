//! Adding, taking, finishing and changing tasks.

use jiff::Timestamp;

use super::{availability, view, workplace};
use crate::board::next::Outlook;
use crate::board::{Board, BoardCommit, BoardTransaction, Task, commands};
use crate::fs::ids;
use crate::ops::{Caller, Context, Operation};
use crate::protocol::team::task::{ChangeTask, TaskCommand, TaskState, TaskView};
use crate::protocol::{ChannelName, Conversation, Handle, Member, MessageId};
use crate::store::approvals::Approval;
use crate::store::tasks::Boards;
use crate::store::{Activity, Turns};
use crate::{Result, runtime};

impl Operation for ChangeTask {
    type Reply = TaskView;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(mut self, cx: &Context<'_>) -> Result<Self::Reply> {
        let boards = Boards::of(cx.store)?;
        if boards.is_shared(&self.channel) {
            self.request = Some(self.request.map_or_else(ids::message_id, Ok)?);
            return cx
                .server
                .change_shared_task(cx, &self, &|board| self.decide(cx, board));
        }
        let mut view = boards.change(&self.channel, |board| self.decide(cx, board))?;
        if let (TaskCommand::Take { .. }, Some(holder)) = (&self.order, &view.holder) {
            view.worktree = workplace::await_ready(cx, &self.channel, view.id, holder)?;
        }
        Ok(view)
    }

    fn make_repeatable(&mut self, _: &impl Caller) -> Result<()> {
        ids::message_id().map(|id| self.request = Some(id))
    }
}

impl ChangeTask {
    /// The landing queue believes only this record that a person has done or approved a task.
    fn record_approval(&self, cx: &Context<'_>, me: &Member, task: &Task) -> Result<()> {
        let approval = match self.order {
            _ if task.state != TaskState::Landing => None,
            TaskCommand::Done { .. } if me.handle.is_human() => {
                task.taken.clone().map(Approval::Claim)
            }
            TaskCommand::Approve { .. } if task.approval.as_ref().is_some_and(Handle::is_human) => {
                task.snapshot.clone().map(Approval::Snapshot)
            }
            _ => None,
        };
        approval.map_or(Ok(()), |it| cx.home.save_approval(&self.channel, task, &it))
    }

    /// Works out the event that carries the order out, and applies it to `board`.
    fn decide(
        &self,
        cx: &Context<'_>,
        board: &mut Board,
    ) -> Result<(Option<BoardCommit>, TaskView)> {
        let channel = cx.store.channel(&self.channel)?;
        let now = Timestamp::now();
        let me = cx.author(&channel)?;
        let (event, id) = if let Some(id) = self
            .request
            .as_ref()
            .and_then(|request| board.outcome_of(request))
        {
            (None, id)
        } else {
            let mut draft = BoardTransaction::new(board, &channel, now);
            if !matches!(self.order, TaskCommand::Add { .. }) {
                view::mend(cx.store, &mut draft)?;
            }
            let has_asked = |brief: &MessageId, at| has_asked(cx, &channel.name, me, brief, at);
            let held = draft
                .board
                .terms
                .is_some()
                .then(|| draft.board.duty_of(&me.handle))
                .transpose()?
                .flatten();
            let id = commands::carry_out(&mut draft, me, self.order.clone(), &has_asked)?;
            match (&self.order, held.filter(|task| task.id == id)) {
                (TaskCommand::Done { .. }, Some(task)) => {
                    workplace::require_holding(cx, &channel.name, &me.handle, &task)?;
                }
                (TaskCommand::Add { .. }, _) if draft.board.terms.is_some() && !me.is_session() => {
                    workplace::warn_of_changes(cx, &channel.name)?;
                }
                _ => {}
            }
            if draft.board.terms.is_some() {
                self.record_approval(cx, me, &draft.board.task(id)?)?;
            }
            (
                draft.finish(self.request.clone().map_or_else(ids::message_id, Ok)?),
                id,
            )
        };
        Ok((
            event,
            Outlook::new(board, &channel, availability::quick(cx.home), now)?.view(board.task(id)?),
        ))
    }
}

/// Whether a person has posted in the channel after `brief`, or has prompted this agent since `at`.
fn has_asked(
    cx: &Context<'_>,
    channel: &ChannelName,
    agent: &Member,
    brief: &MessageId,
    at: Timestamp,
) -> Result<bool> {
    if cx
        .store
        .first_by(&Conversation::root(channel), Some(brief), &Handle::human())?
        .is_some()
    {
        return Ok(true);
    }
    let Some(name) = &agent.session else {
        return Ok(false);
    };
    let prompted = match cx
        .home
        .session(name)?
        .and_then(|session| session.into_agent())
    {
        Some(named) => {
            let turns = Turns::find(cx.home, &named.agent.id)?;
            let is_direct = |turns: &Turns| turns.activity() == Ok(Activity::Answering(None));
            turns.filter(is_direct).and_then(|turns| turns.started_at())
        }
        None => runtime::new()
            .ok()
            .and_then(|it| it.block_on(cx.parts.transport.typed_at(name))),
    };
    Ok(prompted > Some(at) || cx.ledger_or_empty().last_asked(name)? > Some(at))
}
