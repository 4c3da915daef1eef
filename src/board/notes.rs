//! The note that tells of each step, in its task's thread.

use super::event::{Cause, Deed, Step};
use super::task::Task;
use crate::protocol::team::task::{TaskChanges, TaskId, TaskSpec};
use crate::protocol::{FileName, Handle};

/// The conversation that a step's note is in.
pub fn file(step: &Step, task: &Task) -> FileName {
    match step.deed {
        Deed::Added { .. } | Deed::Reported { .. } => FileName::Root,
        _ => task.file(),
    }
}

/// The text that a task was added with, without the line of its title.
pub fn brief_in<'a>(added: &'a str, spec: &TaskSpec) -> &'a str {
    let (first, rest) = added.split_once('\n').unwrap_or((added, ""));
    if first.ends_with(spec.title.as_str()) { rest.trim_start_matches('\n') } else { added }
}

fn terms(spec: &TaskSpec) -> String {
    let TaskSpec { after, assignee, review, .. } = spec;
    let terms = [
        (!after.is_empty()).then(|| format!(", after {}", TaskId::list(after))),
        assignee.as_ref().map(|member| format!(", for @{member}")),
        review.as_ref().map(|member| format!(", to be reviewed by @{member}")),
    ];
    terms.into_iter().flatten().collect()
}

fn changes(TaskChanges { assignee, priority, after, no_code }: &TaskChanges) -> String {
    let after = after.as_ref().map(|after| match after.is_empty() {
        true => "after no other task".into(),
        false => format!("after {}", TaskId::list(after)),
    });
    let changes = [
        assignee.clone().map(|assignee| format!("for {}", String::from(assignee))),
        priority.map(|priority| format!("priority {priority}")),
        after,
        no_code.map(|it| if it { "with no code" } else { "with code to land" }.into()),
    ];
    Vec::from_iter(changes.into_iter().flatten()).join(", ")
}

pub fn text(Step { task, by, wakes, deed, .. }: &Step) -> String {
    let is_chore = *by == Handle::desk();
    match deed {
        Deed::Added { spec, brief } => {
            let brief = brief.as_ref().map(|brief| format!("\n\n{brief}")).unwrap_or_default();
            format!("Task {task}, from @{by}{}: {}{brief}", terms(spec), spec.title)
        }
        Deed::Changed(new) => format!("@{by} has changed {task}: {}.", changes(new)),
        Deed::Taken { holder, .. } if is_chore => format!("{task} is handed to @{holder}."),
        Deed::Taken { holder, .. } => format!("@{holder} has taken {task}."),
        Deed::Prompted { why, .. } => {
            format!("{} is asked again about {task}. {why}", Handle::list(wakes))
        }
        Deed::Released { why, costs_attempt: true, .. } => {
            format!("An attempt at {task} has failed. {why}")
        }
        Deed::Released { why, .. } => format!("{task} is open again. {why}"),
        Deed::Blocked { cause: Cause::Question, text, asked } => {
            format!("{task} is blocked. @{by} asks {}:\n\n{text}", Handle::list(asked))
        }
        Deed::Blocked { text, asked, .. } => {
            format!("{task} is blocked, and waits for {}. {text}", Handle::list(asked))
        }
        Deed::Reopened { answer: Some(_) } => format!("@{by} has replied, so {task} goes on."),
        Deed::Reopened { .. } if is_chore => {
            format!("{task} no longer comes after a cancelled task.")
        }
        Deed::Reopened { .. } => format!("@{by} has reopened {task}."),
        Deed::Escalated { why } => format!("{task} now waits for @human. {why}"),
        Deed::Finished { summary, lands: true, .. } => {
            format!("@{by} has finished {task}, which is now to land:\n\n{summary}")
        }
        Deed::Pinned { snapshot } => {
            format!("The work on {task} is the snapshot {}.", snapshot.short())
        }
        Deed::Referred { reviewer, why } => format!("@{reviewer} is to review {task}. {why}"),
        Deed::Held { why: Some(why) } => format!("{task} cannot go on for now: {why}"),
        Deed::Held { why: None } => format!("{task} goes on."),
        Deed::Landed { commit, target } => {
            format!("{task} has landed on {target}, as {}.", commit.short())
        }
        Deed::Clashed { text, .. } | Deed::Noted { text } => text.clone(),
        Deed::Finished { summary, reviewer: Some(reviewer), .. } => {
            format!("@{by} has finished {task}, and @{reviewer} is to review it:\n\n{summary}")
        }
        Deed::Finished { summary, .. } => format!("@{by} has done {task}:\n\n{summary}"),
        Deed::Approved => format!("@{by} has approved {task}."),
        Deed::Cancelled => format!("@{by} has cancelled {task}."),
        Deed::Reported { author, count: 1 } => {
            format!("{task}, which @{author} added, is finished.")
        }
        Deed::Reported { author, count } => {
            format!("All {count} tasks that @{author} added are finished.")
        }
    }
}
