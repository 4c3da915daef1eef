//! Housekeeping, which the server does once a sweep.

use std::time::Instant;

use super::disk::Disk;
use crate::Result;
use crate::fs::lock;
use crate::protocol::ChannelName;
use crate::store::log::post_keys;
use crate::store::log::{rescue, threads};

impl Disk {
    pub fn tidy(&self, channel: &ChannelName) -> Result<()> {
        let folder = self.open(channel)?;
        if post_keys::has_many_loose(&folder)? {
            post_keys::pack(&*self.lock(channel)?)?;
        }
        if !threads::has_stale_lines(&folder)?
            && !rescue::has_links(&folder)?
            && !folder.dir.has_drafts()?
        {
            return Ok(());
        }
        let locked = self.lock(channel)?;
        locked.dir.remove_drafts()?;
        threads::refresh_stale_lines(&locked)?;
        rescue::carry(&locked)
    }

    /// Lets go of replaced files, in a home that has no server to do it.
    pub fn drop_replaced_files(&self, channel: &ChannelName) {
        if self
            .open(channel)
            .and_then(|folder| rescue::has_links(&folder))
            == Ok(true)
        {
            // Taking the lock does it. A reader need not be able to.
            let _ = lock::until(Some(Instant::now()), || self.lock(channel));
        }
    }
}
