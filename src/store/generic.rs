//! The default answers to [`Store`](super::Store)'s queries, from whole conversations.

use std::ops::ControlFlow;

use super::channel::cursors::{Cursor, Pass, Standing};
use super::log::excerpts::{Excerpt, Spot};
use super::log::reading::{Filter, Since};
use super::log::scanner::Bookmark;
use super::port::Storage;
use crate::Result;
use crate::protocol::{
    ChannelName, Conversation, Entry, FileName, Member, Message, MessageId, time,
};

pub fn entries(storage: &(impl Storage + ?Sized), at: &Conversation) -> Result<Vec<Entry>> {
    let entry = |message: Message| {
        let thread = Conversation::new(&at.channel, Some(message.id.clone()));
        let replies = if at.file == FileName::Root { storage.messages(&thread)?.len() } else { 0 };
        Ok(Entry::new(at.clone(), message, replies as u64))
    };
    storage.messages(at)?.into_iter().map(entry).collect()
}

fn bookmark(id: &MessageId) -> Bookmark {
    Bookmark { offset: 0, id: id.clone() }
}

fn position(entries: &[Entry], id: &MessageId) -> Option<usize> {
    entries.iter().position(|entry| entry.message.id == *id)
}

/// How many of the entries a bookmark has passed. If its message is gone, the times decide.
fn passed(entries: &[Entry], bookmark: Option<&Bookmark>) -> usize {
    let Some(Bookmark { id, .. }) = bookmark else { return 0 };
    let older = || entries.iter().take_while(|entry| entry.message.id.stamp() < id.stamp()).count();
    position(entries, id).map_or_else(older, |at| at + 1)
}

pub fn cursor_after(at: &Conversation, id: &MessageId) -> Cursor {
    Cursor { files: [(at.file.clone(), bookmark(id))].into(), ..Cursor::default() }
}

pub fn read(
    storage: &(impl Storage + ?Sized),
    at: &Conversation,
    filter: &Filter,
    cursor: &mut Cursor,
    visit: &mut dyn FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let mut entries = entries(storage, at)?;
    cursor.files.extend(entries.last().map(|last| (at.file.clone(), bookmark(&last.message.id))));
    match &filter.since {
        Some(Since::Id(id)) => {
            let at = position(&entries, id).ok_or_else(|| at.no_such_message(id))?;
            entries.drain(..=at);
        }
        Some(Since::Time(since)) => {
            entries.retain(|entry| !time::is_before(&entry.message.timestamp, *since));
        }
        None => {}
    }
    let skipped = filter.last.map_or(0, |last| entries.len().saturating_sub(last as usize));
    entries.into_iter().skip(skipped).try_for_each(visit)
}

pub fn newest_first(
    storage: &(impl Storage + ?Sized),
    conversations: &[Conversation],
    admits: &dyn Fn(&Entry) -> bool,
    visit: &mut dyn FnMut(Entry) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut all = Vec::new();
    for conversation in conversations {
        all.extend(entries(storage, conversation)?.into_iter().filter(admits));
    }
    all.sort_by(|a, b| a.message.timestamp.cmp(&b.message.timestamp));
    while let Some(entry) = all.pop()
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
        let (start, end) = (middle.saturating_sub(reach), middle + reach + 1);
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
        let read = passed(&entries, cursor.files.get(&at.file));
        let waited = passed(&entries, cursor.waited.get(&at.file));
        let start = if pass == Pass::Wait { read.max(waited) } else { read };
        let numbered = entries.into_iter().enumerate().skip(start);
        unread.extend(numbered.map(|(number, entry)| (entry, number < waited)));
    }
    unread.sort_by(|(a, _), (b, _)| a.message.timestamp.cmp(&b.message.timestamp));
    for (entry, was_waited) in unread {
        let (file, place) = (entry.conversation.file.clone(), bookmark(&entry.message.id));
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
    let read = passed(&entries, cursor.files.get(&at.file));
    let waited = passed(&entries, cursor.waited.get(&at.file));
    Ok(match position(&entries, id) {
        None => Standing::Gone,
        Some(number) if number < read.max(waited) => Standing::Read,
        Some(_) => Standing::Unread,
    })
}
