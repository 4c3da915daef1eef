//! Locks and creates a worktree.
//!
//! A worktree is a plain folder, and not one of `git worktree`. desk works on its files through the
//! repository's git folder, with an index of desk's own. The `.git` inside the folder is only for
//! the agent's commands.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::TempPath;

use super::lane_preparation::LanePreparation;
use super::paths::{copy_index, has_entries, remove_path};
use super::screen::Objections;
use super::team_repo::TeamRepo;
use crate::fs::lock;
use crate::git::Git;
use crate::protocol::team::Oid;
use crate::sandbox::{self, Sandbox, private_folder};
use crate::store::Dir;
use crate::store::teams::{WorktreeContents, WorktreeFiles, WorktreeRecord};
use crate::{Error, Result};

/// The name of the worktree in which the check runs. No handle starts with an underscore. With
/// `parallel`, the further ones are `_check-2` and so on.
pub const CHECK: &str = "_check";
/// The name of the worktree in which `desk sandbox` runs its command.
pub const SHELL: &str = "_sandbox";

const BRIEF_LOCK_TIMEOUT: Duration = Duration::from_secs(4);

/// A locked worktree, which no other process or thread of desk can work on.
pub struct Worktree<'a> {
    pub(super) repo: &'a TeamRepo,
    pub(super) name: String,
    pub dir: PathBuf,
    pub record: WorktreeRecord,
    /// What desk keeps for the worktree outside its folder: its lock, record, index and excludes.
    pub(super) files: WorktreeFiles,
    /// Runs git in the user's checkout, and passes this worktree's lock on to it.
    pub(super) repository: Git,
    /// What the last capture has left out.
    pub(super) omitted: Objections,
    /// The files that the last capture has found unedited, though git takes them for edited.
    pub(super) unnormalized: BTreeSet<PathBuf>,
    /// The holder insists on its files, so a capture leaves out only what may never land.
    pub(super) is_insisting: bool,
    pub(super) lane_preparation: LanePreparation,
}

impl<'a> Worktree<'a> {
    /// Waits for the worktree's lock, and loads its record. The folder need not exist. A worktree
    /// that desk 0.2.0 made is migrated first.
    pub(super) fn lock(repo: &'a TeamRepo, name: &str) -> Result<Self> {
        let files = WorktreeFiles::lock(&repo.home, &repo.team.channel, name)?;
        let record = repo
            .home
            .worktree(&repo.team.channel, name)?
            .unwrap_or_default();
        let mut worktree = Self {
            repo,
            name: name.into(),
            dir: repo.team.worktree(name),
            record,
            repository: repo.git.clone().with_lock(files.lock_file()),
            files,
            omitted: Objections::new(),
            unnormalized: BTreeSet::new(),
            is_insisting: false,
            lane_preparation: LanePreparation::Unwanted,
        };
        worktree.migrate_if_linked()?;
        Ok(worktree)
    }

    /// Like [`Self::lock`], but times out if a long check is running there.
    pub(super) fn lock_briefly(repo: &'a TeamRepo, name: &str) -> Result<Self> {
        lock::until(Some(Instant::now() + BRIEF_LOCK_TIMEOUT), || {
            Self::lock(repo, name)
        })
    }

    /// Whether a worktree was created completely, and is still there.
    pub fn is_whole(record: &WorktreeRecord, dir: &Path) -> bool {
        (record.is_made || record.linked_dir.is_some()) && dir.join(".git").exists()
    }

    /// Whether this worktree is desk's own, so that nothing in it is anyone's work.
    pub fn is_scratch(&self) -> bool {
        self.is_lane() || self.name == SHELL
    }

    /// Whether checks run in this worktree.
    pub(super) fn is_lane(&self) -> bool {
        self.name.starts_with(CHECK)
    }

    /// Locks a worktree. Returns `None` if it has never been created, or is gone.
    pub fn find(repo: &'a TeamRepo, name: &str) -> Result<Option<Self>> {
        let worktree = Self::lock(repo, name)?;
        Ok(Self::is_whole(&worktree.record, &worktree.dir).then_some(worktree))
    }

    /// Locks a worktree, and creates it at `start` if it is missing.
    pub fn open(repo: &'a TeamRepo, name: &str, start: &Oid) -> Result<Self> {
        Self::lock(repo, name)?.create_if_missing(start)
    }

    pub(super) fn create_if_missing(mut self, start: &Oid) -> Result<Self> {
        if !Self::is_whole(&self.record, &self.dir) {
            self.create(start)?;
        }
        Ok(self)
    }

    pub(super) fn sandbox(&self) -> Sandbox {
        Sandbox {
            channel: self.repo.team.channel.clone(),
            worktree: self.name.clone(),
        }
    }

    /// Posts a note in the team's channel. A failure is only reported.
    pub(super) fn announce(&self, note: &str) {
        self.repo.home.or_report(self.repo.announce(note));
    }

    /// Ends whatever the member has left running in the worktree. The member's own program goes on.
    pub fn end_processes(&self) -> Result<()> {
        self.sandbox().stop(&self.repo.home)?;
        if let Ok(member) = self.name.parse()
            && self.repo.team.file.entry_of(&member).is_some()
        {
            sandbox::end_strays(&self.dir);
        }
        Ok(())
    }

    /// Whether desk has ever begun to create this worktree. Its first step is to assign a port.
    fn owns_folder(&self) -> bool {
        self.record.port != 0
    }

    /// Deletes a scratch worktree with its caches, and creates it again.
    pub(super) fn recreate(&mut self, start: &Oid) -> Result<()> {
        if self.owns_folder() {
            remove_path(&self.dir)?;
        }
        remove_path(&private_folder(&self.repo.team, &self.name))?;
        self.create(start)
    }

    /// Finds an unused path beside the worktree, for files that must not be lost.
    pub(super) fn unused_kept_path(&self) -> PathBuf {
        let mut paths = (1..).map(|number| self.dir.with_extension(format!("kept-{number}")));
        paths.find(|path| !path.exists()).unwrap_or_default()
    }

    /// Removes the worktree's folder if it is empty. Otherwise renames it, and returns the new
    /// path.
    pub(super) fn set_aside(&self) -> Result<Option<PathBuf>> {
        if !self.dir.exists() || fs::remove_dir(&self.dir).is_ok() {
            return Ok(None);
        }
        let kept = self.unused_kept_path();
        fs::rename(&self.dir, &kept).map_err(|cause| Error::io("rename", &self.dir, cause))?;
        Ok(Some(kept))
    }

    /// Frees the worktree's path, unless someone else's files are there.
    fn clear_path(&self) -> Result<()> {
        let shown = self.dir.display();
        if !self.owns_folder() && has_entries(&self.dir) {
            return Err(
                Error::refused(format!("{shown} is in the way, and desk has not made it"))
                    .hint("move it away"),
            );
        }
        if self.owns_folder() && (self.record.is_being_made || self.is_lane()) {
            return remove_path(&self.dir);
        }
        if let Some(kept) = self.set_aside()? {
            let message = format!(
                "{shown} was no whole worktree, and is now {}",
                kept.display()
            );
            self.repo.home.report(&Error::failed(message));
        }
        Ok(())
    }

    pub(super) fn create(&mut self, start: &Oid) -> Result<()> {
        // A sandbox that is running would go on in the old folder.
        self.sandbox().stop(&self.repo.home)?;
        self.clear_path()?;

        WorktreeFiles::making(&self.repo.home, |free_port| {
            let port = if self.owns_folder() {
                self.record.port
            } else {
                free_port
            };
            self.record = WorktreeRecord {
                port,
                is_being_made: true,
                lost_task: self.record.holding.task.or(self.record.lost_task),
                ..WorktreeRecord::default()
            };
            self.save()
        })?;

        Dir::ensure_at(&self.repo.team.root)?;
        fs::create_dir(&self.dir).map_err(|cause| Error::io("create", &self.dir, cause))?;
        remove_path(&self.files.index_path())?;
        self.save_excludes()?;
        self.overwrite(start)?;
        if self.is_lane() {
            self.take_first_inventory(start)?;
        }

        self.record.is_being_made = false;
        self.record.is_made = true;
        self.save()
    }

    pub(super) fn save(&self) -> Result<()> {
        self.files.save(&self.record)
    }

    /// Forgets the worktree's task and its ref, but not what the last snapshot had.
    pub(super) fn clear_task(&mut self) {
        self.record.holding = WorktreeContents {
            saved: self.record.holding.saved.take(),
            ..WorktreeContents::default()
        };
    }

    /// The commit that desk last put the worktree on.
    pub(super) fn base(&self) -> Result<Oid> {
        match &self.record.base {
            Some(base) => Ok(base.clone()),
            None => self.repo.tip(),
        }
    }

    /// Copies desk's index. The copy is deleted unless it is passed to [`Self::save_index`].
    pub(super) fn temporary_index(&self) -> Result<TempPath> {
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

    /// Runs git on this worktree's files, with the repository's git folder and desk's index. It
    /// never reads the worktree's own `.git`, which agents can write.
    pub(super) fn git(&self) -> Result<Git> {
        self.git_with_index(&self.files.index_path())
    }

    /// Like [`Self::git`], but with another index.
    pub(super) fn git_with_index(&self, index: &Path) -> Result<Git> {
        let excludes = self.files.excludes_path();
        let git = self.repository.on_files(&self.dir, index)?;
        Ok(git.with_config(format!("core.excludesFile={}", excludes.display())))
    }

    /// Whether no link or file stands in place of a folder above this path in the worktree. An
    /// agent may have put a link there that leads outside.
    pub(super) fn is_safe_path(&self, path: &Path) -> bool {
        path.ancestors()
            .skip(1)
            .take_while(|folder| *folder != self.dir)
            .all(|folder| !folder.is_symlink() && !folder.is_file())
    }
}
