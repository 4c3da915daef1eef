//! What a worktree has beside the repository's files: copies, what the set-up makes, and its end.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::worktree::{Worktree, remove_path};
use crate::protocol::team::Oid;
use crate::protocol::text;
use crate::sandbox::{Purpose, private_folder};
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

fn is_cache(path: &str) -> bool {
    let name = path
        .trim_end_matches('/')
        .rsplit('/')
        .next()
        .unwrap_or_default();
    name.ends_with(".egg-info") || CACHES.split_whitespace().any(|it| it == name)
}

/// 0 for a folder, or a file that is missing.
fn hash(path: &Path) -> u64 {
    path.is_file()
        .then(|| fs::read(path).ok())
        .flatten()
        .map_or(0, |bytes| xxhash_rust::xxh3::xxh3_64(&bytes))
}

impl Worktree<'_> {
    /// Has git ignore the copies and the litter, beside what the user ignores everywhere.
    pub(super) fn save_excludes(&self) -> Result<()> {
        let named = self
            .repository
            .optional(&["config", "--path", "core.excludesFile"])?;
        let usual = || {
            self.repository
                .env
                .path_or("XDG_CONFIG_HOME", ".config")
                .join("git/ignore")
        };
        let mut lines = fs::read(named.map_or_else(usual, PathBuf::from)).unwrap_or_default();
        for path in self
            .site
            .team
            .copies
            .iter()
            .chain(self.record.litter.keys())
        {
            let escape = |c: char| {
                [
                    "\\*?[ ".contains(c).then_some('\\'),
                    Some(if c == '\n' { '?' } else { c }),
                ]
            };
            lines.extend(
                format!(
                    "\n/{}",
                    String::from_iter(path.chars().flat_map(escape).flatten())
                )
                .bytes(),
            );
        }
        self.files.save_excludes(&lines)?;
        self.update_own_exclusions()
    }

    /// Litter that has been edited is someone's work. The set-up makes it anew for the next task.
    pub(super) fn review_litter(&mut self) -> Result<()> {
        let count = self.record.litter.len();
        let dir = &self.dir;
        self.record
            .litter
            .retain(|path, made| [0, *made].contains(&hash(&dir.join(path))));
        if self.record.litter.len() == count {
            return Ok(());
        }
        self.record.set_up = Some(0);
        self.save_excludes().and_then(|()| self.save())
    }

    /// A copy that a member has edited stays as it is.
    pub(super) fn copy_ignored(&mut self) -> Result<()> {
        let team = &self.site.team;
        if !team.copies.is_empty() {
            self.save_excludes()?;
        }
        for path in team
            .copies
            .iter()
            .filter(|path| team.repository.join(path).is_file())
        {
            let to = self.dir.join(path);
            let is_edited = !self.is_scratch()
                && to.exists()
                && self.record.copied.get(path) != Some(&hash(&to));
            if is_edited || !self.is_inside(&to) {
                continue;
            }
            self.record
                .copied
                .insert(path.clone(), hash(&team.repository.join(path)));
            remove_path(&to)?;
            let folder = to.parent().map_or(Ok(()), fs::create_dir_all);
            folder
                .and_then(|()| fs::copy(team.repository.join(path), &to))
                .map_err(|cause| Error::io("write", &to, cause))?;
        }
        self.save()
    }

    /// Its untracked files, or with `--ignored` its ignored ones. A cache stands for all that is in it.
    fn untracked(&self, options: &[&str]) -> Result<BTreeSet<String>> {
        let files = self.git()?.paths(
            &[
                &["ls-files", "-z", "--others", "--exclude-standard"],
                options,
            ]
            .concat(),
        )?;
        let shortened = |file: String| {
            let mut folders = file.match_indices('/').map(|(at, _)| &file[..=at]);
            folders
                .find(|folder| is_cache(folder))
                .map(String::from)
                .unwrap_or(file)
        };
        Ok(files.into_iter().map(shortened).collect())
    }

    /// Runs the set-up, unless it has run on the lock files of `tree`. Returns a run that has not passed.
    pub fn set_up(
        &mut self,
        tree: &Oid,
        hosts: Hosts,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<ShellRun>> {
        let Some(script) = &self.site.team.file.setup else {
            return Ok(None);
        };
        let mut entries = self
            .repository
            .paths(&["ls-tree", "-r", "-z", tree.as_str()])?;
        entries.retain(|entry| is_lock_file(entry));
        let digest = Some(text::digest(
            format!("{script}\0{}", entries.join("\0")).as_bytes(),
        ));
        if self.record.set_up == digest {
            return Ok(None);
        }
        self.record.set_up = None;
        self.save()?;
        let before = self.untracked(&[])?;
        let run = shell::run(
            self,
            ShellStep {
                script,
                purpose: Purpose::SetUp,
                hosts,
            },
            is_wanted,
        )?;
        let made = self
            .untracked(&[])?
            .into_iter()
            .filter(|path| !before.contains(path));
        let made = Vec::from_iter(made.map(|path| (path.clone(), hash(&self.dir.join(path)))));
        self.record.litter.extend(made);
        let dir = &self.dir;
        self.record
            .litter
            .iter_mut()
            .for_each(|(path, made)| *made = hash(&dir.join(path)));
        self.save_excludes()?;
        self.record.set_up = digest.filter(|_| run.ending == ShellOutcome::Passed);
        self.save()?;
        Ok(Some(run).filter(|run| run.ending != ShellOutcome::Passed))
    }

    /// For a worktree that no task has been given.
    pub fn set_up_as_it_is(&mut self) -> Result<Option<ShellRun>> {
        if !self.site.team.copies.is_empty() {
            self.copy_ignored()?;
        }
        self.set_up(&self.base()?, Hosts::Known, &|| true)
    }

    fn forget(self) -> Result<()> {
        let private = private_folder(&self.site.team, &self.name);
        remove_path(&private)?;
        // It stays while another worktree has a folder in it.
        let _ = private.parent().map(fs::remove_dir);
        self.files.forget()
    }

    /// Removes it, once its work has been kept. Returns where its ignored files are, if it had any.
    pub fn remove(mut self) -> Result<Option<PathBuf>> {
        if self.is_scratch() {
            remove_path(&self.dir)?;
            return self.forget().map(|()| None);
        }
        self.snapshot()?;
        self.keep_side_commits()?;
        let is_spare = |path: &String| {
            let is_copy = self.record.copied.get(path) == Some(&hash(&self.dir.join(path)));
            is_copy
                || self.record.litter.contains_key(path)
                || (path.ends_with('/') && is_cache(path))
        };
        let spare = Vec::from_iter(self.untracked(&["--ignored"])?.into_iter().filter(is_spare));
        self.switch_files(
            &self
                .repository
                .text(&["hash-object", "-t", "tree", "/dev/null"])?
                .parse()?,
        )?;
        for path in spare
            .iter()
            .map(|path| self.dir.join(path.trim_end_matches('/')))
            .filter(|it| self.is_inside(it))
        {
            remove_path(&path)?;
            path.ancestors()
                .skip(1)
                .take_while(|folder| fs::remove_dir(folder).is_ok())
                .for_each(drop);
        }
        remove_path(&self.dir.join(".git"))?;
        let aside = self.set_aside()?;
        self.forget().map(|()| aside)
    }
}
