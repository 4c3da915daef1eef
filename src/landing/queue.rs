//! What each event does to a landing queue.

use std::mem;

use jiff::Timestamp;

use super::entry::EntryId;
use super::event::{
    BuildResult, Candidate, CheckFailure, CheckResult, LandingAction, LandingEvent, PublishResult,
    Submission, TaskNews,
};
use super::evidence::Evidence;
use super::state::{LandingQueue, LandingStage, QueueEntry, QueueHold, RedTarget, TargetHealth};
use crate::protocol::backoff::Backoff;
use crate::protocol::team::Oid;

const ERROR_BACKOFF: Backoff = Backoff::from_secs(1, 5 * 60);
const RED_TARGET_BACKOFF: Backoff = Backoff::from_secs(10, 30 * 60);

/// An error may pass by itself, so the board shows it only after this many in a row.
const ERRORS_BEFORE_HOLD: u32 = 3;

fn after(now: Timestamp, backoff: Backoff, failures: u32) -> Timestamp {
    now.saturating_add(backoff.delay(failures)).unwrap_or(now)
}

impl LandingQueue {
    pub fn handle(&mut self, event: LandingEvent, now: Timestamp) -> Vec<LandingAction> {
        // After these, the tip and the board may be anything, until they are observed again.
        let awaits_observation = matches!(
            event,
            LandingEvent::Restarted
                | LandingEvent::BroughtUp { .. }
                | LandingEvent::Disturbed
                | LandingEvent::Published(_)
        );
        match event {
            LandingEvent::Restarted => self.restart(),
            LandingEvent::BroughtUp {
                settings,
                lanes,
                checked,
            } => self.bring_up(settings, lanes, checked),
            LandingEvent::Observed { tip, waiting } => {
                self.observe_tip(tip);
                self.observe_tasks(waiting, now);
            }
            LandingEvent::Disturbed => self.requeue(|stage| {
                matches!(
                    stage,
                    LandingStage::Held(QueueHold::Checkout | QueueHold::Error(_))
                )
            }),
            LandingEvent::Built(results) => self.stack_up(results, now),
            LandingEvent::Checked { lane, result } => self.end_run(lane, result, now),
            LandingEvent::Published(result) => self.end_publishing(result, now),
        }
        if !awaits_observation {
            self.plan(now);
        }
        mem::take(&mut self.actions)
    }

    fn restart(&mut self) {
        self.runs.clear();
        let candidates = self.being_published();
        self.truncate_stack(candidates.len());
        if let Some(tip) = self.tip.clone()
            && !candidates.is_empty()
        {
            self.actions
                .push(LandingAction::Recover { tip, candidates });
        }
    }

    pub(super) fn being_published(&self) -> Vec<Candidate> {
        let stack = self.stack.iter().cloned();
        stack
            .take_while(|candidate| self.is_publishing(candidate.task))
            .collect()
    }

    fn bring_up(&mut self, settings: u64, lanes: usize, checked: Option<(Oid, CheckResult)>) {
        if mem::replace(&mut self.settings, settings) != settings {
            self.truncate_stack(0);
            self.green_tip = None;
            for entry in &mut self.entries {
                entry.passed = None;
            }
        }
        self.lanes = lanes;
        self.evidence = Evidence::default();
        self.requeue(|stage| matches!(stage, LandingStage::Held(_)));

        self.target = TargetHealth::Doubted(None);
        match checked {
            Some((commit, CheckResult::Green(_))) => self.green_tip = Some(commit),
            // This counts as the tip's first red run, unless the tip turns out to be another commit.
            Some((commit, CheckResult::Red(failure))) if self.stack.is_empty() => {
                self.green_tip = None;
                self.observe_tip(commit);
                self.target = TargetHealth::Doubted(Some(failure));
            }
            _ => {}
        }
    }

    /// The queue knows of its own moves already, so a new tip is someone else's doing.
    fn observe_tip(&mut self, tip: Oid) {
        if self.tip.as_ref() == Some(&tip) {
            return;
        }
        self.tip = Some(tip);
        self.truncate_stack(0);
        self.evidence.forget_greens();
        if self.target != TargetHealth::Trusted {
            self.target = TargetHealth::Doubted(None);
        }
        self.release(&QueueHold::Sandbox);
        self.requeue(|stage| *stage == LandingStage::Held(QueueHold::Checkout));
        if let Some(landed) = self.last_landed.clone() {
            self.actions.push(LandingAction::LookForLanded(landed));
        }
    }

    fn observe_tasks(&mut self, waiting: Vec<Submission>, now: Timestamp) {
        for entry in self.entries.clone() {
            let old = entry.submission;
            let still_waits = waiting.iter().any(|new| {
                new.task == old.task && new.claim == old.claim && new.snapshot == old.snapshot
            });
            if !still_waits {
                self.remove(old.task);
            }
        }
        for submission in waiting {
            self.observe_task(submission, now);
        }
    }

    fn observe_task(&mut self, submission: Submission, now: Timestamp) {
        let task = submission.task;
        let Some(entry) = self.entry_mut(task) else {
            let stage = if submission.is_in_review {
                LandingStage::InReview
            } else {
                LandingStage::Queued
            };
            self.entries.push(QueueEntry {
                submission,
                stage,
                errors: 0,
                passed: None,
            });
            return;
        };

        let has_new_reviewer = entry.submission.reviewer != submission.reviewer;
        let next_stage = match &entry.stage {
            LandingStage::InReview if submission.is_in_review => None,
            _ if submission.is_in_review => Some(LandingStage::InReview),
            LandingStage::InReview => Some(LandingStage::Queued),
            // A stack is either all to be reviewed or all to land.
            LandingStage::Checking if has_new_reviewer => Some(LandingStage::Queued),
            LandingStage::Held(QueueHold::Error(retry_at)) if *retry_at > now => None,
            LandingStage::Held(QueueHold::Error(_)) => Some(LandingStage::Queued),
            // A hold that the board does not show would be a wait in silence.
            LandingStage::Held(_) if !submission.is_held => Some(LandingStage::Queued),
            _ => None,
        };
        entry.submission = submission;
        if let Some(stage) = next_stage {
            self.set_aside(task);
            self.set_stage(task, stage);
        }
    }

    fn stack_up(&mut self, results: Vec<(EntryId, BuildResult)>, now: Timestamp) {
        let old_length = self.stack.len();
        let mut has_same_files = true;
        for (task, result) in results {
            match result {
                BuildResult::Built(candidate) => {
                    has_same_files = false;
                    self.push_candidate(candidate);
                }
                BuildResult::SameFiles(candidate) => self.push_candidate(candidate),
                BuildResult::Crowded => self.set_stage(task, LandingStage::Crowded),
                BuildResult::TurnedAway => self.remove(task),
                BuildResult::Obstructed(why) => self.obstruct(task, why),
                BuildResult::Failed(why) => self.note_error(task, why, now),
            }
        }

        let Some(top) = self.stack.get(old_length..).and_then(<[_]>::last).cloned() else {
            return;
        };
        if has_same_files && old_length == 0 && self.green_tip == self.tip {
            return self.publish(self.stack.len());
        }
        match self.entry(top.task).and_then(|entry| entry.passed.clone()) {
            Some((tree, report)) if tree == top.tree => self.pass(self.stack.len(), &report, now),
            _ => self.start_run(top.commit),
        }
    }

    fn push_candidate(&mut self, candidate: Candidate) {
        let task = candidate.task;
        self.stack.push(candidate);
        self.set_stage(task, LandingStage::Checking);
        let has_errors = self.entry(task).is_some_and(|entry| entry.errors > 0);
        if !has_errors && !self.is_target_red() {
            self.end_shown_hold(task);
        }
    }

    fn obstruct(&mut self, task: EntryId, why: String) {
        self.set_aside(task);
        self.hold(task, QueueHold::Checkout, TaskNews::Held(why));
    }

    fn note_error(&mut self, task: EntryId, why: String, now: Timestamp) {
        self.set_aside(task);
        let Some(entry) = self.entry_mut(task) else {
            return;
        };
        entry.errors = entry.errors.saturating_add(1);
        let hold = QueueHold::Error(after(now, ERROR_BACKOFF, entry.errors));
        if entry.errors < ERRORS_BEFORE_HOLD {
            entry.stage = LandingStage::Held(hold);
        } else {
            self.hold(task, hold, TaskNews::Held(why));
        }
    }

    fn end_run(&mut self, lane: usize, result: CheckResult, now: Timestamp) {
        let Some(index) = self.runs.iter().position(|run| run.lane == lane) else {
            return;
        };
        let run = self.runs.remove(index);
        if run.is_stopped {
            return;
        }
        if self.tip.as_ref() == Some(&run.commit) {
            return self.judge_target(result, now);
        }
        let Some(position) = self.position_of(&run.commit) else {
            return;
        };

        let tasks: Vec<EntryId> = self.stack[..=position].iter().map(|own| own.task).collect();
        match result {
            CheckResult::Green(report) => {
                self.clear_errors(&tasks);
                self.pass(tasks.len(), &report, now);
            }
            // On a red target, a red run says nothing about its tasks.
            CheckResult::Red(_) if self.is_target_red() => {}
            CheckResult::Red(failure) => {
                self.clear_errors(&tasks);
                self.evidence.record_red(tasks, failure);
            }
            CheckResult::Outdated | CheckResult::Stopped => {
                if let TargetHealth::Red(red) = &mut self.target {
                    red.tried.pop();
                }
                self.truncate_stack(0);
            }
            CheckResult::Failed(why) => self.fail_run(&tasks, &why, now),
        }
    }

    /// One candidate may be the cause, as with a name that this disk cannot hold. So a task that
    /// has met an error is tried alone from then on.
    fn fail_run(&mut self, tasks: &[EntryId], why: &str, now: Timestamp) {
        for task in tasks {
            self.note_error(*task, why.to_owned(), now);
        }
    }

    fn clear_errors(&mut self, tasks: &[EntryId]) {
        for task in tasks {
            if let Some(entry) = self.entry_mut(*task) {
                entry.errors = 0;
            }
            self.end_shown_hold(*task);
        }
    }

    /// The first `length` candidates have passed together. They go to their reviewers, or land.
    fn pass(&mut self, length: usize, report: &str, now: Timestamp) {
        let passed = self.stack[..length].to_vec();
        let Some(top) = passed.last() else {
            return;
        };
        if let Some(entry) = self.entry_mut(top.task) {
            entry.passed = Some((top.tree.clone(), report.to_owned()));
        }
        let tasks: Vec<EntryId> = passed.iter().map(|candidate| candidate.task).collect();
        for (task, failure) in self.evidence.record_green(&tasks) {
            self.count_flake(now);
            self.tell(task, TaskNews::Flaked(failure));
        }

        if !self.awaits_review(top.task) {
            return self.publish(length);
        }
        self.stack.drain(..length);
        for task in tasks {
            self.refer(task, report);
        }
    }

    /// Has the target moved to the first `length` candidates.
    fn publish(&mut self, length: usize) {
        let Some(tip) = self.tip.clone() else {
            return;
        };
        let candidates = self.stack[..length].to_vec();
        for candidate in &candidates {
            self.set_stage(candidate.task, LandingStage::Publishing);
        }
        self.actions
            .push(LandingAction::Publish { tip, candidates });
    }

    fn refer(&mut self, task: EntryId, report: &str) {
        self.set_aside(task);
        self.set_stage(task, LandingStage::InReview);
        if let Some(entry) = self.entry(task)
            && let Some(reviewer) = entry.submission.reviewer.clone()
        {
            let report = report.to_owned();
            self.tell(task, TaskNews::Passed { reviewer, report });
        }
    }

    fn judge_target(&mut self, result: CheckResult, now: Timestamp) {
        let failure = match result {
            CheckResult::Outdated | CheckResult::Stopped => return,
            CheckResult::Green(_) => {
                if matches!(self.target, TargetHealth::Doubted(Some(_))) {
                    self.count_flake(now);
                }
                self.evidence.record_green(&[]);
                return self.trust_target();
            }
            CheckResult::Red(failure) => failure,
            CheckResult::Failed(why) => CheckFailure {
                report: format!("It could not be run: {why}."),
                refusal: None,
            },
        };

        match &mut self.target {
            TargetHealth::Trusted => {}
            TargetHealth::Doubted(first @ None) => *first = Some(failure),
            TargetHealth::Doubted(Some(_)) => self.condemn_target(failure, now),
            TargetHealth::Red(red) => {
                red.retries = red.retries.saturating_add(1);
                red.retry_at = after(now, RED_TARGET_BACKOFF, red.retries.saturating_add(1));
                // A task that mends the target may have failed by chance, so each gets another turn.
                if !red.tried.is_empty() {
                    red.tried.remove(0);
                }
            }
        }
    }

    fn condemn_target(&mut self, failure: CheckFailure, now: Timestamp) {
        let report = LandingAction::ReportTarget(Some(failure.report.clone()));
        self.actions.push(report);
        let tried = self.tasks(|_| true).into_iter();
        let tried = tried.filter(|task| self.evidence.has_enough_strikes(*task));
        self.target = TargetHealth::Red(RedTarget {
            failure,
            retry_at: after(now, RED_TARGET_BACKOFF, 1),
            retries: 0,
            tried: tried.map(|task| vec![task]).collect(),
        });
        self.evidence = Evidence::default();
    }

    /// The tip has passed the check.
    pub(super) fn trust_target(&mut self) {
        self.green_tip.clone_from(&self.tip);
        if mem::take(&mut self.target) != TargetHealth::Trusted {
            self.actions.push(LandingAction::ReportTarget(None));
            self.release(&QueueHold::RedTarget);
        }
    }

    fn end_publishing(&mut self, result: PublishResult, now: Timestamp) {
        let candidates = self.being_published();
        let tasks: Vec<EntryId> = candidates.iter().map(|own| own.task).collect();
        match result {
            PublishResult::Landed => self.land(candidates),
            PublishResult::Abandoned => self.truncate_stack(0),
            PublishResult::Obstructed(obstructed) => {
                self.truncate_stack(0);
                for (task, why) in obstructed {
                    self.obstruct(task, why);
                }
            }
            PublishResult::Failed(why) => self.fail_run(&tasks, &why, now),
        }
    }

    fn land(&mut self, candidates: Vec<Candidate>) {
        self.stack.drain(..candidates.len());
        for Candidate { task, commit, .. } in candidates {
            self.remove(task);
            self.tip = Some(commit.clone());
            if task != EntryId::BaseMerge {
                self.last_landed = Some(commit.clone());
            }
            self.tell(task, TaskNews::Landed(commit));
        }
        self.requeue(|stage| *stage == LandingStage::Crowded);
        self.trust_target();
    }
}
