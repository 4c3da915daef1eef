//! The git that a worktree's own commands use. It borrows the repository's objects, and nothing that
//! is done in it reaches the repository.
//!
//! Commands can write all of it, so desk runs git in it only inside the sandbox. desk reads its
//! files through no link, and replaces it whole whenever the worktree is given other files.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::shell;
use super::worktree::{Worktree, copy_index, remove_path};
use crate::protocol::team::Oid;
use crate::sandbox::private_folder;
use crate::store::Dir;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 512 * 1024 * 1024;

/// No more of an agent's branches and stashes are kept, nor is a deeper branch.
const MAX_SIDE_COMMITS: usize = 100;
const MAX_REF_DEPTH: usize = 8;

/// The user's settings that decide what a file's content is, and who commits.
const INHERITED: [&str; 9] = [
    "core.autocrlf",
    "core.eol",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.symlinks",
    "filter.",
    "user.email",
    "user.name",
];

/// The length of an id in a repository that uses SHA-256.
const LONG_ID: usize = 64;

/// Writes settings in the form of git's own files.
pub(super) fn config_text<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let quote = |text: &str| {
        format!(
            "\"{}\"",
            text.replace('\\', "\\\\")
                .replace('"', "\\\"")
                .replace('\n', "\\n")
        )
    };
    let mut text = String::new();
    for (key, value) in settings {
        let Some((section, name)) = key.rsplit_once('.') else {
            continue;
        };
        let header = match section.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => section.to_owned(),
        };
        text += &format!("[{header}]\n\t{name} = {}\n", quote(value));
    }
    text
}

/// Adds a line to the text of `packed-refs`. Returns false if that name is taken.
fn add_ref(refs: &mut Vec<u8>, name: &str, commit: &Oid) -> bool {
    if memchr::memmem::find(refs, format!(" {name}\n").as_bytes()).is_some() {
        return false;
    }
    refs.extend(format!("{commit} {name}\n").bytes());
    true
}

/// A worktree's `.git`, as its commands have left it. Whatever cannot be read counts as missing.
struct OwnGit(Dir);

impl OwnGit {
    fn of(worktree: &Path) -> Option<Self> {
        Some(Self(Dir::at(worktree).ok()??.dir(".git").ok()??))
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

    fn bytes(&self, path: &str) -> Option<Vec<u8>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        self.folder(folder)?.read(name, MAX_FILE_BYTES).ok()?
    }

    fn text(&self, path: &str) -> Option<String> {
        String::from_utf8(self.bytes(path)?).ok()
    }

    /// The commit that a file such as `HEAD` names.
    fn resolve(&self, name: &str) -> Option<Oid> {
        let text = self.text(name)?;
        let line = text.lines().next()?;
        let Some(branch) = line.strip_prefix("ref: ") else {
            return line.parse().ok();
        };
        if let Some(loose) = self.text(branch) {
            return loose.trim().parse().ok();
        }
        let packed = self.text("packed-refs")?;
        packed
            .lines()
            .find_map(|line| line.strip_suffix(branch)?.strip_suffix(' ')?.parse().ok())
    }

    /// The branches that have been made or moved since desk wrote the folder, and the stashes.
    fn side_commits(&self) -> BTreeSet<Oid> {
        let stashes = self.text("logs/refs/stash").unwrap_or_default();
        let mut commits: BTreeSet<Oid> = stashes
            .lines()
            .filter_map(|line| line.split(' ').nth(1)?.parse().ok())
            .collect();
        let mut pending = vec!["refs/heads".to_owned()];
        while let Some(path) = pending.pop() {
            match self.folder(&path) {
                Some(dir) if path.matches('/').count() < MAX_REF_DEPTH => {
                    let names = dir.names().unwrap_or_default();
                    pending.extend(names.iter().map(|name| format!("{path}/{name}")));
                }
                _ => commits.extend(self.resolve(&path)),
            }
        }
        commits.into_iter().take(MAX_SIDE_COMMITS).collect()
    }

    /// A command may have removed the folder, and its git then does without the file.
    fn replace(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<()> {
        let Some(dir) = self.folder(folder) else {
            return Ok(());
        };
        dir.write(name, bytes)
    }
}

impl Worktree<'_> {
    fn config(&self, head: &Oid) -> Result<String> {
        let mut settings = vec![
            ("core.bare", "false"),
            // A snapshot reads the index as one file, whatever the user's global settings say.
            ("core.splitIndex", "false"),
            // No key is in reach, and no process is to outlive a command.
            ("commit.gpgsign", "false"),
            ("tag.gpgsign", "false"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("user.name", &self.name),
            ("user.email", "desk@localhost"),
        ];
        if head.as_str().len() == LONG_ID {
            settings.push(("core.repositoryformatversion", "1"));
            settings.push(("extensions.objectformat", "sha256"));
        } else {
            settings.push(("core.repositoryformatversion", "0"));
        }
        let is_inherited = |(key, _): &(&str, &str)| INHERITED.iter().any(|it| key.starts_with(it));
        settings.extend(self.repository.config()?.filter(is_inherited));
        Ok(config_text(settings))
    }

    fn alternates(&self) -> Result<Vec<u8>> {
        let objects = self.site.sandbox()?.git_dir.join("objects");
        Ok([objects.as_os_str().as_encoded_bytes(), b"\n"].concat())
    }

    fn exclusions(&self) -> Result<Vec<u8>> {
        let shared = self.site.sandbox()?.git_dir.join("info/exclude");
        let files = [shared, self.files.excludes_path()];
        Ok(files
            .map(|path| fs::read(path).unwrap_or_default())
            .join(&b'\n'))
    }

    /// Gives the worktree a new git at `head`, with the repository's branches and tags as they are now.
    pub(super) fn renew_own_git(
        &self,
        head: &Oid,
        branch: Option<&str>,
        index: &Path,
    ) -> Result<()> {
        let format = "--format=%(objectname) %(refname)";
        let listed = [
            "for-each-ref",
            format,
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        ];
        let mut refs = self.repository.run(&listed)?;
        // The first `desk up` makes the worktrees before the target, at the same commit.
        add_ref(&mut refs, &self.site.team.file.target.full_name(), head);
        let mut head_file = format!("{head}\n");
        if let Some(branch) = branch {
            // If the name is taken, the worktree does without a branch. That one is the user's,
            // unless 0.2.0 has made it for this worktree.
            let is_added = add_ref(&mut refs, branch, head);
            if is_added || self.record.branch.as_deref() == Some(branch) {
                head_file = format!("ref: {branch}\n");
            }
        }
        let mut files = vec![
            ("HEAD", head_file.into_bytes()),
            ("config", self.config(head)?.into_bytes()),
            ("info/exclude", self.exclusions()?),
            ("objects/info/alternates", self.alternates()?),
            ("packed-refs", refs),
        ];
        let shallow = fs::read(self.site.sandbox()?.git_dir.join("shallow"));
        files.extend(shallow.map(|bytes| ("shallow", bytes)));

        let staged = private_folder(&self.site.team, &self.name).join("git");
        remove_path(&staged)?;
        let write = || -> io::Result<()> {
            for folder in [
                "hooks",
                "info",
                "objects/info",
                "objects/pack",
                "refs/heads",
                "refs/tags",
            ] {
                fs::create_dir_all(staged.join(folder))?;
            }
            files
                .iter()
                .try_for_each(|(name, bytes)| fs::write(staged.join(name), bytes))?;
            copy_index(index, &staged.join("index"))
        };
        write().map_err(|cause| Error::io("write", &staged, cause))?;

        // In one step, since a worktree with no `.git` would be taken for a broken one.
        let own = self.dir.join(".git");
        if renameat_with(CWD, &staged, CWD, &own, RenameFlags::EXCHANGE).is_ok() {
            return remove_path(&staged);
        }
        remove_path(&own)?;
        fs::rename(&staged, &own).map_err(|cause| Error::io("write", &own, cause))
    }

    /// Points the worktree's git at the repository's objects, after the repository has moved.
    pub fn relink(&self) -> Result<()> {
        let Some(own) = OwnGit::of(&self.dir) else {
            return Ok(());
        };
        own.replace("objects/info", "alternates", &self.alternates()?)
    }

    pub(super) fn update_own_exclusions(&self) -> Result<()> {
        let Some(own) = OwnGit::of(&self.dir) else {
            return Ok(());
        };
        own.replace("info", "exclude", &self.exclusions()?)
    }

    /// Takes the worktree off its task's branch.
    pub(super) fn detach_head(&self) -> Result<()> {
        let Some(own) = OwnGit::of(&self.dir) else {
            return Ok(());
        };
        let Some(head) = own.resolve("HEAD") else {
            return Ok(());
        };
        own.replace("", "HEAD", format!("{head}\n").as_bytes())
    }

    pub(super) fn own_index(&self) -> Option<Vec<u8>> {
        OwnGit::of(&self.dir)?.bytes("index")
    }

    /// The commit that `HEAD` or `MERGE_HEAD` names in the worktree's git, now in the repository too.
    pub(super) fn own_commit(&self, name: &str) -> Result<Option<Oid>> {
        let Some(commit) = OwnGit::of(&self.dir).and_then(|own| own.resolve(name)) else {
            return Ok(None);
        };
        Ok(self.import(&commit)?.then_some(commit))
    }

    /// Puts the stashes and branches of the worktree's git on refs, before that git is replaced.
    pub(super) fn keep_side_commits(&self) -> Result<()> {
        let commits = OwnGit::of(&self.dir)
            .map(|own| own.side_commits())
            .unwrap_or_default();
        for commit in commits {
            if !self.import(&commit)? {
                continue;
            }
            let keeping = ["for-each-ref", "--count=1", "--contains", commit.as_str()];
            if !self.repository.run(&keeping)?.is_empty() || self.is_in_last_snapshot(&commit)? {
                continue;
            }
            let channel = &self.site.team.channel;
            let name = format!("refs/desk/{channel}/loose/{}-{}", self.name, commit.short());
            self.repository
                .run(&["update-ref", &name, commit.as_str()])?;
            let note = format!(
                "The worktree of `{}` had a stash or a branch of its own, which is kept at `{name}`.",
                self.name
            );
            self.site.home.or_report(self.site.announce(&note));
        }
        Ok(())
    }

    /// That snapshot may have landed, and so have no ref any more.
    fn is_in_last_snapshot(&self, commit: &Oid) -> Result<bool> {
        match self.own_commit("HEAD")? {
            Some(head) => self.repository.is_ancestor(commit, &head),
            None => Ok(false),
        }
    }

    /// Copies a commit that was made in the worktree into the repository. Returns false if that
    /// commit is unsound, or if its history has a private file.
    fn import(&self, commit: &Oid) -> Result<bool> {
        let base = self.base()?;
        if *commit == base {
            return Ok(true);
        }
        let git = &self.repository;
        let is_there = || -> Result<bool> {
            let found = git.resolve(&format!("{commit}^{{commit}}")).ok().flatten();
            Ok(found.as_ref() == Some(commit))
        };
        if !is_there()? {
            let packing = [
                "git",
                "pack-objects",
                "--quiet",
                "--revs",
                "--local",
                "--stdout",
            ];
            let Some(pack) = shell::capture(self, &packing, &format!("{commit}\n^{base}\n"))?
            else {
                return Ok(false);
            };
            if git
                .run_on(&["unpack-objects", "-q", "--strict"], pack)
                .is_err()
                || !is_there()?
            {
                return Ok(false);
            }
        }
        if self.site.team.copies.is_empty() {
            return Ok(true);
        }
        let paths = self
            .site
            .team
            .copies
            .iter()
            .map(|path| format!(":(literal){path}\n"));
        let input = format!("{commit}\n^{base}\n--\n{}", String::from_iter(paths));
        let touching = ["rev-list", "--max-count=1", "--full-history", "--stdin"];
        Ok(git.run_with(&touching, input.as_bytes())?.is_empty())
    }
}
