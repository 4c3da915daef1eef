//! Runs the check on a commit, and remembers how that went.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::worktree::Worktree;
use crate::Result;
use crate::protocol::team::Oid;
use crate::sandbox::Purpose;
use crate::sandbox::refusal::SandboxRefusal;
use crate::store::Attachment;

/// A check may fail for a cause outside the code, so one that has is tried again after a rest this long.
const RED_LIFE: Duration = Duration::from_secs(10 * 60);

const MAX_REMEMBERED: usize = 1000;

pub enum CheckVerdict {
    /// With the end of the check's output.
    Green(String),
    Red(ShellRun),
}

#[derive(Default)]
pub struct Checks(HashMap<Oid, (CheckVerdict, Instant)>);

impl Checks {
    pub fn known(&self, commit: &Oid) -> Option<&CheckVerdict> {
        self.0.get(commit).map(|(verdict, _)| verdict)
    }

    pub fn is_red(&self, commit: &Oid) -> bool {
        matches!(self.known(commit), Some(CheckVerdict::Red(_)))
    }

    /// What the sandbox has refused a task's commit, if a person should be asked to allow that.
    pub fn refusal_of(&self, commit: &Oid) -> Option<&SandboxRefusal> {
        let Some(CheckVerdict::Red(run)) = self.known(commit) else {
            return None;
        };
        run.refusal
            .as_ref()
            .filter(|refusal| !refusal.is_about_users_own())
    }

    /// Forgets the failures that are old, or that were on another tip.
    pub fn age(&mut self, has_tip_moved: bool) {
        let is_crowded = self.0.len() > MAX_REMEMBERED;
        let is_old = self.0.values().all(|(_, at)| at.elapsed() > RED_LIFE);
        self.0.retain(|_, (verdict, _)| match verdict {
            CheckVerdict::Green(_) => !is_crowded,
            CheckVerdict::Red(_) => !has_tip_moved && !is_old,
        });
    }

    /// Forgets that `tip` has passed, unless it has done so since `red` has failed.
    pub fn doubt(&mut self, tip: &Oid, red: &Oid) {
        let [passed, failed] = [tip, red].map(|commit| self.0.get(commit).map(|(_, at)| *at));
        if !self.is_red(tip) && passed < failed {
            self.0.remove(tip);
        }
    }

    /// Checks a commit, unless that has been done. Returns false if it has stopped being wanted.
    pub fn run(
        &mut self,
        worktree: &mut Worktree<'_>,
        commit: &Oid,
        hosts: Hosts,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        if self.0.contains_key(commit) {
            return Ok(true);
        }
        let mut once = || {
            worktree.overwrite(commit)?;
            if let Some(failed) = worktree.set_up(commit, hosts, is_wanted)? {
                return Ok(failed);
            }
            let script = &worktree.site.team.file.check;
            shell::run(
                worktree,
                ShellStep {
                    script,
                    purpose: Purpose::Check,
                    hosts,
                },
                is_wanted,
            )
        };
        let run = match once()? {
            ShellRun {
                ending: ShellOutcome::Killed(_),
                ..
            } => once()?,
            run => run,
        };
        let verdict = match run.ending {
            ShellOutcome::Unwanted => return Ok(false),
            ShellOutcome::Passed => CheckVerdict::Green(run.report()),
            ShellOutcome::Failed(_) | ShellOutcome::Killed(_) => CheckVerdict::Red(run),
        };
        self.0.insert(commit.clone(), (verdict, Instant::now()));
        Ok(true)
    }
}

/// The end of a run's output, and a link to all of it.
pub(super) fn with_attachment(site: &super::TeamRepo, run: &ShellRun, name: &str) -> String {
    let channel = &site.team.channel;
    let output = run.end(Attachment::MAX_BYTES);
    let disk = site.store.disk().filter(|_| !output.is_empty());
    match disk.and_then(|disk| {
        site.home
            .or_report(disk.attach(channel, name, &mut &output[..], true))
    }) {
        Some(file) => {
            let path = site.home.attachments_path(channel).join(&file.name);
            format!(
                "{}\n\nAll of it is in {}, at {}.",
                run.report(),
                file.link(),
                path.display()
            )
        }
        None => run.report(),
    }
}
