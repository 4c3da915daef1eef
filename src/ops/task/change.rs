//! Adding, taking, finishing and changing tasks.

use jiff::Timestamp;

use super::{availability, view, workplace};
use crate::board::{Board, BoardCommit, BoardTransaction, Outlook, Task, commands};
use crate::fs::ids;
use crate::ops::{Caller, Context, Operation};
use crate::protocol::team::task::{ChangeTask, TaskCommand, TaskId, TaskState, TaskView};
use crate::protocol::{Channel, ChannelName, Conversation, Handle, Member, MessageId, SessionName};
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
            self.request = Some(self.request_id()?);
            return cx
                .server
                .change_shared_task(cx, &self, &|board| self.decide(cx, board));
        }
        let mut view = boards.change(&self.channel, |board| self.decide(cx, board))?;
        if matches!(self.command, TaskCommand::Take { .. })
            && let Some(holder) = &view.holder
        {
            view.worktree = workplace::await_ready(cx, &self.channel, view.id, holder)?;
        }
        Ok(view)
    }

    fn make_repeatable(&mut self, _: &impl Caller) -> Result<()> {
        self.request = Some(ids::message_id()?);
        Ok(())
    }
}

impl ChangeTask {
    fn request_id(&self) -> Result<MessageId> {
        match &self.request {
            Some(id) => Ok(id.clone()),
            None => ids::message_id(),
        }
    }

    /// Works out the commit that carries the command out, and applies it to `board`. A request that
    /// has been carried out already needs no commit.
    fn decide(
        &self,
        cx: &Context<'_>,
        board: &mut Board,
    ) -> Result<(Option<BoardCommit>, TaskView)> {
        let channel = cx.store.channel(&self.channel)?;
        let now = Timestamp::now();
        let me = cx.author(&channel)?;

        if let Some(request) = &self.request
            && let Some(id) = board.outcome_of(request)
        {
            return Ok((None, view_of(cx, board, &channel, id, now)?));
        }

        let mut transaction = BoardTransaction::new(board, &channel, now);
        let id = self.carry_out(cx, &mut transaction, me)?;
        let commit = transaction.finish(self.request_id()?);
        Ok((commit, view_of(cx, board, &channel, id, now)?))
    }

    fn carry_out(
        &self,
        cx: &Context<'_>,
        transaction: &mut BoardTransaction<'_>,
        me: &Member,
    ) -> Result<TaskId> {
        let is_adding = matches!(self.command, TaskCommand::Add { .. });
        if !is_adding {
            view::reconcile(cx.store, transaction)?;
        }
        let has_asked = |brief: &MessageId, at| has_person_asked(cx, &self.channel, me, brief, at);
        if transaction.board.policy.is_none() {
            return commands::carry_out(transaction, me, self.command.clone(), &has_asked);
        }

        // On a team's board, a command must also agree with the worktrees.
        let held_before = transaction.board.duty_of(&me.handle)?;
        let id = commands::carry_out(transaction, me, self.command.clone(), &has_asked)?;
        if matches!(self.command, TaskCommand::Done { .. })
            && let Some(task) = held_before
            && task.id == id
        {
            workplace::require_holding(cx, &self.channel, &me.handle, &task)?;
        }
        if is_adding && !me.is_session() {
            workplace::warn_of_changes(cx, &self.channel)?;
        }

        let task = transaction.board.task(id)?;
        if let Some(approval) = self.approval_by_person(me, &task) {
            cx.home.save_approval(&self.channel, &task, &approval)?;
        }
        Ok(id)
    }

    /// An agent may be able to write the board's log. So the landing queue believes that a person has
    /// done or approved a task only if this is recorded outside the channel.
    fn approval_by_person(&self, me: &Member, task: &Task) -> Option<Approval> {
        if task.state != TaskState::Landing {
            return None;
        }
        match self.command {
            TaskCommand::Done { .. } if me.handle.is_human() => {
                task.taken.clone().map(Approval::Claim)
            }
            TaskCommand::Approve { .. } if task.approval.as_ref().is_some_and(Handle::is_human) => {
                task.snapshot.clone().map(Approval::Snapshot)
            }
            _ => None,
        }
    }
}

fn view_of(
    cx: &Context<'_>,
    board: &Board,
    channel: &Channel,
    id: TaskId,
    now: Timestamp,
) -> Result<TaskView> {
    let outlook = Outlook::new(board, channel, availability::without_server(cx.home), now)?;
    Ok(outlook.view(board.task(id)?))
}

/// Whether a person has posted in the channel after `brief`, or has prompted this agent since `at`.
fn has_person_asked(
    cx: &Context<'_>,
    channel: &ChannelName,
    agent: &Member,
    brief: &MessageId,
    at: Timestamp,
) -> Result<bool> {
    let root = Conversation::root(channel);
    let post = cx.store.first_by(&root, Some(brief), &Handle::human())?;
    if post.is_some() {
        return Ok(true);
    }
    let Some(name) = &agent.session else {
        return Ok(false);
    };
    if last_direct_prompt(cx, name)? > Some(at) {
        return Ok(true);
    }
    Ok(cx.ledger_or_empty().last_asked(name)? > Some(at))
}

/// When a person last typed into this terminal, or started the turn that this headless agent is in.
fn last_direct_prompt(cx: &Context<'_>, name: &SessionName) -> Result<Option<Timestamp>> {
    let session = cx.home.session(name)?;
    let Some(named) = session.and_then(|session| session.into_agent()) else {
        let Ok(runtime) = runtime::new() else {
            return Ok(None);
        };
        return Ok(runtime.block_on(cx.parts.transport.typed_at(name)));
    };
    if let Some(turns) = Turns::find(cx.home, &named.agent.id)?
        && turns.activity() == Ok(Activity::Answering(None))
    {
        return Ok(turns.started_at());
    }
    Ok(None)
}
