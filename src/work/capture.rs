//! Reads a worktree's files into a tree, as `git add --all` would.
//!
//! desk cannot use `git add` itself. That command runs git in any nested repository that it finds,
//! under settings that an agent may have written.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use super::git::Git;
use super::worktree::Worktree;
use crate::protocol::team::Oid;
use crate::{Error, Result};

/// The mode that git gives a nested repository.
const GITLINK: &[u8] = b"160000";

/// Paths stay bytes here, since a file whose name is not UTF-8 must land too.
type Paths = BTreeSet<Vec<u8>>;

/// The content of a worktree at one moment.
pub(super) struct WorktreeState {
    /// All its files that git does not ignore.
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

impl Worktree<'_> {
    /// Writes the worktree's files to the repository as a tree, and imports the commit that its
    /// `HEAD` names.
    ///
    /// Nested repositories and copies of private files are left out, and noted in `nested_repos`
    /// and `exposed_copies`. The index of the tree is kept in `captured`, for a later
    /// [`Self::switch_files`].
    pub(super) fn capture(&mut self) -> Result<WorktreeState> {
        self.captured = None;
        self.release_edited_generated_files()?;
        let index = self.temporary_index()?;
        let git = self.git_with_index(&index)?;
        let mut changes = IndexChanges::of_tracked_files(&git)?;

        // Where the agent's index differs from desk's, follow the agent's. This is how its `git add
        // --force` and `git rm --cached` take effect.
        let mut new_paths = Paths::new();
        if let Some(staged) = self.paths_staged_by_agent(&git)? {
            let tracked = list_files(&git, &[])?;
            let added = staged.difference(&tracked);
            new_paths.extend(added.filter(|path| self.has_file(path)).cloned());
            changes.removed.extend(tracked.difference(&staged).cloned());
            changes.written.retain(|path| staged.contains(path));
        }
        update_index(&git, &["--force-remove"], &changes.removed)?;

        new_paths.append(&mut list_files(&git, &["--others", "--exclude-standard"])?);
        let private_files: BTreeSet<&[u8]> =
            self.repo.team.copies.iter().map(String::as_bytes).collect();
        self.nested_repos.clear();
        self.exposed_copies.clear();
        for path in new_paths {
            // `ls-files` does not enter a nested repository, and lists it with a final slash.
            if path.ends_with(b"/") {
                self.nested_repos.push(display_name(&path));
            } else if private_files.contains(path.as_slice()) {
                self.exposed_copies.push(display_name(&path));
            } else {
                changes.written.insert(path);
            }
        }
        update_index(&git, &["--add", "--remove", "--replace"], &changes.written)?;

        let tree: Oid = git.text(&["write-tree"])?.parse()?;
        self.captured = Some((index, tree.clone()));
        let head = match self.import_ref("HEAD")? {
            Some(head) => head,
            None => self.base()?,
        };
        Ok(WorktreeState { tree, head })
    }

    /// Lists the index of the worktree's local git. Returns `None` if that index is as desk left
    /// it, or cannot be read.
    fn paths_staged_by_agent(&self, git: &Git) -> Result<Option<Paths>> {
        let Some(local_index) = self.local_index() else {
            return Ok(None);
        };
        if fs::read(self.files.index_path()).is_ok_and(|desk_index| desk_index == local_index) {
            return Ok(None);
        }

        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let mut copy = tempfile::NamedTempFile::new().map_err(failed)?;
        copy.write_all(&local_index).map_err(failed)?;
        let git = git.clone().with_env("GIT_INDEX_FILE", copy.path());
        Ok(list_files(&git, &[]).ok())
    }

    /// Whether a path that an agent has chosen names a file or a link inside the worktree.
    fn has_file(&self, path: &[u8]) -> bool {
        let path = Path::new(OsStr::from_bytes(path));
        let is_plain = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let full = self.dir.join(path);
        is_plain && self.is_safe_path(&full) && (full.is_symlink() || full.is_file())
    }
}

/// The entries to remove from an index, and those to write to it.
#[derive(Default)]
struct IndexChanges {
    removed: Paths,
    written: Paths,
}

impl IndexChanges {
    fn of_tracked_files(git: &Git) -> Result<Self> {
        let output = git.run(&["diff-files", "-z", "--raw", "--ignore-submodules=dirty"])?;
        let fields: Vec<&[u8]> = split_fields(&output).collect();

        let mut changes = Self::default();
        // A status has the form `:OLD_MODE NEW_MODE OLD_ID NEW_ID LETTER`.
        for [status, path] in fields.as_chunks().0 {
            let mut modes = status[1..].split(|byte| *byte == b' ');
            let was_repo = modes.next() == Some(GITLINK);
            let is_repo = modes.next() == Some(GITLINK);
            // A tracked nested repository stays at its recorded commit. A file that has become a
            // repository counts as deleted.
            if was_repo && is_repo {
                continue;
            }
            if is_repo || status.ends_with(b"D") {
                changes.removed.insert(path.to_vec());
            } else {
                changes.written.insert(path.to_vec());
            }
        }
        Ok(changes)
    }
}

fn split_fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

fn list_files(git: &Git, options: &[&str]) -> Result<Paths> {
    let output = git.run(&[&["ls-files", "-z"], options].concat())?;
    Ok(split_fields(&output).map(Vec::from).collect())
}

fn update_index(git: &Git, options: &[&str], paths: &Paths) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let mut input = Vec::new();
    for path in paths {
        input.extend_from_slice(path);
        input.push(0);
    }
    let arguments = [&["update-index"], options, &["-z", "--stdin"]].concat();
    git.run_with_input(&arguments, &input)?;
    Ok(())
}

fn display_name(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into_owned()
}
