use std::ffi::OsString;

use clap_complete::ArgValueCandidates;

use super::shared::{self, BoardArgs};
use crate::Result;
use crate::cli::complete;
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
    /// The task's id, and then why, for the commit's message
    #[arg(value_name = "ID [WHY]", add = ArgValueCandidates::new(complete::tasks))]
    words: Vec<OsString>,
    #[command(flatten)]
    why: TextFlags,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.words)?;
        let Some((id, words)) = board.words.split_first() else {
            return Err(shared::missing_argument("task's id"));
        };
        let id = shared::parse_word(id)?;
        let why = Text::new(words.to_vec(), self.why)?.optional_body()?;
        let task = board.change(TaskCommand::Revert { id, why })?;
        cx.out.result(&task, task.id)
    }
}
