use clap_complete::ArgValueCandidates;

use super::shared::OnBoard;
use crate::Result;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::protocol::team::task::TaskCommand;
use crate::protocol::text;

/// Claim a task, and print its id
///
/// In a team with a repository, a tab and the worktree to work in follow the id. Of several who ask at once, one wins. This exits 5 if the task is held or not ready, or if none
/// is ready. A member works on one task at a time, and first gets one that has come back to it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    /// The task's id [default: the first that is ready]
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    id: Option<std::ffi::OsString>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.id)?;
        let task = board.order(TaskCommand::Take { id: board.id()? })?;
        let place = task
            .worktree
            .as_ref()
            .map(|dir| format!("\t{}", text::inert_line(&dir.to_string_lossy())));
        cx.out.result(
            &task,
            format_args!("{}{}", task.id, place.unwrap_or_default()),
        )
    }
}
