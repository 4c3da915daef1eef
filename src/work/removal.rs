//! Removes a worktree, and loses nothing that someone has made in it.

use std::fs;
use std::path::PathBuf;

use super::paths::{remove_empty_parents, remove_path};
use super::setup::is_cache;
use super::worktree::Worktree;
use crate::Result;
use crate::sandbox::private_folder;

impl Worktree<'_> {
    /// Saves the worktree's work on refs, and removes it. Ignored files that cannot be made again
    /// are kept in a folder, whose path is returned.
    pub fn remove(mut self) -> Result<Option<PathBuf>> {
        if self.is_scratch() {
            remove_path(&self.dir)?;
            self.remove_records()?;
            return Ok(None);
        }

        self.snapshot()?;
        let mut disposable = self.untracked(&["--ignored"])?;
        disposable.retain(|path| self.is_disposable(path));

        // A switch to the empty tree deletes just the files that the snapshot has.
        let empty_tree = self
            .repository
            .text(&["hash-object", "-t", "tree", "/dev/null"])?;
        self.switch(&empty_tree.parse()?, &self.base()?, None)?;
        for path in &disposable {
            let path = self.dir.join(path.trim_end_matches('/'));
            if self.is_safe_path(&path) {
                remove_path(&path)?;
                remove_empty_parents(&path);
            }
        }
        if !self.record.has_submodule_commits {
            remove_path(&self.dir.join(".git"))?;
        }

        let kept = self.set_aside()?;
        self.remove_records()?;
        Ok(kept)
    }

    /// Moves a worktree that desk cannot use out of the way, with all that is in it, and makes it
    /// anew.
    pub(super) fn replace(&mut self) -> Result<()> {
        let tip = self.repo.tip()?;
        self.end_processes()?;
        if let Some(kept) = self.set_aside()? {
            self.announce(&format!(
                "desk cannot use the worktree of `{}`, and makes it anew. The old one is now {}, with all that was in it.",
                self.name,
                kept.display()
            ));
        }
        self.create(&tip)
    }

    /// Whether desk or a tool can make an ignored file or folder again.
    fn is_disposable(&self, path: &str) -> bool {
        self.is_unedited_copy(path)
            || self.record.generated_files.contains_key(path)
            || (path.ends_with('/') && is_cache(path))
    }

    /// Removes all that desk keeps for the worktree outside its folder.
    fn remove_records(self) -> Result<()> {
        let private = private_folder(&self.repo.team, &self.name);
        remove_path(&private)?;
        if let Some(shared) = private.parent() {
            // This fails while another worktree has a folder there.
            let _ = fs::remove_dir(shared);
        }
        self.files.forget()
    }
}
