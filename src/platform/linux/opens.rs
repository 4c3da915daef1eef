//! Learns which files of some folders are opened, by any process.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

pub struct OpenWatch {
    inotify: OwnedFd,
    folders: HashMap<i32, PathBuf>,
}

impl OpenWatch {
    /// Returns `None` if the system cannot watch so many folders.
    pub fn start(folders: Vec<PathBuf>) -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        let mut watched = HashMap::new();
        for folder in folders {
            let id = inotify::add_watch(&inotify, &folder, WatchFlags::OPEN).ok()?;
            watched.insert(id, folder);
        }
        Some(Self {
            inotify,
            folders: watched,
        })
    }

    /// Lists the files that have been opened. Returns `None` if there were too many to keep.
    pub fn finish(self) -> Option<Vec<PathBuf>> {
        let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut opened = Vec::new();
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return Some(opened),
                Err(_) => return None,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                return None;
            }
            if !event.events().contains(ReadFlags::ISDIR)
                && let Some(name) = event.file_name()
            {
                let folder = self.folders.get(&event.wd())?;
                opened.push(folder.join(OsStr::from_bytes(name.to_bytes())));
            }
        }
    }
}
