//! How far each member has read: `_cursors/<handle>.json`.

use std::collections::BTreeMap;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{FileName, Handle, Member, MessageId, time};
use crate::store::log::scanner::{Bookmark, Scanner};

const DIR: &str = "_cursors";

/// The last block read in each file. A file with no bookmark is unread from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) files: BTreeMap<FileName, Bookmark>,
    /// Up to these bookmarks, messages addressed to the member are read too, but other messages are
    /// not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) waited: BTreeMap<FileName, Bookmark>,
}

impl Versioned for Cursor {}

/// Which of a cursor's two sets of bookmarks moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Read,
    Wait,
}

impl Cursor {
    pub(crate) fn bookmarks(&mut self, pass: Pass) -> &mut BTreeMap<FileName, Bookmark> {
        match pass {
            Pass::Read => &mut self.files,
            Pass::Wait => &mut self.waited,
        }
    }

    /// This cursor, with each bookmark that differs between `from` and `to`.
    pub(crate) fn moved(mut self, from: &Self, to: &Self) -> Self {
        for (own, from, to) in [
            (&mut self.files, &from.files, &to.files),
            (&mut self.waited, &from.waited, &to.waited),
        ] {
            let moved = to.iter().filter(|(file, bookmark)| from.get(file) != Some(bookmark));
            own.extend(moved.map(|(file, bookmark)| (file.clone(), bookmark.clone())));
        }
        self
    }

    pub fn last_read(&self, file: &FileName) -> Option<&MessageId> {
        self.files.get(file).map(|mark| &mark.id)
    }

    /// Returns a cursor that is past every message now in the channel.
    pub(crate) fn at_end(folder: &Folder) -> Result<Self> {
        let mut cursor = Self::default();
        folder.each_file(|file, mut scanner| {
            cursor.files.extend(scanner.last()?.map(|span| (file, span.into())));
            Ok(())
        })?;
        Ok(cursor)
    }

    /// Returns a cursor at the member's join time, which is all we know of a member that we did not
    /// add.
    fn at_joining(folder: &Folder, member: &Member) -> Result<Self> {
        let mut cursor = Self::default();
        let Ok(joined) = member.joined.as_str().parse::<DateTime>() else { return Ok(cursor) };
        folder.each_file(|file, mut scanner| {
            let mut from = 0;
            while let Some(span) = scanner.next(from)?
                && time::is_before(&scanner.message(&span)?.timestamp, joined)
            {
                from = span.end;
                cursor.files.insert(file.clone(), span.into());
            }
            Ok(())
        })?;
        Ok(cursor)
    }

    /// The offset at which unread blocks start.
    pub(crate) fn resume(&self, file: &FileName, scanner: &mut Scanner) -> Result<u64> {
        Self::past(self.files.get(file), scanner)
    }

    pub(crate) fn past(mark: Option<&Bookmark>, scanner: &mut Scanner) -> Result<u64> {
        let Some(Bookmark { offset, id }) = mark else { return Ok(0) };
        if let Some(span) = scanner.at(*offset)?.filter(|span| span.id == *id) {
            return Ok(span.end);
        }
        if let Some(span) = scanner.find(id)? {
            return Ok(span.end);
        }
        // Another program deleted the bookmarked block. Go by time, and prefer repeating to
        // skipping.
        let mut from = 0;
        while let Some(span) = scanner.next(from)?.filter(|span| span.id.stamp() < id.stamp()) {
            from = span.end;
        }
        Ok(from)
    }
}

fn file_name(handle: &Handle) -> String {
    format!("{}.json", handle.lowercase())
}

fn stored(folder: &Folder, handle: &Handle) -> Result<Option<Cursor>> {
    folder.dir.dir(DIR)?.map_or(Ok(None), |dir| json::read(&folder.home, &dir, &file_name(handle)))
}

pub fn load(folder: &Folder, member: &Member) -> Result<Cursor> {
    stored(folder, &member.handle)?.map_or_else(|| Cursor::at_joining(folder, member), Ok)
}

pub fn save(folder: &Folder, handle: &Handle, cursor: &Cursor) -> Result<()> {
    json::write(&folder.dir.ensure_dir(DIR)?, &file_name(handle), cursor)
}

/// Saves a cursor without syncing its folder. A power cut may bring back the old cursor, which
/// repeats messages but hides none.
pub fn advance(folder: &Folder, handle: &Handle, cursor: &Cursor) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let mut draft = dir.draft()?;
    draft.write(&json::encode(cursor)?)?;
    draft.replace(&file_name(handle))
}

pub fn remove(folder: &Folder, handle: &Handle) -> Result<()> {
    folder.dir.dir(DIR)?.map_or(Ok(()), |dir| dir.remove(&file_name(handle)))
}

/// Fixes where adopted members start, before writers in other time zones add messages.
pub fn start_at_joining(folder: &Folder, members: &[Member]) -> Result<()> {
    members.iter().try_for_each(|member| save(folder, &member.handle, &load(folder, member)?))
}

/// Moves every cursor that rests on a block that is about to be deleted.
pub fn step_back(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    to: Option<Bookmark>,
) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else { return Ok(()) };
    let names = dir.names()?;
    for handle in names.iter().filter_map(|name| name.strip_suffix(".json")?.parse().ok()) {
        let Some(mut cursor) = stored(folder, &handle)? else { continue };
        let before = cursor.clone();
        for marks in [&mut cursor.files, &mut cursor.waited] {
            if marks.get(file).is_some_and(|mark| mark.id == *id) {
                marks.remove(file);
                marks.extend(to.clone().map(|mark| (file.clone(), mark)));
            }
        }
        if cursor != before {
            save(folder, &handle, &cursor)?;
        }
    }
    Ok(())
}

/// Returns whether the member has read a message, or `None` if the message is not there.
pub fn standing(
    folder: &Folder,
    file: &FileName,
    handle: &Handle,
    id: &MessageId,
) -> Result<Option<Standing>> {
    let Some(mut scanner) = folder.read(file)? else { return Ok(None) };
    let Some(span) = scanner.find(id)? else { return Ok(None) };
    let cursor = stored(folder, handle)?.unwrap_or_default();
    let marks: Vec<&MessageId> = [&cursor.files, &cursor.waited]
        .iter()
        .filter_map(|marks| Some(&marks.get(file)?.id))
        .collect();
    if marks.is_empty() {
        return Ok(Some(Standing::Unread));
    }
    // The member has read the message only if a bookmark is on this block or a later one.
    let last =
        scanner.last_where(|later| marks.contains(&&later.id) || later.start == span.start)?;
    Ok(Some(if last.is_some_and(|last| marks.contains(&&last.id)) {
        Standing::Read
    } else {
        Standing::Unread
    }))
}

/// Where a member stands with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unread,
    /// Read already, or older than the membership.
    Read,
    Gone,
}
