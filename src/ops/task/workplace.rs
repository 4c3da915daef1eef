//! The worktree in which a member is to work on its task.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::availability;
use crate::board::Task;
use crate::error::Kind;
use crate::ops::{Context, Scope};
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{ChannelName, Handle};
use crate::work::{TeamRepo, file, seed, worktree_jobs};
use crate::{Error, Result};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A caller with a token waits no longer than this for a reply.
const REMOTE_TIMEOUT: Duration = Duration::from_secs(20);

/// `None` unless the channel is a team with a repository.
pub(super) fn team_repo(cx: &Context<'_>, channel: &ChannelName) -> Result<Option<TeamRepo>> {
    let team = cx.home.team(channel)?;
    Ok(team.map(|team| TeamRepo::new(cx.home, &cx.parts.store, team)))
}

/// The worktree of the member that works on the task, once it is ready for that task.
pub(super) fn ready_worktree(repo: &TeamRepo, task: &Task) -> Option<PathBuf> {
    if task.state == TaskState::Working
        && let Some(holder) = &task.holder
        && worktree_jobs::is_ready(repo, holder, task)
    {
        return Some(repo.team.worktree(holder.as_str()));
    }
    None
}

/// Refuses to finish a task that the member's worktree does not hold. What would land then is an
/// older snapshot, and not what the member has done.
pub(super) fn require_holding(
    cx: &Context<'_>,
    channel: &ChannelName,
    member: &Handle,
    task: &Task,
) -> Result<()> {
    if task.spec.no_code {
        return Ok(());
    }
    let Some(repo) = team_repo(cx, channel)? else {
        return Ok(());
    };
    if worktree_jobs::holds(&repo, member, task) {
        return Ok(());
    }
    let id = task.id;
    let problem =
        format!("the worktree of @{member} is not ready for {id}, so nothing in it would land");
    let hint = "the server makes it ready, for an agent once its turn has ended; \
                if the repository has moved, run desk up there";
    Err(Error::new(Kind::Conflict, problem).hint(hint))
}

/// Fails if the task has a commit that cannot be reversed. The board refuses a task that has none.
pub(super) fn require_revertible(
    cx: &Context<'_>,
    channel: &ChannelName,
    id: TaskId,
) -> Result<()> {
    if let Some(repo) = team_repo(cx, channel)?
        && let Some(commit) = repo.board()?.require(channel, id)?.commit
    {
        seed::require_revertible(&repo, &commit)?;
    }
    Ok(())
}

/// Warns if the team's file has been edited, since an edit does nothing until it is approved.
pub(super) fn warn_if_team_file_changed(cx: &Context<'_>, channel: &ChannelName) -> Result<()> {
    let Some(team) = cx.home.team(channel)? else {
        return Ok(());
    };
    if file::read(&team.repository).is_ok_and(|now| now.terms() != team.file.terms()) {
        let warning =
            Error::failed("desk.toml has changed, and the team still goes by the old one");
        cx.home.report(&warning.hint("run desk up"));
    }
    Ok(())
}

/// Waits until the server has made the worktree ready for a task that `member` holds, and returns
/// its path. If no server will do that, prepares the worktree itself.
///
/// Returns `None` if the task needs no worktree, if the member has lost the task meanwhile, or if a
/// remote caller has waited for [`REMOTE_TIMEOUT`].
pub(super) fn await_ready(
    cx: &Context<'_>,
    channel: &ChannelName,
    id: TaskId,
    member: &Handle,
) -> Result<Option<PathBuf>> {
    let Some(repo) = team_repo(cx, channel)? else {
        return Ok(None);
    };
    let started = Instant::now();
    let is_remote = !matches!(cx.scope, Scope::Home);
    loop {
        let task = repo.board()?.task(id)?;
        if !task.is_worked_on_by(member) || !repo.needs_worktree(member, &task) {
            return Ok(None);
        }
        if let Some(dir) = ready_worktree(&repo, &task) {
            return Ok(Some(dir));
        }
        if let Some(hold) = &task.hold {
            return Err(not_ready(channel, id, &hold.why));
        }

        let will_server_prepare =
            repo.team.up_since.is_some() && availability::without_server(cx.home).is_served;
        if !will_server_prepare {
            let is_still_wanted = || true;
            worktree_jobs::prepare(&repo, member, &task, &is_still_wanted)
                .map_err(|error| not_ready(channel, id, &error.message))?;
        } else if is_remote && started.elapsed() > REMOTE_TIMEOUT {
            return Ok(None);
        } else {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn not_ready(channel: &ChannelName, id: TaskId, why: &str) -> Error {
    let problem = format!("{id} is yours, but its worktree is not ready: {why}");
    Error::failed(problem).hint(format!(
        "see where it stands: desk tasks show {channel} {id}"
    ))
}
