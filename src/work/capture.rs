//! Reads a worktree's files into a tree, as `git add --all` would.
//!
//! desk cannot use `git add` itself. That command runs git in any nested repository that it finds,
//! under settings that an agent may have written.
//!
//! desk's index keeps what the last capture found, so a worktree with no new edit costs one run.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::paths::hash_file;
use super::screen::FileScreen;
use super::worktree::Worktree;
use crate::fs::signature::Signature;
use crate::git::{EntryKind, Git};
use crate::landing::screen::Objection;
use crate::protocol::team::Oid;
use crate::protocol::text::digest;
use crate::store::teams::IndexFacts;
use crate::{Error, Result};

type Paths = BTreeSet<PathBuf>;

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
            followed: digest(local_index),
        });
    }

    /// Brings desk's index up to date with the files, and returns its tree.
    fn update_index(&mut self) -> Result<Oid> {
        let facts = self.index_facts();
        let local_index = self.local_index().unwrap_or_default();
        let is_followed = facts
            .as_ref()
            .is_some_and(|facts| facts.followed == digest(&local_index));

        let mut changes = self.find_changes(&local_index, is_followed)?;
        self.leave_out_what_is_not_work(&mut changes.written)?;
        if changes.removed.is_empty()
            && changes.written.is_empty()
            && let Some(facts) = facts
            && self.repository.objects()?.has(&facts.tree)?
        {
            self.note_index(&facts.tree, &local_index);
            return Ok(facts.tree);
        }

        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        git.run_on_paths(&["update-index", "--force-remove"], &changes.removed)?;
        let write = ["update-index", "--add", "--remove", "--replace"];
        git.run_on_paths(&write, &changes.written)?;
        let tree: Oid = git.text(&["write-tree"])?.parse()?;
        self.save_index(index)?;
        self.note_index(&tree, &local_index);
        Ok(tree)
    }

    fn find_changes(&mut self, local_index: &[u8], is_followed: bool) -> Result<IndexChanges> {
        let git = self.git()?;
        let mut changes = IndexChanges::default();
        self.omitted.clear();
        for path in list_files(&git, &["--modified", "--others", "--exclude-standard"])? {
            self.sort_in(path, &mut changes)?;
        }

        let has_new_rules = changes
            .written
            .iter()
            .any(|path| path.ends_with(".gitignore"));
        if has_new_rules || !is_followed {
            self.follow_local_index(&git, local_index, &mut changes)?;
        }
        Ok(changes)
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

    /// Drops the set-up's edits from `paths`, and moves those that are objected to into `omitted`.
    fn leave_out_what_is_not_work(&mut self, paths: &mut Paths) -> Result<()> {
        let dir = self.dir.clone();
        let edits = &mut self.record.setup_edits;
        edits.retain(|path, hash| hash_file(&dir.join(path)) == *hash);
        paths.retain(|path| !edits.contains_key(&*path.to_string_lossy()));
        if paths.is_empty() {
            return Ok(());
        }

        let base = self.base()?;
        let mut screen = FileScreen::new(self.repo, &base)?;
        if self.is_insisting {
            screen.be_lenient();
        }
        for path in paths.clone() {
            if self.has_file(&path) && !screen.admits_file(&dir, &path)? {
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
    let fields = output.split(|byte| *byte == 0);
    Ok(fields
        .filter(|field| !field.is_empty())
        .map(|field| OsStr::from_bytes(field).into())
        .collect())
}
