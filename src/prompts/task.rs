//! What the board tells a member: of a task to do, to review or to unblock, or of finished ones.

use super::commands::CommandPrompts;
use super::job::{CUT_OFF, escape, quote};
use crate::board::{BlockCause, MAX_ATTEMPTS, Task};
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::team::task::{Duty, TaskState};
use crate::protocol::team::{Branch, Script};
use crate::protocol::text::{excerpt, inert_line};
use crate::protocol::{Channel, Conversation, Entry, Member};

/// The worktree that has been made ready for a task.
#[derive(Clone, Debug)]
pub struct Workplace {
    pub dir: std::path::PathBuf,
    pub target: Branch,
    pub check: Script,
    /// The project's notes that the member's program does not read by itself.
    pub unread_notes: Vec<&'static str>,
    /// It has earlier work on the task.
    pub is_resumed: bool,
    pub conflicts: Vec<String>,
    pub setup_failure: Option<String>,
}

/// A prompt from the board, with all that its reader needs to know.
#[derive(Clone, Debug)]
pub struct TaskBrief {
    pub channel: Channel,
    pub member: Member,
    pub duty: Duty,
    /// The task, and the text that it was added with. A report of results has none.
    pub task: Option<(Task, String)>,
    /// The tasks before it, or those whose results are reported.
    pub others: Vec<Task>,
    pub workplace: Option<Workplace>,
    /// How many more of them did not fit.
    pub left_out: usize,
    /// What members have said in the task's thread.
    pub thread: Vec<Entry>,
    /// It has the tools of `desk mcp`, and its last words are posted.
    pub is_headless: bool,
    /// An earlier try at this prompt was cut off.
    pub is_retry: bool,
}

/// Teaches the board to any member. `command` is how it adds a task.
pub(super) fn lesson(channel: &Channel, member: &Member, add: &str) -> String {
    let mut lesson = format!(
        "Real work goes on the task board: {add}. desk hands each task to an idle member, and wakes \
         you once all of yours are finished, so do not poll or mention anyone about them."
    );
    if channel.lead().is_none_or(|lead| lead == member) {
        lesson += " Split a goal only into parts that are independent, or order them with `after`; \
                   a small job is best done whole. Give each a brief that stands on its own.";
    }
    lesson
}

struct TaskPromptWriter<'a> {
    prompts: &'a CommandPrompts,
    brief: &'a TaskBrief,
}

impl TaskPromptWriter<'_> {
    /// The way to give an order. `arguments` are those before `--as`, and `text` the ones after it.
    fn how(&self, verb: &str, arguments: &str, text: &str) -> String {
        let TaskBrief {
            channel,
            member,
            is_headless,
            ..
        } = self.brief;
        let command = self
            .prompts
            .task_command(verb, &channel.name, arguments, &member.handle);
        let command = format!("{command} {text}");
        match is_headless {
            true => format!(
                "call the desk tool task_{verb}, or run: {}",
                command.trim_end()
            ),
            false => format!("run: {}", command.trim_end()),
        }
    }

    fn work(&self, task: &Task) -> Vec<String> {
        let id = task.id.to_string();
        let mut lines = vec![
            format!("Do the task below. When it is complete, {}", self.how("done", &id, "'SUMMARY'")),
            format!("If you cannot go on without an answer, {}", self.how("block", &id, "'QUESTION'")),
            format!("For further work that you find, {}", self.how("add", "", "'TITLE'")),
            "Use done or block before this turn ends, since the end of a turn is not done. The summary \
             is all that later tasks learn of your work. desk tells the task's author, so mention nobody."
                .into(),
        ];
        if let Some(Workplace {
            dir,
            target,
            check,
            is_resumed,
            unread_notes,
            ..
        }) = &self.brief.workplace
        {
            let earlier = if *is_resumed {
                ", and the work on this task so far as uncommitted changes"
            } else {
                ""
            };
            let place = format!(
                "Work in {}, which has the newest {target}{earlier}.",
                inert_line(&dir.to_string_lossy())
            );
            lines.push(if task.spec.no_code { format!("{place} This task is to change no files, and no change would land.") } else { format!(
                "{place} Do not commit, merge or switch branches. After done, desk lands your changes as one commit, \
                 with the summary as its message, if this passes: {}",
                excerpt(check.as_str(), 500)
            ) });
            if !unread_notes.is_empty() {
                let notes = unread_notes.join(" and ");
                lines.push(format!("First read the project's rules there, in {notes}."));
            }
        }
        if task.prompt.as_ref().is_some_and(|cue| cue.is_reminder) {
            lines.push(format!(
                "This is your one reminder: your last turn ended with neither. {HONEST}"
            ));
        } else if task.attempts > 0 {
            lines.push(format!(
                "This is attempt {} of {MAX_ATTEMPTS}. {HONEST}",
                task.attempts + 1
            ));
        }
        lines
    }

    fn review(&self, task: &Task) -> Vec<String> {
        let holder = task
            .holder
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        let change = task.snapshot.as_ref().map(|_| {
            let option = if self.brief.is_headless {
                " (with diff)"
            } else {
                ""
            };
            let place = &self.brief.workplace;
            let place = place
                .as_ref()
                .map_or("", |_| " Your worktree has it as uncommitted changes.");
            format!(
                " It has passed the check.{place} To see the change{option}, {}",
                self.how("show", &format!("{} --diff", task.id), "")
            )
        });
        vec![
            format!(
                "Review what @{holder} has done for the task below. Check the work itself, and do not change it.{}",
                change.unwrap_or_default()
            ),
            format!(
                "If it is good, {}",
                self.how("review", &format!("{} --approve", task.id), "")
            ),
            format!(
                "If it is not, {}",
                self.how("review", &task.id.to_string(), "--reject 'WHY'")
            ),
            "Give one of these verdicts before this turn ends.".into(),
        ]
    }

    fn question(&self, task: &Task) -> Vec<String> {
        let (
            TaskBrief {
                channel,
                member,
                is_headless,
                ..
            },
            id,
        ) = (self.brief, task.id.to_string());
        let is_asked = task.awaited().any(|asked| *asked == member.handle);
        let thread = Conversation::new(&channel.name, task.file());
        let reply = match is_headless {
            true => "Your last words in this turn are posted as your reply".into(),
            false => format!(
                "Reply with: {} 'ANSWER'. Post it once",
                self.prompts.post_command(&thread, &member.handle)
            ),
        };
        let first = match task.block.as_ref().map(|block| block.cause) {
            Some(BlockCause::Question) if is_asked => format!(
                "The task below is blocked by a question for you. {reply}, and the work then goes on. If only \
                 the operator can answer, do not reply{}.",
                if *is_headless { format!(", but answer only {NO_REPLY}") } else { String::new() },
            ),
            Some(BlockCause::Dependency) => format!(
                "Your task below cannot start. To choose anew what it comes after, {}",
                self.how("set", &format!("{id} --after ID"), "(or --after none)")
            ),
            _ => "Your task below is blocked, and another has been asked to move it. You need not act.".into(),
        };
        vec![
            first,
            format!(
                "If it is no longer wanted, {}",
                self.how("set", &format!("{id} --cancel"), "")
            ),
        ]
    }

    fn results(&self) -> Vec<String> {
        let TaskBrief {
            channel,
            member,
            is_headless,
            ..
        } = self.brief;
        let root = Conversation::root(&channel.name);
        let how = match is_headless {
            true => "Your last words in this turn are posted in the channel".into(),
            false => {
                format!(
                    "Post with: {} 'TEXT'",
                    self.prompts.post_command(&root, &member.handle)
                )
            }
        };
        vec![
            format!(
                "All the tasks that you added are finished. Tell whoever asked for the work how it stands. {how}"
            ),
            format!(
                "Only if the goal needs more, {}",
                self.how("add", "", "'TITLE'")
            ),
        ]
    }
}

const HONEST: &str =
    "If you cannot finish it, block is an honest way out; never say done for work that is not.";

fn result(
    Task {
        id,
        spec,
        state,
        holder,
        summary,
        ..
    }: &Task,
) -> String {
    let by = holder
        .as_ref()
        .map(|holder| format!(" by=\"{holder}\""))
        .unwrap_or_default();
    let summary = summary
        .as_deref()
        .filter(|_| *state != TaskState::Cancelled)
        .unwrap_or_default();
    let text = escape(format!("{}\n{summary}", spec.title).trim_end());
    format!("<task id=\"{id}\" state=\"{state}\"{by}>\n{text}\n</task>")
}

pub(super) fn render(prompts: &CommandPrompts, brief: &TaskBrief) -> String {
    let (
        TaskBrief {
            channel,
            member,
            duty,
            task,
            others,
            left_out,
            ..
        },
        writer,
    ) = (brief, TaskPromptWriter { prompts, brief });
    let own = task.as_ref().map(|(task, _)| task);
    let (subject, mut lines) = match (duty, own) {
        (Duty::Work, Some(task)) => (format!("Task {} is yours", task.id), writer.work(task)),
        (Duty::Review, Some(task)) => (
            format!("Task {} needs your review", task.id),
            writer.review(task),
        ),
        (Duty::Question, Some(task)) => (
            format!("Task {} is blocked", task.id),
            writer.question(task),
        ),
        _ => ("Your tasks are finished".into(), writer.results()),
    };
    if brief.is_headless && matches!(duty, Duty::Work | Duty::Review) {
        lines.push(format!("After that, answer only {NO_REPLY}."));
    }
    lines.extend(brief.is_retry.then(|| CUT_OFF.into()));
    let mut prompt = format!(
        "[desk] [#{}] {subject} — you are @{}.",
        channel.name, member.handle
    );
    for (number, line) in (1..).zip(lines) {
        prompt += &format!("\n{number}) {line}");
    }
    for (label, text) in [
        ("Goal", Some(&channel.goal)),
        ("Your role here", member.role.as_ref()),
    ] {
        prompt.extend(
            text.filter(|text| !text.is_empty())
                .map(|text| format!("\n{label}: {text}")),
        );
    }
    let mut section = |title: &str, text: String| {
        if !text.is_empty() {
            prompt += &format!("\n\n{title}\n{}", text.trim_end());
        }
    };
    let mut results = Vec::from_iter(others.iter().map(result));
    results.extend(
        (*left_out > 0)
            .then(|| format!("{left_out} more are not shown; desk tasks show has each.")),
    );
    section(
        if own.is_some() {
            "The tasks before it reported:"
        } else {
            "Their results:"
        },
        results.join("\n"),
    );
    let Some((task, text)) = task else {
        return prompt;
    };
    section("The task:", tagged(Some(text)));
    section(
        "Said in its thread:",
        brief.thread.iter().map(quote).collect(),
    );
    match duty {
        Duty::Review => section("Its summary:", tagged(task.summary.as_ref())),
        Duty::Question => section(
            "Why it is blocked:",
            tagged(task.block.as_ref().map(|block| &block.text)),
        ),
        _ => section("What happened last:", tagged(task.feedback.as_ref())),
    }
    if let Some(Workplace {
        conflicts,
        setup_failure,
        ..
    }) = brief.workplace.as_ref().filter(|_| *duty == Duty::Work)
    {
        let files =
            Some(conflicts[..conflicts.len().min(100)].join("\n")).filter(|it| !it.is_empty());
        section(
            "These files have conflicts, with what has landed as the first side. Keep what both sides mean. Where git could mark nothing, your side is in a file that ends in -side, which you must remove:",
            tagged(files.as_ref()),
        );
        section(
            "The worktree's set-up has failed:",
            tagged(setup_failure.as_ref()),
        );
        section(WARNING, tagged(task.warning.as_ref()));
    }
    prompt
}

const WARNING: &str = "A warning, which you may act on or not:";

fn tagged(text: Option<&String>) -> String {
    text.map(|it| format!("<task>\n{}\n</task>", escape(it)))
        .unwrap_or_default()
}

/// The text that joins the turn of a task's holder, if the task has a warning.
pub fn warning_in_turn(task: &Task) -> Option<String> {
    let warning = tagged(Some(task.warning.as_ref()?));
    Some(format!(
        "[desk] {WARNING}\n{warning}\nThen go on with {}.",
        task.id
    ))
}
