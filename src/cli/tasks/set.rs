use std::ffi::OsString;
use std::path::PathBuf;

use clap_complete::ArgValueCandidates;

use super::shared::{self, BoardArgs};
use crate::cli::input::{Text, TextFlags};
use crate::cli::invocation::Invocation;
use crate::cli::{args, complete};
use crate::protocol::team::task::{
    Assignee, Move, Reviewer, Rewording, TaskChanges, TaskCommand, TaskId, TaskRef, TaskUpdate,
};
use crate::protocol::{ChannelName, Line};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  desk tasks add ops \"Store the orders\" && desk tasks add ops \"List them\"
  desk tasks set ops t1 t2 --priority 5
  desk tasks set ops t1 --brief \"Use SQLite after all.\"";

/// Release, cancel, reopen or change tasks
///
/// A task's author, the lead and any person may do this. Its holder may release it. The tasks are
/// changed in turn, until one is refused.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    /// The tasks' ids, such as t1. With --reopen, a reason may follow
    #[arg(value_name = "ID | REASON", add = ArgValueCandidates::new(complete::tasks))]
    words: Vec<OsString>,
    /// End its claim, so that it is open again
    #[arg(long)]
    release: bool,
    /// It is no longer wanted. The tasks that come after it go to their authors
    #[arg(long)]
    cancel: bool,
    /// Open a blocked, done or cancelled task again. Its next holder is told the reason
    #[arg(long, value_name = "REASON", num_args = 0..=1, require_equals = true)]
    reopen: Option<Vec<OsString>>,
    /// Its new title
    #[arg(long, value_name = "TEXT", value_parser = args::text::<Line>)]
    title: Option<Line>,
    /// Its whole new brief. Its holder is told at once
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    brief: Vec<OsString>,
    /// Read the new brief from a file; - is stdin
    #[arg(short = 'F', long, value_name = "PATH", conflicts_with = "brief", value_parser = args::path(), value_hint = clap::ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// It is done only once this member approves, or none
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    review: Option<Reviewer>,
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
            (Move::Reopen, self.reopen.is_some()),
        ])?;
        let no_code = if self.code {
            Some(false)
        } else {
            self.no_code.then_some(true)
        };

        let mut board = self.board.open(cx, self.words)?;
        let ids = board.take_ids()?;
        let mut reason = std::mem::take(&mut board.words);
        if self.reopen.is_none()
            && let Some(word) = reason.first()
        {
            let word = word.to_string_lossy();
            return Err(
                Error::usage(format!("\"{word}\" is not a task's id: ids look like t1"))
                    .hint("only --reopen takes a reason"),
            );
        }
        reason.extend(self.reopen.into_iter().flatten());

        let after = self.after.map(|words| parse_ids(&words, &board.channel));
        let brief = TextFlags::new(self.brief, self.file);
        let update = TaskUpdate {
            movement,
            why: Text::new(reason, TextFlags::default())?.optional_body()?,
            changes: TaskChanges {
                assignee: self.assignee,
                priority: self.priority,
                after: after.transpose()?,
                no_code,
                review: self.review,
            },
            rewording: Rewording {
                title: self.title,
                brief: Text::new(Vec::new(), brief)?.optional_body()?,
            },
        };
        for id in ids {
            let update = update.clone();
            let task = board.change(TaskCommand::Set { id, update })?;
            shared::print_state(&mut cx.out, &task)?;
        }
        Ok(())
    }
}

/// Parses the values of `--after`, where `none` or an empty value stands for no task.
fn parse_ids(words: &[String], channel: &ChannelName) -> Result<Vec<TaskId>> {
    words
        .iter()
        .filter(|word| !matches!(word.as_str(), "none" | ""))
        .map(|word| word.parse::<TaskRef>()?.id_in(channel))
        .collect()
}
