//! Moves what no snapshot has out of a worktree, so that it is neither lost nor in the way.
//!
//! A file that was left out of an unfinished task's snapshot goes back into the worktree that next
//! gets that task.

use std::path::{Path, PathBuf};

use super::paths::{hash_file, move_path, remove_empty_parents, remove_path};
use super::setup::{STALE_SETUP, is_tool_cache};
use super::sides::side_file_of;
use super::worktree::Worktree;
use crate::Result;
use crate::git::{self, TreeChange};
use crate::landing::screen::Objection;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::store::ledger::OmittedFile;

impl Worktree<'_> {
    /// Moves out all that the last capture has omitted, before the worktree gets another task.
    pub(super) fn move_omitted_out(&mut self) -> Result<()> {
        let paths = self.move_out(|_| true)?;
        self.restore_tracked(&paths)
    }

    /// The paths that the last capture has omitted, and that are still someone's work.
    pub(super) fn omitted_work(&self) -> Vec<PathBuf> {
        let omitted = self.omitted.iter();
        omitted
            .filter(|(_, objection)| {
                !matches!(
                    objection,
                    Objection::PrivateCopy | Objection::Repository | Objection::InSubmodule
                )
            })
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Moves in what was left out of a task's snapshots, and returns the paths that it has got. The
    /// worktree has the files of `tree`. A file that the target has changed becomes a side file.
    pub(super) fn move_omitted_in(&mut self, id: TaskId, tree: &Oid) -> Result<Vec<PathBuf>> {
        let channel = &self.repo.team.channel;
        let ledger = self.repo.ledger()?;
        let record = ledger.team_task(channel, id)?;
        let files = record.map(|record| record.omitted).unwrap_or_default();
        if files.is_empty() {
            return Ok(Vec::new());
        }

        let mut paths = Vec::new();
        for file in files {
            paths.extend(self.move_in(&file, id, tree)?);
        }
        ledger.change_team_task(channel, id, |record| record.omitted.clear())?;
        Ok(paths)
    }

    /// Returns the file's new path, unless it is gone or is a submodule.
    fn move_in(&mut self, file: &OmittedFile, id: TaskId, tree: &Oid) -> Result<Option<PathBuf>> {
        let tracked = self.tracked_id(tree, file.path.as_ref())?;
        let is_taken = tracked.is_none() && self.dir.join(&file.path).symlink_metadata().is_ok();
        let is_in_conflict = tracked != file.replaces || is_taken;
        let path = if is_in_conflict {
            side_file_of(&file.path, id)
        } else {
            file.path.clone()
        };
        let to = self.dir.join(&path);
        if file.kept_at.symlink_metadata().is_err() || !self.is_safe_path(&to) {
            return Ok(None);
        }

        let is_submodule = self.record.submodules.contains_key(&path);
        if is_submodule {
            self.vacate_submodule(path.as_ref())?;
        }
        remove_path(&to)?;
        move_path(&file.kept_at, &to)?;
        remove_empty_parents(&file.kept_at);
        if is_in_conflict {
            self.record.holding.conflicts.push(path.clone());
        }
        if is_submodule {
            self.omitted.insert(path.into(), Objection::InSubmodule);
            return Ok(None);
        }
        Ok(Some(path.into()))
    }

    /// The user may have deleted an earlier folder of this name, in which other tasks had files.
    fn forget_files_in(&self, kept: &Path) -> Result<()> {
        let channel = &self.repo.team.channel;
        let ledger = self.repo.ledger()?;
        let is_inside = |file: &OmittedFile| file.kept_at.starts_with(kept);
        for id in ledger.team_task_ids(channel)? {
            let record = ledger.team_task(channel, id)?;
            if record.is_some_and(|record| record.omitted.iter().any(is_inside)) {
                ledger.change_team_task(channel, id, |record| {
                    record.omitted.retain(|file| !is_inside(file));
                })?;
            }
        }
        Ok(())
    }

    /// An omitted path that git ignores was added with `git add --force`. This adds it to the new
    /// local git again, since it would otherwise drop out of the task unnoticed.
    pub(super) fn force_ignored(&self, omitted: &[PathBuf], branch: Option<&str>) -> Result<()> {
        if omitted.is_empty() {
            return Ok(());
        }
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        let ignored = git.ask_on_paths(&["check-ignore"], omitted)?;
        if !ignored.is_yes {
            return Ok(());
        }
        let forced = git::split_paths(&ignored.stdout);
        git.run_on_pathspecs(&["add", "--intent-to-add", "--force"], &forced)?;
        self.replace_local_git(&self.base()?, branch, &index)
    }

    fn tracked_id(&self, tree: &Oid, path: &Path) -> Result<Option<Oid>> {
        let entry = self.repository.objects()?.entry(tree, path)?;
        Ok(entry.map(|entry| entry.id))
    }

    /// Tells the ledger where a file of the worktree's task is about to go.
    fn note_omitted(&self, path: &Path, kept_at: &Path) -> Result<()> {
        let Some(id) = self.record.holding.task else {
            return Ok(());
        };
        // The ledger has only paths that are text. The channel is told of any other.
        if kept_at.to_str().is_none() {
            return Ok(());
        }
        let replaces = match self.index_facts() {
            Some(facts) => self.tracked_id(&facts.tree, path)?,
            None => None,
        };
        let file = OmittedFile {
            path: path.to_string_lossy().into(),
            kept_at: kept_at.into(),
            replaces,
        };
        let ledger = self.repo.ledger()?;
        ledger.change_team_task(&self.repo.team.channel, id, |record| {
            record.omitted.push(file);
        })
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
        if omitted.is_empty() {
            return Ok(Vec::new());
        }
        let kept = self.unused_kept_path();
        self.forget_files_in(&kept)?;

        let mut moved = Vec::new();
        for (path, objection) in &omitted {
            // This drops the final slash of a folder.
            let path = path.components().as_path();
            let from = self.dir.join(path);
            let name = path.to_string_lossy().into_owned();
            if !self.is_safe_path(&from) || from.symlink_metadata().is_err() {
                continue;
            }
            if *objection == Objection::Output && is_tool_cache(&name) {
                remove_path(&from)?;
                continue;
            }
            let to = kept.join(path);
            self.note_omitted(path, &to)?;
            move_path(&from, &to)?;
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
