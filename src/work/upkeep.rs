//! What a worktree has beside the repository's files: copies, what the set-up makes, and its end.

use std::fs;
use std::path::PathBuf;

use super::shell::{self, Ending, Run};
use super::worktree::{Worktree, remove_path};
use crate::protocol::team::Oid;
use crate::protocol::text;
use crate::{Error, Result};

/// When one of these changes, the set-up runs again. So it does for any `*.lock` or `requirements*.txt`.
const LOCK_FILES: &str = "package.json package-lock.json npm-shrinkwrap.json pnpm-lock.yaml bun.lockb \
    pyproject.toml setup.py setup.cfg go.sum gradle.lockfile packages.lock.json";

/// Ignored folders that hold nothing but what a tool can make again.
const CACHES: &str =
    "node_modules target .venv __pycache__ .pytest_cache .mypy_cache .ruff_cache .tox";

fn is_lock_file(path: &str) -> bool {
    let name = path.rsplit(['/', '\t']).next().unwrap_or(path);
    name.ends_with(".lock")
        || (name.starts_with("requirements") && name.ends_with(".txt"))
        || LOCK_FILES.split_whitespace().any(|it| it == name)
}

impl Worktree<'_> {
    /// Copies and litter must never land, whatever a task does to `.gitignore`.
    pub(super) fn save_excludes(&self) -> Result<()> {
        let named = self.repository.optional(&["config", "--path", "core.excludesFile"])?;
        let usual = || self.repository.env.path_or("XDG_CONFIG_HOME", ".config").join("git/ignore");
        let mut lines = fs::read(named.map_or_else(usual, PathBuf::from)).unwrap_or_default();
        for path in self.site.team.copies.iter().chain(&self.record.litter) {
            let escape = |c: char| {
                ["\\*?[ ".contains(c).then_some('\\'), Some(if c == '\n' { '?' } else { c })]
            };
            lines.extend(
                format!("\n/{}", String::from_iter(path.chars().flat_map(escape).flatten()))
                    .bytes(),
            );
        }
        self.files.save_excludes(&lines)
    }

    pub(super) fn copy_ignored(&self) -> Result<()> {
        let team = &self.site.team;
        if !team.copies.is_empty() {
            self.save_excludes()?;
        }
        for path in team.copies.iter().filter(|path| team.repository.join(path).is_file()) {
            let to = self.dir.join(path);
            // An agent may have put a link in the way, to have the copy land elsewhere.
            if to.ancestors().skip(1).take_while(|it| *it != self.dir).any(|it| it.is_symlink()) {
                continue;
            }
            remove_path(&to)?;
            let folder = to.parent().map_or(Ok(()), fs::create_dir_all);
            folder
                .and_then(|()| fs::copy(team.repository.join(path), &to))
                .map_err(|cause| Error::io("write", &to, cause))?;
        }
        Ok(())
    }

    fn untracked(&self, options: &[&str]) -> Result<Vec<String>> {
        let start = [
            "ls-files",
            "-z",
            "--others",
            "--exclude-standard",
            "--directory",
            "--no-empty-directory",
        ];
        self.git().paths(&[&start, options].concat())
    }

    /// Runs the set-up, unless it has run on the lock files of `tree`. Returns a run that has not passed.
    pub fn set_up(&mut self, tree: &Oid, is_wanted: &dyn Fn() -> bool) -> Result<Option<Run>> {
        let Some(script) = &self.site.team.file.setup else { return Ok(None) };
        let mut entries = self.repository.paths(&["ls-tree", "-r", "-z", tree.as_str()])?;
        entries.retain(|entry| is_lock_file(entry));
        let digest = Some(text::digest(format!("{script}\0{}", entries.join("\0")).as_bytes()));
        if self.record.set_up == digest {
            return Ok(None);
        }
        self.record.set_up = None;
        self.save()?;
        let (before, run) = (self.untracked(&[])?, shell::run(self, script, is_wanted)?);
        let made = self.untracked(&[])?.into_iter().filter(|path| !before.contains(path));
        self.record.litter.extend(made);
        self.save_excludes()?;
        self.record.set_up = digest.filter(|_| run.ending == Ending::Passed);
        self.save()?;
        Ok(Some(run).filter(|run| run.ending != Ending::Passed))
    }

    /// For a worktree that no task has been given. It was made at `start`, unless it has moved since.
    pub fn set_up_as_it_is(&mut self, start: &Oid) -> Result<Option<Run>> {
        let head = self.git().resolve("HEAD")?;
        self.copy_ignored()?;
        self.set_up(head.as_ref().unwrap_or(start), &|| true)
    }

    /// Removes it, once its work has been kept. Returns where its ignored files are, if it had any.
    pub fn remove(mut self) -> Result<Option<PathBuf>> {
        let (team, (_, head)) = (&self.site.team, self.capture()?);
        let nothing = self.repository.text(&["hash-object", "-t", "tree", "/dev/null"])?.parse()?;
        let is_spare = |path: &String| {
            let name = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            self.name == super::CHECK
                || self.record.litter.contains(path)
                || CACHES.split_whitespace().any(|it| it == name)
        };
        let ignored = self.untracked(&["--ignored"])?;
        let spare = Vec::from_iter(ignored.iter().filter(|path| is_spare(path)).cloned());
        self.leave_branch(&head)?;
        self.empty(&nothing)?;
        let is_copy = |path: &&String| {
            fs::read(self.dir.join(path)).ok() == fs::read(team.repository.join(path)).ok()
        };
        for path in
            spare.iter().chain(team.copies.iter().filter(is_copy)).map(|path| self.dir.join(path))
        {
            // Nothing is removed through a link.
            if path
                .parent()
                .is_some_and(|folder| folder.canonicalize().is_ok_and(|real| real == folder))
            {
                remove_path(&path)?;
                path.ancestors()
                    .skip(1)
                    .take_while(|folder| fs::remove_dir(folder).is_ok())
                    .for_each(drop);
            }
        }
        // `git worktree remove` would delete the ignored files too.
        remove_path(&self.dir.join(".git"))?;
        remove_path(self.git_dir())?;
        let aside = self.set_aside()?;
        self.files.forget().map(|()| aside)
    }
}
