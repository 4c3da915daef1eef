//! Changes part of a conversation file atomically, and leaves every other byte as it was.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, fchown};

use super::rescue;
use super::scanner::Scanner;
use crate::Result;
use crate::fs::dir::PendingFile;
use crate::protocol::FileName;
use crate::store::channel::folder::Folder;

#[derive(Debug)]
pub struct Splice {
    pub range: Range<u64>,
    pub text: String,
}

/// The caller holds the channel's lock. `splices` must not overlap.
pub fn apply(
    folder: &Folder,
    file: &FileName,
    old: &mut Scanner,
    mut splices: Vec<Splice>,
) -> Result<()> {
    splices.sort_by_key(|splice| splice.range.start);
    let mut draft = folder.dir.draft()?;
    let mut copied = 0;
    for Splice { range, text } in &splices {
        copy(old, copied..range.start, &mut draft)?;
        draft.write(text.as_bytes())?;
        copied = range.end;
    }
    copy(old, copied..old.end(), &mut draft)?;
    let metadata = old.metadata();
    // Only root may give a file away; anyone else already owns what it could replace.
    let _ = fchown(&*draft.file(), Some(metadata.uid()), Some(metadata.gid()));
    draft
        .file()
        .set_permissions(metadata.permissions())
        .map_err(|cause| draft.error(cause))?;
    rescue::keep(folder, file, old)?;
    draft.replace(&file.to_string())?;
    folder.dir.sync()?;
    rescue::carry(folder)
}

fn copy(old: &Scanner, range: Range<u64>, draft: &mut PendingFile<'_>) -> Result<()> {
    let mut source = old.file();
    let len = range.end.saturating_sub(range.start);
    let copied = source
        .seek(SeekFrom::Start(range.start))
        .and_then(|_| io::copy(&mut source.take(len), draft.file()));
    match copied {
        Ok(count) if count == len => Ok(()),
        Ok(_) => Err(draft.error(io::Error::other(
            "another program shortened the file meanwhile",
        ))),
        Err(cause) => Err(draft.error(cause)),
    }
}
