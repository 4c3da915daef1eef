//! An open folder. Every access is relative to it and follows no symlink, because sandboxed
//! agents can write under `channels/` and must not steer our writes elsewhere.

use std::fs::{DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self as sys, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::ids;
use crate::platform::system;
use crate::{Error, Result};

/// [`Dir::open_log`] starts a new file once a log is larger than this.
const MAX_LOG_BYTES: u64 = 1024 * 1024;

/// How often creating a file is tried while other processes race to create it too.
const CREATE_TRIES: usize = 8;

/// A new folder is durable only once its parent is synced, and that parent may be new too. This
/// many levels are synced.
const SYNCED_ANCESTORS: usize = 3;

/// How many random hex digits keep the names of damaged files apart.
const ASIDE_SUFFIX_DIGITS: usize = 8;

/// A file under this size is read with one call.
const SMALL_FILE_BYTES: usize = 1024;

/// The temporary name of a [`PendingFile`] starts with this.
const DRAFT_PREFIX: &str = ".draft-";

#[derive(Clone, Copy, Debug)]
pub enum OpenMode {
    Read,
    /// Opens the file for appending and reading.
    Append,
    /// Opens the file for reading, and for writing at any offset.
    Update,
}

impl OpenMode {
    fn flags(self) -> OFlags {
        match self {
            Self::Read => OFlags::RDONLY,
            Self::Append => OFlags::RDWR | OFlags::APPEND,
            Self::Update => OFlags::RDWR,
        }
    }

    /// Returns the word that an error uses for what could not be done.
    fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Append | Self::Update => "write",
        }
    }
}

#[derive(Debug)]
pub struct Dir {
    handle: File,
    path: PathBuf,
}

fn unless_missing<T>(result: rustix::io::Result<T>) -> rustix::io::Result<Option<T>> {
    match result {
        Err(Errno::NOENT) => Ok(None),
        other => other.map(Some),
    }
}

impl Dir {
    /// Opens a folder, if it exists. Links in `path` itself are followed, because the user chose
    /// it.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let fd = unless_missing(sys::open(path, flags, Mode::empty()))
            .map_err(|cause| Error::io("open", path, cause))?;
        Ok(fd.map(|fd| Self {
            handle: fd.into(),
            path: path.to_owned(),
        }))
    }

    /// Like [`Self::at`], but creates the folder and its parents, durably, if they are missing.
    pub fn ensure_at(path: &Path) -> Result<Self> {
        if let Some(dir) = Self::at(path)? {
            return Ok(dir);
        }
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(|cause| Error::io("create", path, cause))?;

        for parent in path.ancestors().skip(1).take(SYNCED_ANCESTORS) {
            // We may be allowed to pass through a folder that we cannot open.
            let _ = File::open(parent).and_then(|parent| parent.sync_all());
        }
        Self::at(path)?.ok_or_else(|| Error::io("open", path, Errno::NOENT))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn path_of(&self, name: &str) -> PathBuf {
        self.path.join(name)
    }

    pub fn as_file(&self) -> &File {
        &self.handle
    }

    /// Describes a failure to `verb` the entry `name`. If that is a symlink, the error says so.
    pub fn error(&self, verb: &str, name: &str, cause: impl Into<std::io::Error>) -> Error {
        let path = self.path_of(name);
        if path.is_symlink() {
            let path = path.display();
            return Error::refused(format!(
                "{path} is a symbolic link, and desk follows none here"
            ))
            .hint("replace the link with the real file or folder");
        }
        Error::io(verb, &path, cause)
    }

    fn open_raw(&self, name: &str, flags: OFlags) -> rustix::io::Result<File> {
        // Without NONBLOCK, a planted FIFO would hang the open.
        let flags = flags | OFlags::NOFOLLOW | OFlags::CLOEXEC | OFlags::NONBLOCK;
        sys::openat(&self.handle, name, flags, Mode::RUSR | Mode::WUSR).map(File::from)
    }

    /// Opens a folder in this one, if it exists.
    pub fn dir(&self, name: &str) -> Result<Option<Self>> {
        let handle = unless_missing(self.open_raw(name, OFlags::RDONLY | OFlags::DIRECTORY))
            .map_err(|cause| self.error("open", name, cause))?;
        Ok(handle.map(|handle| Self {
            handle,
            path: self.path_of(name),
        }))
    }

    /// Creates a folder. Returns false if the name is taken.
    pub fn make_dir(&self, name: &str) -> Result<bool> {
        match sys::mkdirat(&self.handle, name, Mode::RWXU) {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(cause) => Err(self.error("create", name, cause)),
        }
    }

    pub fn ensure_dir(&self, name: &str) -> Result<Self> {
        if let Some(dir) = self.dir(name)? {
            return Ok(dir);
        }
        self.make_dir(name)?;
        self.sync()?;
        self.dir(name)?
            .ok_or_else(|| self.error("open", name, Errno::NOENT))
    }

    /// Returns the size of an open file, and refuses anything but a regular one.
    fn regular_file_size(&self, name: &str, file: &File) -> Result<u64> {
        let metadata = file
            .metadata()
            .map_err(|cause| self.error("inspect", name, cause))?;
        if !metadata.is_file() {
            let path = self.path_of(name);
            return Err(Error::refused(format!("{} is not a file", path.display())));
        }
        Ok(metadata.len())
    }

    /// Opens a regular file, if it exists.
    pub fn open(&self, name: &str, mode: OpenMode) -> Result<Option<File>> {
        Ok(self.open_with_size(name, mode)?.map(|(file, _)| file))
    }

    fn open_with_size(&self, name: &str, mode: OpenMode) -> Result<Option<(File, u64)>> {
        let file = match self.open_raw(name, mode.flags()) {
            Ok(file) => file,
            Err(Errno::NOENT) => return Ok(None),
            Err(cause) => return Err(self.error(mode.verb(), name, cause)),
        };
        let size = self.regular_file_size(name, &file)?;
        Ok(Some((file, size)))
    }

    pub fn open_or_create(&self, name: &str, mode: OpenMode) -> Result<File> {
        let mut tries = 1;
        let file = loop {
            match self.open_raw(name, mode.flags() | OFlags::CREATE) {
                Ok(file) => break file,
                // On macOS, those who lose a race to create a file are told that it does not exist.
                Err(Errno::NOENT) if tries < CREATE_TRIES => tries += 1,
                Err(cause) => return Err(self.error("write", name, cause)),
            }
        };
        self.regular_file_size(name, &file)?;
        Ok(file)
    }

    /// Appends to a file whose records all have `record_size` bytes. The caller holds a lock.
    ///
    /// A full disk may have left part of a record at the end. That part is cut off first, or every
    /// later record would be read from the wrong offset.
    pub fn append_records(&self, name: &str, records: &[u8], record_size: usize) -> Result<()> {
        let mut file = self.open_or_create(name, OpenMode::Append)?;
        let mut append = || {
            let length = file.metadata()?.len();
            let torn = length % record_size as u64;
            if torn > 0 {
                file.set_len(length - torn)?;
            }
            file.write_all(records)
        };
        append().map_err(|cause| self.error("write", name, cause))
    }

    /// Opens a log for appending. One that has grown large is first moved to `NAME.old`.
    pub fn open_log(&self, name: &str) -> Result<File> {
        if let Some(stat) = self.stat(name)?
            && stat.st_size.unsigned_abs() > MAX_LOG_BYTES
        {
            self.rename(name, &format!("{name}.old"))?;
        }
        self.open_or_create(name, OpenMode::Append)
    }

    /// Reads a whole file. A file over `limit` is cut to `limit + 1` bytes, so the caller can tell.
    pub fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some((file, size)) = self.open_with_size(name, OpenMode::Read)? else {
            return Ok(None);
        };
        let failed = |cause| self.error("read", name, cause);
        let mut file = file.take(limit + 1);
        let mut bytes = vec![0; SMALL_FILE_BYTES];
        let count = file.read(&mut bytes).map_err(failed)?;
        bytes.truncate(count);
        // `read_to_end` needs an extra system call to find the end. Every post reads all the
        // manifests, so that call is skipped if the first read has returned the whole file.
        if count == SMALL_FILE_BYTES || count as u64 != size {
            file.read_to_end(&mut bytes).map_err(failed)?;
        }
        Ok(Some(bytes))
    }

    /// Starts a file under a temporary name in this folder. It gets its real name from
    /// [`PendingFile::replace`] or [`PendingFile::create`].
    pub fn draft(&self) -> Result<PendingFile<'_>> {
        let name = format!("{DRAFT_PREFIX}{}", ids::hex(1)?);
        let file = self
            .open_raw(&name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)
            .map_err(|cause| Error::io("write in", &self.path, cause))?;
        Ok(PendingFile {
            dir: self,
            name,
            file,
        })
    }

    /// Replaces a file atomically and durably.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut draft = self.draft()?;
        draft.write(bytes)?;
        draft.replace(name)?;
        self.sync()
    }

    pub fn has_drafts(&self) -> Result<bool> {
        let names = self.names()?;
        Ok(names.iter().any(|name| name.starts_with(DRAFT_PREFIX)))
    }

    /// Removes the temporary files of killed writers. All writers must be locked out of the folder.
    pub fn remove_drafts(&self) -> Result<()> {
        for name in self.names()? {
            if name.starts_with(DRAFT_PREFIX) {
                self.remove(&name)?;
            }
        }
        Ok(())
    }

    /// Lists the folder's entries, sorted. Skips names that are not UTF-8, since we create none.
    pub fn names(&self) -> Result<Vec<String>> {
        let failed = |cause| Error::io("list", &self.path, cause);
        let mut names = Vec::new();
        for entry in sys::Dir::read_from(&self.handle).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            if let Ok(name) = entry.file_name().to_str()
                && !matches!(name, "." | "..")
            {
                names.push(name.to_owned());
            }
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Whether the folder has more than `count` entries, including `.` and `..`. The listing stops
    /// there, so this is cheap in a large folder.
    pub fn has_more_than(&self, count: usize) -> Result<bool> {
        let mut entries = sys::Dir::read_from(&self.handle)
            .map_err(|cause| Error::io("list", &self.path, cause))?;
        Ok(entries.nth(count).is_some())
    }

    pub fn stat(&self, name: &str) -> Result<Option<Stat>> {
        unless_missing(sys::statat(&self.handle, name, AtFlags::SYMLINK_NOFOLLOW))
            .map_err(|cause| self.error("inspect", name, cause))
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.stat(name)?.is_some())
    }

    /// Whether `name` is still the file that was opened as `file`.
    pub fn still_names(&self, name: &str, file: &File) -> Result<bool> {
        let open = sys::fstat(file).map_err(|cause| self.error("inspect", name, cause))?;
        let Some(named) = self.stat(name)? else {
            return Ok(false);
        };
        Ok(named.st_dev == open.st_dev && named.st_ino == open.st_ino)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<()> {
        sys::renameat(&self.handle, from, &self.handle, to)
            .map_err(|cause| self.error("write", to, cause))
    }

    /// Gives a file a second name. Returns false if that name is taken.
    pub fn link(&self, name: &str, into: &Self, as_name: &str) -> Result<bool> {
        match sys::linkat(&self.handle, name, &into.handle, as_name, AtFlags::empty()) {
            Ok(()) => Ok(true),
            Err(Errno::EXIST) => Ok(false),
            Err(cause) => Err(into.error("create", as_name, cause)),
        }
    }

    /// Removes a file, or a folder with all in it. A missing one is fine.
    pub fn remove(&self, name: &str) -> Result<()> {
        let Some(stat) = self.stat(name)? else {
            return Ok(());
        };
        let mut flags = AtFlags::empty();
        if FileType::from_raw_mode(stat.st_mode).is_dir()
            && let Some(inner) = self.dir(name)?
        {
            for entry in inner.names()? {
                inner.remove(&entry)?;
            }
            flags = AtFlags::REMOVEDIR;
        }
        match sys::unlinkat(&self.handle, name, flags) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(cause) => Err(self.error("remove", name, cause)),
        }
    }

    /// Moves a damaged file out of the way, with its bytes intact. Returns its new name.
    pub fn set_aside(&self, name: &str) -> Result<String> {
        let aside = format!("{name}.damaged-{}", &ids::hex(1)?[..ASIDE_SUFFIX_DIGITS]);
        self.rename(name, &aside)?;
        Ok(aside)
    }

    pub fn sync(&self) -> Result<()> {
        self.handle
            .sync_all()
            .map_err(|cause| Error::io("sync", &self.path, cause))
    }
}

/// A file that nobody sees until it is complete. Dropping it discards it.
#[derive(Debug)]
pub struct PendingFile<'a> {
    dir: &'a Dir,
    name: String,
    file: File,
}

impl PendingFile<'_> {
    pub fn file(&mut self) -> &mut File {
        &mut self.file
    }

    pub fn error(&self, cause: std::io::Error) -> Error {
        Error::io("write in", &self.dir.path, cause)
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file
            .write_all(bytes)
            .map_err(|cause| self.error(cause))
    }

    /// Makes the content reach the disk before any later rename or link does, so that a power cut
    /// cannot leave a partial file under the real name. Only syncing the folder makes both durable.
    pub fn sync(&self) -> Result<()> {
        system::sync_in_order(&self.file).map_err(|cause| self.error(cause))
    }

    /// Syncs the file and renames it to `name`. The caller syncs the folder, once for all its
    /// changes.
    pub fn replace(self, name: &str) -> Result<()> {
        self.sync()?;
        self.dir.rename(&self.name, name)
    }

    /// Like [`Self::replace`], but returns false if the name is taken.
    pub fn create(&self, name: &str) -> Result<bool> {
        self.sync()?;
        self.dir.link(&self.name, self.dir, name)
    }
}

impl Drop for PendingFile<'_> {
    fn drop(&mut self) {
        let _ = sys::unlinkat(&self.dir.handle, &self.name, AtFlags::empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn part_of_a_record_does_not_shift_the_records_after_it() {
        let folder = tempfile::tempdir().unwrap();
        let dir = Dir::ensure_at(folder.path()).unwrap();
        let path = folder.path().join("records");
        std::fs::write(&path, "aaaabb").unwrap();

        dir.append_records("records", b"cccc", 4).unwrap();
        assert_eq!(std::fs::read_to_string(&path).unwrap(), "aaaacccc");
    }
}
