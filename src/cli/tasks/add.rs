use std::path::PathBuf;

use clap_complete::ArgValueCandidates;

use super::shared::{self, OnBoard};
use crate::cli::input::Text;
use crate::cli::invocation::Invocation;
use crate::cli::{args, complete};
use crate::protocol::team::task::{ProjectPath, TaskCommand, TaskId, TaskSpec};
use crate::protocol::{Body, Handle, Line};
use crate::{Error, Result};

/// Add a task, and print its id
///
/// Once the tasks before it are done, a running server hands it to an idle member. People and
/// scripts use take.
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    /// One line; words are joined by spaces
    title: Vec<std::ffi::OsString>,
    /// Say more of what is to be done, in markdown
    #[arg(long, value_name = "TEXT", value_parser = args::text::<Body>)]
    brief: Option<Body>,
    /// Read the brief from a file; - is stdin
    #[arg(long, value_name = "BRIEF", conflicts_with = "brief")]
    file: Option<PathBuf>,
    /// Start it only once these tasks are done, as in t1,t2
    #[arg(long, value_name = "ID", value_delimiter = ',', add = ArgValueCandidates::new(complete::tasks))]
    after: Vec<TaskId>,
    /// Only this member may take it
    #[arg(long = "for", value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    assignee: Option<Handle>,
    /// A task with a higher number is taken first
    #[arg(long, value_name = "N", default_value_t, value_parser = args::text::<i32>)]
    priority: i32,
    /// A folder or file that it changes, from the project's root. Tasks whose paths overlap do not run together
    #[arg(long, value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
    paths: Vec<ProjectPath>,
    /// It is to change no files
    #[arg(long)]
    no_code: bool,
    /// It is done only once this member approves
    #[arg(long, value_name = "MEMBER", add = ArgValueCandidates::new(complete::members))]
    review: Option<Handle>,
    /// Add it only once under this key: a retry prints the first id, and a different title exits 5
    #[arg(long, value_parser = args::text::<Line>)]
    key: Option<Line>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let Self {
            board,
            title,
            brief,
            file,
            after,
            assignee,
            priority,
            paths,
            no_code,
            review,
            key,
        } = self;
        let board = board.open(cx, title)?;
        let title = board
            .words
            .iter()
            .map(shared::parsed)
            .collect::<Result<Vec<String>>>()?;
        if title.is_empty() {
            return Err(shared::missing("title"));
        } else if let Some(id) = title
            .iter()
            .find(|word| !after.is_empty() && word.parse::<TaskId>().is_ok())
        {
            return Err(Error::usage(format!("{id} would be a word of the title"))
                .hint("join ids with commas, as in --after t1,t2, or put the title in quotes"));
        }
        let read = file
            .map(|path| Text::new(Vec::new(), Some(path))?.body())
            .transpose()?;
        let title = title.join(" ").parse()?;
        let spec = TaskSpec {
            title,
            after,
            assignee,
            priority,
            paths,
            no_code,
            review,
            key,
        };
        let task = board.order(TaskCommand::Add {
            spec,
            brief: brief.or(read),
        })?;
        cx.out.result(&task, task.id)
    }
}
