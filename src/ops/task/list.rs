//! Listing tasks.

use serde::{Deserialize, Serialize};

use super::availability;
use super::view::BoardView;
use crate::Result;
use crate::board::Task;
use crate::ops::{Context, Operation};
use crate::protocol::team::task::{TaskState, TaskView};
use crate::protocol::{ChannelName, Handle};

/// Lists tasks by their ids, or ready ones in the order in which they are taken.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ListTasks {
    /// With none, in all of the caller's channels.
    pub channel: Option<ChannelName>,
    pub ready: bool,
    /// Only those that the caller holds, that are for it, or that wait for its review or reply.
    pub mine: bool,
    /// Finished ones too.
    pub all: bool,
}

/// Whether the task is one of the member's own, for [`ListTasks::mine`].
fn concerns(task: &Task, member: &Handle) -> bool {
    let is_assignee = task.spec.assignee.as_ref() == Some(member);
    let is_reviewing = task.state == TaskState::Review && task.reviewer.as_ref() == Some(member);
    let is_asked = task
        .block
        .as_ref()
        .is_some_and(|block| block.asked.contains(member));
    task.is_held_by(member) || is_assignee || is_reviewing || is_asked
}

impl ListTasks {
    fn add_tasks_of(
        &self,
        cx: &Context<'_>,
        name: &ChannelName,
        tasks: &mut Vec<TaskView>,
    ) -> Result<()> {
        let Some(view) = BoardView::of(cx.store, name)? else {
            return Ok(());
        };
        if let Some(damage) = &view.damage {
            cx.home.report(damage);
        }

        let mut me = None;
        if self.mine {
            match cx.member(&view.channel) {
                Ok(member) => me = Some(member),
                // A list of all channels leaves out those that the caller is not in.
                Err(_) if self.channel.is_none() => return Ok(()),
                Err(error) => return Err(error),
            }
        }

        let board = &view.board;
        let outlook = view.outlook(availability::ask_server(cx, &view.channel))?;
        let ids = if self.ready {
            board.ready()
        } else {
            board
                .ids(|state| self.all || !state.is_finished())
                .collect()
        };
        tasks.reserve(ids.len());
        for id in ids {
            let task = board.task(id)?;
            if me.is_none_or(|me| concerns(&task, &me.handle)) {
                tasks.push(view.view(&outlook, task));
            }
        }
        Ok(())
    }
}

impl Operation for ListTasks {
    type Reply = Vec<TaskView>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.channel.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut tasks = Vec::new();
        match &self.channel {
            Some(name) => self.add_tasks_of(cx, name, &mut tasks)?,
            None => {
                for name in cx.channels()? {
                    cx.home.or_report(self.add_tasks_of(cx, &name, &mut tasks));
                }
            }
        }
        Ok(tasks)
    }
}
