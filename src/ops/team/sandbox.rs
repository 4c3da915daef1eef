//! A team's sandbox, as the operator meets it: its health, what it has refused, and a shell in it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use crate::environment::Environment;
use crate::ops::session::find;
use crate::ops::{Context, Operation};
use crate::platform::system;
use crate::protocol::inbox::{InboxItem, InboxKind};
use crate::protocol::{ChannelName, Handle, text};
use crate::sandbox::refusal::SandboxRefusal;
use crate::sandbox::{self, Purpose, Sandbox};
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::work::repository::{self, Repository};
use crate::work::{SHELL, TeamRepo, Worktree};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(50);
const MAX_FAILURE_CHARS: usize = 400;

/// A task's item may cut a failure short, so only this much of its start is looked for there.
const COMPARED_CHARS: usize = 100;

fn sandboxes_of_agents(team: &TeamRecord) -> impl Iterator<Item = Sandbox> {
    let of = |handle: &Handle| Sandbox {
        channel: team.channel.clone(),
        worktree: handle.to_string(),
    };
    team.sessions.keys().map(of)
}

/// Clears each agent's record of refusals and escapes. If the sandbox's rules have changed, this
/// also ends whatever still runs under the old ones.
pub(super) fn renew(home: &Home, team: &TeamRecord, has_changed: bool) -> Result<()> {
    for sandbox in sandboxes_of_agents(team) {
        if has_changed {
            sandbox.stop(home)?;
        }
        sandbox.files(home)?.clear_refusals_and_bypass()?;
    }
    Ok(())
}

/// What a team's sandbox has for the operator. `tasks` are the items of the team's board, and a
/// cause that one of them names gets no second item.
pub fn inbox(home: &Home, team: &TeamRecord, tasks: &[InboxItem]) -> Result<Vec<InboxItem>> {
    if team.up_since.is_none() {
        return Ok(Vec::new());
    }
    let mut causes = BTreeSet::new();
    let learned = home.learned_hosts(&team.channel)?;
    for sandbox in sandboxes_of_agents(team) {
        let mut refused = sandbox.files(home)?.refused();
        refused.retain(|host| !learned.contains(host));
        causes.extend(
            refused
                .into_iter()
                .map(|host| SandboxRefusal::Host(host).to_string()),
        );
    }
    let failure = home.baseline(&team.channel)?.failure;

    let mut items = Vec::new();
    for cause in &causes {
        // A task's item or the check's report may quote the same refusal.
        let is_quoted = tasks.iter().any(|item| item.text.contains(cause))
            || failure
                .as_ref()
                .is_some_and(|report| report.contains(cause));
        if !is_quoted {
            let what = format!("an agent's command was refused: {cause}");
            items.push(InboxItem::new(
                InboxKind::Hold,
                cause,
                &what,
                "desk up".into(),
            ));
        }
    }
    if let Some(report) = &failure {
        items.extend(failing_check(team, report, tasks));
    }
    for item in &mut items {
        item.channel = Some(team.channel.clone());
    }
    Ok(items)
}

/// The item for a check that fails on the target, unless a task's item quotes that failure already.
fn failing_check(team: &TeamRecord, report: &str, tasks: &[InboxItem]) -> Option<InboxItem> {
    let summary = report.lines().next()?;
    let start = text::excerpt(summary, COMPARED_CHARS).replace('…', "");
    if tasks.iter().any(|item| item.text.contains(&start)) {
        return None;
    }
    let summary = text::excerpt(summary, MAX_FAILURE_CHARS);
    let what = format!("the check fails on {}: {summary}", team.file.target);
    let check = text::shell_word(team.file.check.as_str());
    let command = format!("desk sandbox -- sh -c {check}");
    Some(InboxItem::new(InboxKind::Hold, &what, &what, command))
}

/// How well a team's sandbox holds on this machine, for `desk doctor`.
pub fn examine(home: &Home, team: &TeamRecord) -> Result<String> {
    if !team.file.sandbox {
        return Ok("turned off in desk.toml".into());
    }
    let recorded = home
        .sandbox_record(&team.channel)?
        .and_then(|record| record.isolation);
    let isolation = sandbox::survey::strongest_isolation(home)?;
    if recorded != Some(isolation) {
        return Err(
            Error::failed(format!("this machine now offers {isolation}"))
                .hint("in the team's repository: desk up"),
        );
    }
    let gaps = system::gaps(isolation);
    if gaps.is_empty() {
        return Ok(isolation.to_string());
    }
    Ok(format!(
        "{isolation}; a command can still {}; {}",
        gaps.join(", and "),
        system::REMEDY
    ))
}

/// Waits for the check that `desk up` has started on the target. Returns its report if it has
/// failed.
pub struct AwaitBaseline(pub ChannelName);

impl Operation for AwaitBaseline {
    type Reply = Option<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        loop {
            let up_since = cx.home.team(&self.0)?.and_then(|team| team.up_since);
            let baseline = cx.home.baseline(&self.0)?;
            // The team is down, or the check has ended for this very `desk up` and not an earlier
            // one.
            if up_since.is_none() || baseline.ended_for == up_since {
                return Ok(baseline.failure);
            }
            if !crate::store::host::server_lock::is_taken(cx.home)? {
                return Ok(None);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

/// Runs a command as the check would run, with this process's standard streams. Returns its exit
/// code.
pub struct RunInSandbox {
    /// In a member's worktree, the command runs there. Elsewhere it gets the target's files.
    pub dir: PathBuf,
    /// With none, the user's shell runs.
    pub words: Vec<OsString>,
}

/// Puts the target's tip in a worktree of its own, so that a shell holds up no landing.
fn prepare_shell_worktree(cx: &Context<'_>, repo: &TeamRepo) -> Result<()> {
    let tip = match repo.tip() {
        Ok(tip) => tip,
        // A first `desk up` whose set-up has failed has made no target.
        Err(_) => Repository::at(cx.home, &repo.team.repository)?.start(&repo.team.file)?,
    };
    let mut worktree = Worktree::open(repo, SHELL, &tip)?;
    if let Some(run) = worktree.set_up_at(&tip)? {
        cx.home.report(&Error::failed(format!(
            "the set-up has failed. {}",
            run.summary()
        )));
    }
    Ok(())
}

impl Operation for RunInSandbox {
    type Reply = i32;

    fn run(mut self, cx: &Context<'_>) -> Result<Self::Reply> {
        let dir = find::folder(&self.dir)?;
        let team = repository::team_at(cx.home, &dir)?.ok_or_else(|| {
            Error::not_found("this folder has no team").hint("start one in its repository: desk up")
        })?;
        let repo = TeamRepo::new(cx.home, &cx.parts.store, team);
        let names = cx.home.worktree_names(&repo.team.channel)?;
        let enclosing_worktree = names
            .iter()
            .find(|name| dir.starts_with(repo.team.worktree(name)));
        let policy = if let Some(name) = enclosing_worktree {
            repo.policy(name, Purpose::Check)?.starting_in(dir)
        } else {
            prepare_shell_worktree(cx, &repo)?;
            repo.policy(SHELL, Purpose::Check)?
        };
        if self.words.is_empty() {
            let env = Environment::from(&repo.team.env);
            self.words
                .push(env.get("SHELL").unwrap_or("/bin/sh".as_ref()).into());
        }
        // This ends git's object reader, which the sandbox would take for one of its own processes.
        drop(repo);
        sandbox::run_and_report_refusals(cx.home, &policy, self.words)
    }
}
