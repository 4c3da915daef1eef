//! Runs the hooks and the check on a commit, in one of the check's worktrees.

use super::candidate::StackedWork;
use super::hooks::{HookVerdict, RepositoryHooks};
use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use super::{candidate, team_tasks};
use crate::board::{LandingOutcome, Task};
use crate::landing::{CheckFailure, CheckResult};
use crate::protocol::team::Oid;
use crate::sandbox::Purpose;
use crate::store::Attachment;
use crate::{Error, Result};

/// A shell exits with these if it cannot run a program, or cannot find it.
const CANNOT_RUN: [i32; 2] = [126, 127];

/// What one lane is to check.
pub struct CheckJob {
    pub lane: usize,
    pub commit: Oid,
    /// The candidates that lead to `commit`.
    pub stack: Vec<StackedWork>,
}

impl CheckJob {
    pub fn run(&self, repo: &TeamRepo, is_wanted: &dyn Fn() -> bool) -> Result<CheckResult> {
        let name = match self.lane {
            0 => CHECK.to_owned(),
            lane => format!("{CHECK}-{}", lane + 1),
        };
        let mut worktree = Worktree::open(repo, &name, &self.commit)?;
        // Agents' code is about to run here, so no later run may have an open network.
        let channel = &repo.team.channel;
        if self.lane == 0 && repo.home.baseline(channel)?.to_learn.is_some() {
            repo.home
                .change_baseline(channel, |record| record.to_learn = None)?;
        }

        let mut log = "check.log".to_owned();
        for StackedWork { task, commit, .. } in &self.stack {
            let Some(task) = task else {
                continue;
            };
            log = format!("{}-check.log", task.id);
            if let Some(result) = pass_hooks(&mut worktree, task, commit, is_wanted)? {
                return Ok(result);
            }
        }
        if let Some(failed) = worktree.make_fresh(&self.commit, Hosts::Known, is_wanted)? {
            return Ok(result_of(repo, &failed, &log));
        }
        let run = run_check(&worktree, Hosts::Known, is_wanted)?;
        Ok(result_of(repo, &run, &log))
    }
}

pub(super) fn run_check(
    worktree: &Worktree<'_>,
    hosts: Hosts,
    is_wanted: &dyn Fn() -> bool,
) -> Result<ShellRun> {
    let step = ShellStep {
        script: &worktree.repo.team.file.check,
        purpose: Purpose::Check,
        hosts,
    };
    shell::run(worktree, step, is_wanted)
}

/// The output of a run that has failed is attached to the channel as `log`.
pub(super) fn result_of(repo: &TeamRepo, run: &ShellRun, log: &str) -> CheckResult {
    match run.ending {
        ShellOutcome::Passed => CheckResult::Green(run.report()),
        ShellOutcome::Unwanted => CheckResult::Stopped,
        _ => CheckResult::Red(CheckFailure {
            report: with_attachment(repo, run, log),
            refusal: refusal_to_allow(run),
        }),
    }
}

/// What the sandbox has refused a run, if a person should be asked to allow it.
fn refusal_to_allow(run: &ShellRun) -> Option<String> {
    let refusal = run.refusal.as_ref()?;
    (!refusal.is_about_private_files()).then(|| refusal.to_string())
}

/// Runs the hooks once for each piece of work. Returns a result if the check is not to follow.
fn pass_hooks(
    worktree: &mut Worktree<'_>,
    task: &Task,
    commit: &Oid,
    is_wanted: &dyn Fn() -> bool,
) -> Result<Option<CheckResult>> {
    let repo = worktree.repo;
    let Some(hooks) = RepositoryHooks::find(worktree)? else {
        return Ok(None);
    };
    let ledger = repo.ledger()?;
    let Ok((record, mut hand_in)) = team_tasks::require_hand_in(repo, &ledger, task) else {
        return Ok(Some(CheckResult::Outdated));
    };
    let message = repo.git.objects()?.commit(commit)?.message;

    if !hand_in.has_passed_hooks {
        // A hook may read any file, so it must see none of a later task's.
        if let Some(failed) = worktree.make_fresh(commit, Hosts::Known, is_wanted)? {
            return Ok(Some(result_of(
                repo,
                &failed,
                &format!("{}-check.log", task.id),
            )));
        }
        let accepted = match hooks.run(worktree, commit, is_wanted)? {
            HookVerdict::Accepted(accepted) => accepted,
            HookVerdict::RefusedChange(run) => {
                require_hook_can_run(&run)?;
                require_target_passes(worktree, &hooks, commit, &run, is_wanted)?;
                return refuse(repo, task, &run, is_wanted).map(Some);
            }
            HookVerdict::RefusedMessage(run) => {
                require_hook_can_run(&run)?;
                return refuse(repo, task, &run, is_wanted).map(Some);
            }
        };
        let summary = candidate::provenance(repo, &record).remove_from(&accepted);
        if accepted != message && !summary.is_empty() {
            hand_in.reworded = Some(summary);
        }
        team_tasks::change_hand_in(repo, &ledger, task, |saved| {
            saved.has_passed_hooks = true;
            saved.reworded.clone_from(&hand_in.reworded);
        })?;
    }
    let is_reworded = hand_in.reworded.is_some()
        && candidate::commit_message(repo, task, &record, &hand_in) != message.trim_end();
    Ok(is_reworded.then_some(CheckResult::Outdated))
}

/// Fails if a hook has failed for want of something in the sandbox.
fn require_hook_can_run(run: &ShellRun) -> Result<()> {
    let cannot_run = match run.ending {
        ShellOutcome::Unwanted => return Ok(()),
        ShellOutcome::Exited(code) => CANNOT_RUN.contains(&code),
        _ => true,
    };
    if cannot_run || refusal_to_allow(run).is_some() {
        let problem = format!("a git hook cannot run in the sandbox: {}", run.summary());
        let hint = "have the set-up install what it needs, or add hooks = false to desk.toml";
        return Err(Error::failed(problem.trim_end_matches('.')).hint(hint));
    }
    Ok(())
}

/// Fails if `pre-commit`, which has refused `commit` in `run`, refuses its parent too.
fn require_target_passes(
    worktree: &mut Worktree<'_>,
    hooks: &RepositoryHooks,
    commit: &Oid,
    run: &ShellRun,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    let repo = worktree.repo;
    let parents = repo.git.objects()?.commit(commit)?.parents;
    if let Some(parent) = parents.first()
        && is_wanted()
        && hooks.refuses_any_change_to(worktree, parent, is_wanted)?
        && is_wanted()
    {
        let target = &repo.team.file.target;
        let problem = format!(
            "the pre-commit hook fails on {target} itself. {}",
            run.report()
        );
        let hint =
            format!("mend {target}, add a task that does, or add hooks = false to desk.toml");
        return Err(Error::failed(problem).hint(hint));
    }
    Ok(())
}

/// Sends the task back, unless desk itself has stopped a hook.
fn refuse(
    repo: &TeamRepo,
    task: &Task,
    run: &ShellRun,
    is_wanted: &dyn Fn() -> bool,
) -> Result<CheckResult> {
    if !is_wanted() {
        return Ok(CheckResult::Stopped);
    }
    let report = with_attachment(repo, run, &format!("{}-hook.log", task.id));
    let why = format!(
        "A git hook of the repository refuses its commit. If that is about the message, give done a new summary. {report}"
    );
    repo.record(task, LandingOutcome::Faulty(why))?;
    Ok(CheckResult::Outdated)
}

/// Attaches a run's output to the channel as `name`. Returns the run's report, with a link to it.
fn with_attachment(repo: &TeamRepo, run: &ShellRun, name: &str) -> String {
    let channel = &repo.team.channel;
    let output = run.tail(Attachment::MAX_BYTES);
    let Some(disk) = repo.store.disk() else {
        return run.report();
    };
    if output.is_empty() {
        return run.report();
    }

    let may_reuse = true;
    let attached = disk.attach(channel, name, &mut &output[..], may_reuse);
    let Some(file) = repo.home.or_report(attached) else {
        return run.report();
    };
    let path = repo.home.attachments_path(channel).join(&file.name);
    format!(
        "{}\n\nAll of it is in {}, at {}.",
        run.report(),
        file.link(),
        path.display()
    )
}
