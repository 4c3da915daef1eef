//! Thread files, and the line under a parent that caches their count.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::arrivals;
use super::rewrite::{self, Splice};
use crate::Result;
use crate::fs::dir::OpenMode;
use crate::protocol::message::{block, preamble};
use crate::protocol::{Author, FileName, Message, MessageId};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;

/// Holds an empty file, `v1.<parent>`, for each thread line that may be out of date.
const STALE: &str = "_stale";
/// The prefix before the parent's id in the name of a file in `_stale/`.
const MARK: &str = "v1.";

/// If root.md is larger than this, the server updates thread lines later, so replies stay cheap.
const PROMPT_REWRITE_BYTES: u64 = 1024 * 1024;

/// Rewriting a large file holds up posts, so it waits until the file is unchanged for this long.
const LULL: Duration = Duration::from_secs(10);

/// After this many lookups, one listing of the folder is cheaper, even of a crowded one.
const LOOKUPS_BEFORE_LISTING: u32 = 2000;

fn file_of(parent: &MessageId) -> FileName {
    FileName::Thread(parent.clone())
}

/// Counts a message's replies from its thread file, because the thread line may be stale.
pub fn count(folder: &Folder, parent: &MessageId) -> Result<u64> {
    let thread = folder
        .home
        .or_report(folder.read(&file_of(parent)))
        .flatten();
    thread.map_or(Ok(0), |mut thread| thread.count(0))
}

/// Counts replies for a run of messages.
#[derive(Debug, Default)]
pub struct Counter {
    lookups: u32,
    parents: Option<HashSet<MessageId>>,
}

impl Counter {
    pub fn count(&mut self, folder: &Folder, parent: &MessageId) -> Result<u64> {
        if self.parents.is_none() && self.lookups == LOOKUPS_BEFORE_LISTING {
            let files = folder.files()?;
            self.parents = Some(files.iter().filter_map(FileName::parent).cloned().collect());
        }
        if self
            .parents
            .as_ref()
            .is_some_and(|parents| !parents.contains(parent))
        {
            return Ok(0);
        }
        self.lookups = self.lookups.saturating_add(1);
        count(folder, parent)
    }
}

pub fn parent_author(folder: &Folder, parent: &MessageId) -> Result<Option<Author>> {
    if let Some(mut thread) = folder.read(&file_of(parent))?
        && let Some(author) = preamble::parent_author(thread.head()?)
    {
        return Ok(Some(author));
    }
    let mut root = folder.root()?;
    match root.find(parent)? {
        Some(span) => Ok(Some(root.message(&span)?.author)),
        // Its replies can still be read.
        None => Ok(folder
            .dir
            .has(&file_of(parent).to_string())?
            .then(|| String::from("unknown").into())),
    }
}

/// Creates a thread file. Returns false if an outside writer has created it meanwhile. The caller
/// syncs the folder.
pub fn create(folder: &Folder, parent: &Message, first: &Message) -> Result<bool> {
    let mut draft = folder.dir.draft()?;
    draft.write((preamble::thread(&folder.name, parent) + &block::encode(first)).as_bytes())?;
    draft.create(&file_of(&parent.id).to_string())
}

/// Creates a thread's file, even if its parent has yet to arrive, or has been deleted.
pub fn ensure(folder: &Folder, parent: &MessageId) -> Result<()> {
    let name = file_of(parent).to_string();
    if folder.dir.has(&name)? {
        return Ok(());
    }
    let mut root = folder.root()?;
    let start = match root.find(parent)? {
        Some(span) => preamble::thread(&folder.name, &root.message(&span)?),
        None => preamble::thread_without_quote(parent),
    };
    let mut draft = folder.dir.draft()?;
    draft.write(start.as_bytes())?;
    draft.create(&name)?;
    folder.dir.sync()
}

pub fn remove(folder: &Folder, parent: &MessageId) -> Result<()> {
    folder.dir.remove(&file_of(parent).to_string())?;
    arrivals::remove(folder, &file_of(parent))?;
    seen::forget_file(folder, &file_of(parent))
}

/// Takes the quote out of a thread whose parent has been deleted, or removes the thread if it is empty.
pub fn orphan(folder: &Folder, parent: &MessageId) -> Result<()> {
    let Some(mut thread) = folder.read(&file_of(parent))? else {
        return Ok(());
    };
    let Some(first) = thread.next(0)? else {
        return remove(folder, parent);
    };
    let text = preamble::thread_without_quote(parent) + block::OPENING_RULE;
    if thread.bytes(0..first.start)? == text.as_bytes() {
        return Ok(());
    }
    rewrite::apply(
        folder,
        &file_of(parent),
        &mut thread,
        vec![Splice {
            range: 0..first.start,
            text,
        }],
    )
}

/// Keeps text that was edited out of a parent from living on in its thread's quote.
pub fn requote(folder: &Folder, before: &Message, after: &Message) -> Result<()> {
    let file = file_of(&before.id);
    let Some(mut thread) = folder.read(&file)? else {
        return Ok(());
    };
    let old = preamble::thread(&folder.name, before);
    let text = preamble::thread(&folder.name, after);
    let range = 0..old.len() as u64;
    if old == text || thread.bytes(range.clone())? != old.as_bytes() {
        return Ok(());
    }
    rewrite::apply(folder, &file, &mut thread, vec![Splice { range, text }])
}

pub fn mark_stale(folder: &Folder, parent: &MessageId) -> Result<()> {
    folder
        .dir
        .ensure_dir(STALE)?
        .open_or_create(&format!("{MARK}{parent}"), OpenMode::Update)
        .map(drop)
}

pub fn is_marked_stale(folder: &Folder, parent: &MessageId) -> Result<bool> {
    folder
        .dir
        .dir(STALE)?
        .map_or(Ok(false), |dir| dir.has(&format!("{MARK}{parent}")))
}

pub fn refresh_line(folder: &Folder, parent: &MessageId) -> Result<()> {
    if folder.root()?.end() > PROMPT_REWRITE_BYTES {
        return mark_stale(folder, parent);
    }
    write_lines(folder, HashSet::from([parent.clone()]))
}

/// Whether [`refresh_stale_lines`] has work that it would do now.
pub fn has_stale_lines(folder: &Folder) -> Result<bool> {
    let Some(stale) = folder.dir.dir(STALE)? else {
        return Ok(false);
    };
    if stale.names()?.is_empty() {
        return Ok(false);
    }
    let root = folder.root()?;
    let age = root
        .metadata()
        .modified()
        .ok()
        .and_then(|at| at.elapsed().ok());
    Ok(root.end() <= PROMPT_REWRITE_BYTES || age.is_none_or(|age| age > LULL))
}

pub fn refresh_stale_lines(folder: &Folder) -> Result<()> {
    if !has_stale_lines(folder)? {
        return Ok(());
    }
    let stale = folder.dir.ensure_dir(STALE)?;
    let names = stale.names()?;
    let parents = names
        .iter()
        .filter_map(|name| name.strip_prefix(MARK)?.parse().ok());
    write_lines(folder, parents.collect())?;
    names.iter().try_for_each(|name| stale.remove(name))
}

pub fn write_lines(folder: &Folder, mut parents: HashSet<MessageId>) -> Result<()> {
    let mut root = folder.root()?;
    let mut splices = Vec::new();
    let mut before = root.end();
    while !parents.is_empty()
        && let Some(span) = root.previous(before)?
    {
        before = span.start;
        if parents.remove(&span.id) {
            let text = block::encode_thread_line(&span.id, count(folder, &span.id)?);
            let range = root.thread_line(&span)?;
            if root.bytes(range.clone())?.trim_ascii_end() != text.trim_end().as_bytes() {
                splices.push(Splice { range, text });
            }
        }
    }
    if splices
        .iter()
        .any(|Splice { range, text }| range.end - range.start != text.len() as u64)
    {
        return rewrite::apply(folder, &FileName::Root, &mut root, splices);
    }
    // Only digits change, so no block moves and no copy is needed.
    let name = FileName::Root.to_string();
    let Some(file) = folder.dir.open(&name, OpenMode::Update)? else {
        return Ok(());
    };
    if splices.is_empty() || !folder.dir.still_names(&name, root.file())? {
        return Ok(());
    }
    let write = |splice: &Splice| file.write_all_at(splice.text.as_bytes(), splice.range.start);
    splices
        .iter()
        .try_for_each(write)
        .map_err(|cause| folder.dir.error("write", &name, cause))
}
