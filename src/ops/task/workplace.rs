//! The worktree in which a member is to work on its task.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::availability;
use crate::board::Task;
use crate::error::Kind;
use crate::ops::{Context, Scope};
use crate::protocol::team::task::{TaskId, TaskState};
use crate::protocol::{ChannelName, Handle};
use crate::work::{TeamRepo, file, worktree_jobs};
use crate::{Error, Result};

const LOOK: Duration = Duration::from_millis(20);

/// A caller with a token waits no longer than this for a reply.
const REMOTE_PATIENCE: Duration = Duration::from_secs(20);

/// `None` unless the channel is a team with a repository.
pub(super) fn site(cx: &Context<'_>, channel: &ChannelName) -> Result<Option<TeamRepo>> {
    Ok(cx
        .home
        .team(channel)?
        .map(|team| TeamRepo::new(cx.home, &cx.parts.store, team)))
}

/// Its holder's worktree, if that is ready for it.
pub(super) fn of(site: &TeamRepo, task: &Task) -> Option<PathBuf> {
    let holder = task
        .holder
        .as_ref()
        .filter(|_| task.state == TaskState::Working)?;
    worktree_jobs::is_ready(site, holder, task).then(|| site.team.worktree(holder.as_str()))
}

/// Otherwise what would land is an older snapshot, and not what the member has done.
pub(super) fn require_holding(
    cx: &Context<'_>,
    channel: &ChannelName,
    member: &Handle,
    task: &Task,
) -> Result<()> {
    if task.spec.no_code
        || site(cx, channel)?.is_none_or(|site| worktree_jobs::holds(&site, member, task))
    {
        return Ok(());
    }
    Err(Error::new(Kind::Conflict, format!("the worktree of @{member} is not ready for {}, so nothing in it would land", task.id))
        .hint("the server makes it ready, for an agent once its turn has ended; if the repository has moved, run desk up there"))
}

/// An edit to the team's file does nothing until it is approved.
pub(super) fn warn_of_changes(cx: &Context<'_>, channel: &ChannelName) -> Result<()> {
    let Some(team) = cx.home.team(channel)? else {
        return Ok(());
    };
    if file::read(&team.repository).is_ok_and(|now| now.terms() != team.file.terms()) {
        cx.home.report(
            &Error::failed("desk.toml has changed, and the team still goes by the old one")
                .hint("run desk up"),
        );
    }
    Ok(())
}

/// Waits until the worktree is ready for a task that `member` holds. With no server, makes it so.
pub(super) fn await_ready(
    cx: &Context<'_>,
    channel: &ChannelName,
    id: TaskId,
    member: &Handle,
) -> Result<Option<PathBuf>> {
    let (Some(site), started) = (site(cx, channel)?, Instant::now()) else {
        return Ok(None);
    };
    let failed = |why: String| {
        Error::failed(format!(
            "{id} is yours, but its worktree is not ready: {why}"
        ))
        .hint(format!(
            "see where it stands: desk tasks show {channel} {id}"
        ))
    };
    loop {
        let task = site.board()?.task(id)?;
        if task.state != TaskState::Working
            || !task.is_held_by(member)
            || !site.needs_worktree(member, &task)
        {
            return Ok(None);
        } else if let Some(dir) = of(&site, &task) {
            return Ok(Some(dir));
        } else if let Some(why) = task.hold {
            return Err(failed(why));
        } else if site.team.up_since.is_none() || !availability::quick(cx.home).is_served {
            worktree_jobs::prepare(&site, member, &task, &|| true)
                .map_err(|error| failed(error.message))?;
        } else if !matches!(cx.scope, Scope::Home) && started.elapsed() > REMOTE_PATIENCE {
            return Ok(None);
        } else {
            std::thread::sleep(LOOK);
        }
    }
}
