//! Bringing a team down. Every conversation and all work is kept.

use std::path::PathBuf;

use serde::Serialize;

use super::{panes, roster};
use crate::board::LandingOutcome;
use crate::ops::session::{find, stop};
use crate::ops::{Context, Operation};
use crate::protocol::hold::Hold;
use crate::protocol::session::queue::PauseCause;
use crate::protocol::{ChannelName, Line};
use crate::work::{TeamRepo, Worktree, neighbours, repository};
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
        let Some(mut team) = repository::team_at(cx.home, &find::folder(&self.dir)?)? else {
            return Err(Error::not_found("this folder has no team")
                .hint("go to the repository in which you ran desk up"));
        };
        team.up_since = None;
        cx.home.save_team(&team)?;

        let repo = TeamRepo::new(cx.home, &cx.parts.store, team);
        stop_agents(cx, &repo)?;
        let mut stopped = StoppedTeam {
            channel: repo.team.channel.clone(),
            refs: Vec::new(),
            folders: Vec::new(),
        };

        let mut worktrees = Vec::new();
        for name in cx.home.worktree_names(&stopped.channel)? {
            let Some(mut worktree) = Worktree::find(&repo, &name)? else {
                continue;
            };
            worktree.end_processes()?;
            if !worktree.is_scratch() {
                stopped.refs.extend(keep_work(&mut worktree)?);
            }
            worktrees.push(worktree);
        }
        if !self.remove {
            return Ok(stopped);
        }

        for worktree in worktrees {
            stopped.folders.extend(worktree.remove()?);
        }
        neighbours::unlink_all_but(&repo.team, &[])?;
        // The folder stays if anything else is in it.
        let _ = std::fs::remove_dir(&repo.team.root);
        // The team's record tells the board that finished work must land. So the record stays for
        // as long as any task is unfinished.
        if !repo.board()?.has_unfinished() {
            roster::disband(cx, &repo.team)?;
        }
        Ok(stopped)
    }
}

fn stop_agents(cx: &Context<'_>, repo: &TeamRepo) -> Result<()> {
    let mut sessions = Vec::new();
    for name in repo.team.sessions.values() {
        if let Ok(Some(session)) = cx.home.session(name) {
            sessions.push(session);
        }
    }
    // A board that cannot be read must not keep the agents running.
    cx.home.or_report(return_prompted_tasks(repo));

    let reason = Line::lossy(&Hold::TeamDown.text());
    stop::pause_and_interrupt(cx, &sessions, PauseCause::TeamDown, &reason)?;
    for session in &sessions {
        panes::close(cx, session)?;
    }
    Ok(())
}

/// Takes back each task that the server has handed out, at no cost in attempts. Its prompt would
/// otherwise wait for `desk up`, and might reach the agent before the worktree is ready again.
fn return_prompted_tasks(repo: &TeamRepo) -> Result<()> {
    for task in repo.board()?.working()? {
        if task.prompt.is_some() {
            let why = "Its team was brought down in the middle of it.";
            repo.record(&task, LandingOutcome::Returned(why.into()))?;
        }
    }
    Ok(())
}

/// Saves a worktree's work in git. Returns the ref that has it, if it has not landed.
fn keep_work(worktree: &mut Worktree<'_>) -> Result<Option<String>> {
    worktree.archive_work().map_err(|error| {
        let dir = worktree.dir.display();
        Error::failed(format!("cannot keep the work in {dir}: {}", error.message))
            .hint("the team is down, and nothing was removed")
    })
}
