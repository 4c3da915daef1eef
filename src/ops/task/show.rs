//! One task, with its brief, its history and its cost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::view::BoardView;
use super::{availability, duty, workplace};
use crate::board::{TaskEvent, TaskStep, notes};
use crate::ops::{Context, Operation};
use crate::protocol::agent::spending::Spent;
use crate::protocol::team::task::{TaskId, TaskView};
use crate::protocol::{ChannelName, Handle};
use crate::store::tasks::Boards;
use crate::{Error, Result, work};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShowTask {
    pub channel: ChannelName,
    pub id: TaskId,
    /// Whether the reply includes the change that the task makes.
    #[serde(default)]
    pub diff: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub at: Timestamp,
    pub by: Handle,
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskDetails {
    #[serde(flatten)]
    pub task: TaskView,
    pub brief: String,
    /// Why the task last came back.
    pub setback: Option<String>,
    /// What the check, a reviewer or its holder has last said of it, in full.
    #[serde(skip)]
    pub remark: Option<String>,
    /// Its steps since it was added.
    pub history: Vec<HistoryEntry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// What it has cost on this host.
    #[serde(flatten)]
    pub spent: Spent,
}

impl Operation for ShowTask {
    type Reply = TaskDetails;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let channel = &self.channel;
        let view = BoardView::or_empty(cx.store, channel)?;
        if let Some(damage) = &view.damage {
            cx.home.report(damage);
        }
        let task = view.board.require(channel, self.id)?;
        let steps = Boards::of(cx.store)?.history(channel, self.id)?;
        let spent = spent_on(cx, channel, self.id)?;

        let repo = workplace::team_repo(cx, channel)?;
        let worktree = repo
            .as_ref()
            .and_then(|repo| workplace::ready_worktree(repo, &task));
        let mut diff = None;
        if self.diff {
            let Some(repo) = &repo else {
                let message = format!("#{channel} has no repository, so its tasks have no diff");
                return Err(Error::refused(message));
            };
            diff = Some(work::diff::of(repo, &task)?);
        }

        let first_message = duty::original_message(cx.store, channel, &task)?;
        let outlook = view.outlook(availability::ask_server(cx, &view.channel))?;
        Ok(TaskDetails {
            brief: notes::brief_in(&first_message, &task.spec).into(),
            setback: task.feedback.clone(),
            remark: standing_remark(&steps),
            history: history_entries(steps),
            diff,
            spent,
            task: TaskView {
                worktree,
                ..view.view(&outlook, task)
            },
        })
    }
}

fn spent_on(cx: &Context<'_>, channel: &ChannelName, id: TaskId) -> Result<Spent> {
    let ledger = cx.ledger_or_empty();
    let mut rows = ledger.spent_by_task(Timestamp::UNIX_EPOCH, Some((channel, id)))?;
    Ok(rows.pop().map(|(.., spent)| spent).unwrap_or_default())
}

/// The last remark on the task, unless a later step has dealt with it.
fn standing_remark(steps: &[(Timestamp, TaskStep)]) -> Option<String> {
    for (_, step) in steps.iter().rev() {
        match step.event {
            TaskEvent::Referred { .. }
            | TaskEvent::Released { .. }
            | TaskEvent::Blocked { .. }
            | TaskEvent::Held { why: Some(_), .. } => return Some(notes::text(step)),
            TaskEvent::Finished { .. }
            | TaskEvent::Landed { .. }
            | TaskEvent::Held { why: None, .. }
            | TaskEvent::Reopened { .. } => return None,
            _ => {}
        }
    }
    None
}

fn history_entries(steps: Vec<(Timestamp, TaskStep)>) -> Vec<HistoryEntry> {
    steps
        .into_iter()
        .filter(|(_, step)| !matches!(step.event, TaskEvent::Added { .. }))
        .map(|(at, step)| HistoryEntry {
            at,
            text: notes::text(&step),
            by: step.by,
        })
        .collect()
}
