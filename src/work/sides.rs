//! Conflicts that git cannot mark, as in a binary file or one that a side has deleted.
//!
//! A file is put beside each, and nothing lands while that is there. So no side wins by default.

use super::worktree::{Worktree, remove_path};
use crate::protocol::team::Oid;
use crate::protocol::team::task::TaskId;
use crate::{Error, Result};

const ENDING: &str = "-side";

/// Whether a path is such a file, or one that git has renamed to make room for a folder.
pub(super) fn is_unresolved(path: &str) -> bool {
    let end = path.rsplit(['.', '~']).next().unwrap_or_default();
    end.strip_suffix(ENDING)
        .is_some_and(|id| id.parse::<TaskId>().is_ok())
        || (path.contains('~') && end.parse::<Oid>().is_ok())
}

impl Worktree<'_> {
    /// Writes the task's own version, from `work`, beside each of these files that has no marker.
    pub(super) fn write_sides(
        &self,
        id: TaskId,
        work: &Oid,
        conflicts: &[String],
    ) -> Result<Vec<String>> {
        let mut written = Vec::new();
        for path in conflicts.iter().filter(|path| !is_unresolved(path)) {
            let merged = self.dir.join(path);
            let side = format!("{path}.{id}{ENDING}");
            let is_marked = !merged.is_symlink()
                && std::fs::read(&merged)
                    .is_ok_and(|it| memchr::memmem::find(&it, b"<<<<<<< ").is_some());
            if is_marked || !self.is_inside(&merged) {
                continue;
            }
            let own = self
                .repository
                .run(&["cat-file", "blob", &format!("{work}:{path}")]);
            let to = self.dir.join(&side);
            remove_path(&to)?;
            let folder = to.parent().map_or(Ok(()), std::fs::create_dir_all);
            let content = own.unwrap_or(format!("{id} has deleted or moved {path}.\n").into());
            folder
                .and_then(|()| std::fs::write(&to, content))
                .map_err(|cause| Error::io("write", &to, cause))?;
            written.push(side);
        }
        Ok(written)
    }
}
