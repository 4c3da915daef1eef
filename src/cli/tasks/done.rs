use super::shared::{self, OnBoard, Statement};
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::error::Kind;
use crate::ops::{AwaitTasks, ShowTask, WaitOutcome};
use crate::protocol::task::{Order, TaskState};
use crate::{Error, Result};

/// Finish the task that you hold, with a summary
///
/// The tasks that come after it are given the summary. If it has a reviewer, it is done once that
/// member approves. In a team with a repository, it is done once it has landed. This exits 5 if you no longer hold it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    #[command(flatten)]
    summary: Statement,
    /// Wait for the review and the landing: exit 0 once it is done, and 6 if it comes back
    #[arg(long)]
    wait: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (board, held, summary) = self.summary.read(cx, self.board)?;
        let task = board.order(Order::Done { held, summary })?;
        if !self.wait || task.state == TaskState::Done {
            return shared::announce(&mut cx.out, &task);
        }
        let (channel, id) = (board.channel, task.id);
        let wait =
            AwaitTasks { channel: channel.clone(), ids: vec![id], review: true, patience: None };
        if task.state == TaskState::Landing && !board.client.is_served() {
            output::hint("no server is running, so nothing lands; start one: desk up");
        }
        let progress = board.client.await_tasks(&wait, None, || true)?;
        progress.tasks.iter().try_for_each(|task| shared::announce(&mut cx.out, task))?;
        match progress.outcome {
            WaitOutcome::Finished => Ok(()),
            _ => {
                let why = board.client.call(ShowTask { channel, id, diff: false })?.setback;
                Err(Error::new(
                    Kind::NoAnswer,
                    format!("{id} is not done. {}", why.unwrap_or_default()).trim_end(),
                ))
            }
        }
    }
}
