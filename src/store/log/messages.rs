//! Appending, editing and deleting one message. Writers hold the channel's lock.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::rewrite::{self, Splice};
use super::scanner::{Scanner, Span};
use super::threads;
use super::{deletions, zones};
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::group_sync;
use crate::protocol::Handle;
use crate::protocol::Place;
use crate::protocol::message::block;
use crate::protocol::{Body, Conversation, Entry, FileName, Message, MessageId};
use crate::store::channel::cursors;
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;
use crate::store::port::Attempt;
use crate::{Error, Result};

/// Enough to hold a rule and the line before it.
const RULE_CONTEXT: u64 = 32;

const WRITER_PATIENCE: Duration = Duration::from_millis(100);

/// A block that is in the file, but not yet certain to survive a power cut.
#[must_use]
pub struct Written {
    /// `None` if it was synced as it was written.
    file: Option<Scanner>,
    id: MessageId,
}

fn may_have_landed(error: Error, id: &MessageId) -> Error {
    Error {
        kind: Kind::Unsynced,
        ..error
    }
    .hint(format!(
        "the post may have landed: look for {id} before you send it again"
    ))
}

impl Written {
    pub fn sync(self) -> Result<()> {
        let Some(file) = self.file else { return Ok(()) };
        let failed = |cause| may_have_landed(Error::io("sync", file.path(), cause), &self.id);
        group_sync::sync(file.file(), file.metadata()).map_err(failed)
    }
}

pub fn find(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    look: fn(&mut Scanner, &MessageId) -> Result<Option<Span>>,
) -> Result<Option<Entry>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let Some(span) = look(&mut scanner, id)? else {
        return Ok(None);
    };
    let replies = if *file == FileName::Root {
        threads::count(folder, id)?
    } else {
        0
    };
    Ok(Some(Entry::new(
        Conversation::new(&folder.name, file.clone()),
        scanner.message(&span)?,
        replies,
    )))
}

fn locate(folder: &Folder, file: &FileName, id: &MessageId) -> Result<(Scanner, Span)> {
    let missing = || Conversation::new(&folder.name, file.clone()).no_such_message(id);
    let mut scanner = folder.read(file)?.ok_or_else(missing)?;
    let span = scanner.find(id)?.ok_or_else(missing)?;
    Ok((scanner, span))
}

pub fn append(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    attempt: Attempt<'_>,
) -> Result<Written> {
    let id = message.id.clone();
    if matches!(attempt, Attempt::Repeat { .. }) && deletions::has(folder, file, &id)? {
        return Ok(Written { file: None, id });
    }
    zones::note_messages(folder, std::slice::from_ref(message));
    let unsynced = match file.parent() {
        Some(parent) if start_thread(folder, parent, message)? => None,
        _ => Some(append_block(folder, file, message, attempt)?),
    };
    if let FileName::Thread(parent) = file {
        // The reply has landed, and the thread line is only a cache.
        folder.home.or_report(threads::refresh_line(folder, parent));
    }
    Ok(Written { file: unsynced, id })
}

/// Creates a thread with its first reply. Returns false if the thread already exists.
fn start_thread(folder: &Folder, parent: &MessageId, first: &Message) -> Result<bool> {
    if folder
        .dir
        .has(&FileName::Thread(parent.clone()).to_string())?
    {
        return Ok(false);
    }
    let (mut root, span) = locate(folder, &FileName::Root, parent)?;
    let is_new = threads::create(folder, &root.message(&span)?, first)?;
    folder
        .dir
        .sync()
        .map(|()| is_new)
        .map_err(|error| may_have_landed(error, &first.id))
}

fn append_block(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    attempt: Attempt<'_>,
) -> Result<Scanner> {
    let missing = || {
        folder
            .dir
            .error("write", &file.to_string(), io::ErrorKind::NotFound)
    };
    let mut scanner = folder
        .scanner(file, OpenMode::Append)?
        .ok_or_else(missing)?;
    if let Attempt::Repeat { after } = attempt
        && scanner.has_after(&message.id, after)?
    {
        return Ok(scanner);
    }
    let_outside_writer_finish(&mut scanner)?;
    write_once(&scanner, block::encode(message).as_bytes()).map(|()| scanner)
}

/// bash writes a block line by line, and a post in between would cut it off. Waiting makes that
/// rare; only a writer that uses one write is safe.
pub fn let_outside_writer_finish(scanner: &mut Scanner) -> Result<()> {
    let started = Instant::now();
    loop {
        let finished = scanner.last()?.map_or(0, |span| span.end);
        let age = scanner
            .metadata()
            .modified()
            .ok()
            .and_then(|at| at.elapsed().ok());
        let is_writing = age.unwrap_or_default().max(started.elapsed()) < WRITER_PATIENCE;
        if !is_writing || scanner.header_in(finished..scanner.end())?.is_none() {
            return Ok(());
        }
        std::thread::sleep(Duration::from_micros(200));
        scanner.refresh()?;
    }
}

/// One write, so that the block cannot interleave with an outside writer's.
pub fn write_once(scanner: &Scanner, block: &[u8]) -> Result<()> {
    let mut file = scanner.file();
    let cause = match file.write(block) {
        Ok(count) if count == block.len() => return Ok(()),
        Ok(count) => {
            let only_ours = file
                .metadata()
                .is_ok_and(|m| m.len() == scanner.end() + count as u64);
            let undone = only_ours && file.set_len(scanner.end()).is_ok();
            let marker_end = block.len() - block::CLOSING_RULE.len() - 1;
            if !undone && count >= marker_end {
                return Ok(());
            }
            io::ErrorKind::StorageFull.into()
        }
        Err(cause) => cause,
    };
    let mut error = Error::io("write", scanner.path(), cause);
    error.message += "; nothing was posted";
    Err(error)
}

pub fn edit(folder: &Folder, file: &FileName, id: &MessageId, body: &Body) -> Result<()> {
    let (mut scanner, span) = locate(folder, file, id)?;
    let before = scanner.message(&span)?;
    seen::keep_addressing(folder, file, &before)?;
    let line = scanner.thread_line(&span)?;
    let text = block::encode_body(body.as_str());
    let splice = if block::BlockParts::of(scanner.block_bytes(&span)?).has_author {
        Splice {
            range: line.end..span.marker,
            text,
        }
    } else {
        let kept = String::from_utf8_lossy(scanner.bytes(line.clone())?);
        Splice {
            text: format!("{}{kept}{text}", block::NO_AUTHOR),
            range: line.start..span.marker,
        }
    };
    rewrite::apply(folder, file, &mut scanner, vec![splice])?;
    if *file == FileName::Root {
        let after = Message {
            body: body.to_string(),
            ..before.clone()
        };
        folder
            .home
            .or_report(threads::requote(folder, &before, &after));
    }
    Ok(())
}

/// The message at `file`, and with it each reply that a delete would take.
pub fn with_replies(folder: &Folder, file: &FileName, id: &MessageId) -> Result<Vec<Place>> {
    let mut places = vec![Place::new(file, id)];
    let thread = FileName::Thread(id.clone());
    if let Some(mut scanner) = folder
        .read(&thread)
        .ok()
        .flatten()
        .filter(|_| *file == FileName::Root)
    {
        scanner.each(0, |_, span| {
            places.push(Place::new(&thread, &span.id));
            Ok(())
        })?;
    }
    Ok(places)
}

/// Deletes a message, and its thread if it has one.
pub fn delete(folder: &Folder, file: &FileName, id: &MessageId) -> Result<()> {
    cut(folder, file, id, &with_replies(folder, file, id)?)?;
    if *file == FileName::Root {
        threads::remove(folder, id)
    } else {
        Ok(())
    }
}

/// Deletes one block. `doomed` is all that goes with it, itself included.
pub fn cut(folder: &Folder, file: &FileName, id: &MessageId, doomed: &[Place]) -> Result<()> {
    let (mut scanner, span) = locate(folder, file, id)?;
    deletions::note(folder, doomed)?;
    let before = scanner.bytes(span.start.saturating_sub(RULE_CONTEXT)..span.start)?;
    let start = span.start - block::opening_rule(before) as u64;
    let end =
        span.end + block::closing_rule(scanner.bytes(span.end..span.end + RULE_CONTEXT)?) as u64;
    let previous = scanner.previous(span.start)?;
    let mut cuts = Vec::from_iter(Some(start..end));
    // With this block gone, a stray marker after it would finish a half block before it.
    if scanner
        .header_in(previous.as_ref().map_or(0, |previous| previous.end)..span.start)?
        .is_some()
    {
        let mut from = end;
        let next = scanner
            .header_in(end..scanner.end())?
            .map_or(scanner.end(), |(at, _)| at);
        while let Some(stray) = scanner.marker_in(from..next)? {
            from = stray.end;
            cuts.push(stray);
        }
    }
    if let Some(previous) = previous {
        cursors::step_back(folder, file, &mut scanner, id, &previous)?;
    }
    let splices = cuts.into_iter().map(|range| Splice {
        range,
        text: String::new(),
    });
    rewrite::apply(folder, file, &mut scanner, splices.collect())?;
    if let Some(parent) = file.parent() {
        folder.home.or_report(threads::refresh_line(folder, parent));
    }
    Ok(())
}

pub fn last_id(folder: &Folder, file: &FileName) -> Result<Option<MessageId>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    Ok(scanner.last()?.map(|span| span.id))
}

pub fn first_by(
    folder: &Folder,
    file: &FileName,
    after: Option<&MessageId>,
    author: &Handle,
) -> Result<Option<MessageId>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let start = after.map(|id| scanner.find(id)).transpose()?.flatten();
    let mut from = start.map_or(0, |span| span.end);
    while let Some(span) = scanner.next(from)? {
        if block::BlockParts::of(scanner.block_bytes(&span)?).is_by(author) {
            return Ok(Some(span.id));
        }
        from = span.end;
    }
    Ok(None)
}
