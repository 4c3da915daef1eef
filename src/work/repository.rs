//! Finds the repository that a command is run in, and says why a team could not work on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::git::Git;
use super::linked;
use super::own_git::config_text;
use crate::environment::{Environment, checkouts_of};
use crate::protocol::ChannelName;
use crate::protocol::team::{INCLUDES, Oid, TeamFile};
use crate::sandbox::survey::GitFacts;
use crate::store::Home;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

const OLDEST_GIT: [u32; 2] = [2, 39];
const MAX_COPIES: usize = 10_000;

/// This file in the repository's `.git` names the folder of its team's worktrees, so that the team is
/// found again after a move.
const TEAM_MARK: &str = "desk-team";

pub(super) fn facts(git: &Git) -> Result<GitFacts> {
    let git_dir: PathBuf = git
        .text(&["rev-parse", "--path-format=absolute", "--git-common-dir"])?
        .into();
    let mut objects = vec![git_dir.join("objects"), git_dir.join("lfs/objects")];
    let counts = git
        .clone()
        .setting("core.quotePath=false")
        .text(&["count-objects", "--verbose"])?;
    objects.extend(
        counts
            .lines()
            .filter_map(|line| line.strip_prefix("alternate: "))
            .map(PathBuf::from),
    );
    let is_identity =
        |(key, _): &(&str, &str)| ["user.name", "user.email", "init.defaultbranch"].contains(key);
    Ok(GitFacts {
        git_dir,
        objects,
        identity: config_text(git.config()?.filter(is_identity)),
    })
}

/// The team whose repository, or one of whose worktrees, `dir` is in.
pub fn team_at(home: &Home, dir: &Path) -> Result<Option<TeamRecord>> {
    let checkouts = checkouts_of(dir);
    let is_here = |team: &TeamRecord| {
        dir.starts_with(&team.root)
            || checkouts
                .last()
                .is_some_and(|main| checkouts_of(&team.repository).last() == Some(main))
    };
    Ok(home.teams()?.into_iter().find(is_here))
}

/// Notes in the repository which team is its own.
pub fn mark(git_dir: &Path, team: &TeamRecord) -> Result<()> {
    let path = git_dir.join(TEAM_MARK);
    let root = team.root.as_os_str().as_encoded_bytes();
    std::fs::write(&path, root).map_err(|cause| Error::io("write", &path, cause))
}

pub fn unmark(git_dir: &Path) -> Result<()> {
    super::worktree::remove_path(&git_dir.join(TEAM_MARK))
}

pub struct Repository {
    /// The top of its checkout.
    pub dir: PathBuf,
    pub env: BTreeMap<String, String>,
    git: Git,
}

impl Repository {
    pub fn at(home: &Home, dir: &Path) -> Result<Self> {
        let current = Environment::current(home);
        let git = Git::new(dir, Environment::from(&current.for_tools(home.path())));
        let version = git.text(&["version"])?;
        let numbers = version
            .split([' ', '.'])
            .filter_map(|it| it.parse::<u32>().ok());
        if numbers.lt(OLDEST_GIT) {
            return Err(Error::refused(format!(
                "desk needs git 2.39 or newer, and this is {version}"
            )));
        }
        let top = git
            .text(&["rev-parse", "--show-toplevel"])
            .map_err(|error| {
                if error.message.contains("not a git repository") {
                    Error::refused(format!("{} is in no git repository", dir.display()))
                        .hint("go to the project, or make it one: git init")
                } else {
                    error
                }
            })?;
        let dir = PathBuf::from(top);
        let env = current.for_tools(&dir);
        Ok(Self {
            git: Git::new(&dir, Environment::from(&env)),
            dir,
            env,
        })
    }

    pub fn facts(&self) -> Result<GitFacts> {
        facts(&self.git)
    }

    /// The team that this repository had before it was moved.
    pub fn former_team(&self, home: &Home) -> Result<Option<TeamRecord>> {
        let git_dir = self.facts()?.git_dir;
        let mark = std::fs::read(git_dir.join(TEAM_MARK)).unwrap_or_default();
        let is_it = |team: &TeamRecord| {
            let is_marked = team.root.as_os_str().as_encoded_bytes() == mark;
            // 0.2.0 left no mark.
            !team.repository.exists() && (is_marked || linked::is_linked_to(home, team, &git_dir))
        };
        Ok(home.teams()?.into_iter().find(is_it))
    }

    /// The user's newest commit that no task of this team has made.
    pub fn own_commit(&self, channel: &ChannelName) -> Result<Option<Oid>> {
        if self.git.resolve("HEAD")?.is_none() {
            return Ok(None);
        }
        let trailer = format!("--grep=^Task: {channel}/");
        let newest = [
            "rev-list",
            "--max-count=1",
            "--first-parent",
            "--invert-grep",
            &trailer,
            "HEAD",
            "--",
        ];
        Ok(self.git.text(&newest)?.parse().ok())
    }

    /// How many commits the user's branch has, if the target has nothing that it lacks.
    pub fn lead_over(&self, target: &Oid) -> Option<u32> {
        let counts = self
            .git
            .text(&[
                "rev-list",
                "--left-right",
                "--count",
                &format!("{target}...HEAD"),
            ])
            .ok()?;
        counts
            .strip_prefix("0\t")?
            .parse()
            .ok()
            .filter(|count| *count > 0)
    }

    /// The commit that the target is at, or is to be made at. Fails if a team could not work from there.
    pub fn start(&self, file: &TeamFile) -> Result<Oid> {
        let start = self
            .git
            .resolve(&file.target.full_name())?
            .or(self.git.resolve("HEAD")?);
        let start = start.ok_or_else(|| {
            Error::refused("this repository has no commit yet")
                .hint("make one: git add -A && git commit -m \"Start\"")
        })?;
        if self.git.resolve(&format!("{start}:.gitmodules"))?.is_some()
            && self
                .git
                .paths(&["ls-tree", "-r", "-z", start.as_str()])?
                .iter()
                .any(|entry| entry.starts_with("160000"))
        {
            return Err(Error::refused(
                "this repository has submodules, and desk cannot land work in them or check it",
            ));
        }
        let uses_lfs = self
            .git
            .ask(&[
                "grep",
                "-q",
                "filter=lfs",
                start.as_str(),
                "--",
                ":(glob)**/.gitattributes",
            ])?
            .0;
        if uses_lfs
            && (self
                .git
                .optional(&["config", "filter.lfs.clean"])?
                .is_none()
                || self.git.run(&["lfs", "version"]).is_err())
        {
            return Err(
                Error::refused("this repository uses Git LFS, which is not set up here")
                    .hint("install it, and run: git lfs install"),
            );
        }
        Ok(start)
    }

    /// Makes the target if it is missing. Returns whether it was.
    pub fn ensure_target(&self, file: &TeamFile, start: &Oid) -> Result<bool> {
        let name = file.target.full_name();
        let is_missing = self.git.resolve(&name)?.is_none();
        if is_missing {
            self.git
                .run(&["update-ref", "-m", "desk", &name, start.as_str(), ""])?;
        }
        Ok(is_missing)
    }

    /// The patterns of `.worktreeinclude`.
    pub fn includes(&self) -> Vec<String> {
        let text =
            String::from_utf8_lossy(&std::fs::read(self.dir.join(INCLUDES)).unwrap_or_default())
                .into_owned();
        let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
        lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(Into::into)
            .collect()
    }

    /// The untracked files that `copy` names, and the ignored ones that `.worktreeinclude` does.
    pub fn copies(&self, file: &TeamFile) -> Result<Vec<String>> {
        let others = |options: &[&str]| {
            self.git
                .paths(&[&["ls-files", "-z", "--others"], options].concat())
        };
        let mut copies = Vec::new();
        if !file.copy.is_empty() {
            copies = others(&Vec::from_iter(
                ["--"]
                    .into_iter()
                    .chain(file.copy.iter().map(|it| it.as_str())),
            ))?;
        }
        let patterns = Vec::from_iter(self.includes().iter().map(|it| format!("--exclude={it}")));
        if !patterns.is_empty() {
            let named = others(&Vec::from_iter(
                patterns.iter().map(String::as_str).chain(["--ignored"]),
            ))?;
            let unignored = others(&["--exclude-standard"])?;
            copies.extend(
                named
                    .into_iter()
                    .filter(|path| unignored.binary_search(path).is_err()),
            );
        }
        if copies.len() > MAX_COPIES {
            return Err(Error::refused(format!(
                "over {MAX_COPIES} files are to be copied to each worktree"
            ))
            .hint("have the set-up make them"));
        }
        Ok(copies)
    }

    /// Whether tracked files have changes that are in no commit.
    pub fn is_dirty(&self) -> bool {
        self.git
            .run(&["status", "--porcelain", "--untracked-files=no"])
            .is_ok_and(|it| !it.is_empty())
    }
}
