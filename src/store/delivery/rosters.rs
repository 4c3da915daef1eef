//! Lets a message be routed by the members and rules that its channel had when it was posted.
//!
//! While no server runs, messages stay unrouted, and the channel may change meanwhile. So a change
//! first saves the channel as it was, which is a *roster*, for each file that has such messages.

use serde::{Deserialize, Serialize};

use super::seen;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{Channel, FileName, Handle, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::log::bookmark::Bookmark;

/// Oldest first, each with the last message that was posted under it.
#[derive(Default, Serialize, Deserialize)]
struct Rosters {
    rosters: Vec<(Bookmark, Channel)>,
    /// Oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    renames: Vec<Rename>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Rename {
    /// How many rosters there were at the time. Those have the member under its old handle.
    rosters: usize,
    old: Handle,
    new: Handle,
}

/// A channel as it was when some of a batch's messages were posted.
pub struct Roster {
    /// How many of the batch's messages were posted before the channel changed.
    pub messages: usize,
    pub channel: Channel,
    /// The renames since then, oldest first.
    renames: Vec<Rename>,
}

impl Roster {
    /// The handle that a member of this roster has now.
    pub fn present_handle<'a>(&'a self, mut handle: &'a Handle) -> &'a Handle {
        for rename in &self.renames {
            if rename.old == *handle {
                handle = &rename.new;
            }
        }
        handle
    }
}

impl Versioned for Rosters {}

fn name(file: &FileName) -> String {
    format!("{file}.rosters")
}

fn load(folder: &Folder, file: &FileName) -> Result<Rosters> {
    Ok(json::read(&folder.home, &seen::state_dir(folder)?, &name(file))?.unwrap_or_default())
}

/// Call this under the channel's lock, before `channel` is replaced.
pub fn keep(folder: &Folder, channel: &Channel) -> Result<()> {
    folder.each_file(|file, mut scanner| {
        if !seen::has_unseen(folder, &file)? {
            return Ok(());
        }
        let mut stored = load(folder, &file)?;
        // The messages before this offset have an earlier roster.
        let covered = match stored.rosters.last() {
            Some((last, _)) => last.past(folder, &file, &mut scanner)?,
            None => 0,
        };
        // Notes at the end are skipped: they wake nobody, and each change posts one.
        let mut last = scanner.last()?;
        while let Some(span) = &last
            && span.start >= covered
            && scanner.message(span)?.author.is_desk()
        {
            let start = span.start;
            last = scanner.last_where(|earlier| earlier.start < start)?;
        }
        let Some(last) = last.filter(|span| span.start >= covered) else {
            return Ok(());
        };
        stored.rosters.push((last.into(), channel.clone()));
        json::write(&seen::state_dir(folder)?, &name(&file), &stored)
    })
}

/// Records that a member has a new handle, so that messages to its old one still reach it. Call
/// this under the channel's lock, after [`keep`].
pub fn note_rename(folder: &Folder, old: &Handle, new: &Handle) -> Result<()> {
    folder.each_file(|file, _| {
        let mut stored = load(folder, &file)?;
        if stored.rosters.is_empty() {
            return Ok(());
        }
        stored.renames.push(Rename {
            rosters: stored.rosters.len(),
            old: old.clone(),
            new: new.clone(),
        });
        json::write(&seen::state_dir(folder)?, &name(&file), &stored)
    })
}

/// Returns the rosters, oldest first.
pub fn of_batch(folder: &Folder, file: &FileName, batch: &[&MessageId]) -> Result<Vec<Roster>> {
    let Rosters {
        rosters,
        mut renames,
    } = load(folder, file)?;
    let mut found = Vec::new();
    if rosters.is_empty() {
        return Ok(found);
    }
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(found);
    };
    for (index, (last, channel)) in rosters.into_iter().enumerate() {
        let end = last.past(folder, file, &mut scanner)?;
        let is_earlier =
            |id: &&MessageId| matches!(scanner.find(id), Ok(Some(span)) if span.start < end);
        renames.retain(|rename| index < rename.rosters);
        found.push(Roster {
            messages: batch.partition_point(is_earlier),
            channel,
            renames: renames.clone(),
        });
    }
    Ok(found)
}

pub fn are_kept(folder: &Folder, file: &FileName) -> Result<bool> {
    seen::state_dir(folder)?.has(&name(file))
}

/// Call this under the channel's lock.
pub fn forget_if_routed(folder: &Folder, file: &FileName) -> Result<()> {
    if seen::has_unseen(folder, file)? {
        return Ok(());
    }
    seen::state_dir(folder)?.remove(&name(file))
}
