//! What a landing queue remembers.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::entry::EntryId;
use super::event::{Candidate, CheckFailure, LandingAction, Submission, TaskNews};
use super::evidence::Evidence;
use crate::protocol::team::Oid;

/// Flakes are counted for this long.
const FLAKE_SPAN: SignedDuration = SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum LandingStage {
    Queued,
    /// It conflicts with a candidate in the stack, and waits for that to land or leave.
    Crowded,
    /// Its candidate is in the stack.
    Checking,
    InReview,
    /// The target may be moving to its candidate just now.
    Publishing,
    Held(QueueHold),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum QueueHold {
    /// Git or the check could not be run. It is tried again at this time.
    Error(Timestamp),
    /// The user's own work in their checkout is in its way.
    Checkout,
    /// The sandbox refuses its check something.
    Sandbox,
    RedTarget,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct QueueEntry {
    pub submission: Submission,
    pub stage: LandingStage,
    /// How many errors in a row it has met.
    pub errors: u32,
    /// The tree of its last candidate that has itself passed the check, and that run's report.
    pub passed: Option<(Oid, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CheckRun {
    pub lane: usize,
    pub commit: Oid,
    pub is_stopped: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum TargetHealth {
    /// Nothing suggests that the tip fails the check.
    #[default]
    Trusted,
    /// The tip is to be checked next. It may have failed once already.
    Doubted(Option<CheckFailure>),
    Red(RedTarget),
}

/// The tip has failed the check twice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct RedTarget {
    pub failure: CheckFailure,
    pub retry_at: Timestamp,
    pub retries: u32,
    /// The sets of tasks that have been tried on it, and have not mended it. The oldest is first.
    pub tried: Vec<Vec<EntryId>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LandingQueue {
    pub(super) settings: u64,
    pub(super) lanes: usize,
    pub(super) tip: Option<Oid>,
    pub(super) target: TargetHealth,
    /// The last tip that has passed the check.
    pub(super) green_tip: Option<Oid>,
    /// The newest commit in which a task has landed.
    pub(super) last_landed: Option<Oid>,
    /// The oldest is first.
    pub(super) entries: Vec<QueueEntry>,
    pub(super) stack: Vec<Candidate>,
    pub(super) runs: Vec<CheckRun>,
    pub(super) evidence: Evidence,
    pub(super) flakes: Vec<Timestamp>,
    /// The actions that the present event has led to so far.
    #[serde(skip)]
    pub(super) actions: Vec<LandingAction>,
}

impl LandingQueue {
    /// Whether the queue was last brought up with these settings.
    pub fn goes_by(&self, settings: u64, lanes: usize) -> bool {
        self.settings == settings && self.lanes == lanes
    }

    pub fn is_checking(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether the target may be moving to this task's candidate just now.
    pub fn is_publishing(&self, task: EntryId) -> bool {
        self.entry(task)
            .is_some_and(|entry| entry.stage == LandingStage::Publishing)
    }

    /// Where the target was when the queue last looked at it or moved it.
    pub fn tip(&self) -> Option<&Oid> {
        self.tip.as_ref()
    }

    pub fn last_landed(&self) -> Option<&Oid> {
        self.last_landed.as_ref()
    }

    /// When the queue has something to try again, even if nothing else happens.
    pub fn due_at(&self) -> Option<Timestamp> {
        let due_times =
            self.entries
                .iter()
                .filter_map(|entry| match (&entry.stage, &self.target) {
                    (LandingStage::Held(QueueHold::Error(retry_at)), _) => Some(*retry_at),
                    (LandingStage::Held(QueueHold::RedTarget), TargetHealth::Red(red)) => {
                        Some(red.retry_at)
                    }
                    _ => None,
                });
        due_times.min()
    }

    /// How many runs of the last seven days have failed, though their work then passed.
    pub fn recent_flakes(&self, now: Timestamp) -> usize {
        let is_recent = |at: &&Timestamp| at.duration_until(now) < FLAKE_SPAN;
        self.flakes.iter().filter(is_recent).count()
    }

    pub(super) fn count_flake(&mut self, now: Timestamp) {
        self.flakes.retain(|at| at.duration_until(now) < FLAKE_SPAN);
        self.flakes.push(now);
    }

    pub(super) fn entry(&self, task: EntryId) -> Option<&QueueEntry> {
        let mut entries = self.entries.iter();
        entries.find(|entry| entry.submission.task == task)
    }

    pub(super) fn entry_mut(&mut self, task: EntryId) -> Option<&mut QueueEntry> {
        let mut entries = self.entries.iter_mut();
        entries.find(|entry| entry.submission.task == task)
    }

    /// The tasks whose stage passes `test`, oldest first.
    pub(super) fn tasks(&self, test: impl Fn(&LandingStage) -> bool) -> Vec<EntryId> {
        let entries = self.entries.iter().filter(|entry| test(&entry.stage));
        entries.map(|entry| entry.submission.task).collect()
    }

    pub(super) fn set_stage(&mut self, task: EntryId, stage: LandingStage) {
        if let Some(entry) = self.entry_mut(task) {
            entry.stage = stage;
        }
    }

    /// Makes each task whose stage passes `test` ready to be tried again.
    pub(super) fn requeue(&mut self, test: impl Fn(&LandingStage) -> bool) {
        for task in self.tasks(test) {
            self.set_stage(task, LandingStage::Queued);
        }
    }

    pub(super) fn awaits_review(&self, task: EntryId) -> bool {
        self.entry(task)
            .is_some_and(|entry| entry.submission.reviewer.is_some())
    }

    pub(super) fn position_of(&self, commit: &Oid) -> Option<usize> {
        let mut stack = self.stack.iter();
        stack.position(|candidate| candidate.commit == *commit)
    }

    /// Keeps only the first `length` candidates, and queues the tasks of the others again.
    pub(super) fn truncate_stack(&mut self, length: usize) {
        for candidate in self.stack.split_off(length.min(self.stack.len())) {
            self.set_stage(candidate.task, LandingStage::Queued);
        }
    }

    /// Takes a task out of the stack, with all that is built on it, and forgets its red runs.
    pub(super) fn set_aside(&mut self, task: EntryId) {
        if let Some(position) = self.stack.iter().position(|own| own.task == task) {
            self.truncate_stack(position);
        }
        self.evidence.forget(task);
        if let TargetHealth::Red(red) = &mut self.target {
            red.tried.retain(|tasks| !tasks.contains(&task));
        }
    }

    pub(super) fn remove(&mut self, task: EntryId) {
        self.set_aside(task);
        self.entries.retain(|entry| entry.submission.task != task);
    }

    pub(super) fn tell(&mut self, task: EntryId, news: TaskNews) {
        self.actions.push(LandingAction::Tell(task, news));
    }

    /// Holds a task, and has the board show why.
    pub(super) fn hold(&mut self, task: EntryId, hold: QueueHold, news: TaskNews) {
        if let Some(entry) = self.entry_mut(task) {
            entry.stage = LandingStage::Held(hold);
            entry.submission.is_held = true;
            self.tell(task, news);
        }
    }

    /// Ends the hold that the board shows, if it shows one.
    pub(super) fn end_shown_hold(&mut self, task: EntryId) {
        if let Some(entry) = self.entry_mut(task)
            && entry.submission.is_held
        {
            entry.submission.is_held = false;
            self.tell(task, TaskNews::HoldEnded);
        }
    }

    /// Queues the tasks that have this hold again, and ends it on the board.
    pub(super) fn release(&mut self, hold: &QueueHold) {
        for task in self.tasks(|stage| matches!(stage, LandingStage::Held(own) if own == hold)) {
            self.set_stage(task, LandingStage::Queued);
            self.end_shown_hold(task);
        }
    }

    pub(super) fn is_target_red(&self) -> bool {
        matches!(self.target, TargetHealth::Red(_))
    }
}
