use anstyle::{AnsiColor, Style};

use super::shared::{BoardArgs, TaskIdArg};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::{BOLD, DIM, Mode, Out, cell, joined, local_time};
use crate::cli::usage;
use crate::ops::{HistoryEntry, ShowTask, TaskDetails};
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{Handle, text};

/// Show a task's brief, history, attempts and cost
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: BoardArgs,
    #[command(flatten)]
    task: TaskIdArg,
    /// Print only the change that it makes to the repository, as a patch
    #[arg(long)]
    diff: bool,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.task.id)?;
        let details = board.client.call(ShowTask {
            id: board.required_id()?,
            channel: board.channel.clone(),
            diff: self.diff,
        })?;

        let out = &mut cx.out;
        if out.mode == Mode::Json {
            return out.json(&details);
        }
        let Some(patch) = &details.diff else {
            return print_details(out, &details);
        };

        print_patch(out, patch)?;
        let task = &details.task;
        if task.state == TaskState::Review {
            out.flush()?;
            out.hint_if_terminal(&format!(
                "desk tasks review {} {} --approve, or --reject WHY",
                task.channel, task.id
            ));
        }
        Ok(())
    }
}

fn print_details(out: &mut Out, details: &TaskDetails) -> Result<()> {
    let task = &details.task;
    let heading = format!("{} {}", task.id, text::inert_line(&task.title));
    out.line(out.painter.paint(BOLD, heading))?;

    for (label, value) in facts(details) {
        if !value.is_empty() {
            let label = out.painter.paint(DIM, format!("{label:9}"));
            out.line(format_args!("{label} {}", text::inert_line(&value)))?;
        }
    }
    if !details.brief.is_empty() {
        out.line(format_args!("\n{}", text::inert(&details.brief)))?;
    }
    print_history(out, &details.history)
}

/// The task's facts, with their labels. One that does not apply has an empty value.
fn facts(details: &TaskDetails) -> Vec<(&'static str, String)> {
    let task = &details.task;
    let worktree = cell(task.worktree.as_ref().map(|dir| dir.display()));
    let priority = match task.priority {
        0 => String::new(),
        priority => priority.to_string(),
    };
    let paths = joined(task.paths.iter().map(|path| format!("./{path}")), ", ");
    let read_thread = format!("desk channels read {} {}", task.channel, task.thread);
    vec![
        ("State", task.state.to_string()),
        ("Next", cell(task.next.as_ref())),
        ("Holder", mention(task.holder.as_ref())),
        ("Worktree", worktree),
        ("Commit", cell(task.commit.as_ref())),
        ("Author", format!("@{}", task.author)),
        ("For", mention(task.assignee.as_ref())),
        ("Reviewer", mention(task.review.as_ref())),
        ("After", TaskId::list(&task.after)),
        ("Priority", priority),
        ("Paths", paths),
        ("Attempts", format!("{} failed", task.attempts)),
        ("Tokens", usage::tokens(&details.spent)),
        ("Cost", usage::cost(&details.spent)),
        ("Thread", read_thread),
    ]
}

fn mention(member: Option<&Handle>) -> String {
    cell(member.map(|handle| format!("@{handle}")))
}

fn print_history(out: &mut Out, history: &[HistoryEntry]) -> Result<()> {
    if !history.is_empty() {
        out.line("")?;
    }
    for entry in history {
        let time = out.painter.paint(DIM, local_time(entry.at));
        let indented = text::inert(&entry.text)
            .replace("\n\n", "\n")
            .replace('\n', "\n    ");
        out.line(format_args!("{time}  {indented}"))?;
    }
    Ok(())
}

/// Prints a patch in colour on a terminal. A pipe gets it unchanged, so that `git apply` takes it.
fn print_patch(out: &mut Out, patch: &str) -> Result<()> {
    if out.mode != Mode::Terminal {
        return out.write_now(patch);
    }
    if patch.is_empty() {
        out.hint_if_terminal("its last snapshot has no change");
    }
    for line in patch.lines() {
        out.line(out.painter.paint(patch_style(line), text::inert(line)))?;
    }
    Ok(())
}

fn patch_style(line: &str) -> Style {
    match line.as_bytes() {
        // A line that starts with d is a header, such as `diff --git`.
        [b'd', ..] | [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => BOLD,
        [b'+', ..] => AnsiColor::Green.on_default(),
        [b'-', ..] => AnsiColor::Red.on_default(),
        [b'@', ..] => AnsiColor::Cyan.on_default(),
        _ => Style::new(),
    }
}
