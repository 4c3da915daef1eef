//! Reads a worktree's files into a tree, as `git add --all` would.
//!
//! desk cannot use `git add` itself. That command runs git in any nested repository that it finds,
//! under settings that an agent may have written.
//!
//! desk's index keeps what the last capture found, so a worktree with no new edit costs two runs.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use xxhash_rust::xxh3::xxh3_64;

use super::paths::read_inside;
use super::screen::FileScreen;
use super::setup_edits::OwnVersions;
use super::worktree::Worktree;
use crate::fs::signature::Signature;
use crate::git::{EntryKind, Git, split_paths};
use crate::landing::screen::{LARGE_BYTES, Objection};
use crate::protocol::team::Oid;
use crate::store::teams::IndexFacts;
use crate::{Error, Result, runtime};

type Paths = BTreeSet<PathBuf>;

/// No index has these bytes.
const NOT_FOLLOWED: &[u8] = b"not followed";

/// The content of a worktree at one moment.
pub(super) struct WorktreeState {
    /// All its files that git does not ignore, except for those that are omitted.
    pub tree: Oid,
    /// The commit that its `HEAD` names.
    pub head: Oid,
}

impl WorktreeState {
    /// The form in which a worktree's record keeps the state.
    pub fn to_record(&self) -> (Oid, Oid) {
        (self.tree.clone(), self.head.clone())
    }
}

/// The entries to remove from an index, and those to write to it.
#[derive(Default)]
struct IndexChanges {
    removed: Paths,
    written: Paths,
}

impl Worktree<'_> {
    /// Writes the worktree's files to the repository as a tree, and imports the commit that its
    /// `HEAD` names. What must not be saved is left out, and noted in `omitted`.
    pub(super) fn capture(&mut self) -> Result<WorktreeState> {
        self.undo_failed_switch()?;
        self.record_setup_output()?;
        self.release_edited_generated_files()?;

        // `git gc` may have pruned objects that only the index named, or the index is damaged.
        let tree = self.update_index().or_else(|_| {
            self.rebuild_index()?;
            self.update_index()
        })?;
        let head = match self.import_ref("HEAD")? {
            Some(head) => head,
            None => self.base()?,
        };
        Ok(WorktreeState { tree, head })
    }

    /// Gives desk's index the entries of the base commit.
    pub(super) fn rebuild_index(&mut self) -> Result<()> {
        self.record.index = None;
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        git.run(&["read-tree", self.base()?.as_str()])?;
        git.ask(&["update-index", "-q", "--refresh"])?;
        self.save_index(index)
    }

    /// What is known of desk's index, unless it has been written since.
    pub(super) fn index_facts(&self) -> Option<IndexFacts> {
        let signature = Signature::of_path(&self.files.index_path())?;
        let facts = self.record.index.clone()?;
        (facts.signature == signature.hash).then_some(facts)
    }

    /// Notes that desk's index has this tree, and has followed the agent's index with these bytes.
    pub(super) fn note_index(&mut self, tree: &Oid, local_index: &[u8]) {
        let signature = Signature::of_path(&self.files.index_path());
        self.record.index = signature.map(|signature| IndexFacts {
            signature: signature.hash,
            tree: tree.clone(),
            followed: xxh3_64(local_index),
        });
    }

    /// Brings desk's index up to date with the files, and returns its tree.
    fn update_index(&mut self) -> Result<Oid> {
        let facts = self.index_facts();
        let local_index = self.local_index().unwrap_or_default();
        let is_followed = facts
            .as_ref()
            .is_some_and(|facts| facts.followed == xxh3_64(&local_index));

        let mut changes = self.find_changes(&local_index, is_followed)?;
        let mut own_versions = self.take_out_setup_edits(&mut changes.written)?;
        self.omit_what_is_objected_to(&self.git()?, &mut changes.written)?;
        if let Some(own) = &mut own_versions {
            let git = self.git()?.in_work_tree(own.folder.path());
            self.omit_what_is_objected_to(&git, &mut own.paths)?;
        }
        // Only the agent's index names an ignored file, so it must be read again for an omitted one.
        let followed: &[u8] = if self.omitted.is_empty() {
            &local_index
        } else {
            NOT_FOLLOWED
        };

        if changes.removed.is_empty()
            && changes.written.is_empty()
            && own_versions.is_none()
            && let Some(facts) = facts
            && self.repository.objects()?.has(&facts.tree)?
        {
            self.note_index(&facts.tree, followed);
            return Ok(facts.tree);
        }
        let tree = self.write_index(&changes, own_versions.as_ref())?;
        self.note_index(&tree, followed);
        Ok(tree)
    }

    fn write_index(&self, changes: &IndexChanges, own: Option<&OwnVersions>) -> Result<Oid> {
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        let write = ["update-index", "--add", "--remove", "--replace"];
        git.run_on_paths(&["update-index", "--force-remove"], &changes.removed)?;
        git.run_on_paths(&write, &changes.written)?;
        if let Some(own) = own {
            git.in_work_tree(own.folder.path())
                .run_on_paths(&write, &own.paths)?;
        }
        let tree = git.text(&["write-tree"])?.parse()?;
        self.save_index(index)?;
        Ok(tree)
    }

    fn find_changes(&mut self, local_index: &[u8], is_followed: bool) -> Result<IndexChanges> {
        let git = self.git()?;
        let mut changes = IndexChanges::default();
        self.omitted.clear();
        // Git would look at the files and at the folders one after the other.
        let (modified, others) = runtime::both(
            || list_files(&git, &["--modified"]),
            || {
                let others = list_files(&git, &["--others", "--exclude-standard"]);
                // This is the quicker of the two, and the rest of a snapshot needs only one core.
                self.lane_preparation.begin_if_wanted(self.repo);
                others
            },
        )?;
        self.unnormalized.clear();
        for path in modified {
            if self.is_as_checked_out(&path)? {
                self.unnormalized.insert(path);
            } else {
                self.sort_in(path, &mut changes)?;
            }
        }
        for path in others {
            self.sort_in(path, &mut changes)?;
        }
        self.omit_changed_submodules()?;
        self.note_commits_in_cloned_submodules()?;

        let has_new_rules = changes
            .written
            .iter()
            .any(|path| path.ends_with(".gitignore"));
        if has_new_rules || !is_followed {
            self.follow_local_index(&git, local_index, &mut changes)?;
        }
        Ok(changes)
    }

    /// Whether a file is just as git has written it. Git takes a file for edited if it was committed
    /// with CRLF, and the attributes now ask for LF.
    pub(super) fn is_as_checked_out(&self, path: &Path) -> Result<bool> {
        let bytes = read_inside(&self.dir, path, LARGE_BYTES).unwrap_or_default();
        if memchr::memmem::find(&bytes, b"\r\n").is_none() {
            return Ok(false);
        }

        let objects = self.repository.objects()?;
        let tree = match self.index_facts() {
            Some(facts) if objects.has(&facts.tree)? => facts.tree,
            _ => self.base()?,
        };
        let Some(entry) = objects.entry(&tree, path)? else {
            return Ok(false);
        };
        let stored = objects
            .small_file(Some(&entry), LARGE_BYTES)?
            .unwrap_or_default();
        let metadata = self.dir.join(path).symlink_metadata();
        let is_executable =
            metadata.is_ok_and(|metadata| metadata.permissions().mode() & 0o100 != 0);
        // Only a file that is stored with a CR can be unnormalized, and asking git costs a run.
        Ok(stored.contains(&b'\r')
            && is_executable == (entry.kind == EntryKind::Executable)
            && (stored == bytes || self.git()?.checked_out(&entry, path)? == bytes))
    }

    /// Decides what to do with a path that is new, changed or gone.
    fn sort_in(&mut self, path: PathBuf, changes: &mut IndexChanges) -> Result<()> {
        let full = self.dir.join(&path);
        let is_gone = self.is_safe_path(&full) && full.symlink_metadata().is_err();
        if is_gone || self.has_file(&path) {
            changes.written.insert(path);
            return Ok(());
        }

        // A tracked repository stays at its recorded commit, and any other is left out.
        if self.is_safe_path(&full) && full.join(".git").exists() {
            let entry = self.repository.objects()?.entry(&self.base()?, &path)?;
            if entry.is_some_and(|entry| entry.kind == EntryKind::Repository) {
                return Ok(());
            }
            self.omitted.insert(path.join(""), Objection::Repository);
        }
        // `ls-files` lists an untracked repository with a final slash.
        if !path.as_os_str().as_bytes().ends_with(b"/") {
            changes.removed.insert(path);
        }
        Ok(())
    }

    /// An ignored file is saved only if the agent's own index has it. This is how its `git add
    /// --force` and `git rm --cached` take effect.
    fn follow_local_index(
        &self,
        git: &Git,
        local_index: &[u8],
        changes: &mut IndexChanges,
    ) -> Result<()> {
        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let mut copy = tempfile::NamedTempFile::new().map_err(failed)?;
        copy.write_all(local_index).map_err(failed)?;
        // An index that is missing or damaged says nothing.
        let Ok(staged) = list_files(&git.clone().with_env("GIT_INDEX_FILE", copy.path()), &[])
        else {
            return Ok(());
        };

        let tracked = list_files(git, &[])?;
        let forced = staged
            .difference(&tracked)
            .filter(|path| self.has_file(path));
        changes.written.extend(forced.cloned());
        if tracked.is_subset(&staged) {
            return Ok(());
        }
        let ignored = list_files(git, &["--cached", "--ignored", "--exclude-standard"])?;
        for path in ignored.difference(&staged) {
            changes.written.remove(path);
            changes.removed.insert(path.clone());
        }
        Ok(())
    }

    /// Moves what is objected to from `paths`, which are in the folder of `git`, into `omitted`.
    fn omit_what_is_objected_to(&mut self, git: &Git, paths: &mut Paths) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }

        let base = self.base()?;
        let mut screen = FileScreen::new(self.repo, &base)?;
        if self.is_insisting {
            screen.be_lenient();
        }
        for path in paths.clone() {
            if self.has_file(&path) && !screen.admits_file(git, &path)? {
                paths.remove(&path);
            }
        }
        self.omitted.append(&mut screen.objections);
        Ok(())
    }

    /// Whether a path that an agent has chosen names a file or a link inside the worktree.
    fn has_file(&self, path: &Path) -> bool {
        let is_plain = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let full = self.dir.join(path);
        is_plain && self.is_safe_path(&full) && (full.is_symlink() || full.is_file())
    }
}

pub(super) fn list_files(git: &Git, options: &[&str]) -> Result<Paths> {
    let output = git.run(&[&["ls-files", "-z"], options].concat())?;
    Ok(split_paths(&output))
}
