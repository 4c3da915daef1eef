//! Makes the first snapshot of a task whose work desk itself begins: a merge, or a reversal.

use super::base::history::MergeBase;
use super::change;
use super::team_repo::TeamRepo;
use crate::board::Task;
use crate::git::Signing;
use crate::protocol::Handle;
use crate::protocol::team::Oid;
use crate::store::ledger::{TaskSeed, TeamTask};
use crate::{Error, Result};

/// Does nothing if the task has no seed, or has a snapshot already.
pub(super) fn plant(repo: &TeamRepo, task: &Task, record: &TeamTask) -> Result<()> {
    let git = &repo.git;
    let work_ref = task.work_ref(&repo.team.channel);
    let Some(seed) = &record.seed else {
        return Ok(());
    };
    if git.resolve(&work_ref)?.is_some() {
        return Ok(());
    }

    // The task's change leads from `base` to the files of `result`.
    let (base, result) = match seed {
        TaskSeed::Revert(commit) => (commit.clone(), only_parent(repo, commit)?),
        TaskSeed::Merge(incoming) => {
            let base = MergeBase::find(repo, &repo.tip()?, incoming)?;
            (base.commit, incoming.commit.clone())
        }
    };
    let message = change::snapshot_message(Handle::desk().as_str(), &base, &[]);
    let snapshot = git.commit(
        &git.tree_of(&result)?,
        &[&base],
        &message,
        Signing::Unsigned,
    )?;
    repo.set_own_ref(&work_ref, &snapshot)
}

fn only_parent(repo: &TeamRepo, commit: &Oid) -> Result<Oid> {
    match repo.git.objects()?.commit(commit)?.parents.as_slice() {
        [parent] => Ok(parent.clone()),
        _ => Err(Error::refused(format!(
            "{} merges your own commits, so its reversal would undo those",
            commit.short()
        ))
        .hint("add a task that says what is to be undone")),
    }
}

/// Fails unless the commit of a task that has landed can be reversed on the target.
pub fn require_revertible(repo: &TeamRepo, commit: &Oid) -> Result<()> {
    let git = &repo.git;
    if !git.objects()?.has(commit)? || !git.is_ancestor(commit, &repo.tip()?)? {
        let target = &repo.team.file.target;
        return Err(Error::refused(format!(
            "{} is no longer on {target}",
            commit.short()
        )));
    }
    only_parent(repo, commit)?;
    Ok(())
}
