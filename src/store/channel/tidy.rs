//! Housekeeping, which the server does once a sweep.

use super::disk::Disk;
use crate::Result;
use crate::protocol::ChannelName;
use crate::store::log::{rescue, threads};

impl Disk {
    pub fn tidy(&self, channel: &ChannelName) -> Result<()> {
        let folder = self.open(channel)?;
        if !threads::has_stale_lines(&folder)?
            && !rescue::has_links(&folder)?
            && !folder.dir.has_drafts()?
        {
            return Ok(());
        }
        let locked = self.lock(channel)?;
        locked.dir.remove_drafts()?;
        threads::refresh_stale_lines(&locked)
    }
}
