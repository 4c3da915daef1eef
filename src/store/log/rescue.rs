//! Rescues blocks that land in a file after we have replaced it.
//!
//! An outside writer takes no lock, so it may append to the old inode during or after a rewrite.
//! A hard link in `_late/` keeps that inode reachable, and its name records how much of it is
//! accounted for.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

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
const BLIND_GRACE: Duration = Duration::from_secs(600);

/// How far from the end a block that was carried just before a crash can be.
const RECENT_BYTES: u64 = 4 * 1024 * 1024;

/// A hard link to a replaced file, named `v1.<nonce>.<from>.<len>.<file>`.
struct KeptFile {
    nonce: String,
    /// Blocks that start here or later have not been carried.
    from: u64,
    /// The old file's length when we last looked.
    len: u64,
    file: FileName,
}

impl KeptFile {
    fn parse(name: &str) -> Option<Self> {
        let mut fields = name.strip_prefix("v1.")?.splitn(4, '.');
        Some(Self {
            nonce: fields.next()?.to_owned(),
            from: fields.next()?.parse().ok()?,
            len: fields.next()?.parse().ok()?,
            file: fields.next()?.parse().ok()?,
        })
    }

    fn name(&self) -> String {
        format!("v1.{}.{}.{}.{}", self.nonce, self.from, self.len, self.file)
    }
}

fn links(folder: &Folder) -> Result<Option<(Dir, Vec<KeptFile>)>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(None);
    };
    let links = dir
        .names()?
        .iter()
        .filter_map(|name| KeptFile::parse(name))
        .collect();
    Ok(Some((dir, links)))
}

pub fn has_links(folder: &Folder) -> Result<bool> {
    Ok(links(folder)?.is_some_and(|(_, links)| !links.is_empty()))
}

/// Whether any replaced file has grown.
pub fn has_bytes(folder: &Folder) -> Result<bool> {
    let Some((dir, links)) = links(folder)? else {
        return Ok(false);
    };
    for link in links {
        if dir
            .stat(&link.name())?
            .is_some_and(|stat| stat.st_size.unsigned_abs() != link.len)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Call just before `old` is replaced by a copy of what it could see.
pub fn keep(folder: &Folder, file: &FileName, old: &mut Scanner) -> Result<()> {
    // Use the last block's end, not the file's length: a large write can be seen half done.
    let from = old.last()?.map_or(0, |span| span.end);
    let link = KeptFile {
        nonce: ids::hex(1)?,
        from,
        len: old.end(),
        file: file.clone(),
    };
    let dir = folder.dir.ensure_dir(DIR)?;
    let name = file.to_string();
    folder.dir.link(&name, &dir, &link.name())?;
    if dir.still_names(&link.name(), old.file())? {
        return Ok(());
    }
    dir.remove(&link.name())?;
    Err(Error::failed(format!(
        "another program replaced {} meanwhile",
        old.path().display()
    ))
    .hint("run the command again"))
}

/// Copies rescued blocks into the current files, and removes the links to replaced files that
/// nobody can write any more. The caller holds the channel's lock.
pub fn carry(folder: &Folder) -> Result<()> {
    let Some((dir, links)) = links(folder)? else {
        return Ok(());
    };
    links
        .into_iter()
        .try_for_each(|link| carry_one(folder, &dir, link))
}

fn carry_one(folder: &Folder, dir: &Dir, mut link: KeptFile) -> Result<()> {
    let name = link.name();
    let Some(file) = dir.open(&name, OpenMode::Read)? else {
        return Ok(());
    };
    // The link is not needed if the rewrite was killed before its rename, or the thread was
    // deleted.
    let current_name = link.file.to_string();
    if folder.dir.still_names(&current_name, &file)? || !folder.dir.has(&current_name)? {
        return dir.remove(&name);
    }
    // Check for writers before reading the length, so that no write can be missed in between.
    let abandoned = is_abandoned(&file, &dir.path_of(&name));
    let mut old = Scanner::new(file, dir.path_of(&name))?;
    if old.end() < link.len {
        // A crash came between emptying the file and renaming its link.
        (link.from, link.len) = (0, 0);
    }
    if old.end() > link.len {
        let mut blocks = Vec::new();
        old.each(link.from, |_, span| {
            blocks.push(span);
            Ok(())
        })?;
        append_missing(folder, &link.file, &mut old, &blocks, link.len)?;
        link.from = blocks.last().map_or(link.from, |span| span.end);
        link.len = old.end();
        return dir.rename(&name, &link.name());
    }
    drop(old);
    if abandoned {
        dir.remove(&name)
    } else {
        empty(dir, &name, link)
    }
}

/// Frees a replaced file's space, and with it any text that was deleted. The link stays a little
/// longer, for a writer that has looked the file up but not yet opened it.
fn empty(dir: &Dir, name: &str, link: KeptFile) -> Result<()> {
    let Some(file) = dir
        .open(name, OpenMode::Update)
        .ok()
        .flatten()
        .filter(|_| link.len > 0)
    else {
        return Ok(());
    };
    // A second link may be the user's backup.
    let is_spent = || {
        file.metadata()
            .is_ok_and(|it| (it.len(), it.nlink()) == (link.len, 1))
    };
    match system::while_alone(&file, || is_spent() && file.set_len(0).is_ok()) {
        Some(true) => dir.rename(
            name,
            &KeptFile {
                from: 0,
                len: 0,
                ..link
            }
            .name(),
        ),
        _ => Ok(()),
    }
}

/// Appends the `blocks` that the current file lacks. An unfinished block that started after `known`
/// is copied too, as its writer left it.
fn append_missing(
    folder: &Folder,
    file: &FileName,
    old: &mut Scanner,
    blocks: &[Span],
    known: u64,
) -> Result<()> {
    let Some(mut current) = folder.scanner(file, OpenMode::Append)? else {
        return Ok(());
    };
    let mut present = Vec::new();
    let horizon = current.end().saturating_sub(RECENT_BYTES);
    current.each(horizon, |_, span| {
        present.push(span.id);
        Ok(())
    })?;
    let failed = |cause| Error::io("write", current.path(), cause);
    for span in blocks.iter().filter(|span| !present.contains(&span.id)) {
        let block = old.bytes(span.start..span.end)?.trim_ascii_end();
        let framed = [
            OPENING_RULE.as_bytes(),
            block,
            b"\n",
            CLOSING_RULE.as_bytes(),
        ]
        .concat();
        current.file().write_all(&framed).map_err(failed)?;
    }
    let tail = blocks.last().map_or(known, |span| span.end);
    if let Some((start, _)) = old.header_in(tail..old.end())? {
        let half = [OPENING_RULE.as_bytes(), old.bytes(start..old.end())?].concat();
        current.file().write_all(&half).map_err(failed)?;
    }
    current.file().sync_data().map_err(failed)
}

fn is_abandoned(file: &File, path: &Path) -> bool {
    // Linking, replacing and writing all set the change time.
    let changed = file
        .metadata()
        .map(|m| UNIX_EPOCH + Duration::from_secs(m.ctime().unsigned_abs() + 1));
    let quiet = changed
        .ok()
        .and_then(|at| SystemTime::now().duration_since(at).ok());
    let quiet = quiet.unwrap_or_default();
    quiet > GRACE && system::has_writers(file, path).map_or(quiet > BLIND_GRACE, |writers| !writers)
}
