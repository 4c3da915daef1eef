//! Bringing a team up. Each step mends what is missing, so it can be repeated at any point.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::panes::TeamTerminal;
use super::plan::TeamPlan;
use super::roster::{self, TeamMember};
use super::{coverage, panes, sandbox};
use crate::environment::Environment;
use crate::ops::session::memory::Recall;
use crate::ops::{Context, ForwardedEnv, Operation, PaneChoice};
use crate::protocol::api::wire::EngineAction;
use crate::protocol::session::queue::PauseCause;
use crate::protocol::team::{Branch, Oid};
use crate::protocol::{ChannelName, Handle, Pane, SessionName, Via};
use crate::sandbox::Membership;
use crate::store::EngineFiles;
use crate::store::teams::TeamRecord;
use crate::work::base::follower;
use crate::work::repository::Repository;
use crate::work::shell::ShellRun;
use crate::work::{CHECK, TeamRepo, Worktree, baseline, dropped, neighbours, repository};
use crate::{Error, Result};

/// For the repository that `dir` is in.
pub struct StartTeam {
    pub dir: PathBuf,
    /// The terms that the operator has been shown. The file may have changed since.
    pub approved: Vec<String>,
    /// Where a terminal that is not running is started.
    pub pane: PaneChoice,
}

#[derive(Serialize)]
pub struct TeamAgent {
    pub handle: Handle,
    pub session: SessionName,
    /// Its provider, or its program.
    pub runs: String,
    pub worktree: PathBuf,
    /// The command that shows its pane.
    pub attach: Option<String>,
}

#[derive(Serialize)]
pub struct RunningTeam {
    pub channel: ChannelName,
    pub target: Branch,
    /// The user's branch, which the target follows.
    pub base: Option<Branch>,
    pub agents: Vec<TeamAgent>,
}

impl Operation for StartTeam {
    type Reply = RunningTeam;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let _lock = cx.home.lock_teams()?;
        let mut plan = TeamPlan::of(cx, &self.dir)?;
        // The terms must be those that were approved before, or those that the operator has just
        // seen.
        if !plan.is_approved() && plan.team.approved != self.approved {
            return Err(Error::refused("desk.toml has changed since it was shown")
                .hint("run desk up again"));
        }
        let includes = plan.repository.includes(&plan.team.file)?;
        for warning in &includes.warnings {
            cx.home.report(warning);
        }
        plan.team.copies = includes.private;
        plan.team.notes = includes.notes;
        record_new_team(cx, &plan)?;

        let repo = TeamRepo::new(cx.home, &cx.parts.store, plan.team.clone())
            .with_sandbox(plan.sandbox.clone());
        repair_worktree_links(cx, &repo, &plan)?;
        neighbours::link(&plan.team)?;
        prepare_worktrees(&repo, &plan)?;
        ensure_target(cx, &repo, &plan.repository, &plan.start)?;
        roster::reconcile(cx, &plan.team, plan.old.as_ref())?;
        warn_of_dropped_work(cx, &repo)?;
        if let Err(mut error) = repo.try_signing(&plan.start) {
            error.message = format!("no work will land for now, since {}", error.message);
            cx.home.report(&error);
        }

        follower::bring_up(&repo)?;
        let team = record_as_up(cx, plan)?;
        resume(cx, &repo)?;
        cx.server.ensure_running()?;
        cx.server.forward_env(ForwardedEnv {
            channel: team.channel.clone(),
            place: None,
            env: Environment::current(cx.home),
        });
        for member in roster::members(&team)? {
            start_terminal(cx, &repo, &member, &self.pane)?;
        }
        coverage::report_unproven(cx.home, &team)?;
        cx.server.act(cx, EngineAction::DrainReadyAll)?;
        describe(cx, &team)
    }
}

/// Saves the record of a team that has never been up. A team that has been up keeps its old record
/// until all of the new one works.
fn record_new_team(cx: &Context<'_>, plan: &TeamPlan) -> Result<()> {
    let channel = &plan.team.channel;
    if plan.old.is_none() {
        // A repository that has been moved or deleted may have had this channel.
        match cx.home.team(channel)? {
            Some(gone) => roster::disband(cx, &gone)?,
            None => cx.home.forget_team(channel)?,
        }
    }
    if plan.old.is_none() || cx.store.channel(channel).is_err() {
        cx.home.save_team(&plan.team)?;
        cx.home.save_sandbox_record(channel, &plan.sandbox)?;
    }
    Ok(())
}

/// Gives each worktree a git that works, after a move of the repository or an upgrade from 0.2.0.
/// Also makes the worktrees' folder private, and records the team in the repository.
fn repair_worktree_links(cx: &Context<'_>, repo: &TeamRepo, plan: &TeamPlan) -> Result<()> {
    let team = &plan.team;
    let moved = plan
        .old
        .as_ref()
        .filter(|old| old.repository != team.repository);
    for name in cx.home.worktree_names(&team.channel)? {
        let record = cx.home.worktree(&team.channel, &name)?;
        let shares_users_git = record.is_some_and(|record| record.linked_dir.is_some());
        if (moved.is_some() || shares_users_git)
            && let Some(worktree) = Worktree::find(repo, &name)?
        {
            worktree.relink()?;
        }
    }

    // Only the user may enter, since the worktrees have their code and copies of private files.
    if team.root.is_dir() {
        std::fs::set_permissions(&team.root, PermissionsExt::from_mode(0o700))
            .map_err(|cause| Error::io("close", &team.root, cause))?;
    }

    if let Some(old) = moved {
        cx.home.save_team(&TeamRecord {
            repository: team.repository.clone(),
            root: team.root.clone(),
            ..old.clone()
        })?;
    }
    repository::mark(&plan.sandbox.git_dir, team)
}

fn prepare_worktrees(repo: &TeamRepo, plan: &TeamPlan) -> Result<()> {
    let team = &plan.team;
    // A set-up that has changed must pass once, before any agent's turn is spent on it.
    let has_new_setup = plan
        .old
        .as_ref()
        .is_some_and(|old| old.file.setup != team.file.setup);
    let own_commit = plan.repository.own_commit(&team.channel)?;
    let own_commit = own_commit.as_ref().unwrap_or(&plan.start);
    if let Some(run) = baseline::set_up(repo, own_commit, &plan.start, has_new_setup)? {
        return Err(setup_failure(&run, &team.worktree(CHECK)));
    }

    for handle in team.sessions.keys() {
        ensure_worktree(repo, plan, handle.as_str())?;
    }
    ensure_worktree(repo, plan, CHECK)
}

/// Makes a worktree if it is missing, and runs the set-up there if that has never passed.
fn ensure_worktree(repo: &TeamRepo, plan: &TeamPlan, name: &str) -> Result<()> {
    let team = &repo.team;
    if let Some(record) = repo.home.worktree(&team.channel, name)?
        && Worktree::is_whole(&record, &team.worktree(name))
    {
        let is_set_up = team.file.setup.is_none() || record.set_up.is_some();
        // A worktree that has been used has its set-up run with its next task.
        let is_used = record.holding.purpose.is_some() || is_in_use(plan, name);
        if is_set_up || is_used {
            return Ok(());
        }
    }

    let mut worktree = Worktree::open(repo, name, &plan.start)?;
    match worktree.set_up_at(&plan.start)? {
        Some(run) => Err(setup_failure(&run, &worktree.dir)),
        None => Ok(()),
    }
}

/// Whether the team is up already, with a worktree of this name.
fn is_in_use(plan: &TeamPlan, name: &str) -> bool {
    let Some(old) = &plan.old else {
        return false;
    };
    let has_worktree = name == CHECK || old.sessions.keys().any(|handle| handle.as_str() == name);
    old.up_since.is_some() && has_worktree
}

fn setup_failure(run: &ShellRun, dir: &Path) -> Error {
    let problem = format!(
        "the set-up has failed in {}, so no agent was started. {}",
        dir.display(),
        run.report()
    );
    Error::failed(problem)
        .hint("mend it, and run desk up again; to look around as the set-up does: desk sandbox")
}

/// Makes the target branch if it is missing, and warns if it lacks any of the user's work.
fn ensure_target(
    cx: &Context<'_>,
    repo: &TeamRepo,
    repository: &Repository,
    start: &Oid,
) -> Result<()> {
    let is_new = repository.ensure_target(&repo.team.file, start)?;
    let target = &repo.team.file.target;
    let base = repo.team.base();
    let mut missing = 0;
    if base.is_none() || base != repository.current_branch()?.as_ref() {
        missing = repository.commits_missing_from(start)?;
    }
    let warning = if missing > 0 {
        let followed = base.map_or("no branch".into(), ToString::to_string);
        format!(
            "{target} lacks {missing} of your commits, since it follows {followed}; base in desk.toml chooses that"
        )
    } else if is_new && repository.is_dirty() {
        format!("{target} starts at your last commit, without your uncommitted changes")
    } else if is_new && repo.board()?.events() > 0 {
        format!("the branch {target} was missing, and starts again at your last commit")
    } else {
        return Ok(());
    };
    cx.home.report(&Error::failed(warning));
    Ok(())
}

fn warn_of_dropped_work(cx: &Context<'_>, repo: &TeamRepo) -> Result<()> {
    let ledger = cx.ledger()?;
    let queue = ledger.landing_queue(&repo.team.channel, &repo.team.file.target)?;
    if let Some(last_landed) = queue.last_landed()
        && let Some(loss) = dropped::report(repo, &ledger, last_landed)?
    {
        cx.home.report(&Error::failed(loss));
    }
    Ok(())
}

/// From here on, the server goes by the new record.
fn record_as_up(cx: &Context<'_>, plan: TeamPlan) -> Result<TeamRecord> {
    let mut team = plan.team;
    let has_new_sandbox = cx.home.sandbox_record(&team.channel)?.as_ref() != Some(&plan.sandbox);
    let has_new_terms = plan.old.is_some_and(|old| old.approved != team.approved);

    cx.home.save_sandbox_record(&team.channel, &plan.sandbox)?;
    team.up_since = Some(Timestamp::now());
    cx.home.save_team(&team)?;
    sandbox::renew(cx.home, &team, has_new_sandbox || has_new_terms)?;
    Ok(team)
}

/// Ends the pauses of `desk down`, and lets the server try again whatever it has given up on. The
/// operator's own pauses stay.
fn resume(cx: &Context<'_>, repo: &TeamRepo) -> Result<()> {
    for pause in EngineFiles::new(cx.home.clone()).pauses()? {
        let session_id = pause.session_id;
        let is_member = repo.team.sessions.values().any(|name| *name == session_id);
        if is_member && pause.cause == PauseCause::TeamDown {
            let only = Some(pause.cause);
            cx.server
                .act(cx, EngineAction::ResumeSession { session_id, only })?;
        }
    }
    repo.lift_holds()
}

/// Does nothing for a member that is no terminal.
fn start_terminal(
    cx: &Context<'_>,
    repo: &TeamRepo,
    member: &TeamMember<'_>,
    pane: &PaneChoice,
) -> Result<()> {
    let Some(words) = &member.entry.terminal else {
        return Ok(());
    };
    let command = words.iter().map(|word| word.as_str().into()).collect();
    let reads_screen = true;
    let mut settings = Recall::new(command, member.dir(), reads_screen);
    for variable in member.variables(cx)? {
        settings.env.insert(variable.name, variable.value);
    }
    settings.allow = Some(member.team.file.rules());
    let membership = Membership::in_team(member.team, &member.handle);
    settings.sandbox = membership.map(|membership| membership.confinement_digest());

    let terminal = TeamTerminal {
        name: &member.session,
        settings,
        has_task: repo.board()?.duty_of(&member.handle)?.is_some(),
    };
    let is_new = panes::ensure(cx, terminal, pane)?;
    // A terminal's session exists only now, so its member is bound to it again.
    if is_new {
        member.join(cx)?;
    }
    Ok(())
}

fn describe(cx: &Context<'_>, team: &TeamRecord) -> Result<RunningTeam> {
    let mut agents = Vec::new();
    for member in roster::members(team)? {
        let via = cx.home.session(&member.session)?.map(|session| session.via);
        agents.push(TeamAgent {
            runs: what_runs(&member, via.as_ref()),
            attach: via.as_ref().and_then(Via::pane).map(Pane::attach_command),
            worktree: member.dir(),
            handle: member.handle,
            session: member.session,
        });
    }
    Ok(RunningTeam {
        channel: team.channel.clone(),
        target: team.file.target.clone(),
        base: team.base().cloned(),
        agents,
    })
}

/// A terminal's program, a command, or a headless agent's provider.
fn what_runs(member: &TeamMember<'_>, via: Option<&Via>) -> String {
    if let Some(words) = &member.entry.terminal
        && let Some(program) = words.first()
    {
        return program.to_string();
    }
    if let Some(command) = &member.entry.command {
        return command.to_string();
    }
    via.map(Via::to_string).unwrap_or_default()
}
