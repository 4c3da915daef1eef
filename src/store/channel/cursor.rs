//! How far a reader has come in each of a channel's files.
//!
//! A member goes through messages in two ways, called passes. A read shows every message. A wait
//! shows only those addressed to the member, and leaves the others unread. So a cursor has two
//! bookmarks for each file, one for each pass.
//!
//! A cursor "lists" the bookmarks that it holds itself. Those of older threads are in its archive.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::archive::{Archive, FileBookmarks};
use super::folder::Folder;
use crate::Result;
use crate::fs::json::Versioned;
use crate::protocol::{FileName, MessageId};
use crate::store::log::bookmark::Bookmark;
use crate::store::log::extent::Extent;
use crate::store::log::scanner::{Scanner, Span};

/// A reader's bookmarks in one channel. A file with no bookmark is unread from its start.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// The last block that was read in each file.
    #[serde(rename = "files")]
    pub(crate) read: BTreeMap<FileName, Bookmark>,
    /// The last block that `wait` has passed in each file. Up to there, the messages addressed to
    /// the member are read too, but other messages are not.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) waited: BTreeMap<FileName, Bookmark>,
    /// The bookmarks of the threads that are not listed above.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) archive: Option<Archive>,
}

impl Versioned for Cursor {
    const VERSION: u32 = 2;
}

/// Which of a cursor's two sets of bookmarks moves. The index stores the variants' numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Read,
    Wait,
}

/// The offsets up to which a file has been read, and has been waited through.
pub(crate) struct CursorOffsets {
    pub read: u64,
    pub waited: u64,
}

/// What a cursor covers in one file.
pub(crate) struct Extents {
    pub read: Extent,
    pub waited: Extent,
}

impl Extents {
    /// Returns the extent that a pass goes on from. A wait skips what has been read, but a read
    /// does not skip what has been waited through.
    fn farthest(&self, pass: Pass) -> &Extent {
        if pass == Pass::Wait && self.waited.end > self.read.end {
            &self.waited
        } else {
            &self.read
        }
    }

    pub fn resume_offset(&self, pass: Pass) -> u64 {
        self.farthest(pass).end
    }

    /// Whether a pass skips this block.
    pub fn covers(&self, pass: Pass, span: &Span) -> bool {
        self.read.covers(span) || (pass == Pass::Wait && self.waited.covers(span))
    }

    /// Lists the blocks before [`Self::resume_offset`] that a pass has yet to visit.
    pub fn inserted(&self, pass: Pass) -> impl Iterator<Item = &Span> {
        let inserted = &self.farthest(pass).inserted;
        inserted.iter().filter(move |span| !self.covers(pass, span))
    }

    /// Returns the first block that a pass has yet to visit.
    pub fn first_unread(&self, pass: Pass, scanner: &mut Scanner) -> Result<Option<Span>> {
        match self.inserted(pass).next() {
            Some(span) => Ok(Some(span.clone())),
            None => scanner.next(self.resume_offset(pass)),
        }
    }
}

impl Cursor {
    /// A cursor lists the bookmarks of this many threads itself. More go into its archive.
    pub(crate) const MAX_LISTED: usize = 64;

    /// Returns a cursor that is past every message now in the channel.
    pub(crate) fn at_end(folder: &Folder) -> Result<Self> {
        let mut cursor = Self::default();
        folder.each_file(|file, mut scanner| {
            if let Some(last) = scanner.last()? {
                let bookmark = Bookmark::lasting(folder, &file, &mut scanner, last)?;
                cursor.read.insert(file, bookmark);
            }
            Ok(())
        })?;
        Ok(cursor)
    }

    fn listed(&self, pass: Pass) -> &BTreeMap<FileName, Bookmark> {
        match pass {
            Pass::Read => &self.read,
            Pass::Wait => &self.waited,
        }
    }

    fn listed_mut(&mut self, pass: Pass) -> &mut BTreeMap<FileName, Bookmark> {
        match pass {
            Pass::Read => &mut self.read,
            Pass::Wait => &mut self.waited,
        }
    }

    pub(crate) fn set(&mut self, pass: Pass, file: &FileName, bookmark: Bookmark) {
        self.listed_mut(pass).insert(file.clone(), bookmark);
    }

    /// Removes a listed bookmark. The archive may still have an older one.
    pub(crate) fn unset(&mut self, pass: Pass, file: &FileName) {
        self.listed_mut(pass).remove(file);
    }

    /// Returns what the archive has for a file. It never has root.md.
    pub(crate) fn archived(&self, file: &FileName) -> FileBookmarks {
        match &self.archive {
            Some(archive) if *file != FileName::Root => archive.get(file).unwrap_or_default(),
            _ => FileBookmarks::default(),
        }
    }

    /// Returns a file's bookmarks. One that is listed takes the place of the archive's.
    pub(crate) fn bookmarks(&self, file: &FileName) -> FileBookmarks {
        let archived = self.archived(file);
        FileBookmarks {
            read: self.read.get(file).cloned().or(archived.read),
            waited: self.waited.get(file).cloned().or(archived.waited),
        }
    }

    pub(crate) fn bookmark(&self, pass: Pass, file: &FileName) -> Option<Bookmark> {
        let bookmarks = self.bookmarks(file);
        match pass {
            Pass::Read => bookmarks.read,
            Pass::Wait => bookmarks.waited,
        }
    }

    pub fn last_read(&self, file: &FileName) -> Option<MessageId> {
        self.bookmark(Pass::Read, file).map(|bookmark| bookmark.id)
    }

    /// Returns the threads whose bookmarks the cursor lists itself.
    pub(crate) fn listed_threads(&self) -> BTreeSet<&FileName> {
        let files = self.read.keys().chain(self.waited.keys());
        files.filter(|file| **file != FileName::Root).collect()
    }

    /// Whether the cursor lists more threads than belong in it. Storing it moves them to the
    /// archive and spares later readers the work, so that is worth doing even if nothing was shown.
    pub fn is_long(&self) -> bool {
        let max_files = Self::MAX_LISTED + 1; // The threads, and root.md.
        self.read.len().max(self.waited.len()) > max_files
    }

    /// Lists each bookmark that differs from its match in `old`.
    pub(crate) fn changes_since(&self, old: &Self) -> Vec<(Pass, &FileName, &Bookmark)> {
        let mut changes = Vec::new();
        for pass in [Pass::Read, Pass::Wait] {
            for (file, bookmark) in self.listed(pass) {
                if old.listed(pass).get(file) != Some(bookmark) {
                    changes.push((pass, file, bookmark));
                }
            }
        }
        changes
    }

    /// Finds how far a file has been read and waited through, and what was inserted before there.
    pub(crate) fn extents(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<Extents> {
        let mut extent_of = |bookmark: Option<Bookmark>| match bookmark {
            Some(bookmark) => bookmark.extent(folder, file, scanner),
            None => Ok(Extent::default()),
        };
        let bookmarks = self.bookmarks(file);
        Ok(Extents {
            read: extent_of(bookmarks.read)?,
            waited: extent_of(bookmarks.waited)?,
        })
    }

    /// Like [`Self::extents`], without the search for inserted blocks.
    pub(crate) fn offsets(
        &self,
        folder: &Folder,
        file: &FileName,
        scanner: &mut Scanner,
    ) -> Result<CursorOffsets> {
        let mut offset_of = |bookmark: Option<Bookmark>| match bookmark {
            Some(bookmark) => bookmark.past(folder, file, scanner),
            None => Ok(0),
        };
        let bookmarks = self.bookmarks(file);
        Ok(CursorOffsets {
            read: offset_of(bookmarks.read)?,
            waited: offset_of(bookmarks.waited)?,
        })
    }
}
