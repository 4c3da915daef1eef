//! The prompts from a task board: a task to do, to review or to unblock, or the results of tasks.
//!
//! Each has the news first, then the task, and then how to answer, which is in `task_steps.rs`.

use super::commands::CommandPrompts;
use super::passages::{CUT_OFF, goal_and_role, push_paragraph, push_section};
use super::tags::{escape, quote_files, quote_messages};
use super::task_brief::{HolderNews, TaskBrief, TaskWorktree};
use super::task_steps::TaskSteps;
use crate::board::{MAX_ATTEMPTS, Task};
use crate::protocol::team::task::{Duty, TaskState};

const MAX_CONFLICTS: usize = 100;

const BLOCK_IF_UNFINISHED: &str =
    "If you cannot finish it, block is an honest way out; never say done for work that is not.";
pub const ROLLED_BACK: &str = "The task's worktree was gone, and is made again from the last snapshot. Any later edit is missing, so look the work over before you use done.";
const NOTES_TITLE: &str = "New in the task's thread:";
const WARNING_TITLE: &str = "A warning, which you may act on or not:";
const CONFLICTS_TITLE: &str = "These files are unmerged, with what has landed as the first side. Edit them so that they keep what both sides mean; you need not stage them. Where git could put no markers, your side is in a file that ends in -side, which you must remove:";

pub(super) fn render(prompts: &CommandPrompts, brief: &TaskBrief) -> String {
    let mut prompt = format!(
        "[desk] [#{}] {} — you are @{}.",
        brief.channel.name,
        subject(brief),
        brief.member.handle
    );
    let steps = TaskSteps { prompts, brief }.list();
    let parts = [
        ("What is new", news(brief)),
        ("The task", context(brief)),
        ("What to do", format!("• {}", steps.join("\n• "))),
    ];
    let parts = parts.iter().filter(|(_, text)| !text.is_empty());
    for (number, (title, text)) in (1..).zip(parts) {
        prompt += &format!("\n\n{number}) {title}\n{}", text.trim());
    }
    prompt
}

fn subject(brief: &TaskBrief) -> String {
    let Some((task, _)) = &brief.task else {
        return "Your tasks are finished".into();
    };
    let worktree = brief.workplace.as_ref();
    let state = match brief.duty {
        Duty::Review => "needs your review",
        Duty::Question => "is blocked",
        _ if worktree.is_some_and(|worktree| !worktree.conflicts.is_empty()) => "has a conflict",
        _ => "is yours",
    };
    format!("Task {} {state}", task.id)
}

fn news(brief: &TaskBrief) -> String {
    let mut text = String::new();
    match (&brief.task, brief.duty) {
        (None, _) => text = list_results(brief),
        (Some((task, _)), Duty::Review) => {
            push_quoted(
                &mut text,
                "It is finished, with this summary:",
                task.summary.as_ref(),
            );
        }
        (Some((task, _)), Duty::Question) => {
            let reason = task.block.as_ref().map(|block| &block.text);
            push_quoted(&mut text, "Why it is blocked:", reason);
        }
        (Some((task, _)), _) => text = news_for_holder(brief, task),
    }
    if brief.is_retry {
        push_paragraph(&mut text, CUT_OFF);
    }
    text
}

fn news_for_holder(brief: &TaskBrief, task: &Task) -> String {
    let mut text = String::new();
    push_section(&mut text, NOTES_TITLE, &quote_messages(&brief.news.notes));
    if brief.news.brief.is_some() {
        push_paragraph(
            &mut text,
            "The task has been changed. Its new text is below.",
        );
    }
    if task.was_reminded() {
        let reminder =
            "This is your one reminder: your last turn ended with neither done nor block.";
        push_paragraph(&mut text, &format!("{reminder} {BLOCK_IF_UNFINISHED}"));
    } else if task.attempts > 0 {
        let attempt = format!("This is attempt {} of {MAX_ATTEMPTS}.", task.attempts + 1);
        push_paragraph(&mut text, &format!("{attempt} {BLOCK_IF_UNFINISHED}"));
    }
    push_quoted(&mut text, "What happened last:", task.feedback.as_ref());
    if let Some(worktree) = &brief.workplace {
        push_worktree_problems(&mut text, worktree);
        push_quoted(&mut text, WARNING_TITLE, task.warning.as_ref());
    }
    text
}

fn push_worktree_problems(text: &mut String, worktree: &TaskWorktree) {
    // The feedback has said so already, if the task has come back for it.
    if worktree.is_rolled_back && !text.contains(ROLLED_BACK) {
        push_paragraph(text, ROLLED_BACK);
    }
    let shown = worktree.conflicts.len().min(MAX_CONFLICTS);
    let files = worktree.conflicts[..shown].join("\n");
    if !files.is_empty() {
        push_quoted(text, CONFLICTS_TITLE, Some(&files));
    }
    let failure = worktree.setup_failure.as_ref();
    push_quoted(text, "The worktree's set-up has failed:", failure);
}

/// The task, with all that bears on it. A report has none.
fn context(brief: &TaskBrief) -> String {
    let Some((_, added)) = &brief.task else {
        return String::new();
    };
    let mut text = in_task_tags(added);
    push_section(
        &mut text,
        "The tasks before it reported:",
        &list_results(brief),
    );
    push_section(
        &mut text,
        "Said in its thread:",
        &quote_messages(&brief.thread),
    );
    push_section(&mut text, "Its files:", &quote_files(&brief.linked_files));
    push_paragraph(
        &mut text,
        &goal_and_role(&brief.channel, &brief.member).join("\n"),
    );
    text
}

pub fn quote_news(news: &HolderNews) -> String {
    let mut text = String::new();
    push_section(&mut text, NOTES_TITLE, &quote_messages(&news.notes));
    push_quoted(
        &mut text,
        "The task has been changed to this:",
        news.brief.as_ref(),
    );
    text.trim_start().into()
}

/// The text to add to the running turn of a task's holder, if the task has news or a warning.
pub fn news_in_turn(task: &Task, news: &HolderNews) -> Option<String> {
    let id = task.id;
    if !news.is_empty() {
        let news = quote_news(news);
        return Some(format!(
            "[desk] {id} has news.\n{news}\nAct on that before you use done. If it ends the work, use block."
        ));
    }
    let warning = in_task_tags(task.warning.as_ref()?);
    Some(format!(
        "[desk] {WARNING_TITLE}\n{warning}\nThen go on with {id}."
    ))
}

fn list_results(brief: &TaskBrief) -> String {
    let mut results: Vec<String> = brief.others.iter().map(quote_result).collect();
    if brief.left_out > 0 {
        let count = brief.left_out;
        results.push(format!(
            "{count} more are not shown; desk tasks show has each."
        ));
    }
    results.join("\n")
}

fn quote_result(task: &Task) -> String {
    let by = match &task.holder {
        Some(holder) => format!(" by=\"{holder}\""),
        None => String::new(),
    };
    let mut text = task.spec.title.to_string();
    if task.state != TaskState::Cancelled
        && let Some(summary) = &task.summary
    {
        // A summary's subject often repeats the title.
        let rest = summary.strip_prefix(&format!("{text}\n"));
        text += &format!("\n{}", rest.unwrap_or(summary).trim_start());
    }
    format!(
        "<task id=\"{}\" state=\"{}\"{by}>\n{}\n</task>",
        task.id,
        task.state,
        escape(text.trim_end())
    )
}

/// Appends a section that quotes `text`, if there is one.
fn push_quoted(prompt: &mut String, title: &str, text: Option<&String>) {
    if let Some(text) = text {
        push_section(prompt, title, &in_task_tags(text));
    }
}

fn in_task_tags(text: &str) -> String {
    format!("<task>\n{}\n</task>", escape(text))
}
