//! Whom a stored message addresses.

use crate::Result;
use crate::protocol::{Author, Channel, Entry, Member, mention};
use crate::routing::ledger::{Ledger, Place};
use crate::routing::{Mentions, Position, Router};
use crate::store::{Disk, Store};

pub struct Addressees<'a> {
    disk: &'a Disk,
    pub channel: Channel,
    pub ledger: Ledger,
}

impl<'a> Addressees<'a> {
    pub fn new(disk: &'a Disk, channel: Channel) -> Result<Self> {
        Ok(Self { disk, ledger: disk.home().ledger(&channel.name)?, channel })
    }

    pub fn of(&self, Entry { conversation, message, thread, .. }: &Entry) -> Result<Vec<&Member>> {
        let (channel, place) =
            (&self.channel, Place { file: conversation.file.clone(), id: message.id.clone() });
        if message.author.is_desk() {
            let is_called =
                |m: &&Member| m.handle.is_human() && mention::names(&message.body, &m.handle);
            return Ok(channel.members.iter().filter(is_called).collect());
        }
        let parent = thread
            .as_ref()
            .map(|id| self.disk.parent_author(&channel.name, id))
            .transpose()?
            .flatten();
        let is_headless = |author: &Author| {
            let member = channel.members.iter().find(|member| author.is(&member.handle));
            member.is_some_and(|member| self.disk.home().is_headless(member))
        };
        let position = match self.ledger.answered_by(&place) {
            Some(wake) => Position::Answer {
                asker: Some(&wake.asker).filter(|asker| !is_headless(asker)),
                is_reply: thread.is_some(),
            },
            None => Position::new(&conversation.file, parent.as_ref()),
        };
        Ok(Mentions.route(channel, position, message))
    }
}
