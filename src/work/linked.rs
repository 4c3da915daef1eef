//! Carries over a worktree of 0.2.0, which was a linked worktree of the user's repository.

use std::path::{Path, PathBuf};

use tempfile::TempPath;

use super::worktree::{Worktree, copy_index, remove_path};
use crate::protocol::team::Oid;
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

/// Where the folder that 0.2.0 has recorded is now. The repository may have moved since.
fn folder_in(git_dir: &Path, recorded: &Path) -> PathBuf {
    git_dir
        .join("worktrees")
        .join(recorded.file_name().unwrap_or_default())
}

/// Whether a worktree of this team is linked to the repository whose `.git` is `git_dir`.
pub(super) fn is_linked_to(home: &Home, team: &TeamRecord, git_dir: &Path) -> bool {
    let is_linked = |name: &String| {
        let record = home.worktree(&team.channel, name).ok().flatten();
        let Some(recorded) = record.and_then(|it| it.linked_dir) else {
            return false;
        };
        let link = std::fs::read_to_string(folder_in(git_dir, &recorded).join("gitdir"));
        link.is_ok_and(|link| Path::new(&link).starts_with(&team.root))
    };
    home.worktree_names(&team.channel)
        .unwrap_or_default()
        .iter()
        .any(is_linked)
}

impl Worktree<'_> {
    /// Gives it a git of its own, with the same files, index and commit. Each step can be repeated.
    pub(super) fn unlink(&mut self) -> Result<()> {
        let Some(recorded) = self.record.linked_dir.clone() else {
            return Ok(());
        };
        let git_dir = &self.site.sandbox()?.git_dir;
        // Otherwise a worktree that is whole would be recorded as broken.
        if !git_dir.is_dir() {
            return Err(Error::failed(format!("{} is gone", git_dir.display()))
                .hint("if the repository has moved, run desk up there"));
        }
        let linked = folder_in(git_dir, &recorded);
        if self.dir.join(".git").is_file() && linked.is_dir() {
            self.replace_link(&linked)?;
        }
        self.record.is_made = self.dir.join(".git").is_dir();
        // The set-up has filled the user's own caches, which are now out of reach.
        self.record.set_up = None;
        if self.record.is_made && !self.is_scratch() {
            self.snapshot()?;
        }
        self.delete_branch()?;
        remove_path(&linked)?;
        self.record.linked_dir = None;
        self.save()
    }

    fn replace_link(&mut self, linked: &Path) -> Result<()> {
        let old = self.repository.clone().with("GIT_DIR", linked);
        let head = old.resolve("HEAD")?;
        let current = old.optional(&["symbolic-ref", "--quiet", "HEAD"])?;
        let base = self.base()?;
        let index = self.index_copy()?;
        let git = self.git()?.with("GIT_INDEX_FILE", &index);
        git.run(&["read-tree", base.as_str()])?;
        git.ask(&["update-index", "-q", "--refresh"])?;
        self.save_index(index)?;
        let staged = self.whole_index(linked)?;
        self.renew_own_git(&head.unwrap_or(base), current.as_deref(), &staged)
    }

    /// A copy of the linked worktree's index, which needs none of the shared files of a split one.
    fn whole_index(&self, linked: &Path) -> Result<TempPath> {
        let index = linked.join("index");
        let copy = self.index_copy()?;
        copy_index(&index, &copy).map_err(|cause| Error::io("copy", &index, cause))?;
        let git = self
            .git()?
            .with("GIT_DIR", linked)
            .with("GIT_INDEX_FILE", &copy);
        // A damaged index is carried over as it is, and snapshots do without it.
        let _ = git.run(&["update-index", "--no-split-index"]);
        Ok(copy)
    }

    /// The task's branch stays in the repository if it has commits that no snapshot has.
    fn delete_branch(&mut self) -> Result<()> {
        let Some(name) = self.record.branch.take() else {
            return Ok(());
        };
        let git = &self.repository;
        let saved: Option<&Oid> = self.record.holding.saved.as_ref().map(|(_, head)| head);
        if let Some(saved) = saved
            && let Some(tip) = git.resolve(&name)?
            && git.is_ancestor(&tip, saved)?
        {
            git.run(&["update-ref", "-d", &name, tip.as_str()])?;
        }
        Ok(())
    }
}
