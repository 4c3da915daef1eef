//! Migrates a worktree that desk 0.2.0 made, which is a linked worktree of the user's repository.

use std::path::Path;

use tempfile::TempPath;

use super::paths::{copy_index, remove_path};
use super::repository::linked_git_dir;
use super::worktree::Worktree;
use crate::{Error, Result};

impl Worktree<'_> {
    /// Gives a linked worktree a local git with the same files, index and commit. Each step can be
    /// repeated after a crash.
    pub(super) fn migrate_if_linked(&mut self) -> Result<()> {
        let Some(recorded) = self.record.linked_dir.clone() else {
            return Ok(());
        };
        let git_dir = &self.repo.sandbox()?.git_dir;
        // Without this check, an intact worktree would be recorded as broken.
        if !git_dir.is_dir() {
            return Err(Error::failed(format!("{} is gone", git_dir.display()))
                .hint("if the repository has moved, run desk up there"));
        }

        let linked = linked_git_dir(git_dir, &recorded);
        if self.dir.join(".git").is_file() && linked.is_dir() {
            self.replace_link(&linked)?;
        }
        self.record.is_made = self.dir.join(".git").is_dir();
        // The last set-up filled the user's own caches, which the sandbox cannot reach.
        self.record.set_up = None;
        if self.record.is_made && !self.is_scratch() {
            self.snapshot()?;
        }

        self.delete_task_branch()?;
        remove_path(&linked)?;
        self.record.linked_dir = None;
        self.save()
    }

    fn replace_link(&mut self, linked: &Path) -> Result<()> {
        let linked_git = self.repository.clone().with_env("GIT_DIR", linked);
        let head = linked_git.resolve("HEAD")?;
        let branch = linked_git.optional(&["symbolic-ref", "--quiet", "HEAD"])?;

        // desk's own index starts at the base commit.
        let base = self.base()?;
        self.rebuild_index()?;

        // The local git keeps what the agent has staged.
        let staged = self.unsplit_index(linked)?;
        self.replace_local_git(&head.unwrap_or(base), branch.as_deref(), &staged)
    }

    /// Copies the linked worktree's index as one file, even if it is a split index.
    fn unsplit_index(&self, linked: &Path) -> Result<TempPath> {
        let index = linked.join("index");
        let copy = self.temporary_index()?;
        copy_index(&index, &copy).map_err(|cause| Error::io("copy", &index, cause))?;

        let git = self.git_with_index(&copy)?.with_env("GIT_DIR", linked);
        // A damaged index is copied as it is, and snapshots then ignore it.
        let _ = git.run(&["update-index", "--no-split-index"]);
        Ok(copy)
    }

    /// Deletes the task's branch from the repository, unless it has commits that no snapshot has.
    fn delete_task_branch(&mut self) -> Result<()> {
        let Some(branch) = self.record.branch.take() else {
            return Ok(());
        };
        let git = &self.repository;
        if let Some((_, saved_head)) = &self.record.holding.saved
            && let Some(tip) = git.resolve(&branch)?
            && git.is_ancestor(&tip, saved_head)?
        {
            git.run(&["update-ref", "-d", &branch, tip.as_str()])?;
        }
        Ok(())
    }
}
