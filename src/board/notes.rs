//! The note that tells of each step, in its task's thread.

use super::event::{BlockCause, TaskEvent, TaskStep};
use super::task::Task;
use crate::protocol::team::task::{TaskChanges, TaskId, TaskSpec};
use crate::protocol::{FileName, Handle};

/// The conversation that a step's note is in.
pub fn file(step: &TaskStep, task: &Task) -> FileName {
    match step.deed {
        TaskEvent::Added { .. } | TaskEvent::Reported { .. } => FileName::Root,
        _ => task.file(),
    }
}

/// The text that a task was added with, without the line of its title.
pub fn brief_in<'a>(added: &'a str, spec: &TaskSpec) -> &'a str {
    let (first, rest) = added.split_once('\n').unwrap_or((added, ""));
    if first.ends_with(spec.title.as_str()) {
        rest.trim_start_matches('\n')
    } else {
        added
    }
}

fn terms(spec: &TaskSpec) -> String {
    let TaskSpec {
        after,
        assignee,
        review,
        ..
    } = spec;
    let terms = [
        (!after.is_empty()).then(|| format!(", after {}", TaskId::list(after))),
        assignee.as_ref().map(|member| format!(", for @{member}")),
        review
            .as_ref()
            .map(|member| format!(", to be reviewed by @{member}")),
    ];
    terms.into_iter().flatten().collect()
}

fn changes(
    TaskChanges {
        assignee,
        priority,
        after,
        no_code,
    }: &TaskChanges,
) -> String {
    let after = after.as_ref().map(|after| {
        if after.is_empty() {
            "after no other task".into()
        } else {
            format!("after {}", TaskId::list(after))
        }
    });
    let changes = [
        assignee
            .clone()
            .map(|assignee| format!("for {}", String::from(assignee))),
        priority.map(|priority| format!("priority {priority}")),
        after,
        no_code.map(|it| {
            if it {
                "with no code"
            } else {
                "with code to land"
            }
            .into()
        }),
    ];
    Vec::from_iter(changes.into_iter().flatten()).join(", ")
}

pub fn text(
    TaskStep {
        task,
        by,
        wakes,
        deed,
        ..
    }: &TaskStep,
) -> String {
    let is_chore = *by == Handle::desk();
    match deed {
        TaskEvent::Added { spec, brief } => {
            let brief = brief
                .as_ref()
                .map(|brief| format!("\n\n{brief}"))
                .unwrap_or_default();
            format!(
                "Task {task}, from @{by}{}: {}{brief}",
                terms(spec),
                spec.title
            )
        }
        TaskEvent::Changed(new) => format!("@{by} has changed {task}: {}.", changes(new)),
        TaskEvent::Taken { holder, .. } if is_chore => format!("{task} is handed to @{holder}."),
        TaskEvent::Taken { holder, .. } => format!("@{holder} has taken {task}."),
        TaskEvent::Prompted { why, .. } => {
            format!("{} is asked again about {task}. {why}", Handle::list(wakes))
        }
        TaskEvent::Released {
            why,
            costs_attempt: true,
            ..
        } => {
            format!("An attempt at {task} has failed. {why}")
        }
        TaskEvent::Released { why, .. } => format!("{task} is open again. {why}"),
        TaskEvent::Blocked {
            cause: BlockCause::Question,
            text,
            asked,
        } => {
            format!(
                "{task} is blocked. @{by} asks {}:\n\n{text}",
                Handle::list(asked)
            )
        }
        TaskEvent::Blocked { text, asked, .. } => {
            format!(
                "{task} is blocked, and waits for {}. {text}",
                Handle::list(asked)
            )
        }
        TaskEvent::Reopened { answer: Some(_) } => format!("@{by} has replied, so {task} goes on."),
        TaskEvent::Reopened { .. } if is_chore => {
            format!("{task} no longer comes after a cancelled task.")
        }
        TaskEvent::Reopened { .. } => format!("@{by} has reopened {task}."),
        TaskEvent::Escalated { why } => format!("{task} now waits for @human. {why}"),
        TaskEvent::Finished {
            summary,
            lands: true,
            ..
        } => {
            format!("@{by} has finished {task}, which is now to land:\n\n{summary}")
        }
        TaskEvent::Pinned { snapshot } => {
            format!("The work on {task} is the snapshot {}.", snapshot.short())
        }
        TaskEvent::Referred { reviewer, why } => format!("@{reviewer} is to review {task}. {why}"),
        TaskEvent::Held { why: Some(why) } => format!("{task} cannot go on for now: {why}"),
        TaskEvent::Held { why: None } => format!("{task} goes on."),
        TaskEvent::Landed { commit, target } => {
            format!("{task} has landed on {target}, as {}.", commit.short())
        }
        TaskEvent::Clashed { text, .. } | TaskEvent::Noted { text } => text.clone(),
        TaskEvent::Finished {
            summary,
            reviewer: Some(reviewer),
            ..
        } => {
            format!("@{by} has finished {task}, and @{reviewer} is to review it:\n\n{summary}")
        }
        TaskEvent::Finished { summary, .. } => format!("@{by} has done {task}:\n\n{summary}"),
        TaskEvent::Approved => format!("@{by} has approved {task}."),
        TaskEvent::Cancelled => format!("@{by} has cancelled {task}."),
        TaskEvent::Reported { author, count: 1 } => {
            format!("{task}, which @{author} added, is finished.")
        }
        TaskEvent::Reported { author, count } => {
            format!("All {count} tasks that @{author} added are finished.")
        }
    }
}
