//! The files that an agent has changed, as diffs.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;

use crate::Result;
use crate::protocol::NamedAgent;
use crate::store::{Content, Transcript};

/// After this long, a diff is still right, but may not be the shortest.
const DIFF_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Alteration {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Debug, Serialize)]
pub struct FileChange {
    pub path: PathBuf,
    pub status: Alteration,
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
        let status = match (&before, &now) {
            (Content::Unreadable, Content::Unreadable) if !path.is_dir() => Alteration::Modified,
            _ if before == now => return Ok(()),
            (Content::Absent, _) => Alteration::Added,
            (_, Content::Absent) => Alteration::Deleted,
            _ => Alteration::Modified,
        };
        let diff = diff(path.strip_prefix(&named.dir).unwrap_or(path), &before, &now);
        visit(FileChange {
            path: path.to_owned(),
            status,
            diff,
        })
    })
}

fn diff(path: &Path, before: &Content, now: &Content) -> String {
    let side = |prefix: &str, content: &Content| match content {
        Content::Absent => "/dev/null".to_owned(),
        _ => format!(
            "{prefix}/{}",
            path.display().to_string().trim_start_matches('/')
        ),
    };
    let old_name = side("a", before);
    let new_name = side("b", now);
    match (before.text(), now.text()) {
        (Some(old), Some(new)) => {
            let diff = TextDiff::configure()
                .timeout(DIFF_DEADLINE)
                .diff_lines(old, new);
            format!("--- {old_name}\n+++ {new_name}\n{}", diff.unified_diff())
        }
        _ => format!("Files {old_name} and {new_name} are binary or too large to compare\n"),
    }
}
