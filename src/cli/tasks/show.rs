use anstyle::{AnsiColor, Style};

use super::shared::{OfTask, OnBoard};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::Out;
use crate::cli::output::{BOLD, DIM, Mode, local_time};
use crate::cli::usage;
use crate::ops::{HistoryEntry, ShowTask, TaskDetails};
use crate::protocol::team::task::{TaskId, TaskState, TaskView};
use crate::protocol::{Handle, text};

/// Show a task's brief, history, attempts and cost
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    #[command(flatten)]
    task: OfTask,
    /// Print only the change that it makes to the repository, as a patch
    #[arg(long)]
    diff: bool,
}

fn facts(
    TaskDetails { task, spent, .. }: &TaskDetails,
) -> impl Iterator<Item = (&'static str, String)> {
    let member = |handle: &Option<Handle>| handle.as_ref().map(|handle| format!("@{handle}"));
    let paths = Vec::from_iter(task.paths.iter().map(|path| format!("./{path}")));
    let facts = [
        ("State", Some(task.state.to_string())),
        ("Next", task.next.clone()),
        ("Holder", member(&task.holder)),
        (
            "Worktree",
            task.worktree.as_ref().map(|dir| dir.display().to_string()),
        ),
        ("Commit", task.commit.as_ref().map(ToString::to_string)),
        ("Author", Some(format!("@{}", task.author))),
        ("For", member(&task.assignee)),
        ("Reviewer", member(&task.review)),
        ("After", Some(TaskId::list(&task.after))),
        (
            "Priority",
            (task.priority != 0).then(|| task.priority.to_string()),
        ),
        ("Paths", Some(paths.join(", "))),
        ("Attempts", Some(format!("{} failed", task.attempts))),
        ("Tokens", Some(usage::tokens(spent))),
        ("Cost", Some(usage::cost(spent))),
        (
            "Thread",
            Some(format!(
                "desk channels read {} {}",
                task.channel, task.thread
            )),
        ),
    ];
    facts
        .into_iter()
        .filter_map(|(label, value)| Some((label, value.filter(|it| !it.is_empty())?)))
}

/// A program gets the patch as it is, so that `git apply` takes it.
fn print_patch(out: &mut Out, patch: &str) -> Result<()> {
    if out.mode != Mode::Terminal {
        return out.piece(patch);
    } else if patch.is_empty() {
        out.hint_if_terminal("its last snapshot has no change");
    }
    let painter = out.painter;
    patch.lines().try_for_each(|line| {
        let style = match line.as_bytes() {
            [b'd', ..] | [b'+', b'+', b'+', ..] | [b'-', b'-', b'-', ..] => BOLD,
            [b'+', ..] => AnsiColor::Green.on_default(),
            [b'-', ..] => AnsiColor::Red.on_default(),
            [b'@', ..] => AnsiColor::Cyan.on_default(),
            _ => Style::new(),
        };
        out.line(painter.paint(style, text::inert(line)))
    })
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let board = self.board.open(cx, self.task.id)?;
        let show = ShowTask {
            id: board.required_id()?,
            channel: board.channel,
            diff: self.diff,
        };
        let details = board.client.call(show)?;
        let out = &mut cx.out;
        if out.mode == Mode::Json {
            return out.json(&details);
        } else if let Some(patch) = &details.diff {
            print_patch(out, patch)?;
            if let TaskView {
                channel,
                id,
                state: TaskState::Review,
                ..
            } = &details.task
            {
                out.flush()?;
                out.hint_if_terminal(&format!(
                    "desk tasks review {channel} {id} --approve, or --reject WHY"
                ));
            }
            return Ok(());
        }
        let (
            TaskDetails {
                task,
                brief,
                history,
                ..
            },
            painter,
        ) = (&details, out.painter);
        out.line(painter.paint(
            BOLD,
            format_args!("{} {}", task.id, text::inert_line(&task.title)),
        ))?;
        for (label, value) in facts(&details) {
            out.line(format_args!(
                "{} {}",
                painter.paint(DIM, format_args!("{label:9}")),
                text::inert_line(&value)
            ))?;
        }
        if !brief.is_empty() {
            out.line(format_args!("\n{}", text::inert(brief)))?;
        }
        for (number, HistoryEntry { at, text, .. }) in history.iter().enumerate() {
            let gap = if number == 0 { "\n" } else { "" };
            let text = text::inert(text)
                .replace("\n\n", "\n")
                .replace('\n', "\n    ");
            out.line(format_args!(
                "{gap}{}  {text}",
                painter.paint(DIM, local_time(*at))
            ))?;
        }
        Ok(())
    }
}
