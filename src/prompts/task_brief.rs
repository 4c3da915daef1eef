//! All that a prompt from a task board is written from.

use super::tags::LinkedFile;
use crate::board::Task;
use crate::protocol::team::task::Duty;
use crate::protocol::team::{Branch, Script};
use crate::protocol::{Author, Channel, Entry, Member};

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
    /// What members have said in the task's thread, other than what is in `news`.
    pub thread: Vec<Entry>,
    pub news: HolderNews,
    /// The files that the task's brief and its thread link.
    pub linked_files: Vec<LinkedFile>,
    /// The tasks that other members are working on.
    pub under_way: Vec<Task>,
    /// For a report, who has asked for the work.
    pub asker: Option<Author>,
    /// For a report in a team, where the work has landed.
    pub delivery: Option<LandedWork>,
    /// The member has the tools of `desk mcp`, and its last words are posted.
    pub is_headless: bool,
    /// An earlier try at this prompt was cut off.
    pub is_retry: bool,
}

/// What the holder of a task has yet to be shown.
#[derive(Clone, Debug, Default)]
pub struct HolderNews {
    /// What others have said in the task's thread.
    pub notes: Vec<Entry>,
    /// The task's text, if that has changed.
    pub brief: Option<String>,
}

impl HolderNews {
    pub fn is_empty(&self) -> bool {
        self.notes.is_empty() && self.brief.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct LandedWork {
    pub target: Branch,
    /// The target is the user's own branch, so there is nothing to merge.
    pub is_users_branch: bool,
}
