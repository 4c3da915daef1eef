//! Writes a change to a channel's goal, rules and members.

use super::cursor::Cursor;
use super::disk::Locked;
use super::folder::ChannelSettings;
use super::{cursors, members};
use crate::Result;
use crate::fs::ids;
use crate::protocol::message::preamble;
use crate::protocol::{Channel, FileName, Handle, Line, Member};
use crate::store::delivery::queues::EngineFiles;
use crate::store::delivery::{briefed, rosters};
use crate::store::log::rewrite::{self, Splice};
use crate::store::log::{messages, zones};
use crate::store::port::{Attempt, ChannelChange};

/// Writes all in which `change` differs from `before`: the goal, the settings, and the members'
/// manifests and cursors. It also posts the change's notes.
pub(crate) fn save(folder: &Locked, before: &Channel, change: &ChannelChange) -> Result<()> {
    let after = &change.channel;
    // Saving would replace a damaged file with the defaults that stand in for it.
    folder.require_valid_settings()?;

    if after.routing != before.routing || after.members != before.members {
        // Messages that the server has yet to route must go to the members that they were posted
        // to.
        rosters::keep(folder, before)?;
        for (old, new) in &change.renamed {
            rosters::note_rename(folder, old, new)?;
        }
    }
    if after.goal != before.goal {
        write_goal(folder, &after.goal)?;
    }
    // The notes are posted before any member is added, so a new member's cursor starts after them.
    for body in &change.notes {
        let note = ids::message(None, &Handle::desk(), body)?;
        messages::append(folder, &FileName::Root, &note, Attempt::First)?.sync()?;
    }
    folder.save_settings(&settings_of(after))?;

    for member in &after.members {
        match before.member(&member.handle) {
            Some(old) if old == member => {}
            Some(_) => members::save(folder, member)?,
            None => add_member(folder, member, renamed_from(before, change, &member.handle))?,
        }
    }
    for member in &before.members {
        if after.member(&member.handle).is_none() {
            remove_member(folder, &member.handle)?;
        }
    }
    Ok(())
}

fn write_goal(folder: &Locked, goal: &Line) -> Result<()> {
    let mut root = folder.root()?;
    let (range, text) = preamble::set_goal(root.head()?, goal);
    let splice = Splice {
        range: range.start as u64..range.end as u64,
        text,
    };
    rewrite::apply(folder, &FileName::Root, &mut root, vec![splice])
}

fn settings_of(channel: &Channel) -> ChannelSettings {
    let members = &channel.members;
    let muted = members.iter().filter(|member| member.muted);
    ChannelSettings {
        title: channel.title.clone(),
        routing: channel.routing,
        limits: channel.limits,
        order: members.iter().map(|member| member.handle.clone()).collect(),
        muted: muted.map(|member| member.handle.clone()).collect(),
    }
}

/// Returns the member that `change` renames to `handle`, as it was before.
fn renamed_from<'a>(
    before: &'a Channel,
    change: &ChannelChange,
    handle: &Handle,
) -> Option<&'a Member> {
    let (old, _) = change.renamed.iter().find(|(_, new)| new == handle)?;
    before.member(old)
}

/// A renamed member keeps its cursor. A new one starts at the channel's end.
fn add_member(folder: &Locked, member: &Member, renamed_from: Option<&Member>) -> Result<()> {
    briefed::forget_briefing(folder, &member.handle)?;
    let cursor = match renamed_from {
        Some(old) => cursors::load(folder, old)?,
        None => Cursor::at_end(folder)?,
    };
    cursors::start(folder, &member.handle, cursor)?;
    zones::record_joining(folder, member);

    // The manifest goes last: once it is there, the server may wake its member.
    members::save(folder, member)
}

fn remove_member(folder: &Locked, handle: &Handle) -> Result<()> {
    members::remove(folder, handle)?;
    cursors::remove(folder, handle)?;
    EngineFiles::new(folder.home.clone()).forget_waits(&folder.name, Some(handle))?;
    briefed::forget_briefing(folder, handle)
}
