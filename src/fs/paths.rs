//! Where a path leads.

use std::path::{Component, Path, PathBuf};

/// Like `canonicalize`, but the end of the path need not exist yet. Returns `None` if the real path
/// cannot be known, as when the missing part has a `..`.
pub fn resolve(path: &Path) -> Option<PathBuf> {
    let existing = path
        .ancestors()
        .find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    let is_plain = rest
        .components()
        .all(|part| matches!(part, Component::Normal(_)));
    if !is_plain {
        return None;
    }
    Some(existing.canonicalize().ok()?.join(rest))
}
