//! Finds, appends, edits and deletes one message. A caller that writes holds the channel's lock.

use std::io::{self, Write};
use std::ops::Range;
use std::time::{Duration, Instant};

use super::rewrite::{self, Splice};
use super::scanner::{Scanner, Span};
use super::{deletions, threads, zones};
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::group_sync;
use crate::protocol::message::block;
use crate::protocol::{Body, Conversation, Entry, FileName, Handle, Message, MessageId, Place};
use crate::store::channel::cursors;
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;
use crate::store::port::Attempt;
use crate::{Error, Result};

/// This many bytes are enough to hold the horizontal rule (`---`) beside a block, and the line
/// before that rule.
const RULE_CONTEXT_BYTES: u64 = 32;

/// How long a post waits for an outside writer to finish its block.
const OUTSIDE_WRITER_TIMEOUT: Duration = Duration::from_millis(100);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// Finds a message. `search` is [`Scanner::find`] or [`Scanner::find_quickly`].
pub fn find(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    search: fn(&mut Scanner, &MessageId) -> Result<Option<Span>>,
) -> Result<Option<Entry>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let Some(span) = search(&mut scanner, id)? else {
        return Ok(None);
    };

    let replies = match file {
        FileName::Root => threads::count_replies(folder, id)?,
        FileName::Thread(_) => 0,
    };
    let conversation = Conversation::new(&folder.name, file.clone());
    let message = scanner.message(&span)?;
    Ok(Some(Entry::new(conversation, message, replies)))
}

/// Opens a file and finds a message's block in it. Fails if there is no such message.
fn locate(folder: &Folder, file: &FileName, id: &MessageId) -> Result<(Scanner, Span)> {
    if let Some(mut scanner) = folder.read(file)?
        && let Some(span) = scanner.find(id)?
    {
        return Ok((scanner, span));
    }
    Err(Conversation::new(&folder.name, file.clone()).no_such_message(id))
}

pub fn last_id(folder: &Folder, file: &FileName) -> Result<Option<MessageId>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    Ok(scanner.last()?.map(|span| span.id))
}

/// Whether the message `id` is in the file. The search goes backwards, and stops at `after`.
pub fn has_after(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    after: Option<&MessageId>,
) -> Result<bool> {
    match folder.read(file)? {
        Some(mut scanner) => scanner.has_after(id, after),
        None => Ok(false),
    }
}

/// Finds the first message by `author`. If the message `after` is there, only later ones count.
pub fn first_by(
    folder: &Folder,
    file: &FileName,
    after: Option<&MessageId>,
    author: &Handle,
) -> Result<Option<MessageId>> {
    let Some(mut scanner) = folder.read(file)? else {
        return Ok(None);
    };
    let mut from = 0;
    if let Some(after) = after
        && let Some(span) = scanner.find(after)?
    {
        from = span.end;
    }

    while let Some(span) = scanner.next(from)? {
        if scanner.parts(&span)?.is_by(author) {
            return Ok(Some(span.id));
        }
        from = span.end;
    }
    Ok(None)
}

/// A block that is in the file, but not yet certain to survive a power cut.
#[must_use]
pub struct Written {
    /// The file that has yet to be synced, or `None` if there is nothing left to sync.
    unsynced: Option<Scanner>,
    id: MessageId,
}

impl Written {
    pub fn sync(self) -> Result<()> {
        let Some(scanner) = self.unsynced else {
            return Ok(());
        };
        group_sync::sync(scanner.file(), scanner.metadata())
            .map_err(|cause| may_have_landed(Error::io("sync", scanner.path(), cause), &self.id))
    }
}

/// Turns the failure of a sync into an error that warns against posting twice.
fn may_have_landed(mut error: Error, id: &MessageId) -> Error {
    error.kind = Kind::Unsynced;
    error.hint(format!(
        "the post may have landed: look for {id} before you send it again"
    ))
}

/// Appends a message, and records its time zone. A reply also creates its thread if needed, and
/// updates its parent's thread line.
///
/// The caller syncs the result, which it may do after releasing the lock.
pub fn append(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    attempt: Attempt<'_>,
) -> Result<Written> {
    let id = message.id.clone();
    // A late retry must not bring back a message that has been deleted since.
    if matches!(attempt, Attempt::Repeat { .. }) && deletions::has(folder, file, &id)? {
        return Ok(Written { unsynced: None, id });
    }
    zones::record_message_zones(folder, std::slice::from_ref(message));

    // A new thread is written whole and synced at once, so it leaves nothing to sync later.
    let unsynced = if let Some(parent) = file.parent()
        && start_thread(folder, parent, message)?
    {
        None
    } else {
        Some(append_block(folder, file, message, attempt)?)
    };

    if let Some(parent) = file.parent() {
        // The reply has landed, and the thread line is only a cache.
        folder.home.or_report(threads::refresh_line(folder, parent));
    }
    Ok(Written { unsynced, id })
}

/// Creates a thread with its first reply, and syncs it. Returns false if the thread already exists.
fn start_thread(folder: &Folder, parent: &MessageId, first_reply: &Message) -> Result<bool> {
    let thread = FileName::Thread(parent.clone());
    if folder.dir.has(&thread.to_string())? {
        return Ok(false);
    }

    let (mut root, span) = locate(folder, &FileName::Root, parent)?;
    let is_new = threads::create(folder, &root.message(&span)?, first_reply)?;
    folder
        .dir
        .sync()
        .map_err(|error| may_have_landed(error, &first_reply.id))?;
    Ok(is_new)
}

/// Appends a block, unless an earlier attempt has. Returns the file, which has yet to be synced.
fn append_block(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    attempt: Attempt<'_>,
) -> Result<Scanner> {
    let Some(mut scanner) = folder.scanner(file, OpenMode::Append)? else {
        let name = file.to_string();
        return Err(folder.dir.error("write", &name, io::ErrorKind::NotFound));
    };
    if let Attempt::Repeat { after } = attempt
        && scanner.has_after(&message.id, after)?
    {
        return Ok(scanner);
    }

    let_outside_writer_finish(&mut scanner)?;
    write_once(&scanner, block::encode(message).as_bytes())?;
    Ok(scanner)
}

/// Waits a moment if the file ends in an unfinished block that was written just now.
///
/// bash writes a block line by line, and a post in between would cut it off. Waiting makes that
/// rare. Only a writer that uses one write is safe.
pub fn let_outside_writer_finish(scanner: &mut Scanner) -> Result<()> {
    let started = Instant::now();
    loop {
        let finalised_end = scanner.finalised_end()?;
        let file_age = scanner.age().unwrap_or_default();
        if file_age.max(started.elapsed()) >= OUTSIDE_WRITER_TIMEOUT {
            return Ok(());
        }
        let unfinished = scanner.header_in(finalised_end..scanner.end())?;
        if unfinished.is_none() {
            return Ok(());
        }

        std::thread::sleep(POLL_INTERVAL);
        scanner.refresh()?;
    }
}

/// Appends a block in one write, so that it cannot interleave with an outside writer's.
pub fn write_once(scanner: &Scanner, block: &[u8]) -> Result<()> {
    let written = match scanner.file().write(block) {
        Ok(written) => written,
        Err(cause) => return Err(nothing_posted(scanner, cause)),
    };
    if written == block.len() {
        return Ok(());
    }

    // A short write means that the disk is full. If the partial block cannot be cut off again and
    // includes its end marker, readers will see the message, so the post counts as landed.
    let is_undone = undo_partial_write(scanner, written);
    let bytes_after_marker = "\n".len() + block::CLOSING_RULE.len();
    let marker_end = block.len() - bytes_after_marker;
    if !is_undone && written >= marker_end {
        return Ok(());
    }
    Err(nothing_posted(scanner, io::ErrorKind::StorageFull.into()))
}

/// Cuts off the bytes that we wrote, unless someone else has appended too. Returns whether it did.
fn undo_partial_write(scanner: &Scanner, written: usize) -> bool {
    let file = scanner.file();
    let expected_len = scanner.end() + written as u64;
    let is_only_ours = file
        .metadata()
        .is_ok_and(|metadata| metadata.len() == expected_len);
    is_only_ours && file.set_len(scanner.end()).is_ok()
}

fn nothing_posted(scanner: &Scanner, cause: io::Error) -> Error {
    let mut error = Error::io("write", scanner.path(), cause);
    error.message += "; nothing was posted";
    error
}

/// Replaces a message's body, and the quote of it at the top of its thread.
pub fn edit(folder: &Folder, file: &FileName, id: &MessageId, body: &Body) -> Result<()> {
    let (mut scanner, span) = locate(folder, file, id)?;
    let before = scanner.message(&span)?;
    // If the server has yet to route the message, it must go by the mentions that were first
    // posted.
    seen::keep_addressing(folder, file, &before)?;

    let splice = body_splice(&mut scanner, &span, body)?;
    rewrite::apply(folder, file, &mut scanner, vec![splice])?;

    if *file == FileName::Root {
        let after = Message {
            body: body.to_string(),
            ..before.clone()
        };
        let requoted = threads::requote(folder, &before, &after);
        folder.home.or_report(requoted);
    }
    Ok(())
}

/// Returns the splice that gives a block a new body.
fn body_splice(scanner: &mut Scanner, span: &Span, body: &Body) -> Result<Splice> {
    let thread_line = scanner.thread_line(span)?;
    let body = block::encode_body(body.as_str());
    if scanner.parts(span)?.has_author {
        return Ok(Splice {
            range: thread_line.end..span.marker,
            text: body,
        });
    }

    // A block with no author's line gets one, so that the new body cannot pass for that line.
    let thread_text = String::from_utf8_lossy(scanner.bytes(thread_line.clone())?);
    Ok(Splice {
        range: thread_line.start..span.marker,
        text: format!("{}{thread_text}{body}", block::NO_AUTHOR),
    })
}

/// Lists a message, and each reply that would be deleted with it.
pub fn with_replies(folder: &Folder, file: &FileName, id: &MessageId) -> Result<Vec<Place>> {
    let mut places = vec![Place::new(file, id)];
    let thread = FileName::Thread(id.clone());
    if let Ok(Some(mut scanner)) = folder.read(&thread)
        && *file == FileName::Root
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
    let deleted = with_replies(folder, file, id)?;
    cut(folder, file, id, &deleted)?;
    if *file == FileName::Root {
        threads::remove(folder, id)?;
    }
    Ok(())
}

/// Removes one block from its file, moves the bookmarks that were on it to the block before, and
/// updates the parent's thread line if it was a reply.
///
/// The messages in `deleted` are recorded as deleted for good. They must include this one.
pub fn cut(folder: &Folder, file: &FileName, id: &MessageId, deleted: &[Place]) -> Result<()> {
    let (mut scanner, span) = locate(folder, file, id)?;
    deletions::note(folder, deleted)?;

    let block = range_with_rules(&mut scanner, &span)?;
    let mut splices = vec![Splice::removing(block.clone())];

    // With this block gone, a stray end marker after it would finalise an unfinished block before
    // it.
    let previous = scanner.previous(span.start)?;
    let previous_end = previous.as_ref().map_or(0, |previous| previous.end);
    if scanner.header_in(previous_end..span.start)?.is_some() {
        let markers = stray_markers(&mut scanner, block.end)?;
        splices.extend(markers.into_iter().map(Splice::removing));
    }

    if let Some(previous) = previous {
        cursors::step_back(folder, file, &mut scanner, id, &previous)?;
    }
    rewrite::apply(folder, file, &mut scanner, splices)?;

    if let Some(parent) = file.parent() {
        folder.home.or_report(threads::refresh_line(folder, parent));
    }
    Ok(())
}

/// Returns a block's range, with the horizontal rules that frame it.
fn range_with_rules(scanner: &mut Scanner, span: &Span) -> Result<Range<u64>> {
    let before = scanner.bytes(span.start.saturating_sub(RULE_CONTEXT_BYTES)..span.start)?;
    let start = span.start - block::opening_rule(before) as u64;
    let after = scanner.bytes(span.end..span.end + RULE_CONTEXT_BYTES)?;
    let end = span.end + block::closing_rule(after) as u64;
    Ok(start..end)
}

/// Lists the end markers between `from` and the next header.
fn stray_markers(scanner: &mut Scanner, mut from: u64) -> Result<Vec<Range<u64>>> {
    let next_header = scanner.header_or_end(from..scanner.end())?;
    let mut markers = Vec::new();
    while let Some(marker) = scanner.marker_in(from..next_header)? {
        from = marker.end;
        markers.push(marker);
    }
    Ok(markers)
}
