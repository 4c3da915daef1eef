use std::time::{Duration, Instant};

use super::shared::{self, OnBoard, Statement};
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::client::Client;
use crate::error::Kind;
use crate::ops::{AwaitTasks, ShowTask, TaskProgress, WaitOutcome};
use crate::protocol::team::task::{TaskCommand, TaskState};
use crate::protocol::{text, time};
use crate::{Error, Result};

const QUIET: Duration = Duration::from_secs(5);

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
    /// Give up waiting after this long, with exit 3 [default: no limit]
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

/// Waits for the task, and during a long wait prints its next step, which may be the caller's own.
fn await_telling(
    client: &Client,
    wait: &AwaitTasks,
    timeout: Option<Duration>,
) -> Result<TaskProgress> {
    let started = Instant::now();
    let mut told = None;
    loop {
        let left = timeout.map(|timeout| timeout.saturating_sub(started.elapsed()));
        let patience = left.unwrap_or(QUIET).min(QUIET);
        let progress = client.await_tasks(wait, Some(patience), || true)?;
        if progress.outcome != WaitOutcome::Pending || left == Some(patience) {
            return Ok(progress);
        }
        let now = progress
            .tasks
            .into_iter()
            .find_map(|task| Some((task.id, task.next?)));
        if let Some((id, next)) = now.as_ref().filter(|_| now != told) {
            output::progress(format_args!("{id}: {}\n", text::inert_line(next)));
        }
        told = now;
    }
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (board, held, summary) = self.summary.read(cx, self.board)?;
        let task = board.order(TaskCommand::Done { held, summary })?;
        if !self.wait || task.state == TaskState::Done {
            return shared::announce(&mut cx.out, &task);
        }
        let channel = board.channel;
        let id = task.id;
        let wait = AwaitTasks {
            channel: channel.clone(),
            ids: vec![id],
            review: true,
            patience: None,
        };
        if task.state == TaskState::Landing && !board.client.is_served() {
            output::hint("no server is running, so nothing lands; start one: desk up");
        }
        let progress = await_telling(&board.client, &wait, self.timeout)?;
        progress
            .tasks
            .iter()
            .try_for_each(|task| shared::announce(&mut cx.out, task))?;
        match progress.outcome {
            WaitOutcome::Finished => Ok(()),
            WaitOutcome::Pending => Err(Error::new(
                Kind::TimedOut,
                format!("timed out, with {id} not done yet"),
            )),
            WaitOutcome::Stuck => {
                let why = board
                    .client
                    .call(ShowTask {
                        channel,
                        id,
                        diff: false,
                    })?
                    .setback;
                Err(Error::new(
                    Kind::NoAnswer,
                    format!("{id} is not done. {}", why.unwrap_or_default()).trim_end(),
                ))
            }
        }
    }
}
