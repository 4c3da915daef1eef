//! Removing all that desk has made for a team, except for work that is not merged.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::down::StopTeam;
use super::roster;
use crate::ops::session::find;
use crate::ops::{
    Context, DeleteAgent, DestroyChannel, Operation, RemoveSession, SummariseChannel,
};
use crate::protocol::team::Branch;
use crate::protocol::{ChannelName, Session};
use crate::work::file;
use crate::work::purge::TeamRefs;
use crate::work::repository::{self, Repository};
use crate::{Error, Result};

/// A team that is up, down, or forgotten after `desk down --remove`.
struct TeamRemains {
    channel: ChannelName,
    repository: Repository,
    root: PathBuf,
    target: Branch,
    base: Option<Branch>,
}

impl TeamRemains {
    fn at(cx: &Context<'_>, dir: &Path) -> Result<Self> {
        if let Some(team) = repository::team_at(cx.home, &find::folder(dir)?)? {
            return Ok(Self {
                repository: Repository::at(cx.home, &team.repository)?,
                base: team.base().cloned(),
                channel: team.channel,
                root: team.root,
                target: team.file.target,
            });
        }

        let repository = Repository::at(cx.home, dir)?;
        let Some((channel, folders)) = cx.home.former_team_of(&repository.dir)? else {
            return Err(Error::not_found("this folder has no team")
                .hint("go to the repository in which you ran desk up"));
        };
        Ok(Self {
            channel,
            root: folders.root,
            target: file::read(&repository.dir)?.target,
            base: None,
            repository,
        })
    }

    fn refs(&self) -> Result<TeamRefs> {
        self.repository
            .team_refs(&self.channel, &self.target, self.base.as_ref())
    }

    /// The sessions that work in the team's worktrees. One that the user has moved is theirs.
    fn sessions(&self, cx: &Context<'_>) -> Result<Vec<Session>> {
        let mut sessions = cx.home.sessions()?;
        sessions.retain(|session| session.dir.parent() == Some(&self.root));
        Ok(sessions)
    }
}

/// Lists what [`PurgeTeam`] would remove for the repository that this folder is in, a line each.
pub struct PlanPurge(pub PathBuf);

impl Operation for PlanPurge {
    type Reply = Vec<String>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let team = TeamRemains::at(cx, &self.0)?;
        let channel = &team.channel;
        let mut lines = Vec::new();
        if let Ok(summary) = cx.call(SummariseChannel(channel.clone())) {
            lines.push(format!(
                "#{channel}, with its tasks and its messages ({})",
                summary.messages
            ));
        }
        for session in team.sessions(cx)? {
            lines.push(format!(
                "the session {}, with all that desk keeps of it",
                session.name
            ));
        }
        if !cx.home.worktree_names(channel)?.is_empty() {
            lines.push(format!("the worktrees in {}", team.root.display()));
        }
        lines.extend(team.refs()?.merged.into_iter().map(|(name, _)| name));
        lines.push("desk's records of the team".into());
        Ok(lines)
    }
}

/// For the repository that this folder is in.
pub struct PurgeTeam(pub PathBuf);

#[derive(Serialize)]
pub struct PurgedTeam {
    pub channel: ChannelName,
    /// The refs that stay, since they have work that is not merged.
    pub refs: Vec<String>,
    /// The target, if it stays because it may be the user's own branch.
    pub branch: Option<Branch>,
    /// The folders that stay, since they have files that no commit has.
    pub folders: Vec<PathBuf>,
}

impl Operation for PurgeTeam {
    type Reply = PurgedTeam;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let team = TeamRemains::at(cx, &self.0)?;
        let channel = &team.channel;
        if cx.home.team(channel)?.is_some() {
            cx.call(StopTeam {
                dir: team.repository.dir.clone(),
                remove: true,
            })?;
        }

        let _lock = cx.home.lock_teams()?;
        if let Some(record) = cx.home.team(channel)? {
            roster::disband(cx, &record)?;
        }
        if cx.store.channel(channel).is_ok() {
            cx.call(DestroyChannel(channel.clone()))?;
        }
        for session in team.sessions(cx)? {
            remove_session(cx, session)?;
        }
        let refs = team.refs()?;
        team.repository.delete_refs(&refs.merged)?;
        // This comes last, so that a purge which has failed can be run again.
        cx.home.erase_team(channel)?;

        // The folder stays if anything is in it.
        let _ = std::fs::remove_dir(&team.root);
        let entries = team.root.read_dir().into_iter().flatten().flatten();
        Ok(PurgedTeam {
            channel: channel.clone(),
            refs: refs.unmerged.into_iter().map(|(name, _)| name).collect(),
            branch: refs.doubtful_target,
            folders: entries.map(|entry| entry.path()).collect(),
        })
    }
}

fn remove_session(cx: &Context<'_>, session: Session) -> Result<()> {
    let name = session.name.clone();
    if session.into_agent().is_none() {
        cx.call(RemoveSession(name))?;
        return Ok(());
    }
    let doomed = Vec::new();
    let (named, _) = cx.call(DeleteAgent { name, doomed })?;
    cx.home.erase_retired(&named)
}
