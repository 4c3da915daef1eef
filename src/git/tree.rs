//! Looks files up in git's trees, and compares two trees.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::objects::Objects;
use crate::protocol::team::Oid;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    File,
    Executable,
    Link,
    Folder,
    /// A commit of another repository, as for a submodule.
    Repository,
}

impl EntryKind {
    fn of_mode(mode: &[u8]) -> Self {
        match mode {
            b"100755" => Self::Executable,
            b"120000" => Self::Link,
            b"40000" | b"040000" => Self::Folder,
            b"160000" => Self::Repository,
            _ => Self::File,
        }
    }

    pub(super) fn mode(self) -> &'static str {
        match self {
            Self::File => "100644",
            Self::Executable => "100755",
            Self::Link => "120000",
            Self::Folder => "40000",
            Self::Repository => "160000",
        }
    }

    pub fn is_file(self) -> bool {
        matches!(self, Self::File | Self::Executable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TreeEntry {
    pub kind: EntryKind,
    pub id: Oid,
}

/// A path whose entry differs between two trees. Neither entry is a folder.
#[derive(Clone, Debug)]
pub struct TreeChange {
    pub path: PathBuf,
    pub old: Option<TreeEntry>,
    pub new: Option<TreeEntry>,
}

impl TreeChange {
    /// The path, for a message.
    pub fn name(&self) -> String {
        self.path.to_string_lossy().into_owned()
    }

    /// Whether the two changes are to one file, or one has a file where the other has a folder.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.path.starts_with(&other.path) || other.path.starts_with(&self.path)
    }
}

/// The entries of one folder, by name.
type TreeListing = BTreeMap<OsString, TreeEntry>;

impl Objects {
    /// A missing tree is empty.
    fn list(&self, tree: Option<&Oid>) -> Result<TreeListing> {
        let Some(tree) = tree else {
            return Ok(TreeListing::new());
        };
        let id_bytes = tree.as_str().len() / 2;
        parse(&self.content(tree)?, id_bytes)
            .ok_or_else(|| Error::failed(format!("the tree {tree} is damaged")))
    }

    /// What a commit or a tree has at a path.
    pub fn entry(&self, commit: &Oid, path: &Path) -> Result<Option<TreeEntry>> {
        let mut entry = TreeEntry {
            kind: EntryKind::Folder,
            id: self.tree_of(commit)?,
        };
        for name in path {
            let Some(inner) = self.list(folder_id(Some(&entry)))?.remove(name) else {
                return Ok(None);
            };
            entry = inner;
        }
        Ok(Some(entry))
    }

    /// The content of a file in a commit or a tree, unless it has over `limit` bytes.
    pub fn file(&self, commit: &Oid, path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
        self.small_file(self.entry(commit, path)?.as_ref(), limit)
    }

    /// The content of an entry, if it is a file of at most `limit` bytes.
    pub fn small_file(&self, entry: Option<&TreeEntry>, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(entry) = entry else {
            return Ok(None);
        };
        if !entry.kind.is_file() || self.size(&entry.id)? > limit {
            return Ok(None);
        }
        self.content(&entry.id).map(Some)
    }

    /// Lists the files that differ between two commits or trees, in the order of their paths.
    pub(super) fn diff(&self, from: &Oid, to: &Oid) -> Result<Vec<TreeChange>> {
        let mut changes = Vec::new();
        let old_root = Some(self.tree_of(from)?);
        let new_root = Some(self.tree_of(to)?);
        let mut pending = vec![(PathBuf::new(), old_root, new_root)];

        while let Some((folder, old_tree, new_tree)) = pending.pop() {
            if old_tree == new_tree {
                continue;
            }
            let old_entries = self.list(old_tree.as_ref())?;
            let new_entries = self.list(new_tree.as_ref())?;
            let names: BTreeSet<_> = old_entries.keys().chain(new_entries.keys()).collect();
            for name in names {
                let old = old_entries.get(name);
                let new = new_entries.get(name);
                if old == new {
                    continue;
                }
                // A name may be a folder on one side, and a file on the other.
                let path = folder.join(name);
                pending.push((
                    path.clone(),
                    folder_id(old).cloned(),
                    folder_id(new).cloned(),
                ));
                let old = unless_folder(old);
                let new = unless_folder(new);
                if old != new {
                    changes.push(TreeChange { path, old, new });
                }
            }
        }
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(changes)
    }
}

fn folder_id(entry: Option<&TreeEntry>) -> Option<&Oid> {
    let folder = entry.filter(|entry| entry.kind == EntryKind::Folder)?;
    Some(&folder.id)
}

fn unless_folder(entry: Option<&TreeEntry>) -> Option<TreeEntry> {
    entry
        .filter(|entry| entry.kind != EntryKind::Folder)
        .cloned()
}

/// Each entry of a tree is its mode, a space, its name, a zero byte, and the bytes of its id.
fn parse(mut bytes: &[u8], id_bytes: usize) -> Option<TreeListing> {
    let mut entries = TreeListing::new();
    while !bytes.is_empty() {
        let (mode, rest) = bytes.split_at(memchr::memchr(b' ', bytes)?);
        let (name, rest) = rest[1..].split_at(memchr::memchr(0, &rest[1..])?);
        let (id, rest) = rest[1..].split_at_checked(id_bytes)?;
        let entry = TreeEntry {
            kind: EntryKind::of_mode(mode),
            id: Oid::from_bytes(id)?,
        };
        entries.insert(OsStr::from_bytes(name).into(), entry);
        bytes = rest;
    }
    Some(entries)
}
