//! The store of markdown files, and the one way to get write access to a channel.

use std::ops::Deref;

use super::folder::Folder;
use super::{cursors, members};
use crate::Result;
use crate::fs::lock::Lock;
use crate::platform::signals::DeferredStop;
use crate::protocol::ChannelName;
use crate::store::Home;
use crate::store::delivery::adoption;
use crate::store::delivery::sweep::Settled;
use crate::store::host::foreign_lease;
use crate::store::log::rescue;

#[derive(Clone, Debug)]
pub struct Disk {
    home: Home,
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

/// A lock that is held for a moment. Ctrl-Z waits until then, or it would stop all who want the lock.
#[derive(Debug)]
pub(crate) struct BriefLock {
    _lock: Lock,
    _deferral: DeferredStop,
}

/// Takes `channels/.locks/<name>.flock`, unless Desk's own server is writing here.
pub(crate) fn lock_name(home: &Home, name: &str) -> Result<BriefLock> {
    foreign_lease::refuse_if_foreign(home)?;
    let dir = home.ensure_dir("channels")?.ensure_dir(LOCKS)?;
    let _lock = Lock::take_telling(&dir, &lock_file(name), &|delay| home.report(delay))?;
    Ok(BriefLock {
        _lock,
        _deferral: DeferredStop::new(),
    })
}

pub(crate) const LOCKS: &str = ".locks";

fn lock_file(name: &str) -> String {
    format!("{name}.flock")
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

    /// Locks and opens a channel, then adopts it if needed and carries over any rescued blocks.
    pub(crate) fn lock(&self, channel: &ChannelName) -> Result<Locked> {
        // A mistyped name must not leave a lock file behind.
        if !self
            .home
            .channels_path()
            .join(LOCKS)
            .join(lock_file(channel.as_str()))
            .exists()
        {
            self.open(channel)?;
        }
        let lock = lock_name(&self.home, channel.as_str())?;
        let folder = self.open(channel)?;
        if !adoption::is_adopted(&folder)? {
            let members = members::load(&folder, &folder.settings()?)?;
            cursors::start_at_joining(&folder, &members)?;
            adoption::adopt(&folder, &members)?;
        }
        rescue::carry(&folder)?;
        Ok(Locked {
            folder,
            _lock: lock,
        })
    }

    /// Opens a channel for the server. It locks only to adopt the channel or carry over rescued
    /// blocks.
    pub(crate) fn open_settled(&self, channel: &ChannelName) -> Result<Folder> {
        let folder = self.open(channel)?;
        if adoption::is_adopted(&folder)? && !rescue::has_bytes(&folder)? {
            return Ok(folder);
        }
        Ok(self.lock(channel)?.folder)
    }

    /// Runs `look`, and if it finds nothing, again after carrying over rescued blocks. Just after a
    /// rewrite, an outside writer's block may be only in the replaced file, and treating it as
    /// deleted would drop its delivery.
    pub(crate) fn look_twice<T>(
        &self,
        channel: &ChannelName,
        look: impl Fn(&Folder) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let folder = self.open(channel)?;
        match look(&folder)? {
            None if rescue::has_links(&folder)? => look(&self.open_settled(channel)?),
            found => Ok(found),
        }
    }
}
