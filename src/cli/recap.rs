//! `desk recap`

use jiff::Timestamp;
use serde_json::{Value, json};

use super::invocation::Invocation;
use super::usage::{cost, tokens};
use crate::Result;
use crate::markup::local_time;
use crate::ops::{Recap, ShowRecap, instant, moment};
use crate::protocol::api::queries::Moment;
use crate::protocol::team::task::TaskView;
use crate::protocol::text;

const MAX_QUOTED_CHARS: usize = 300;

/// Print what waits for you, and what has failed, landed and been spent, as markdown
///
/// This is the chat's "While you were away". It needs no server, and marks nothing as seen.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// From a time (2026-12-31 14:00), or a while ago (1d) [default: your last visit to the chat, else 1d]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Moment>,
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let recap = cx.call(ShowRecap {
            since: self.since.map(instant),
            only_news: false,
        })?;
        cx.out.answer(&as_json(&recap), as_markdown(&recap))
    }
}

fn as_json(recap: &Recap) -> Value {
    let (landed, done) = landed_and_done(recap);
    let mut spent = Vec::new();
    for (name, amounts) in &recap.spent {
        let mut row = json!(amounts);
        row["name"] = json!(name);
        spent.push(row);
    }
    json!({
        "since": recap.since,
        "counts": {
            "waiting": recap.waiting.len(),
            "failed": recap.failure_count,
            "landed": recap.landed_count,
            "done": recap.done_count,
        },
        "waiting": recap.waiting,
        "failed": recap.failures,
        "landed": landed,
        "done": done,
        "spent": spent,
    })
}

fn landed_and_done(recap: &Recap) -> (Vec<&TaskView>, Vec<&TaskView>) {
    recap.done.iter().partition(|task| task.commit.is_some())
}

fn as_markdown(recap: &Recap) -> String {
    let mut waiting = Vec::new();
    for item in &recap.waiting {
        let channel = item.channel.iter().map(|name| format!("#{name}: "));
        waiting.push(channel.collect::<String>() + &quoted(&item.text));
    }
    let mut failed = Vec::new();
    for attempt in &recap.failures {
        failed.push(format!(
            "{}: {}",
            label(&attempt.task),
            quoted(&attempt.why)
        ));
    }
    let mut spent = Vec::new();
    for (name, amounts) in &recap.spent {
        spent.push(format!(
            "{name}: {}, {} tokens",
            cost(amounts),
            tokens(amounts)
        ));
    }
    let (landed, done) = landed_and_done(recap);
    let landed: Vec<String> = landed.into_iter().map(finished).collect();
    let done: Vec<String> = done.into_iter().map(finished).collect();

    let sections = [
        section("Waits for you", &waiting, waiting.len()),
        section("Failed", &failed, recap.failure_count),
        section("Landed", &landed, recap.landed_count),
        section("Done", &done, recap.done_count),
        section("Cost", &spent, spent.len()),
    ];
    page(recap.since, &sections.concat())
}

fn page(since: Timestamp, sections: &str) -> String {
    let heading = format!("# Since {}", local_time(since));
    if sections.is_empty() {
        return format!("{heading}\n\nNothing has happened, and nothing waits.");
    }
    format!("{heading}{sections}")
}

/// `count` is how many rows there would be if all were listed.
fn section(title: &str, rows: &[String], count: usize) -> String {
    if count == 0 {
        return String::new();
    }
    let mut text = format!("\n\n## {title}\n");
    for row in rows {
        text += &format!("\n- {row}");
    }
    if count > rows.len() {
        text += &format!("\n- and {} more", count - rows.len());
    }
    text
}

fn label(task: &TaskView) -> String {
    format!("{}/{} {}", task.channel, task.id, quoted(&task.title))
}

fn finished(task: &TaskView) -> String {
    let mut row = label(task);
    if let Some(holder) = &task.holder {
        row += &format!(", by @{holder}");
    }
    if let Some(commit) = &task.commit {
        row += &format!(", as {}", commit.short());
    }
    row
}

/// One line that shows no image, link or HTML of an agent's in a mail.
fn quoted(text: &str) -> String {
    let line = text::whole_words(text, MAX_QUOTED_CHARS);
    line.replace('\\', "\\\\")
        .replace('[', "\\[")
        .replace('<', "\\<")
}
