use clap_complete::ArgValueCandidates;

use super::shared::OnBoard;
use crate::Result;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::protocol::task::{Order, TaskId};

/// Claim a task, and print its id
///
/// Of several who ask at once, one wins. This exits 5 if the task is held or not ready, or if none
/// is ready. A member works on one task at a time, and first gets one that has come back to it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    /// The task's id [default: the first that is ready]
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    id: Option<TaskId>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let task = self.board.order(cx, Order::Take { id: self.id })?;
        cx.out.result(&task, task.id)
    }
}
