//! One worktree: how it is made, and how it is given other files.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::git::{Git, PICKS};
use super::site::Site;
use crate::error::Kind;
use crate::fs::lock;
use crate::protocol::team::Oid;
use crate::store::teams::{Holding, WorktreeFiles, WorktreeRecord};
use crate::{Error, Result};

/// The check's own worktree. No handle starts like this.
pub const CHECK: &str = "_check";

const CHECK_PATIENCE: Duration = Duration::from_secs(4);

/// What an agent may have left half done in git. None of it must reach its next task.
const LEFTOVERS: [&str; 6] =
    ["index.lock", "MERGE_HEAD", "MERGE_MSG", "rebase-merge", "rebase-apply", "sequencer"];

/// A worktree that no other process or thread of desk is working on.
pub struct Worktree<'a> {
    pub(super) site: &'a Site,
    pub(super) name: String,
    pub dir: PathBuf,
    pub record: WorktreeRecord,
    pub(super) files: WorktreeFiles,
    /// The repository, with this worktree's lock.
    pub(super) repository: Git,
    /// An index with all its files as of the last snapshot, and their tree.
    pub(super) captured: Option<(TempPath, Oid)>,
    /// The git repositories that the last snapshot has found inside it.
    pub(super) nested: Vec<String>,
}

pub(super) fn remove_path(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    removed.map_err(|cause| Error::io("remove", path, cause))
}

impl<'a> Worktree<'a> {
    pub(super) fn lock(site: &'a Site, name: &str) -> Result<Self> {
        let files = WorktreeFiles::lock(&site.home, &site.team.channel, name)?;
        let record = site.home.worktree(&site.team.channel, name)?.unwrap_or_default();
        let (dir, repository) =
            (site.team.worktree(name), site.git.clone().holding(files.lock_file()));
        Ok(Self {
            site,
            name: name.into(),
            dir,
            record,
            files,
            repository,
            captured: None,
            nested: Vec::new(),
        })
    }

    pub fn is_whole(record: &WorktreeRecord, dir: &Path) -> bool {
        record.git_dir.as_ref().is_some_and(|it| it.is_dir()) && dir.join(".git").exists()
    }

    /// `None` if it has never been made, or is gone.
    pub fn find(site: &'a Site, name: &str) -> Result<Option<Self>> {
        Ok(Some(Self::lock(site, name)?).filter(|it| Self::is_whole(&it.record, &it.dir)))
    }

    /// Makes it at `start` if it is missing.
    pub fn open(site: &'a Site, name: &str, start: &Oid) -> Result<Self> {
        Self::lock(site, name)?.made_if_missing(start)
    }

    fn made_if_missing(mut self, start: &Oid) -> Result<Self> {
        if !Self::is_whole(&self.record, &self.dir) {
            self.make(start)?;
        }
        Ok(self)
    }

    /// The check's worktree, with the files of a commit. Fails if a long check is running there.
    pub fn check_at(site: &'a Site, commit: &Oid) -> Result<Self> {
        let deadline = Instant::now() + CHECK_PATIENCE;
        let mut worktree = match lock::until(Some(deadline), || Self::lock(site, CHECK)) {
            Err(Error { kind: Kind::TimedOut, .. }) => {
                return Err(Error::refused(
                    "a check is running, where the new set-up is to be tried",
                )
                .hint("try again when it has ended, or first run desk down"));
            }
            locked => locked?.made_if_missing(commit)?,
        };
        worktree.overwrite(commit).map(|()| worktree)
    }

    fn free_folder(&self) -> PathBuf {
        let mut names = (1..).map(|number| self.dir.with_extension(format!("kept-{number}")));
        names.find(|path| !path.exists()).unwrap_or_default()
    }

    /// No snapshot has the files of a repository inside it, so those are moved out before another task.
    pub(super) fn move_nested_out(&mut self) -> Result<()> {
        let aside = self.free_folder();
        for path in std::mem::take(&mut self.nested) {
            let (from, to) =
                (self.dir.join(path.trim_end_matches('/')), aside.join(path.trim_end_matches('/')));
            let folder = to.parent().map_or(Ok(()), fs::create_dir_all);
            folder
                .and_then(|()| fs::rename(&from, &to))
                .map_err(|cause| Error::io("move", &from, cause))?;
            let note = format!(
                "The worktree of `{}` had a git repository inside, which is now at {}.",
                self.name,
                to.display()
            );
            self.site.home.or_report(self.site.announce(&note));
        }
        Ok(())
    }

    /// Renames its folder if that has files, or else removes it. Returns the new path.
    pub(super) fn set_aside(&self) -> Result<Option<PathBuf>> {
        if !self.dir.exists() || fs::remove_dir(&self.dir).is_ok() {
            return Ok(None);
        }
        let aside = self.free_folder();
        fs::rename(&self.dir, &aside).map_err(|cause| Error::io("rename", &self.dir, cause))?;
        Ok(Some(aside))
    }

    fn make(&mut self, start: &Oid) -> Result<()> {
        let (shown, is_ours) = (self.dir.display().to_string(), self.record.port != 0);
        if !is_ours && self.dir.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::refused(format!("{shown} is in the way, and desk has not made it"))
                .hint("move it away"));
        } else if let Some(aside) = self.set_aside()? {
            self.site.home.report(&Error::failed(format!(
                "{shown} was no whole worktree, and is now {}",
                aside.display()
            )));
        }
        // Several runs of `git worktree add` at once fail.
        let git_dir = WorktreeFiles::making(&self.site.home, |free| {
            let port = if is_ours { self.record.port } else { free };
            self.record = WorktreeRecord {
                port,
                branch: self.record.branch.take(),
                ..WorktreeRecord::default()
            };
            self.save()?;
            let add =
                ["worktree", "add", "--quiet", "--force", "--force", "--detach", "--no-checkout"];
            self.repository.run(&[&add[..], &[&shown, start.as_str()]].concat())?;
            self.repository.at(&self.dir).text(&["rev-parse", "--absolute-git-dir"])
        })?;
        self.record.git_dir = Some(git_dir.into());
        self.save_excludes()?;
        self.overwrite(start)?;
        self.record.holding.saved = Some((self.repository.tree_of(start)?, start.clone()));
        self.save()
    }

    pub(super) fn save(&self) -> Result<()> {
        self.files.save(&self.record)
    }

    pub(super) fn git_dir(&self) -> &Path {
        self.record.git_dir.as_deref().unwrap_or(&self.dir)
    }

    /// Code that runs in the worktree could point its `.git` elsewhere, so that is never read.
    pub(super) fn git(&self) -> Git {
        let excludes = format!("core.excludesFile={}", self.files.excludes_path().display());
        let settings = [
            &excludes,
            "core.sparseCheckout=false",
            "core.splitIndex=false",
            "core.ignoreStat=false",
            "core.untrackedCache=false",
        ];
        let git = settings.into_iter().fold(self.repository.at(&self.dir), Git::setting);
        git.with("GIT_DIR", self.git_dir()).with("GIT_WORK_TREE", &self.dir)
    }

    /// Whether a path in it leads through no link. An agent may have put one in the way.
    pub(super) fn is_inside(&self, path: &Path) -> bool {
        !path
            .ancestors()
            .skip(1)
            .take_while(|it| *it != self.dir)
            .any(|it| it.is_symlink() || it.is_file())
    }

    /// Leaves its task's branch, and deletes that unless it has commits which are nowhere else.
    pub(super) fn leave_branch(&mut self, head: &Oid) -> Result<()> {
        let git = self.git();
        let own =
            self.record.branch.clone().map(|name| git.resolve(&name).map(|at| at.zip(Some(name))));
        let is_kept = |at: &Oid| {
            git.resolve("HEAD")
                .ok()
                .flatten()
                .is_some_and(|now| git.is_ancestor(at, &now) == Ok(true))
        };
        let doomed = own.transpose()?.flatten().filter(|(at, _)| is_kept(at));
        git.run(&["update-ref", "--no-deref", "HEAD", head.as_str()])?;
        if let Some((at, name)) = doomed {
            git.run(&["update-ref", "-d", &name, at.as_str()])?;
        }
        self.record.branch = None;
        Ok(())
    }

    /// Gives it the files of a commit, whatever it has. Only ignored files stay.
    pub(super) fn overwrite(&mut self, commit: &Oid) -> Result<()> {
        let index = self.own_index()?;
        let git = self.git().with("GIT_INDEX_FILE", &index);
        git.run(&["read-tree", "--reset", "-u", commit.as_str()])?;
        git.run(&["clean", "--quiet", "--force", "--force", "-d"])?;
        self.stand_on(index, commit, None)
    }

    /// Takes its files from the last snapshot to `tree`. If that would touch a later edit, it fails first.
    pub(super) fn switch_files(&mut self, tree: &Oid) -> Result<TempPath> {
        let (index, old) = self
            .captured
            .take()
            .ok_or_else(|| Error::failed("internal error: there is no snapshot"))?;
        // After a crash here, what is in the folder must not pass for a task's work.
        let holding = self.record.holding.clone();
        self.record.holding = Holding { saved: holding.saved.clone(), ..Holding::default() };
        self.save()?;
        let switched = self.git().with("GIT_INDEX_FILE", &index).run(&[
            "read-tree",
            "-m",
            "-u",
            old.as_str(),
            tree.as_str(),
        ]);
        if switched.is_err() {
            self.record.holding = holding;
            self.save()?;
        }
        switched.map(|_| index)
    }

    /// Makes `index` its own, and `head` its commit. What differs between the two is then staged.
    pub(super) fn stand_on(
        &mut self,
        index: TempPath,
        head: &Oid,
        branch: Option<String>,
    ) -> Result<()> {
        let git = self.git();
        self.record.base = Some(head.clone());
        LEFTOVERS.iter().try_for_each(|name| remove_path(&self.git_dir().join(name)))?;
        for (name, _) in PICKS {
            git.run(&["update-ref", "--no-deref", "-d", name])?;
        }
        let real = self.git_dir().join("index");
        index.persist(&real).map_err(|cause| Error::io("write", &real, cause.error))?;
        self.leave_branch(head)?;
        // If the name is taken, the branch is the user's, and the worktree does without one.
        if let Some(name) = branch.filter(|name| git.resolve(name) == Ok(None)) {
            self.record.branch = Some(name.clone());
            self.save()?;
            match git.run(&["update-ref", &name, head.as_str(), ""]) {
                Ok(_) => drop(git.run(&["symbolic-ref", "HEAD", &name])?),
                Err(_) => self.record.branch = None,
            }
        }
        self.copy_ignored()
    }
}
