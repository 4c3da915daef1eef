//! Runs the set-up in a member's worktree, and keeps what it makes out of that member's work.
//!
//! Files that the set-up makes, and that git does not ignore, are *generated files*. They are
//! nobody's work, so desk has git ignore them until someone edits them. For what the set-up changes
//! in tracked files, see `setup_edits.rs`. The check's worktrees have stricter rules, in `fresh.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use super::capture::list_files;
use super::paths::{NO_CONTENT, hash_file};
use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::submodules;
use super::worktree::Worktree;
use crate::Result;
use crate::protocol::team::{Oid, Script};
use crate::protocol::text;
use crate::sandbox::Purpose;

/// The set-up runs again when one of these changes, or any `*.lock` or `requirements*.txt`.
const LOCK_FILES: [&str; 11] = [
    "package.json",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "bun.lockb",
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "go.sum",
    "gradle.lockfile",
    "packages.lock.json",
];

/// Folders that only a tool ever writes.
const TOOL_CACHES: [&str; 5] = [
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".tox",
];

/// A tool can make these again too, but a test's fixture may have such a name.
const INSTALLED_FOLDERS: [&str; 3] = ["node_modules", "target", ".venv"];

/// Recorded in place of a set-up's hash, so that the set-up runs again.
pub(super) const STALE_SETUP: u64 = 0;

impl Worktree<'_> {
    /// Runs the set-up, unless it has already passed on the lock files of `tree`. Returns the run
    /// if it did not pass.
    pub(super) fn set_up(
        &mut self,
        tree: &Oid,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<ShellRun>> {
        let Some(script) = &self.repo.team.file.setup else {
            return Ok(None);
        };
        let inputs = self.hash_setup_inputs(script, tree)?;
        if self.record.set_up == Some(inputs) {
            return Ok(None);
        }
        // A set-up that is cut off may leave the worktree half changed, so the last pass is void.
        self.record.set_up = None;
        let mut before = self.untracked(&[])?;
        before.append(&mut self.modified()?);
        before.retain(|path| !self.record.setup_edits.contains_key(path));
        self.record.before_setup = Some(before);
        self.save()?;

        let step = ShellStep {
            script,
            purpose: Purpose::SetUp,
            hosts: Hosts::Known,
        };
        let run = shell::run(self, step, is_wanted)?;
        self.record_setup_output()?;
        if run.ending != ShellOutcome::Passed {
            return Ok(Some(run));
        }
        self.record.set_up = Some(inputs);
        self.save()?;
        Ok(None)
    }

    /// Sets up a worktree that has no task, on `commit` if it can go there.
    pub fn set_up_at(&mut self, commit: &Oid) -> Result<Option<ShellRun>> {
        if self.is_lane() {
            return self.make_fresh(commit, Hosts::Known, &|| true);
        }
        if !self.is_scratch() {
            self.follow(commit)?;
        } else if self.record.base.as_ref() != Some(commit) {
            self.overwrite(commit)?;
        }
        self.copy_private_files()?;
        self.set_up(&self.base()?, &|| true)
    }

    /// Hashes the set-up's script, and the lock files of `tree`.
    fn hash_setup_inputs(&self, script: &Script, tree: &Oid) -> Result<u64> {
        let mut entries = self
            .repository
            .fields(&["ls-tree", "-r", "-z", tree.as_str()])?;
        entries.retain(|entry| is_lock_file(entry));
        let inputs = format!("{script}\0{}", entries.join("\0"));
        Ok(text::digest(inputs.as_bytes()))
    }

    fn modified(&self) -> Result<BTreeSet<String>> {
        let paths = list_files(&self.git()?, &["--modified"])?;
        Ok(paths
            .iter()
            .map(|path| path.to_string_lossy().into())
            .collect())
    }

    /// Records what the last set-up has written, unless that is done. A crash may have come first.
    pub(super) fn record_setup_output(&mut self) -> Result<()> {
        let Some(before) = self.record.before_setup.clone() else {
            return Ok(());
        };
        let edited = self.modified()?.difference(&before).cloned().collect();
        self.note_setup_edits(edited)?;
        self.note_setup_output_in_submodules()?;
        for path in self.untracked(&[])?.difference(&before) {
            self.record.generated_files.entry(path.clone()).or_default();
        }
        // The set-up may also have rewritten what it generated earlier.
        for (path, hash) in &mut self.record.generated_files {
            *hash = hash_file(&self.dir.join(path));
        }
        self.save_excludes()?;
        self.record.before_setup = None;
        self.save()
    }

    /// Stops ignoring the generated files that have been edited, since they are now someone's
    /// work. The set-up then runs again for the next task.
    pub(super) fn release_edited_generated_files(&mut self) -> Result<()> {
        let count_before = self.record.generated_files.len();
        self.record.generated_files.retain(|path, generated_hash| {
            let hash = hash_file(&self.dir.join(path));
            let is_folder_or_missing = hash == NO_CONTENT;
            is_folder_or_missing || hash == *generated_hash
        });
        if self.record.generated_files.len() == count_before {
            return Ok(());
        }

        self.record.set_up = Some(STALE_SETUP);
        self.save_excludes()?;
        self.save()
    }

    /// Has git ignore the private and the generated files, as well as what the user ignores
    /// everywhere.
    pub(super) fn save_excludes(&self) -> Result<()> {
        let mut patterns = fs::read(self.global_excludes_path()?).unwrap_or_default();
        let generated = self.record.generated_files.keys();
        for path in self.repo.team.all_copies().chain(generated) {
            patterns.push(b'\n');
            patterns.extend(ignore_pattern(path).bytes());
        }
        self.files.save_excludes(&patterns)?;
        self.update_local_excludes()
    }

    pub(super) fn global_excludes_path(&self) -> Result<PathBuf> {
        let git = &self.repository;
        if git.settings()?.get("core.excludesfile").is_some()
            && let Some(path) = git.optional(&["config", "--path", "core.excludesFile"])?
        {
            return Ok(path.into());
        }
        Ok(git
            .env
            .path_or("XDG_CONFIG_HOME", ".config")
            .join("git/ignore"))
    }

    /// Lists the untracked files, or with `--ignored` the ignored ones. A cache is listed as one
    /// folder, with a final slash.
    pub(super) fn untracked(&self, options: &[&str]) -> Result<BTreeSet<String>> {
        let arguments = [
            &["ls-files", "-z", "--others", "--exclude-standard"],
            options,
        ]
        .concat();
        let files = self.git()?.fields(&arguments)?;
        Ok(files.into_iter().map(collapse_to_cache).collect())
    }
}

/// Whether a line of `ls-tree`, which has a tab before its path, is about a lock file. A submodule
/// counts as one.
fn is_lock_file(entry: &str) -> bool {
    let name = entry.rsplit(['/', '\t']).next().unwrap_or(entry);
    entry.starts_with(submodules::ENTRY_START)
        || name.ends_with(".lock")
        || (name.starts_with("requirements") && name.ends_with(".txt"))
        || LOCK_FILES.contains(&name)
}

fn last_name(folder: &str) -> &str {
    let folder = folder.trim_end_matches('/');
    folder.rsplit('/').next().unwrap_or_default()
}

pub(super) fn is_tool_cache(folder: &str) -> bool {
    TOOL_CACHES.contains(&last_name(folder))
}

pub(super) fn is_cache(folder: &str) -> bool {
    let name = last_name(folder);
    is_tool_cache(name) || name.ends_with(".egg-info") || INSTALLED_FOLDERS.contains(&name)
}

/// Returns the outermost cache folder that contains a file, or else the file itself.
pub(super) fn collapse_to_cache(file: String) -> String {
    for (slash, _) in file.match_indices('/') {
        let folder = &file[..=slash];
        if is_cache(folder) {
            return folder.to_owned();
        }
    }
    file
}

/// Makes the line of an ignore file that matches this path.
fn ignore_pattern(path: &str) -> String {
    let mut pattern = String::from("/");
    for c in path.chars() {
        match c {
            '\\' | '*' | '?' | '[' | ' ' => pattern.extend(['\\', c]),
            // A pattern cannot contain a newline, so a wildcard stands for it.
            '\n' => pattern.push('?'),
            _ => pattern.push(c),
        }
    }
    pattern
}
