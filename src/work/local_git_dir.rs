//! Reads a worktree's `.git` as agents have left it, without running git or following a link.

use std::collections::BTreeSet;
use std::path::Path;

use super::paths::read_inside;
use crate::Result;
use crate::protocol::team::Oid;
use crate::store::Dir;

const MAX_LINK_BYTES: u64 = 4096;
const MAX_FILE_BYTES: u64 = 512 * 1024 * 1024;

/// Limits on the branches and stashes that desk rescues from a local git.
const MAX_RESCUED_COMMITS: usize = 100;
const MAX_REF_DEPTH: usize = 8;

/// Whatever cannot be read in it counts as missing.
pub(super) struct LocalGitDir(Dir);

impl LocalGitDir {
    pub fn open(worktree: &Path) -> Option<Self> {
        let worktree = Dir::at(worktree).ok()??;
        let git_dir = worktree.dir(".git").ok()??;
        Some(Self(git_dir))
    }

    /// The git folder of a submodule. `git submodule update` puts that in the worktree's own, and
    /// leaves a file that names it.
    pub fn of_submodule(worktree: &Path, path: &str) -> Option<Self> {
        if let Some(own) = Self::open(&worktree.join(path)) {
            return Some(own);
        }
        let link = read_inside(worktree, &Path::new(path).join(".git"), MAX_LINK_BYTES)?;
        let (_, name) = str::from_utf8(&link).ok()?.split_once("/.git/modules/")?;
        let folder = format!("modules/{}", name.trim_end());
        Self::open(worktree)?.folder(&folder).map(Self)
    }

    fn folder(&self, path: &str) -> Option<Dir> {
        let mut dir = self.0.dir(".").ok()??;
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if name == ".." {
                return None;
            }
            dir = dir.dir(name).ok()??;
        }
        Some(dir)
    }

    pub fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.folder(folder)?.read(name, MAX_FILE_BYTES).ok()?
    }

    fn text(&self, path: &str) -> Option<String> {
        String::from_utf8(self.bytes(path)?).ok()
    }

    /// The commit that a file such as `HEAD` names.
    pub fn resolve(&self, name: &str) -> Option<Oid> {
        let text = self.text(name)?;
        let line = text.lines().next()?;
        let Some(branch) = line.strip_prefix("ref: ") else {
            return line.parse().ok();
        };
        if let Some(loose) = self.text(branch) {
            return loose.trim().parse().ok();
        }
        self.text("packed-refs")?.lines().find_map(|line| {
            let commit = line.strip_suffix(branch)?.strip_suffix(' ')?;
            commit.parse().ok()
        })
    }

    /// The commits of the stashes, and of the branches that an agent has made or moved.
    pub fn stash_and_branch_commits(&self) -> BTreeSet<Oid> {
        // The second field of a reflog line is the new commit.
        let stash_log = self.text("logs/refs/stash").unwrap_or_default();
        let mut commits: BTreeSet<Oid> = stash_log
            .lines()
            .filter_map(|line| line.split(' ').nth(1)?.parse().ok())
            .collect();

        // desk writes only packed refs, so every loose ref is an agent's.
        let mut pending = vec!["refs/heads".to_owned()];
        while let Some(path) = pending.pop() {
            if let Some(dir) = self.folder(&path)
                && path.matches('/').count() < MAX_REF_DEPTH
            {
                let names = dir.names().unwrap_or_default();
                pending.extend(names.iter().map(|name| format!("{path}/{name}")));
            } else if let Some(commit) = self.resolve(&path) {
                commits.insert(commit);
            }
        }
        commits.into_iter().take(MAX_RESCUED_COMMITS).collect()
    }

    /// Writes a file, unless an agent has removed its folder.
    pub fn write(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let Some(dir) = self.folder(folder) else {
            return Ok(());
        };
        dir.write(name, bytes)
    }
}
