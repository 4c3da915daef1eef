//! Works out the team that a repository's file describes, and changes nothing.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::coverage;
use crate::environment::Environment;
use crate::ops::agent::providers;
use crate::ops::session::find;
use crate::ops::{Context, Operation};
use crate::platform::{child, system};
use crate::protocol::team::{AgentEntry, INCLUDES, Oid, TeamFile};
use crate::protocol::{ChannelName, Handle, Line, SessionName};
use crate::sandbox::survey;
use crate::store::Home;
use crate::store::sandboxes::SandboxRecord;
use crate::store::tasks::Boards;
use crate::store::teams::{TeamFolders, TeamRecord};
use crate::work::file;
use crate::work::repository::{self, Repository};
use crate::{Error, Result};

pub(super) struct TeamPlan {
    pub repository: Repository,
    pub start: Oid,
    pub old: Option<TeamRecord>,
    pub team: TeamRecord,
    pub sandbox: SandboxRecord,
}

/// The folder's name, and then that with its parent's in front.
fn channel_names(dir: &Path) -> Vec<ChannelName> {
    let mut names = dir.iter().rev().map(|name| name.to_string_lossy());
    let own = names.next().unwrap_or_default();
    let parent = names.next().unwrap_or_default();
    let slug = |text: String| Handle::slug(&text)?.as_str().replace('_', "-").parse().ok();
    [
        own.to_string(),
        format!("{parent} {own}"),
        format!("team {own}"),
    ]
    .into_iter()
    .filter_map(slug)
    .collect()
}

fn choose_channel(
    cx: &Context<'_>,
    dir: &Path,
    file: &TeamFile,
    old: Option<&TeamRecord>,
) -> Result<ChannelName> {
    match (old, &file.channel) {
        (Some(old), Some(new)) if old.channel != *new => {
            return Err(Error::refused(format!(
                "this repository's team is #{}, and desk.toml names #{new}",
                old.channel
            ))
            .hint("to start anew under that name, first run: desk down --remove"));
        }
        (Some(old), _) => return Ok(old.channel.clone()),
        _ => {}
    }
    let mut refusal = Error::refused("this folder's name gives no name for a channel");
    for name in file
        .channel
        .clone()
        .map_or_else(|| channel_names(dir), |name| vec![name])
    {
        // A team that is gone leaves its channel only to a file that names it.
        let keeps_it = |other: &TeamFolders| {
            let is_there = || other.repository.exists() && cx.home.team(&name) != Ok(None);
            let is_left = file.channel.is_none() && cx.store.channel(&name).is_ok();
            other.repository != dir && (is_left || is_there())
        };
        refusal = match cx.home.last_team(&name)?.filter(keeps_it) {
            Some(other) => Error::refused(format!(
                "#{name} is the team of {}",
                other.repository.display()
            )),
            None if Boards::of(cx.store)?.is_shared(&name) => Error::refused(format!(
                "#{name} is shared with other hosts, which cannot land work here"
            )),
            None => return Ok(name),
        };
    }
    Err(refusal.hint("choose another in desk.toml, as in channel = \"shop\""))
}

/// The handle, unless another project has a session of that name.
fn session_name(
    home: &Home,
    channel: &ChannelName,
    handle: &Handle,
    dir: &Path,
) -> Result<SessionName> {
    // A repository that is gone may be this one, in another place.
    let gone = home
        .last_team(channel)?
        .filter(|team| !team.repository.exists());
    let former_dir = gone.map(|team| team.root.join(handle.as_str()));
    for name in [handle.to_string(), format!("{channel}-{handle}")] {
        let name = name.parse()?;
        match home.session(&name)? {
            Some(session) if session.dir == dir || Some(&session.dir) == former_dir.as_ref() => {
                return Ok(name);
            }
            None if find::refuse_lookalike(home, &name, true, None).is_ok() => return Ok(name),
            _ => {}
        }
    }
    Err(Error::refused(format!(
        "the sessions {handle} and {channel}-{handle} both exist"
    ))
    .hint("give that agent another name"))
}

/// Fails if an agent could not start as its table says.
fn vet(home: &Home, entry: &AgentEntry, session: &SessionName) -> Result<()> {
    let is_headless = entry.terminal.is_none() && entry.command.is_none();
    let old = home.session(session)?;
    match old.map(|old| old.into_agent().is_some()) {
        Some(true) if !is_headless => {
            return Err(Error::refused(format!(
                "{session} is a headless agent; first run ta agent delete {session}"
            )));
        }
        Some(false) if is_headless => {
            return Err(Error::refused(format!(
                "{session} is no headless agent; first run desk sessions remove {session}"
            )));
        }
        None if is_headless && entry.provider.is_none() => drop(providers::default(home)?),
        _ => {}
    }
    if entry.terminal.is_some() && entry.role.as_str().len() > Line::MAX_BYTES {
        return Err(Error::refused(format!(
            "a terminal's role holds {} bytes",
            Line::MAX_BYTES
        )));
    }
    entry
        .provider
        .iter()
        .try_for_each(|provider| providers::require(home, provider).map(drop))?;
    let program = entry.terminal.iter().flatten().next();
    program
        .iter()
        .flat_map(|it| [it.as_str(), "tmux"])
        .try_for_each(|it| child::find_program(it.as_ref()).map(drop))
}

impl TeamPlan {
    pub fn of(cx: &Context<'_>, dir: &Path) -> Result<Self> {
        // An agent can edit a worktree's copy of the file, so that is never read.
        let old = repository::team_at(cx.home, &find::folder(dir)?)?;
        let repository = Repository::at(cx.home, old.as_ref().map_or(dir, |old| &old.repository))?;
        let old = match old {
            Some(old) => Some(old),
            None => repository.former_team(cx.home)?,
        };
        let dir = &repository.dir;
        let file = file::read(&repository.dir)?;
        let start = repository.start(&file)?;
        let channel = choose_channel(cx, dir, &file, old.as_ref())?;
        let root = old
            .as_ref()
            .map(|old| old.root.clone())
            .filter(|it| it.is_dir())
            .unwrap_or(dir.with_added_extension("desk"));
        if dir.starts_with(cx.home.path()) {
            return Err(Error::refused(
                "this repository is inside desk's home, which a check cannot read",
            ));
        }
        let mut sessions = BTreeMap::new();
        for (handle, entry) in file.members()? {
            let known = old
                .as_ref()
                .and_then(|old| old.sessions.get(&handle))
                .cloned();
            let named = known.map_or_else(
                || session_name(cx.home, &channel, &handle, &root.join(handle.as_str())),
                Ok,
            );
            let vetted = named.and_then(|name| vet(cx.home, entry, &name).map(|()| name));
            sessions.insert(
                handle,
                vetted.map_err(|error| file::mistake(dir, entry.line, error.one_line()))?,
            );
        }
        let mut approved = file.terms();
        approved.extend(
            repository
                .includes()
                .iter()
                .map(|pattern| format!("{INCLUDES}: {pattern}")),
        );
        let mut team = TeamRecord {
            repository: dir.clone(),
            copies: Vec::new(),
            env: repository.env.clone(),
            up_since: old.as_ref().and_then(|old| old.up_since),
            channel,
            root,
            file,
            approved,
            sessions,
        };
        let shell = Environment::current(cx.home);
        let sandbox = survey::survey(cx.home, &team, &shell, repository.facts()?)?;
        // These are terms, so that a sandbox which has become weaker is approved anew.
        let gaps = sandbox.isolation.map(system::gaps).unwrap_or_default();
        team.approved.extend(
            gaps.iter()
                .map(|gap| format!("on this system, a command can also: {gap}")),
        );
        Ok(Self {
            repository,
            start,
            old,
            team,
            sandbox,
        })
    }

    pub fn is_approved(&self) -> bool {
        self.old
            .as_ref()
            .is_some_and(|old| old.approved == self.team.approved)
    }
}

/// What the team of the repository that this folder is in would run.
pub struct PlanTeam(pub PathBuf);

pub struct Proposal {
    pub terms: Vec<String>,
    /// What the operator has approved last.
    pub earlier: Vec<String>,
    /// What a command in the sandbox can reach, and what is left out there. Empty if that is no news.
    pub grant: Vec<String>,
    /// Who is outside the sandbox, or must ask before its commands.
    pub exceptions: Vec<String>,
}

impl Operation for PlanTeam {
    type Reply = Proposal;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // A team that is half made would look like another project's.
        let _lock = cx.home.lock_teams()?;
        let TeamPlan {
            old, team, sandbox, ..
        } = TeamPlan::of(cx, &self.0)?;
        let name = &team.channel;
        if team.file.channel.is_none()
            && cx.home.last_team(name)?.is_none()
            && cx.store.channel(name).is_ok()
        {
            let notice = format!("#{name} exists already, and this team would take it over");
            cx.home
                .report(&Error::failed(notice).hint("to leave it alone, set channel in desk.toml"));
        }
        let earlier = old.map(|old| old.approved).unwrap_or_default();
        let readable = cx.home.sandbox_record(name)?.map(|record| record.readable);
        let is_news = earlier != team.approved || readable.as_ref() != Some(&sandbox.readable);
        let mut grant = Vec::new();
        if is_news {
            grant.extend(survey::grant(&team, &sandbox));
            grant.extend(coverage::omissions(cx.home, &team));
        }
        Ok(Proposal {
            grant,
            exceptions: coverage::exceptions(cx.home, &team)?,
            terms: team.approved,
            earlier,
        })
    }
}

/// The channel of the team whose repository or worktree this folder is in.
pub struct FindTeam(pub PathBuf);

impl Operation for FindTeam {
    type Reply = Option<ChannelName>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let team = (!cx.server.is_remote())
            .then(|| repository::team_at(cx.home, &self.0))
            .transpose()?;
        Ok(team.flatten().map(|team| team.channel))
    }
}

/// What each agent is told of its folder.
pub(super) fn folder_note(team: &TeamRecord) -> Line {
    Line::lossy(&format!(
        "Your folder is your own git worktree. Only what you change for a task that you hold lands on the branch {}, \
         so put even a small change on the task board first. desk commits, checks and merges for you.",
        team.file.target
    ))
}
