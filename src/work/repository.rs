//! Finds the repository that a command is run in, and says why a team could not work on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::paths::remove_path;
use crate::environment::{Environment, checkouts_of};
use crate::git::Git;
use crate::git::settings::config_text;
use crate::protocol::ChannelName;
use crate::protocol::team::{INCLUDES, Oid, TeamFile};
use crate::sandbox::survey::GitFacts;
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

const OLDEST_GIT: [u32; 2] = [2, 39];
const MAX_COPIES: usize = 10_000;

/// The mode of a submodule's entry in a tree.
const SUBMODULE_MODE: &str = "160000";

/// This file in the repository's `.git` names the folder of its team's worktrees, so that the team
/// is found again after a move.
const TEAM_MARK: &str = "desk-team";

/// The settings that say who commits, and what a new repository's first branch is called.
const IDENTITY_SETTINGS: [&str; 3] = ["user.name", "user.email", "init.defaultbranch"];

/// Collects what a sandbox must know about the repository.
pub(super) fn facts(git: &Git) -> Result<GitFacts> {
    let git_dir = git.text(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?;
    let git_dir = PathBuf::from(git_dir);

    let mut objects = vec![git_dir.join("objects"), git_dir.join("lfs/objects")];
    let unquoted = git.clone().with_config("core.quotePath=false");
    for line in unquoted.text(&["count-objects", "--verbose"])?.lines() {
        if let Some(alternate) = line.strip_prefix("alternate: ") {
            objects.push(alternate.into());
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

/// Finds the team whose repository, or one of whose worktrees, contains `dir`.
pub fn team_at(home: &Home, dir: &Path) -> Result<Option<TeamRecord>> {
    // The last of these is the repository's main checkout, which its linked worktrees share.
    let main_checkout = checkouts_of(dir).pop();
    for team in home.teams()? {
        if dir.starts_with(&team.root) {
            return Ok(Some(team));
        }
        if main_checkout.is_some() && checkouts_of(&team.repository).pop() == main_checkout {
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
    let version = git.text(&["version"])?;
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
    git: Git,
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
            Err(error) => return Err(error),
        };
        let env = current.for_tools(&top);
        Ok(Self {
            git: Git::new(&top, Environment::from(&env)),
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

    /// The newest commit on the user's branch that no task of this team has made.
    pub fn own_commit(&self, channel: &ChannelName) -> Result<Option<Oid>> {
        if self.git.resolve("HEAD")?.is_none() {
            return Ok(None);
        }
        let trailer = format!("--grep=^Task: {channel}/");
        let newest = self.git.text(&[
            "rev-list",
            "--max-count=1",
            "--first-parent",
            "--invert-grep",
            &trailer,
            "HEAD",
            "--",
        ])?;
        Ok(newest.parse().ok())
    }

    /// How many commits the user's branch is ahead of `target`. Returns `None` if it is not ahead,
    /// or if it is also behind.
    pub fn commits_ahead_of(&self, target: &Oid) -> Option<u32> {
        let range = format!("{target}...HEAD");
        let counts = self
            .git
            .text(&["rev-list", "--left-right", "--count", &range])
            .ok()?;
        let (behind, ahead) = counts.split_once('\t')?;
        let ahead = ahead.parse().ok()?;
        (behind == "0" && ahead > 0).then_some(ahead)
    }

    /// The commit that the target is at, or is to be made at. Fails if a team could not work from
    /// there.
    pub fn start(&self, file: &TeamFile) -> Result<Oid> {
        let target = self.git.resolve(&file.target.full_name())?;
        let head = self.git.resolve("HEAD")?;
        let Some(start) = target.or(head) else {
            return Err(Error::refused("this repository has no commit yet")
                .hint("make one: git add -A && git commit -m \"Start\""));
        };

        if self.has_submodules(&start)? {
            return Err(Error::refused(
                "this repository has submodules, and desk cannot land work in them or check it",
            ));
        }
        if self.uses_lfs(&start)? && !self.is_lfs_installed()? {
            return Err(
                Error::refused("this repository uses Git LFS, which is not set up here")
                    .hint("install it, and run: git lfs install"),
            );
        }
        Ok(start)
    }

    fn has_submodules(&self, commit: &Oid) -> Result<bool> {
        if self
            .git
            .resolve(&format!("{commit}:.gitmodules"))?
            .is_none()
        {
            return Ok(false);
        }
        let entries = self.git.fields(&["ls-tree", "-r", "-z", commit.as_str()])?;
        Ok(entries
            .iter()
            .any(|entry| entry.starts_with(SUBMODULE_MODE)))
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
        self.git
            .run(&["update-ref", "-m", "desk", &name, start.as_str(), ""])?;
        Ok(true)
    }

    /// The patterns of `.worktreeinclude`.
    pub fn includes(&self) -> Vec<String> {
        let bytes = fs::read(self.dir.join(INCLUDES)).unwrap_or_default();
        String::from_utf8_lossy(&bytes)
            .trim_start_matches('\u{feff}')
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect()
    }

    /// Lists the private files that each worktree gets a copy of: the untracked files that `copy`
    /// names, and the ignored files that `.worktreeinclude` names.
    pub fn copies(&self, file: &TeamFile) -> Result<Vec<String>> {
        let mut copies = Vec::new();
        if !file.copy.is_empty() {
            let mut options = vec!["--"];
            options.extend(file.copy.iter().map(|pattern| pattern.as_str()));
            copies = self.untracked(&options)?;
        }
        copies.extend(self.included_files()?);

        if copies.len() > MAX_COPIES {
            return Err(Error::refused(format!(
                "over {MAX_COPIES} files are to be copied to each worktree"
            ))
            .hint("have the set-up make them"));
        }
        Ok(copies)
    }

    /// The ignored files that `.worktreeinclude` names.
    fn included_files(&self) -> Result<Vec<String>> {
        let patterns = self.includes();
        if patterns.is_empty() {
            return Ok(Vec::new());
        }

        // Git lists the files that match these patterns if it is told to ignore just those.
        let excludes: Vec<String> = patterns
            .iter()
            .map(|pattern| format!("--exclude={pattern}"))
            .collect();
        let mut options: Vec<&str> = excludes.iter().map(String::as_str).collect();
        options.push("--ignored");
        let mut files = self.untracked(&options)?;

        let not_ignored = self.untracked(&["--exclude-standard"])?;
        files.retain(|path| not_ignored.binary_search(path).is_err());
        Ok(files)
    }

    fn untracked(&self, options: &[&str]) -> Result<Vec<String>> {
        self.git
            .fields(&[&["ls-files", "-z", "--others"], options].concat())
    }

    /// Whether tracked files have changes that are in no commit.
    pub fn is_dirty(&self) -> bool {
        let status = self
            .git
            .run(&["status", "--porcelain", "--untracked-files=no"]);
        status.is_ok_and(|changes| !changes.is_empty())
    }
}
