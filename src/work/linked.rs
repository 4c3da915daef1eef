//! Carries over a worktree of 0.2.0, which was a linked worktree of the user's repository.

use std::path::Path;

use super::worktree::{Worktree, remove_path};
use crate::Result;
use crate::protocol::team::Oid;

impl Worktree<'_> {
    /// Gives it a git of its own, with the same files, index and commit. Each step can be repeated.
    pub(super) fn unlink(&mut self) -> Result<()> {
        let Some(recorded) = self.record.linked_dir.clone() else { return Ok(()) };
        // The repository may have moved since.
        let name = recorded.file_name().unwrap_or_default();
        let linked = self.site.sandbox()?.git_dir.join("worktrees").join(name);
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
        self.renew_own_git(&head.unwrap_or(base), current.as_deref(), &linked.join("index"))
    }

    /// The task's branch stays in the repository if it has commits that no snapshot has.
    fn delete_branch(&mut self) -> Result<()> {
        let Some(name) = self.record.branch.take() else { return Ok(()) };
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
