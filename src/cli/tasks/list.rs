use clap_complete::ArgValueCandidates;

use super::graph;
use crate::Result;
use crate::cli::args::{ListLimit, Speaker};
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::cli::output::{Mode, cell, colour};
use crate::cli::project;
use crate::ops::ListTasks;
use crate::protocol::ChannelName;
use crate::protocol::team::task::{TaskState, TaskView};

/// List unfinished tasks, each with what moves it next
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only in this channel [default: that of this repository's team, else all of yours]
    #[arg(add = ArgValueCandidates::new(complete::channels))]
    channel: Option<ChannelName>,
    #[command(flatten)]
    speaker: Speaker,
    /// Only those that can be taken now, in that order
    #[arg(long, conflicts_with = "all")]
    ready: bool,
    /// Only those that you hold, that are for you, or that wait for your review or reply
    #[arg(long)]
    mine: bool,
    /// Done and cancelled ones too
    #[arg(long, short)]
    all: bool,
    /// Draw each task under the one that it comes after
    #[arg(long)]
    graph: bool,
    #[command(flatten)]
    limit: ListLimit,
}

/// The 256-colour code of a task's id.
fn id_colour(task: &TaskView) -> Option<u8> {
    match task.state {
        TaskState::Working => Some(colour::GREEN),
        TaskState::Blocked => Some(colour::RED),
        TaskState::Review => Some(colour::ORANGE),
        TaskState::Landing => Some(colour::BLUE),
        TaskState::Open | TaskState::Done | TaskState::Cancelled => None,
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let channel = project::channel_or_team_here(cx, self.channel)?;
        let shows_channels = channel.is_none();
        let tasks = cx.client_as(self.speaker)?.call(ListTasks {
            channel,
            ready: self.ready,
            mine: self.mine,
            all: self.all,
        })?;
        let tasks = self.limit.first(tasks);
        if tasks.is_empty() {
            cx.out.hint_if_terminal("no task is left to list; add one with desk tasks add, or see finished ones with --all");
        }

        if self.graph && cx.out.mode != Mode::Json {
            for board in tasks.chunk_by(|task, next| task.channel == next.channel) {
                graph::draw(&mut cx.out, board)?;
            }
            return Ok(());
        }

        let headings = ["TASK", "STATE", "HOLDER", "TITLE", "NEXT"];
        cx.out.coloured_list(&tasks, headings, id_colour, |task| {
            let name = if shows_channels {
                format!("{}/{}", task.channel, task.id)
            } else {
                task.id.to_string()
            };
            [
                name,
                task.state.to_string(),
                cell(task.holder.as_ref()),
                task.title.clone(),
                cell(task.next.as_ref()),
            ]
        })
    }
}
