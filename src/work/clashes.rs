//! Warns of conflicts early, by trial merges of work that is not finished.
//!
//! A *clash* is a conflict that a task would have if it landed now. The task's holder is warned
//! once for each task that it clashes with, and once for the target. Nothing is blocked.

use super::git;
use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::{Board, LandingOutcome, Task};
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};

/// The board names the other side of a clash by its task's id. The target is no task, and has none.
const WITH_TARGET: Option<TaskId> = None;

/// Records on the board any conflict of a task's new snapshot with the target, or with another
/// task.
pub(super) fn detect(repo: &TeamRepo, id: TaskId, snapshot: &Oid) -> Result<()> {
    let board = repo.board()?;
    let tip = repo.tip()?;
    let task = board.task(id)?;
    if task.state != TaskState::Working || task.spec.no_code {
        return Ok(());
    }

    let merge = repo.git.merge(&tip, snapshot)?;
    if let Some(files) = merge.conflicts {
        // The merged tree has conflict markers, so it is not compared with other tasks.
        return repo.record(&task, clash_with_target(repo, id, &files));
    }

    let work = WorkOnTip {
        changed: repo.git.changed(&tip, &merge.tree, &[])?,
        tree: merge.tree,
        tip,
    };
    detect_between_tasks(repo, &board, &task, &work)
}

/// Compares the work on `task` with that on each other task under way, and warns both of a clash.
fn detect_between_tasks(
    repo: &TeamRepo,
    board: &Board,
    task: &Task,
    work: &WorkOnTip,
) -> Result<()> {
    for other in board.under_way()? {
        let is_reported = task.clashes.contains(&Some(other.id));
        if other.id == task.id || other.spec.no_code || is_reported {
            continue;
        }
        if let Some(files) = work.conflicts_with(repo, &other)? {
            repo.change(|transaction| {
                transaction.record(task, clash_with_task(task, &other, &files))?;
                transaction.record(&other, clash_with_task(&other, task, &files))
            })?;
        }
    }
    Ok(())
}

/// A task's snapshot, merged with the target's tip.
struct WorkOnTip {
    tip: Oid,
    tree: Oid,
    /// The files in which `tree` differs from the tip.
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

        // Git merges only commits, so each tree is committed on the tip, which is then the merge
        // base.
        let our_commit = git.commit(&self.tree, &[&self.tip], "A trial")?;
        let their_commit = git.commit(&theirs.tree, &[&self.tip], "A trial")?;
        Ok(git.merge(&our_commit, &their_commit)?.conflicts)
    }
}

fn clash_with_target(repo: &TeamRepo, id: TaskId, files: &[String]) -> LandingOutcome {
    let text = format!(
        "The work on {id} conflicts with what has landed on {} since it began, in {}. After done, it will come back with the conflicts marked.",
        repo.team.file.target,
        git::list(files)
    );
    LandingOutcome::Clashing(WITH_TARGET, text)
}

fn clash_with_task(task: &Task, other: &Task, files: &[String]) -> LandingOutcome {
    let text = format!(
        "The work on {} conflicts with that of `{}` on {}, in {}. Whichever lands second will come back with the conflicts marked.",
        task.id,
        other.holder.as_ref().map_or("", Handle::as_str),
        other.id,
        git::list(files)
    );
    LandingOutcome::Clashing(Some(other.id), text)
}
