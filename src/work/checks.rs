//! Runs the check on a commit, and remembers how that went.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use crate::Result;
use crate::protocol::team::Oid;
use crate::sandbox::Purpose;
use crate::sandbox::refusal::SandboxRefusal;
use crate::store::Attachment;

/// A check may fail for a cause outside the code, such as the network. So failures are forgotten,
/// and their commits checked again, once no check has finished for this long.
const RETRY_AFTER: Duration = Duration::from_secs(10 * 60);

const MAX_REMEMBERED: usize = 1000;

pub enum CheckVerdict {
    /// The check passed. The text is its report.
    Green(String),
    Red(ShellRun),
}

struct CheckResult {
    verdict: CheckVerdict,
    finished: Instant,
}

/// A cache of the check's results, by commit.
#[derive(Default)]
pub struct Checks {
    results: HashMap<Oid, CheckResult>,
}

impl Checks {
    pub fn known(&self, commit: &Oid) -> Option<&CheckVerdict> {
        self.results.get(commit).map(|result| &result.verdict)
    }

    pub fn is_red(&self, commit: &Oid) -> bool {
        matches!(self.known(commit), Some(CheckVerdict::Red(_)))
    }

    /// The sandbox refusal that made a commit fail, if a person should be asked to allow it.
    pub fn refusal_of(&self, commit: &Oid) -> Option<&SandboxRefusal> {
        let Some(CheckVerdict::Red(run)) = self.known(commit) else {
            return None;
        };
        run.refusal
            .as_ref()
            .filter(|refusal| !refusal.is_about_private_files())
    }

    /// Forgets failures that are old or were on another tip, and all passes if the cache is full.
    pub fn forget_stale(&mut self, has_tip_moved: bool) {
        let is_full = self.results.len() > MAX_REMEMBERED;
        let is_stale = self
            .results
            .values()
            .all(|result| result.finished.elapsed() > RETRY_AFTER);
        self.results.retain(|_, result| match result.verdict {
            CheckVerdict::Green(_) => !is_full,
            CheckVerdict::Red(_) => !has_tip_moved && !is_stale,
        });
    }

    /// Forgets that `tip` passed, if that was before `failed` was checked, so that the tip is
    /// checked again. Something outside the code may have broken in between, for which no task is
    /// to blame.
    pub fn forget_earlier_pass(&mut self, tip: &Oid, failed: &Oid) {
        if !self.is_red(tip)
            && let Some(passed_at) = self.finished(tip)
            && let Some(failed_at) = self.finished(failed)
            && passed_at < failed_at
        {
            self.results.remove(tip);
        }
    }

    fn finished(&self, commit: &Oid) -> Option<Instant> {
        self.results.get(commit).map(|result| result.finished)
    }

    /// Checks a commit, unless its result is known. Returns false if `is_wanted` stopped the check.
    pub fn run(
        &mut self,
        worktree: &mut Worktree<'_>,
        commit: &Oid,
        hosts: Hosts,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        if self.results.contains_key(commit) {
            return Ok(true);
        }

        let mut run = set_up_and_check(worktree, commit, hosts, is_wanted)?;
        // A kill says nothing about the code, so the commit gets one more try.
        if matches!(run.ending, ShellOutcome::Killed(_)) {
            run = set_up_and_check(worktree, commit, hosts, is_wanted)?;
        }

        let verdict = match run.ending {
            ShellOutcome::Unwanted => return Ok(false),
            ShellOutcome::Passed => CheckVerdict::Green(run.report()),
            ShellOutcome::Failed(_) | ShellOutcome::Killed(_) => CheckVerdict::Red(run),
        };
        let finished = Instant::now();
        self.results
            .insert(commit.clone(), CheckResult { verdict, finished });
        Ok(true)
    }
}

/// Returns the run of the set-up if that did not pass, and otherwise the run of the check.
fn set_up_and_check(
    worktree: &mut Worktree<'_>,
    commit: &Oid,
    hosts: Hosts,
    is_wanted: &dyn Fn() -> bool,
) -> Result<ShellRun> {
    worktree.overwrite(commit)?;
    if let Some(failed) = worktree.set_up(commit, hosts, is_wanted)? {
        return Ok(failed);
    }
    let step = ShellStep {
        script: &worktree.repo.team.file.check,
        purpose: Purpose::Check,
        hosts,
    };
    shell::run(worktree, step, is_wanted)
}

/// Attaches a run's output to the channel as `name`. Returns the run's report, with a link to it.
pub(super) fn with_attachment(repo: &TeamRepo, run: &ShellRun, name: &str) -> String {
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
