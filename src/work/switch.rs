//! Changes which files a worktree has.
//!
//! A switch that fails half way leaves a mix of old files, new ones and ones that are cut short. The
//! worktree's record marks a switch before it begins, and no capture is made until it is undone.

use tempfile::TempPath;

use super::paths::remove_path;
use super::worktree::Worktree;
use crate::git::TreeChange;
use crate::protocol::team::Oid;
use crate::{Error, Result};

impl Worktree<'_> {
    /// Replaces the files of a new or scratch worktree with those of a commit. Only ignored files
    /// survive.
    pub fn overwrite(&mut self, commit: &Oid) -> Result<()> {
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        git.run(&["read-tree", "--reset", "-u", commit.as_str()])?;
        // The second `--force` removes nested repositories too.
        git.run(&["clean", "--quiet", "--force", "--force", "-d"])?;

        let tree = self.repository.tree_of(commit)?;
        self.finish_switch(index, &tree, commit, None)?;
        self.copy_private_files()
    }

    /// Changes the files from those of the last capture to those of `tree`, and gives the worktree
    /// a new local git at `head`. To the agent, whatever differs between the two looks staged. The
    /// worktree then holds no task.
    ///
    /// If that would overwrite an edit made since the capture, it fails and changes no file.
    pub(super) fn switch(&mut self, tree: &Oid, head: &Oid, branch: Option<&str>) -> Result<()> {
        let Some(captured) = self.index_facts() else {
            return Err(Error::failed("internal error: there is no snapshot"));
        };
        let changes = self.repository.diff(&captured.tree, tree)?;
        self.rescue_stashes_and_branches()?;
        self.make_way_for(&changes)?;
        self.record.switch = Some((captured.tree, tree.clone()));
        self.save()?;
        self.clear_submodules(&changes)?;
        self.clear_unnormalized_files(&changes)?;

        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        let read_tree = ["read-tree", "-m", "-u", tree.as_str()];
        if !changes.is_empty() && git.run(&read_tree).is_err() {
            // Git also refuses a file that has only been touched.
            git.ask(&["update-index", "-q", "--refresh"])?;
            git.run(&read_tree)?;
        }
        self.finish_switch(index, tree, head, branch)
    }

    /// Git would refuse to overwrite these files, which it takes for edited.
    fn clear_unnormalized_files(&self, changes: &[TreeChange]) -> Result<()> {
        for change in changes {
            if self.unnormalized.contains(&change.path) && self.is_as_checked_out(&change.path)? {
                remove_path(&self.dir.join(&change.path))?;
            }
        }
        Ok(())
    }

    fn finish_switch(
        &mut self,
        index: TempPath,
        tree: &Oid,
        head: &Oid,
        branch: Option<&str>,
    ) -> Result<()> {
        self.save_index(index)?;
        self.fill_submodules(tree)?;
        self.replace_local_git(head, branch, &self.files.index_path())?;
        self.note_index(tree, &self.local_index().unwrap_or_default());

        self.clear_task();
        self.record.holding.saved = Some((tree.clone(), head.clone()));
        self.record.base = Some(head.clone());
        self.record.switch = None;
        self.save()
    }

    /// Brings back the files from before a switch that has failed or was cut off.
    pub(super) fn undo_failed_switch(&mut self) -> Result<()> {
        let Some((from, to)) = self.record.switch.clone() else {
            return Ok(());
        };
        let index = self.temporary_index()?;
        let changes = self.repository.diff(&from, &to)?;
        self.git_with_index(&index)?.undo_checkout(&changes)?;
        self.save_index(index)?;
        self.fill_submodules(&from)?;
        self.replace_local_git(&self.base()?, None, &self.files.index_path())?;
        self.record.switch = None;
        self.save()
    }
}
