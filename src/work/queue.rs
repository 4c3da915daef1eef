//! The landing queue: the target only ever moves to a commit that has passed the check.

use std::collections::HashMap;

use super::candidate::{self, Candidate};
use super::checks::{self, Checks, Verdict};
use super::git::{self, Git};
use super::site::Site;
use super::target::Target;
use super::worktree::{CHECK, Worktree};
use crate::Result;
use crate::board::{Board, Finding, Task};
use crate::protocol::Handle;
use crate::protocol::task::TaskState;
use crate::protocol::team::Oid;

const MAX_BATCH: usize = 32;

const RED_TARGET: &str = "the check fails on the target itself, and with this task too.";

/// What the queue has worked out. Losing it costs only time.
#[derive(Default)]
pub struct Memory {
    tip: Option<Oid>,
    /// By snapshot and parent. So the commit that lands is the very one that was checked.
    candidates: HashMap<(Oid, Oid), Result<Candidate, Finding>>,
    checks: Checks,
}

/// Tasks that are checked together. Each one's commit follows that of the one before.
type Batch = Vec<(Task, Oid)>;

struct Queue<'a> {
    site: &'a Site,
    memory: &'a mut Memory,
    worktree: Worktree<'a>,
    git: Git,
    is_wanted: &'a dyn Fn() -> bool,
}

fn awaits_review(task: &Task) -> bool {
    task.reviewer.is_some() && task.approval.is_none()
}

/// The tasks that are in the queue, in their order.
pub fn waiting(board: &Board) -> Result<Vec<Task>> {
    let mut tasks = board.tasks(|state| state == TaskState::Landing)?;
    tasks.retain(|task| task.snapshot.is_some());
    tasks.sort_by_key(|task| task.since);
    Ok(tasks)
}

impl Queue<'_> {
    /// This ref names a task's commit from just before the target moves until the board knows.
    fn landing_ref(&self, task: &Task) -> String {
        format!("{}-landing", task.work_ref(&self.site.team.channel))
    }

    /// Asks git about each landing that has been begun, and tells the board of those that have happened.
    fn settle(&self, tip: &Oid) -> Result<()> {
        let pattern = format!("refs/desk/{}/t*-landing", self.site.team.channel);
        for line in
            self.git.text(&["for-each-ref", "--format=%(objectname) %(refname)", &pattern])?.lines()
        {
            let Some((commit, name)) = line.split_once(' ') else { continue };
            let id = name.rsplit('/').next().and_then(|it| it.split('-').next()?.parse().ok());
            let board = self.site.board()?;
            let task =
                id.and_then(|id| board.task(id).ok()).filter(|it| self.landing_ref(it) == name);
            if let Some(task) = task
                && self.git.is_ancestor(&commit.parse()?, tip)?
            {
                self.site.record(&task, Finding::Landed(commit.parse()?))?;
                if let Some(snapshot) = &task.snapshot {
                    // This fails, and the ref stays, if its holder has made edits since.
                    let _ = self.git.run(&[
                        "update-ref",
                        "-d",
                        &task.work_ref(&self.site.team.channel),
                        snapshot.as_str(),
                    ]);
                }
            }
            self.git.run(&["update-ref", "-d", name])?;
        }
        Ok(())
    }

    fn candidate(
        &mut self,
        task: &Task,
        parent: &Oid,
    ) -> Result<Option<Result<Candidate, Finding>>> {
        let Some(snapshot) = &task.snapshot else { return Ok(None) };
        let key = (snapshot.clone(), parent.clone());
        if !self.memory.candidates.contains_key(&key) {
            self.memory
                .candidates
                .insert(key.clone(), candidate::make(self.site, task, snapshot, parent)?);
        }
        Ok(self.memory.candidates.get(&key).cloned())
    }

    /// The tasks that could be checked on the tip now, each with its commit there. The others are dealt with.
    fn sift(&mut self, tasks: Vec<Task>, tip: &Oid) -> Result<Batch> {
        let (git, mut fit) = (self.git.clone(), Vec::new());
        let target = Target::look(&git, &self.site.team.file.target)?;
        for task in tasks {
            let is_approved =
                [&task.approval, &task.holder].into_iter().flatten().any(Handle::is_human);
            let finding = match self.candidate(&task, tip)? {
                None => continue,
                Some(Err(finding)) => finding,
                Some(Ok(Candidate { protected, .. })) if !protected.is_empty() && !is_approved => {
                    Finding::Referred(
                        Handle::human(),
                        format!(
                            "It changes {}, which only a person may approve.",
                            git::list(&protected)
                        ),
                    )
                }
                Some(Ok(Candidate { commit, changed, added, .. })) => {
                    match target.obstacle(&changed, &added) {
                        Some(why) if !awaits_review(&task) => Finding::Held(Some(why)),
                        _ => {
                            fit.push((task, commit));
                            continue;
                        }
                    }
                }
            };
            self.site.record(&task, finding)?;
        }
        Ok(fit)
    }

    /// Stacks up to `most` tasks. One that does not go with the others waits for the next batch.
    fn stack(&mut self, tasks: &[&Task], tip: &Oid, most: usize) -> Result<Batch> {
        let mut batch = Batch::new();
        for task in tasks
            .iter()
            .filter(|task| tasks.first().map(|it| awaits_review(it)) == Some(awaits_review(task)))
        {
            let parent = batch.last().map_or(tip, |(_, commit)| commit).clone();
            let alone = self.candidate(task, tip)?.and_then(Result::ok).map(|it| it.protected);
            if let Some(Ok(stacked)) = self.candidate(task, &parent)?
                && alone == Some(stacked.protected)
            {
                batch.push(((*task).clone(), stacked.commit));
            }
            if batch.len() == most {
                break;
            }
        }
        Ok(batch)
    }

    /// Returns false if the check was stopped, because one of its tasks has been taken out of the queue.
    fn check(&mut self, commit: &Oid, batch: &Batch) -> Result<bool> {
        let (site, is_wanted) = (self.site, self.is_wanted);
        let is_wanted = || {
            let stands = |board: Board| {
                batch
                    .iter()
                    .all(|(then, _)| board.task(then.id).is_ok_and(|now| now.stands_as(then)))
            };
            is_wanted() && site.board().is_ok_and(stands)
        };
        self.memory.checks.run(&mut self.worktree, commit, &is_wanted)
    }

    fn land(&self, batch: &Batch, tip: &Oid) -> Result<()> {
        let Some((_, last)) = batch.last() else { return Ok(()) };
        for (task, commit) in batch {
            self.git.run(&["update-ref", &self.landing_ref(task), commit.as_str()])?;
        }
        let target = Target::look(&self.git, &self.site.team.file.target)?;
        // The board is locked, so a task is either cancelled before this or done after it.
        self.site.change(|draft| {
            let stands = |(then, _): &(Task, Oid)| {
                draft.board.task(then.id).is_ok_and(|now| now.stands_as(then))
            };
            if batch.iter().all(stands) && (self.is_wanted)() && target.advance(tip, last)? {
                batch.iter().try_for_each(|(task, commit)| {
                    draft.find(task, Finding::Landed(commit.clone()))
                })?;
            }
            Ok(())
        })
    }

    /// For a task that fails the check by itself. Nobody is blamed for a target that is red already.
    fn blame(&mut self, batch: &Batch, tip: &Oid) -> Result<()> {
        let Some((task, commit)) = batch.first() else { return Ok(()) };
        if !self.check(tip, batch)? {
            return Ok(());
        }
        let (site, checks) = (self.site, &self.memory.checks);
        let target = &site.team.file.target;
        let finding = match (checks.known(tip), checks.known(commit)) {
            (Some(Verdict::Red(run)), _) => {
                let why =
                    format!("{RED_TARGET} Mend {target} or the check, or add a task that does.");
                if task.hold.as_ref().is_some_and(|hold| hold.starts_with(&why)) {
                    return Ok(());
                }
                Finding::Held(Some(format!(
                    "{why} {}",
                    checks::with_attachment(site, run, "check.log")
                )))
            }
            (_, Some(Verdict::Red(run))) => {
                let report = checks::with_attachment(site, run, &format!("{}-check.log", task.id));
                Finding::Faulty(format!("The check fails on its merge with {target}. {report}"))
            }
            _ => return Ok(()),
        };
        site.record(task, finding)
    }

    /// Takes one step. Returns the size of the next batch, or `None` if nothing can move now.
    fn step(&mut self, most: usize) -> Result<Option<usize>> {
        let tip = self.site.tip()?;
        self.settle(&tip)?;
        let has_moved = self.memory.tip.replace(tip.clone()).is_some_and(|old| old != tip);
        self.memory.checks.age(has_moved);
        if self.memory.candidates.len() > MAX_BATCH * MAX_BATCH {
            self.memory.candidates.clear();
        }
        let tasks = waiting(&self.site.board()?)?;
        if tasks.is_empty() {
            return Ok(None);
        }
        let fit = self.sift(tasks, &tip)?;
        let checks = &self.memory.checks;
        let is_stuck = |(task, commit): &&(Task, Oid)| {
            checks.is_red(&tip) && checks.is_red(commit) && task.hold.is_some()
        };
        let mut tasks = Vec::from_iter(fit.iter().filter(|it| !is_stuck(it)).map(|(task, _)| task));
        // Each of the tasks that a red target holds may mend a part of it.
        let is_last_try = tasks.is_empty();
        tasks.extend(fit.iter().filter(|_| is_last_try).map(|(task, _)| task));
        let batch = self.stack(&tasks, &tip, if is_last_try { MAX_BATCH } else { most })?;
        let Some((_, last)) = batch.last() else { return Ok(None) };
        if self.memory.checks.known(last).is_none() {
            // A red target is tried again now and then, which is no news.
            let is_over = |hold: &String| has_moved || !hold.starts_with(RED_TARGET);
            let mut held = batch.iter().filter(|(task, _)| task.hold.as_ref().is_some_and(is_over));
            held.try_for_each(|(task, _)| self.site.record(task, Finding::Held(None)))?;
        }
        if !self.check(last, &batch)? {
            return Ok(Some(MAX_BATCH));
        }
        match self.memory.checks.known(last) {
            Some(Verdict::Green(report)) if batch.iter().any(|(task, _)| awaits_review(task)) => {
                for (task, _) in &batch {
                    let reviewer = task.reviewer.clone().unwrap_or_else(Handle::human);
                    self.site
                        .record(task, Finding::Referred(reviewer, format!("The check {report}")))?;
                }
            }
            Some(Verdict::Green(_)) => self.land(&batch, &tip)?,
            _ if is_last_try => return Ok(None),
            _ if batch.len() > 1 => return Ok(Some(batch.len() / 2)),
            _ => {
                let now = waiting(&self.site.board()?)?;
                let stands = |(then, commit): (Task, Oid)| {
                    Some((now.iter().find(|it| it.stands_as(&then))?.clone(), commit))
                };
                self.blame(&batch.into_iter().filter_map(stands).collect(), &tip)?;
            }
        }
        Ok(Some(MAX_BATCH))
    }
}

/// Checks and lands what waits, until nothing more can move.
pub fn run(site: &Site, memory: &mut Memory, is_wanted: &dyn Fn() -> bool) -> Result<()> {
    let worktree = Worktree::open(site, CHECK, &site.tip()?)?;
    let mut queue = Queue { site, memory, git: worktree.repository.clone(), worktree, is_wanted };
    let mut most = Some(MAX_BATCH);
    while let Some(size) = most.filter(|_| is_wanted()) {
        most = queue.step(size)?;
    }
    Ok(())
}
