//! Each member's stored cursor: `_cursors/<handle>.json`.
//!
//! A cursor has a lock of its own, so that a reader never waits for a writer.

use std::collections::BTreeMap;

use super::archive::Archive;
use super::cursor::{Cursor, Pass};
use super::disk::lock_name;
use super::folder::Folder;
use crate::fs::json;
use crate::protocol::Place;
use crate::protocol::{FileName, Handle, Member, MessageId};
use crate::store::Bookmark;
use crate::store::log::bookmark::Passage;
use crate::store::log::scanner::{Scanner, Span};
use crate::store::log::zones;
use crate::{Error, Result};

const DIR: &str = "_cursors";

fn file_name(handle: &Handle) -> String {
    format!("{}.json", handle.lowercase())
}

fn lock(folder: &Folder, handle: &Handle) -> Result<impl Sized> {
    lock_name(
        &folder.home,
        &format!("{}.read.{}", folder.name, handle.lowercase()),
    )
}

/// Returns a cursor at the member's join time, which is all we know of a member that we did not add.
fn at_joining(folder: &Folder, member: &Member) -> Result<Cursor> {
    let mut cursor = Cursor::default();
    let Some(joined) = zones::joined_at(folder, member) else {
        return Ok(cursor);
    };
    folder.each_file(|file, mut scanner| {
        let mut from = 0;
        let mut last = None;
        while let Some(span) = scanner.next(from)?
            && scanner.message(&span)?.is_before(joined)
        {
            from = last.insert(span).end;
        }
        if let Some(span) = last {
            let mark = Bookmark::lasting(folder, &file, &mut scanner, span)?;
            cursor.files.insert(file, mark);
        }
        Ok(())
    })?;
    Ok(cursor)
}

pub fn stored(folder: &Folder, handle: &Handle) -> Result<Option<Cursor>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(None);
    };
    let mut missing = None;
    loop {
        let mut cursor: Option<Cursor> = json::read(&folder.home, &dir, &file_name(handle))?;
        let Some(archive) = cursor.as_mut().and_then(|cursor| cursor.archive.as_mut()) else {
            return Ok(cursor);
        };
        if archive.open(&dir, handle)? {
            return Ok(cursor);
        }
        // Another reader may just have replaced both files.
        if missing.replace(archive.nonce) == Some(archive.nonce) {
            let path = dir.path().display();
            folder.home.report(&Error::failed(format!(
                "{path} has lost a file, so older threads are unread again for @{handle}"
            )));
            return Ok(cursor.map(|cursor| Cursor {
                archive: None,
                ..cursor
            }));
        }
    }
}

pub fn load(folder: &Folder, member: &Member) -> Result<Cursor> {
    stored(folder, &member.handle)?.map_or_else(|| at_joining(folder, member), Ok)
}

/// Stores a cursor, with its threads' bookmarks in a new archive. `forgotten` lose theirs.
fn save_archived(
    folder: &Folder,
    handle: &Handle,
    mut cursor: Cursor,
    forgotten: Option<Vec<(Pass, FileName)>>,
) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let listed = cursor.listed_threads().into_iter();
    let mut changes: BTreeMap<_, _> = listed.map(|it| (it.clone(), cursor.marks(it))).collect();
    for (pass, file) in forgotten.iter().flatten() {
        changes
            .entry(file.clone())
            .or_insert_with(|| cursor.marks(file))[*pass as usize] = None;
    }
    let mut archive = Archive::write(&dir, handle, cursor.archive.as_ref(), changes)?;
    archive.follows.take_if(|_| forgotten.is_some());
    cursor.files.retain(|file, _| *file == FileName::Root);
    cursor.waited.retain(|file, _| *file == FileName::Root);
    cursor.archive = Some(archive);
    json::write(&dir, &file_name(handle), &cursor)?;
    Archive::remove_others(&dir, handle, cursor.archive.as_ref())
}

/// Stores a cursor without syncing its folder. A power cut may bring back the old cursor, which
/// repeats messages but hides none. The caller holds the cursor's lock.
fn save(folder: &Folder, handle: &Handle, cursor: Cursor) -> Result<()> {
    if cursor.listed_threads().len() > Cursor::MAX_LISTED {
        return save_archived(folder, handle, cursor, None);
    }
    let dir = folder.dir.ensure_dir(DIR)?;
    let mut draft = dir.draft()?;
    draft.write(&json::encode(&cursor)?)?;
    draft.replace(&file_name(handle))
}

/// Gives a member its first cursor, durably. That may be another member's.
pub fn start(folder: &Folder, handle: &Handle, cursor: Cursor) -> Result<()> {
    let _lock = lock(folder, handle)?;
    if cursor.archive.is_some() {
        return save_archived(folder, handle, cursor, None);
    }
    save(folder, handle, cursor)?;
    folder.dir.ensure_dir(DIR)?.sync()
}

/// Stores the bookmarks in which `to` differs from `from`, except where another reader has come
/// farther meanwhile.
pub fn advance(folder: &Folder, member: &Member, from: &Cursor, to: &Cursor) -> Result<()> {
    let _lock = lock(folder, &member.handle)?;
    let mut cursor = load(folder, member)?;
    for (pass, file, new) in to.moves(from) {
        let old = cursor
            .mark(pass, file)
            .filter(|old| Some(old) != from.mark(pass, file).as_ref());
        if let Some(old) = old {
            let Some(mut scanner) = folder.read(file)? else {
                continue;
            };
            if new.past(folder, file, &mut scanner)? <= old.past(folder, file, &mut scanner)? {
                continue;
            }
        }
        cursor.bookmarks(pass).insert(file.clone(), new.clone());
    }
    save(folder, &member.handle, cursor)
}

/// Makes each of these messages, and all after it in its file, unread again.
pub fn rewind(folder: &Folder, member: &Member, firsts: &[Place]) -> Result<()> {
    let _lock = lock(folder, &member.handle)?;
    let mut cursor = load(folder, member)?;
    let mut forgotten = Vec::new();
    for Place { file, id } in firsts {
        let Some(mut scanner) = folder.read(file)? else {
            continue;
        };
        let Some(first) = scanner.find(id)? else {
            continue;
        };
        let (read, waited) = cursor.offsets(folder, file, &mut scanner)?;
        let before = scanner.previous(first.start)?;
        let mark = before
            .map(|span| Bookmark::lasting(folder, file, &mut scanner, span))
            .transpose()?;
        for (pass, offset) in [(Pass::Read, read), (Pass::Wait, waited)] {
            if offset > first.start {
                cursor.bookmarks(pass).remove(file);
                match &mark {
                    Some(mark) => drop(cursor.bookmarks(pass).insert(file.clone(), mark.clone())),
                    None => forgotten.push((pass, file.clone())),
                }
            }
        }
    }
    match cursor.archive {
        Some(_) => save_archived(folder, &member.handle, cursor, Some(forgotten)),
        None => save(folder, &member.handle, cursor),
    }
}

pub fn remove(folder: &Folder, handle: &Handle) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(());
    };
    dir.remove(&file_name(handle))?;
    Archive::remove_others(&dir, handle, None)
}

/// Fixes where adopted members start, before writers in other time zones add messages.
pub fn start_at_joining(folder: &Folder, members: &[Member]) -> Result<()> {
    for member in members {
        if stored(folder, &member.handle)?.is_none() {
            start(folder, &member.handle, at_joining(folder, member)?)?;
        }
    }
    Ok(())
}

/// Moves every bookmark that rests on a block that is about to be deleted.
pub fn step_back(
    folder: &Folder,
    file: &FileName,
    scanner: &mut Scanner,
    id: &MessageId,
    to: &Span,
) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(());
    };
    let resting = |cursor: &Cursor| {
        let rests = |pass: &Pass| cursor.mark(*pass, file).is_some_and(|mark| mark.id == *id);
        Vec::from_iter([Pass::Read, Pass::Wait].into_iter().filter(rests))
    };
    let names = dir.names()?;
    for handle in names
        .iter()
        .filter_map(|name| name.strip_suffix(".json")?.parse().ok())
    {
        if stored(folder, &handle)?.is_none_or(|cursor| resting(&cursor).is_empty()) {
            continue;
        }
        let _lock = lock(folder, &handle)?;
        let Some(mut cursor) = stored(folder, &handle)? else {
            continue;
        };
        for pass in resting(&cursor) {
            let Some(old) = cursor.mark(pass, file) else {
                continue;
            };
            // A bookmark that has yet to pass an earlier block finds its place by what it has passed.
            if old.extent(folder, file, scanner)?.inserted.is_empty() {
                let passage = Passage {
                    formers: vec![old],
                    ..Passage::default()
                };
                let mark = Bookmark::reached(folder, file, scanner, to.clone(), passage)?;
                cursor.bookmarks(pass).insert(file.clone(), mark);
            }
        }
        save(folder, &handle, cursor)?;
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
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let Some(span) = scanner.find(id)? else {
        return Ok(None);
    };
    let cursor = stored(folder, handle)?.unwrap_or_default();
    let is_read = cursor
        .extents(folder, file, &mut scanner)?
        .covers(Pass::Wait, &span);
    Ok(Some(if is_read {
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
