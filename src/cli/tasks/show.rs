use super::shared::{OfTask, OnBoard};
use crate::Result;
use crate::cli::invocation::Invocation;
use crate::cli::output::{BOLD, DIM, Mode, local_time};
use crate::cli::usage;
use crate::ops::{Happening, ShowTask, TaskDetails};
use crate::protocol::task::TaskId;
use crate::protocol::{Handle, text};

/// Show a task's brief, history, attempts and cost
#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    board: OnBoard,
    #[command(flatten)]
    task: OfTask,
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
        ("Author", Some(format!("@{}", task.author))),
        ("For", member(&task.assignee)),
        ("Reviewer", member(&task.review)),
        ("After", Some(TaskId::list(&task.after))),
        ("Priority", (task.priority != 0).then(|| task.priority.to_string())),
        ("Paths", Some(paths.join(", "))),
        ("Attempts", Some(format!("{} failed", task.attempts))),
        ("Tokens", Some(usage::tokens(spent))),
        ("Cost", Some(usage::cost(spent))),
        ("Thread", Some(format!("desk channels read {} {}", task.channel, task.thread))),
    ];
    facts.into_iter().filter_map(|(label, value)| Some((label, value.filter(|it| !it.is_empty())?)))
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let show = ShowTask { channel: self.board.channel.name, id: self.task.id };
        let (details, out) = (cx.client_as(self.board.speaker)?.call(show)?, &mut cx.out);
        if out.mode == Mode::Json {
            return out.json(&details);
        }
        let (TaskDetails { task, brief, history, .. }, painter) = (&details, out.painter);
        out.line(
            painter.paint(BOLD, format_args!("{} {}", task.id, text::inert_line(&task.title))),
        )?;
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
        for (number, Happening { at, text, .. }) in history.iter().enumerate() {
            let gap = if number == 0 { "\n" } else { "" };
            let text = text::inert(text).replace("\n\n", "\n").replace('\n', "\n    ");
            out.line(format_args!("{gap}{}  {text}", painter.paint(DIM, local_time(*at))))?;
        }
        Ok(())
    }
}
