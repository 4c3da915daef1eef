//! Keeps what the set-up has changed in tracked files out of a member's work.
//!
//! A file that only the set-up has changed is left out of a capture. If an agent edits it too, the
//! capture gets a version that has the agent's edits alone.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::paths::{create_parent, hash_file, read_inside};
use super::worktree::Worktree;
use crate::landing::own_edits;
use crate::landing::screen::LARGE_BYTES;
use crate::store::teams::SetupVersions;
use crate::{Error, Result};

/// Stands for the hash of a file that an agent has edited after the set-up, and matches no file.
const EDITED_SINCE: u64 = 1;

/// Files that both the set-up and an agent have edited, with the set-up's changes taken out.
pub(super) struct OwnVersions {
    /// This has each file at its path in the worktree.
    pub folder: TempDir,
    pub paths: BTreeSet<PathBuf>,
}

impl Worktree<'_> {
    /// Records that the set-up has just changed these tracked files.
    pub(super) fn note_setup_edits(&mut self, paths: Vec<String>) -> Result<()> {
        let mut versions = self.files.setup_versions()?;
        versions
            .files
            .retain(|path, _| self.record.setup_edits.contains_key(path));
        for path in paths {
            versions.files.remove(&path);
            if let Some(original) = self.indexed_text(&path)
                && let Some(set_up) = self.text_on_disk(path.as_ref())
            {
                let both = SetupVersions { original, set_up };
                versions.files.insert(path.clone(), both);
            }
            let hash = hash_file(&self.dir.join(&path));
            self.record.setup_edits.insert(path, hash);
        }
        self.files.save_setup_versions(&versions)
    }

    /// Takes the files that the set-up has changed out of `changed`, unless an agent has replaced
    /// or removed them. Returns the agent's own versions of those that it has edited.
    pub(super) fn take_out_setup_edits(
        &mut self,
        changed: &mut BTreeSet<PathBuf>,
    ) -> Result<Option<OwnVersions>> {
        if self.record.setup_edits.is_empty() {
            return Ok(None);
        }
        let versions = self.files.setup_versions()?;
        let mut own_texts = BTreeMap::new();
        for (name, hash) in self.record.setup_edits.clone() {
            let path = PathBuf::from(&name);
            if hash_file(&self.dir.join(&path)) == hash {
                changed.remove(&path);
            } else if let Some(SetupVersions { original, set_up }) = versions.files.get(&name)
                && let Some(edited) = self.text_on_disk(&path)
            {
                changed.remove(&path);
                own_texts.insert(path, own_edits::without_setup(original, set_up, &edited));
                // If the agent undoes its edit, that must reach the index too.
                self.record.setup_edits.insert(name, EDITED_SINCE);
            } else {
                self.record.setup_edits.remove(&name);
            }
        }
        if own_texts.is_empty() {
            return Ok(None);
        }
        self.write_own_versions(own_texts).map(Some)
    }

    fn write_own_versions(&self, texts: BTreeMap<PathBuf, String>) -> Result<OwnVersions> {
        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let folder = tempfile::tempdir().map_err(failed)?;
        for (path, text) in &texts {
            let copy = folder.path().join(path);
            let permissions = self
                .dir
                .join(path)
                .metadata()
                .map_err(failed)?
                .permissions();
            create_parent(&copy).map_err(failed)?;
            fs::write(&copy, text).map_err(failed)?;
            fs::set_permissions(&copy, permissions).map_err(failed)?;
        }
        let paths = texts.into_keys().collect();
        Ok(OwnVersions { folder, paths })
    }

    /// What git would write for a file of desk's index, if that is text.
    fn indexed_text(&self, path: &str) -> Option<String> {
        let arguments = ["cat-file", "--filters", &format!(":0:{path}")];
        String::from_utf8(self.git().ok()?.run(&arguments).ok()?).ok()
    }

    /// A link, and a large or binary file, have no lines to tell apart.
    fn text_on_disk(&self, path: &Path) -> Option<String> {
        String::from_utf8(read_inside(&self.dir, path, LARGE_BYTES)?).ok()
    }
}
