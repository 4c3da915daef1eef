//! Bringing a team down. Every conversation and all work is kept.

use std::path::PathBuf;

use serde::Serialize;

use super::{panes, roster};
use crate::board::LandingOutcome;
use crate::ops::admin::engine;
use crate::ops::session::find;
use crate::ops::session::stop::TEAM_IS_DOWN;
use crate::ops::{Context, Operation, StopSessions, Whom};
use crate::protocol::{ChannelName, Line};
use crate::work::{TeamRepo, Worktree, repository};
use crate::{Error, Result};

/// For the repository that `dir` is in.
pub struct StopTeam {
    pub dir: PathBuf,
    /// Removes the worktrees too.
    pub remove: bool,
}

#[derive(Serialize)]
pub struct StoppedTeam {
    pub channel: ChannelName,
    /// The refs that have work which has not landed.
    pub refs: Vec<String>,
    /// Folders with ignored files from the worktrees that were removed.
    pub folders: Vec<PathBuf>,
}

impl Operation for StopTeam {
    type Reply = StoppedTeam;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let _lock = cx.home.lock_teams()?;
        let team = repository::team_at(cx.home, &find::folder(&self.dir)?)?;
        let mut team = team.ok_or_else(|| {
            Error::not_found("this folder has no team")
                .hint("go to the repository in which you ran desk up")
        })?;
        team.up_since = None;
        cx.home.save_team(&team)?;
        let site = TeamRepo::new(cx.home, &cx.parts.store, team.clone());
        // A prompt that waits for `up` might otherwise reach its agent before the worktree is ready.
        for task in site
            .board()?
            .working()?
            .iter()
            .filter(|task| task.cue.is_some())
        {
            site.record(
                task,
                LandingOutcome::Returned("Its team was brought down in the middle of it.".into()),
            )?;
        }
        let sessions = Vec::from_iter(
            team.sessions
                .values()
                .filter_map(|name| cx.home.session(name).ok()?),
        );
        for halt in cx.call(StopSessions(Whom::Named(
            sessions.iter().map(|it| it.name.clone()).collect(),
        )))? {
            engine::pause(cx.home, &halt.name, Some(Line::lossy(TEAM_IS_DOWN)))?;
        }
        sessions
            .iter()
            .try_for_each(|session| panes::close(cx, session))?;

        let mut stopped = StoppedTeam {
            channel: site.team.channel.clone(),
            refs: Vec::new(),
            folders: Vec::new(),
        };
        let mut worktrees = Vec::new();
        for name in cx.home.worktree_names(&stopped.channel)? {
            let Some(mut worktree) = Worktree::find(&site, &name)? else {
                continue;
            };
            worktree.end_processes()?;
            if !worktree.is_scratch() {
                let failed = |error: Error| {
                    Error::failed(format!(
                        "cannot keep the work in {}: {}",
                        site.team.worktree(&name).display(),
                        error.message
                    ))
                };
                stopped.refs.extend(worktree.put_away().map_err(|error| {
                    failed(error).hint("the team is down, and nothing was removed")
                })?);
            }
            worktrees.push(worktree);
        }
        if self.remove {
            for worktree in worktrees {
                stopped.folders.extend(worktree.remove()?);
            }
            // It stays if anything else is in it.
            let _ = std::fs::remove_dir(&site.team.root);
            // Until its tasks have landed, the board must go on asking for that.
            if site
                .board()?
                .ids(|state| !state.is_finished())
                .next()
                .is_none()
            {
                roster::disband(cx, &site.team)?;
            }
        }
        Ok(stopped)
    }
}
