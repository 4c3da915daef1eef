//! File operations for folders whose contents agents and build tools control.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{Mode, OFlags, openat};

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

pub(super) fn has_entries(folder: &Path) -> bool {
    folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
}

pub(super) fn move_path(from: &Path, to: &Path) -> Result<()> {
    let failed = |cause| Error::io("move", from, cause);
    create_parent(to).map_err(failed)?;
    fs::rename(from, to).map_err(failed)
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
    // Opening a pipe would otherwise wait for a writer.
    let opened = rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let Ok(mut file) = opened.map(File::from) else {
        return NO_CONTENT;
    };
    let mut bytes = Vec::new();
    let is_file = file.metadata().is_ok_and(|metadata| metadata.is_file());
    if !is_file || file.read_to_end(&mut bytes).is_err() {
        return NO_CONTENT;
    }
    xxhash_rust::xxh3::xxh3_64(&bytes)
}

/// Opens a file under `top`, and follows no link on the way. An agent may put one there at any time.
fn open_inside(top: &Path, path: &Path, flags: OFlags) -> io::Result<File> {
    let no_links = OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut folder = OwnedFd::from(File::open(top)?);
    for name in path.parent().unwrap_or(path) {
        folder = openat(&folder, name, OFlags::DIRECTORY | no_links, Mode::empty())?;
    }
    let name = path.file_name().unwrap_or_default();
    Ok(openat(&folder, name, flags | no_links, Mode::RUSR | Mode::WUSR)?.into())
}

/// Reads a plain file of a worktree, unless it has over `limit` bytes.
pub(super) fn read_inside(top: &Path, path: &Path, limit: u64) -> Option<Vec<u8>> {
    let file = open_inside(top, path, OFlags::RDONLY | OFlags::NONBLOCK).ok()?;
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > limit {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// Copies a file to a path of a worktree at which there is none.
pub(super) fn copy_inside(from: &Path, top: &Path, path: &Path) -> io::Result<()> {
    let mut from = File::open(from)?;
    let mut to = open_inside(top, path, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
    io::copy(&mut from, &mut to)?;
    to.set_permissions(from.metadata()?.permissions())
}
