//! The store of markdown files, and the one way to get write access to a channel.

use std::ops::Deref;

use super::folder::Folder;
use super::locks::{BriefLock, lock_named};
use super::{cursors, locks, members};
use crate::Result;
use crate::protocol::ChannelName;
use crate::store::Home;
use crate::store::delivery::adoption;
use crate::store::delivery::sweep::Settled;
use crate::store::log::rescue;

/// The store that keeps channels as markdown files in a home.
#[derive(Clone, Debug)]
pub struct Disk {
    home: Home,
    /// The files in which the server's sweep found nothing new, and which it need not open again
    /// until they change.
    pub(crate) settled: Settled,
}

/// A channel that no other desk process is writing.
#[derive(Debug)]
pub(crate) struct Locked {
    folder: Folder,
    _lock: BriefLock,
}

impl Locked {
    pub fn unlock(self) -> Folder {
        self.folder
    }
}

impl Deref for Locked {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

impl Disk {
    pub fn new(home: Home) -> Self {
        Self {
            home,
            settled: Settled::default(),
        }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub(crate) fn open(&self, channel: &ChannelName) -> Result<Folder> {
        Folder::open(&self.home, channel)
    }

    /// Locks and opens a channel, and gets it ready for writing. A channel that another program
    /// made is adopted first. Blocks that outside writers added to replaced files are copied over,
    /// as [`rescue`] explains.
    pub(crate) fn lock(&self, channel: &ChannelName) -> Result<Locked> {
        // A mistyped name must not leave a lock file behind.
        if !locks::has_lock_file(&self.home, channel.as_str()) {
            self.open(channel)?;
        }
        let lock = lock_named(&self.home, channel.as_str())?;
        let folder = self.open(channel)?;

        if !adoption::is_adopted(&folder)? {
            let members = members::load(&folder, &folder.settings()?)?;
            cursors::start_at_joining(&folder, &members)?;
            adoption::adopt(&folder, &members)?;
        }
        rescue::collect(&folder)?;
        Ok(Locked {
            folder,
            _lock: lock,
        })
    }

    /// Opens a channel for the server. It locks only to adopt the channel or to rescue late blocks.
    pub(crate) fn open_recovered(&self, channel: &ChannelName) -> Result<Folder> {
        let folder = self.open(channel)?;
        if adoption::is_adopted(&folder)? && !rescue::has_late_writes(&folder)? {
            return Ok(folder);
        }
        Ok(self.lock(channel)?.folder)
    }

    /// Runs `find`, and if it finds nothing, again after rescuing late blocks. Just after a
    /// rewrite, an outside writer's block may be only in the replaced file, and treating it as
    /// deleted would drop its delivery.
    pub(crate) fn find_or_rescue<T>(
        &self,
        channel: &ChannelName,
        find: impl Fn(&Folder) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let folder = self.open(channel)?;
        let found = find(&folder)?;
        if found.is_none() && rescue::has_replaced_files(&folder)? {
            return find(&self.open_recovered(channel)?);
        }
        Ok(found)
    }
}
