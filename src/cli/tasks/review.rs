use std::ffi::OsString;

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
    pub fn run(mut self, cx: &mut Invocation) -> Result<()> {
        let words = if self.board.has_words() {
            self.task.id.into_iter().collect()
        } else {
            take_trailing_task(cx, &mut self.reject)?
        };
        let board = self.board.open(cx, words)?;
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

/// In `--reject WHY ops t1`, clap takes all the words for the reason. This takes the task's id off
/// their end, and its channel too if that is there.
fn take_trailing_task(cx: &Invocation, reason: &mut Vec<String>) -> Result<Vec<OsString>> {
    let count = match reason.as_slice() {
        [_, .., channel, _] if is_channel(cx, channel)? => 2,
        [_, .., _] => 1,
        _ => 0,
    };
    let words = reason.split_off(reason.len() - count);
    Ok(words.into_iter().map(Into::into).collect())
}

fn is_channel(cx: &Invocation, word: &str) -> Result<bool> {
    match word.parse() {
        Ok(name) => shared::channel_exists(&cx.client()?, &name),
        Err(_) => Ok(false),
    }
}
