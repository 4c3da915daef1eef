//! The default answers to [`Store`](super::Store)'s queries, for a store that an embedding program
//! supplies. They load whole conversations through [`Storage`], so they are simple but slow. The
//! markdown files have faster ones, in `on_disk.rs`.

use jiff::Timestamp;

use super::channel::cursor::{Cursor, Pass};
use super::channel::cursors::ReadStatus;
use super::log::bookmark::Bookmark;
use super::log::excerpts::{Excerpt, Spot};
use super::log::reading::{Filter, Since};
use super::port::{Storage, Visit, VisitUnread, VisitUntil};
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, MessageId, Place};

/// Loads a conversation's messages, each with its number of replies.
pub fn entries(storage: &(impl Storage + ?Sized), at: &Conversation) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for message in storage.messages(at)? {
        let mut replies = 0;
        if at.file == FileName::Root {
            let thread = Conversation::new(&at.channel, Some(message.id.clone()));
            replies = storage.messages(&thread)?.len() as u64;
        }
        entries.push(Entry::new(at.clone(), message, replies));
    }
    Ok(entries)
}

/// Makes a bookmark that is found by its id alone. Its offset is unused, since the store has no
/// files.
fn bookmark_on(id: &MessageId) -> Bookmark {
    Bookmark::bare(0, id.clone())
}

fn position(entries: &[Entry], id: &MessageId) -> Option<usize> {
    entries.iter().position(|entry| entry.message.id == *id)
}

/// Counts the entries that a bookmark has passed. If its message is gone, the times decide.
fn count_passed(entries: &[Entry], bookmark: &Bookmark) -> usize {
    if let Some(index) = position(entries, &bookmark.id) {
        return index + 1;
    }
    entries
        .iter()
        .take_while(|entry| entry.message.id.stamp() < bookmark.id.stamp())
        .count()
}

/// Counts the entries of `file` that one of a cursor's bookmarks has passed.
fn count_passed_by(entries: &[Entry], cursor: &Cursor, pass: Pass, file: &FileName) -> usize {
    match cursor.bookmark(pass, file) {
        Some(bookmark) => count_passed(entries, &bookmark),
        None => 0,
    }
}

pub fn cursor_after(at: &Conversation, id: &MessageId) -> Cursor {
    let mut cursor = Cursor::default();
    cursor.set(Pass::Read, &at.file, bookmark_on(id));
    cursor
}

pub fn read(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    filter: &Filter,
    cursor: &mut Cursor,
    visit: Visit<'_>,
) -> Result<()> {
    let mut entries = entries(storage, at)?;
    if let Some(last) = entries.last() {
        cursor.set(Pass::Read, &at.file, bookmark_on(&last.message.id));
    }

    match &filter.since {
        Some(Since::Id(id)) => {
            let index = position(&entries, id).ok_or_else(|| at.no_such_message(id))?;
            entries.drain(..=index);
        }
        Some(Since::Time(since)) => entries.retain(|entry| !entry.message.is_before(*since)),
        None => {}
    }
    if let Some(last) = filter.last {
        let excess = entries.len().saturating_sub(last as usize);
        entries.drain(..excess);
    }

    for entry in entries {
        visit(entry)?;
    }
    Ok(())
}

pub fn newest_first(
    storage: &(impl Storage + ?Sized),
    channels: &[ChannelName],
    is_match: &dyn Fn(&Entry) -> bool,
    visit: VisitUntil<'_>,
) -> Result<()> {
    let mut matches = Vec::new();
    for channel in channels {
        for conversation in storage.conversations(channel)? {
            let mut entries = entries(storage, &conversation)?;
            entries.retain(is_match);
            matches.extend(with_ordered_times(entries));
        }
    }

    matches.sort_by_key(|(time, _)| *time);
    for (_, entry) in matches.into_iter().rev() {
        if visit(entry)?.is_break() {
            break;
        }
    }
    Ok(())
}

/// Gives each entry a time to sort by. A message counts as no newer than the one after it, so that
/// each file keeps its order. An unknown time is `None`, which sorts as the oldest.
fn with_ordered_times(entries: Vec<Entry>) -> Vec<(Option<Timestamp>, Entry)> {
    let mut timed = Vec::new();
    let mut earliest = Some(Timestamp::MAX);
    for entry in entries.into_iter().rev() {
        earliest = earliest.min(entry.message.at);
        timed.push((earliest, entry));
    }
    timed.reverse();
    timed
}

pub fn excerpt(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    spot: &Spot,
    reach: usize,
) -> Result<Option<Excerpt>> {
    let entries = entries(storage, at)?;
    let middle = match spot {
        Spot::Start => 0,
        Spot::At(id) => match position(&entries, id) {
            Some(index) => index,
            None => return Ok(None),
        },
        Spot::End => entries.len(),
    };

    let start = middle.saturating_sub(reach);
    let end = middle + reach + 1;
    Ok(Some(Excerpt {
        has_earlier: start > 0,
        has_later: end < entries.len(),
        entries: entries.into_iter().take(end).skip(start).collect(),
    }))
}

struct UnreadEntry {
    sort_time: Option<Timestamp>,
    entry: Entry,
    /// Whether a wait has already passed the message.
    was_waited: bool,
}

pub fn read_after(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    only: Option<&FileName>,
    cursor: &mut Cursor,
    pass: Pass,
    visit: VisitUnread<'_>,
) -> Result<()> {
    let mut all_unread = Vec::new();
    for conversation in storage.conversations(channel)? {
        if only.is_none_or(|only| *only == conversation.file) {
            all_unread.extend(unread_in(storage, &conversation, cursor, pass)?);
        }
    }

    all_unread.sort_by_key(|unread| unread.sort_time);
    for unread in all_unread {
        let file = unread.entry.conversation.file.clone();
        let bookmark = bookmark_on(&unread.entry.message.id);
        if visit(unread.entry, unread.was_waited)?.is_break() {
            break;
        }
        cursor.set(pass, &file, bookmark);
    }
    Ok(())
}

fn unread_in(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    cursor: &Cursor,
    pass: Pass,
) -> Result<Vec<UnreadEntry>> {
    let entries = entries(storage, at)?;
    let read = count_passed_by(&entries, cursor, Pass::Read, &at.file);
    let waited = count_passed_by(&entries, cursor, Pass::Wait, &at.file);
    let start = match pass {
        Pass::Read => read,
        Pass::Wait => read.max(waited),
    };

    // A message counts as no older than the one before it, so that each file keeps its order.
    let mut sort_time = None;
    let mut unread = Vec::new();
    for (index, entry) in entries.into_iter().enumerate().skip(start) {
        sort_time = sort_time.max(entry.message.at);
        unread.push(UnreadEntry {
            sort_time,
            entry,
            was_waited: index < waited,
        });
    }
    Ok(unread)
}

pub fn read_status(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    member: &Member,
    id: &MessageId,
) -> Result<ReadStatus> {
    let entries = entries(storage, at)?;
    let cursor = storage.cursor(&at.channel, member)?;
    let read = count_passed_by(&entries, &cursor, Pass::Read, &at.file);
    let waited = count_passed_by(&entries, &cursor, Pass::Wait, &at.file);
    Ok(match position(&entries, id) {
        None => ReadStatus::Gone,
        Some(index) if index < read.max(waited) => ReadStatus::Read,
        Some(_) => ReadStatus::Unread,
    })
}

/// Lists every message, each conversation's newest first and the main conversation last.
pub fn all_entries_reversed(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for conversation in storage.conversations(channel)?.iter().rev() {
        all.extend(entries(storage, conversation)?.into_iter().rev());
    }
    Ok(all)
}

/// Gives `cursor` the bookmarks in which `to` differs from `from`, unless it is already farther.
pub fn advance(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    cursor: &mut Cursor,
    from: &Cursor,
    to: &Cursor,
) -> Result<()> {
    for (pass, file, new) in to.changes_since(from) {
        let entries = entries(storage, &Conversation::new(channel, file.clone()))?;
        if count_passed(&entries, new) > count_passed_by(&entries, cursor, pass, file) {
            cursor.set(pass, file, new.clone());
        }
    }
    Ok(())
}

/// Moves `cursor` back to just before each of these messages.
pub fn rewind(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    cursor: &mut Cursor,
    firsts: &[Place],
) -> Result<()> {
    for Place { file, id } in firsts {
        let entries = entries(storage, &Conversation::new(channel, file.clone()))?;
        let Some(first) = position(&entries, id) else {
            continue;
        };
        for pass in [Pass::Read, Pass::Wait] {
            if count_passed_by(&entries, cursor, pass, file) <= first {
                continue;
            }
            match entries[..first].last() {
                Some(previous) => cursor.set(pass, file, bookmark_on(&previous.message.id)),
                None => cursor.unset(pass, file),
            }
        }
    }
    Ok(())
}
