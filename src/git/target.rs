//! Moves the target branch, wherever it is checked out, and disturbs nothing of the user's.

use std::path::{Path, PathBuf};

use super::{Git, TreeChange, list};
use crate::Result;
use crate::environment::git_dir_of;
use crate::protocol::team::{Branch, Oid};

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

/// For a larger change, git is asked about the whole checkout.
const MAX_NAMED_PATHS: usize = 200;

/// The target branch, and what the user is doing with it.
pub struct TargetBranch<'a> {
    git: &'a Git,
    branch: &'a Branch,
    /// Where the user has the branch checked out.
    checkout: Option<PathBuf>,
    /// Why nothing can land now.
    busy_reason: Option<String>,
    /// The git folders of the checkouts that have the branch, or will return to it.
    git_dirs: Vec<PathBuf>,
}

impl<'a> TargetBranch<'a> {
    /// Finds where the branch is checked out, and whether the user is in the middle of an
    /// operation on it.
    pub fn inspect(git: &'a Git, branch: &'a Branch) -> Result<Self> {
        let mut target = Self {
            git,
            branch,
            checkout: None,
            busy_reason: None,
            git_dirs: Vec::new(),
        };
        let full_name = branch.full_name();

        // Each checkout has a `worktree` line, and then a `branch` line unless it is detached.
        let mut dir = PathBuf::new();
        let dirs = git.dirs()?;
        for line in git.fields(&["worktree", "list", "--porcelain", "-z"])? {
            if let Some(path) = line.strip_prefix("worktree ") {
                // The main checkout comes first. If its git folder is elsewhere, git names that.
                let is_own = dir.as_os_str().is_empty() && dirs.own == dirs.common;
                dir = if is_own {
                    git.dir().into()
                } else {
                    path.into()
                };
                if let Some(operation) = operation_returning_to(branch, &dir) {
                    target.mark_busy(operation, &dir);
                }
            } else if line.strip_prefix("branch ") == Some(&full_name) && dir.is_dir() {
                target.add_checkout(&dir)?;
            }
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
        if !dir.join(".git").exists() {
            self.busy_reason = Some(format!(
                "{} is checked out in a folder that git cannot name. Switch that to another branch.",
                self.branch
            ));
            return Ok(());
        }
        self.checkout = Some(dir.to_owned());
        self.git_dirs.push(git_dir_of(dir));

        if let Some(operation) = operation_under_way(&self.git.in_dir(dir))? {
            self.mark_busy(operation, dir);
        }
        Ok(())
    }

    fn mark_busy(&mut self, operation: &str, dir: &Path) {
        self.git_dirs.push(git_dir_of(dir));
        self.busy_reason = Some(format!(
            "{} is in the middle of a {operation}, in {}. Finish or abort that.",
            self.branch,
            dir.display()
        ));
    }

    /// Whether a checkout has the branch, or will return to it.
    pub fn is_in_use(&self) -> bool {
        self.checkout.is_some() || self.busy_reason.is_some()
    }

    /// Whether the user is in the middle of something that no landing may disturb.
    pub fn is_busy(&self) -> bool {
        self.busy_reason.is_some()
    }

    /// Says why these changes cannot land now.
    pub fn obstacle(&self, changes: &[TreeChange]) -> Result<Option<String>> {
        if let Some(reason) = &self.busy_reason {
            return Ok(Some(reason.clone()));
        }
        let Some(dir) = &self.checkout else {
            return Ok(None);
        };

        let edited = edited_files(&self.git.in_dir(dir), changes)?;
        let mut overwritten = Vec::new();
        for change in changes {
            if edited.contains(&change.name()) || is_blocked_by_untracked(dir, change, changes) {
                overwritten.push(change.name());
            }
        }
        if overwritten.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!(
            "landing it would overwrite your changes to {}, in {}. Commit, stash or move them.",
            list(&overwritten),
            dir.display()
        )))
    }

    /// The paths of which one changes when the user clears an obstacle to these changes.
    pub fn paths_to_watch(&self, changes: &[TreeChange]) -> Vec<PathBuf> {
        let mut paths = self.git_dirs.clone();
        if let Some(dir) = &self.checkout {
            let with_folders = changes.iter().flat_map(|change| change.path.ancestors());
            paths.extend(with_folders.map(|path| dir.join(path)));
        }
        paths.sort();
        paths.dedup();
        paths
    }

    /// The lock files that would stop git, perhaps after it has changed the user's files.
    /// `common_dir` is the git folder that all checkouts share.
    pub fn lock_files(&self, common_dir: &Path) -> Vec<PathBuf> {
        let mut locks = vec![common_dir.join(format!("{}.lock", self.branch.full_name()))];
        for dir in &self.git_dirs {
            locks.extend(["HEAD.lock", "index.lock"].map(|name| dir.join(name)));
        }
        locks
    }

    /// Fast-forwards the branch from `tip` to `to`. If this fails, call [`Self::undo_advance`].
    pub fn advance(&self, tip: &Oid, to: &Oid) -> Result<()> {
        let git = self.git.clone().with_env("GIT_REFLOG_ACTION", "desk");
        let Some(dir) = &self.checkout else {
            let name = self.branch.full_name();
            git.run(&["update-ref", "-m", "desk", &name, to.as_str(), tip.as_str()])?;
            return Ok(());
        };

        // `update-ref` would leave the files of a checkout behind, where they would show the change
        // reversed. So a branch that is checked out is moved by a merge in that checkout, without
        // the user's own options for such merges.
        git.in_dir(dir)
            .with_config(format!("branch.{}.mergeOptions=", self.branch))
            .run(&[
                "merge",
                "--quiet",
                "--ff-only",
                "--no-overwrite-ignore",
                "--no-autostash",
                "--no-verify-signatures",
                to.as_str(),
            ])?;
        Ok(())
    }

    /// Takes back what a failed [`Self::advance`] has written in the user's checkout.
    pub fn undo_advance(&self, tip: &Oid, to: &Oid) -> Result<()> {
        let Some(dir) = &self.checkout else {
            return Ok(());
        };
        // In the middle of an operation of the user's, the index and the files are theirs.
        if self.busy_reason.is_some() {
            return Ok(());
        }
        self.git.in_dir(dir).undo_checkout(&self.git.diff(tip, to)?)
    }
}

/// Names the rebase or bisection in a checkout that will return to `branch` when it ends.
fn operation_returning_to(branch: &Branch, checkout: &Path) -> Option<&'static str> {
    let git_dir = git_dir_of(checkout);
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

/// Lists the tracked files that have changes in a checkout, at least among those of `changes`.
fn edited_files(checkout: &Git, changes: &[TreeChange]) -> Result<Vec<String>> {
    let mut arguments = vec![
        "status",
        "--porcelain",
        "-z",
        "--no-renames",
        "--untracked-files=no",
        "--",
    ];
    let paths: Option<Vec<&str>> = changes.iter().map(|change| change.path.to_str()).collect();
    if let Some(paths) = paths
        && paths.len() <= MAX_NAMED_PATHS
    {
        arguments.extend(paths);
    }

    let git = checkout.clone().with_env("GIT_LITERAL_PATHSPECS", "1");
    let entries = git.fields(&arguments)?;
    // The path follows two status letters and a space.
    let paths = entries.iter().filter_map(|entry| entry.get("XY ".len()..));
    Ok(paths.map(String::from).collect())
}

/// Whether something untracked is where a new file, or one of its folders, is to go.
fn is_blocked_by_untracked(checkout: &Path, change: &TreeChange, all: &[TreeChange]) -> bool {
    if change.old.is_some() {
        return false;
    }
    for path in change.path.ancestors() {
        let Ok(metadata) = checkout.join(path).symlink_metadata() else {
            continue;
        };
        let is_parent_folder = path != change.path && metadata.is_dir();
        if is_parent_folder {
            continue;
        }
        // What the change itself replaces is tracked, and so is in the way only if it is edited.
        let is_tracked = all
            .iter()
            .any(|other| other.old.is_some() && other.path.starts_with(path));
        if !is_tracked {
            return true;
        }
    }
    false
}
