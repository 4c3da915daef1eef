//! How far a reader has come in each of a channel's files.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::archive::{Archive, ThreadBookmarks};
use super::folder::Folder;
use crate::Result;
use crate::fs::json::Versioned;
use crate::protocol::{FileName, MessageId};
use crate::store::Bookmark;
use crate::store::log::bookmark::Extent;
use crate::store::log::scanner::{Scanner, Span};

/// The last block read in each file. A file with no bookmark is unread from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub(crate) files: BTreeMap<FileName, Bookmark>,
    /// Up to these bookmarks, messages addressed to the member are read too, but other messages are
    /// not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) waited: BTreeMap<FileName, Bookmark>,
    /// The bookmarks of the threads that are not listed above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) archive: Option<Archive>,
}

impl Versioned for Cursor {
    const VERSION: u32 = 2;
}

/// Which of a cursor's two sets of bookmarks moves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Read,
    Wait,
}

/// What a cursor covers in one file.
pub(crate) struct Extents {
    pub read: Extent,
    pub waited: Extent,
}

impl Extents {
    /// The offset that a pass goes on from. A wait goes on from where reading has stopped, but not
    /// the other way round.
    pub fn resume(&self, pass: Pass) -> u64 {
        if pass == Pass::Read {
            self.read.past
        } else {
            self.read.past.max(self.waited.past)
        }
    }

    pub fn covers(&self, pass: Pass, span: &Span) -> bool {
        self.read.covers(span) || (pass == Pass::Wait && self.waited.covers(span))
    }

    /// The blocks before [`Self::resume`] that are still due.
    pub fn inserted(&self, pass: Pass) -> impl Iterator<Item = &Span> {
        let is_ahead = pass == Pass::Wait && self.waited.past > self.read.past;
        let farthest = if is_ahead { &self.waited } else { &self.read };
        farthest
            .inserted
            .iter()
            .filter(move |span| !self.covers(pass, span))
    }

    /// The first block that is due.
    pub fn first(&self, pass: Pass, scanner: &mut Scanner) -> Result<Option<Span>> {
        match self.inserted(pass).next() {
            Some(span) => Ok(Some(span.clone())),
            None => scanner.next(self.resume(pass)),
        }
    }
}

impl Cursor {
    /// A cursor lists the bookmarks of this many threads itself.
    pub(crate) const MAX_LISTED: usize = 64;

    pub(crate) fn bookmarks(&mut self, pass: Pass) -> &mut BTreeMap<FileName, Bookmark> {
        match pass {
            Pass::Read => &mut self.files,
            Pass::Wait => &mut self.waited,
        }
    }

    pub(crate) fn marks(&self, file: &FileName) -> ThreadBookmarks {
        let archive = self.archive.as_ref().filter(|_| *file != FileName::Root);
        self.over(
            file,
            archive
                .and_then(|archive| archive.get(file))
                .unwrap_or_default(),
        )
    }

    /// The file's bookmarks, given those that the archive has.
    pub(crate) fn over(&self, file: &FileName, [read, waited]: ThreadBookmarks) -> ThreadBookmarks {
        [
            self.files.get(file).cloned().or(read),
            self.waited.get(file).cloned().or(waited),
        ]
    }

    pub(crate) fn mark(&self, pass: Pass, file: &FileName) -> Option<Bookmark> {
        let [read, waited] = self.marks(file);
        if pass == Pass::Read { read } else { waited }
    }

    /// The threads whose bookmarks are not in the archive.
    pub(crate) fn listed_threads(&self) -> BTreeSet<&FileName> {
        self.files
            .keys()
            .chain(self.waited.keys())
            .filter(|it| **it != FileName::Root)
            .collect()
    }

    /// Whether it has come so far that it is worth storing, even if nothing was shown.
    pub fn is_long(&self) -> bool {
        self.files.len().max(self.waited.len()) > Self::MAX_LISTED + 1
    }

    /// Each bookmark that differs from its match in `from`.
    pub(crate) fn moves<'a>(
        &'a self,
        from: &'a Self,
    ) -> impl Iterator<Item = (Pass, &'a FileName, &'a Bookmark)> {
        [
            (Pass::Read, &self.files, &from.files),
            (Pass::Wait, &self.waited, &from.waited),
        ]
        .into_iter()
        .flat_map(|(pass, own, old)| {
            let moved = own
                .iter()
                .filter(|(file, mark)| old.get(file) != Some(mark));
            moved.map(move |(file, mark)| (pass, file, mark))
        })
    }

    pub fn last_read(&self, file: &FileName) -> Option<MessageId> {
        self.mark(Pass::Read, file).map(|mark| mark.id)
    }

    /// Returns a cursor that is past every message now in the channel.
    pub(crate) fn at_end(folder: &Folder) -> Result<Self> {
        let mut cursor = Self::default();
        folder.each_file(|file, mut scanner| {
            cursor
                .files
                .extend(Bookmark::at_end(folder, &file, &mut scanner)?.map(|mark| (file, mark)));
            Ok(())
        })?;
        Ok(cursor)
    }

    /// How far a file has been read and waited through, and what has been put in before there.
    pub(crate) fn extents(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Extents> {
        let mut extent = |mark: Option<Bookmark>| {
            mark.map_or(Ok(Extent::default()), |mark| {
                mark.extent(folder, file, scanner)
            })
        };
        let [read, waited] = self.marks(file);
        let read = extent(read)?;
        let waited = extent(waited)?;
        Ok(Extents { read, waited })
    }

    /// The offsets up to which a file has been read, and has been waited through.
    pub(crate) fn offsets(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<(u64, u64)> {
        let mut past =
            |mark: Option<Bookmark>| mark.map_or(Ok(0), |it| it.past(folder, file, scanner));
        let [read, waited] = self.marks(file);
        Ok((past(read)?, past(waited)?))
    }
}
