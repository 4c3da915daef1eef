use std::time::Duration;

use clap_complete::ArgValueCandidates;

use super::shared::{self, BoardArgs};
use crate::cli::invocation::Invocation;
use crate::cli::{complete, output};
use crate::error::Kind;
use crate::ops::{AwaitTasks, TaskProgress, WaitOutcome};
use crate::protocol::team::task::TaskId;
use crate::protocol::time;
use crate::{Error, Result};

/// Wait until tasks are done or cancelled
///
/// This exits 6 if only a person can move the rest. It prints the tasks that you have named, or
/// else those that are unfinished.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    /// The tasks' ids [default: all, and any that are added meanwhile]
    #[arg(value_name = "ID", add = ArgValueCandidates::new(complete::tasks))]
    ids: Vec<std::ffi::OsString>,
    /// Give up after this long, with exit 3 [default: no limit]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    timeout: Option<Duration>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let shared::BoardClient {
            channel,
            client,
            words,
        } = self.board.open(cx, self.ids)?;
        let client = client.with_timeout(self.timeout);
        let wait = AwaitTasks {
            channel,
            ids: words
                .iter()
                .map(shared::parse_word)
                .collect::<Result<_>>()?,
            review: false,
            timeout: None,
        };

        // The first call does not wait, so that a finished board gets no hint and no spinner.
        let mut progress = client.await_tasks(&wait, Some(Duration::ZERO))?;
        if progress.outcome == WaitOutcome::Pending {
            if let Err(cause) = client.require_delivery() {
                output::hint(&format!(
                    "no task is handed out, since {}",
                    cause.one_line()
                ));
            }
            cx.out.exit_with_reader();
            let _spinner = output::spinner("waiting for tasks");
            progress = client.await_tasks(&wait, self.timeout)?;
        }

        for task in &progress.tasks {
            shared::print_state(&mut cx.out, task)?;
        }
        require_finished(&progress)
    }
}

fn require_finished(progress: &TaskProgress) -> Result<()> {
    let unfinished: Vec<TaskId> = progress
        .tasks
        .iter()
        .filter(|task| !task.state.is_finished())
        .map(|task| task.id)
        .collect();
    let ids = TaskId::list(&unfinished);

    match progress.outcome {
        WaitOutcome::Finished => Ok(()),
        WaitOutcome::Stuck => {
            let error = Error::new(Kind::NoAnswer, format!("only a person can move {ids}"));
            Err(error.hint("see what is needed: desk channels inbox"))
        }
        WaitOutcome::Pending => {
            let problem = format!("timed out, with {ids} unfinished");
            Err(Error::new(Kind::TimedOut, problem))
        }
    }
}
