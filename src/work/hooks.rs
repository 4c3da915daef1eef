//! Runs the repository's `pre-commit` and `commit-msg` hooks on a candidate, in the check's sandbox.
//!
//! A hook sees what it would see in `git commit`: the change is staged on top of its parent. What a
//! hook changes in the files is thrown away, since the commit is to have only the task's change.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::paths::create_parent;
use super::shell::{self, Hosts, ShellOutcome, ShellRun, ShellStep};
use super::team_repo::TeamRepo;
use super::worktree::Worktree;
use crate::git::settings::config_text;
use crate::protocol::team::Oid;
use crate::sandbox::Purpose;
use crate::{Error, Result};

const PRE_COMMIT: &str = "pre-commit";
const COMMIT_MSG: &str = "commit-msg";
const MESSAGE_FILE: &str = "COMMIT_EDITMSG";

pub(super) struct RepositoryHooks {
    /// Where the user has the hooks.
    source: PathBuf,
    /// Where a worktree has them, from its top.
    folder: PathBuf,
    /// The settings that name the hooks, as the text of a git config file.
    config: String,
}

pub(super) enum HookVerdict {
    /// The hooks have accepted the commit, which is to have this message.
    Accepted(String),
    /// The run of `pre-commit` has not passed.
    RefusedChange(Box<ShellRun>),
    /// The run of `commit-msg` has not passed.
    RefusedMessage(Box<ShellRun>),
}

/// The repository's folder of hooks, if that is a path within its checkout.
pub(super) fn folder_in_checkout(repo: &TeamRepo) -> Result<Option<String>> {
    let settings = repo.git.settings()?;
    let folder = settings.get("core.hookspath").map(Path::new);
    let folder = folder.map(|folder| folder.strip_prefix(&repo.team.repository).unwrap_or(folder));
    let folder = folder.and_then(Path::to_str);
    let is_inside = |folder: &&str| {
        !folder.is_empty() && !folder.starts_with(['/', '~']) && !folder.contains("..")
    };
    Ok(folder.filter(is_inside).map(String::from))
}

impl RepositoryHooks {
    /// Returns `None` if no hook is to be run.
    pub fn find(worktree: &Worktree<'_>) -> Result<Option<Self>> {
        let repo = worktree.repo;
        if !repo.team.file.hooks {
            return Ok(None);
        }
        let settings = repo.git.settings()?;
        let source = match settings.get("core.hookspath") {
            None => repo.sandbox()?.git_dir.join("hooks"),
            Some(path) => match path.strip_prefix("~/") {
                Some(path) => repo.git.env.user_home().unwrap_or_default().join(path),
                None => repo.team.repository.join(path),
            },
        };
        let own_folder = folder_in_checkout(repo)?;
        let is_in_checkout = own_folder.is_some();
        let folder = own_folder.unwrap_or(".git/hooks".into());

        // A folder in the checkout may be filled only by the set-up, as Husky's is.
        let has_file = [PRE_COMMIT, COMMIT_MSG]
            .iter()
            .any(|name| source.join(name).is_file());
        if !has_file && !is_in_checkout && settings.hooks().next().is_none() {
            return Ok(None);
        }
        let named = settings
            .entries()
            .filter(|(key, _)| key.starts_with("hook."));
        let config = config_text(named.chain([("core.hooksPath", folder.as_str())]));
        Ok(Some(Self {
            source,
            folder: folder.into(),
            config,
        }))
    }

    /// Runs both hooks on a commit, in a worktree that has its files.
    pub fn run(
        &self,
        worktree: &Worktree<'_>,
        commit: &Oid,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<HookVerdict> {
        self.stage(worktree, commit)?;
        let run = run_hook(worktree, PRE_COMMIT, Hosts::Known, is_wanted)?;
        if run.ending != ShellOutcome::Passed {
            return Ok(HookVerdict::RefusedChange(Box::new(run)));
        }
        let hook = format!("{COMMIT_MSG} -- .git/{MESSAGE_FILE}");
        let run = run_hook(worktree, &hook, Hosts::Known, is_wanted)?;
        if run.ending != ShellOutcome::Passed {
            return Ok(HookVerdict::RefusedMessage(Box::new(run)));
        }
        let message = worktree.local_git_file(MESSAGE_FILE).unwrap_or_default();
        Ok(HookVerdict::Accepted(
            String::from_utf8_lossy(&message).into(),
        ))
    }

    /// Stages a commit's change on its parent, in a worktree that has its files.
    fn stage(&self, worktree: &Worktree<'_>, commit: &Oid) -> Result<()> {
        let details = worktree.repository.objects()?.commit(commit)?;
        let parent = details.parents.first().unwrap_or(commit);
        worktree.replace_local_git(parent, None, &worktree.files.index_path())?;
        self.install(worktree, &details.message)
    }

    /// Whether `pre-commit` refuses the files of `commit`, whatever the change. A hook that looks
    /// only at the change passes either with nothing staged, or with the commit's own change.
    pub fn refuses_any_change_to(
        &self,
        worktree: &mut Worktree<'_>,
        commit: &Oid,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<bool> {
        if worktree
            .make_fresh(commit, Hosts::Known, is_wanted)?
            .is_some()
        {
            return Ok(false);
        }
        self.install(worktree, "")?;
        let unstaged = run_hook(worktree, PRE_COMMIT, Hosts::Known, is_wanted)?;
        if unstaged.ending == ShellOutcome::Passed {
            return Ok(false);
        }
        self.stage(worktree, commit)?;
        let staged = run_hook(worktree, PRE_COMMIT, Hosts::Known, is_wanted)?;
        Ok(staged.ending != ShellOutcome::Passed)
    }

    /// Runs `pre-commit` with nothing staged and an open network, since a hook may fetch its tools.
    /// The worktree must have a new local git.
    pub fn learn_hosts(&self, worktree: &Worktree<'_>, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        self.install(worktree, "")?;
        run_hook(worktree, PRE_COMMIT, Hosts::Learn, is_wanted)?;
        Ok(())
    }

    /// Gives a new local git the hooks, and a commit's message.
    fn install(&self, worktree: &Worktree<'_>, message: &str) -> Result<()> {
        let git_dir = worktree.dir.join(".git");
        let failed = |cause| Error::io("put the hooks in", &git_dir, cause);
        fs::write(git_dir.join(MESSAGE_FILE), message).map_err(failed)?;
        let mut config = fs::File::options()
            .append(true)
            .open(git_dir.join("config"))
            .map_err(failed)?;
        config.write_all(self.config.as_bytes()).map_err(failed)?;
        self.copy_missing_files(worktree).map_err(failed)
    }

    /// Hooks that neither the commit nor the set-up provides are copied from the user's own.
    fn copy_missing_files(&self, worktree: &Worktree<'_>) -> io::Result<()> {
        let Ok(entries) = self.source.read_dir() else {
            return Ok(());
        };
        for entry in entries {
            let from = entry?.path();
            let to = worktree
                .dir
                .join(&self.folder)
                .join(from.file_name().unwrap_or_default());
            if from.is_file() && to.symlink_metadata().is_err() && worktree.is_safe_path(&to) {
                create_parent(&to)?;
                fs::copy(&from, &to)?;
            }
        }
        Ok(())
    }
}

fn run_hook(
    worktree: &Worktree<'_>,
    hook: &str,
    hosts: Hosts,
    is_wanted: &dyn Fn() -> bool,
) -> Result<ShellRun> {
    let step = ShellStep {
        script: &format!("git hook run --ignore-missing {hook}").parse()?,
        purpose: Purpose::Check,
        hosts,
    };
    shell::run(worktree, step, is_wanted)
}
