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
    /// With the change that it makes.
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
    /// Why it has last come back.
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

/// `None` for a step that leaves the remark before it standing.
fn remark(step: &TaskStep) -> Option<Option<String>> {
    match step.deed {
        TaskEvent::Referred { .. }
        | TaskEvent::Released { .. }
        | TaskEvent::Blocked { .. }
        | TaskEvent::Held { why: Some(_) } => Some(Some(notes::text(step))),
        TaskEvent::Finished { .. }
        | TaskEvent::Landed { .. }
        | TaskEvent::Held { why: None }
        | TaskEvent::Reopened { .. } => Some(None),
        _ => None,
    }
}

impl Operation for ShowTask {
    type Reply = TaskDetails;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (Self { channel, id, diff }, reading) =
            (&self, BoardView::or_empty(cx.store, &self.channel)?);
        reading
            .damage
            .iter()
            .for_each(|damage| cx.home.report(damage));
        let task = reading.board.require(channel, *id)?;
        let steps = Boards::of(cx.store)?.history(channel, *id)?;
        let remark = steps
            .iter()
            .rev()
            .find_map(|(_, step)| remark(step))
            .flatten();
        let steps = steps
            .into_iter()
            .filter(|(_, step)| !matches!(step.deed, TaskEvent::Added { .. }));
        let history = steps.map(|(at, step)| HistoryEntry {
            at,
            text: notes::text(&step),
            by: step.by,
        });
        let ledger = cx.ledger_or_empty();
        let spent = ledger
            .spent_by_task(Timestamp::UNIX_EPOCH, Some((channel, *id)))?
            .pop();
        let site = workplace::site(cx, channel)?;
        let no_team = || {
            Error::refused(format!(
                "#{channel} has no repository, so its tasks have no diff"
            ))
        };
        let worktree = site.as_ref().and_then(|site| workplace::of(site, &task));
        Ok(TaskDetails {
            diff: diff
                .then(|| work::diff::of(&site.ok_or_else(no_team)?, &task))
                .transpose()?,
            brief: notes::brief_in(&duty::as_added(cx.store, channel, &task)?, &task.spec).into(),
            history: history.collect(),
            remark,
            setback: task.setback.clone(),
            spent: spent.map(|(.., spent)| spent).unwrap_or_default(),
            task: TaskView {
                worktree,
                ..reading.view(
                    &reading.outlook(availability::of(cx, &reading.channel))?,
                    task,
                )
            },
        })
    }
}
