//! Finds conflicts early, by merging work that is not finished on trial.

use super::git::{self, Merge};
use super::team_repo::TeamRepo;
use crate::Result;
use crate::board::LandingOutcome;
use crate::protocol::team::Oid;
use crate::protocol::team::task::{TaskId, TaskState};

pub(super) fn look(site: &TeamRepo, id: TaskId, snapshot: &Oid) -> Result<()> {
    let git = &site.git;
    let board = site.board()?;
    let tip = site.tip()?;
    let task = board.task(id)?;
    let target = &site.team.file.target;
    if task.state != TaskState::Working || task.spec.no_code {
        return Ok(());
    }
    let Merge {
        tree: own,
        conflicts,
    } = git.merge(&tip, snapshot)?;
    if let Some(files) = conflicts {
        let text = format!(
            "The work on {id} conflicts with what has landed on {target} since it began, in {}. After done, it will come back with the conflicts marked.",
            git::list(&files)
        );
        return site.record(&task, LandingOutcome::Clashing(None, text));
    }
    let files = git.changed(&tip, &own, &[])?;
    let mut others = board.under_way()?;
    others.retain(|other| {
        other.id != id && !other.spec.no_code && !task.clashes.contains(&Some(other.id))
    });
    for other in others {
        let Some(work) = git.resolve(&other.work_ref(&site.team.channel))? else {
            continue;
        };
        // Both are put on the tip first, so that neither is blamed for what has landed.
        let Merge {
            tree: theirs,
            conflicts: None,
        } = git.merge(&tip, &work)?
        else {
            continue;
        };
        if !git
            .changed(&tip, &theirs, &[])?
            .iter()
            .any(|file| files.contains(file))
        {
            continue;
        }
        let [ours, theirs] = [&own, &theirs].map(|tree| git.commit(tree, &[&tip], "A trial"));
        let Some(files) = git.merge(&ours?, &theirs?)?.conflicts else {
            continue;
        };
        site.change(|draft| {
            [(&task, &other), (&other, &task)].into_iter().try_for_each(|(one, another)| {
                let text = format!(
                    "The work on {} conflicts with that of `{}` on {} ({}), in {}. Whichever lands second will come back with the conflicts marked.",
                    one.id,
                    another.holder.as_ref().map_or("", |it| it.as_str()),
                    another.id,
                    another.spec.title,
                    git::list(&files)
                );
                draft.record(one, LandingOutcome::Clashing(Some(another.id), text))
            })
        })?;
    }
    Ok(())
}
