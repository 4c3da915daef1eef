//! Reads the messages past a member's bookmarks, oldest first across a channel's files.
//!
//! This is a merge: a heap holds the next unread message of each file, and the file on top is read
//! until another has an older message. Within a file, the order of the blocks always holds.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::cursor::{Cursor, Extents, Pass};
use super::folder::Folder;
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::log::bookmark::{Bookmark, ReadProgress};
use crate::store::log::reading::EntryReader;
use crate::store::log::scanner::{Scanner, Span};
use crate::store::port::VisitUnread;

/// Only this many files stay open, since there can be thousands. Others are reopened as needed.
const MAX_OPEN_FILES: usize = 4;

/// Visits what lies after `cursor`, in one file or in all, and moves it past what `visit` takes.
pub fn walk(
    folder: &Folder,
    only: Option<&FileName>,
    cursor: &mut Cursor,
    pass: Pass,
    visit: VisitUnread<'_>,
) -> Result<()> {
    let mut walk = UnreadWalk {
        folder,
        cursor,
        pass,
        queue: BinaryHeap::new(),
    };
    let mut unread = walk.find_unread_files(only)?;

    while let Some(Reverse(next)) = walk.queue.pop() {
        let file = &unread.files[next.file_index];
        let flow = if let Some(scanner) = unread.scanners.get_mut(next.file_index) {
            walk.visit_file(file, scanner, visit)?
        } else if let Some(mut scanner) = folder.read(&file.name)? {
            walk.visit_file(file, &mut scanner, visit)?
        } else {
            continue;
        };
        if flow.is_break() {
            break;
        }
    }
    Ok(())
}

/// A file with something unread.
struct UnreadFile {
    /// The position of this file in [`UnreadFiles::files`].
    index: usize,
    name: FileName,
    /// The file's last message when the walk began. The walk stops there, or a slow reader of a
    /// busy channel would never finish.
    last_id: MessageId,
}

impl UnreadFile {
    /// Whether the walk stops after this block, although the file goes on.
    fn ends_at(&self, span: &Span, scanner: &mut Scanner) -> Result<bool> {
        if span.id != self.last_id {
            return Ok(false);
        }
        // If the file still ends with this id, this block may be an earlier one with the same id.
        // Going on is then safe, since the walk stops at the file's end anyway.
        Ok(scanner.last()?.is_none_or(|last| last.id != self.last_id))
    }
}

#[derive(Default)]
struct UnreadFiles {
    files: Vec<UnreadFile>,
    /// The first few of `files`, opened.
    scanners: Vec<Scanner>,
}

/// A file's next unread message. The main conversation has the lowest index, so it wins a tie.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct NextUnread {
    time: Option<Timestamp>,
    file_index: usize,
}

struct UnreadWalk<'a> {
    folder: &'a Folder,
    cursor: &'a mut Cursor,
    pass: Pass,
    /// Each file's next message, with the oldest on top.
    queue: BinaryHeap<Reverse<NextUnread>>,
}

impl UnreadWalk<'_> {
    fn find_unread_files(&mut self, only: Option<&FileName>) -> Result<UnreadFiles> {
        let folder = self.folder;
        let mut unread = UnreadFiles::default();
        if let Some(name) = only {
            if let Some(scanner) = folder.read(name)? {
                self.enqueue_if_unread(&mut unread, name.clone(), scanner)?;
            }
        } else {
            let names = folder.files_past(self.cursor, self.pass)?;
            folder.each_of(names, |name, scanner| {
                self.enqueue_if_unread(&mut unread, name, scanner)
            })?;
        }
        Ok(unread)
    }

    fn enqueue_if_unread(
        &mut self,
        unread: &mut UnreadFiles,
        name: FileName,
        mut scanner: Scanner,
    ) -> Result<()> {
        let extents = self.cursor.extents(self.folder, &name, &mut scanner)?;
        let Some(first) = extents.first_unread(self.pass, &mut scanner)? else {
            // Nothing is unread, but the bookmark's block may have moved. Renewing the bookmark
            // spares every later reader the search for it.
            let progress = self.start_progress(&name, &extents);
            let end = extents.resume_offset(self.pass);
            return self.renew_bookmark(&name, &mut scanner, end, progress);
        };

        let index = unread.files.len();
        self.queue.push(Reverse(NextUnread {
            time: scanner.message(&first)?.at,
            file_index: index,
        }));
        let last_id = scanner.last()?.unwrap_or(first).id;
        unread.files.push(UnreadFile {
            index,
            name,
            last_id,
        });
        if index < MAX_OPEN_FILES {
            unread.scanners.push(scanner);
        }
        Ok(())
    }

    /// Visits a file's messages until another file has an older one, and moves the file's bookmark.
    fn visit_file(
        &mut self,
        file: &UnreadFile,
        scanner: &mut Scanner,
        visit: VisitUnread<'_>,
    ) -> Result<ControlFlow<()>> {
        let extents = self.cursor.extents(self.folder, &file.name, scanner)?;
        let mut progress = self.start_progress(&file.name, &extents);
        let mut entries = EntryReader::new(self.folder, &file.name);

        // Blocks that were inserted before the bookmark come first.
        for span in extents.inserted(self.pass) {
            let entry = entries.read(scanner, span)?;
            if visit(entry, extents.waited.covers(span))?.is_break() {
                self.record_partial_progress(&file.name, scanner, progress);
                return Ok(ControlFlow::Break(()));
            }
            progress.id_hashes.push(span.id.digest());
        }

        let mut from = extents.resume_offset(self.pass);
        let mut last_taken = None;
        let mut flow = ControlFlow::Continue(());
        while let Some(span) = scanner.next(from)? {
            let entry = entries.read(scanner, &span)?;
            let next = NextUnread {
                time: entry.message.at,
                file_index: file.index,
            };
            if self.has_older_than(&next) {
                self.queue.push(Reverse(next));
                break;
            }
            flow = visit(entry, extents.waited.covers(&span))?;
            if flow.is_break() {
                break;
            }

            from = span.end;
            progress.latest = progress.latest.max(next.time);
            progress.id_hashes.push(span.id.digest());
            let is_last = file.ends_at(&span, scanner)?;
            last_taken = Some(span);
            if is_last {
                break;
            }
        }

        match last_taken {
            Some(span) => self.move_bookmark(&file.name, scanner, span, progress)?,
            None => self.renew_bookmark(&file.name, scanner, from, progress)?,
        }
        Ok(flow)
    }

    /// Whether another file has an unread message that comes before `next`.
    fn has_older_than(&self, next: &NextUnread) -> bool {
        self.queue.peek().is_some_and(|Reverse(other)| other < next)
    }

    /// Returns an empty record of progress, whose origins are the bookmarks that this pass goes on
    /// from. The farthest comes last, because that is the one which is renewed if no new block is
    /// taken.
    fn start_progress(&self, file: &FileName, extents: &Extents) -> ReadProgress {
        let bookmarks = self.cursor.bookmarks(file);
        let mut origins = Vec::new();
        origins.extend(bookmarks.read);
        if self.pass == Pass::Wait {
            origins.extend(bookmarks.waited);
        }
        if extents.read.end > extents.waited.end {
            origins.reverse();
        }
        ReadProgress::starting_at(origins)
    }

    /// Puts the bookmark on `span`. The reader has passed every block up to there.
    fn move_bookmark(
        &mut self,
        file: &FileName,
        scanner: &mut Scanner,
        span: Span,
        progress: ReadProgress,
    ) -> Result<()> {
        let bookmark = Bookmark::reached(self.folder, file, scanner, span, progress)?;
        self.cursor.set(self.pass, file, bookmark);
        Ok(())
    }

    /// Updates the bookmark of a reader that has passed every block before `end`, and none after
    /// it. The bookmark's block may have moved, or the reader may have passed inserted blocks.
    fn renew_bookmark(
        &mut self,
        file: &FileName,
        scanner: &mut Scanner,
        end: u64,
        progress: ReadProgress,
    ) -> Result<()> {
        let Some(origin) = progress.origins.last() else {
            return Ok(());
        };
        if origin.is_in_place(scanner)? && progress.id_hashes.is_empty() {
            return Ok(());
        }

        let place = match scanner.find(&origin.id)? {
            // Blocks that the reader had passed have been moved to after the bookmark's.
            Some(span) if span.end < end => last_block_before(scanner, end)?,
            found => found,
        };
        if let Some(span) = place {
            return self.move_bookmark(file, scanner, span, progress);
        }
        // The bookmark's block is missing and may come back, so the bookmark stays on it.
        self.record_partial_progress(file, scanner, progress);
        Ok(())
    }

    /// Leaves the bookmark where it is, and adds the inserted blocks that the reader has passed.
    fn record_partial_progress(
        &mut self,
        file: &FileName,
        scanner: &mut Scanner,
        progress: ReadProgress,
    ) {
        if !progress.id_hashes.is_empty()
            && let Some(mut bookmark) = progress.origins.last().cloned()
        {
            bookmark.add_partial_progress(self.folder, file, scanner, progress);
            self.cursor.set(self.pass, file, bookmark);
        }
    }
}

/// Returns the last block before `end`, which need not be where a block starts.
fn last_block_before(scanner: &mut Scanner, end: u64) -> Result<Option<Span>> {
    let before = match scanner.next(end)? {
        Some(next) => next.start,
        None => scanner.end(),
    };
    scanner.previous(before)
}
