//! What `desk up` tries before any task is checked: the set-up, and then the check on the target.
//!
//! The first run of both is on the user's own commit, in a new worktree. That has no code of an
//! agent's but what the user has built on. The hosts that it uses are those that every later sandbox may reach.

use super::checks::{self, CheckVerdict, Checks};
use super::shell::{Hosts, ShellRun};
use super::team_repo::TeamRepo;
use super::worktree::{CHECK, Worktree};
use crate::error::Kind;
use crate::protocol::team::Oid;
use crate::protocol::text::digest;
use crate::{Error, Result};

/// A hash of all that decides what the set-up and the check do, beside the commit.
fn fingerprint(site: &TeamRepo) -> Result<u64> {
    let file = &site.team.file;
    let sandbox = site.sandbox()?;
    let commands = (&file.setup, &file.check, &file.env);
    let grant = (
        &file.readable,
        &file.writable,
        &file.network,
        sandbox.isolation,
    );
    let mirrors = (&sandbox.home_files, &sandbox.mirror_variables);
    Ok(digest(
        serde_json::json!([commands, grant, mirrors])
            .to_string()
            .as_bytes(),
    ))
}

/// A check that has failed may have stopped short of some host, so it counts only for its own commit.
fn fingerprint_of_failure(fingerprint: u64, commit: &Oid) -> u64 {
    digest(format!("{fingerprint} {commit}").as_bytes())
}

/// Runs the set-up in the check's worktree, if its hosts have yet to be learned or it has changed.
/// Returns a run on `start` that has not passed. `own` is the user's own commit.
pub fn set_up(
    site: &TeamRepo,
    own: &Oid,
    start: &Oid,
    has_changed: bool,
) -> Result<Option<ShellRun>> {
    let channel = &site.team.channel;
    let record = site.home.trial(channel)?;
    let fingerprint = fingerprint(site)?;
    let is_learned = [fingerprint, fingerprint_of_failure(fingerprint, own)]
        .iter()
        .any(|it| record.learned_for == Some(*it));
    let is_learning = record.to_learn.is_some_and(|(_, it)| it == fingerprint);
    let must_learn = site.team.file.sandbox && !is_learned && !is_learning;
    if !must_learn && !has_changed {
        return Ok(None);
    }

    let mut worktree = match Worktree::lock_briefly(site, CHECK) {
        Err(Error {
            kind: Kind::TimedOut,
            ..
        }) => {
            let problem = if has_changed {
                "a check is running, where the new set-up is to be tried"
            } else {
                "a check is running, so the hosts that the new one uses are not learned yet"
            };
            let error =
                Error::refused(problem).hint("try again when it has ended, or first run desk down");
            if has_changed {
                return Err(error);
            }
            site.home.report(&error);
            return Ok(None);
        }
        locked => locked?,
    };
    if must_learn {
        site.home
            .change_trial(channel, |record| record.to_learn = None)?;
        worktree.make_anew(own)?;
        let failed = worktree.set_up(own, Hosts::Learn, &|| true)?;
        if failed.is_none() {
            let to_learn = Some((own.clone(), fingerprint));
            site.home
                .change_trial(channel, |record| record.to_learn = to_learn)?;
        }
        if failed.is_none() || own == start {
            return Ok(failed);
        }
    }
    let mut worktree = worktree.made_if_missing(start)?;
    worktree.overwrite(start)?;
    worktree.set_up(start, Hosts::Known, &|| true)
}

/// Checks the target once for each `desk up`. Call this before any other use of the check's worktree.
pub(super) fn check(worktree: &mut Worktree<'_>, is_wanted: &dyn Fn() -> bool) -> Result<()> {
    let site = worktree.site;
    let channel = &site.team.channel;
    let record = site.home.trial(channel)?;
    if record.to_learn.is_none() && record.ended_for == site.team.up_since {
        return Ok(());
    }
    let fingerprint = fingerprint(site)?;
    let mut checks = Checks::default();
    if let Some((own, _)) = record.to_learn.filter(|(_, it)| *it == fingerprint) {
        if !checks.run(worktree, &own, Hosts::Learn, is_wanted)? {
            return Ok(());
        }
        let is_red = checks.is_red(&own);
        let learned = if is_red {
            fingerprint_of_failure(fingerprint, &own)
        } else {
            fingerprint
        };
        site.home
            .change_trial(channel, |record| record.learned_for = Some(learned))?;
    }
    site.home
        .change_trial(channel, |record| record.to_learn = None)?;

    let tip = site.tip()?;
    let passed = Some((tip.clone(), fingerprint));
    if record.passed != passed && !checks.run(worktree, &tip, Hosts::Known, is_wanted)? {
        return Ok(());
    }
    let failure = match checks.known(&tip) {
        Some(CheckVerdict::Red(run)) => Some(checks::with_attachment(site, run, "check.log")),
        _ => None,
    };
    site.home.change_trial(channel, |record| {
        record.passed = if failure.is_none() { passed } else { None };
        record.failure = failure;
        record.ended_for = site.team.up_since;
    })
}

/// Ends a trial that could not be run, so that nobody waits for it.
pub(super) fn give_up(site: &TeamRepo, error: &Error) -> Result<()> {
    site.home.change_trial(&site.team.channel, |record| {
        if record.ended_for != site.team.up_since {
            record.failure = Some(format!("It could not be run: {}.", error.one_line()));
            record.ended_for = site.team.up_since;
        }
    })
}
