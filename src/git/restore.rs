//! Writes some of a checkout's files, and undoes a checkout that has failed half way.

use std::collections::HashMap;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::Git;
use super::tree::{EntryKind, TreeChange, TreeEntry};
use crate::protocol::team::Oid;
use crate::{Error, Result};

/// For a larger change, git is quicker if it goes through the whole tree.
const MAX_RESTORED_PATHS: usize = 50;

impl Git {
    /// Gives the index and the files those of `commit`, from which they differ by `changes`. No file
    /// may have an edit.
    pub fn write_changes(&self, commit: &Oid, changes: &[TreeChange]) -> Result<()> {
        if changes.len() > MAX_RESTORED_PATHS
            || !changes.iter().all(TreeChange::is_edit_or_new_file)
        {
            self.run(&["read-tree", "-m", "-u", commit.as_str()])?;
            return Ok(());
        }
        let source = format!("--source={commit}");
        let paths = changes.iter().map(|change| &change.path);
        self.run_on_pathspecs(
            &["restore", "--quiet", "--staged", "--worktree", &source],
            paths,
        )
    }

    /// Gives the index and the files their old entries again, after git has begun to make these
    /// `changes`. The files must have had no edit when it began. One that has since been edited
    /// stays as it is.
    pub fn undo_checkout(&self, changes: &[TreeChange]) -> Result<()> {
        let index = self.index_entries()?;
        let mut entries = Vec::new();
        let mut staged_by_git = Vec::new();
        let mut to_write = Vec::new();
        // The deepest paths come first, so that a new folder is gone before its file returns.
        for change in changes.iter().rev() {
            let staged = index.get(change.path.as_os_str().as_bytes());
            // Git writes no file that has the flag `skip-worktree`.
            if staged.is_some_and(|entry| entry.starts_with("S ")) {
                continue;
            }
            let is_new_version = match (staged, &change.new) {
                (Some(entry), Some(new)) => {
                    entry.contains(&format!("{} {}", new.kind.mode(), new.id))
                }
                (staged, new) => staged.is_none() && new.is_none(),
            };
            if is_new_version {
                staged_by_git.extend(index_line(change));
            }
            entries.extend(index_line(change));
            if self.is_written_by_git(change)? {
                self.remove_with_empty_folders(&change.path)?;
            }
            if change.old.is_some() && self.dir.join(&change.path).symlink_metadata().is_err() {
                to_write.push(&change.path);
            }
        }

        // The files come first, through an index of their own, since the real one may be locked.
        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let folder = tempfile::tempdir().map_err(failed)?;
        let set_entries = ["update-index", "-z", "--index-info"];
        let scratch = self
            .clone()
            .with_env("GIT_INDEX_FILE", folder.path().join("index"));
        scratch.run_with_input(&set_entries, &entries)?;
        scratch.run_on_paths(&["checkout-index"], to_write)?;

        if !staged_by_git.is_empty() {
            self.run_with_input(&set_entries, &staged_by_git)?;
        }
        // This only spares the next command some work.
        let _ = self.ask(&["update-index", "-q", "--refresh"]);
        Ok(())
    }

    /// Each path of the index, with its flag, mode, id and stage as `ls-files` prints them.
    fn index_entries(&self) -> Result<HashMap<Vec<u8>, String>> {
        let listing = self.run(&["ls-files", "-z", "-t", "--stage"])?;
        let mut entries = HashMap::new();
        for line in listing.split(|byte| *byte == 0) {
            if let Some(tab) = memchr::memchr(b'\t', line) {
                let entry = String::from_utf8_lossy(&line[..tab]).into_owned();
                entries.insert(line[tab + 1..].to_vec(), entry);
            }
        }
        Ok(entries)
    }

    /// Whether the file on disk is the new version, or is either version cut short.
    fn is_written_by_git(&self, change: &TreeChange) -> Result<bool> {
        let path = self.dir.join(&change.path);
        let mut folders = change.path.ancestors().skip(1);
        let is_behind_link = folders.any(|folder| self.dir.join(folder).is_symlink());
        if is_behind_link {
            return Ok(false);
        }
        let on_disk = match path.read_link() {
            Ok(target) => target.as_os_str().as_bytes().to_vec(),
            Err(_) if path.is_file() => {
                fs::read(&path).map_err(|cause| Error::io("read", &path, cause))?
            }
            Err(_) => return Ok(false),
        };

        if let Some(new) = &change.new
            && self.checked_out(new, &change.path)?.starts_with(&on_disk)
        {
            return Ok(true);
        }
        // An earlier try at this may itself have been cut short.
        let Some(old) = &change.old else {
            return Ok(false);
        };
        let old = self.checked_out(old, &change.path)?;
        Ok(old.starts_with(&on_disk) && old != on_disk)
    }

    /// The bytes that git writes for an entry at this path, after filters such as Git LFS.
    pub fn checked_out(&self, entry: &TreeEntry, path: &Path) -> Result<Vec<u8>> {
        match entry.kind {
            EntryKind::Link => self.objects()?.content(&entry.id),
            EntryKind::Folder | EntryKind::Repository => Ok(Vec::new()),
            EntryKind::File | EntryKind::Executable => {
                let path = format!("--path={}", path.display());
                self.run(&["cat-file", "--filters", &path, entry.id.as_str()])
            }
        }
    }

    fn remove_with_empty_folders(&self, path: &Path) -> Result<()> {
        let full = self.dir.join(path);
        fs::remove_file(&full).map_err(|cause| Error::io("remove", &full, cause))?;
        for folder in path.ancestors().skip(1) {
            if folder.as_os_str().is_empty() || fs::remove_dir(self.dir.join(folder)).is_err() {
                break;
            }
        }
        Ok(())
    }
}

/// The line with which `update-index --index-info` restores a path. The mode 0 removes it.
fn index_line(change: &TreeChange) -> Vec<u8> {
    let entry = match (&change.old, &change.new) {
        (Some(old), _) => format!("{} {}\t", old.kind.mode(), old.id),
        (None, Some(new)) => format!("0 {}\t", new.id),
        (None, None) => return Vec::new(),
    };
    [entry.as_bytes(), change.path.as_os_str().as_bytes(), b"\0"].concat()
}
