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

/// Text that takes the place of a range of a file.
#[derive(Debug)]
pub struct Splice {
    pub range: Range<u64>,
    pub text: String,
}

impl Splice {
    pub fn removing(range: Range<u64>) -> Self {
        Self {
            range,
            text: String::new(),
        }
    }

    pub fn keeps_length(&self) -> bool {
        self.range.end - self.range.start == self.text.len() as u64
    }
}

/// Replaces a file with a changed copy, durably. Blocks that an outside writer appends to the old
/// file meanwhile are carried over by [`rescue`].
///
/// The caller holds the channel's lock. `splices` must not overlap.
pub fn apply(
    folder: &Folder,
    file: &FileName,
    old: &mut Scanner,
    mut splices: Vec<Splice>,
) -> Result<()> {
    splices.sort_by_key(|splice| splice.range.start);
    let mut draft = folder.dir.draft()?;
    let mut copied_to = 0;
    for splice in &splices {
        copy_range(old, copied_to..splice.range.start, &mut draft)?;
        draft.write(splice.text.as_bytes())?;
        copied_to = splice.range.end;
    }
    copy_range(old, copied_to..old.end(), &mut draft)?;
    copy_owner_and_mode(old, &mut draft)?;

    rescue::keep(folder, file, old)?;
    draft.replace(&file.to_string())?;
    folder.dir.sync()?;
    rescue::collect(folder)
}

fn copy_range(old: &Scanner, range: Range<u64>, draft: &mut PendingFile<'_>) -> Result<()> {
    let mut source = old.file();
    source
        .seek(SeekFrom::Start(range.start))
        .map_err(|cause| draft.error(cause))?;

    let len = range.end.saturating_sub(range.start);
    let copied =
        io::copy(&mut source.take(len), draft.file()).map_err(|cause| draft.error(cause))?;
    if copied != len {
        let cause = io::Error::other("another program shortened the file meanwhile");
        return Err(draft.error(cause));
    }
    Ok(())
}

fn copy_owner_and_mode(old: &Scanner, draft: &mut PendingFile<'_>) -> Result<()> {
    let metadata = old.metadata();
    // Only root may give a file away. Anyone else already owns what it could replace.
    let _ = fchown(&*draft.file(), Some(metadata.uid()), Some(metadata.gid()));
    draft
        .file()
        .set_permissions(metadata.permissions())
        .map_err(|cause| draft.error(cause))
}
