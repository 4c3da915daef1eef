//! Finding and repairing damage in channels' files.

use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;
use crate::store::Flaw;
use crate::{Error, Result};

pub struct CheckChannels {
    /// `None` checks every channel.
    pub channel: Option<ChannelName>,
    /// Also repair what can be repaired with no loss.
    pub fix: bool,
}

impl Operation for CheckChannels {
    type Reply = Vec<Flaw>;

    fn channels(&self) -> Vec<&ChannelName> {
        self.channel.iter().collect()
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Some(disk) = cx.store.disk() else {
            return Err(Error::refused("this store has no files to check"));
        };
        let channels = match self.channel {
            Some(name) => vec![name],
            None => cx.channels()?,
        };

        let mut flaws = Vec::new();
        for channel in channels {
            flaws.extend(disk.check(&channel, self.fix)?);
        }
        Ok(flaws)
    }
}
