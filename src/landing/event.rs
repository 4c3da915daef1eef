//! What a landing queue is told, and what it asks for.

use serde::{Deserialize, Serialize};

use super::entry::EntryId;
use crate::protocol::team::Oid;
use crate::protocol::{Handle, MessageId};

/// Work that has been handed in, as it stands now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Submission {
    pub task: EntryId,
    /// The note with which its holder got the task. Work that is handed in again has another, and
    /// a merge has none.
    pub claim: Option<MessageId>,
    pub snapshot: Oid,
    /// Who has yet to approve it, once it has passed the check.
    pub reviewer: Option<Handle>,
    /// The board shows it as waiting for a review.
    pub is_in_review: bool,
    /// The board shows a hold on it.
    pub is_held: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Candidate {
    pub task: EntryId,
    pub commit: Oid,
    pub tree: Oid,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckFailure {
    /// How the run ended, and the end of its output.
    pub report: String,
    /// What the sandbox refused, if that seems to be the cause.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug)]
pub enum LandingEvent {
    /// Whoever carried out the earlier actions is gone, and no check is running.
    Restarted,
    /// The user has run `desk up`, so everything that is held is tried again.
    BroughtUp {
        /// A hash of all that decides what a check does.
        settings: u64,
        lanes: usize,
        /// A commit that has just been checked outside the queue.
        checked: Option<(Oid, CheckResult)>,
    },
    /// The target's tip, and all the work that waits, oldest first. This comes before any check is
    /// started, before each [`Self::Checked`], and at [`LandingQueue::due_at`](super::LandingQueue::due_at).
    Observed {
        tip: Oid,
        waiting: Vec<Submission>,
    },
    /// Something has changed that may have kept a task from landing.
    Disturbed,
    /// The answer to [`LandingAction::Build`], in the order of its tasks.
    Built(Vec<(EntryId, BuildResult)>),
    Checked {
        lane: usize,
        result: CheckResult,
    },
    /// The answer to [`LandingAction::Publish`] or [`LandingAction::Recover`].
    Published(PublishResult),
}

#[derive(Clone, Debug)]
pub enum BuildResult {
    Built(Candidate),
    /// Like `Built`, for a merge that changes no file of its parent.
    SameFiles(Candidate),
    /// It conflicts only with candidates that have not landed.
    Crowded,
    /// The task has been sent back to its holder, or to a person for approval.
    TurnedAway,
    /// The user's own work in their checkout is in its way.
    Obstructed(String),
    Failed(String),
}

#[derive(Clone, Debug)]
pub enum CheckResult {
    /// The text is the run's report.
    Green(String),
    Red(CheckFailure),
    /// The check was not run, since a hook has refused or reworded a candidate.
    Outdated,
    /// The queue has asked for it to be stopped.
    Stopped,
    /// The check could not be run, which says nothing about the code.
    Failed(String),
}

#[derive(Clone, Debug)]
pub enum PublishResult {
    Landed,
    /// The target has not moved to the candidates, and the user's checkout is as it was.
    Abandoned,
    /// Like `Abandoned`, because the user's own work is in the way of these tasks.
    Obstructed(Vec<(EntryId, String)>),
    /// Like `Abandoned`, because of an error.
    Failed(String),
}

/// `Build`, `Publish` and `Recover` must be answered before any other event is given.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LandingAction {
    /// Makes a chain of candidates on `parent`, which is `tip` or a candidate above it.
    Build {
        tip: Oid,
        parent: Oid,
        tasks: Vec<Submission>,
    },
    /// `candidates` lead from the tip to `commit`. With none, the tip itself is checked.
    Check {
        lane: usize,
        commit: Oid,
        candidates: Vec<Candidate>,
    },
    /// The lane stays busy until it has answered.
    Stop { lane: usize },
    /// Moves the target from `tip` to the last candidate. The queue must be on disk first.
    Publish {
        tip: Oid,
        candidates: Vec<Candidate>,
    },
    /// Finds out whether a `Publish` has happened, and undoes any half of one.
    Recover {
        tip: Oid,
        candidates: Vec<Candidate>,
    },
    /// Records news on the board. This must be done before the queue is saved, and may be repeated.
    Tell(EntryId, TaskNews),
    /// The target passes the check, or fails it with this report. This is recorded like `Tell`.
    ReportTarget(Option<String>),
    /// The target has been moved by someone else, and may have lost this commit, which had landed.
    LookForLanded(Oid),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TaskNews {
    Landed(Oid),
    /// The task has passed the check, with this report, and is now to be reviewed.
    Passed {
        reviewer: Handle,
        report: String,
    },
    /// The task is to blame for a red check.
    Red(CheckFailure),
    /// The task fails the check, because of something that only the user can allow.
    Refused(CheckFailure),
    /// A run with this task has failed, and a later one has passed.
    Flaked(CheckFailure),
    /// The check fails on the target itself, and with this task too.
    TargetIsRed(CheckFailure),
    Held(String),
    HoldEnded,
}
