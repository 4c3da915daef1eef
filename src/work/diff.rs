//! The change that a task makes.

use super::team_repo::TeamRepo;
use crate::board::Task;
use crate::{Error, Result};

const MAX_BYTES: usize = 8 * 1024 * 1024;

/// As it has landed, as it is to land, or else as of its last snapshot.
pub fn of(site: &TeamRepo, task: &Task) -> Result<String> {
    let git = site.git.clone().setting("core.quotePath=false");
    let (from, to) = match (&task.commit, task.snapshot.clone()) {
        (Some(commit), _) => (format!("{commit}^"), commit.clone()),
        (None, snapshot) => {
            let Some(work) = snapshot.or(git.resolve(&task.work_ref(&site.team.channel))?) else {
                return Ok(String::new());
            };
            (
                git.text(&["merge-base", site.tip()?.as_str(), work.as_str()])?,
                work,
            )
        }
    };
    let patch = git.run(&["diff-tree", "--patch", "--find-renames", &from, to.as_str()])?;
    if patch.len() > MAX_BYTES {
        return Err(
            Error::refused(format!("the change of {} is over 8 MiB", task.id))
                .hint(format!("see it with: git diff {from} {to}")),
        );
    }
    Ok(String::from_utf8_lossy(&patch).into_owned())
}
