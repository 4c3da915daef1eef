//! Moves the target branch, wherever it is checked out, and disturbs nothing of the user's.

use std::path::{Path, PathBuf};

use super::git::{self, Git};
use crate::protocol::team::{Branch, Oid};
use crate::{Error, Result};

/// The files that name the branch to which a rebase or a bisection will return.
const RETURN_FILES: [(&str, &str); 3] = [
    ("rebase-merge/head-name", "rebase"),
    ("rebase-apply/head-name", "rebase"),
    ("BISECT_START", "bisection"),
];

/// The refs that mark an operation under way. Only git can find them, since a repository that uses
/// reftable has no file for them.
const OPERATION_REFS: [(&str, &str); 3] = [
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

/// The target branch, and what the user is doing with it.
pub struct TargetBranch<'a> {
    git: &'a Git,
    branch: &'a Branch,
    /// Where the user has the branch checked out.
    checkout: Option<PathBuf>,
    /// Why nothing can land now.
    busy_reason: Option<String>,
    /// The tracked files that have changes in that checkout.
    edited: Vec<String>,
}

impl<'a> TargetBranch<'a> {
    /// Finds where the branch is checked out, whether the user is in the middle of an operation on
    /// it, and which files they have edited there.
    pub fn inspect(git: &'a Git, branch: &'a Branch) -> Result<Self> {
        let mut target = Self {
            git,
            branch,
            checkout: None,
            busy_reason: None,
            edited: Vec::new(),
        };
        let full_name = branch.full_name();

        // Each checkout has a `worktree` line, and then a `branch` line unless it is detached.
        let mut dir = PathBuf::new();
        for line in git.fields(&["worktree", "list", "--porcelain", "-z"])? {
            if let Some(path) = line.strip_prefix("worktree ") {
                dir = path.into();
                if let Some(operation) = operation_returning_to(branch, &dir) {
                    target.mark_busy(operation, &dir);
                }
            } else if line.strip_prefix("branch ") == Some(&full_name) && dir.is_dir() {
                target.add_checkout(&dir)?;
            }
        }

        if let Some(dir) = &target.checkout {
            target.edited = edited_files(&git.in_dir(dir))?;
        }
        Ok(target)
    }

    fn add_checkout(&mut self, dir: &Path) -> Result<()> {
        if self.checkout.is_some() {
            self.busy_reason = Some(format!(
                "{} is checked out twice, once in {}. Switch one to another branch.",
                self.branch,
                dir.display()
            ));
        }
        self.checkout = Some(dir.to_owned());

        if let Some(operation) = operation_under_way(&self.git.in_dir(dir))? {
            self.mark_busy(operation, dir);
        }
        Ok(())
    }

    fn mark_busy(&mut self, operation: &str, dir: &Path) {
        self.busy_reason = Some(format!(
            "{} is in the middle of a {operation}, in {}. Finish or abort that.",
            self.branch,
            dir.display()
        ));
    }

    /// Says why a change to these files cannot land now. `added` are the new ones among them.
    pub fn obstacle(&self, changed: &[String], added: &[String]) -> Option<String> {
        if let Some(reason) = &self.busy_reason {
            return Some(reason.clone());
        }
        let dir = self.checkout.as_ref()?;

        let mut overwritten = Vec::new();
        for file in changed {
            if self.edited.contains(file)
                || (added.contains(file) && is_blocked_by_untracked(dir, file, changed, added))
            {
                overwritten.push(file.clone());
            }
        }
        if overwritten.is_empty() {
            return None;
        }
        Some(format!(
            "landing it would overwrite your changes to {}, in {}. Commit, stash or move them.",
            git::list(&overwritten),
            dir.display()
        ))
    }

    /// Fast-forwards the branch from `tip` to `to`. Returns false if the user has moved it, or has
    /// switched its checkout to another branch.
    pub fn advance(&self, tip: &Oid, to: &Oid) -> Result<bool> {
        let git = self.git.clone().with_env("GIT_REFLOG_ACTION", "desk");
        let full_name = self.branch.full_name();
        if git.resolve(&full_name)?.as_ref() != Some(tip) {
            return Ok(false);
        }
        if let Some(reason) = &self.busy_reason {
            return Err(Error::failed(reason.clone()));
        }

        // `update-ref` would leave the files of a checkout behind, where they would show the change
        // reversed. So a branch that is checked out is moved by a merge in that checkout.
        let attempt = if let Some(dir) = &self.checkout {
            let checkout = git.in_dir(dir);
            let current = checkout.optional(&["symbolic-ref", "--quiet", "HEAD"])?;
            if current.as_ref() != Some(&full_name) {
                return Ok(false);
            }
            // The user's own options for merges into this branch are cleared.
            checkout
                .with_config(format!("branch.{}.mergeOptions=", self.branch))
                .run(&[
                    "merge",
                    "--quiet",
                    "--ff-only",
                    "--no-overwrite-ignore",
                    "--no-autostash",
                    "--no-verify-signatures",
                    to.as_str(),
                ])
        } else {
            git.run(&[
                "update-ref",
                "-m",
                "desk",
                &full_name,
                to.as_str(),
                tip.as_str(),
            ])
        };

        // Where the branch is now decides the result, whatever git has reported.
        if let Some(new_tip) = git.resolve(&full_name)? {
            if git.is_ancestor(to, &new_tip)? {
                return Ok(true);
            }
            if new_tip != *tip {
                return Ok(false);
            }
        }
        attempt?;
        Err(Error::failed(format!("git has not moved {}", self.branch)))
    }
}

/// The git folder of a checkout. In a linked worktree, `.git` is a file that names it.
fn git_dir(checkout: &Path) -> PathBuf {
    let dot_git = checkout.join(".git");
    let link = std::fs::read_to_string(&dot_git).unwrap_or_default();
    match link.strip_prefix("gitdir:") {
        Some(path) => checkout.join(path.trim()),
        None => dot_git,
    }
}

/// Names the rebase or bisection in a checkout that will return to `branch` when it ends.
fn operation_returning_to(branch: &Branch, checkout: &Path) -> Option<&'static str> {
    let git_dir = git_dir(checkout);
    for (file, operation) in RETURN_FILES {
        let text = std::fs::read_to_string(git_dir.join(file)).unwrap_or_default();
        let name = text.trim();
        if name == branch.full_name() || name == branch.as_str() {
            return Some(operation);
        }
    }
    None
}

/// Names the merge, cherry-pick or revert that a checkout is in the middle of.
fn operation_under_way(checkout: &Git) -> Result<Option<&'static str>> {
    for (name, operation) in OPERATION_REFS {
        if checkout.resolve(name)?.is_some() {
            return Ok(Some(operation));
        }
    }
    Ok(None)
}

fn edited_files(checkout: &Git) -> Result<Vec<String>> {
    let entries = checkout.fields(&[
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=no",
    ])?;
    // The path follows two status letters and a space.
    let paths = entries.iter().filter_map(|entry| entry.get("XY ".len()..));
    Ok(paths.map(String::from).collect())
}

/// Whether something untracked is where `new_file`, or one of its folders, is to go.
fn is_blocked_by_untracked(
    checkout: &Path,
    new_file: &str,
    changed: &[String],
    added: &[String],
) -> bool {
    for path in Path::new(new_file).ancestors() {
        let Ok(metadata) = checkout.join(path).symlink_metadata() else {
            continue;
        };
        let is_parent_folder = path != new_file && metadata.is_dir();
        if is_parent_folder {
            continue;
        }
        // What the change itself replaces is tracked, and so is in the way only if it is edited.
        let is_tracked = changed
            .iter()
            .any(|file| !added.contains(file) && Path::new(file).starts_with(path));
        if !is_tracked {
            return true;
        }
    }
    false
}
