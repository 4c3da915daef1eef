//! The baseline, which `desk up` runs before any task is checked: the set-up, and then the check.
//!
//! The baseline also learns which hosts the two commands need. For that it runs them once with an
//! open network, in a new worktree, on the user's own commit. That commit has no agent's code,
//! except what the user has built on. Every later sandbox may reach the hosts that this run has
//! used.
//!
//! The baseline has two halves. `desk up` calls [`set_up`], and the landing queue later calls
//! [`check`]. They talk through the team's `BaselineRecord`. A *fingerprint* of the settings says
//! what the hosts were learned for, so they are learned again when the settings change.

use super::checks::{self, CheckVerdict, Checks};
use super::shell::{Hosts, ShellRun};
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use crate::error::Kind;
use crate::protocol::team::Oid;
use crate::protocol::text::digest;
use crate::{Error, Result};

/// Hashes the settings that decide what the set-up and the check do.
fn fingerprint(repo: &TeamRepo) -> Result<u64> {
    let file = &repo.team.file;
    let sandbox = repo.sandbox()?;
    let commands = (&file.setup, &file.check, &file.env);
    let access = (
        &file.readable,
        &file.writable,
        &file.network,
        sandbox.isolation,
    );
    let mirrors = (&sandbox.home_files, &sandbox.mirror_variables);
    let settings = serde_json::json!([commands, access, mirrors]);
    Ok(digest(settings.to_string().as_bytes()))
}

/// A failed check may have stopped before it used every host, so the hosts learned from it count
/// only for its own commit.
fn fingerprint_of_failure(fingerprint: u64, commit: &Oid) -> u64 {
    digest(format!("{fingerprint} {commit}").as_bytes())
}

/// Runs the set-up in the check's worktree, if its hosts have yet to be learned or its command
/// `has_changed`. Hosts are learned on `user_commit`, and the team is to work from `start`.
///
/// Returns the run on `start` if that did not pass.
pub fn set_up(
    repo: &TeamRepo,
    user_commit: &Oid,
    start: &Oid,
    has_changed: bool,
) -> Result<Option<ShellRun>> {
    let record = repo.home.baseline(&repo.team.channel)?;
    let fingerprint = fingerprint(repo)?;
    let is_learned = record.learned_for == Some(fingerprint)
        || record.learned_for == Some(fingerprint_of_failure(fingerprint, user_commit));
    let is_learning = record
        .to_learn
        .is_some_and(|(_, pending)| pending == fingerprint);
    let must_learn = repo.team.file.sandbox && !is_learned && !is_learning;
    if !must_learn && !has_changed {
        return Ok(None);
    }

    let mut worktree = match Worktree::lock_briefly(repo, CHECK) {
        Ok(worktree) => worktree,
        Err(error) if error.kind != Kind::TimedOut => return Err(error),
        // The lock timed out, so a check is running. A changed set-up must pass before the team
        // starts, whereas learning hosts can wait for a later `desk up`.
        Err(_) if has_changed => {
            return Err(busy_error(
                "a check is running, where the new set-up is to be tried",
            ));
        }
        Err(_) => {
            let problem =
                "a check is running, so the hosts that the new one uses are not learned yet";
            repo.home.report(&busy_error(problem));
            return Ok(None);
        }
    };

    if must_learn {
        let failed = learn_setup_hosts(&mut worktree, user_commit, fingerprint)?;
        if failed.is_none() || user_commit == start {
            return Ok(failed);
        }
        // The set-up failed on the user's commit, but the team starts from another, where it may
        // pass. That commit may have agents' code, so it is tried with no open network.
    }
    let mut worktree = worktree.create_if_missing(start)?;
    worktree.overwrite(start)?;
    worktree.set_up(start, Hosts::Known, &|| true)
}

fn busy_error(problem: &str) -> Error {
    Error::refused(problem).hint("try again when it has ended, or first run desk down")
}

/// Runs the set-up with an open network, and returns the run if it did not pass. If it did, the
/// record asks [`check`] to learn the check's hosts next.
fn learn_setup_hosts(
    worktree: &mut Worktree<'_>,
    user_commit: &Oid,
    fingerprint: u64,
) -> Result<Option<ShellRun>> {
    let repo = worktree.repo;
    let channel = &repo.team.channel;
    repo.home
        .change_baseline(channel, |record| record.to_learn = None)?;
    worktree.recreate(user_commit)?;

    let failed = worktree.set_up(user_commit, Hosts::Learn, &|| true)?;
    if failed.is_none() {
        let to_learn = Some((user_commit.clone(), fingerprint));
        repo.home
            .change_baseline(channel, |record| record.to_learn = to_learn)?;
    }
    Ok(failed)
}

/// Checks the target once for each `desk up`. Call this before any other use of the check's
/// worktree: the check may run here with an open network, so no agent's code may have run there
/// since the set-up.
pub(super) fn check(worktree: &mut Worktree<'_>, is_wanted: &dyn Fn() -> bool) -> Result<()> {
    let repo = worktree.repo;
    let channel = &repo.team.channel;
    let record = repo.home.baseline(channel)?;
    if record.to_learn.is_none() && record.ended_for == repo.team.up_since {
        return Ok(());
    }
    let fingerprint = fingerprint(repo)?;
    let mut checks = Checks::default();

    // Learn the check's hosts, if `set_up` has asked for that.
    if let Some((user_commit, pending)) = record.to_learn
        && pending == fingerprint
    {
        let has_finished = checks.run(worktree, &user_commit, Hosts::Learn, is_wanted)?;
        if !has_finished {
            return Ok(());
        }
        let learned = if checks.is_red(&user_commit) {
            fingerprint_of_failure(fingerprint, &user_commit)
        } else {
            fingerprint
        };
        repo.home
            .change_baseline(channel, |record| record.learned_for = Some(learned))?;
    }
    repo.home
        .change_baseline(channel, |record| record.to_learn = None)?;

    // Check the tip, unless it has already passed with these settings.
    let tip = repo.tip()?;
    let passed = Some((tip.clone(), fingerprint));
    if record.passed != passed {
        let has_finished = checks.run(worktree, &tip, Hosts::Known, is_wanted)?;
        if !has_finished {
            return Ok(());
        }
    }

    let failure = match checks.known(&tip) {
        Some(CheckVerdict::Red(run)) => Some(checks::with_attachment(repo, run, "check.log")),
        _ => None,
    };
    repo.home.change_baseline(channel, |record| {
        record.passed = if failure.is_none() { passed } else { None };
        record.failure = failure;
        record.ended_for = repo.team.up_since;
    })
}

/// Ends a baseline that could not be run, so that nobody waits for it.
pub(super) fn give_up(repo: &TeamRepo, error: &Error) -> Result<()> {
    repo.home.change_baseline(&repo.team.channel, |record| {
        if record.ended_for != repo.team.up_since {
            record.failure = Some(format!("It could not be run: {}.", error.one_line()));
            record.ended_for = repo.team.up_since;
        }
    })
}
