//! The default answers to [`Store`](super::Store)'s queries, from whole conversations.

use std::ops::ControlFlow;

use jiff::Timestamp;

use super::Store;
use super::channel::cursor::{Cursor, Pass};
use super::channel::cursors::Standing;
use super::log::bookmark::Bookmark;
use super::log::excerpts::{Excerpt, Spot};
use super::log::reading::{Filter, Since};
use super::port::Storage;
use crate::Result;
use crate::protocol::{
    Channel, ChannelName, Conversation, Entry, FileName, Handle, Member, Message, MessageId, Place,
};

pub fn entries(storage: &(impl Storage + ?Sized), at: &Conversation) -> Result<Vec<Entry>> {
    let entry = |message: Message| {
        let thread = Conversation::new(&at.channel, Some(message.id.clone()));
        let replies = if at.file == FileName::Root {
            storage.messages(&thread)?.len()
        } else {
            0
        };
        Ok(Entry::new(at.clone(), message, replies as u64))
    };
    storage.messages(at)?.into_iter().map(entry).collect()
}

fn bookmark(id: &MessageId) -> Bookmark {
    Bookmark::bare(0, id.clone())
}

fn position(entries: &[Entry], id: &MessageId) -> Option<usize> {
    entries.iter().position(|entry| entry.message.id == *id)
}

/// How many of the entries a bookmark has passed. If its message is gone, the times decide.
fn passed(entries: &[Entry], bookmark: Option<&Bookmark>) -> usize {
    let Some(Bookmark { id, .. }) = bookmark else {
        return 0;
    };
    let older = || {
        entries
            .iter()
            .take_while(|entry| entry.message.id.stamp() < id.stamp())
            .count()
    };
    position(entries, id).map_or_else(older, |at| at + 1)
}

pub fn cursor_after(at: &Conversation, id: &MessageId) -> Cursor {
    Cursor {
        files: [(at.file.clone(), bookmark(id))].into(),
        ..Cursor::default()
    }
}

pub fn read(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    filter: &Filter,
    cursor: &mut Cursor,
    visit: &mut dyn FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let mut entries = entries(storage, at)?;
    cursor.files.extend(
        entries
            .last()
            .map(|last| (at.file.clone(), bookmark(&last.message.id))),
    );
    match &filter.since {
        Some(Since::Id(id)) => {
            let at = position(&entries, id).ok_or_else(|| at.no_such_message(id))?;
            entries.drain(..=at);
        }
        Some(Since::Time(since)) => {
            entries.retain(|entry| !entry.message.is_before(*since));
        }
        None => {}
    }
    let skipped = filter
        .last
        .map_or(0, |last| entries.len().saturating_sub(last as usize));
    entries.into_iter().skip(skipped).try_for_each(visit)
}

pub fn newest_first(
    storage: &(impl Storage + ?Sized),
    channels: &[ChannelName],
    admits: &dyn Fn(&Entry) -> bool,
    visit: &mut dyn FnMut(Entry) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut all = Vec::new();
    for channel in channels {
        for conversation in storage.conversations(channel)? {
            // A message counts as no newer than the one after it, so that each file keeps its order.
            let mut earliest = Some(Timestamp::MAX);
            let start = all.len();
            for entry in entries(storage, &conversation)?
                .into_iter()
                .filter(admits)
                .rev()
            {
                earliest = earliest.min(entry.message.at);
                all.push((earliest, entry));
            }
            all[start..].reverse();
        }
    }
    all.sort_by_key(|(at, _)| *at);
    while let Some((_, entry)) = all.pop()
        && visit(entry)?.is_continue()
    {}
    Ok(())
}

pub fn excerpt(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    spot: &Spot,
    reach: usize,
) -> Result<Option<Excerpt>> {
    let entries = entries(storage, at)?;
    let middle = match spot {
        Spot::Start => Some(0),
        Spot::At(id) => position(&entries, id),
        Spot::End => Some(entries.len()),
    };
    Ok(middle.map(|middle| {
        let start = middle.saturating_sub(reach);
        let end = middle + reach + 1;
        Excerpt {
            has_earlier: start > 0,
            has_later: end < entries.len(),
            entries: entries.into_iter().take(end).skip(start).collect(),
        }
    }))
}

pub fn read_after(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    only: Option<&FileName>,
    cursor: &mut Cursor,
    pass: Pass,
    visit: &mut dyn FnMut(Entry, bool) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut unread = Vec::new();
    for at in storage.conversations(channel)? {
        if only.is_some_and(|only| *only != at.file) {
            continue;
        }
        let entries = entries(storage, &at)?;
        let read = passed(&entries, cursor.mark(Pass::Read, &at.file).as_ref());
        let waited = passed(&entries, cursor.mark(Pass::Wait, &at.file).as_ref());
        let start = if pass == Pass::Wait {
            read.max(waited)
        } else {
            read
        };
        let numbered = entries.into_iter().enumerate().skip(start);
        // A message counts as no older than the one before it, so that each file keeps its order.
        let mut latest = None;
        for (number, entry) in numbered {
            latest = latest.max(entry.message.at);
            unread.push((latest, entry, number < waited));
        }
    }
    unread.sort_by_key(|(at, ..)| *at);
    for (_, entry, was_waited) in unread {
        let file = entry.conversation.file.clone();
        let place = bookmark(&entry.message.id);
        if visit(entry, was_waited)?.is_break() {
            break;
        }
        cursor.bookmarks(pass).insert(file, place);
    }
    Ok(())
}

pub fn standing(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    member: &Member,
    id: &MessageId,
) -> Result<Standing> {
    let entries = entries(storage, at)?;
    let cursor = storage.cursor(&at.channel, member)?;
    let read = passed(&entries, cursor.mark(Pass::Read, &at.file).as_ref());
    let waited = passed(&entries, cursor.mark(Pass::Wait, &at.file).as_ref());
    Ok(match position(&entries, id) {
        None => Standing::Gone,
        Some(number) if number < read.max(waited) => Standing::Read,
        Some(_) => Standing::Unread,
    })
}

pub fn calls(storage: &(impl Storage + ?Sized), channel: &Channel) -> Result<Vec<Entry>> {
    let mut all = Vec::new();
    for conversation in storage.conversations(&channel.name)?.iter().rev() {
        all.extend(entries(storage, conversation)?.into_iter().rev());
    }
    Ok(all)
}

pub fn news(
    store: &(impl Store + ?Sized),
    channel: &Channel,
    counts: &dyn Fn(&Message, bool) -> bool,
) -> Result<u64> {
    let mut cursor = store.cursor(&channel.name, channel.require_member(&Handle::human())?)?;
    let mut count = 0;
    store.read_after(
        &channel.name,
        None,
        &mut cursor,
        &mut |entry, was_waited| {
            count += u64::from(counts(&entry.message, was_waited));
            Ok(ControlFlow::Continue(()))
        },
    )?;
    Ok(count)
}

pub fn advanced(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    mut cursor: Cursor,
    from: &Cursor,
    to: &Cursor,
) -> Result<Cursor> {
    for (pass, file, new) in to.moves(from) {
        let entries = entries(storage, &Conversation::new(channel, file.clone()))?;
        if passed(&entries, Some(new)) > passed(&entries, cursor.mark(pass, file).as_ref()) {
            cursor.bookmarks(pass).insert(file.clone(), new.clone());
        }
    }
    Ok(cursor)
}

pub fn rewound(
    storage: &(impl Storage + ?Sized),
    channel: &ChannelName,
    mut cursor: Cursor,
    firsts: &[Place],
) -> Result<Cursor> {
    for Place { file, id } in firsts {
        let entries = entries(storage, &Conversation::new(channel, file.clone()))?;
        let Some(first) = position(&entries, id) else {
            continue;
        };
        let before = entries[..first]
            .last()
            .map(|it| (file.clone(), bookmark(&it.message.id)));
        for pass in [Pass::Read, Pass::Wait] {
            if passed(&entries, cursor.mark(pass, file).as_ref()) > first {
                cursor.bookmarks(pass).remove(file);
                cursor.bookmarks(pass).extend(before.clone());
            }
        }
    }
    Ok(cursor)
}
