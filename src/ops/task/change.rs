//! Adding, taking, finishing and changing tasks.
//!
//! `board/commands/` has the rules of each command, and does no I/O. This file loads the board,
//! gives those rules the facts that they need, and keeps a team's worktrees in step.

use jiff::Timestamp;

use super::news::{self, Unseen};
use super::view::BoardView;
use super::vouch::AcceptedCommand;
use super::{availability, view, workplace};
use crate::board::{Board, BoardCommit, BoardTransaction, Outlook, commands, notes};
use crate::fs::ids;
use crate::ops::{Caller, Context, Operation, message};
use crate::protocol::team::task::{ChangeTask, TaskCommand, TaskId, TaskView};
use crate::protocol::{
    Body, Channel, ChannelName, Conversation, Handle, Line, Member, MessageId, NamedAgent, Session,
    SessionName,
};
use crate::store::tasks::Boards;
use crate::store::{Activity, Turns};
use crate::work::team_tasks;
use crate::{Error, Result, runtime};

impl Operation for ChangeTask {
    type Reply = TaskView;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(mut self, cx: &Context<'_>) -> Result<Self::Reply> {
        let reworded = self.reworded_brief(cx)?;
        let view = self.change_board(cx)?;
        let Some(body) = reworded else {
            return Ok(view);
        };
        // The board has found that the caller may do this.
        message::change::rewrite(cx, &Conversation::root(&self.channel), &view.thread, &body)?;
        let title = notes::title_in(body.as_str(), view.id, &Line::lossy(&view.title));
        Ok(TaskView {
            title: title.to_string(),
            ..view
        })
    }

    fn make_repeatable(&mut self, _: &impl Caller) -> Result<()> {
        self.request = Some(ids::message_id()?);
        Ok(())
    }
}

impl ChangeTask {
    /// The new text of the message that has added the task, if the command is to change that.
    fn reworded_brief(&self, cx: &Context<'_>) -> Result<Option<Body>> {
        let TaskCommand::Set { id, update } = &self.command else {
            return Ok(None);
        };
        if update.rewording.is_empty() {
            return Ok(None);
        }
        let board = BoardView::or_empty(cx.store, &self.channel)?.board;
        let task = board.require(&self.channel, *id)?;
        let Some(added) = cx
            .store
            .message(&Conversation::root(&self.channel), &task.thread)?
        else {
            let error = Error::not_found(format!("the message that added {id} is gone"));
            return Err(error.hint("cancel the task, and add a new one"));
        };
        let text = notes::reworded(&task, &added.message.body, &update.rewording);
        Ok(Some(text.parse()?))
    }

    fn change_board(&mut self, cx: &Context<'_>) -> Result<TaskView> {
        let boards = Boards::of(cx.store)?;
        if boards.is_shared(&self.channel) {
            // The id is fixed first, so that a repeat of the request is recognised.
            //
            // A shared channel can have no team with a repository, so a `Take` here has no worktree
            // to wait for.
            self.request = Some(self.request_id()?);
            return cx
                .server
                .change_shared_task(cx, self, &|board| self.decide(cx, board));
        }

        // This runs git, and so comes before the channel is locked.
        if let TaskCommand::Revert { id, .. } = &self.command {
            workplace::require_revertible(cx, &self.channel, *id)?;
        }
        let mut view = boards.change(&self.channel, |board| self.decide(cx, board))?;
        // The taker starts work as soon as this returns, so its worktree must be ready by then.
        if matches!(self.command, TaskCommand::Take { .. })
            && let Some(holder) = &view.holder
        {
            view.worktree = workplace::await_ready(cx, &self.channel, view.id, holder)?;
        }
        Ok(view)
    }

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

    /// Adds the command's steps to `transaction`, and returns the task that it was about.
    ///
    /// In a team with a repository, this also refuses a `done` that the worktree does not match,
    /// warns if `desk.toml` has been edited, and records the command in the ledger.
    fn carry_out(
        &self,
        cx: &Context<'_>,
        transaction: &mut BoardTransaction<'_>,
        me: &Member,
    ) -> Result<TaskId> {
        let is_adding = matches!(self.command, TaskCommand::Add { .. });
        let has_repository = transaction.board.has_repository();
        if has_repository {
            // A caller that may write only `channels/` leaves this to the server.
            let ledger = cx.ledger_or_empty();
            let _ = team_tasks::adopt(cx.home, &ledger, &self.channel, transaction.board);
        }
        // A reply or a departure may have changed who holds a task. That must be on the board
        // before a command acts on an existing task.
        if !is_adding {
            view::reconcile_for_command(cx.store, &cx.shared_ledger, transaction)?;
        }
        let was_team = has_repository || !cx.home.worktree_names(&self.channel)?.is_empty();
        if !was_team {
            return self.apply_rules(cx, transaction, me);
        }

        // This is looked up first, because `done` moves the task out of its working state.
        let worktree_task = transaction.board.duty_of(&me.handle)?;
        let id = self.apply_rules(cx, transaction, me)?;
        let task = transaction.board.task(id)?;
        if matches!(self.command, TaskCommand::Done { .. }) {
            if !has_repository && !task.spec.no_code {
                let problem = format!(
                    "the record of the team #{} is gone, so {id} could not land",
                    self.channel
                );
                return Err(Error::failed(problem).hint("run desk up in its repository"));
            }
            if let Some(held) = worktree_task.filter(|held| held.id == id) {
                workplace::require_holding(cx, &self.channel, &me.handle, &held)?;
            }
        }
        if is_adding && !me.is_session() {
            workplace::warn_if_team_file_changed(cx, &self.channel)?;
        }

        let mut reverted = None;
        if let TaskCommand::Revert { id, .. } = &self.command {
            reverted = transaction.board.task(*id)?.commit;
        }
        let accepted = AcceptedCommand {
            channel: &self.channel,
            by: me,
            command: &self.command,
            task: &task,
            reverted: reverted.as_ref(),
        };
        accepted.record(cx)?;
        Ok(id)
    }

    /// Carries the command out on the board, and keeps track of what a holder has been shown.
    fn apply_rules(
        &self,
        cx: &Context<'_>,
        transaction: &mut BoardTransaction<'_>,
        me: &Member,
    ) -> Result<TaskId> {
        let channel = &self.channel;
        let person_has_asked = |brief: &MessageId, at| has_person_asked(cx, channel, me, brief, at);
        let mut to_finish = None;
        if let TaskCommand::Done { held, .. } = self.command {
            to_finish = Some(commands::claimed_task(transaction, &me.handle, held)?);
        }
        let id = commands::carry_out(transaction, me, self.command.clone(), &person_has_asked)?;

        if let Some(task) = &to_finish {
            news::require_none(cx.store, channel, me, task)?;
        }
        if matches!(self.command, TaskCommand::Take { .. }) {
            let task = transaction.board.task(id)?;
            Unseen::of(cx.store, channel, me, &task)?.mark_shown(cx.store);
        }
        Ok(id)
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

/// Whether a person has made a new request, which lets agents add more tasks.
///
/// `brief` and `added_at` belong to the oldest task that counts towards the limit. A request is a
/// post in this channel after that brief, a prompt given straight to the agent, or a message in
/// any channel that has woken the agent.
fn has_person_asked(
    cx: &Context<'_>,
    channel: &ChannelName,
    agent: &Member,
    brief: &MessageId,
    added_at: Timestamp,
) -> Result<bool> {
    let root = Conversation::root(channel);
    let post = cx.store.first_by(&root, Some(brief), &Handle::human())?;
    if post.is_some() {
        return Ok(true);
    }
    let Some(name) = &agent.session else {
        return Ok(false);
    };
    if last_direct_prompt(cx, name)?.is_some_and(|prompted_at| prompted_at > added_at) {
        return Ok(true);
    }
    let woken_by_person_at = cx.ledger_or_empty().last_asked(name)?;
    Ok(woken_by_person_at.is_some_and(|woken_at| woken_at > added_at))
}

/// When the session was last prompted directly, and not through a channel.
fn last_direct_prompt(cx: &Context<'_>, name: &SessionName) -> Result<Option<Timestamp>> {
    match cx.home.session(name)?.and_then(Session::into_agent) {
        Some(headless) => start_of_direct_turn(cx, &headless),
        None => Ok(last_typed_in_terminal(cx, name)),
    }
}

/// When a headless agent's running turn began, if that turn answers a direct question.
fn start_of_direct_turn(cx: &Context<'_>, headless: &NamedAgent) -> Result<Option<Timestamp>> {
    let Some(turns) = Turns::find(cx.home, &headless.agent.id)? else {
        return Ok(None);
    };
    // A direct question, as from `ta ask`, belongs to no channel.
    if let Ok(Activity::Answering(channel)) = turns.activity()
        && channel.is_none()
    {
        return Ok(turns.started_at());
    }
    Ok(None)
}

/// When a person last typed a prompt into the session's terminal, if it has one.
fn last_typed_in_terminal(cx: &Context<'_>, name: &SessionName) -> Option<Timestamp> {
    let runtime = runtime::new().ok()?;
    runtime.block_on(cx.parts.transport.typed_at(name))
}
