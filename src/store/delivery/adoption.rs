//! Taking over a channel that Desk, or anyone else, has made.

use super::briefed::write_briefed;
use super::seen::{DIR, write_history};
use crate::Result;
use crate::protocol::Member;
use crate::store::channel::folder::Folder;

pub fn is_adopted(folder: &Folder) -> Result<bool> {
    folder.dir.has(DIR)
}

/// Takes all that is there now as history: it is not replayed, and nobody is briefed again.
/// The caller holds the channel's lock.
pub fn adopt(folder: &Folder, members: &[Member]) -> Result<()> {
    // `_intake/` marks a channel as adopted. It is built under another name and then renamed, so a
    // crash cannot leave a channel half adopted.
    const PARTIAL: &str = ".adopting";
    folder.dir.remove(PARTIAL)?;
    let partial = folder.dir.ensure_dir(PARTIAL)?;
    folder.each_file(|file, mut scanner| write_history(&partial, &file, &mut scanner))?;
    members
        .iter()
        .try_for_each(|member| write_briefed(&partial, member))?;
    partial.sync()?;
    folder.dir.rename(PARTIAL, DIR)?;
    folder.dir.sync()
}
