//! Bringing a team up. Each step mends what is missing, so it can be repeated at any point.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::Serialize;

use super::plan::TeamPlan;
use super::roster::{self, TeamMember};
use super::{coverage, panes, sandbox};
use crate::environment::Environment;
use crate::ops::session::memory::Recall;
use crate::ops::session::stop::is_for_down_team;
use crate::ops::{Context, ForwardedEnv, Operation, PaneChoice};
use crate::protocol::api::wire::EngineAction;
use crate::protocol::team::{Branch, Oid};
use crate::protocol::{ChannelName, Handle, SessionName};
use crate::sandbox::Membership;
use crate::store::EngineFiles;
use crate::store::teams::TeamRecord;
use crate::work::shell::ShellRun;
use crate::work::{CHECK, TeamRepo, Worktree, repository, trial};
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
    pub agents: Vec<TeamAgent>,
}

/// Makes a worktree if it is missing, and runs the set-up there if that has never passed.
fn furnish(site: &TeamRepo, name: &str, start: &Oid, is_in_use: bool) -> Result<()> {
    let record = site
        .home
        .worktree(&site.team.channel, name)?
        .filter(|it| Worktree::is_whole(it, &site.team.worktree(name)));
    // One that has been used has its set-up run with its next task.
    if record.is_some_and(|it| {
        site.team.file.setup.is_none()
            || it.set_up.is_some()
            || it.holding.purpose.is_some()
            || is_in_use
    }) {
        return Ok(());
    }
    let mut worktree = Worktree::open(site, name, start)?;
    require_passed(worktree.set_up_as_it_is()?, &worktree.dir)
}

/// `failed` is a run of the set-up in `dir` that has not passed, if there is one.
fn require_passed(failed: Option<ShellRun>, dir: &Path) -> Result<()> {
    let Some(run) = failed else { return Ok(()) };
    let problem = format!(
        "the set-up has failed in {}, so no agent was started. {}",
        dir.display(),
        run.report()
    );
    Err(Error::failed(problem)
        .hint("mend it, and run desk up again; to look around as the set-up does: desk sandbox"))
}

/// Gives each worktree a git that works, after a move of the repository or an upgrade from 0.2.0.
fn mend_worktrees(site: &TeamRepo, has_moved: bool) -> Result<()> {
    for name in site.home.worktree_names(&site.team.channel)? {
        let record = site.home.worktree(&site.team.channel, &name)?;
        if (has_moved || record.is_some_and(|it| it.linked_dir.is_some()))
            && let Some(worktree) = Worktree::find(site, &name)?
        {
            worktree.relink()?;
        }
    }
    // The worktrees have the user's code, and copies of private files.
    let root = &site.team.root;
    if root.is_dir() {
        let closed = std::fs::set_permissions(root, PermissionsExt::from_mode(0o700));
        closed.map_err(|cause| Error::io("close", root, cause))?;
    }
    Ok(())
}

fn start_terminal(
    cx: &Context<'_>,
    site: &TeamRepo,
    place: &TeamMember<'_>,
    pane: &PaneChoice,
) -> Result<()> {
    let (Some(words), name) = (&place.entry.terminal, &place.session) else {
        return Ok(());
    };
    let mut recall = Recall::new(
        words.iter().map(|word| word.as_str().into()).collect(),
        place.dir(),
        true,
    );
    recall.env = place
        .variables(cx)?
        .into_iter()
        .map(|it| (it.name, it.value))
        .collect();
    recall.allow = Some(place.team.file.rules());
    recall.sandbox =
        Membership::in_team(place.team, &place.handle).map(|it| it.confinement_digest());
    let has_task = site.board()?.duty_of(&place.handle)?.is_some();
    if panes::ensure(cx, name, recall, pane, has_task)? {
        place.join(cx)
    } else {
        Ok(())
    }
}

/// Ends the pauses of `desk down`, and lets the server try again whatever it has given up on.
fn resume(cx: &Context<'_>, site: &TeamRepo) -> Result<()> {
    for pause in EngineFiles::new(cx.home.clone()).pauses()? {
        if is_for_down_team(&pause)
            && site
                .team
                .sessions
                .values()
                .any(|it| *it == pause.session_id)
        {
            cx.server.act(
                cx,
                EngineAction::ResumeSession {
                    session_id: pause.session_id,
                },
            )?;
        }
    }
    site.lift_holds()
}

fn describe(cx: &Context<'_>, team: &TeamRecord) -> Result<RunningTeam> {
    let agent = |place: TeamMember<'_>| {
        let via = cx.home.session(&place.session)?.map(|session| session.via);
        let program = place
            .entry
            .terminal
            .iter()
            .flatten()
            .next()
            .map(ToString::to_string);
        let command = place.entry.command.as_ref().map(ToString::to_string);
        Ok(TeamAgent {
            runs: program
                .or(command)
                .or(via.as_ref().map(ToString::to_string))
                .unwrap_or_default(),
            attach: via.and_then(|via| Some(via.pane()?.attach_command())),
            worktree: place.dir(),
            handle: place.handle,
            session: place.session,
        })
    };
    let agents = roster::places(team)?
        .into_iter()
        .map(agent)
        .collect::<Result<_>>()?;
    Ok(RunningTeam {
        channel: team.channel.clone(),
        target: team.file.target.clone(),
        agents,
    })
}

impl Operation for StartTeam {
    type Reply = RunningTeam;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let _lock = cx.home.lock_teams()?;
        let plan = TeamPlan::of(cx, &self.dir)?;
        if !plan.is_approved() && plan.team.approved != self.approved {
            return Err(Error::refused("desk.toml has changed since it was shown")
                .hint("run desk up again"));
        }
        let TeamPlan {
            repository,
            start,
            old,
            mut team,
            sandbox,
        } = plan;
        team.copies = repository.copies(&team.file)?;
        if old.is_none() {
            // A repository that has been moved or deleted may have had this channel.
            match cx.home.team(&team.channel)? {
                Some(gone) => roster::disband(cx, &gone)?,
                None => cx.home.forget_team(&team.channel)?,
            }
        }
        // Until a team has been up, there is no older file for it to go on with.
        if old.is_none() || cx.store.channel(&team.channel).is_err() {
            cx.home.save_team(&team)?;
            cx.home.save_sandbox_record(&team.channel, &sandbox)?;
        }
        let site =
            TeamRepo::new(cx.home, &cx.parts.store, team.clone()).with_sandbox(sandbox.clone());
        let running = old.as_ref().filter(|old| old.up_since.is_some());
        let is_in_use = |name: &str| {
            running.is_some_and(|old| {
                name == CHECK || old.sessions.keys().any(|it| it.as_str() == name)
            })
        };
        let moved = old.as_ref().filter(|old| old.repository != team.repository);
        mend_worktrees(&site, moved.is_some())?;
        if let Some(old) = moved {
            let repository = team.repository.clone();
            cx.home.save_team(&TeamRecord {
                repository,
                root: team.root.clone(),
                ..old.clone()
            })?;
        }
        repository::mark(&sandbox.git_dir, &team)?;
        // A set-up that has changed must pass once, before any agent's turn is spent on it.
        let has_new_setup = old
            .as_ref()
            .is_some_and(|old| old.file.setup != team.file.setup);
        let own = repository
            .own_commit(&team.channel)?
            .unwrap_or(start.clone());
        require_passed(
            trial::set_up(&site, &own, &start, has_new_setup)?,
            &team.worktree(CHECK),
        )?;
        team.sessions
            .keys()
            .map(Handle::as_str)
            .chain([CHECK])
            .try_for_each(|name| furnish(&site, name, &start, is_in_use(name)))?;
        let is_new = repository.ensure_target(&team.file, &start)?;
        let target = &team.file.target;
        let notice = match repository.lead_over(&start) {
            Some(count) => Some(format!(
                "{target} lacks {count} of your commits; to give them to the team: git branch -f {target} HEAD"
            )),
            None if is_new && repository.is_dirty() => Some(format!(
                "{target} starts at your last commit, without your uncommitted changes"
            )),
            None if is_new && site.board()?.events() > 0 => Some(format!(
                "the branch {target} was missing, and starts again at your last commit"
            )),
            None => None,
        };
        notice.inspect(|notice| cx.home.report(&Error::failed(notice)));
        roster::mend(cx, &team, old.as_ref())?;
        let has_changed = cx.home.sandbox_record(&team.channel)?.as_ref() != Some(&sandbox)
            || old
                .as_ref()
                .is_some_and(|old| old.approved != team.approved);
        cx.home.save_sandbox_record(&team.channel, &sandbox)?;
        team.up_since = Some(Timestamp::now());
        cx.home.save_team(&team)?;
        sandbox::renew(cx.home, &team, has_changed)?;
        resume(cx, &site)?;
        cx.server.ensure_running()?;
        cx.server.forward_env(ForwardedEnv {
            channel: team.channel.clone(),
            place: None,
            env: Environment::current(cx.home),
        });
        roster::places(&team)?
            .iter()
            .try_for_each(|place| start_terminal(cx, &site, place, &self.pane))?;
        coverage::report_unproven(cx.home, &team)?;
        cx.server.act(cx, EngineAction::DrainReadyAll)?;
        describe(cx, &team)
    }
}
