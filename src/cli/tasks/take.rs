use clap_complete::ArgValueCandidates;

use super::shared::BoardArgs;
use crate::Result;
use crate::cli::complete;
use crate::cli::invocation::Invocation;
use crate::protocol::team::task::TaskCommand;
use crate::protocol::text;

/// Claim a task, and print its id
///
/// In a team, a tab and the worktree to work in follow the id. Of several who ask at once, one wins. This exits 5 if the task is held or not ready, or if none
/// is ready. A member works on one task at a time, and first gets one that has come back to it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    /// The task's id [default: the first that is ready]
    #[arg(add = ArgValueCandidates::new(complete::tasks))]
    id: Option<std::ffi::OsString>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.id)?;
        let task = board.change(TaskCommand::Take { id: board.id()? })?;
        let line = match &task.worktree {
            Some(dir) => format!("{}\t{}", task.id, text::inert_line(&dir.to_string_lossy())),
            None => task.id.to_string(),
        };
        cx.out.answer(&task, line)
    }
}
