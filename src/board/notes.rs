//! The note that announces each step, in its task's thread.

use super::event::{BlockCause, TaskEvent, TaskStep};
use super::task::Task;
use crate::protocol::team::task::{Reviewer, Rewording, TaskChanges, TaskId, TaskSpec};
use crate::protocol::text::excerpt;
use crate::protocol::{Body, FileName, Handle, Line};

/// What stands in a board's log for the text of a message that has been deleted.
pub const DELETED: &str = "(deleted)";

pub const MAX_TITLE_CHARS: usize = 200;

/// The first words of the two kinds of note that [`is_routine`] recognises.
const SNAPSHOT_OPENING: &str = "The work on";
const REPORT_OPENING: &str = "All";

/// Whether a note only names a snapshot, or sums up tasks that each have a note of their own.
pub fn is_routine(note: &str) -> bool {
    note.starts_with(SNAPSHOT_OPENING) || note.starts_with(REPORT_OPENING)
}

/// The conversation that a step's note is in.
pub fn file(step: &TaskStep, task: &Task) -> FileName {
    match step.event {
        TaskEvent::Added { .. } | TaskEvent::Reported { .. } => FileName::Root,
        _ => task.file(),
    }
}

/// The text that a task was added with, without the line of its title.
pub fn brief_in<'a>(added: &'a str, spec: &TaskSpec) -> &'a str {
    let (first, rest) = added.split_once('\n').unwrap_or((added, ""));
    // An edit may have left one line, which is then both the title and the brief.
    let is_only_title = added == spec.title.as_str() && added != DELETED;
    if first.ends_with(spec.title.as_str()) && !is_only_title {
        rest.trim_start_matches('\n')
    } else {
        added
    }
}

/// The message that adds a task, with a new title or a new brief. `added` is its present text.
pub fn reworded(task: &Task, added: &str, rewording: &Rewording) -> String {
    let mut spec = task.spec.clone();
    if let Some(title) = &rewording.title {
        spec.title = title.clone();
    }
    let brief = match &rewording.brief {
        Some(brief) => brief.as_str(),
        None => brief_in(added, &task.spec),
    };
    addition(task.id, &task.author, &spec, brief)
}

fn addition(task: TaskId, by: &Handle, spec: &TaskSpec, brief: &str) -> String {
    let title = &spec.title;
    let first_line = format!("Task {task}, from @{by}{}: {title}", describe_spec(spec));
    if brief.is_empty() {
        return first_line;
    }
    format!("{first_line}\n\n{brief}")
}

/// A task's title after the message that added it has been edited. The old title stays only if its
/// words do, since they may have been taken out as a secret.
pub fn title_in(edited: &str, task: TaskId, old_title: &Line) -> Line {
    let first_line = edited.lines().next().unwrap_or_default();
    let title = if first_line.starts_with(&format!("Task {task}, from "))
        && let Some((_, title)) = first_line.split_once(": ")
    {
        title
    } else if edited.contains(old_title.as_str()) {
        old_title.as_str()
    } else {
        first_line
    };
    Line::lossy(&excerpt(title, MAX_TITLE_CHARS))
}

/// Says whom and what a new task waits for, as in `, after t1, for @ann`.
fn describe_spec(spec: &TaskSpec) -> String {
    let mut parts = Vec::new();
    if !spec.after.is_empty() {
        parts.push(format!(", after {}", TaskId::list(&spec.after)));
    }
    if let Some(assignee) = &spec.assignee {
        parts.push(format!(", for @{assignee}"));
    }
    if let Some(reviewer) = &spec.review {
        parts.push(format!(", to be reviewed by @{reviewer}"));
    }
    parts.concat()
}

fn describe_changes(changes: &TaskChanges) -> String {
    let mut parts = Vec::new();
    if let Some(assignee) = &changes.assignee {
        parts.push(format!("for {}", String::from(assignee.clone())));
    }
    if let Some(priority) = changes.priority {
        parts.push(format!("priority {priority}"));
    }
    match changes.after.as_deref() {
        Some([]) => parts.push("after no other task".into()),
        Some(after) => parts.push(format!("after {}", TaskId::list(after))),
        None => {}
    }
    match &changes.review {
        Some(Reviewer(Some(reviewer))) => parts.push(format!("to be reviewed by @{reviewer}")),
        Some(Reviewer(None)) => parts.push("with no reviewer of its own".into()),
        None => {}
    }
    match changes.no_code {
        Some(true) => parts.push("with no code".into()),
        Some(false) => parts.push("with code to land".into()),
        None => {}
    }
    parts.join(", ")
}

pub fn text(step: &TaskStep) -> String {
    let task = step.task;
    let by = &step.by;
    let is_by_desk = *by == Handle::desk();
    match &step.event {
        TaskEvent::Added { spec, brief, .. } => {
            addition(task, by, spec, brief.as_ref().map_or("", Body::as_str))
        }
        TaskEvent::Changed(changes) => {
            format!("@{by} has changed {task}: {}.", describe_changes(changes))
        }
        TaskEvent::Reworded => format!("@{by} has reworded {task}."),
        TaskEvent::Taken { holder, .. } if is_by_desk => format!("{task} is handed to @{holder}."),
        TaskEvent::Taken { holder, .. } => format!("@{holder} has taken {task}."),
        TaskEvent::Prompted { why, .. } => {
            let woken = Handle::list(&step.wakes);
            format!("{woken} is asked again about {task}. {why}")
        }
        TaskEvent::Released {
            why, costs_attempt, ..
        } if *costs_attempt => format!("An attempt at {task} has failed. {why}"),
        TaskEvent::Released { why, .. } => format!("{task} is open again. {why}"),
        TaskEvent::Blocked { cause, text, asked } => {
            let asked = Handle::list(asked);
            match cause {
                BlockCause::Question => format!("{task} is blocked. @{by} asks {asked}:\n\n{text}"),
                _ => format!("{task} is blocked, and waits for {asked}. {text}"),
            }
        }
        TaskEvent::Reopened { why: Some(why), .. } => {
            format!("@{by} has reopened {task}:\n\n{why}")
        }
        TaskEvent::Reopened {
            answer: Some(_), ..
        } => format!("@{by} has replied, so {task} goes on."),
        TaskEvent::Reopened { .. } if is_by_desk => {
            format!("{task} no longer comes after a cancelled task.")
        }
        TaskEvent::Reopened { .. } => format!("@{by} has reopened {task}."),
        TaskEvent::Escalated { why } => format!("{task} now waits for @human. {why}"),
        TaskEvent::Finished { summary, lands, .. } if *lands => {
            format!("@{by} has finished {task}, which is now to land:\n\n{summary}")
        }
        TaskEvent::Finished {
            summary,
            reviewer: Some(reviewer),
            ..
        } => format!("@{by} has finished {task}, and @{reviewer} is to review it:\n\n{summary}"),
        TaskEvent::Finished { summary, .. } => format!("@{by} has done {task}:\n\n{summary}"),
        TaskEvent::Pinned { snapshot } => {
            format!(
                "{SNAPSHOT_OPENING} {task} is the snapshot {}.",
                snapshot.short()
            )
        }
        TaskEvent::Referred { reviewer, why } => format!("@{reviewer} is to review {task}. {why}"),
        TaskEvent::Held { why: Some(why), .. } => format!("{task} cannot go on for now: {why}"),
        TaskEvent::Held { why: None, .. } => format!("{task} goes on."),
        TaskEvent::Landed { commit, target } => {
            format!("{task} has landed on {target}, as {}.", commit.short())
        }
        TaskEvent::Clashed { text, .. } | TaskEvent::Noted { text } => text.clone(),
        TaskEvent::Approved => format!("@{by} has approved {task}."),
        TaskEvent::Cancelled => format!("@{by} has cancelled {task}."),
        TaskEvent::Reported { author, count: 1 } => {
            format!("{task}, which @{author} added, is finished.")
        }
        TaskEvent::Reported { author, count } => {
            format!("{REPORT_OPENING} {count} tasks that @{author} added are finished.")
        }
    }
}
