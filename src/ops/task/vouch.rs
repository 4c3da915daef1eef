//! Records in the ledger what a member's command does to a task of a team.
//!
//! Only these records can land, approve or finish such a task. See `work/team_tasks.rs`.

use super::availability;
use crate::board::Task;
use crate::error::Kind;
use crate::ops::{Context, Scope};
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskCommand, TaskState};
use crate::protocol::{ChannelName, Member};
use crate::store::ledger::{TaskSeed, TeamTask};
use crate::work::team_tasks::{hand_in_of, new_hand_in, new_record, record_of};
use crate::{Error, Result};

/// A command that the board has accepted, and has yet to write.
pub(super) struct AcceptedCommand<'a> {
    pub channel: &'a ChannelName,
    pub by: &'a Member,
    pub command: &'a TaskCommand,
    /// The task as the command leaves it.
    pub task: &'a Task,
    /// The commit that a `revert` is to reverse.
    pub reverted: Option<&'a Oid>,
}

impl AcceptedCommand<'_> {
    pub fn record(&self, cx: &Context<'_>) -> Result<()> {
        let ledger = cx.ledger()?;
        let task = self.task;
        let old = record_of(&ledger, self.channel, task)?;
        // A `revert` that is asked for again returns the first one's task, and changes nothing.
        if self.reverted.is_some() && (old.is_some() || task.state != TaskState::Landing) {
            return Ok(());
        }
        let mut record = old.clone().unwrap_or_else(|| new_record(task));
        if old.as_ref().is_some_and(|old| old.hand_in.is_some()) {
            self.refuse_while_publishing(cx)?;
        }
        if task.state == TaskState::Done {
            self.require_right_to_finish(&record)?;
        }
        if task.state.is_finished() {
            let finished = ledger.finish_team_task(self.channel, task.id);
            return finished.and_then(|()| ledger.sync()).map_err(unrecorded);
        }

        self.update(cx, &mut record);
        if Some(&record) == old.as_ref() {
            return Ok(());
        }
        let saved = ledger.save_team_task(self.channel, &record);
        // The server gives such a task its record when it hands the task out.
        if old.is_none() && record.hand_in.is_none() {
            return Ok(());
        }
        saved.and_then(|()| ledger.sync()).map_err(unrecorded)
    }

    fn update(&self, cx: &Context<'_>, record: &mut TeamTask) {
        let me = &self.by.handle;
        match self.command {
            TaskCommand::Add { .. } if matches!(cx.scope, Scope::Token(_)) => {
                record.requester.get_or_insert(me.clone());
            }
            TaskCommand::Set { update, .. } => {
                record.no_code = update.changes.no_code.unwrap_or(record.no_code);
                if let Some(reviewer) = &update.changes.review
                    && (record.review.is_none() || !self.by.is_agent())
                {
                    record.review.clone_from(&reviewer.0);
                }
            }
            TaskCommand::Done { .. } if self.task.state == TaskState::Landing => {
                record.hand_in = new_hand_in(self.task);
                if let Some(hand_in) = &mut record.hand_in {
                    let named = record.review.clone().filter(|reviewer| reviewer != me);
                    hand_in.reviewer = hand_in.reviewer.take().or(named);
                    hand_in.has_persons_approval = me.is_human();
                }
            }
            TaskCommand::Revert { .. } => {
                record.seed = self.reverted.cloned().map(TaskSeed::Revert);
                record.hand_in = new_hand_in(self.task);
                if let Some(hand_in) = &mut record.hand_in {
                    hand_in.holder = me.clone();
                    hand_in.has_persons_approval = me.is_human();
                }
                if matches!(cx.scope, Scope::Token(_)) {
                    record.requester = Some(me.clone());
                }
            }
            TaskCommand::Approve { .. } if hand_in_of(record, self.task).is_some() => {
                let is_person = !self.by.is_agent();
                if let Some(hand_in) = &mut record.hand_in {
                    hand_in.has_persons_approval |= is_person;
                    hand_in
                        .reviewer
                        .take_if(|reviewer| is_person || reviewer == me);
                }
            }
            _ => {}
        }
    }

    /// A command finishes only a task with no code, and only past its reviewer.
    fn require_right_to_finish(&self, record: &TeamTask) -> Result<()> {
        let is_reviewed = match &record.review {
            Some(reviewer) => *reviewer == self.by.handle || !self.by.is_agent(),
            None => true,
        };
        if record.no_code && is_reviewed {
            return Ok(());
        }
        let id = self.task.id;
        let problem = format!("the board's log has a change to {id} that desk has not written");
        let hint = format!(
            "its author can set it right: desk tasks set {} {id} --code",
            self.channel
        );
        Err(Error::new(Kind::Conflict, problem).hint(hint))
    }

    /// Git may be moving the target, so it is too late to take the task out of the queue.
    fn refuse_while_publishing(&self, cx: &Context<'_>) -> Result<()> {
        let Some(team) = cx.home.team(self.channel)? else {
            return Ok(());
        };
        let id = self.task.id;
        let queue = cx
            .ledger()?
            .landing_queue(self.channel, &team.file.target)?;
        let is_under_way = team.up_since.is_some()
            && availability::without_server(cx.home).is_served
            && queue.is_publishing(id.into());
        if is_under_way && self.task.state != TaskState::Landing {
            let problem = format!("{id} is landing just now, so nothing was changed");
            return Err(Error::new(Kind::Conflict, problem));
        }
        Ok(())
    }
}

fn unrecorded(error: Error) -> Error {
    let problem = format!(
        "a team's task needs a record in desk's ledger: {}",
        error.message
    );
    Error::failed(problem)
        .hint("run this command where it may write desk's home, outside any sandbox")
}
