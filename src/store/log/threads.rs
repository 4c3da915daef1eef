//! Thread files, and the thread lines in root.md.
//!
//! A thread's file starts with a quote of its parent. The parent's block has a thread line, which
//! caches the number of replies for people who read the file.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::arrivals;
use super::rewrite::{self, Splice};
use super::scanner::Scanner;
use crate::Result;
use crate::fs::dir::OpenMode;
use crate::protocol::message::{block, preamble};
use crate::protocol::{Author, FileName, Message, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;

/// Holds an empty file, `v1.<parent>`, for each thread line that may be out of date.
const STALE_DIR: &str = "_stale";
const STALE_PREFIX: &str = "v1.";

/// If root.md is larger than this, the server updates thread lines later, so replies stay cheap.
const MAX_EAGER_REWRITE_BYTES: u64 = 1024 * 1024;

/// Rewriting a large file holds up posts, so it waits until the file is unchanged for this long.
const MIN_IDLE_TIME: Duration = Duration::from_secs(10);

/// After this many lookups, one listing of the folder is cheaper, even of a crowded one.
const LOOKUPS_BEFORE_LISTING: u32 = 2000;

fn file_of(parent: &MessageId) -> FileName {
    FileName::Thread(parent.clone())
}

fn stale_mark_name(parent: &MessageId) -> String {
    format!("{STALE_PREFIX}{parent}")
}

/// Counts a message's replies from its thread file, because the thread line may be stale. A thread
/// that cannot be opened is reported, and counts as empty.
pub fn count_replies(folder: &Folder, parent: &MessageId) -> Result<u64> {
    match folder.read_or_report(&file_of(parent)) {
        Some(mut thread) => thread.count(0),
        None => Ok(0),
    }
}

/// Counts the replies to many messages, most of which have none.
#[derive(Debug, Default)]
pub struct ReplyCounter {
    lookups: u32,
    /// The messages that have threads, once the folder has been listed.
    parents: Option<HashSet<MessageId>>,
}

impl ReplyCounter {
    pub fn count(&mut self, folder: &Folder, parent: &MessageId) -> Result<u64> {
        // Trying to open each message's thread costs a system call. After many of those, list the
        // folder once instead.
        if self.parents.is_none() && self.lookups == LOOKUPS_BEFORE_LISTING {
            let files = folder.files()?;
            self.parents = Some(files.iter().filter_map(FileName::parent).cloned().collect());
        }
        if let Some(parents) = &self.parents
            && !parents.contains(parent)
        {
            return Ok(0);
        }
        self.lookups = self.lookups.saturating_add(1);
        count_replies(folder, parent)
    }
}

/// Returns who wrote a thread's parent, or `None` if there is neither the parent nor its thread.
/// The thread's own quote is tried first, which saves a search of root.md.
pub fn parent_author(folder: &Folder, parent: &MessageId) -> Result<Option<Author>> {
    let file = file_of(parent);
    if let Some(mut thread) = folder.read(&file)?
        && let Some(author) = preamble::parent_author(thread.head()?)
    {
        return Ok(Some(author));
    }

    let mut root = folder.root()?;
    if let Some(span) = root.find(parent)? {
        return Ok(Some(root.message(&span)?.author));
    }

    // The parent is gone, but its replies can still be read.
    if folder.dir.has(&file.to_string())? {
        return Ok(Some(String::from("unknown").into()));
    }
    Ok(None)
}

/// Creates a thread file. Returns false if an outside writer has created it meanwhile. The caller
/// syncs the folder.
pub fn create(folder: &Folder, parent: &Message, first_reply: &Message) -> Result<bool> {
    let text = preamble::thread(&folder.name, parent) + &block::encode(first_reply);
    let mut draft = folder.dir.draft()?;
    draft.write(text.as_bytes())?;
    draft.create(&file_of(&parent.id).to_string())
}

/// Creates a thread's file, even if its parent has yet to arrive, or has been deleted.
pub fn ensure(folder: &Folder, parent: &MessageId) -> Result<()> {
    let name = file_of(parent).to_string();
    if folder.dir.has(&name)? {
        return Ok(());
    }

    let mut root = folder.root()?;
    let preamble = match root.find(parent)? {
        Some(span) => preamble::thread(&folder.name, &root.message(&span)?),
        None => preamble::thread_without_quote(parent),
    };

    let mut draft = folder.dir.draft()?;
    draft.write(preamble.as_bytes())?;
    draft.create(&name)?;
    folder.dir.sync()
}

/// Removes a thread's file, and all that is recorded about it.
pub fn remove(folder: &Folder, parent: &MessageId) -> Result<()> {
    let file = file_of(parent);
    folder.dir.remove(&file.to_string())?;
    arrivals::remove(folder, &file)?;
    seen::forget_file(folder, &file)
}

/// Takes the quote out of a thread whose parent has been deleted, or removes the thread if it is
/// empty.
pub fn orphan(folder: &Folder, parent: &MessageId) -> Result<()> {
    let file = file_of(parent);
    let Some(mut thread) = folder.read(&file)? else {
        return Ok(());
    };
    let Some(first_reply) = thread.next(0)? else {
        return remove(folder, parent);
    };

    let range = 0..first_reply.start;
    let text = preamble::thread_without_quote(parent) + block::OPENING_RULE;
    if thread.bytes(range.clone())? == text.as_bytes() {
        return Ok(());
    }
    rewrite::apply(folder, &file, &mut thread, vec![Splice { range, text }])
}

/// Updates a thread's quote after its parent was edited, so that the old text does not live on
/// there.
pub fn requote(folder: &Folder, before: &Message, after: &Message) -> Result<()> {
    let file = file_of(&before.id);
    let Some(mut thread) = folder.read(&file)? else {
        return Ok(());
    };
    let old = preamble::thread(&folder.name, before);
    let text = preamble::thread(&folder.name, after);
    let range = 0..old.len() as u64;
    // The quote is replaced only if it is still exactly what desk would have written for the old
    // body.
    if old == text || thread.bytes(range.clone())? != old.as_bytes() {
        return Ok(());
    }
    rewrite::apply(folder, &file, &mut thread, vec![Splice { range, text }])
}

/// Leaves a parent's thread line for [`refresh_stale_lines`] to update.
pub fn mark_stale(folder: &Folder, parent: &MessageId) -> Result<()> {
    let dir = folder.dir.ensure_dir(STALE_DIR)?;
    dir.open_or_create(&stale_mark_name(parent), OpenMode::Update)?;
    Ok(())
}

pub fn is_marked_stale(folder: &Folder, parent: &MessageId) -> Result<bool> {
    match folder.dir.dir(STALE_DIR)? {
        Some(dir) => dir.has(&stale_mark_name(parent)),
        None => Ok(false),
    }
}

/// Updates a parent's thread line, or marks it as stale if root.md is large.
pub fn refresh_line(folder: &Folder, parent: &MessageId) -> Result<()> {
    if folder.root()?.end() > MAX_EAGER_REWRITE_BYTES {
        return mark_stale(folder, parent);
    }
    write_lines(folder, HashSet::from([parent.clone()]))
}

/// Whether [`refresh_stale_lines`] has work that it would do now.
pub fn has_stale_lines(folder: &Folder) -> Result<bool> {
    let Some(dir) = folder.dir.dir(STALE_DIR)? else {
        return Ok(false);
    };
    if dir.names()?.is_empty() {
        return Ok(false);
    }

    let root = folder.root()?;
    let is_small = root.end() <= MAX_EAGER_REWRITE_BYTES;
    let is_idle = root.age().is_none_or(|age| age > MIN_IDLE_TIME);
    Ok(is_small || is_idle)
}

pub fn refresh_stale_lines(folder: &Folder) -> Result<()> {
    if !has_stale_lines(folder)? {
        return Ok(());
    }
    let dir = folder.dir.ensure_dir(STALE_DIR)?;
    let marks = dir.names()?;
    let parents = marks
        .iter()
        .filter_map(|mark| mark.strip_prefix(STALE_PREFIX)?.parse().ok());
    write_lines(folder, parents.collect())?;

    for mark in &marks {
        dir.remove(mark)?;
    }
    Ok(())
}

/// Updates the thread lines of these parents. The caller holds the channel's lock.
pub fn write_lines(folder: &Folder, parents: HashSet<MessageId>) -> Result<()> {
    let mut root = folder.root()?;
    let splices = line_splices(folder, &mut root, parents)?;
    if splices.iter().all(Splice::keeps_length) {
        // Only digits change, so no block moves and no copy is needed.
        overwrite_in_place(folder, &root, &splices)
    } else {
        rewrite::apply(folder, &FileName::Root, &mut root, splices)
    }
}

/// Returns a splice for each of these parents whose thread line is wrong.
fn line_splices(
    folder: &Folder,
    root: &mut Scanner,
    mut parents: HashSet<MessageId>,
) -> Result<Vec<Splice>> {
    let mut splices = Vec::new();
    let mut before = root.end();
    while !parents.is_empty()
        && let Some(span) = root.previous(before)?
    {
        before = span.start;
        if !parents.remove(&span.id) {
            continue;
        }

        let text = block::encode_thread_line(&span.id, count_replies(folder, &span.id)?);
        let range = root.thread_line(&span)?;
        if root.bytes(range.clone())?.trim_ascii_end() != text.trim_end().as_bytes() {
            splices.push(Splice { range, text });
        }
    }
    Ok(splices)
}

/// Writes splices that move nothing into root.md, unless another program has replaced that file.
fn overwrite_in_place(folder: &Folder, root: &Scanner, splices: &[Splice]) -> Result<()> {
    let name = FileName::Root.to_string();
    let Some(file) = folder.dir.open(&name, OpenMode::Update)? else {
        return Ok(());
    };
    if splices.is_empty() || !folder.dir.still_names(&name, root.file())? {
        return Ok(());
    }

    for splice in splices {
        file.write_all_at(splice.text.as_bytes(), splice.range.start)
            .map_err(|cause| folder.dir.error("write", &name, cause))?;
    }
    Ok(())
}
