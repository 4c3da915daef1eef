use super::shared::{self, BoardArgs, TaskIdArg};
use crate::Result;
use crate::cli::args;
use crate::cli::invocation::Invocation;
use crate::protocol::team::task::TaskCommand;

/// Approve a finished task, or send it back
///
/// Its reviewer may do this, and so may any person. A rejection costs an attempt.
#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("verdict").args(["approve", "reject"]).required(true))]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    task: TaskIdArg,
    /// The task is then done
    #[arg(long)]
    approve: bool,
    /// Send it back to its holder, with the reason
    #[arg(long, value_name = "WHY", num_args = 1.., value_parser = args::text::<String>)]
    reject: Vec<String>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.task.id)?;
        let id = board.required_id()?;
        let command = if self.approve {
            TaskCommand::Approve { id, since: None }
        } else {
            TaskCommand::Reject {
                id,
                why: self.reject.join(" ").parse()?,
                since: None,
            }
        };
        let task = board.change(command)?;
        shared::print_state(&mut cx.out, &task)
    }
}
