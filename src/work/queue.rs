//! The landing queue: the target only ever moves to a commit that has passed the check.

use std::cell::Cell;
use std::collections::HashMap;

use super::baseline;
use super::candidate::{self, Candidate};
use super::checks::{self, CheckVerdict, Checks};
use super::git::{self, Git};
use super::shell::Hosts;
use super::target::TargetBranch;
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use crate::Result;
use crate::board::{Board, HoldCause, LandingOutcome, Task, TaskHold};
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskState;
use crate::store::approvals::Approval;

const MAX_BATCH: usize = 16;
const MAX_CANDIDATES: usize = 1000;

/// What the queue has worked out. Losing it costs only time.
#[derive(Default)]
pub struct Memory {
    tip: Option<Oid>,
    /// By snapshot and parent. So the commit that lands is the very one that was checked.
    candidates: HashMap<(Oid, Oid), Result<Candidate, LandingOutcome>>,
    checks: Checks,
}

/// Tasks that are checked together. Each one's commit follows that of the one before.
type LandingBatch = Vec<(Task, Oid)>;

struct LandingQueue<'a> {
    repo: &'a TeamRepo,
    memory: &'a mut Memory,
    worktree: Worktree<'a>,
    git: Git,
    is_wanted: &'a dyn Fn() -> bool,
    /// If not 0, a red task is among this many at the head of the queue.
    suspects: usize,
}

fn awaits_review(task: &Task) -> bool {
    task.reviewer.is_some() && task.approval.is_none()
}

fn is_held_as_red(task: &Task) -> bool {
    task.hold
        .as_ref()
        .is_some_and(|hold| hold.cause == HoldCause::RedTarget)
}

fn all_stand(board: &Board, batch: &LandingBatch) -> bool {
    batch.iter().all(|(then, _)| {
        board
            .task(then.id)
            .is_ok_and(|now| now.is_unchanged_from(then))
    })
}

/// The tasks that are in the queue, in their order.
pub fn waiting(board: &Board) -> Result<Vec<Task>> {
    let mut tasks = board.tasks(|state| state == TaskState::Landing)?;
    tasks.retain(|task| task.snapshot.is_some());
    tasks.sort_by_key(|task| task.since);
    Ok(tasks)
}

impl LandingQueue<'_> {
    fn has_persons_approval(&self, task: &Task) -> bool {
        let recorded = self.repo.home.approval(&self.repo.team.channel, task);
        matches!(recorded, Ok(Some(Approval::Snapshot(it))) if task.snapshot.as_ref() == Some(&it))
    }

    /// The queue's tasks. Whatever the board says, each waits for any review by a person that it lacks.
    fn tasks(&self) -> Result<Vec<Task>> {
        let mut tasks = waiting(&self.repo.board()?)?;
        for task in &mut tasks {
            let mut reviewers = self.repo.team.file.review.iter().chain(&task.reviewer);
            if reviewers.any(Handle::is_human) && !self.has_persons_approval(task) {
                (task.reviewer, task.approval) = (Some(Handle::human()), None);
            }
        }
        Ok(tasks)
    }

    /// This ref names a task's commit from just before the target moves until the board knows.
    fn landing_ref(&self, task: &Task) -> String {
        format!("{}-landing", task.work_ref(&self.repo.team.channel))
    }

    /// Asks git about each landing that has been begun, and tells the board of those that have happened.
    fn settle(&self, tip: &Oid) -> Result<()> {
        let channel = &self.repo.team.channel;
        let pattern = format!("refs/desk/{channel}/t*-landing");
        let begun = self.git.text(&[
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            &pattern,
        ])?;
        for (commit, name) in begun.lines().filter_map(|line| line.split_once(' ')) {
            let id = name
                .rsplit('/')
                .next()
                .and_then(|it| it.split('-').next()?.parse().ok());
            let board = self.repo.board()?;
            let commit = commit.parse()?;
            let task = id
                .and_then(|id| board.task(id).ok())
                .filter(|it| self.landing_ref(it) == name);
            if let Some(task) = task
                && self.git.is_ancestor(&commit, tip)?
            {
                self.repo.record(&task, LandingOutcome::Landed(commit))?;
                self.repo.home.forget_approval(channel, &task)?;
                if let Some(snapshot) = &task.snapshot {
                    // This fails, and the ref stays, if its holder has made edits since.
                    let _ = self.git.run(&[
                        "update-ref",
                        "-d",
                        &task.work_ref(channel),
                        snapshot.as_str(),
                    ]);
                }
            }
            self.git.run(&["update-ref", "-d", name])?;
        }
        Ok(())
    }

    /// The task's commit after `parent`, or why it cannot go there now.
    fn fit(
        &mut self,
        task: &Task,
        parent: &Oid,
        target: &TargetBranch<'_>,
    ) -> Result<Oid, LandingOutcome> {
        let key = (
            task.snapshot.clone().unwrap_or(parent.clone()),
            parent.clone(),
        );
        let Candidate {
            commit,
            changed,
            added,
            protected,
        } = if let Some(known) = self.memory.candidates.get(&key) {
            known.clone()?
        } else {
            // An error holds only this task, and is not remembered.
            let made = candidate::make(self.repo, task, &key.0, parent);
            let made =
                made.map_err(|error| LandingOutcome::Held(TaskHold::workspace(error.one_line())))?;
            self.memory.candidates.entry(key).or_insert(made).clone()?
        };
        if !protected.is_empty() && !self.has_persons_approval(task) {
            let why = format!(
                "It changes {}, which only a person may approve.",
                git::list(&protected)
            );
            return Err(LandingOutcome::Referred(Handle::human(), why));
        }
        if let Some(why) = target.obstacle(&changed, &added)
            && !awaits_review(task)
        {
            return Err(LandingOutcome::Held(TaskHold::workspace(why)));
        }
        Ok(commit)
    }

    /// Stacks the first tasks that go together, and deals with those on the way that cannot land at all.
    fn stack(
        &mut self,
        tasks: &[Task],
        tip: &Oid,
        most: usize,
        skips_red: bool,
    ) -> Result<LandingBatch> {
        let git = self.git.clone();
        let mut batch = LandingBatch::new();
        let target = TargetBranch::inspect(&git, &self.repo.team.file.target)?;
        for task in tasks {
            if batch.len() == most {
                break;
            } else if batch
                .first()
                .is_some_and(|(first, _)| awaits_review(first) != awaits_review(task))
            {
                continue;
            } else if skips_red && is_held_as_red(task) && self.memory.checks.is_red(tip) {
                let alone = self.fit(task, tip, &target);
                if alone.is_ok_and(|commit| self.memory.checks.is_red(&commit)) {
                    continue;
                }
            } else if task.hold.is_some() && !is_held_as_red(task) {
                let alone = self.fit(task, tip, &target);
                if alone.is_ok_and(|commit| self.memory.checks.refusal_of(&commit).is_some()) {
                    continue;
                }
            }
            let parent = batch.last().map_or(tip, |(_, commit)| commit).clone();
            if let Ok(commit) = self.fit(task, &parent, &target) {
                batch.push((task.clone(), commit));
            } else if let Err(outcome) = self.fit(task, tip, &target) {
                // A task that conflicts only with the others waits for the next batch.
                self.repo.record(task, outcome)?;
            }
        }
        Ok(batch)
    }

    /// Returns false if the check was stopped, because one of its tasks has been taken out of the queue.
    /// The holds of `freed` end once the check has run for a moment, and so is known to start.
    fn check(&mut self, commit: &Oid, batch: &LandingBatch, freed: &[&Task]) -> Result<bool> {
        let repo = self.repo;
        let is_wanted = self.is_wanted;
        let freed = Cell::new(freed);
        let is_wanted = || {
            freed.take().iter().for_each(|task| {
                _ = repo
                    .home
                    .or_report(repo.record(task, LandingOutcome::HoldEnded));
            });
            is_wanted() && repo.board().is_ok_and(|board| all_stand(&board, batch))
        };
        self.memory
            .checks
            .run(&mut self.worktree, commit, Hosts::Known, &is_wanted)
    }

    fn land(&self, batch: &LandingBatch, tip: &Oid) -> Result<()> {
        let Some((_, last)) = batch.last() else {
            return Ok(());
        };
        for (task, commit) in batch {
            self.git
                .run(&["update-ref", &self.landing_ref(task), commit.as_str()])?;
        }
        let target = TargetBranch::inspect(&self.git, &self.repo.team.file.target)?;
        // The board is locked, so a task is either cancelled before this or done after it.
        self.repo.change(|draft| {
            if all_stand(draft.board, batch) && (self.is_wanted)() && target.advance(tip, last)? {
                batch.iter().try_for_each(|(task, commit)| {
                    draft.record(task, LandingOutcome::Landed(commit.clone()))
                })?;
            }
            Ok(())
        })?;
        self.repo
            .home
            .change_baseline(&self.repo.team.channel, |baseline| baseline.failure = None)
    }

    /// For a task that fails the check by itself. Nobody is blamed for a target that is red already.
    fn blame(&mut self, batch: &LandingBatch, tip: &Oid) -> Result<()> {
        let Some((task, commit)) = batch.first() else {
            return Ok(());
        };
        // The network, say, may have failed since the tip has passed.
        self.memory.checks.forget_earlier_pass(tip, commit);
        if !self.check(tip, batch, &[])? {
            return Ok(());
        }
        let repo = self.repo;
        let checks = &self.memory.checks;
        let target = &self.repo.team.file.target;
        let outcome = match (checks.known(tip), checks.known(commit)) {
            (Some(CheckVerdict::Red(_)), _) if is_held_as_red(&repo.board()?.task(task.id)?) => {
                return Ok(());
            }
            (Some(CheckVerdict::Red(run)), _) => {
                let report = checks::with_attachment(repo, run, "check.log");
                LandingOutcome::Held(TaskHold {
                    cause: HoldCause::RedTarget,
                    why: format!(
                        "the check fails on the target itself, and with this task too. \
                         Mend {target} or the check, or add a task that does. {report}"
                    ),
                })
            }
            (_, Some(CheckVerdict::Red(run))) => {
                let report = checks::with_attachment(repo, run, &format!("{}-check.log", task.id));
                let why = format!("The check fails on its merge with {target}. {report}");
                let Some(refusal) = checks.refusal_of(commit) else {
                    return repo.record(task, LandingOutcome::Faulty(why));
                };
                // Tasks with one cause have one text, and so one item in the inbox.
                repo.record(task, LandingOutcome::Noted(why))?;
                LandingOutcome::Held(TaskHold::workspace(format!(
                    "the check fails because {refusal}"
                )))
            }
            _ => return Ok(()),
        };
        repo.record(task, outcome)
    }

    /// Takes one step. Returns false if nothing can move now.
    fn step(&mut self) -> Result<bool> {
        let tip = self.repo.tip()?;
        self.settle(&tip)?;
        let has_moved = self
            .memory
            .tip
            .replace(tip.clone())
            .is_some_and(|old| old != tip);
        self.memory
            .checks
            .forget_stale(has_moved && self.suspects == 0);
        if self.memory.candidates.len() > MAX_CANDIDATES {
            self.memory.candidates.clear();
        }
        let tasks = self.tasks()?;
        if tasks.is_empty() {
            return Ok(false);
        }
        let most = if self.suspects == 0 {
            MAX_BATCH
        } else {
            self.suspects.div_ceil(2)
        };
        let mut batch = self.stack(&tasks, &tip, most, true)?;
        // Each of the tasks that a red target holds may mend a part of it.
        let is_last_try = batch.is_empty() && tasks.iter().any(is_held_as_red);
        if is_last_try {
            batch = self.stack(&tasks, &tip, MAX_BATCH, false)?;
        }
        let suspects = std::mem::take(&mut self.suspects);
        let Some((_, last)) = batch.last() else {
            return Ok(false);
        };
        // A red target is tried again now and then, which is no news.
        let is_freed = |task: &&Task| task.hold.is_some() && (has_moved || !is_held_as_red(task));
        if !self.check(
            last,
            &batch,
            &batch
                .iter()
                .map(|(task, _)| task)
                .filter(is_freed)
                .collect::<Vec<_>>(),
        )? {
            return Ok(true);
        }
        let Some(CheckVerdict::Green(report)) = self.memory.checks.known(last) else {
            match batch.len() {
                _ if is_last_try => return Ok(false),
                1 => self.blame(&batch, &tip)?,
                more => self.suspects = more,
            }
            return Ok(true);
        };
        self.suspects = suspects.saturating_sub(batch.len());
        for (task, _) in batch.iter().filter(|(task, _)| awaits_review(task)) {
            let reviewer = task.reviewer.clone().unwrap_or_else(Handle::human);
            self.repo.record(
                task,
                LandingOutcome::Referred(reviewer, format!("The check {report}")),
            )?;
        }
        if !batch.iter().any(|(task, _)| awaits_review(task)) {
            self.land(&batch, &tip)?;
        }
        Ok(true)
    }
}

/// Checks and lands what waits, until nothing more can move.
pub fn run(repo: &TeamRepo, memory: &mut Memory, is_wanted: &dyn Fn() -> bool) -> Result<()> {
    let tried = repo.tip().and_then(|tip| {
        let mut worktree = Worktree::open(repo, CHECK, &tip)?;
        baseline::check(&mut worktree, is_wanted)?;
        Ok(worktree)
    });
    let worktree =
        tried.inspect_err(|error| _ = repo.home.or_report(baseline::give_up(repo, error)))?;
    let mut queue = LandingQueue {
        repo,
        memory,
        git: worktree.repository.clone(),
        worktree,
        is_wanted,
        suspects: 0,
    };
    while is_wanted() && queue.step()? {}
    Ok(())
}
