//! The last part of a prompt from a task board, which says what to do and how to answer.

use super::commands::{ADD_ARGUMENTS, CommandPrompts};
use super::tags::escape;
use super::task_brief::{LandedWork, TaskBrief, TaskWorktree};
use crate::board::{BlockCause, Task};
use crate::protocol::agent::turn::NO_REPLY;
use crate::protocol::team::task::Duty;
use crate::protocol::text::{excerpt, inert_line, whole_words};
use crate::protocol::{Conversation, Handle};

const MAX_CHECK_CHARS: usize = 500;
const MAX_OTHER_TASKS: usize = 8;
const MAX_OTHER_TASK_CHARS: usize = 160;

pub(super) struct TaskSteps<'a> {
    pub prompts: &'a CommandPrompts,
    pub brief: &'a TaskBrief,
}

impl TaskSteps<'_> {
    pub fn list(&self) -> Vec<String> {
        match (&self.brief.duty, &self.brief.task) {
            (Duty::Work, Some((task, _))) => self.work_steps(task),
            (Duty::Review, Some((task, _))) => self.review_steps(task),
            (Duty::Question, Some((task, _))) => self.blocked_steps(task),
            _ => self.result_steps(),
        }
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

    fn how_to_add(&self) -> String {
        self.how_to("add", "", ADD_ARGUMENTS)
    }

    fn post_command(&self, conversation: &Conversation) -> String {
        self.prompts
            .post_command(conversation, &self.brief.member.handle)
    }

    /// `action` is what must be done within the turn.
    fn last_step(&self, action: &str) -> String {
        let step = format!("{action} before this turn ends. desk tells whoever needs to know");
        if self.brief.is_headless {
            format!("{step}, so then answer only {NO_REPLY}.")
        } else {
            format!("{step}, so mention nobody.")
        }
    }

    fn work_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id.to_string();
        let mut steps = Vec::new();
        let mut summary_use = "Give a summary: later tasks learn of your work only from that.";
        if let Some(worktree) = &self.brief.workplace {
            steps.extend(worktree_steps(worktree, task));
            if !task.spec.no_code {
                summary_use = "Give a summary with a short subject line, a blank line and a body: \
                               it is the commit's message, and all that later tasks learn of your work.";
            }
        }
        steps.extend(self.others_at_work());

        let done = self.how_to("done", &id, "'SUMMARY'");
        let block = self.how_to("block", &id, "'QUESTION'");
        let asked = self.asked_by_block(task);
        let add = self.how_to_add();
        steps.extend([
            format!("When the task is complete, {done}\n  {summary_use}"),
            format!("To ask @{asked} a question that you cannot go on without, {block}"),
            format!(
                "An idle member starts on any task that you add at once, or with --after {id} once yours is done. \
                 Only for needed work that is no part of yours, {add}"
            ),
            self.last_step("Use done or block"),
        ]);
        steps
    }

    /// Whom a question goes to if it mentions nobody.
    fn asked_by_block(&self, task: &Task) -> Handle {
        let can_answer = self
            .brief
            .channel
            .member(&task.author)
            .is_some_and(|author| !author.muted);
        if can_answer && task.author != self.brief.member.handle {
            return task.author.clone();
        }
        Handle::human()
    }

    fn others_at_work(&self) -> Option<String> {
        let tasks = &self.brief.under_way;
        if tasks.is_empty() {
            return None;
        }
        let mut step = "Leave these tasks to those who are at work on them:".to_owned();
        for task in tasks.iter().take(MAX_OTHER_TASKS) {
            step += &format!("\n  {}", describe_other(task));
        }
        if tasks.len() > MAX_OTHER_TASKS {
            step += &format!("\n  and {} more", tasks.len() - MAX_OTHER_TASKS);
        }
        Some(step)
    }

    fn review_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id.to_string();
        let holder = task.holder.as_ref().map_or("", Handle::as_str);
        let mut request =
            format!("Review what @{holder} has done. Check the work itself, and do not change it.");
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
            self.last_step("Give one of these verdicts"),
        ]
    }

    fn blocked_steps(&self, task: &Task) -> Vec<String> {
        let id = task.id;
        let first_step = match task.block.as_ref().map(|block| block.cause) {
            Some(BlockCause::Question) if task.awaits(&self.brief.member.handle) => {
                self.how_to_answer(task)
            }
            Some(BlockCause::Dependency) => {
                let reorder = self.how_to("set", &format!("{id} --after ID"), "(or --after none)");
                format!("To choose anew what it comes after, {reorder}")
            }
            _ => "Another has been asked to move it, so you need not act.".into(),
        };

        let cancel = self.how_to("set", &format!("{id} --cancel"), "");
        vec![first_step, format!("If it is no longer wanted, {cancel}")]
    }

    fn how_to_answer(&self, task: &Task) -> String {
        if self.brief.is_headless {
            return format!(
                "The question is for you. Your last words in this turn are posted as your reply, and the work then goes on. \
                 If only the operator can answer, do not reply, but answer only {NO_REPLY}."
            );
        }
        let post = self.post_command(&Conversation::new(&self.brief.channel.name, task.file()));
        format!(
            "The question is for you. Reply with: {post} 'ANSWER'. Post it once, and the work then goes on. \
             If only the operator can answer, do not reply."
        )
    }

    fn result_steps(&self) -> Vec<String> {
        let mut steps = Vec::from_iter(self.brief.delivery.as_ref().map(where_work_is));
        let asker = match &self.brief.asker {
            Some(asker) => format!("@{}, who asked for the work,", asker.as_word()),
            None => "whoever asked for the work".into(),
        };
        let how_to_post = if self.brief.is_headless {
            "Your last words in this turn are posted in the channel.".into()
        } else {
            let post = self.post_command(&Conversation::root(&self.brief.channel.name));
            format!("Post with: {post} 'TEXT'")
        };
        let add = self.how_to_add();
        steps.push(format!(
            "Tell {asker} how it stands, and mention them. {how_to_post}"
        ));
        steps.push(format!(
            "Only if what was asked needs more, leave the report until that is finished too, and {add}"
        ));
        steps
    }
}

fn worktree_steps(worktree: &TaskWorktree, task: &Task) -> Vec<String> {
    let dir = inert_line(&worktree.dir.to_string_lossy());
    let mut place = format!(
        "Work in {dir}, which is up to date with the branch {}",
        worktree.target
    );
    if worktree.is_resumed {
        place += ", and has the work on this task so far as uncommitted changes";
    }
    if task.spec.no_code {
        place += ". This task is to change no files, and no change would land.";
    } else {
        let check = excerpt(worktree.check.as_str(), MAX_CHECK_CHARS);
        place += &format!(
            ". Do not commit, merge or switch branches. desk lands your changes as one commit if this passes: {check}"
        );
    }

    let mut steps = vec![place];
    if !worktree.unread_notes.is_empty() {
        let notes = worktree.unread_notes.join(" and ");
        steps.push(format!("First read the project's rules there, in {notes}."));
    }
    steps
}

fn describe_other(task: &Task) -> String {
    let holder = task.holder.as_ref().map_or("", Handle::as_str);
    let title = whole_words(task.spec.title.as_str(), MAX_OTHER_TASK_CHARS);
    let mut line = format!("{} (@{holder}): {title}", task.id);
    if !task.spec.paths.is_empty() {
        let paths: Vec<&str> = task.spec.paths.iter().map(|path| path.as_str()).collect();
        line += &format!(
            ", in {}",
            whole_words(&paths.join(", "), MAX_OTHER_TASK_CHARS)
        );
    }
    escape(&line)
}

fn where_work_is(work: &LandedWork) -> String {
    let target = &work.target;
    let landed = format!(
        "What is done has passed the check and landed on the branch {target}, which your worktree has."
    );
    if work.is_users_branch {
        return format!("{landed} That is the user's own branch.");
    }
    format!("{landed} The user gets it with: git merge {target}")
}
