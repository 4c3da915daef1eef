//! Writes a change to a channel's goal, rules and members.

use super::cursor::Cursor;
use super::disk::Locked;
use super::folder::ChannelSettings;
use super::{cursors, members};
use crate::Result;
use crate::fs::ids;
use crate::protocol::message::preamble;
use crate::protocol::{Channel, FileName, Handle, Member};
use crate::store::delivery::queues::EngineFiles;
use crate::store::delivery::{briefed, rosters};
use crate::store::log::rewrite::{self, Splice};
use crate::store::log::{messages, zones};
use crate::store::port::{Attempt, ChannelChange};

pub(crate) fn save(
    folder: &Locked,
    before: &Channel,
    ChannelChange {
        channel,
        notes,
        renamed,
    }: &ChannelChange,
) -> Result<()> {
    // Saving would replace a damaged file with the defaults that stand in for it.
    folder.sound_settings()?;
    if (channel.routing, &channel.members) != (before.routing, &before.members) {
        rosters::keep(folder, before)?;
    }
    if channel.goal != before.goal {
        let mut root = folder.root()?;
        let (range, text) = preamble::set_goal(root.head()?, &channel.goal);
        let splice = Splice {
            range: range.start as u64..range.end as u64,
            text,
        };
        rewrite::apply(folder, &FileName::Root, &mut root, vec![splice])?;
    }
    for note in notes {
        let note = ids::message(None, &Handle::desk(), note)?;
        messages::append(folder, &FileName::Root, &note, Attempt::First)?.sync()?;
    }
    let handles = |keep: fn(&Member) -> bool| {
        channel
            .members
            .iter()
            .filter(|member| keep(member))
            .map(|m| m.handle.clone())
            .collect()
    };

    folder.save_settings(&ChannelSettings {
        title: channel.title.clone(),
        order: handles(|_| true),
        muted: handles(|m| m.muted),
        routing: channel.routing,
        limits: channel.limits,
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
                cursors::start(folder, &member.handle, cursor)?;
                zones::note_joining(folder, member);
            }
        }
        members::save(folder, member)?;
    }
    for Member { handle, .. } in before
        .members
        .iter()
        .filter(|m| channel.member(&m.handle).is_none())
    {
        members::remove(folder, handle)?;
        cursors::remove(folder, handle)?;
        EngineFiles::new(folder.home.clone()).forget_waits(&folder.name, Some(handle))?;
        briefed::forget_briefing(folder, handle)?;
    }
    Ok(())
}
