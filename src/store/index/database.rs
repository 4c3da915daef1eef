//! Opens the index, and throws it away if it cannot be used.

use std::ops::Deref;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::home::Home;
use crate::store::database::{Database, Design};

const DIR: &str = "index";

const DESIGN: Design = Design {
    file: "index.db",
    version: 2,
    schema: include_str!("schema.sql"),
    // A reader can do without writing, so it does not wait long.
    busy_timeout: Duration::from_millis(100),
    remedy: "it is rebuilt by itself",
};

#[derive(Debug)]
pub struct Index {
    database: Database,
    /// Tells whether another process has replaced the file since we opened it.
    inode: u64,
}

impl Deref for Index {
    type Target = Database;

    fn deref(&self) -> &Database {
        &self.database
    }
}

pub fn path(home: &Home) -> PathBuf {
    home.path().join("state").join(DIR)
}

pub(super) fn ensure_dir(home: &Home) -> Option<Dir> {
    home.ensure_dir("state").ok()?.ensure_dir(DIR).ok()
}

pub(super) fn dir(home: &Home) -> Option<Dir> {
    home.dir("state").ok()??.dir(DIR).ok()?
}

impl Index {
    /// Opens the index, or makes an empty one. Returns `None` if neither works, as in a sandbox.
    pub fn open(home: &Home) -> Option<Self> {
        let folder = path(home);
        if let Some(index) = Database::connect(&folder, &DESIGN).ok().and_then(Self::new) {
            match index.version() {
                Ok(version) if version == DESIGN.version => {
                    // Most commands are short, and allocating a large page cache would cost them
                    // more than reading some pages twice.
                    index.batch("PRAGMA cache_size = 64").ok()?;
                    return Some(index);
                }
                // Another version of desk has made it.
                Ok(1..) => index.discard(),
                // It has no tables yet, or is damaged. A damaged index is discarded when dropped.
                Ok(0) | Err(_) => {}
            }
        }

        let database = Database::create(&ensure_dir(home)?, &DESIGN).ok()?;
        Self::new(database)
    }

    fn new(database: Database) -> Option<Self> {
        Some(Self {
            inode: database.path().metadata().ok()?.ino(),
            database,
        })
    }

    /// Whether this is still the home's index, and nothing is known to be wrong with it.
    pub(super) fn is_current(&self) -> bool {
        !self.is_damaged() && self.is_in_place()
    }

    /// Enlarges the cache, because a transaction that outgrows it writes its pages many times.
    pub(super) fn prepare_to_write(&self) -> Result<()> {
        self.batch("PRAGMA cache_size = 500")
    }

    fn is_in_place(&self) -> bool {
        self.path()
            .metadata()
            .is_ok_and(|metadata| metadata.ino() == self.inode)
    }

    fn discard(&self) {
        if self.is_in_place() {
            let _ = std::fs::remove_file(self.path());
        }
    }
}

impl Drop for Index {
    fn drop(&mut self) {
        if self.is_damaged() {
            self.discard();
        }
    }
}
