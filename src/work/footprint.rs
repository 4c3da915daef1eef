//! What a team keeps on disk, and when the refs of its finished tasks go.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};

use super::team_repo::{TeamRepo, own_refs_folder};
use crate::Result;
use crate::board::Task;
use crate::protocol::team::Oid;

/// The ref of a cancelled or finished task stays for this long.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

/// Measuring the worktrees stops after this long.
const MEASURING_TIME: Duration = Duration::from_secs(2);

/// The team's refs, each with its commit.
fn own_refs(repo: &TeamRepo) -> Result<Vec<(String, Oid)>> {
    repo.git.refs_in(&own_refs_folder(&repo.team.channel))
}

/// Deletes the ref of a task that has just landed. This fails, and the ref stays, if its holder has
/// made edits since.
pub fn delete_landed_ref(repo: &TeamRepo, task: &Task) -> Result<()> {
    let Some(snapshot) = task.snapshot.clone() else {
        return Ok(());
    };
    let name = task.work_ref(&repo.team.channel);
    repo.git.delete_refs(&[(name, snapshot)])
}

/// Deletes the refs of the tasks that have been finished for a long time.
pub fn delete_old_refs(repo: &TeamRepo, now: Timestamp) -> Result<()> {
    let board = repo.board()?;
    let mut refs = own_refs(repo)?;
    refs.retain(|(name, _)| {
        let last_part = name.rsplit('/').next().unwrap_or_default();
        let id = last_part.split('-').next().unwrap_or_default();
        let Ok(task) = id.parse().and_then(|id| board.task(id)) else {
            return false;
        };
        task.work_ref(&repo.team.channel) == *name
            && task.state.is_finished()
            && task.since.duration_until(now) > KEPT_FOR
    });
    repo.git.delete_refs(&refs)
}

/// Says what the team keeps on disk, for `desk doctor`.
pub fn describe(repo: &TeamRepo) -> Result<String> {
    let root = &repo.team.root;
    let worktrees = repo.home.worktree_names(&repo.team.channel)?.len();
    let entries = root.read_dir().into_iter().flatten().flatten();
    let set_aside = entries
        .filter(|entry| entry.file_name().to_string_lossy().contains(".kept-"))
        .count();
    Ok(format!(
        "{} in {}; worktrees: {worktrees}, folders set aside: {set_aside}, refs under refs/desk/{}: {}",
        size_of_folder(root),
        root.display(),
        repo.team.channel,
        own_refs(repo)?.len()
    ))
}

fn size_of_folder(top: &Path) -> String {
    const BLOCKS_PER_MIB: u64 = 2048;
    let started = Instant::now();
    let mut blocks = 0;
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        if started.elapsed() > MEASURING_TIME {
            return format!("over {} MiB", blocks / BLOCKS_PER_MIB);
        }
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            blocks += metadata.blocks();
            if metadata.is_dir() {
                pending.push(entry.path());
            }
        }
    }
    format!("{} MiB", blocks.div_ceil(BLOCKS_PER_MIB))
}
