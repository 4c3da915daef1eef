//! Prepares a link to follow the stream: the first time, after its host has left the channel, and
//! after the broker has lost data.

use super::link::{ChannelLink, LinkSession};
use super::progress::LinkProgress;
use super::roster::RosterPatch;
use super::stored;
use crate::protocol::Conversation;
use crate::store::FleetFiles;
use crate::{Error, Result};

impl LinkSession<'_> {
    /// Joins the channel's stream, and returns the position where the stream ends.
    pub fn join(&mut self, subject: &str) -> Result<u64> {
        let files = &self.link.port.files;
        if files.read::<bool>(FleetFiles::HAS_LEFT)?.is_some() {
            self.rejoin()?;
        }
        if let Some((position, id)) = &self.progress.newest_batch
            && !self.has_batch(*position, id)?
        {
            self.start_over()?;
        }

        let end = self.wait(self.stream.last_position(subject))?;
        self.progress.history_until.get_or_insert(end);
        if !self.progress.is_seeded {
            // Save where history ends before seeding. After a crash, a later end would turn the
            // messages that have come meanwhile into history, and they would wake nobody.
            self.save()?;
            self.seed()?;
            self.progress.is_seeded = true;
            self.save()?;
        }
        Ok(end)
    }

    fn has_batch(&self, position: u64, id: &str) -> Result<bool> {
        let channel = &self.link.port.channel;
        self.wait(stored::has_batch(&self.stream, channel, position, id))
    }

    /// Brings back the other hosts' members, which were removed when this host left. What either
    /// side has posted since then counts as history.
    fn rejoin(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let has_channel = disk.sharing_mark(&port.channel)?.has_channel();
        if has_channel {
            let others = self.progress.roster.of_other_hosts(&port.host);
            RosterPatch::default().apply(self.link.local_host(), &port.channel, &others)?;
        }

        self.progress.history_until = None;
        self.progress.is_seeded = false;
        self.save()?;
        port.files.remove(FleetFiles::HAS_LEFT)
    }

    /// Recovers after the broker has lost data. Our files stand, and all that the broker may lack
    /// is sent again.
    fn start_over(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let problem = format!("the broker has lost some of #{}", port.channel);
        disk.home()
            .report(&Error::failed(problem).hint("this host sends it again"));

        // The broker loses its newest data first, and the revisions are listed newest first. So
        // once it still has one of them, it has all the older ones too.
        for (place, position, batch_id) in &self.progress.revised {
            if self.has_batch(*position, batch_id)? {
                break;
            }
            let at = Conversation::new(&port.channel, place.file.clone());
            disk.revise_again(&at, &place.id)?;
        }

        // The link seeds again, and reads the stream from its start. This host is no newcomer, so
        // no position counts as history: a message that it has not seen yet must still wake its
        // members.
        let seen_until = self.progress.seen_until;
        self.progress = LinkProgress {
            history_until: Some(0),
            seen_until,
            outdated_until: seen_until,
            ..LinkProgress::default()
        };
        Ok(())
    }
}
