//! Marks the conflicts that git cannot mark, as in a binary file or one that a side has deleted.
//!
//! desk saves the task's version of such a file beside it, as the *side file* `FILE.TASK-side`.
//! Nothing lands while a side file is there, so neither version wins by default.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::change::TaskChange;
use super::paths::{create_parent, hash_file, remove_path};
use super::worktree::Worktree;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::{Error, Result};

const SUFFIX: &str = "-side";

const MARKER: &[u8] = b"<<<<<<< ";

/// Git marks a conflict in the pointer to a file of Git LFS, which nobody can resolve by hand.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

pub(super) fn side_file_of(path: &str, id: TaskId) -> String {
    format!("{path}.{id}{SUFFIX}")
}

/// Whether a path is a side file, or a file that git renamed to `FILE~COMMIT` to make room for a
/// folder.
pub(super) fn is_side_file(path: &str) -> bool {
    let extension = path.rsplit(['.', '~']).next().unwrap_or_default();
    let is_from_desk = extension
        .strip_suffix(SUFFIX)
        .is_some_and(|id| id.parse::<TaskId>().is_ok());
    let is_from_git = path.contains('~') && extension.parse::<Oid>().is_ok();
    is_from_desk || is_from_git
}

impl Worktree<'_> {
    /// The content of a file in which git has marked a conflict.
    fn marked_content(&self, path: &str) -> Option<Vec<u8>> {
        let path = self.dir.join(path);
        if path.is_symlink() || !self.is_safe_path(&path) {
            return None;
        }
        let bytes = fs::read(path).ok()?;
        memchr::memmem::find(&bytes, MARKER)?;
        Some(bytes)
    }

    pub(super) fn hash_marked_files(&self, conflicts: &[String]) -> BTreeMap<String, u64> {
        let marked = conflicts
            .iter()
            .filter(|path| self.marked_content(path).is_some());
        marked
            .map(|path| (path.clone(), hash_file(&self.dir.join(path))))
            .collect()
    }

    /// Writes and stages a side file for each conflict that has no marker of any use. Returns the
    /// paths of the side files.
    pub(super) fn stage_side_files(
        &self,
        id: TaskId,
        tip: &Oid,
        earlier: &TaskChange,
        conflicts: &[String],
    ) -> Result<Vec<String>> {
        let mut side_files = Vec::new();
        let mut written = Vec::new();
        for path in conflicts {
            if is_side_file(path) || !self.is_safe_path(&self.dir.join(path)) {
                continue;
            }
            if let Some(marked) = self.marked_content(path) {
                if !marked.starts_with(LFS_POINTER) {
                    continue;
                }
                self.write_file(path, &self.version_in(tip, path)?.unwrap_or_default())?;
                written.push(PathBuf::from(path));
            }

            let own = self.version_in(&earlier.snapshot, path)?;
            let own = own.unwrap_or_else(|| format!("{id} has deleted or moved {path}.\n").into());
            let side_file = side_file_of(path, id);
            self.write_file(&side_file, &own)?;
            written.push(PathBuf::from(&side_file));
            side_files.push(side_file);
        }
        self.git()?
            .run_on_paths(&["update-index", "--add"], &written)?;
        Ok(side_files)
    }

    fn version_in(&self, commit: &Oid, path: &str) -> Result<Option<Vec<u8>>> {
        let path = Path::new(path);
        match self.repository.objects()?.entry(commit, path)? {
            Some(entry) => self.git()?.checked_out(&entry, path).map(Some),
            None => Ok(None),
        }
    }

    fn write_file(&self, path: &str, content: &[u8]) -> Result<()> {
        let to = self.dir.join(path);
        let failed = |cause| Error::io("write", &to, cause);
        remove_path(&to)?;
        create_parent(&to).map_err(failed)?;
        fs::write(&to, content).map_err(failed)
    }
}
