//! Works out the team that a repository's file describes, and changes nothing.
//!
//! The plan's *terms* are the lines that say what the team may run and reach. The operator must
//! approve them before `desk up` acts, and again whenever they change.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::coverage;
use crate::environment::Environment;
use crate::ops::agent::providers;
use crate::ops::session::find::{self, NameFor};
use crate::ops::{Context, Operation};
use crate::platform::{child, system};
use crate::protocol::team::{AgentEntry, INCLUDES, Oid, TeamFile};
use crate::protocol::{ChannelName, Handle, Line, SessionName, text};
use crate::sandbox::survey;
use crate::store::Home;
use crate::store::sandboxes::SandboxRecord;
use crate::store::tasks::Boards;
use crate::store::teams::TeamRecord;
use crate::work::file;
use crate::work::repository::{self, Repository};
use crate::{Error, Result, git};

pub(super) struct TeamPlan {
    pub repository: Repository,
    /// The commit at which the target is, or is to be made.
    pub start: Oid,
    /// The record that the last `desk up` has left.
    pub old: Option<TeamRecord>,
    pub team: TeamRecord,
    pub sandbox: SandboxRecord,
}

/// The names to try for a new team's channel, the best first.
fn channel_names(dir: &Path) -> Vec<ChannelName> {
    let mut folders = dir.iter().rev().map(|name| name.to_string_lossy());
    let own = folders.next().unwrap_or_default();
    let parent = folders.next().unwrap_or_default();

    let mut names = Vec::new();
    for text in [
        own.to_string(),
        format!("{parent} {own}"),
        format!("team {own}"),
    ] {
        if let Some(slug) = Handle::slug(&text)
            && let Ok(name) = slug.as_str().replace('_', "-").parse()
        {
            names.push(name);
        }
    }
    names
}

fn choose_channel(
    cx: &Context<'_>,
    dir: &Path,
    file: &TeamFile,
    old: Option<&TeamRecord>,
) -> Result<ChannelName> {
    if let Some(old) = old {
        let current = &old.channel;
        if let Some(new) = &file.channel
            && new != current
        {
            let problem =
                format!("this repository's team is #{current}, and desk.toml names #{new}");
            return Err(Error::refused(problem)
                .hint("to start anew under that name, first run: desk down --remove"));
        }
        return Ok(current.clone());
    }

    let candidates = match &file.channel {
        Some(name) => vec![name.clone()],
        None => channel_names(dir),
    };
    let mut problem = "this folder's name gives no name for a channel".to_owned();
    for name in candidates {
        if let Some(owner) = other_owner(cx, &name, dir, file)? {
            problem = format!("#{name} is the team of {}", owner.display());
        } else if Boards::of(cx.store)?.is_shared(&name) {
            problem = format!("#{name} is shared with other hosts, which cannot land work here");
        } else {
            return Ok(name);
        }
    }
    Err(Error::refused(problem).hint("choose another in desk.toml, as in channel = \"shop\""))
}

/// The other repository whose team has this channel, if any.
///
/// A team that is gone may have left its channel behind, with its messages and tasks. A new team
/// takes that channel over only if its file names the channel, and never by a folder's name alone.
fn other_owner(
    cx: &Context<'_>,
    name: &ChannelName,
    dir: &Path,
    file: &TeamFile,
) -> Result<Option<PathBuf>> {
    let Some(other) = cx.home.last_team(name)? else {
        return Ok(None);
    };
    if other.repository == dir {
        return Ok(None);
    }
    let would_take_over_unasked = file.channel.is_none() && cx.store.channel(name).is_ok();
    let is_alive = other.repository.exists() && cx.home.team(name) != Ok(None);
    if would_take_over_unasked || is_alive {
        return Ok(Some(other.repository));
    }
    Ok(None)
}

/// An agent's session is named after its handle. If another project has a session of that name, the
/// channel's name goes in front.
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
            None if find::refuse_lookalike(home, &name, NameFor::Agent, None).is_ok() => {
                return Ok(name);
            }
            _ => {}
        }
    }
    Err(Error::refused(format!(
        "the sessions {handle} and {channel}-{handle} both exist"
    ))
    .hint("give that agent another name"))
}

/// Fails if an agent could not start as its table says.
fn require_startable(home: &Home, entry: &AgentEntry, name: &SessionName) -> Result<()> {
    let is_headless = entry.terminal.is_none() && entry.command.is_none();
    if let Some(existing) = home.session(name)? {
        let was_headless = existing.into_agent().is_some();
        if was_headless && !is_headless {
            let problem = format!("{name} is a headless agent; first run ta agent remove {name}");
            return Err(Error::refused(problem));
        }
        if is_headless && !was_headless {
            let problem =
                format!("{name} is no headless agent; first run desk sessions remove {name}");
            return Err(Error::refused(problem));
        }
    } else if is_headless && entry.provider.is_none() {
        providers::default(home)?;
    }

    if entry.terminal.is_some() && entry.role.as_str().len() > Line::MAX_BYTES {
        let problem = format!("a terminal's role holds {} bytes", Line::MAX_BYTES);
        return Err(Error::refused(problem));
    }
    if let Some(provider) = &entry.provider {
        providers::require(home, provider)?;
    }
    if let Some(words) = &entry.terminal
        && let Some(program) = words.first()
    {
        child::find_program(program.as_str().as_ref())?;
        child::find_program("tmux".as_ref())?;
    }
    Ok(())
}

/// The session of one of the file's agents, once it is known that the agent could start.
fn plan_session(
    home: &Home,
    team: &TeamRecord,
    old: Option<&TeamRecord>,
    handle: &Handle,
    entry: &AgentEntry,
) -> Result<SessionName> {
    let name = match old.and_then(|old| old.sessions.get(handle)) {
        Some(name) => name.clone(),
        None => session_name(home, &team.channel, handle, &team.worktree(handle.as_str()))?,
    };
    require_startable(home, entry, &name)?;
    Ok(name)
}

/// Finds the repository that `dir` is in, and the record of its team if it has had one.
fn locate(home: &Home, dir: &Path) -> Result<(Repository, Option<TeamRecord>)> {
    // `dir` may be in a worktree. An agent can edit the file there, so only the repository's is
    // read.
    if let Some(team) = repository::team_at(home, &find::folder(dir)?)? {
        return Ok((Repository::at(home, &team.repository)?, Some(team)));
    }
    let repository = Repository::at(home, dir)?;
    let team = repository.former_team(home)?;
    Ok((repository, team))
}

impl TeamPlan {
    pub fn of(cx: &Context<'_>, dir: &Path) -> Result<Self> {
        let (repository, old) = locate(cx.home, dir)?;
        let dir = &repository.dir;
        let file = file::read(dir)?;
        let start = repository.start(&file)?;
        let channel = choose_channel(cx, dir, &file, old.as_ref())?;
        if dir.starts_with(cx.home.path()) {
            return Err(Error::refused(
                "this repository is inside desk's home, which a check cannot read",
            ));
        }

        // The worktrees go beside the repository, in `REPOSITORY.desk`, unless they have a folder
        // already.
        let root = match &old {
            Some(old) if old.root.is_dir() => old.root.clone(),
            _ => dir.with_added_extension("desk"),
        };
        let first_branch = match old.as_ref().and_then(|old| old.first_branch.clone()) {
            Some(branch) => Some(branch),
            None => repository.current_branch()?,
        };
        let mut team = TeamRecord {
            repository: dir.clone(),
            copies: Vec::new(),
            notes: Vec::new(),
            env: repository.env.clone(),
            key_env: Environment::current(cx.home).for_keys(),
            first_branch,
            up_since: old.as_ref().and_then(|old| old.up_since),
            channel,
            root,
            approved: file.terms(),
            sessions: BTreeMap::new(),
            file: file.clone(),
        };
        for (handle, entry) in file.members()? {
            let session = plan_session(cx.home, &team, old.as_ref(), &handle, entry)
                .map_err(|error| file::mistake(dir, entry.line, error.one_line()))?;
            team.sessions.insert(handle, session);
        }
        for pattern in repository.include_patterns()? {
            team.approved.push(format!("{INCLUDES}: {pattern}"));
        }

        let shell = Environment::current(cx.home);
        let sandbox = survey::survey(cx.home, &team, &shell, repository.facts()?)?;
        // The gaps are among the terms, so that a sandbox which has become weaker is approved anew.
        for gap in sandbox.isolation.map(system::gaps).unwrap_or_default() {
            let term = format!("on this system, a command can also: {gap}");
            team.approved.push(term);
        }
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
    /// What a command in the sandbox can reach, and what is left out there. This is empty if
    /// neither the terms nor the readable paths have changed.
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
            old,
            team,
            sandbox,
            repository,
            start,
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
            grant.extend(repository.missing_neighbours(&team)?);
        }
        let empty = repository.empty_submodules(&start)?;
        if !empty.is_empty() {
            let empty = git::list(&empty);
            let notice = format!(
                "you have not checked out the submodule {empty}, so it is empty in the worktrees too"
            );
            let remedy =
                "if the team needs it: git submodule update --init --recursive, and desk up";
            cx.home.report(&Error::failed(notice).hint(remedy));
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
        if cx.server.is_remote() {
            return Ok(None);
        }
        let team = repository::team_at(cx.home, &self.0)?;
        Ok(team.map(|team| team.channel))
    }
}

const MAX_CHECK_CHARS: usize = 300;

/// What each agent is told of its folder, and of how work lands.
pub(super) fn folder_note(team: &TeamRecord) -> Line {
    Line::lossy(&format!(
        "Your folder is your own copy of the repository. Only what is changed for a task lands on the branch {}, \
         so put even a small change on the task board. desk commits and merges each task. Tasks may all add to a \
         changelog at once, so leave that out of their paths. Each worker is told that its task lands only if this passes with it alone: {}",
        team.file.target,
        text::excerpt(team.file.check.as_str(), MAX_CHECK_CHARS)
    ))
}
