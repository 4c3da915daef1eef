//! Decides what a landing queue checks next.
//!
//! Tasks that wait together are checked together, spread over the free lanes. A red run of several
//! tasks is split in halves. A task with a strike lets the others go first, since their green run
//! is the proof that the check still works.

use jiff::Timestamp;

use super::entry::EntryId;
use super::event::{LandingAction, TaskNews};
use super::state::{CheckRun, LandingQueue, LandingStage, QueueHold, TargetHealth};
use crate::protocol::team::Oid;

const MAX_BATCH: usize = 16;

enum NextCheck {
    Tasks(Vec<EntryId>),
    Target,
    Nothing,
}

impl LandingQueue {
    pub(super) fn plan(&mut self, now: Timestamp) {
        let Some(tip) = self.tip.clone() else {
            return;
        };
        if !self.being_published().is_empty() {
            return;
        }
        if matches!(self.target, TargetHealth::Doubted(_)) && self.green_tip == self.tip {
            self.trust_target();
        }
        self.drop_unchecked_candidates();
        self.blame();
        self.stop_useless_runs();
        if self.free_lanes().next().is_none() {
            return;
        }

        match self.next_check(now) {
            NextCheck::Tasks(tasks) => self.build(tip, &tasks),
            NextCheck::Target => {
                self.green_tip = None;
                if self.target == TargetHealth::Trusted {
                    self.target = TargetHealth::Doubted(None);
                }
                self.start_run(tip);
            }
            NextCheck::Nothing => {}
        }
    }

    fn live_runs(&self) -> impl Iterator<Item = &CheckRun> {
        self.runs.iter().filter(|run| !run.is_stopped)
    }

    fn free_lanes(&self) -> impl Iterator<Item = usize> {
        let is_free = |lane: &usize| self.runs.iter().all(|run| run.lane != *lane);
        (0..self.lanes.max(1)).filter(is_free)
    }

    /// The stack ends with the last candidate that a check is running on.
    fn drop_unchecked_candidates(&mut self) {
        let positions = self
            .live_runs()
            .filter_map(|run| self.position_of(&run.commit));
        let length = positions.max().map_or(0, |position| position + 1);
        self.truncate_stack(length);
        if self.stack.is_empty() {
            self.requeue(|stage| *stage == LandingStage::Crowded);
        }
    }

    fn blame(&mut self) {
        for task in self.tasks(|stage| *stage == LandingStage::Queued) {
            let Some(failure) = self.evidence.proof_against(task).cloned() else {
                continue;
            };
            if failure.refusal.is_some() {
                self.set_aside(task);
                self.hold(task, QueueHold::Sandbox, TaskNews::Refused(failure));
            } else {
                self.remove(task);
                self.tell(task, TaskNews::Red(failure));
            }
        }
    }

    fn stop_useless_runs(&mut self) {
        let is_target_in_question = self.target != TargetHealth::Trusted;
        let mut useless = Vec::new();
        for run in self.live_runs() {
            let checks_target = is_target_in_question && self.tip.as_ref() == Some(&run.commit);
            if !checks_target && self.position_of(&run.commit).is_none() {
                useless.push(run.lane);
            }
        }
        for run in &mut self.runs {
            if useless.contains(&run.lane) {
                run.is_stopped = true;
                self.actions.push(LandingAction::Stop { lane: run.lane });
            }
        }
    }

    fn next_check(&mut self, now: Timestamp) -> NextCheck {
        let is_running = self.live_runs().next().is_some();
        match self.target {
            TargetHealth::Trusted if is_running => self.next_on_stack(),
            TargetHealth::Trusted => self.next_on_tip(),
            _ if is_running => NextCheck::Nothing,
            TargetHealth::Doubted(_) => NextCheck::Target,
            TargetHealth::Red(_) => self.next_on_red_target(now),
        }
    }

    /// No check is running.
    fn next_on_tip(&self) -> NextCheck {
        let queued = self.tasks(|stage| *stage == LandingStage::Queued);
        let Some(&oldest) = queued.first() else {
            return NextCheck::Nothing;
        };
        if self.evidence.doubts_target() {
            return NextCheck::Target;
        }
        if let Some(suspects) = self.evidence.unexplained() {
            return NextCheck::Tasks(suspects[..suspects.len().div_ceil(2)].to_vec());
        }

        let batch = self.next_batch();
        if !batch.is_empty() {
            return NextCheck::Tasks(batch);
        }
        // Only tasks with a strike are left, and nothing has passed since.
        if self.evidence.has_enough_strikes(oldest) {
            return NextCheck::Target;
        }
        NextCheck::Tasks(vec![oldest])
    }

    /// A check is running, so the next one would have to assume that it passes.
    fn next_on_stack(&self) -> NextCheck {
        let mut stack = self.stack.iter();
        let is_likely_red = stack.any(|candidate| self.evidence.has_strike(candidate.task));
        if is_likely_red || self.evidence.unexplained().is_some() {
            return NextCheck::Nothing;
        }
        let batch = self.next_batch();
        if let Some(first) = batch.first()
            && let Some(top) = self.stack.last()
            && self.awaits_review(*first) == self.awaits_review(top.task)
        {
            return NextCheck::Tasks(batch);
        }
        NextCheck::Nothing
    }

    /// One lane's share of the queued tasks. They are either all to be reviewed or all to land.
    fn next_batch(&self) -> Vec<EntryId> {
        let mut queued = self.tasks(|stage| *stage == LandingStage::Queued);
        let has_errors = |task: EntryId| self.entry(task).is_some_and(|entry| entry.errors > 0);
        let goes_alone =
            |task: &&EntryId| self.evidence.passes_without(**task) || has_errors(**task);
        if let Some(&task) = queued.iter().find(goes_alone) {
            return vec![task];
        }

        queued.retain(|task| !self.evidence.has_strike(*task));
        let mut batch = self.of_first_kind(queued);
        let share = batch.len().div_ceil(self.free_lanes().count().max(1));
        batch.truncate(share.min(MAX_BATCH));
        batch
    }

    fn of_first_kind(&self, mut tasks: Vec<EntryId>) -> Vec<EntryId> {
        let awaits_review = tasks.first().is_some_and(|task| self.awaits_review(*task));
        tasks.retain(|task| self.awaits_review(*task) == awaits_review);
        tasks
    }

    /// Any task may mend the target, so each is tried alone, and then all of them together.
    fn next_on_red_target(&mut self, now: Timestamp) -> NextCheck {
        let waiting = self.tasks(|stage| {
            matches!(
                stage,
                LandingStage::Queued | LandingStage::Held(QueueHold::RedTarget)
            )
        });
        let unheld = self.tasks(|stage| *stage == LandingStage::Queued);
        let mut tries: Vec<Vec<EntryId>> = waiting.iter().map(|task| vec![*task]).collect();
        let mut together = self.of_first_kind(waiting.clone());
        together.truncate(MAX_BATCH);
        tries.push(together);

        let TargetHealth::Red(red) = &mut self.target else {
            return NextCheck::Nothing;
        };
        if waiting.is_empty() {
            return NextCheck::Nothing;
        }
        if let Some(tasks) = tries.into_iter().find(|tasks| !red.tried.contains(tasks)) {
            red.tried.push(tasks.clone());
            return NextCheck::Tasks(tasks);
        }
        if red.retry_at <= now {
            return NextCheck::Target;
        }

        let news = TaskNews::TargetIsRed(red.failure.clone());
        for task in unheld {
            self.hold(task, QueueHold::RedTarget, news.clone());
        }
        NextCheck::Nothing
    }

    fn build(&mut self, tip: Oid, tasks: &[EntryId]) {
        let parent = self.stack.last().map_or(&tip, |top| &top.commit).clone();
        let entries = tasks.iter().filter_map(|task| self.entry(*task));
        let tasks = entries.map(|entry| entry.submission.clone()).collect();
        self.actions
            .push(LandingAction::Build { tip, parent, tasks });
    }

    /// Starts a check of the tip, or of the top of the stack.
    pub(super) fn start_run(&mut self, commit: Oid) {
        let Some(lane) = self.free_lanes().next() else {
            return;
        };
        self.runs.push(CheckRun {
            lane,
            commit: commit.clone(),
            is_stopped: false,
        });
        let candidates = self.stack.clone();
        self.actions.push(LandingAction::Check {
            lane,
            commit,
            candidates,
        });
    }
}
