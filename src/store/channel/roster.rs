//! Changing a channel's members.

use super::cursors::{self, Cursor};
use super::disk::{Disk, Locked};
use super::folder::ChannelSettings;
use super::members;
use crate::Result;
use crate::fs::ids;
use crate::protocol::{Body, Channel, ChannelName, FileName, Handle, Member};
use crate::store::delivery::briefed;
use crate::store::log::messages;
use crate::store::port::{Attempt, Store};

/// A change to a channel's members: edit `channel.members`, and add notes that tell of it.
#[derive(Debug)]
pub struct Roster {
    pub channel: Channel,
    pub notes: Vec<Body>,
    /// Old and new handles of members that stay who they are.
    pub renamed: Vec<(Handle, Handle)>,
}

impl From<Channel> for Roster {
    fn from(channel: Channel) -> Self {
        Self { channel, notes: Vec::new(), renamed: Vec::new() }
    }
}

impl Disk {
    pub fn brief_again(&self, channel: &ChannelName, handle: &Handle) -> Result<()> {
        briefed::forget_briefing(&*self.lock(channel)?, handle)
    }

    /// Applies `change` under the channel's lock. If it fails, nothing is written.
    pub fn change_members<T>(
        &self,
        name: &ChannelName,
        change: impl Fn(&mut Roster) -> Result<T>,
    ) -> Result<T> {
        // A rehearsal first, since taking the lock adopts a channel that Desk wrote.
        change(&mut self.channel(name)?.into())?;
        let locked = self.lock(name)?;
        let before = self.channel(name)?;
        let mut roster = Roster::from(before.clone());
        let result = change(&mut roster)?;
        commit(&locked, &before, &roster)?;
        Ok(result)
    }
}

fn commit(
    folder: &Locked,
    before: &Channel,
    Roster { channel, notes, renamed }: &Roster,
) -> Result<()> {
    for note in notes {
        let note = ids::message(None, &Handle::desk(), note)?;
        messages::append(folder, &FileName::Root, &note, Attempt::First)?.sync()?;
    }
    let handles = |keep: fn(&Member) -> bool| {
        channel.members.iter().filter(|member| keep(member)).map(|m| m.handle.clone()).collect()
    };
    let settings = folder.settings()?;
    folder.save_settings(&ChannelSettings {
        order: handles(|_| true),
        muted: handles(|m| m.muted),
        ..settings
    })?;
    // A manifest goes last: once it is there, the server may wake its member.
    for member in &channel.members {
        match before.member(&member.handle) {
            Some(unchanged) if unchanged == member => continue,
            Some(_) => {}
            None => {
                briefed::forget_briefing(folder, &member.handle)?;
                let former = renamed
                    .iter()
                    .find(|(_, new)| *new == member.handle)
                    .and_then(|(old, _)| before.member(old));
                let cursor = former.map_or_else(
                    || Cursor::at_end(folder),
                    |former| cursors::load(folder, former),
                )?;
                cursors::save(folder, &member.handle, &cursor)?;
            }
        }
        members::save(folder, member)?;
    }
    for Member { handle, .. } in
        before.members.iter().filter(|m| channel.member(&m.handle).is_none())
    {
        members::remove(folder, handle)?;
        cursors::remove(folder, handle)?;
        briefed::forget_briefing(folder, handle)?;
    }
    Ok(())
}
