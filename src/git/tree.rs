//! Looks files up in git's trees, and compares two trees.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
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

    /// Whether a file has got new content, and is otherwise as it was.
    pub fn is_edit(&self) -> bool {
        let old_kind = self.old.as_ref().map(|entry| entry.kind);
        let new_kind = self.new.as_ref().map(|entry| entry.kind);
        old_kind == new_kind && new_kind.is_some_and(EntryKind::is_file)
    }

    pub(super) fn is_edit_or_new_file(&self) -> bool {
        let is_file = self.new.as_ref().is_some_and(|new| new.kind.is_file());
        self.is_edit() || (self.old.is_none() && is_file)
    }

    /// Whether the two changes are to one file, or one has a file where the other has a folder.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.path.starts_with(&other.path) || other.path.starts_with(&self.path)
    }
}

/// An entry as a tree stores it. Most are only compared, and so are never decoded.
#[derive(Clone, Copy, PartialEq, Eq)]
struct RawEntry<'a> {
    mode: &'a [u8],
    id: &'a [u8],
}

impl RawEntry<'_> {
    fn decode(self) -> Option<TreeEntry> {
        Some(TreeEntry {
            kind: EntryKind::of_mode(self.mode),
            id: Oid::from_bytes(self.id)?,
        })
    }
}

/// One folder of a commit.
#[derive(Default)]
struct TreeObject {
    bytes: Vec<u8>,
    id_bytes: usize,
}

impl TreeObject {
    /// The entries by their names.
    fn entries(&self) -> Result<BTreeMap<&[u8], RawEntry<'_>>> {
        parse(&self.bytes, self.id_bytes)
            .ok_or_else(|| Error::failed("the repository has a damaged tree"))
    }
}

impl Objects {
    /// A missing tree is empty.
    fn tree(&self, id: Option<&Oid>) -> Result<TreeObject> {
        let Some(id) = id else {
            return Ok(TreeObject::default());
        };
        Ok(TreeObject {
            bytes: self.content(id)?,
            id_bytes: id.as_str().len() / 2,
        })
    }

    /// What a commit or a tree has at a path.
    pub fn entry(&self, commit: &Oid, path: &Path) -> Result<Option<TreeEntry>> {
        let mut entry = Some(TreeEntry {
            kind: EntryKind::Folder,
            id: self.tree_of(commit)?,
        });
        for name in path {
            let tree = self.tree(folder_id(entry.as_ref()))?;
            let raw = tree.entries()?.remove(name.as_bytes());
            entry = raw.and_then(RawEntry::decode);
        }
        Ok(entry)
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
            let old_tree = self.tree(old_tree.as_ref())?;
            let new_tree = self.tree(new_tree.as_ref())?;
            let old_entries = old_tree.entries()?;
            let new_entries = new_tree.entries()?;
            let names: BTreeSet<_> = old_entries.keys().chain(new_entries.keys()).collect();
            for name in names {
                let old = old_entries.get(name).copied();
                let new = new_entries.get(name).copied();
                if old == new {
                    continue;
                }
                let old = old.and_then(RawEntry::decode);
                let new = new.and_then(RawEntry::decode);
                // A name may be a folder on one side, and a file on the other.
                let path = folder.join(OsStr::from_bytes(name));
                pending.push((
                    path.clone(),
                    folder_id(old.as_ref()).cloned(),
                    folder_id(new.as_ref()).cloned(),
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

fn unless_folder(entry: Option<TreeEntry>) -> Option<TreeEntry> {
    entry.filter(|entry| entry.kind != EntryKind::Folder)
}

/// Each entry of a tree is its mode, a space, its name, a zero byte, and the bytes of its id.
fn parse(mut bytes: &[u8], id_bytes: usize) -> Option<BTreeMap<&[u8], RawEntry<'_>>> {
    let mut entries = Vec::new();
    while !bytes.is_empty() {
        let (mode, rest) = bytes.split_at(memchr::memchr(b' ', bytes)?);
        let (name, rest) = rest[1..].split_at(memchr::memchr(0, &rest[1..])?);
        let (id, rest) = rest[1..].split_at_checked(id_bytes)?;
        entries.push((name, RawEntry { mode, id }));
        bytes = rest;
    }
    Some(BTreeMap::from_iter(entries))
}
