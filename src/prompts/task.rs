//! The prompts from a task board: a task to do, to review or to unblock, or the results of tasks.

use super::commands::CommandPrompts;
use super::passages::{CUT_OFF, goal_and_role, push_section};
use super::tags::{escape, quote_messages};
use crate::board::{BlockCause, MAX_ATTEMPTS, Task};
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::team::task::{Duty, TaskState};
use crate::protocol::team::{Branch, Script};
use crate::protocol::text::{excerpt, inert_line};
use crate::protocol::{Channel, Conversation, Entry, Handle, Member};

const MAX_CONFLICTS: usize = 100;
const MAX_CHECK_CHARS: usize = 500;

const BLOCK_IF_UNFINISHED: &str =
    "If you cannot finish it, block is an honest way out; never say done for work that is not.";
const ROLLED_BACK: &str = "\n\nYour worktree was gone, and is made again from its last snapshot. Any later edit is missing, so look the work over before you use done.";
const WARNING_TITLE: &str = "A warning, which you may act on or not:";
const CONFLICTS_TITLE: &str = "These files have conflicts, with what has landed as the first side. Keep what both sides mean. Where git could mark nothing, your side is in a file that ends in -side, which you must remove:";

/// The worktree that has been made ready for a task.
#[derive(Clone, Debug)]
pub struct TaskWorktree {
    pub dir: std::path::PathBuf,
    pub target: Branch,
    pub check: Script,
    /// The files of project rules, such as `AGENTS.md`, that the member's program does not read by
    /// itself. The prompt tells the member to read them.
    pub unread_notes: Vec<&'static str>,
    /// The worktree has earlier work on the task.
    pub is_resumed: bool,
    /// The files in which that earlier work conflicts with what has landed since.
    pub conflicts: Vec<String>,
    /// An earlier worktree with this task was lost, with whatever its last snapshot lacked.
    pub is_rolled_back: bool,
    /// The report of the set-up, if it failed in this worktree.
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
    /// The tasks that this one depends on, or those whose results are reported.
    pub others: Vec<Task>,
    /// The member's worktree, if one has been prepared for the task.
    pub workplace: Option<TaskWorktree>,
    /// How many tasks did not fit in `others`.
    pub left_out: usize,
    /// What members have said in the task's thread.
    pub thread: Vec<Entry>,
    /// The member has the tools of `desk mcp`, and its last words are posted.
    pub is_headless: bool,
    /// An earlier try at this prompt was cut off.
    pub is_retry: bool,
}

pub(super) fn render(prompts: &CommandPrompts, brief: &TaskBrief) -> String {
    let writer = TaskPromptWriter { prompts, brief };
    let mut prompt = format!(
        "[desk] [#{}] {} — you are @{}.",
        brief.channel.name,
        writer.subject(),
        brief.member.handle
    );
    for (number, step) in (1..).zip(writer.steps()) {
        prompt += &format!("\n{number}) {step}");
    }
    for line in goal_and_role(&brief.channel, &brief.member) {
        prompt += &format!("\n{line}");
    }

    let results = list_results(brief);
    let Some((task, text)) = &brief.task else {
        push_section(&mut prompt, "Their results:", &results);
        return prompt;
    };
    push_section(&mut prompt, "The tasks before it reported:", &results);
    push_quoted(&mut prompt, "The task:", Some(text));
    let thread = quote_messages(&brief.thread);
    push_section(&mut prompt, "Said in its thread:", &thread);

    match brief.duty {
        Duty::Review => push_quoted(&mut prompt, "Its summary:", task.summary.as_ref()),
        Duty::Question => {
            let reason = task.block.as_ref().map(|block| &block.text);
            push_quoted(&mut prompt, "Why it is blocked:", reason);
        }
        _ => push_quoted(&mut prompt, "What happened last:", task.feedback.as_ref()),
    }
    if brief.duty == Duty::Work
        && let Some(worktree) = &brief.workplace
    {
        push_worktree_problems(&mut prompt, worktree);
        push_quoted(&mut prompt, WARNING_TITLE, task.warning.as_ref());
    }
    prompt
}

/// The text to add to the running turn of a task's holder, if the task has a warning.
pub fn warning_in_turn(task: &Task) -> Option<String> {
    let warning = in_task_tags(task.warning.as_ref()?);
    Some(format!(
        "[desk] {WARNING_TITLE}\n{warning}\nThen go on with {}.",
        task.id
    ))
}

/// Writes the subject and the numbered steps of a prompt.
struct TaskPromptWriter<'a> {
    prompts: &'a CommandPrompts,
    brief: &'a TaskBrief,
}

impl TaskPromptWriter<'_> {
    fn subject(&self) -> String {
        match (&self.brief.duty, &self.brief.task) {
            (Duty::Work, Some((task, _))) => format!("Task {} is yours", task.id),
            (Duty::Review, Some((task, _))) => format!("Task {} needs your review", task.id),
            (Duty::Question, Some((task, _))) => format!("Task {} is blocked", task.id),
            _ => "Your tasks are finished".into(),
        }
    }

    fn steps(&self) -> Vec<String> {
        let brief = self.brief;
        let mut steps = match (&brief.duty, &brief.task) {
            (Duty::Work, Some((task, _))) => self.work_steps(task),
            (Duty::Review, Some((task, _))) => self.review_steps(task),
            (Duty::Question, Some((task, _))) => self.blocked_steps(task),
            _ => self.result_steps(),
        };
        if brief.is_headless && matches!(brief.duty, Duty::Work | Duty::Review) {
            steps.push(format!("After that, answer only {NO_REPLY}."));
        }
        if brief.is_retry {
            steps.push(CUT_OFF.into());
        }
        steps
    }

    /// Says how to run `desk tasks VERB`. `arguments` go before `--as`, and `trailing` after it.
    fn how_to(&self, verb: &str, arguments: &str, trailing: &str) -> String {
        let channel = &self.brief.channel.name;
        let member = &self.brief.member.handle;
        let start = self.prompts.task_command(verb, channel, arguments, member);
        let command = format!("{start} {trailing}");
        let command = command.trim_end();
        if self.brief.is_headless {
            format!("call the desk tool task_{verb}, or run: {command}")
        } else {
            format!("run: {command}")
        }
    }

    fn post_command(&self, conversation: &Conversation) -> String {
        self.prompts
            .post_command(conversation, &self.brief.member.handle)
    }

    fn work_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id.to_string();
        let done = self.how_to("done", &id, "'SUMMARY'");
        let block = self.how_to("block", &id, "'QUESTION'");
        let add = self.how_to("add", "", "'TITLE'");
        let mut steps = vec![
            format!("Do the task below. When it is complete, {done}"),
            format!("If you cannot go on without an answer, {block}"),
            format!("For further work that you find, {add}"),
            "Use done or block before this turn ends, since the end of a turn is not done. The summary \
             is all that later tasks learn of your work. desk tells the task's author, so mention nobody."
                .into(),
        ];

        if let Some(worktree) = &self.brief.workplace {
            steps.push(where_to_work(worktree, task));
            if !worktree.unread_notes.is_empty() {
                let notes = worktree.unread_notes.join(" and ");
                steps.push(format!("First read the project's rules there, in {notes}."));
            }
        }

        if task
            .prompt
            .as_ref()
            .is_some_and(|prompt| prompt.is_reminder)
        {
            steps.push(format!(
                "This is your one reminder: your last turn ended with neither. {BLOCK_IF_UNFINISHED}"
            ));
        } else if task.attempts > 0 {
            let attempt = task.attempts + 1;
            steps.push(format!(
                "This is attempt {attempt} of {MAX_ATTEMPTS}. {BLOCK_IF_UNFINISHED}"
            ));
        }
        steps
    }

    fn review_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id.to_string();
        let holder = task.holder.as_ref().map_or("", Handle::as_str);
        let mut request = format!(
            "Review what @{holder} has done for the task below. Check the work itself, and do not change it."
        );
        if task.snapshot.is_some() {
            request += " It has passed the check.";
            if self.brief.workplace.is_some() {
                request += " Your worktree has it as uncommitted changes.";
            }
            request += " To see the change";
            if self.brief.is_headless {
                request += " (with diff)";
            }
            request += ", ";
            request += &self.how_to("show", &format!("{id} --diff"), "");
        }

        let approve = self.how_to("review", &format!("{id} --approve"), "");
        let reject = self.how_to("review", &id, "--reject 'WHY'");
        vec![
            request,
            format!("If it is good, {approve}"),
            format!("If it is not, {reject}"),
            "Give one of these verdicts before this turn ends.".into(),
        ]
    }

    fn blocked_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id;
        let is_asked = task
            .awaited()
            .any(|asked| *asked == self.brief.member.handle);
        let first_step = match task.block.as_ref().map(|block| block.cause) {
            Some(BlockCause::Question) if is_asked => self.how_to_answer(task),
            Some(BlockCause::Dependency) => {
                let reorder = self.how_to("set", &format!("{id} --after ID"), "(or --after none)");
                format!("Your task below cannot start. To choose anew what it comes after, {reorder}")
            }
            _ => "Your task below is blocked, and another has been asked to move it. You need not act.".into(),
        };

        let cancel = self.how_to("set", &format!("{id} --cancel"), "");
        vec![first_step, format!("If it is no longer wanted, {cancel}")]
    }

    fn how_to_answer(&self, task: &Task) -> String {
        let news = "The task below is blocked by a question for you.";
        if self.brief.is_headless {
            return format!(
                "{news} Your last words in this turn are posted as your reply, and the work then goes on. \
                 If only the operator can answer, do not reply, but answer only {NO_REPLY}."
            );
        }
        let post = self.post_command(&Conversation::new(&self.brief.channel.name, task.file()));
        format!(
            "{news} Reply with: {post} 'ANSWER'. Post it once, and the work then goes on. \
             If only the operator can answer, do not reply."
        )
    }

    fn result_steps(&self) -> Vec<String> {
        let how_to_post = if self.brief.is_headless {
            "Your last words in this turn are posted in the channel".into()
        } else {
            let post = self.post_command(&Conversation::root(&self.brief.channel.name));
            format!("Post with: {post} 'TEXT'")
        };
        let add = self.how_to("add", "", "'TITLE'");
        vec![
            format!(
                "All the tasks that you added are finished. Tell whoever asked for the work how it stands. {how_to_post}"
            ),
            format!("Only if the goal needs more, {add}"),
        ]
    }
}

fn where_to_work(worktree: &TaskWorktree, task: &Task) -> String {
    let dir = inert_line(&worktree.dir.to_string_lossy());
    let mut text = format!("Work in {dir}, which has the newest {}", worktree.target);
    if worktree.is_resumed {
        text += ", and the work on this task so far as uncommitted changes";
    }

    if task.spec.no_code {
        return format!("{text}. This task is to change no files, and no change would land.");
    }
    let check = excerpt(worktree.check.as_str(), MAX_CHECK_CHARS);
    format!(
        "{text}. Do not commit, merge or switch branches. After done, desk lands your changes as one commit, \
         with the summary as its message, so give that a short subject line and then a body. \
         They land if this passes: {check}"
    )
}

fn push_worktree_problems(prompt: &mut String, worktree: &TaskWorktree) {
    if worktree.is_rolled_back {
        prompt.push_str(ROLLED_BACK);
    }
    let shown = worktree.conflicts.len().min(MAX_CONFLICTS);
    let files = worktree.conflicts[..shown].join("\n");
    if !files.is_empty() {
        push_quoted(prompt, CONFLICTS_TITLE, Some(&files));
    }
    let failure = worktree.setup_failure.as_ref();
    push_quoted(prompt, "The worktree's set-up has failed:", failure);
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
        text += &format!("\n{summary}");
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
