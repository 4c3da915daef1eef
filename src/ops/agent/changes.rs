//! The files that an agent has changed, as diffs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use crate::Result;
use crate::protocol::NamedAgent;
use crate::store::{Content, Transcript};

/// The time limit for one diff. A diff that reaches it is still correct, but may not be the
/// shortest.
const DIFF_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileChangeKind {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileChange {
    pub path: PathBuf,
    pub status: FileChangeKind,
    /// The diff is in the unified format, which `git apply` reads.
    pub diff: String,
}

/// Compares each file that the agent edited, as it was before, with how the agent left it.
pub fn changes(
    named: &NamedAgent,
    transcript: &Transcript,
    mut visit: impl FnMut(FileChange) -> Result<()>,
) -> Result<()> {
    transcript.edits(|path, before, now| {
        let Some(status) = status_of(path, &before, &now) else {
            return Ok(());
        };
        let diff = diff(path.strip_prefix(&named.dir).unwrap_or(path), &before, &now);
        visit(FileChange {
            path: path.to_owned(),
            status,
            diff,
        })
    })
}

/// Returns `None` if the file has not changed.
fn status_of(path: &Path, before: &Content, now: &Content) -> Option<FileChangeKind> {
    match (before, now) {
        // Two versions that cannot be compared are assumed to differ.
        (Content::Unreadable, Content::Unreadable) if !path.is_dir() => {
            Some(FileChangeKind::Modified)
        }
        _ if before == now => None,
        (Content::Absent, _) => Some(FileChangeKind::Added),
        (_, Content::Absent) => Some(FileChangeKind::Deleted),
        _ => Some(FileChangeKind::Modified),
    }
}

fn diff(path: &Path, before: &Content, now: &Content) -> String {
    let old_name = name_in_diff("a", path, before);
    let new_name = name_in_diff("b", path, now);
    let (Some(old), Some(new)) = (before.text(), now.text()) else {
        return format!("Files {old_name} and {new_name} are binary or too large to compare\n");
    };

    let diff = TextDiff::configure()
        .timeout(DIFF_DEADLINE)
        .diff_lines(old, new);
    format!("--- {old_name}\n+++ {new_name}\n{}", diff.unified_diff())
}

fn name_in_diff(prefix: &str, path: &Path, content: &Content) -> String {
    if *content == Content::Absent {
        return "/dev/null".into();
    }
    let path = path.to_string_lossy();
    format!("{prefix}/{}", path.trim_start_matches('/'))
}
