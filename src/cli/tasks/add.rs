use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::Arg;
use clap_complete::ArgValueCandidates;

use super::shared::{self, BoardArgs, BoardClient};
use crate::cli::input::{self, Text, TextFlags};
use crate::cli::invocation::Invocation;
use crate::cli::{args, complete, output};
use crate::ops::{AddTaskWithFiles, plan};
use crate::protocol::team::task::{ProjectPath, TaskCommand, TaskRef, TaskSpec};
use crate::protocol::{Body, Handle, Line};
use crate::{Error, Result};

const EXAMPLES: &str = "\
Examples:
  desk tasks add ops \"Write the schema\" -m \"One table for orders, and one for items.\"
  desk tasks add ops \"Write the API\" --after t1
  desk tasks add ops \"Update the dependencies\" --unless-open updates";

/// Add a task, and print its id
///
/// Once the tasks before it are done, a running server hands it to an idle member. People and
/// scripts use take.
#[derive(Debug, clap::Args)]
#[command(mut_arg("paragraphs", as_brief), after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    /// One line; words are joined by spaces
    title: Vec<OsString>,
    /// The title, in place of the words
    #[arg(short = 't', long = "title", hide = true, value_name = "TEXT")]
    flagged_title: Option<OsString>,
    #[command(flatten)]
    brief: TextFlags,
    /// Start it only once these tasks are done, as in t1,t2
    #[arg(long, value_name = "ID", value_delimiter = ',', add = ArgValueCandidates::new(complete::tasks))]
    after: Vec<TaskRef>,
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
    /// Add nothing while the last task of this name is unfinished, and print that task's id
    #[arg(long, value_name = "NAME", value_parser = args::text::<Line>)]
    unless_open: Option<Line>,
    /// Attach a file of up to 25 MiB to the brief; - is stdin. May be repeated
    #[arg(long, value_name = "PATH", value_parser = args::path(), value_hint = clap::ValueHint::FilePath)]
    attach: Vec<PathBuf>,
    /// Add the open items of a markdown list, each with its nested text as the brief. Run it again to add new ones
    #[arg(long, value_name = "FILE", conflicts_with_all = ["flagged_title", "paragraphs", "file", "key", "unless_open", "attach"], value_parser = args::path(), value_hint = clap::ValueHint::FilePath)]
    plan: Option<PathBuf>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self
            .board
            .open(cx, self.title.into_iter().chain(self.flagged_title))?;
        let title = join_title(&board.words, &self.after)?;
        let mut spec = TaskSpec {
            after: TaskRef::ids_in(&self.after, &board.channel)?,
            assignee: self.assignee,
            priority: self.priority,
            paths: self.paths,
            no_code: self.no_code,
            review: self.review,
            key: self.key,
            name: self.unless_open,
            ..TaskSpec::default()
        };
        if let Some(path) = &self.plan {
            if !title.is_empty() {
                return Err(Error::usage("--plan takes the titles from its file"));
            }
            return add_plan(cx, &board, path, &spec);
        }

        let text = Text::new(Vec::new(), self.brief)?;
        let from_stdin = self.attach.iter().filter(|path| input::is_stdin(path));
        if from_stdin.count() + usize::from(text.names_stdin()) > 1 {
            return Err(Error::usage(
                "stdin can be only one of the brief and the attachments",
            ));
        }
        let (title, brief) = match text.optional_body()? {
            Some(text) if title.is_empty() => split_off_title(&text),
            None if title.is_empty() => return Err(shared::missing_argument("title")),
            brief => (title, brief),
        };
        spec.title = title.parse()?;

        let task = if self.attach.is_empty() {
            board.change(TaskCommand::Add { spec, brief })?
        } else {
            let files = self.attach.iter().map(|path| input::open_attachment(path));
            board.client.call(AddTaskWithFiles {
                channel: board.channel.clone(),
                spec,
                brief,
                files: files.collect::<Result<_>>()?,
                request: None,
            })?
        };
        cx.out.result(&task, task.id)
    }
}

/// Prints the id of each open item's task, whether it is new or not.
fn add_plan(cx: &mut Invocation, board: &BoardClient, path: &Path, spec: &TaskSpec) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let commands = plan::commands(&name, input::open(path)?, spec)?;
    if commands.is_empty() {
        output::warning(&format!("{} has no open item", path.display()));
    }
    for command in commands {
        let task = board.change(command)?;
        cx.out.result(&task, task.id)?;
    }
    Ok(())
}

/// In this verb the text's flag is called `--brief`.
fn as_brief(paragraphs: Arg) -> Arg {
    paragraphs.long("brief").alias("body").help(
        "Say more of what is to be done, in markdown. With no title, its first line is the title",
    )
}

/// Takes a text's first line for the title, as git does with a commit message.
fn split_off_title(text: &Body) -> (String, Option<Body>) {
    let text = text.as_str();
    let (title, brief) = text.split_once('\n').unwrap_or((text, ""));
    (title.to_owned(), brief.parse().ok())
}

fn join_title(words: &[OsString], after: &[TaskRef]) -> Result<String> {
    let words: Vec<String> = words
        .iter()
        .map(shared::parse_word)
        .collect::<Result<_>>()?;
    // In `--after t1 t2`, clap takes t2 for a word of the title.
    if !after.is_empty()
        && let Some(id) = words.iter().find(|word| word.parse::<TaskRef>().is_ok())
    {
        return Err(Error::usage(format!("{id} would be a word of the title"))
            .hint("join ids with commas, as in --after t1,t2, or put the title in quotes"));
    }
    Ok(words.join(" "))
}
