//! Finds the repository that a command is run in, and says why a team could not work on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::paths::remove_path;
use super::submodules;
use crate::environment::{Environment, checkout_of, common_git_dir_of};
use crate::git::Git;
use crate::git::settings::config_text;
use crate::landing::message::MERGE_KEY;
use crate::protocol::ChannelName;
use crate::protocol::team::{BaseSetting, Branch, Oid, TeamFile};
use crate::sandbox::survey::GitFacts;
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

const OLDEST_GIT: [u32; 2] = [2, 39];

/// This file in the repository's `.git` names the folder of its team's worktrees, so that the team
/// is found again after a move.
const TEAM_MARK: &str = "desk-team";

/// The first entry in the reflog of a target that desk has made.
pub(super) const CREATION_MESSAGE: &str = "desk: created";

/// The settings that say who commits, and what a new repository's first branch is called.
const IDENTITY_SETTINGS: [&str; 3] = ["user.name", "user.email", "init.defaultbranch"];

/// Collects what a sandbox must know about the repository.
pub(super) fn facts(git: &Git) -> Result<GitFacts> {
    let git_dir = git.dirs()?.common.clone();
    let mut objects = object_folders(git)?;
    if let Some(head) = git.resolve("HEAD")? {
        for submodule in submodules::list(git, &head)? {
            if let Some(source) = &submodule.source {
                objects.extend(object_folders(source)?);
            }
        }
    }

    let settings = git.settings()?;
    let identity = settings
        .entries()
        .filter(|(key, _)| IDENTITY_SETTINGS.contains(key));
    Ok(GitFacts {
        git_dir,
        objects,
        identity: config_text(identity),
    })
}

fn object_folders(git: &Git) -> Result<Vec<PathBuf>> {
    let git_dir = &git.dirs()?.common;
    let mut folders = vec![git_dir.join("objects"), git_dir.join("lfs/objects")];
    let unquoted = git.clone().with_config("core.quotePath=false");
    for line in unquoted.text(&["count-objects", "--verbose"])?.lines() {
        if let Some(alternate) = line.strip_prefix("alternate: ") {
            folders.push(alternate.into());
        }
    }
    Ok(folders)
}

/// Finds the team whose repository, or one of whose worktrees, contains `dir`.
pub fn team_at(home: &Home, dir: &Path) -> Result<Option<TeamRecord>> {
    let git_dir = checkout_of(dir).and_then(common_git_dir_of);
    for team in home.teams()? {
        let is_in_repository = git_dir.is_some() && common_git_dir_of(&team.repository) == git_dir;
        if is_in_repository || dir.starts_with(&team.root) {
            return Ok(Some(team));
        }
    }
    Ok(None)
}

/// Records in the repository which team works on it.
pub fn mark(git_dir: &Path, team: &TeamRecord) -> Result<()> {
    let path = git_dir.join(TEAM_MARK);
    let root = team.root.as_os_str().as_encoded_bytes();
    fs::write(&path, root).map_err(|cause| Error::io("write", &path, cause))
}

pub fn unmark(git_dir: &Path) -> Result<()> {
    remove_path(&git_dir.join(TEAM_MARK))
}

/// The current place of a linked worktree's git folder. desk 0.2.0 recorded its full path, and the
/// repository may have moved since.
pub(super) fn linked_git_dir(git_dir: &Path, recorded: &Path) -> PathBuf {
    let name = recorded.file_name().unwrap_or_default();
    git_dir.join("worktrees").join(name)
}

/// Whether desk 0.2.0 linked one of this team's worktrees to the repository at `git_dir`.
fn has_linked_worktree(home: &Home, team: &TeamRecord, git_dir: &Path) -> bool {
    for name in home.worktree_names(&team.channel).unwrap_or_default() {
        if let Ok(Some(record)) = home.worktree(&team.channel, &name)
            && let Some(recorded) = &record.linked_dir
            && let Ok(link) = fs::read_to_string(linked_git_dir(git_dir, recorded).join("gitdir"))
            && Path::new(&link).starts_with(&team.root)
        {
            return true;
        }
    }
    false
}

fn require_recent_git(git: &Git) -> Result<()> {
    let version = git.version()?;
    let numbers = version
        .split([' ', '.'])
        .filter_map(|word| word.parse::<u32>().ok());
    if numbers.lt(OLDEST_GIT) {
        return Err(Error::refused(format!(
            "desk needs git 2.39 or newer, and this is {version}"
        )));
    }
    Ok(())
}

/// The user's own checkout.
pub struct Repository {
    /// The top of the checkout.
    pub dir: PathBuf,
    /// The environment that git and the project's tools get there.
    pub env: BTreeMap<String, String>,
    pub(super) git: Git,
}

impl Repository {
    /// Opens the repository that contains `dir`.
    pub fn at(home: &Home, dir: &Path) -> Result<Self> {
        let current = Environment::current(home);
        let git = Git::new(dir, Environment::from(&current.for_tools(home.path())));
        require_recent_git(&git)?;

        let top = match git.text(&["rev-parse", "--show-toplevel"]) {
            Ok(top) => PathBuf::from(top),
            // These are git's own words, which `LC_ALL=C` keeps in English.
            Err(error) if error.message.contains("not a git repository") => {
                return Err(
                    Error::refused(format!("{} is in no git repository", dir.display()))
                        .hint("go to the project, or make it one: git init"),
                );
            }
            Err(error) if error.message.contains("must be run in a work tree") => {
                return Err(Error::refused(format!("{} has no checkout", dir.display()))
                    .hint("go to one of its worktrees, or make one: git worktree add"));
            }
            Err(error) => return Err(error),
        };
        let env = current.for_tools(&top);
        let mut with_keys = Environment::from(&env);
        with_keys.extend(&Environment::from(&current.for_keys()));
        Ok(Self {
            git: Git::new(&top, with_keys),
            dir: top,
            env,
        })
    }

    pub fn facts(&self) -> Result<GitFacts> {
        facts(&self.git)
    }

    /// The team that this repository had before it was moved.
    pub fn former_team(&self, home: &Home) -> Result<Option<TeamRecord>> {
        let git_dir = self.facts()?.git_dir;
        let mark = fs::read(git_dir.join(TEAM_MARK)).unwrap_or_default();
        for team in home.teams()? {
            if team.repository.exists() {
                continue;
            }
            let is_marked = team.root.as_os_str().as_encoded_bytes() == mark;
            // desk 0.2.0 left no mark.
            if is_marked || has_linked_worktree(home, &team, &git_dir) {
                return Ok(Some(team));
            }
        }
        Ok(None)
    }

    /// The newest commit on the user's branch that this team has not made.
    pub fn own_commit(&self, channel: &ChannelName) -> Result<Option<Oid>> {
        if self.git.resolve("HEAD")?.is_none() {
            return Ok(None);
        }
        let task_trailer = format!("--grep=^Task: {channel}/");
        let merge_trailer = format!("--grep=^{MERGE_KEY}: {channel}$");
        let newest = self.git.text(&[
            "rev-list",
            "--max-count=1",
            "--first-parent",
            "--invert-grep",
            &task_trailer,
            &merge_trailer,
            "HEAD",
            "--",
        ])?;
        Ok(newest.parse().ok())
    }

    /// The branch that is checked out, unless it has a name that desk does not accept.
    pub fn current_branch(&self) -> Result<Option<Branch>> {
        Ok(self.git.text(&["branch", "--show-current"])?.parse().ok())
    }

    /// How many commits of the checkout's `HEAD` the target lacks.
    pub fn commits_missing_from(&self, target: &Oid) -> Result<usize> {
        let Some(head) = self.git.resolve("HEAD")? else {
            return Ok(0);
        };
        Ok(self
            .git
            .commits_between(target, &head, &["--no-merges"])?
            .len())
    }

    /// The commit that the target is at, or is to be made at. Fails if a team could not work from
    /// there.
    pub fn start(&self, file: &TeamFile) -> Result<Oid> {
        let target = self.git.resolve(&file.target.full_name())?;
        let mut users = self.git.resolve("HEAD")?;
        if let Some(BaseSetting::Branch(base)) = &file.base {
            users = self.git.resolve(&base.full_name())?;
            if users.is_none() {
                return Err(Error::refused(format!(
                    "the base of desk.toml, {base}, is no branch here"
                ))
                .hint("name a local branch; desk follows its upstream too"));
            }
        }
        let Some(start) = target.or(users) else {
            return Err(Error::refused("this repository has no commit yet")
                .hint("make one: git add -A && git commit -m \"Start\""));
        };

        if self.uses_lfs(&start)? && !self.is_lfs_installed()? {
            return Err(
                Error::refused("this repository uses Git LFS, which is not set up here")
                    .hint("install it, and run: git lfs install"),
            );
        }
        Ok(start)
    }

    /// The submodules of a commit that the user has not checked out, and that worktrees lack too.
    pub fn empty_submodules(&self, commit: &Oid) -> Result<Vec<String>> {
        let mut all = submodules::list(&self.git, commit)?;
        all.retain(|submodule| submodule.source.is_none());
        Ok(all.into_iter().map(|submodule| submodule.path).collect())
    }

    fn uses_lfs(&self, commit: &Oid) -> Result<bool> {
        let attributes = ":(glob)**/.gitattributes";
        let search = [
            "grep",
            "-q",
            "filter=lfs",
            commit.as_str(),
            "--",
            attributes,
        ];
        Ok(self.git.ask(&search)?.is_yes)
    }

    fn is_lfs_installed(&self) -> Result<bool> {
        let filter = self.git.optional(&["config", "filter.lfs.clean"])?;
        Ok(filter.is_some() && self.git.run(&["lfs", "version"]).is_ok())
    }

    /// Creates the target branch at `start` if it is missing. Returns true if it was missing.
    pub fn ensure_target(&self, file: &TeamFile, start: &Oid) -> Result<bool> {
        let name = file.target.full_name();
        if self.git.resolve(&name)?.is_some() {
            return Ok(false);
        }
        // The empty old value makes git fail if the branch has been created meanwhile.
        self.git.run(&[
            "update-ref",
            "-m",
            CREATION_MESSAGE,
            &name,
            start.as_str(),
            "",
        ])?;
        Ok(true)
    }

    /// Whether tracked files have changes that are in no commit.
    pub fn is_dirty(&self) -> bool {
        let status = self
            .git
            .run(&["status", "--porcelain", "--untracked-files=no"]);
        status.is_ok_and(|changes| !changes.is_empty())
    }
}
