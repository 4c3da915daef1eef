//! One line of a board's log.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::team::task::{ProjectPath, TaskChanges, TaskId, TaskSpec};
use crate::protocol::team::{Branch, Oid};
use crate::protocol::{Body, Handle, HostName, MessageId};

/// Steps that happen together or not at all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoardCommit {
    pub version: u32,
    /// Its place in the log, from 1.
    pub number: u64,
    /// A request that is repeated has the same id, and so is carried out once.
    pub id: MessageId,
    pub at: Timestamp,
    /// In a shared channel, the host that has decided on it, and that posts its notes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    pub steps: Vec<TaskStep>,
}

impl BoardCommit {
    pub const VERSION: u32 = 1;
}

/// One thing that happens to one task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskStep {
    pub task: TaskId,
    pub by: Handle,
    /// `by` is a member with a session, so the limits on agents count this step.
    #[serde(
        default,
        rename = "byAgent",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub is_by_agent: bool,
    /// The id of the note that announces the step.
    pub note: MessageId,
    /// The members whom that note wakes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wakes: Vec<Handle>,
    /// The step is one of many alike, which an earlier note speaks for. It gets no note of its own.
    #[serde(default, rename = "quiet", skip_serializing_if = "std::ops::Not::not")]
    pub is_quiet: bool,
    #[serde(flatten)]
    pub event: TaskEvent,
}

/// All the tasks that follow from one thing that a person or a script has asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// The first of those tasks, which stands for all of them.
    pub first: TaskId,
    /// The agent that is woken with their results.
    pub reports_to: Option<Handle>,
}

/// Why a task is blocked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BlockCause {
    /// Its holder has asked a question.
    Question,
    /// It has failed too many attempts.
    Attempts,
    /// A task that it comes after has been cancelled.
    Dependency,
}

/// Why desk holds a task. [`Hold`](crate::protocol::hold::Hold) describes each cause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HoldCause {
    #[default]
    Workspace,
    RedTarget,
}

/// What a step does to its task.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    tag = "step",
    rename_all = "lowercase",
    rename_all_fields = "camelCase"
)]
pub enum TaskEvent {
    Added {
        spec: TaskSpec,
        brief: Option<Body>,
        /// With `None`, the task is the first of a request, and its author hears of its result.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        part_of: Option<Request>,
    },
    Changed(TaskChanges),
    /// Its title or its brief is changed. The new text is put in the step that added it.
    Reworded,
    Taken {
        holder: Handle,
        claim: u32,
    },
    /// Whoever the task waits for is woken again.
    Prompted {
        why: String,
        is_reminder: bool,
    },
    /// The task is open again, and its next holder is told why.
    Released {
        why: String,
        costs_attempt: bool,
        /// Its holder had no fair turn, so the next is told what this one was told.
        #[serde(
            default,
            rename = "excused",
            skip_serializing_if = "std::ops::Not::not"
        )]
        is_excused: bool,
        /// The files in which its work conflicts with the target.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        conflicts: Vec<ProjectPath>,
    },
    Blocked {
        cause: BlockCause,
        text: String,
        asked: Vec<Handle>,
    },
    /// A blocked or finished task is open again.
    Reopened {
        answer: Option<String>,
        /// The reason that was given with `set --reopen`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        why: Option<String>,
    },
    /// No agent can move the task any more, so it waits for a person.
    Escalated {
        why: String,
    },
    /// With a reviewer, the task is not done until that member approves.
    Finished {
        summary: Body,
        reviewer: Option<Handle>,
        /// It is not done until its work has landed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        lands: bool,
    },
    /// This snapshot of its holder's worktree is what will be checked, reviewed and landed.
    Pinned {
        snapshot: Oid,
    },
    /// Its landing waits for a review.
    Referred {
        reviewer: Handle,
        why: String,
    },
    /// Something that only a person can fix is in the task's way. With no `why`, it no longer is.
    Held {
        why: Option<String>,
        /// A log of 0.2.0 has none. The landing queue then checks the task again, and records it.
        #[serde(default)]
        cause: HoldCause,
    },
    Landed {
        commit: Oid,
        target: Branch,
    },
    /// Its work conflicts with that of another task, or else with the target.
    Clashed {
        other: Option<TaskId>,
        text: String,
    },
    /// A remark in the task's thread, which changes nothing.
    Noted {
        text: String,
    },
    Approved,
    Cancelled,
    /// All of an agent's tasks are finished, and it is told so. The step names the last of them.
    Reported {
        author: Handle,
        count: usize,
    },
}
