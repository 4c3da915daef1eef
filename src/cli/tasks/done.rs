use std::time::{Duration, Instant};

use super::shared::{self, BoardArgs, BoardClient, HeldTaskArgs};
use crate::cli::invocation::Invocation;
use crate::cli::output;
use crate::error::Kind;
use crate::ops::{AwaitTasks, ShowTask, TaskProgress, WaitOutcome};
use crate::protocol::team::task::{TaskCommand, TaskId, TaskState};
use crate::protocol::{text, time};
use crate::{Error, Result};

/// How often a long wait checks whether the task has a new next step to report.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// Finish the task that you hold, with a summary
///
/// The tasks that come after it are given the summary. If it has a reviewer, it is done once that
/// member approves. In a team, it is done once it has landed, and the summary is its commit's
/// message: a subject line, and then a body. A task that has come back keeps its summary unless you
/// give another. This exits 5 if you no longer hold it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    summary: HeldTaskArgs,
    /// Wait for the review and the landing: exit 0 once it is done, and 6 if it comes back
    #[arg(long)]
    wait: bool,
    /// Give up waiting after this long, with exit 3 [default: no limit]
    #[arg(long, requires = "wait", value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (mut board, held, summary) = self.summary.read(cx, self.board)?;
        let summary = summary.body_if_any()?;
        board.client = board.client.with_timeout(self.timeout);
        let task = board.change(TaskCommand::Done { held, summary })?;
        if !self.wait || task.state == TaskState::Done {
            return shared::print_state(&mut cx.out, &task);
        }
        if task.state == TaskState::Landing && !board.client.is_served() {
            output::hint("no server is running, so nothing lands; start one: desk up");
        }

        cx.out.exit_with_reader();
        let id = task.id;
        let progress = await_task(&board, id, self.timeout)?;
        for task in &progress.tasks {
            shared::print_state(&mut cx.out, task)?;
        }
        match progress.outcome {
            WaitOutcome::Finished => Ok(()),
            WaitOutcome::Pending => {
                let problem = format!("timed out, with {id} not done yet");
                Err(Error::new(Kind::TimedOut, problem))
            }
            WaitOutcome::Stuck => {
                let problem = format!("{id} is not done. {}", last_setback(&board, id)?);
                Err(Error::new(Kind::NoAnswer, problem.trim_end()))
            }
        }
    }
}

/// Waits for the task's review and landing. During a long wait it prints the task's next step
/// whenever that changes, because the task may be waiting for the caller to act.
fn await_task(board: &BoardClient, id: TaskId, timeout: Option<Duration>) -> Result<TaskProgress> {
    let wait = AwaitTasks {
        channel: board.channel.clone(),
        ids: vec![id],
        review: true,
        timeout: None,
    };
    let started = Instant::now();
    let mut reported_step = None;
    loop {
        let time_left = match timeout {
            Some(limit) => limit.saturating_sub(started.elapsed()),
            None => Duration::MAX,
        };
        let is_last_wait = time_left <= REPORT_INTERVAL;
        let interval = time_left.min(REPORT_INTERVAL);
        let progress = board.client.await_tasks(&wait, Some(interval))?;
        if progress.outcome != WaitOutcome::Pending || is_last_wait {
            return Ok(progress);
        }

        let next_step = progress.tasks.into_iter().find_map(|task| task.next);
        if next_step != reported_step
            && let Some(step) = &next_step
        {
            output::progress(format_args!("{id}: {}\n", text::inert_line(step)));
        }
        reported_step = next_step;
    }
}

/// Says why the task last came back to its holder. The text is empty if it never has.
fn last_setback(board: &BoardClient, id: TaskId) -> Result<String> {
    let details = board.client.call(ShowTask {
        channel: board.channel.clone(),
        id,
        diff: false,
    })?;
    Ok(details.setback.unwrap_or_default())
}
