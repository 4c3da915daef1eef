//! Decides whether a merge may keep both sides of a file, as it may with two new changelog entries.

use std::path::Path;

use super::objects::Objects;
use super::tree::TreeChange;
use crate::Result;

const MAX_BYTES: u64 = 4 * 1024 * 1024;

const PROSE_EXTENSIONS: [&str; 3] = ["markdown", "md", "rst"];

/// These lists are prose even as `.txt` or with no extension, and two tasks may each begin one.
const LIST_NAMES: [&str; 7] = [
    "authors",
    "changelog",
    "changes",
    "contributors",
    "history",
    "news",
    "releases",
];

/// Whether this is a prose file to which both sides have only added lines of prose.
pub(super) fn is_only_added_to(
    objects: &Objects,
    ours: &TreeChange,
    theirs: &TreeChange,
) -> Result<bool> {
    if !is_list(&ours.path) && !PROSE_EXTENSIONS.contains(&extension(&ours.path).as_str()) {
        return Ok(false);
    }
    let base = match objects.small_file(ours.old.as_ref(), MAX_BYTES)? {
        Some(base) => base,
        None if ours.old.is_none() && is_list(&ours.path) => Vec::new(),
        None => return Ok(false),
    };
    for side in [ours, theirs] {
        let new = objects.small_file(side.new.as_ref(), MAX_BYTES)?;
        if !new.is_some_and(|new| only_adds_prose(&base, &new)) {
            return Ok(false);
        }
    }
    Ok(true)
}

fn extension(path: &Path) -> String {
    let extension = path.extension().unwrap_or_default();
    extension.to_string_lossy().to_lowercase()
}

fn is_list(path: &Path) -> bool {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let extension = extension(path);
    // A file such as `bin/history` is likely a script, and `HISTORY` is not.
    let is_text = match extension.as_str() {
        "" => stem.starts_with(char::is_uppercase),
        "txt" => true,
        other => PROSE_EXTENSIONS.contains(&other),
    };
    is_text && LIST_NAMES.contains(&stem.to_lowercase().as_str())
}

/// A block of code, whether fenced or indented, does not count as prose.
fn only_adds_prose(old: &[u8], new: &[u8]) -> bool {
    let old = String::from_utf8_lossy(old);
    let new = String::from_utf8_lossy(new);
    let mut old_lines = old.lines().peekable();
    let mut is_in_code = false;
    for line in new.lines() {
        let is_fence = line.trim_start().starts_with("```") || line.starts_with("~~~");
        let is_indented = line.starts_with("   ") || line.starts_with('\t');
        let is_added = old_lines.next_if_eq(&line).is_none();
        if is_added && (is_fence || is_in_code || is_indented) {
            return false;
        }
        is_in_code ^= is_fence;
    }
    old_lines.next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_lines_outside_code_count() {
        let old = b"# Log\n\n- one\n```\na\n```\n";
        assert!(only_adds_prose(
            old,
            b"# Log\n\n- two\n- one\n```\na\n```\nEnd\n"
        ));
        assert!(!only_adds_prose(old, b"# Log\n\n- One\n```\na\n```\n"));
        assert!(!only_adds_prose(old, b"# Log\n\n- one\n```\na\nb\n```\n"));
    }

    #[test]
    fn a_list_is_known_by_its_name() {
        for name in ["CHANGELOG.md", "doc/changes.txt", "NEWS"] {
            assert!(is_list(name.as_ref()), "{name}");
        }
        for name in ["history.py", "bin/history", "requirements.txt"] {
            assert!(!is_list(name.as_ref()), "{name}");
        }
    }
}
