//! Copies the user's private files and local notes into a worktree.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use super::paths::{copy_inside, create_parent, hash_file, remove_path};
use super::worktree::Worktree;
use crate::{Error, Result};

impl Worktree<'_> {
    /// A copy that a member has edited stays, and so does a file that has since been committed.
    pub(super) fn copy_private_files(&mut self) -> Result<()> {
        let team = &self.repo.team;
        if team.all_copies().next().is_none() {
            return Ok(());
        }
        self.save_excludes()?;

        for path in team.all_copies() {
            let to = self.dir.join(path);
            if !self.is_safe_path(&to) {
                continue;
            }
            if let Some(target) = self.link_target(path.as_ref())? {
                self.make_link(path, &target)?;
            } else {
                self.copy_file(path)?;
            }
        }
        self.save()
    }

    fn is_tracked(&self, path: &Path) -> Result<bool> {
        Ok(self
            .repository
            .objects()?
            .entry(&self.base()?, path)?
            .is_some())
    }

    /// If the user's file is a link to something that the worktree has too, this is the same link
    /// for the worktree. Any other link is followed, and what it leads to is copied.
    fn link_target(&self, path: &Path) -> Result<Option<PathBuf>> {
        let team = &self.repo.team;
        let from = team.repository.join(path);
        if !from.is_symlink() {
            return Ok(None);
        }
        let real = from.canonicalize().unwrap_or_default();
        let Ok(inside) = real.strip_prefix(&team.repository) else {
            return Ok(None);
        };
        let is_copied = team
            .all_copies()
            .any(|copy| Path::new(copy).starts_with(inside));
        if !is_copied && !self.is_tracked(inside)? {
            return Ok(None);
        }
        let up: PathBuf = path.iter().skip(1).map(|_| "..").collect();
        Ok(Some(up.join(".").join(inside)))
    }

    fn make_link(&self, path: &str, target: &Path) -> Result<()> {
        let to = self.dir.join(path);
        if to.symlink_metadata().is_ok() {
            return Ok(());
        }
        let failed = |cause| Error::io("write", &to, cause);
        create_parent(&to).map_err(failed)?;
        symlink(target, &to).map_err(failed)
    }

    fn copy_file(&mut self, path: &str) -> Result<()> {
        let from = self.repo.team.repository.join(path);
        let to = self.dir.join(path);
        if !from.is_file() {
            return Ok(());
        }
        let hash = hash_file(&from);
        if to.exists() {
            let is_edited = !self.is_scratch() && !self.is_unedited_copy(path);
            if is_edited || hash_file(&to) == hash || self.is_tracked(path.as_ref())? {
                return Ok(());
            }
        }

        self.record.copied.insert(path.to_owned(), hash);
        let failed = |cause| Error::io("write", &to, cause);
        remove_path(&to)?;
        create_parent(&to).map_err(failed)?;
        copy_inside(&from, &self.dir, path.as_ref()).map_err(failed)
    }

    /// Whether a file is a copy of one of the user's, and is as desk wrote it.
    pub(super) fn is_unedited_copy(&self, path: &str) -> bool {
        let full = self.dir.join(path);
        if full.is_symlink() {
            let target = self.link_target(path.as_ref()).unwrap_or_default();
            return target.is_some() && full.read_link().ok() == target;
        }
        self.record.copied.get(path) == Some(&hash_file(&full))
    }
}
