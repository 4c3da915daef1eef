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

fn is_of(task: &Task, me: &Handle) -> bool {
    let is_me = |member: &Option<Handle>| member.as_ref() == Some(me);
    task.is_held_by(me)
        || is_me(&task.spec.assignee)
        || (task.state == TaskState::Review && is_me(&task.reviewer))
        || task
            .block
            .as_ref()
            .is_some_and(|block| block.asked.contains(me))
}

impl ListTasks {
    fn of_channel(
        &self,
        cx: &Context<'_>,
        name: &ChannelName,
        views: &mut Vec<TaskView>,
    ) -> Result<()> {
        let Some(reading) = BoardView::of(cx.store, name)? else {
            return Ok(());
        };
        reading
            .damage
            .iter()
            .for_each(|damage| cx.home.report(damage));
        let me = match self.mine.then(|| cx.member(&reading.channel)).transpose() {
            Err(_) if self.channel.is_none() => return Ok(()),
            me => me?,
        };
        let board = &reading.board;
        let outlook = reading.outlook(availability::of(cx, &reading.channel))?;
        let ids = if self.ready {
            board.ready()
        } else {
            board
                .ids(|state| self.all || !state.is_finished())
                .collect()
        };
        views.reserve(ids.len());
        for id in ids {
            let task = board.task(id)?;
            if me.is_none_or(|me| is_of(&task, &me.handle)) {
                views.push(reading.view(&outlook, task));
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
        let mut views = Vec::new();
        match &self.channel {
            Some(name) => self.of_channel(cx, name, &mut views)?,
            None => {
                for name in cx.channels()? {
                    cx.home.or_report(self.of_channel(cx, &name, &mut views));
                }
            }
        }
        Ok(views)
    }
}
