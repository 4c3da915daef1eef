//! Decides which task is to blame for red checks.
//!
//! A red run casts suspicion on all the tasks in it, and a task that later passes is cleared. Once
//! a run has one suspect left, it is a *strike* against that task. One strike may be a flake. A task
//! is guilty after two, provided that some check has passed since, so that the cause is not a red
//! target or a broken network.

use serde::{Deserialize, Serialize};

use super::entry::EntryId;
use super::event::CheckFailure;

const STRIKES_TO_BLAME: usize = 2;

/// After this many red runs with no green one between them, the target itself is in doubt.
const REDS_TO_DOUBT_TARGET: u32 = 4;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RedRun {
    /// Those of its tasks that have not passed since, in the order of the stack.
    suspects: Vec<EntryId>,
    /// How many tasks it had.
    size: usize,
    failure: CheckFailure,
    is_followed_by_green: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Evidence {
    runs: Vec<RedRun>,
    reds_in_a_row: u32,
}

impl Evidence {
    pub fn record_red(&mut self, tasks: Vec<EntryId>, failure: CheckFailure) {
        self.reds_in_a_row += 1;
        self.runs.push(RedRun {
            size: tasks.len(),
            suspects: tasks,
            failure,
            is_followed_by_green: false,
        });
    }

    /// Clears these tasks. Returns the failures that nobody is left to blame for, which were
    /// flakes, each with its last suspect.
    pub fn record_green(&mut self, tasks: &[EntryId]) -> Vec<(EntryId, CheckFailure)> {
        self.reds_in_a_row = 0;
        let mut flakes = Vec::new();
        for run in &mut self.runs {
            let last_suspect = run.suspects.last().copied();
            run.is_followed_by_green = true;
            run.suspects.retain(|suspect| !tasks.contains(suspect));
            if run.suspects.is_empty()
                && let Some(task) = last_suspect
            {
                flakes.push((task, run.failure.clone()));
            }
        }
        self.runs.retain(|run| !run.suspects.is_empty());
        flakes
    }

    /// Drops the runs that this task may have made red, since they prove nothing about the others.
    pub fn forget(&mut self, task: EntryId) {
        self.runs.retain(|run| !run.suspects.contains(&task));
    }

    /// Someone else has moved the target, so earlier green runs no longer speak for it.
    pub fn forget_greens(&mut self) {
        for run in &mut self.runs {
            run.is_followed_by_green = false;
        }
    }

    pub fn doubts_target(&self) -> bool {
        self.reds_in_a_row >= REDS_TO_DOUBT_TARGET
    }

    fn strikes(&self, task: EntryId) -> impl DoubleEndedIterator<Item = &RedRun> {
        self.runs.iter().filter(move |run| run.suspects == [task])
    }

    pub fn has_strike(&self, task: EntryId) -> bool {
        self.strikes(task).next().is_some()
    }

    pub fn has_enough_strikes(&self, task: EntryId) -> bool {
        self.strikes(task).count() >= STRIKES_TO_BLAME
    }

    /// Whether a check without this task has passed since one of its strikes.
    pub fn passes_without(&self, task: EntryId) -> bool {
        self.strikes(task).any(|run| run.is_followed_by_green)
    }

    /// If the task is guilty, returns the newest of the failures that had the fewest other tasks.
    pub fn proof_against(&self, task: EntryId) -> Option<&CheckFailure> {
        if !self.has_enough_strikes(task) || !self.passes_without(task) {
            return None;
        }
        let clearest = self.strikes(task).rev().min_by_key(|run| run.size)?;
        Some(&clearest.failure)
    }

    /// The suspects of the smallest red run that no task with a strike accounts for.
    pub fn unexplained(&self) -> Option<&[EntryId]> {
        let suspects = self.runs.iter().map(|run| run.suspects.as_slice());
        suspects
            .filter(|tasks| !tasks.iter().any(|task| self.has_strike(*task)))
            .min_by_key(|tasks| tasks.len())
    }
}
