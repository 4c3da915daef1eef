//! The baseline, which `desk up` runs before any task is checked: the set-up, and then the check.
//!
//! The baseline also learns which hosts the two commands need. For that it runs them once with an
//! open network, in a new worktree, on the user's own commit. That commit has no agent's code,
//! except what the user has built on. Every later sandbox may reach the hosts that this run has
//! used.
//!
//! The baseline has two halves. `desk up` calls [`set_up`], and the server later calls
//! [`learn`]. They talk through the team's `BaselineRecord`. A *fingerprint* of the settings says
//! what the hosts were learned for, so they are learned again when the settings change.

use super::check;
use super::hooks::RepositoryHooks;
use super::shell::{Hosts, ShellRun};
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use crate::error::Kind;
use crate::landing::CheckResult;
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

/// Like [`fingerprint`], with all else that can change the result of a check.
pub fn settings(repo: &TeamRepo) -> Result<u64> {
    let file = &repo.team.file;
    let others = (&file.cache, &file.timeout, file.hooks, &repo.team.env);
    let settings = serde_json::json!([fingerprint(repo)?, others]);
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
    worktree.make_fresh(start, Hosts::Known, &|| true)
}

fn busy_error(problem: &str) -> Error {
    Error::refused(problem).hint("try again when it has ended, or first run desk down")
}

/// Runs the set-up with an open network, and returns the run if it did not pass. If it did, the
/// record asks [`learn`] to learn the check's hosts next.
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

    let failed = worktree.make_fresh(user_commit, Hosts::Learn, &|| true)?;
    if failed.is_none() {
        let to_learn = Some((user_commit.clone(), fingerprint));
        repo.home
            .change_baseline(channel, |record| record.to_learn = to_learn)?;
    }
    Ok(failed)
}

/// Runs the check and the hooks on the user's commit with an open network, if [`set_up`] has asked
/// for that. Returns that commit, and the check's result.
pub fn learn(repo: &TeamRepo, is_wanted: &dyn Fn() -> bool) -> Result<Option<(Oid, CheckResult)>> {
    let channel = &repo.team.channel;
    if repo.home.baseline(channel)?.to_learn.is_none() {
        return Ok(None);
    }
    // Only with the worktree's lock is it sure that no agent's code has run there since the set-up.
    let mut worktree = Worktree::open(repo, CHECK, &repo.tip()?)?;
    let fingerprint = fingerprint(repo)?;
    let to_learn = repo.home.baseline(channel)?.to_learn;
    let Some((commit, _)) = to_learn.filter(|(_, pending)| *pending == fingerprint) else {
        return Ok(None);
    };

    let run = match worktree.make_fresh(&commit, Hosts::Learn, is_wanted)? {
        Some(failed) => failed,
        None => check::run_check(&worktree, Hosts::Learn, is_wanted)?,
    };
    let result = check::result_of(repo, &run, "check.log");
    let learned = match result {
        CheckResult::Green(_) => fingerprint,
        CheckResult::Red(_) => fingerprint_of_failure(fingerprint, &commit),
        _ => return Ok(None),
    };
    if let Some(hooks) = RepositoryHooks::find(&worktree)? {
        worktree.replace_local_git(&commit, None, &worktree.files.index_path())?;
        hooks.learn_hosts(&worktree, is_wanted)?;
    }
    repo.home.change_baseline(channel, |record| {
        record.learned_for = Some(learned);
        record.to_learn = None;
    })?;
    Ok(Some((commit, result)))
}

/// Whether the target has yet to be checked for the last `desk up`.
pub fn is_due(repo: &TeamRepo) -> Result<bool> {
    Ok(repo.home.baseline(&repo.team.channel)?.ended_for != repo.team.up_since)
}

/// Records how the check has gone on the target: with `None`, it has passed.
pub fn report(repo: &TeamRepo, failure: Option<String>) -> Result<()> {
    repo.home.change_baseline(&repo.team.channel, |record| {
        record.failure = failure;
        record.ended_for = repo.team.up_since;
    })
}

/// Ends a baseline that could not be run, so that nobody waits for it.
pub fn give_up(repo: &TeamRepo, error: &Error) -> Result<()> {
    repo.home.change_baseline(&repo.team.channel, |record| {
        if record.ended_for != repo.team.up_since {
            record.failure = Some(format!("It could not be run: {}.", error.one_line()));
            record.ended_for = repo.team.up_since;
        }
    })
}
