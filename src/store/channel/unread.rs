//! Reads the messages past a member's bookmarks, oldest first across a channel's files.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;

use jiff::Timestamp;

use super::cursor::{Cursor, Pass};
use super::folder::Folder;
use crate::Result;
use crate::protocol::{FileName, MessageId};
use crate::store::Bookmark;
use crate::store::log::reading::Entries;
use crate::store::log::scanner::Scanner;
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
type Head = (Option<Timestamp>, usize);

struct Walk<'a> {
    folder: &'a Folder,
    cursor: &'a mut Cursor,
    pass: Pass,
    heads: BinaryHeap<Reverse<Head>>,
}

impl Walk<'_> {
    /// Returns the offset to resume from, and the offset that waits have reached.
    fn start(&self, file: &FileName, scanner: &mut Scanner) -> Result<(u64, u64)> {
        let (read, waited) = self.cursor.offsets(self.folder, file, scanner)?;
        Ok(match self.pass {
            Pass::Read => (read, waited),
            Pass::Wait => (read.max(waited), waited),
        })
    }

    fn sources(&mut self, only: Option<&FileName>) -> Result<Vec<UnreadFile>> {
        let (folder, mut sources) = (self.folder, Vec::new());
        let files =
            if only.is_none() { folder.files_past(self.cursor, self.pass)? } else { Vec::new() };
        let mut enter = |file: FileName, mut scanner: Scanner| {
            let (from, _) = self.start(&file, &mut scanner)?;
            let inserted = self.cursor.inserted(folder, &file, self.pass, &mut scanner)?;
            let Some(first) = inserted.into_iter().next().or(scanner.next(from)?) else {
                return Ok(());
            };
            self.heads.push(Reverse((scanner.message(&first)?.at, sources.len())));
            let last = scanner.last()?.unwrap_or(first).id;
            let scanner = (sources.len() < OPEN_FILES).then_some(scanner);
            sources.push(UnreadFile { file, scanner, last });
            Ok(())
        };
        match only {
            Some(file) => folder.read(file)?.map_or(Ok(()), |it| enter(file.clone(), it))?,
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
        let (UnreadFile { file, scanner, last }, mut reopened) = (source, None);
        if scanner.is_none() {
            reopened = self.folder.read(file)?;
        }
        let Some(scanner) = scanner.as_mut().or(reopened.as_mut()) else {
            return Ok(ControlFlow::Continue(()));
        };
        let (mut from, waited) = self.start(file, scanner)?;
        let (mut entries, mut taken) = (Entries::new(self.folder, file), None);
        let (mut flow, mut latest) = (ControlFlow::Continue(()), None);
        if let Some((own, new)) =
            self.cursor.inserted(self.folder, file, self.pass, scanner)?.split_last()
        {
            let unwaited = self.cursor.inserted(self.folder, file, Pass::Wait, scanner)?;
            for span in new {
                // The bookmark passes all of them or none, so a page that ends here is shown again.
                if visit(entries.at(scanner, span)?, !unwaited.contains(span))?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            taken = Some(own.clone());
        }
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
            flow = visit(entry, span.end <= waited)?;
            if flow.is_break() {
                break;
            }
            (from, latest) = (span.end, latest.max(at));
            // An id may appear twice, so stop at `last` only if the file has grown since.
            if taken.insert(span).id == *last && scanner.last()?.is_none_or(|end| end.id != *last) {
                break;
            }
        }
        if let Some(span) = taken {
            let mut mark = Bookmark::lasting(scanner, span)?.having_passed(None, latest);
            // A wait goes on from where reading has stopped, but not the other way round.
            for former in self.cursor.marks(file).iter().take(self.pass as usize + 1).flatten() {
                mark = mark.having_passed(Some(former), None);
            }
            self.cursor.bookmarks(self.pass).insert(file.clone(), mark);
        }
        Ok(flow)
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
    Walk { folder, cursor, pass, heads: BinaryHeap::new() }.all(only, visit)
}
