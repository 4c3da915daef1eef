//! Moves what no snapshot has out of a worktree, so that it is neither lost nor in the way.

use std::fs;
use std::path::{Path, PathBuf};

use super::paths::{create_parent, hash_file, remove_path};
use super::setup::{STALE_SETUP, is_cache};
use super::worktree::Worktree;
use crate::git::{self, TreeChange};
use crate::landing::screen::Objection;
use crate::{Error, Result};

impl Worktree<'_> {
    /// Moves out all that the last capture has omitted, before the worktree gets another task.
    pub(super) fn move_omitted_out(&mut self) -> Result<()> {
        let paths = self.move_out(|_| true)?;
        self.restore_tracked(&paths)
    }

    /// Clears the paths that a switch is to write, if they differ from desk's index.
    pub(super) fn make_way_for(&mut self, changes: &[TreeChange]) -> Result<()> {
        let is_in_the_way = |path: &Path| {
            let mut changed = changes.iter().map(|change| &change.path);
            changed.any(|changed| changed.starts_with(path) || path.starts_with(changed))
        };
        let mut paths = self.move_out(is_in_the_way)?;

        let edits = &mut self.record.setup_edits;
        for (path, _) in edits.extract_if(.., |path, _| is_in_the_way(path.as_ref())) {
            paths.push(path.into());
            self.record.set_up = Some(STALE_SETUP);
        }
        self.restore_tracked(&paths)
    }

    /// Moves the omitted paths that pass `test` to a folder beside the worktree, and returns them.
    fn move_out(&mut self, test: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>> {
        // A copy of a private file belongs in the worktree.
        let chosen = |path: &PathBuf, objection: &mut Objection| {
            *objection != Objection::PrivateCopy && test(path)
        };
        let omitted: Vec<_> = self.omitted.extract_if(.., chosen).collect();
        let kept = self.unused_kept_path();

        let mut moved = Vec::new();
        for (path, objection) in &omitted {
            // This drops the final slash of a folder.
            let path = path.components().as_path();
            let from = self.dir.join(path);
            let name = path.to_string_lossy().into_owned();
            if !self.is_safe_path(&from) || from.symlink_metadata().is_err() {
                continue;
            }
            if *objection == Objection::Output && is_cache(&name) {
                remove_path(&from)?;
                continue;
            }
            let to = kept.join(path);
            let failed = |cause| Error::io("move", &from, cause);
            create_parent(&to).map_err(failed)?;
            fs::rename(&from, &to).map_err(failed)?;
            moved.push(name);
        }

        if !moved.is_empty() {
            self.announce(&format!(
                "No snapshot of the worktree of `{}` has {}, which desk has moved to {}.",
                self.name,
                git::list(&moved),
                kept.display()
            ));
        }
        Ok(omitted.into_iter().map(|(path, _)| path).collect())
    }

    /// Writes the index's version of each of these paths that it has.
    fn restore_tracked(&mut self, paths: &[PathBuf]) -> Result<()> {
        let Some(facts) = self.index_facts() else {
            return Ok(());
        };
        let objects = self.repository.objects()?;
        let mut tracked = Vec::new();
        for path in paths {
            let entry = objects.entry(&facts.tree, path)?;
            if entry.is_some_and(|entry| entry.kind != git::EntryKind::Folder) {
                tracked.push(path);
            }
        }
        if tracked.is_empty() {
            return Ok(());
        }

        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        if let Err(error) = git.run_on_paths(&["checkout-index", "--force", "-u"], tracked.clone())
        {
            // A file that this has left missing or cut short must not count as anyone's edit.
            for path in tracked {
                let hash = hash_file(&self.dir.join(path));
                self.record
                    .setup_edits
                    .insert(path.to_string_lossy().into(), hash);
            }
            self.save()?;
            return Err(error);
        }
        self.save_index(index)?;
        self.note_index(&facts.tree, &self.local_index().unwrap_or_default());
        Ok(())
    }
}
