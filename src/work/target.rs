//! Moves the target branch, wherever it is checked out, and disturbs nothing of the user's.

use std::path::{Path, PathBuf};

use super::git::{self, Git};
use crate::protocol::team::{Branch, Oid};
use crate::{Error, Result};

/// Each names the branch that a rebase or a bisection will return to.
const RETURNS: [(&str, &str); 3] = [
    ("rebase-merge/head-name", "rebase"),
    ("rebase-apply/head-name", "rebase"),
    ("BISECT_START", "bisection"),
];

/// The refs that mark an operation under way. Where refs are in a table, they are no files.
const OPERATIONS: [(&str, &str); 3] = [
    ("MERGE_HEAD", "merge"),
    ("CHERRY_PICK_HEAD", "cherry-pick"),
    ("REVERT_HEAD", "revert"),
];

pub struct TargetBranch<'a> {
    git: &'a Git,
    branch: &'a Branch,
    checkout: Option<PathBuf>,
    /// Why nothing can land now.
    busy: Option<String>,
    /// The files that have changes in that checkout.
    edited: Vec<String>,
}

fn git_dir(checkout: &Path) -> PathBuf {
    let link = std::fs::read_to_string(checkout.join(".git")).unwrap_or_default();
    checkout.join(link.strip_prefix("gitdir:").map_or(".git", str::trim))
}

/// The merge, cherry-pick or revert that a checkout is in the middle of.
fn operation_in(git: &Git, checkout: &Path) -> Result<Option<&'static str>> {
    for (name, what) in OPERATIONS {
        if git.at(checkout).resolve(name)?.is_some() {
            return Ok(Some(what));
        }
    }
    Ok(None)
}

impl<'a> TargetBranch<'a> {
    pub fn look(git: &'a Git, branch: &'a Branch) -> Result<Self> {
        let mut target = Self {
            git,
            branch,
            checkout: None,
            busy: None,
            edited: Vec::new(),
        };
        let mut dir = PathBuf::new();
        let full = branch.full_name();
        for line in git.paths(&["worktree", "list", "--porcelain", "-z"])? {
            let mut operation = None;
            if let Some(path) = line.strip_prefix("worktree ") {
                dir = path.into();
                let names_it = |file: &str| {
                    let name =
                        std::fs::read_to_string(git_dir(&dir).join(file)).unwrap_or_default();
                    name.trim() == full || name.trim() == branch.as_str()
                };
                operation = RETURNS
                    .iter()
                    .find(|(file, _)| names_it(file))
                    .map(|(_, what)| *what);
            } else if line.strip_prefix("branch ") == Some(&full) && dir.is_dir() {
                operation = operation_in(git, &dir)?;
                if target.checkout.replace(dir.clone()).is_some() {
                    target.busy = Some(format!(
                        "{branch} is checked out twice, once in {}. Switch one to another branch.",
                        dir.display()
                    ));
                }
            }
            if let Some(what) = operation {
                target.busy = Some(format!(
                    "{branch} is in the middle of a {what}, in {}. Finish or abort that.",
                    dir.display()
                ));
            }
        }
        if let Some(dir) = &target.checkout {
            let lines = git.at(dir).paths(&[
                "status",
                "--porcelain",
                "-z",
                "--no-renames",
                "--untracked-files=no",
            ])?;
            target.edited = lines
                .iter()
                .filter_map(|line| Some(line.get(3..)?.into()))
                .collect();
        }
        Ok(target)
    }

    /// Why a change to these files cannot land now, if it cannot. `added` are the new ones among them.
    pub fn obstacle(&self, changed: &[String], added: &[String]) -> Option<String> {
        let Some(dir) = self.checkout.as_ref().filter(|_| self.busy.is_none()) else {
            return self.busy.clone();
        };
        // What the change itself replaces is tracked, and so is in the way only if it is edited.
        let is_untracked = |path: &Path| {
            !changed
                .iter()
                .any(|file| !added.contains(file) && Path::new(file).starts_with(path))
        };
        let is_taken = |file: &str| {
            let is_there = |path: &Path| {
                dir.join(path)
                    .symlink_metadata()
                    .is_ok_and(|it| path == file || !it.is_dir())
            };
            Path::new(file)
                .ancestors()
                .any(|path| is_there(path) && is_untracked(path))
        };
        let is_in_the_way =
            |file: &&String| self.edited.contains(file) || (added.contains(file) && is_taken(file));
        let files = Vec::from_iter(changed.iter().filter(is_in_the_way).cloned());
        (!files.is_empty()).then(|| {
            format!(
                "landing it would overwrite your changes to {}, in {}. Commit, stash or move them.",
                git::list(&files),
                dir.display()
            )
        })
    }

    /// Moves it from `tip` to a commit after that. Returns false if it is no longer at `tip`.
    pub fn advance(&self, tip: &Oid, to: &Oid) -> Result<bool> {
        let git = self.git.clone().with("GIT_REFLOG_ACTION", "desk");
        let full = self.branch.full_name();
        let moved = match &self.checkout {
            _ if git.resolve(&full)?.as_ref() != Some(tip) => return Ok(false),
            _ if self.busy.is_some() => {
                return Err(Error::failed(self.busy.clone().unwrap_or_default()));
            }
            None => git.run(&["update-ref", "-m", "desk", &full, to.as_str(), tip.as_str()]),
            Some(dir)
                if git
                    .at(dir)
                    .optional(&["symbolic-ref", "--quiet", "HEAD"])?
                    .as_ref()
                    != Some(&full) =>
            {
                return Ok(false);
            }
            // `update-ref` would leave that checkout showing the change reversed.
            Some(dir) => git
                .at(dir)
                .setting(format!("branch.{}.mergeOptions=", self.branch))
                .run(&[
                    "merge",
                    "--quiet",
                    "--ff-only",
                    "--no-overwrite-ignore",
                    "--no-autostash",
                    "--no-verify-signatures",
                    to.as_str(),
                ]),
        };
        match git.resolve(&full)? {
            Some(now) if git.is_ancestor(to, &now)? => Ok(true),
            Some(now) if now != *tip => Ok(false),
            _ => moved.and(Err(Error::failed(format!(
                "git has not moved {}",
                self.branch
            )))),
        }
    }
}
