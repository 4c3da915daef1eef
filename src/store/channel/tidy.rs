//! Housekeeping, which the server does once a sweep.

use super::disk::Disk;
use crate::Result;
use crate::fs::lock;
use crate::protocol::ChannelName;
use crate::store::log::{post_keys, rescue, threads};

impl Disk {
    /// Packs key records, refreshes thread lines, and removes leftover files. It locks the channel
    /// only if there is something to do.
    pub fn tidy(&self, channel: &ChannelName) -> Result<()> {
        let folder = self.open(channel)?;
        if post_keys::needs_packing(&folder)? {
            let locked = self.lock(channel)?;
            post_keys::pack(&locked)?;
        }

        let has_work = threads::has_stale_lines(&folder)?
            || rescue::has_replaced_files(&folder)?
            || folder.dir.has_drafts()?;
        if !has_work {
            return Ok(());
        }
        let locked = self.lock(channel)?;
        locked.dir.remove_drafts()?;
        threads::refresh_stale_lines(&locked)?;
        rescue::collect(&locked)
    }

    /// Removes the old files that rewrites have left in `_late/`. The server does that in
    /// [`Self::tidy`], but a home may have no server.
    pub fn drop_replaced_files(&self, channel: &ChannelName) {
        if let Ok(folder) = self.open(channel)
            && rescue::has_replaced_files(&folder) == Ok(true)
        {
            // Taking the lock collects them. A failure is ignored, since the caller only wants to
            // read and may have no write access.
            let _ = lock::with_short_wait(|| self.lock(channel));
        }
    }
}
