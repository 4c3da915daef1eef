//! File operations for folders whose contents agents and build tools control.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Error, Result};

/// Removes a file, a link or a whole folder. A missing path is no error.
pub(super) fn remove_path(path: &Path) -> Result<()> {
    let Ok(metadata) = path.symlink_metadata() else {
        return Ok(());
    };
    let removed = if metadata.is_dir() {
        remove_folder(path)
    } else {
        fs::remove_file(path)
    };
    removed.map_err(|cause| Error::io("remove", path, cause))
}

fn remove_folder(path: &Path) -> io::Result<()> {
    if fs::remove_dir_all(path).is_ok() {
        return Ok(());
    }
    // Some tools, such as Go, make the folders of their cache read-only.
    make_folders_writable(path);
    fs::remove_dir_all(path)
}

fn make_folders_writable(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        let _ = fs::set_permissions(&folder, PermissionsExt::from_mode(0o700));
        let Ok(entries) = folder.read_dir() else {
            continue;
        };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
}

pub(super) fn remove_empty_parents(path: &Path) {
    for folder in path.ancestors().skip(1) {
        if fs::remove_dir(folder).is_err() {
            break;
        }
    }
}

/// Whether this is a folder with nothing in it, which its owner may write.
pub(super) fn is_empty_folder(path: &Path) -> bool {
    let is_usable = path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir() && metadata.permissions().mode() & 0o777 == 0o700);
    is_usable
        && path
            .read_dir()
            .is_ok_and(|mut entries| entries.next().is_none())
}

pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => fs::create_dir_all(parent),
        None => Ok(()),
    }
}

/// Copies a git index. A missing one is not copied, since git takes that for an empty index.
pub(super) fn copy_index(from: &Path, to: &Path) -> io::Result<()> {
    let Ok(mut from) = File::open(from) else {
        return Ok(());
    };
    let mut to = File::create(to)?;
    io::copy(&mut from, &mut to)?;
    // Git trusts an entry's cached file status only if the file is older than the index. With a
    // newer time on the copy, git could miss an edit made just as the index was written.
    to.set_modified(from.metadata()?.modified()?)
}

/// What [`hash_file`] returns for a folder, or for a file that is missing or cannot be read.
pub(super) const NO_CONTENT: u64 = 0;

/// Hashes a file's content.
pub(super) fn hash_file(path: &Path) -> u64 {
    if path.is_file()
        && let Ok(bytes) = fs::read(path)
    {
        xxhash_rust::xxh3::xxh3_64(&bytes)
    } else {
        NO_CONTENT
    }
}
