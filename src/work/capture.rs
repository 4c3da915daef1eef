//! Reads a worktree's files into a tree, as `git add --all` would.
//!
//! `git add` itself would run git in any repository that it finds there, under that one's settings.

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

/// The mode that git gives a repository inside another.
const GITLINK: &[u8] = b"160000";

/// Paths stay bytes here, since a file whose name is no UTF-8 must land too.
type Paths = BTreeSet<Vec<u8>>;

fn split(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|field| !field.is_empty())
}

fn list(git: &Git, options: &[&str]) -> Result<Paths> {
    let output = git.run(&[&["ls-files", "-z"], options].concat())?;
    Ok(split(&output).map(Vec::from).collect())
}

fn update_index(git: &Git, options: &[&str], paths: &Paths) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let input = Vec::from_iter(
        paths
            .iter()
            .flat_map(|path| path.iter().copied().chain([0])),
    );
    git.run_with(
        &[&["update-index"], options, &["-z", "--stdin"]].concat(),
        &input,
    )
    .map(drop)
}

fn name_of(path: &[u8]) -> String {
    String::from_utf8_lossy(path).into_owned()
}

/// How the index is to change.
#[derive(Default)]
struct IndexChanges {
    removed: Paths,
    written: Paths,
}

impl IndexChanges {
    fn add_edits(&mut self, git: &Git) -> Result<()> {
        let output = git.run(&["diff-files", "-z", "--raw", "--ignore-submodules=dirty"])?;
        let fields = Vec::from_iter(split(&output));
        for [how, path] in fields.as_chunks().0 {
            let modes = Vec::from_iter(how[1..].split(|byte| *byte == b' ').take(2));
            match modes[..] {
                [GITLINK, GITLINK] => false,
                [_, GITLINK] => self.removed.insert(path.to_vec()),
                _ if how.ends_with(b"D") => self.removed.insert(path.to_vec()),
                _ => self.written.insert(path.to_vec()),
            };
        }
        Ok(())
    }
}

impl Worktree<'_> {
    /// The paths in the index of the worktree's own git, unless that is as desk has left it.
    fn own_paths(&self, git: &Git) -> Result<Option<Paths>> {
        let Some(own) = self.own_index() else {
            return Ok(None);
        };
        if fs::read(self.files.index_path()).is_ok_and(|given| given == own) {
            return Ok(None);
        }
        let failed = |cause| Error::io("write in", &std::env::temp_dir(), cause);
        let mut copy = tempfile::NamedTempFile::new().map_err(failed)?;
        copy.write_all(&own).map_err(failed)?;
        Ok(list(&git.clone().with("GIT_INDEX_FILE", copy.path()), &[]).ok())
    }

    fn has_file(&self, path: &[u8]) -> bool {
        let path = Path::new(OsStr::from_bytes(path));
        let is_plain = path
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let full = self.dir.join(path);
        is_plain && self.is_inside(&full) && (full.is_symlink() || full.is_file())
    }

    /// The tree of all its files that git does not ignore, and its `HEAD`. Repositories inside and
    /// copies of private files are left out.
    pub(super) fn capture(&mut self) -> Result<(Oid, Oid)> {
        self.captured = None;
        self.review_litter()?;
        let index = self.index_copy()?;
        let git = self.git()?.with("GIT_INDEX_FILE", &index);
        let mut changes = IndexChanges::default();
        changes.add_edits(&git)?;

        // This is how `git add --force` and `git rm --cached` take effect.
        let mut new = Paths::new();
        if let Some(own) = self.own_paths(&git)? {
            let given = list(&git, &[])?;
            new.extend(
                own.difference(&given)
                    .filter(|path| self.has_file(path))
                    .cloned(),
            );
            changes.removed.extend(given.difference(&own).cloned());
            changes.written.retain(|path| own.contains(path));
        }
        update_index(&git, &["--force-remove"], &changes.removed)?;

        new.append(&mut list(&git, &["--others", "--exclude-standard"])?);
        let copies = BTreeSet::from_iter(self.site.team.copies.iter().map(String::as_bytes));
        self.nested.clear();
        self.exposed_copies.clear();
        for path in new {
            if path.ends_with(b"/") {
                self.nested.push(name_of(&path));
            } else if copies.contains(path.as_slice()) {
                self.exposed_copies.push(name_of(&path));
            } else {
                changes.written.insert(path);
            }
        }
        update_index(&git, &["--add", "--remove", "--replace"], &changes.written)?;

        let tree: Oid = git.text(&["write-tree"])?.parse()?;
        self.captured = Some((index, tree.clone()));
        let head = match self.own_commit("HEAD")? {
            Some(head) => head,
            None => self.base()?,
        };
        Ok((tree, head))
    }
}
