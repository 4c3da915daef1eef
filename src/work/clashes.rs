//! Warns of conflicts early, by trial merges of work that is not finished.

use super::git;
use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::{LandingOutcome, Task};
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};

/// Records on the board any conflict of a task's new snapshot with the target, or with another task.
pub(super) fn detect(repo: &TeamRepo, id: TaskId, snapshot: &Oid) -> Result<()> {
    let board = repo.board()?;
    let tip = repo.tip()?;
    let task = board.task(id)?;
    if task.state != TaskState::Working || task.spec.no_code {
        return Ok(());
    }

    let merge = repo.git.merge(&tip, snapshot)?;
    if let Some(files) = merge.conflicts {
        let text = format!(
            "The work on {id} conflicts with what has landed on {} since it began, in {}. After done, it will come back with the conflicts marked.",
            repo.team.file.target,
            git::list(&files)
        );
        return repo.record(&task, LandingOutcome::Clashing(None, text));
    }

    let work = WorkOnTip {
        changed: repo.git.changed(&tip, &merge.tree, &[])?,
        tree: merge.tree,
        tip,
    };
    for other in board.under_way()? {
        let is_reported = task.clashes.contains(&Some(other.id));
        if other.id == id || other.spec.no_code || is_reported {
            continue;
        }
        if let Some(files) = work.conflicts_with(repo, &other)? {
            repo.change(|transaction| {
                transaction.record(&task, clash(&task, &other, &files))?;
                transaction.record(&other, clash(&other, &task, &files))
            })?;
        }
    }
    Ok(())
}

/// A task's snapshot, merged with the target's tip.
struct WorkOnTip {
    tip: Oid,
    tree: Oid,
    changed: Vec<String>,
}

impl WorkOnTip {
    /// Returns the files in conflict, if this work and that of `other` cannot both land.
    fn conflicts_with(&self, repo: &TeamRepo, other: &Task) -> Result<Option<Vec<String>>> {
        let git = &repo.git;
        let Some(snapshot) = git.resolve(&other.work_ref(&repo.team.channel))? else {
            return Ok(None);
        };

        // Both are merged with the tip first, so that neither is blamed for what has landed.
        let theirs = git.merge(&self.tip, &snapshot)?;
        if theirs.conflicts.is_some() {
            return Ok(None);
        }
        let their_files = git.changed(&self.tip, &theirs.tree, &[])?;
        if !their_files.iter().any(|file| self.changed.contains(file)) {
            return Ok(None);
        }

        let our_commit = git.commit(&self.tree, &[&self.tip], "A trial")?;
        let their_commit = git.commit(&theirs.tree, &[&self.tip], "A trial")?;
        Ok(git.merge(&our_commit, &their_commit)?.conflicts)
    }
}

fn clash(task: &Task, other: &Task, files: &[String]) -> LandingOutcome {
    let text = format!(
        "The work on {} conflicts with that of `{}` on {} ({}), in {}. Whichever lands second will come back with the conflicts marked.",
        task.id,
        other.holder.as_ref().map_or("", Handle::as_str),
        other.id,
        other.spec.title,
        git::list(files)
    );
    LandingOutcome::Clashing(Some(other.id), text)
}
