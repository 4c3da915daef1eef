//! Tells whether a file has changed, without reading it.

use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use rustix::fs::Stat;
use xxhash_rust::xxh3::xxh3_64;

/// File times come from a clock that advances in ticks, of at most this length. Two writes within
/// one tick can get the same time.
const TICK: SignedDuration = SignedDuration::from_millis(20);

/// Like [`TICK`], on a file system that keeps whole seconds.
const COARSE_TICK: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signature {
    /// A hash of the file's inode, size and change time. It is always odd, which leaves the even
    /// numbers free for the index to mean "in doubt" and "no file".
    pub hash: i64,
    pub size: u64,
    changed: Timestamp,
}

impl Signature {
    pub fn of(stat: &Stat) -> Self {
        let seconds = stat.st_ctime;
        let nanoseconds = stat.st_ctime_nsec as i32;
        let words = [
            stat.st_ino as i64,
            stat.st_size,
            seconds,
            nanoseconds.into(),
        ];
        Self {
            hash: xxh3_64(words.map(i64::to_le_bytes).as_flattened()) as i64 | 1,
            size: stat.st_size.unsigned_abs(),
            changed: Timestamp::new(seconds, nanoseconds).unwrap_or_default(),
        }
    }

    pub fn of_file(file: &File) -> Option<Self> {
        rustix::fs::fstat(file).ok().map(|stat| Self::of(&stat))
    }

    pub fn of_path(path: &Path) -> Option<Self> {
        rustix::fs::stat(path).ok().map(|stat| Self::of(&stat))
    }

    /// Whether the file is so fresh that another write could leave the signature as it is.
    pub fn is_racy(self) -> bool {
        let tick = if self.changed.subsec_nanosecond() == 0 {
            COARSE_TICK
        } else {
            TICK
        };
        Timestamp::now().duration_since(self.changed).abs() < tick
    }
}

/// Remembers the state of some files or folders, to tell later whether any of them has changed.
#[derive(Clone, Default)]
pub struct WatchedPaths(Vec<(PathBuf, Option<Signature>)>);

impl WatchedPaths {
    /// A path need not exist yet.
    pub fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        for path in paths {
            let signature = Signature::of_path(&path);
            self.0.push((path, signature));
        }
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    pub fn has_changed(&self) -> bool {
        let mut paths = self.0.iter();
        paths.any(|(path, signature)| Signature::of_path(path) != *signature)
    }
}
