//! Each member's stored cursor: `_cursors/<handle>.json`.
//!
//! A cursor has a lock of its own, so that a reader never waits for a writer.

use std::collections::BTreeMap;

use super::archive::{Archive, FileBookmarks};
use super::cursor::{Cursor, Pass};
use super::folder::Folder;
use super::locks::{BriefLock, lock_named};
use crate::fs::dir::Dir;
use crate::fs::json;
use crate::protocol::{FileName, Handle, Member, MessageId, Place};
use crate::store::log::bookmark::{Bookmark, ReadProgress};
use crate::store::log::scanner::{Scanner, Span};
use crate::store::log::zones;
use crate::{Error, Result};

const DIR: &str = "_cursors";

/// Whether a member has read one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadStatus {
    Unread,
    /// The message has been read, or is older than the membership.
    Read,
    /// The message is not there any more.
    Gone,
}

fn file_name(handle: &Handle) -> String {
    format!("{}.json", handle.lowercase())
}

fn lock(folder: &Folder, handle: &Handle) -> Result<BriefLock> {
    let name = format!("{}.read.{}", folder.name, handle.lowercase());
    lock_named(&folder.home, &name)
}

/// Returns a member's cursor. A member with none stored has read all that came before it joined.
pub fn load(folder: &Folder, member: &Member) -> Result<Cursor> {
    match stored(folder, &member.handle)? {
        Some(cursor) => Ok(cursor),
        None => at_joining(folder, member),
    }
}

/// Reads a member's stored cursor, and opens its archive.
pub fn stored(folder: &Folder, handle: &Handle) -> Result<Option<Cursor>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(None);
    };
    let mut missing_nonce = None;
    loop {
        let Some(mut cursor) = json::read::<Cursor>(&folder.home, &dir, &file_name(handle))? else {
            return Ok(None);
        };
        let Some(archive) = &mut cursor.archive else {
            return Ok(Some(cursor));
        };
        if archive.open(&dir, handle)? {
            return Ok(Some(cursor));
        }

        // Another process may have replaced the cursor and removed its old archive since we read
        // it, so read the cursor again. The archive is lost only if the same one is still missing
        // then.
        if missing_nonce == Some(archive.nonce) {
            let path = dir.path().display();
            folder.home.report(&Error::failed(format!(
                "{path} has lost a file, so older threads are unread again for @{handle}"
            )));
            cursor.archive = None;
            return Ok(Some(cursor));
        }
        missing_nonce = Some(archive.nonce);
    }
}

/// Returns a cursor that is past the messages from before the member joined. This serves a member
/// that another program added, and that therefore has no stored cursor.
fn at_joining(folder: &Folder, member: &Member) -> Result<Cursor> {
    let mut cursor = Cursor::default();
    let Some(joined) = zones::joined_at(folder, member) else {
        return Ok(cursor);
    };
    folder.each_file(|file, mut scanner| {
        let mut from = 0;
        let mut last_older = None;
        while let Some(span) = scanner.next(from)?
            && scanner.message(&span)?.is_before(joined)
        {
            from = span.end;
            last_older = Some(span);
        }
        if let Some(span) = last_older {
            let bookmark = Bookmark::lasting(folder, &file, &mut scanner, span)?;
            cursor.read.insert(file, bookmark);
        }
        Ok(())
    })?;
    Ok(cursor)
}

/// Stores a cursor without syncing its folder. A power cut may bring back the old cursor, which
/// repeats messages but hides none. The caller holds the cursor's lock.
fn save(folder: &Folder, handle: &Handle, cursor: Cursor) -> Result<()> {
    if cursor.listed_threads().len() > Cursor::MAX_LISTED {
        return save_archived(folder, handle, cursor);
    }
    let dir = folder.dir.ensure_dir(DIR)?;
    let mut draft = dir.draft()?;
    draft.write(&json::encode(&cursor)?)?;
    draft.replace(&file_name(handle))
}

/// Stores a cursor durably, with its threads' bookmarks in a new archive.
fn save_archived(folder: &Folder, handle: &Handle, cursor: Cursor) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let changes = listed_bookmarks(&cursor);
    let archive = Archive::write(&dir, handle, cursor.archive.as_ref(), changes)?;
    switch_archive(&dir, handle, cursor, archive)
}

/// Like [`save_archived`], after bookmarks have moved back. The new archive leaves out `removed`.
fn save_rewound(
    folder: &Folder,
    handle: &Handle,
    cursor: Cursor,
    removed: &[(Pass, &FileName)],
) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let mut changes = listed_bookmarks(&cursor);
    for &(pass, file) in removed {
        let bookmarks = changes
            .entry(file.clone())
            .or_insert_with(|| cursor.bookmarks(file));
        match pass {
            Pass::Read => bookmarks.read = None,
            Pass::Wait => bookmarks.waited = None,
        }
    }

    let mut archive = Archive::write(&dir, handle, cursor.archive.as_ref(), changes)?;
    // The index records which threads the old archive had finished. Some of those are unread again,
    // so the new archive must not inherit that record.
    archive.follows = None;
    switch_archive(&dir, handle, cursor, archive)
}

fn listed_bookmarks(cursor: &Cursor) -> BTreeMap<FileName, FileBookmarks> {
    cursor
        .listed_threads()
        .into_iter()
        .map(|thread| (thread.clone(), cursor.bookmarks(thread)))
        .collect()
}

/// Stores a cursor whose threads are now all in `archive`, and removes the older archives.
fn switch_archive(dir: &Dir, handle: &Handle, mut cursor: Cursor, archive: Archive) -> Result<()> {
    cursor.read.retain(|file, _| *file == FileName::Root);
    cursor.waited.retain(|file, _| *file == FileName::Root);
    cursor.archive = Some(archive);
    json::write(dir, &file_name(handle), &cursor)?;
    Archive::remove_others(dir, handle, cursor.archive.as_ref())
}

/// Gives a member its first cursor, durably. The cursor may be a copy of another member's.
pub fn start(folder: &Folder, handle: &Handle, cursor: Cursor) -> Result<()> {
    let _lock = lock(folder, handle)?;
    if cursor.archive.is_some() {
        // An archive is named for its member, so this member needs a copy.
        return save_archived(folder, handle, cursor);
    }
    save(folder, handle, cursor)?;
    folder.dir.ensure_dir(DIR)?.sync()
}

/// Stores a cursor for each member that has none, when desk adopts a channel. Their positions come
/// from comparing local times, so they are fixed now, before writers in other time zones add
/// messages.
pub fn start_at_joining(folder: &Folder, members: &[Member]) -> Result<()> {
    for member in members {
        if stored(folder, &member.handle)?.is_none() {
            start(folder, &member.handle, at_joining(folder, member)?)?;
        }
    }
    Ok(())
}

/// Stores the bookmarks in which `to` differs from `from`, except where another reader has come
/// farther meanwhile.
pub fn advance(folder: &Folder, member: &Member, from: &Cursor, to: &Cursor) -> Result<()> {
    let _lock = lock(folder, &member.handle)?;
    let mut cursor = load(folder, member)?;
    for (pass, file, new) in to.changes_since(from) {
        // A stored bookmark that differs from `from` was moved by another reader of this member.
        if let Some(current) = cursor.bookmark(pass, file)
            && Some(&current) != from.bookmark(pass, file).as_ref()
            && !is_farther(folder, file, new, &current)?
        {
            continue;
        }
        cursor.set(pass, file, new.clone());
    }
    save(folder, &member.handle, cursor)
}

fn is_farther(folder: &Folder, file: &FileName, new: &Bookmark, old: &Bookmark) -> Result<bool> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(false);
    };
    Ok(new.past(folder, file, &mut scanner)? > old.past(folder, file, &mut scanner)?)
}

/// Makes each of these messages, and all after it in its file, unread again.
pub fn rewind(folder: &Folder, member: &Member, firsts: &[Place]) -> Result<()> {
    let _lock = lock(folder, &member.handle)?;
    let mut cursor = load(folder, member)?;
    let mut removed = Vec::new();
    for Place { file, id } in firsts {
        let Some(mut scanner) = folder.read(file)? else {
            continue;
        };
        let Some(first) = scanner.find(id)? else {
            continue;
        };
        let offsets = cursor.offsets(folder, file, &mut scanner)?;
        // If the message is the first in its file, there is no block to go back to, and the
        // bookmark is removed instead.
        let rewound = match scanner.previous(first.start)? {
            Some(previous) => Some(Bookmark::lasting(folder, file, &mut scanner, previous)?),
            None => None,
        };

        for (pass, offset) in [(Pass::Read, offsets.read), (Pass::Wait, offsets.waited)] {
            if offset <= first.start {
                continue;
            }
            if let Some(bookmark) = &rewound {
                cursor.set(pass, file, bookmark.clone());
            } else {
                cursor.unset(pass, file);
                removed.push((pass, file));
            }
        }
    }

    if cursor.archive.is_some() {
        save_rewound(folder, &member.handle, cursor, &removed)
    } else {
        save(folder, &member.handle, cursor)
    }
}

pub fn remove(folder: &Folder, handle: &Handle) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(());
    };
    dir.remove(&file_name(handle))?;
    Archive::remove_others(&dir, handle, None)
}

/// Moves every bookmark on the message `id`, which is about to be deleted, to the block `to`.
pub fn step_back(
    folder: &Folder,
    file: &FileName,
    scanner: &mut Scanner,
    id: &MessageId,
    to: &Span,
) -> Result<()> {
    for handle in stored_handles(folder)? {
        // Few cursors are on the message, so each is checked before it is locked.
        let unlocked = stored(folder, &handle)?;
        if unlocked.is_none_or(|cursor| bookmarks_on(&cursor, file, id).is_empty()) {
            continue;
        }

        let _lock = lock(folder, &handle)?;
        let Some(mut cursor) = stored(folder, &handle)? else {
            continue;
        };
        for (pass, old) in bookmarks_on(&cursor, file, id) {
            // Moving the bookmark would mark all before it as passed. So if blocks were inserted
            // behind it and are still unread, it is left on the deleted message, and its trail
            // finds the place later.
            if old.extent(folder, file, scanner)?.inserted.is_empty() {
                let progress = ReadProgress::starting_at(vec![old]);
                let new = Bookmark::reached(folder, file, scanner, to.clone(), progress)?;
                cursor.set(pass, file, new);
            }
        }
        save(folder, &handle, cursor)?;
    }
    Ok(())
}

/// Lists the members that have a stored cursor.
fn stored_handles(folder: &Folder) -> Result<Vec<Handle>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(Vec::new());
    };
    let names = dir.names()?;
    let handles = names
        .iter()
        .filter_map(|name| name.strip_suffix(".json")?.parse().ok());
    Ok(handles.collect())
}

/// Lists a cursor's bookmarks that are on one message.
fn bookmarks_on(cursor: &Cursor, file: &FileName, id: &MessageId) -> Vec<(Pass, Bookmark)> {
    let mut found = Vec::new();
    for pass in [Pass::Read, Pass::Wait] {
        if let Some(bookmark) = cursor.bookmark(pass, file)
            && bookmark.id == *id
        {
            found.push((pass, bookmark));
        }
    }
    found
}

/// Returns whether the member has read a message, or `None` if the message is not there.
pub fn read_status(
    folder: &Folder,
    file: &FileName,
    handle: &Handle,
    id: &MessageId,
) -> Result<Option<ReadStatus>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let Some(span) = scanner.find(id)? else {
        return Ok(None);
    };

    let cursor = stored(folder, handle)?.unwrap_or_default();
    let extents = cursor.extents(folder, file, &mut scanner)?;
    // A message that a wait has passed counts as read too.
    if extents.covers(Pass::Wait, &span) {
        Ok(Some(ReadStatus::Read))
    } else {
        Ok(Some(ReadStatus::Unread))
    }
}
