//! One worktree: how it is made, and how it is given other files.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::git::Git;
use super::team_repo::TeamRepo;
use crate::fs::lock;
use crate::protocol::team::Oid;
use crate::sandbox::{self, Sandbox, private_folder};
use crate::store::Dir;
use crate::store::teams::{Holding, WorktreeFiles, WorktreeRecord};
use crate::{Error, Result};

/// The check's own worktree, and that of `desk sandbox`. No handle starts like these.
pub const CHECK: &str = "_check";
pub const SHELL: &str = "_sandbox";

const BRIEF_WAIT: Duration = Duration::from_secs(4);

/// A worktree that no other process or thread of desk is working on.
pub struct Worktree<'a> {
    pub(super) site: &'a TeamRepo,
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
    /// The copies of private files that git would have added to the last snapshot.
    pub(super) exposed_copies: Vec<String>,
}

/// Go, for one, makes the folders of its cache read-only.
fn open_folders(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        let _ = fs::set_permissions(&folder, PermissionsExt::from_mode(0o700));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
        pending.extend(folders.map(|entry| entry.path()));
    }
}

/// A missing index is an empty one.
pub(super) fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(mut from) = File::open(from) else {
        return Ok(());
    };
    let mut to = File::create(to)?;
    io::copy(&mut from, &mut to)?;
    // Git trusts an entry only if it is older than the index.
    to.set_modified(from.metadata()?.modified()?)
}

pub(super) fn remove_path(path: &Path) -> Result<()> {
    let removed = match path.symlink_metadata() {
        Ok(found) if found.is_dir() => fs::remove_dir_all(path).or_else(|_| {
            open_folders(path);
            fs::remove_dir_all(path)
        }),
        Ok(_) => fs::remove_file(path),
        Err(_) => Ok(()),
    };
    removed.map_err(|cause| Error::io("remove", path, cause))
}

impl<'a> Worktree<'a> {
    pub(super) fn lock(site: &'a TeamRepo, name: &str) -> Result<Self> {
        let files = WorktreeFiles::lock(&site.home, &site.team.channel, name)?;
        let record = site
            .home
            .worktree(&site.team.channel, name)?
            .unwrap_or_default();
        let mut worktree = Self {
            site,
            name: name.into(),
            dir: site.team.worktree(name),
            record,
            repository: site.git.clone().holding(files.lock_file()),
            files,
            captured: None,
            nested: Vec::new(),
            exposed_copies: Vec::new(),
        };
        worktree.unlink()?;
        Ok(worktree)
    }

    /// Times out if a long check is running there.
    pub(super) fn lock_briefly(site: &'a TeamRepo, name: &str) -> Result<Self> {
        lock::until(Some(Instant::now() + BRIEF_WAIT), || Self::lock(site, name))
    }

    pub fn is_whole(record: &WorktreeRecord, dir: &Path) -> bool {
        (record.is_made || record.linked_dir.is_some()) && dir.join(".git").exists()
    }

    /// Whether it is desk's own, so that nothing in it is anyone's work.
    pub fn is_scratch(&self) -> bool {
        [CHECK, SHELL].contains(&self.name.as_str())
    }

    /// `None` if it has never been made, or is gone.
    pub fn find(site: &'a TeamRepo, name: &str) -> Result<Option<Self>> {
        Ok(Some(Self::lock(site, name)?).filter(|it| Self::is_whole(&it.record, &it.dir)))
    }

    /// Makes it at `start` if it is missing.
    pub fn open(site: &'a TeamRepo, name: &str, start: &Oid) -> Result<Self> {
        Self::lock(site, name)?.made_if_missing(start)
    }

    pub(super) fn made_if_missing(mut self, start: &Oid) -> Result<Self> {
        if !Self::is_whole(&self.record, &self.dir) {
            self.make(start)?;
        }
        Ok(self)
    }

    pub(super) fn sandbox(&self) -> Sandbox {
        Sandbox {
            channel: self.site.team.channel.clone(),
            worktree: self.name.clone(),
        }
    }

    /// Ends whatever its member has left running. The member's own program goes on.
    pub fn end_processes(&self) -> Result<()> {
        self.sandbox().stop(&self.site.home)?;
        let file = &self.site.team.file;
        let entry = self
            .name
            .parse()
            .ok()
            .and_then(|member| file.entry_of(&member));
        if entry.is_some() {
            sandbox::end_strays(&self.dir);
        }
        Ok(())
    }

    /// Makes a scratch worktree again, with nothing of what has run in it, and with empty caches.
    pub(super) fn make_anew(&mut self, start: &Oid) -> Result<()> {
        if self.record.port != 0 {
            remove_path(&self.dir)?;
        }
        remove_path(&private_folder(&self.site.team, &self.name))?;
        self.make(start)
    }

    fn free_folder(&self) -> PathBuf {
        let mut names = (1..).map(|number| self.dir.with_extension(format!("kept-{number}")));
        names.find(|path| !path.exists()).unwrap_or_default()
    }

    /// No snapshot has the files of a repository inside it, so those are moved out before another task.
    pub(super) fn move_nested_out(&mut self) -> Result<()> {
        let aside = self.free_folder();
        for path in std::mem::take(&mut self.nested) {
            let from = self.dir.join(path.trim_end_matches('/'));
            let to = aside.join(path.trim_end_matches('/'));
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
        // A sandbox that is running would go on in the old folder.
        self.sandbox().stop(&self.site.home)?;
        let shown = self.dir.display().to_string();
        let is_ours = self.record.port != 0;
        if !is_ours
            && self
                .dir
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some())
        {
            return Err(
                Error::refused(format!("{shown} is in the way, and desk has not made it"))
                    .hint("move it away"),
            );
        } else if let Some(aside) = self.set_aside()? {
            self.site.home.report(&Error::failed(format!(
                "{shown} was no whole worktree, and is now {}",
                aside.display()
            )));
        }
        WorktreeFiles::making(&self.site.home, |free| {
            let port = if is_ours { self.record.port } else { free };
            self.record = WorktreeRecord {
                port,
                ..WorktreeRecord::default()
            };
            self.save()
        })?;
        Dir::ensure_at(&self.site.team.root)?;
        fs::create_dir(&self.dir).map_err(|cause| Error::io("create", &self.dir, cause))?;
        remove_path(&self.files.index_path())?;
        self.save_excludes()?;
        self.overwrite(start)?;
        self.record.holding.saved = Some((self.repository.tree_of(start)?, start.clone()));
        self.record.is_made = true;
        self.save()
    }

    pub(super) fn save(&self) -> Result<()> {
        self.files.save(&self.record)
    }

    /// The commit that desk has last put it on.
    pub(super) fn base(&self) -> Result<Oid> {
        self.record.base.clone().map_or_else(|| self.site.tip(), Ok)
    }

    /// A copy of desk's index, which is deleted unless it is saved.
    pub(super) fn index_copy(&self) -> Result<TempPath> {
        let index = self.files.index_path();
        let copy = index.with_added_extension("new");
        remove_path(&copy)?;
        remove_path(&copy.with_added_extension("lock"))?;
        copy_index(&index, &copy).map_err(|cause| Error::io("copy", &index, cause))?;
        TempPath::try_from_path(&copy).map_err(|cause| Error::io("use", &copy, cause))
    }

    pub(super) fn save_index(&self, copy: TempPath) -> Result<()> {
        let index = self.files.index_path();
        copy.persist(&index)
            .map_err(|cause| Error::io("write", &index, cause.error))
    }

    /// The repository's git, on this worktree's files and desk's index of them. It never reads the
    /// worktree's own `.git`, which commands can write.
    pub(super) fn git(&self) -> Result<Git> {
        let checkout = &self.site.team.repository;
        let excludes = format!("core.excludesFile={}", self.files.excludes_path().display());
        let settings = [
            &excludes,
            "core.sparseCheckout=false",
            "core.splitIndex=false",
            "core.ignoreStat=false",
            "core.untrackedCache=false",
        ];
        let git = self
            .repository
            .clone()
            .filtering_in(checkout)?
            .at(&self.dir);
        Ok(settings
            .into_iter()
            .fold(git, Git::setting)
            .with("GIT_DIR", checkout.join(".git"))
            .with("GIT_WORK_TREE", &self.dir)
            .with("GIT_INDEX_FILE", self.files.index_path()))
    }

    /// Whether a path in it leads through no link. An agent may have put one in the way.
    pub(super) fn is_inside(&self, path: &Path) -> bool {
        !path
            .ancestors()
            .skip(1)
            .take_while(|it| *it != self.dir)
            .any(|it| it.is_symlink() || it.is_file())
    }

    /// Gives it the files of a commit, whatever it has. Only ignored files stay.
    pub fn overwrite(&mut self, commit: &Oid) -> Result<()> {
        let index = self.index_copy()?;
        let git = self.git()?.with("GIT_INDEX_FILE", &index);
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
        self.record.holding = Holding {
            saved: holding.saved.clone(),
            ..Holding::default()
        };
        self.save()?;
        let switched = self.git()?.with("GIT_INDEX_FILE", &index).run(&[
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
        if !self.is_scratch() {
            self.keep_side_commits()?;
        }
        self.record.base = Some(head.clone());
        self.save_index(index)?;
        self.renew_own_git(head, branch.as_deref(), &self.files.index_path())?;
        self.copy_ignored()
    }
}
