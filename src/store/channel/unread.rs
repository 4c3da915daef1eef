//! Reads the messages past a member's bookmarks, oldest first across a channel's files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::cursor::{Cursor, Extents, Pass};
use super::folder::Folder;
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::Bookmark;
use crate::store::log::bookmark::Passage;
use crate::store::log::reading::Entries;
use crate::store::log::scanner::{Scanner, Span};
use crate::store::queries::VisitUnread;

/// Only this many files stay open, since there can be thousands. Others are reopened as needed.
const OPEN_FILES: usize = 4;

/// A file with something unread.
struct UnreadFile {
    file: FileName,
    scanner: Option<Scanner>,
    /// The file's last message when the walk began. Stopping there lets a slow reader finish.
    last: MessageId,
}

/// The time of a file's next message, and the file's index. The main conversation is first, so it
/// wins a tie.
type NextMessage = (Option<Timestamp>, usize);

struct Walk<'a> {
    folder: &'a Folder,
    cursor: &'a mut Cursor,
    pass: Pass,
    heads: BinaryHeap<Reverse<NextMessage>>,
}

impl Walk<'_> {
    /// The bookmarks that the pass goes on from, with the farthest last.
    fn formers(&self, file: &FileName, extents: &Extents) -> Vec<Bookmark> {
        let [read, waited] = self.cursor.marks(file);
        let mut marks = [read, waited.filter(|_| self.pass == Pass::Wait)];
        if extents.read.past > extents.waited.past {
            marks.reverse();
        }
        marks.into_iter().flatten().collect()
    }

    /// Moves the bookmark to `taken`. With none, and all before `complete` passed, it goes there.
    fn mark(
        &mut self,
        file: &FileName,
        scanner: &mut Scanner,
        taken: Option<Span>,
        passage: Passage,
        complete: Option<u64>,
    ) -> Result<()> {
        let own = match passage
            .formers
            .last()
            .filter(|_| taken.is_none())
            .zip(complete)
        {
            Some((former, _)) if former.is_in_place(scanner)? && passage.ids.is_empty() => {
                return Ok(());
            }
            Some((former, end)) => match scanner.find(&former.id)? {
                Some(span) if span.end < end => {
                    let before = scanner.next(end)?.map_or(scanner.end(), |next| next.start);
                    scanner.previous(before)?
                }
                found => found,
            },
            None => taken,
        };
        let mark = match (own, passage.formers.last().cloned()) {
            (Some(span), _) => Bookmark::reached(self.folder, file, scanner, span, passage)?,
            (None, Some(former)) if !passage.ids.is_empty() => {
                former.having_passed(self.folder, file, scanner, passage, false)
            }
            (None, _) => return Ok(()),
        };
        self.cursor.bookmarks(self.pass).insert(file.clone(), mark);
        Ok(())
    }

    fn sources(&mut self, only: Option<&FileName>) -> Result<Vec<UnreadFile>> {
        let folder = self.folder;
        let mut sources = Vec::new();
        let files = if only.is_none() {
            folder.files_past(self.cursor, self.pass)?
        } else {
            Vec::new()
        };
        let mut enter = |file: FileName, mut scanner: Scanner| {
            let extents = self.cursor.extents(folder, &file, &mut scanner)?;
            let Some(first) = extents.first(self.pass, &mut scanner)? else {
                // A bookmark whose block has moved would cost every later reader a search.
                let passage = Passage {
                    formers: self.formers(&file, &extents),
                    ..Passage::default()
                };
                return self.mark(
                    &file,
                    &mut scanner,
                    None,
                    passage,
                    Some(extents.resume(self.pass)),
                );
            };
            self.heads
                .push(Reverse((scanner.message(&first)?.at, sources.len())));
            let last = scanner.last()?.unwrap_or(first).id;
            let scanner = (sources.len() < OPEN_FILES).then_some(scanner);
            sources.push(UnreadFile {
                file,
                scanner,
                last,
            });
            Ok(())
        };
        match only {
            Some(file) => folder
                .read(file)?
                .map_or(Ok(()), |it| enter(file.clone(), it))?,
            None => folder.each_of(files, enter)?,
        }
        Ok(sources)
    }

    /// Visits a source's messages until another has an older one.
    fn run(
        &mut self,
        number: usize,
        source: &mut UnreadFile,
        visit: VisitUnread<'_>,
    ) -> Result<ControlFlow<()>> {
        let (
            UnreadFile {
                file,
                scanner,
                last,
            },
            mut reopened,
        ) = (source, None);
        if scanner.is_none() {
            reopened = self.folder.read(file)?;
        }
        let Some(scanner) = scanner.as_mut().or(reopened.as_mut()) else {
            return Ok(ControlFlow::Continue(()));
        };
        let extents = self.cursor.extents(self.folder, file, scanner)?;
        let mut passage = Passage {
            formers: self.formers(file, &extents),
            ..Passage::default()
        };
        let mut entries = Entries::new(self.folder, file);
        let mut taken = None;
        for span in extents.inserted(self.pass) {
            if visit(entries.at(scanner, span)?, extents.waited.covers(span))?.is_break() {
                return self
                    .mark(file, scanner, None, passage, None)
                    .map(ControlFlow::Break);
            }
            passage.ids.push(span.id.digest());
        }
        let mut from = extents.resume(self.pass);
        let mut flow = ControlFlow::Continue(());
        while let Some(span) = scanner.next(from)? {
            let entry = entries.at(scanner, &span)?;
            let at = entry.message.at;
            if self
                .heads
                .peek()
                .is_some_and(|Reverse((time, other))| (*time, *other) < (at, number))
            {
                self.heads.push(Reverse((at, number)));
                break;
            }
            flow = visit(entry, extents.waited.covers(&span))?;
            if flow.is_break() {
                break;
            }
            (from, passage.latest) = (span.end, passage.latest.max(at));
            passage.ids.push(span.id.digest());
            // An id may appear twice, so stop at `last` only if the file has grown since.
            if taken.insert(span).id == *last && scanner.last()?.is_none_or(|end| end.id != *last) {
                break;
            }
        }
        self.mark(file, scanner, taken, passage, Some(from))
            .map(|()| flow)
    }

    fn all(mut self, only: Option<&FileName>, visit: VisitUnread<'_>) -> Result<()> {
        let mut sources = self.sources(only)?;
        while let Some(Reverse((_, number))) = self.heads.pop()
            && self.run(number, &mut sources[number], visit)?.is_continue()
        {}
        Ok(())
    }
}

/// Visits what lies after `cursor`, in one file or in all, and moves it past what `visit` takes.
pub fn walk(
    folder: &Folder,
    only: Option<&FileName>,
    cursor: &mut Cursor,
    pass: Pass,
    visit: VisitUnread<'_>,
) -> Result<()> {
    Walk {
        folder,
        cursor,
        pass,
        heads: BinaryHeap::new(),
    }
    .all(only, visit)
}
