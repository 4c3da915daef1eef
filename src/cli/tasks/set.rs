use clap_complete::ArgValueCandidates;

use super::shared::{self, BoardArgs, TaskIdArg};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::{args, complete};
use crate::protocol::team::task::{Assignee, Move, TaskChanges, TaskCommand, TaskId};

/// Release, cancel, reopen or change a task
///
/// Its author, the lead and any person may do this. Its holder may release it.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    task: TaskIdArg,
    /// End its claim, so that it is open again
    #[arg(long)]
    release: bool,
    /// It is no longer wanted. The tasks that come after it go to their authors
    #[arg(long)]
    cancel: bool,
    /// Open a blocked, done or cancelled task again
    #[arg(long)]
    reopen: bool,
    /// Only this member may take it, or anyone. Another holder's claim ends
    #[arg(long = "for", value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    assignee: Option<Assignee>,
    /// A task with a higher number is taken first
    #[arg(long, value_name = "N", value_parser = args::text::<i32>)]
    priority: Option<i32>,
    /// All the tasks that it now comes after, or none
    #[arg(long, value_name = "ID", value_delimiter = ',', add = ArgValueCandidates::new(complete::tasks))]
    after: Option<Vec<String>>,
    /// It needs no change to any file, so it is done without landing
    #[arg(long)]
    no_code: bool,
    /// Undo --no-code
    #[arg(long, conflicts_with = "no_code")]
    code: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let movement = Move::from_flags([
            (Move::Release, self.release),
            (Move::Cancel, self.cancel),
            (Move::Reopen, self.reopen),
        ])?;
        let no_code = if self.code {
            Some(false)
        } else {
            self.no_code.then_some(true)
        };
        let changes = TaskChanges {
            assignee: self.assignee,
            priority: self.priority,
            after: self.after.as_deref().map(parse_ids).transpose()?,
            no_code,
        };

        let board = self.board.open(cx, self.task.id)?;
        let task = board.change(TaskCommand::Set {
            id: board.required_id()?,
            movement,
            changes,
        })?;
        shared::print_state(&mut cx.out, &task)
    }
}

/// Parses the values of `--after`, where `none` or an empty value stands for no task.
fn parse_ids(words: &[String]) -> Result<Vec<TaskId>> {
    words
        .iter()
        .filter(|word| !matches!(word.as_str(), "none" | ""))
        .map(|word| word.parse())
        .collect()
}
