//! A team whose repository has been moved or renamed keeps its board and its worktrees.

use std::path::{Path, PathBuf};

use super::site::Site;
use super::worktree::Worktree;
use crate::Result;
use crate::store::Home;
use crate::store::teams::TeamRecord;

/// Where a worktree's own folder in `.git` is now.
fn moved(git_dir: &Path, common_dir: &Path) -> PathBuf {
    common_dir.join("worktrees").join(git_dir.file_name().unwrap_or_default())
}

/// The team whose repository is gone, and whose worktrees the repository at `common_dir` has on record.
pub fn former_team(home: &Home, common_dir: &Path) -> Result<Option<TeamRecord>> {
    let is_here = |team: &TeamRecord| {
        let names = home.worktree_names(&team.channel).unwrap_or_default();
        let git_dirs =
            names.iter().filter_map(|name| home.worktree(&team.channel, name).ok()??.git_dir);
        let mut links = git_dirs
            .filter_map(|it| std::fs::read_to_string(moved(&it, common_dir).join("gitdir")).ok());
        !team.repository.exists() && links.any(|link| Path::new(&link).starts_with(&team.root))
    };
    Ok(home.teams()?.into_iter().find(is_here))
}

/// Links each worktree and the repository to each other again.
pub fn mend(site: &Site, common_dir: &Path) -> Result<()> {
    for name in site.home.worktree_names(&site.team.channel)? {
        let mut worktree = Worktree::lock(site, &name)?;
        let Some(git_dir) = worktree.record.git_dir.as_ref().map(|it| moved(it, common_dir)) else {
            continue;
        };
        if git_dir.is_dir() && worktree.dir.is_dir() {
            site.git.run(&["worktree", "repair", &worktree.dir.to_string_lossy()])?;
        }
        worktree.record.git_dir = Some(git_dir);
        worktree.save()?;
    }
    Ok(())
}
