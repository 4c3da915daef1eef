use super::shared::{self, BoardArgs, HeldTaskArgs};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::protocol::team::task::TaskCommand;

/// Put the task that you hold aside, with a question
///
/// The members that it mentions are asked, or else the task's author. Their reply in the task's
/// thread resumes it. Meanwhile you may work on another.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    question: HeldTaskArgs,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let (board, held, question) = self.question.read(cx, self.board)?;
        let question = question.body()?;
        let task = board.change(TaskCommand::Block { held, question })?;
        shared::print_state(&mut cx.out, &task)
    }
}
