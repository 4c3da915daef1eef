//! Produces the patch of a task's change.

use super::change::TaskChange;
use super::team_repo::TeamRepo;
use crate::board::Task;
use crate::git::Git;
use crate::protocol::team::Oid;
use crate::{Error, Result};

const MAX_BYTES: usize = 8 * 1024 * 1024;

/// Returns the patch of the commit that has landed, or else of the snapshot that is to land, or
/// else of the task's latest snapshot.
pub fn of(repo: &TeamRepo, task: &Task) -> Result<String> {
    let git = repo.git.clone().with_config("core.quotePath=false");
    if let Some(commit) = &task.commit {
        return patch(&git, task, &format!("{commit}^"), commit);
    }

    let latest = git.resolve(&task.work_ref(&repo.team.channel))?;
    let Some(snapshot) = task.snapshot.clone().or(latest) else {
        return Ok(String::new());
    };
    let change = TaskChange::of(repo, &snapshot)?;
    patch(&git, task, change.base.as_str(), &snapshot)
}

fn patch(git: &Git, task: &Task, from: &str, to: &Oid) -> Result<String> {
    let patch = git.run(&["diff-tree", "--patch", "--find-renames", from, to.as_str()])?;
    if patch.len() > MAX_BYTES {
        return Err(
            Error::refused(format!("the change of {} is over 8 MiB", task.id))
                .hint(format!("see it with: git diff {from} {to}")),
        );
    }
    Ok(String::from_utf8_lossy(&patch).into_owned())
}
