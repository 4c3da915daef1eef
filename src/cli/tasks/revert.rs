use std::ffi::OsString;

use super::shared::{self, BoardArgs, TaskIdArg};
use crate::Result;
use crate::cli::input::{Text, TextFlags};
use crate::cli::invocation::Invocation;
use crate::protocol::team::task::TaskCommand;

/// Undo a task that has landed, and print the id of the task that does so
///
/// The reversal is checked and landed like any other work. If it conflicts or fails the check, it
/// goes to an idle member.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    task: TaskIdArg,
    /// The reason, for the commit's message; words are joined by spaces
    why: Vec<OsString>,
    #[command(flatten)]
    text: TextFlags,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self
            .board
            .open(cx, self.task.id.into_iter().chain(self.why))?;
        let Some((id, words)) = board.words.split_first() else {
            return Err(shared::missing_argument("task's id"));
        };
        let id = shared::parse_word(id)?;
        let why = Text::new(words.to_vec(), self.text)?.optional_body()?;
        let task = board.change(TaskCommand::Revert { id, why })?;
        cx.out.result(&task, task.id)
    }
}
