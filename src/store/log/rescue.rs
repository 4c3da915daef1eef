//! Rescues blocks that land in a file after we have replaced it.
//!
//! An outside writer takes no lock, so it may append to the old inode during or after a rewrite.
//! A hard link in `_late/` keeps that inode reachable, and the link's name records how much of it
//! is accounted for.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use super::scanner::{Scanner, Span};
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::ids;
use crate::platform::system;
use crate::protocol::FileName;
use crate::protocol::message::block::{CLOSING_RULE, OPENING_RULE};
use crate::store::channel::folder::Folder;
use crate::{Error, Result};

const DIR: &str = "_late";

/// A replaced file is kept this long, for a writer that has looked it up but not yet opened it.
const GRACE: Duration = Duration::from_secs(2);

/// A replaced file is kept this long if the system cannot tell whether a writer has it open.
const GRACE_IF_WRITERS_UNKNOWN: Duration = Duration::from_secs(600);

/// A block that was rescued just before a crash is at most this far from the end of its file.
const RECENT_BYTES: u64 = 4 * 1024 * 1024;

/// A hard link to a replaced file, named `v1.<nonce>.<rescued_to>.<seen_len>.<file>`.
struct ReplacedFile {
    nonce: String,
    /// Blocks that start here or later have not been copied to the current file.
    rescued_to: u64,
    /// The replaced file's length when we last looked.
    seen_len: u64,
    file: FileName,
}

impl ReplacedFile {
    fn parse(link_name: &str) -> Option<Self> {
        let mut fields = link_name.strip_prefix("v1.")?.splitn(4, '.');
        Some(Self {
            nonce: fields.next()?.to_owned(),
            rescued_to: fields.next()?.parse().ok()?,
            seen_len: fields.next()?.parse().ok()?,
            file: fields.next()?.parse().ok()?,
        })
    }

    fn link_name(&self) -> String {
        format!(
            "v1.{}.{}.{}.{}",
            self.nonce, self.rescued_to, self.seen_len, self.file
        )
    }

    fn mark_empty(&mut self) {
        self.rescued_to = 0;
        self.seen_len = 0;
    }
}

fn list(dir: &Dir) -> Result<Vec<ReplacedFile>> {
    let names = dir.names()?;
    let links = names.iter().filter_map(|name| ReplacedFile::parse(name));
    Ok(links.collect())
}

pub fn has_replaced_files(folder: &Folder) -> Result<bool> {
    match folder.dir.dir(DIR)? {
        Some(dir) => Ok(!list(&dir)?.is_empty()),
        None => Ok(false),
    }
}

/// Whether any replaced file has been written since we last looked.
pub fn has_late_writes(folder: &Folder) -> Result<bool> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(false);
    };
    for replaced in list(&dir)? {
        if let Some(stat) = dir.stat(&replaced.link_name())?
            && stat.st_size.unsigned_abs() != replaced.seen_len
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Links `old` into `_late/`, so that late writes to it can be found. Call this just before the
/// file is replaced by a changed copy. Fails if another program has replaced the file first.
pub fn keep(folder: &Folder, file: &FileName, old: &mut Scanner) -> Result<()> {
    // Rescuing starts after the last whole block, and not at the end of the file, because an
    // outside writer may be halfway through a block.
    let rescued_to = old.finalised_end()?;
    let replaced = ReplacedFile {
        nonce: ids::hex(1)?,
        rescued_to,
        seen_len: old.end(),
        file: file.clone(),
    };

    let dir = folder.dir.ensure_dir(DIR)?;
    let link_name = replaced.link_name();
    folder.dir.link(&file.to_string(), &dir, &link_name)?;
    if dir.still_names(&link_name, old.file())? {
        return Ok(());
    }

    dir.remove(&link_name)?;
    let message = format!(
        "another program replaced {} meanwhile",
        old.path().display()
    );
    Err(Error::failed(message).hint("run the command again"))
}

/// Copies late blocks into the current files, and removes the replaced files that nobody can write
/// any more. The caller holds the channel's lock.
pub fn collect(folder: &Folder) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(());
    };
    for replaced in list(&dir)? {
        collect_one(folder, &dir, replaced)?;
    }
    Ok(())
}

/// Takes one replaced file a step further: copies its late blocks if it has any, and otherwise
/// removes or empties it.
fn collect_one(folder: &Folder, dir: &Dir, mut replaced: ReplacedFile) -> Result<()> {
    let link_name = replaced.link_name();
    let Some(file) = dir.open(&link_name, OpenMode::Read)? else {
        return Ok(());
    };

    // The link is not needed if the rewrite was killed before its rename, or the thread was
    // deleted.
    let current_name = replaced.file.to_string();
    if folder.dir.still_names(&current_name, &file)? || !folder.dir.has(&current_name)? {
        return dir.remove(&link_name);
    }

    // Check for writers before reading the length, so that no write can be missed in between.
    let path = dir.path_of(&link_name);
    let is_abandoned = is_abandoned(&file, &path);
    let mut old = Scanner::new(file, path)?;
    if old.end() < replaced.seen_len {
        // A crash came between emptying the file and renaming its link.
        replaced.mark_empty();
    }
    if old.end() > replaced.seen_len {
        rescue_late_blocks(folder, &mut replaced, &mut old)?;
        return dir.rename(&link_name, &replaced.link_name());
    }

    // The file cannot be emptied while we have it open.
    drop(old);
    if is_abandoned {
        dir.remove(&link_name)
    } else {
        empty_replaced_file(dir, &link_name, replaced)
    }
}

/// Copies what is new in `old` to the current file, and records that in `replaced`.
fn rescue_late_blocks(
    folder: &Folder,
    replaced: &mut ReplacedFile,
    old: &mut Scanner,
) -> Result<()> {
    let mut blocks = Vec::new();
    old.each(replaced.rescued_to, |_, span| {
        blocks.push(span);
        Ok(())
    })?;
    append_missing(folder, replaced, old, &blocks)?;

    if let Some(last) = blocks.last() {
        replaced.rescued_to = last.end;
    }
    replaced.seen_len = old.end();
    Ok(())
}

/// Appends the `blocks` that the current file lacks, and syncs it. A new block that is unfinished
/// is copied too, as its writer left it.
fn append_missing(
    folder: &Folder,
    replaced: &ReplacedFile,
    old: &mut Scanner,
    blocks: &[Span],
) -> Result<()> {
    let Some(mut current) = folder.scanner(&replaced.file, OpenMode::Append)? else {
        return Ok(());
    };
    // A crash may have come after a block was copied and before the link was renamed. Such a block
    // must not be copied twice.
    let mut recent_ids = Vec::new();
    let recent_start = current.end().saturating_sub(RECENT_BYTES);
    current.each(recent_start, |_, span| {
        recent_ids.push(span.id);
        Ok(())
    })?;

    let failed = |cause| Error::io("write", current.path(), cause);
    for span in blocks {
        if recent_ids.contains(&span.id) {
            continue;
        }
        let block = old.bytes(span.start..span.end)?.trim_ascii_end();
        let framed = [
            OPENING_RULE.as_bytes(),
            block,
            b"\n",
            CLOSING_RULE.as_bytes(),
        ];
        current.file().write_all(&framed.concat()).map_err(failed)?;
    }

    let tail_start = blocks.last().map_or(replaced.seen_len, |span| span.end);
    if let Some((start, _)) = old.header_in(tail_start..old.end())? {
        let unfinished = [OPENING_RULE.as_bytes(), old.bytes(start..old.end())?].concat();
        current.file().write_all(&unfinished).map_err(failed)?;
    }
    current.file().sync_data().map_err(failed)
}

/// Frees a replaced file's space, and with it any text that was deleted. The link stays a little
/// longer, for a writer that has looked the file up but not yet opened it.
fn empty_replaced_file(dir: &Dir, link_name: &str, mut replaced: ReplacedFile) -> Result<()> {
    let Ok(Some(file)) = dir.open(link_name, OpenMode::Update) else {
        return Ok(());
    };
    if replaced.seen_len == 0 {
        return Ok(());
    }

    let was_emptied = system::while_alone(&file, || truncate_if_spent(&file, replaced.seen_len));
    if was_emptied == Some(true) {
        replaced.mark_empty();
        dir.rename(link_name, &replaced.link_name())?;
    }
    Ok(())
}

/// Empties a file, unless it has grown or has a second link, which may be the user's backup.
/// Returns whether it did.
fn truncate_if_spent(file: &File, seen_len: u64) -> bool {
    let Ok(metadata) = file.metadata() else {
        return false;
    };
    metadata.len() == seen_len && metadata.nlink() == 1 && file.set_len(0).is_ok()
}

/// Whether nobody will write to a replaced file any more.
fn is_abandoned(file: &File, path: &Path) -> bool {
    let idle_time = time_since_change(file).unwrap_or_default();
    if idle_time <= GRACE {
        return false;
    }
    match system::has_writers(file, path) {
        Some(has_writers) => !has_writers,
        None => idle_time > GRACE_IF_WRITERS_UNKNOWN,
    }
}

/// Returns how long ago the file was last linked, replaced or written, all of which set its change
/// time. That time is rounded up to a whole second, so the result is never too long.
fn time_since_change(file: &File) -> Option<Duration> {
    let seconds = file.metadata().ok()?.ctime().unsigned_abs() + 1;
    let changed = UNIX_EPOCH + Duration::from_secs(seconds);
    changed.elapsed().ok()
}
