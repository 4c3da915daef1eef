//! Marks the conflicts that git cannot mark, as in a binary file or one that a side has deleted.
//!
//! desk saves the task's version of such a file beside it, as the *side file* `FILE.TASK-side`.
//! Nothing lands while a side file is there, so neither version wins by default.

use std::fs;
use std::path::Path;

use super::paths::{create_parent, remove_path};
use super::worktree::Worktree;
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::{Error, Result};

const SUFFIX: &str = "-side";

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

fn has_conflict_marker(path: &Path) -> bool {
    !path.is_symlink()
        && fs::read(path).is_ok_and(|bytes| memchr::memmem::find(&bytes, b"<<<<<<< ").is_some())
}

impl Worktree<'_> {
    /// Writes a side file, with the content from `snapshot`, for each conflict that has no marker.
    /// Returns the paths of the side files.
    pub(super) fn write_side_files(
        &self,
        id: TaskId,
        snapshot: &Oid,
        conflicts: &[String],
    ) -> Result<Vec<String>> {
        let mut written = Vec::new();
        for path in conflicts {
            let merged = self.dir.join(path);
            if is_side_file(path) || has_conflict_marker(&merged) || !self.is_safe_path(&merged) {
                continue;
            }

            let blob = self
                .repository
                .run(&["cat-file", "blob", &format!("{snapshot}:{path}")]);
            let content =
                blob.unwrap_or_else(|_| format!("{id} has deleted or moved {path}.\n").into());

            let side_file = format!("{path}.{id}{SUFFIX}");
            let to = self.dir.join(&side_file);
            let failed = |cause| Error::io("write", &to, cause);
            remove_path(&to)?;
            create_parent(&to).map_err(failed)?;
            fs::write(&to, content).map_err(failed)?;
            written.push(side_file);
        }
        Ok(written)
    }
}
