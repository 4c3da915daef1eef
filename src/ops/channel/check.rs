//! Finding what is amiss in channels' files.

use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;
use crate::store::Flaw;
use crate::{Error, Result};

pub struct CheckChannels {
    /// With none, all.
    pub channel: Option<ChannelName>,
    /// Also mend what can be mended with no loss.
    pub fix: bool,
}

impl Operation for CheckChannels {
    type Reply = Vec<Flaw>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.channel.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let disk = cx
            .store
            .disk()
            .ok_or_else(|| Error::refused("this store has no files to check"))?;
        let mut flaws = Vec::new();
        for channel in self
            .channel
            .map_or_else(|| cx.channels(), |name| Ok(vec![name]))?
        {
            flaws.extend(disk.check(&channel, self.fix)?);
        }
        Ok(flaws)
    }
}
