//! Warns of conflicts early, by trial merges of work that is not finished.
//!
//! A *clash* is a conflict that a task would have if it landed now. The task's holder is warned
//! once of another task, and once of the target. Nothing is blocked.

use super::change::TaskChange;
use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::{Board, LandingOutcome, Task};
use crate::git::{self, TreeChange};
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};

/// The board names the other side of a clash by its task's id. The target is no task, and has none.
const WITH_TARGET: Option<TaskId> = None;

/// A snapshot is merged with at most this many other tasks, so that its cost does not grow with the
/// size of the team.
const MAX_TRIALS: usize = 3;

/// Records on the board any conflict of a task's new snapshot with the target, or with another
/// task.
pub(super) fn detect(repo: &TeamRepo, id: TaskId, snapshot: &Oid) -> Result<()> {
    let board = repo.board()?;
    let tip = repo.tip()?;
    let task = board.task(id)?;
    if task.state != TaskState::Working || task.spec.no_code {
        return Ok(());
    }

    let change = TaskChange::of(repo, snapshot)?;
    let files = change.files(repo)?;
    if !task.is_warned_of(WITH_TARGET)
        && overlap(&files, &repo.git.diff(&change.base, &tip)?)
        && let Some(conflicts) = change.apply_to(repo, &tip)?.conflicts
    {
        return repo.record(&task, clash_with_target(repo, id, &conflicts));
    }

    let rivals = rivals(repo, &board, &task, &files)?;
    if rivals.is_empty() {
        return Ok(());
    }
    let on_tip = change.apply_to(repo, &tip)?;
    if on_tip.conflicts.is_some() {
        return Ok(());
    }
    for (other, their_change) in rivals {
        // A task that conflicts with the tip itself is not blamed on this one.
        if let Some(conflicts) = their_change.apply_to(repo, &on_tip.tree)?.conflicts
            && their_change.apply_to(repo, &tip)?.conflicts.is_none()
        {
            return repo.change(|transaction| {
                transaction.record(&task, clash_with_task(&task, &other, &conflicts))?;
                transaction.record(&other, clash_with_task(&other, &task, &conflicts))
            });
        }
    }
    Ok(())
}

fn overlap(ours: &[TreeChange], theirs: &[TreeChange]) -> bool {
    ours.iter()
        .any(|own| theirs.iter().any(|other| own.overlaps(other)))
}

/// A few of the other tasks under way that change some of these files. None is needed for a task
/// that has had its warning, since each of the others looks for itself.
fn rivals(
    repo: &TeamRepo,
    board: &Board,
    task: &Task,
    files: &[TreeChange],
) -> Result<Vec<(Task, TaskChange)>> {
    let mut rivals = Vec::new();
    for other in board.under_way()? {
        if rivals.len() == MAX_TRIALS || task.is_warned_of(Some(other.id)) {
            break;
        }
        if other.id != task.id
            && !other.spec.no_code
            && let Some(change) = TaskChange::at(repo, &other.work_ref(&repo.team.channel))?
            && overlap(files, &change.files(repo)?)
        {
            rivals.push((other, change));
        }
    }
    Ok(rivals)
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
