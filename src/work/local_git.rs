//! A worktree's *local git*: the `.git` folder that an agent's own git commands use.
//!
//! The local git borrows the repository's objects, and nothing that is done in it reaches the
//! repository. Agents can write all of it, so desk runs git in it only inside the sandbox, and
//! follows no link when it reads its files. desk replaces it whole whenever it gives the worktree
//! other files.

use std::collections::BTreeSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::capture::list_files;
use super::local_git_dir::LocalGitDir;
use super::paths::{copy_index, remove_path};
use super::screen::FileScreen;
use super::shell;
use super::worktree::Worktree;
use crate::git::Git;
use crate::git::settings::config_text;
use crate::landing::screen::Objection;
use crate::protocol::team::Oid;
use crate::sandbox::private_folder;
use crate::{Error, Result};

/// The user's settings that decide what a file's content is, and who commits.
const INHERITED_SETTINGS: [&str; 9] = [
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

const SHA256_ID_LENGTH: usize = 64;

/// The folders that a new `.git` needs.
const FOLDERS: [&str; 6] = [
    "hooks",
    "info",
    "objects/info",
    "objects/pack",
    "refs/heads",
    "refs/tags",
];

/// Adds a line to the text of `packed-refs`. Returns false if that name is taken.
fn add_ref(refs: &mut Vec<u8>, name: &str, commit: &Oid) -> bool {
    if memchr::memmem::find(refs, format!(" {name}\n").as_bytes()).is_some() {
        return false;
    }
    refs.extend(format!("{commit} {name}\n").bytes());
    true
}

fn write_git_dir(dir: &Path, files: &[(&str, Vec<u8>)], index: &Path) -> io::Result<()> {
    for folder in FOLDERS {
        fs::create_dir_all(dir.join(folder))?;
    }
    for (name, bytes) in files {
        fs::write(dir.join(name), bytes)?;
    }
    copy_index(index, &dir.join("index"))
}

/// The settings that say how long the ids of a repository's objects are.
fn format_settings(commit: &Oid) -> Vec<(&'static str, &'static str)> {
    if commit.as_str().len() == SHA256_ID_LENGTH {
        return vec![
            ("core.repositoryformatversion", "1"),
            ("extensions.objectformat", "sha256"),
        ];
    }
    vec![("core.repositoryformatversion", "0")]
}

fn alternates_of(git_dir: &Path) -> Vec<u8> {
    [
        git_dir.join("objects").as_os_str().as_encoded_bytes(),
        b"\n",
    ]
    .concat()
}

/// Gives a submodule's folder a git of its own at `commit`, which borrows the objects of `source`.
pub(super) fn write_borrowing_git(
    dir: &Path,
    source: &Git,
    commit: &Oid,
    index: &Path,
) -> Result<()> {
    let files = [
        ("HEAD", format!("{commit}\n").into_bytes()),
        ("config", config_text(format_settings(commit)).into_bytes()),
        (
            "objects/info/alternates",
            alternates_of(&source.dirs()?.common),
        ),
    ];
    let git_dir = dir.join(".git");
    remove_path(&git_dir)?;
    write_git_dir(&git_dir, &files, index).map_err(|cause| Error::io("write", &git_dir, cause))
}

impl Worktree<'_> {
    /// Gives the worktree a new local git at `head`, with a copy of `index` and the repository's
    /// current branches and tags. `branch` is the full name of a branch to create at `head` and
    /// check out. With `None`, `HEAD` is detached.
    pub(super) fn replace_local_git(
        &self,
        head: &Oid,
        branch: Option<&str>,
        index: &Path,
    ) -> Result<()> {
        self.install_local_git(&self.local_git_files(head, branch)?, index)
    }

    pub(super) fn install_local_git(&self, files: &[(&str, Vec<u8>)], index: &Path) -> Result<()> {
        let staged = private_folder(&self.repo.team, &self.name).join("git");
        remove_path(&staged)?;
        write_git_dir(&staged, files, index).map_err(|cause| Error::io("write", &staged, cause))?;

        self.hide_encrypted_files(&staged.join("index"))?;

        // Swap in one step if possible, since a worktree with no `.git` counts as broken.
        let git_dir = self.dir.join(".git");
        if renameat_with(CWD, &staged, CWD, &git_dir, RenameFlags::EXCHANGE).is_ok() {
            self.carry_modules_over(&staged, &git_dir);
            return remove_path(&staged);
        }
        self.carry_modules_over(&git_dir, &staged);
        remove_path(&git_dir)?;
        fs::rename(&staged, &git_dir).map_err(|cause| Error::io("write", &git_dir, cause))
    }

    /// The submodules that the set-up has cloned keep their repositories in `modules`.
    fn carry_modules_over(&self, old: &Path, new: &Path) {
        if !self.is_scratch() && !old.is_symlink() {
            let _ = fs::rename(old.join("modules"), new.join("modules"));
        }
    }

    /// The sandbox has no key for a filter such as git-crypt, so an agent's `git status` would fail
    /// on the first encrypted file that it reads. desk's snapshots still see edits of those files.
    fn hide_encrypted_files(&self, index: &Path) -> Result<()> {
        let files = self.encrypted_files(index)?;
        let git = self.git_with_index(index)?;
        git.run_on_paths(&["update-index", "--assume-unchanged"], &files)?;
        Ok(())
    }

    pub(super) fn encrypted_files(&self, index: &Path) -> Result<BTreeSet<PathBuf>> {
        let mut files = BTreeSet::new();
        for filter in self.repository.settings()?.encrypting_filters() {
            let git = self.git_with_index(index)?;
            files.append(&mut list_files(
                &git,
                &[&format!(":(attr:filter={filter})")],
            )?);
        }
        Ok(files)
    }

    /// The names and contents of the files of a new local git, except for its index.
    pub(super) fn local_git_files(
        &self,
        head: &Oid,
        branch: Option<&str>,
    ) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let mut refs = self.repository.run(&[
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        ])?;
        // The first `desk up` makes the worktrees before it makes the target branch, so the list
        // may lack the target. The target will then start at `head`.
        add_ref(&mut refs, &self.repo.team.file.target.full_name(), head);

        let mut head_file = format!("{head}\n");
        if let Some(branch) = branch {
            // If the user has a branch of this name, `HEAD` stays detached. A branch that
            // desk 0.2.0 made for this worktree is not the user's.
            let is_added = add_ref(&mut refs, branch, head);
            if is_added || self.record.branch.as_deref() == Some(branch) {
                head_file = format!("ref: {branch}\n");
            }
        }

        let mut files = vec![
            ("HEAD", head_file.into_bytes()),
            ("config", self.local_config(head)?.into_bytes()),
            ("info/exclude", self.local_excludes()?),
            ("objects/info/alternates", self.alternates()?),
            ("packed-refs", refs),
        ];
        if let Ok(shallow) = fs::read(self.repo.sandbox()?.git_dir.join("shallow")) {
            files.push(("shallow", shallow));
        }
        Ok(files)
    }

    fn local_config(&self, head: &Oid) -> Result<String> {
        let mut settings = vec![
            ("core.bare", "false"),
            // A snapshot reads the index as one file, whatever the user's global settings say.
            ("core.splitIndex", "false"),
            // The sandbox hides the user's signing keys.
            ("commit.gpgsign", "false"),
            ("tag.gpgsign", "false"),
            // No process may outlive a command.
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("user.name", &self.name),
            ("user.email", "desk@localhost"),
        ];
        settings.extend(format_settings(head));

        let inherited = self.repository.settings()?;
        for (key, value) in inherited.entries() {
            if INHERITED_SETTINGS
                .iter()
                .any(|prefix| key.starts_with(prefix))
            {
                settings.push((key, value));
            }
        }
        Ok(config_text(settings))
    }

    fn alternates(&self) -> Result<Vec<u8>> {
        Ok(alternates_of(&self.repo.sandbox()?.git_dir))
    }

    /// The repository's ignore patterns, and then desk's for this worktree.
    fn local_excludes(&self) -> Result<Vec<u8>> {
        let shared = self.repo.sandbox()?.git_dir.join("info/exclude");
        let mut patterns = fs::read(shared).unwrap_or_default();
        patterns.push(b'\n');
        patterns.extend(fs::read(self.files.excludes_path()).unwrap_or_default());
        Ok(patterns)
    }

    /// Points the local git at the repository's objects, after the repository has moved.
    pub fn relink(&self) -> Result<()> {
        let Some(local) = LocalGitDir::open(&self.dir) else {
            return Ok(());
        };
        local.write("objects/info", "alternates", &self.alternates()?)
    }

    pub(super) fn update_local_excludes(&self) -> Result<()> {
        let Some(local) = LocalGitDir::open(&self.dir) else {
            return Ok(());
        };
        local.write("info", "exclude", &self.local_excludes()?)
    }

    /// Takes the worktree off its task's branch.
    pub(super) fn detach_head(&self) -> Result<()> {
        let Some(local) = LocalGitDir::open(&self.dir) else {
            return Ok(());
        };
        let Some(head) = local.resolve("HEAD") else {
            return Ok(());
        };
        local.write("", "HEAD", format!("{head}\n").as_bytes())
    }

    pub(super) fn local_index(&self) -> Option<Vec<u8>> {
        self.local_git_file("index")
    }

    pub(super) fn local_git_file(&self, name: &str) -> Option<Vec<u8>> {
        LocalGitDir::open(&self.dir)?.bytes(name)
    }

    /// Imports the commit that `HEAD` or `MERGE_HEAD` names in the local git. Returns `None` if
    /// there is no such commit, or it cannot be imported.
    pub(super) fn import_ref(&self, name: &str) -> Result<Option<Oid>> {
        let Some(commit) = LocalGitDir::open(&self.dir).and_then(|local| local.resolve(name))
        else {
            return Ok(None);
        };
        Ok(self.import(&commit)?.then_some(commit))
    }

    /// Saves the local git's stashes and branches on refs of the repository. Call this before the
    /// local git is replaced or removed.
    pub(super) fn rescue_stashes_and_branches(&self) -> Result<()> {
        let Some(local) = LocalGitDir::open(&self.dir) else {
            return Ok(());
        };
        let mut has_unsaved_commits = false;
        for commit in local.stash_and_branch_commits() {
            if self.is_saved_head(&commit) {
                continue;
            }
            if !self.import(&commit)? {
                has_unsaved_commits = true;
                continue;
            }
            if self.is_already_kept(&commit)? {
                continue;
            }
            let channel = &self.repo.team.channel;
            let name = format!("refs/desk/{channel}/loose/{}-{}", self.name, commit.short());
            self.repo.set_own_ref(&name, &commit)?;
            self.announce(&format!(
                "The worktree of `{}` had a stash or a branch of its own, which is kept at `{name}`.",
                self.name
            ));
        }
        if has_unsaved_commits {
            self.keep_local_git()?;
        }
        Ok(())
    }

    /// Moves the local git out of the worktree, and leaves an empty folder in its place.
    fn keep_local_git(&self) -> Result<()> {
        let git_dir = self.dir.join(".git");
        let kept = self.unused_kept_path();
        let failed = |cause| Error::io("move", &git_dir, cause);
        fs::create_dir(&kept).map_err(failed)?;
        fs::rename(&git_dir, kept.join(".git")).map_err(failed)?;
        fs::create_dir(&git_dir).map_err(failed)?;
        self.announce(&format!(
            "The worktree of `{}` had a commit or a stash that no ref may have, such as one with a secret. Its own git is kept in {}.",
            self.name,
            kept.display()
        ));
        Ok(())
    }

    /// Whether the last snapshot has this commit as the worktree's `HEAD`.
    fn is_saved_head(&self, commit: &Oid) -> bool {
        let saved = self.record.holding.saved.as_ref();
        saved.is_some_and(|(_, head)| head == commit)
    }

    /// Whether a ref of the repository, or the last snapshot, contains a commit.
    fn is_already_kept(&self, commit: &Oid) -> Result<bool> {
        let refs =
            self.repository
                .run(&["for-each-ref", "--count=1", "--contains", commit.as_str()])?;
        if !refs.is_empty() {
            return Ok(true);
        }
        // The last snapshot has no ref any more if it has landed.
        match self.import_ref("HEAD")? {
            Some(head) => self.repository.is_ancestor(commit, &head),
            None => Ok(false),
        }
    }

    /// Copies a commit of the local git into the repository. Returns false if the commit is
    /// corrupt, or if its history has a secret or a very large file.
    fn import(&self, commit: &Oid) -> Result<bool> {
        let base = self.base()?;
        if *commit == base || (self.is_saved_head(commit) && self.repository_has(commit)) {
            return Ok(true);
        }
        let revisions = format!("{commit}\n^{base}\n");

        // The local git's settings could name programs to run, so its objects are packed inside the
        // sandbox. The pack is not trusted either, and `--strict` checks each object in it.
        if !self.repository_has(commit) {
            let pack_objects = [
                "git",
                "pack-objects",
                "--quiet",
                "--revs",
                "--local",
                "--stdout",
            ];
            let Some(pack) = shell::output_of(self, &pack_objects, &revisions)? else {
                return Ok(false);
            };
            let unpacked = self
                .repository
                .run_with_file(&["unpack-objects", "-q", "--strict"], pack);
            if unpacked.is_err() || !self.repository_has(commit) {
                return Ok(false);
            }
        }
        self.is_fit_to_keep(&base, &revisions)
    }

    fn repository_has(&self, commit: &Oid) -> bool {
        let found = self.repository.resolve(&format!("{commit}^{{commit}}"));
        matches!(found, Ok(Some(found)) if found == *commit)
    }

    /// Whether no commit in a range adds what no ref may have. `revisions` is input for `rev-list`.
    fn is_fit_to_keep(&self, base: &Oid, revisions: &str) -> Result<bool> {
        let git = &self.repository;
        let listed =
            git.run_with_input(&["rev-list", "--parents", "--stdin"], revisions.as_bytes())?;
        let mut screen = FileScreen::new(self.repo, base)?;
        for line in String::from_utf8_lossy(&listed).lines() {
            let mut ids = line.split(' ');
            let commit = ids.next().unwrap_or_default().parse()?;
            let parent = ids.next().unwrap_or(base.as_str()).parse()?;
            screen.examine(&git.diff(&parent, &commit)?)?;
        }
        let is_harmless =
            |objection: &Objection| objection.can_be_waived() && *objection != Objection::Large;
        Ok(screen.objections.values().all(is_harmless))
    }
}
