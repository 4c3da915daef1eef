//! Streams a conversation's messages, reading no more of the file than the filter needs.

use std::borrow::Borrow;
use std::ops::ControlFlow;

use jiff::civil::DateTime;

use super::cursors::{self, Cursor};
use super::disk::{Disk, lock_name};
use super::folder::Folder;
use super::scan::{Scanner, Span};
use super::{questions, threads};
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, MessageId, time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Since {
    /// After this message.
    Id(MessageId),
    /// Written at this local time or later.
    Time(DateTime),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub since: Option<Since>,
    pub last: Option<u64>,
}

type Visit<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

impl Filter {
    fn admits(&self, scanner: &mut Scanner, span: &Span) -> Result<bool> {
        match self.since {
            Some(Since::Time(at)) => Ok(!time::is_before(&scanner.message(span)?.timestamp, at)),
            _ => Ok(true),
        }
    }

    /// The offset from which blocks are to be read.
    fn start(&self, conversation: &Conversation, scanner: &mut Scanner) -> Result<u64> {
        let floor = match &self.since {
            Some(Since::Id(id)) => {
                scanner.find(id)?.ok_or_else(|| conversation.no_such_message(id))?.end
            }
            _ => 0,
        };
        let Some(mut wanted) = self.last else { return Ok(floor) };
        let mut start = scanner.end();
        while wanted > 0
            && let Some(span) = scanner.previous(start)?.filter(|span| span.start >= floor)
        {
            wanted -= u64::from(self.admits(scanner, &span)?);
            start = span.start;
        }
        Ok(start)
    }
}

/// Turns the blocks of one file into entries.
pub(super) struct Entries<F> {
    folder: F,
    conversation: Conversation,
    replies: threads::Counter,
    questions: Vec<MessageId>,
}

impl<F: Borrow<Folder>> Entries<F> {
    pub fn new(folder: F, file: &FileName) -> Self {
        let conversation = Conversation::new(&folder.borrow().name, file.clone());
        let questions =
            if *file == FileName::Root { questions::open_ids(folder.borrow()) } else { Vec::new() };
        Self { folder, conversation, replies: threads::Counter::default(), questions }
    }

    pub fn at(&mut self, scanner: &mut Scanner, span: &Span) -> Result<Entry> {
        let replies = match self.conversation.file {
            FileName::Root => self.replies.count(self.folder.borrow(), &span.id)?,
            FileName::Thread(_) => 0,
        };
        let entry = Entry::new(self.conversation.clone(), scanner.message(span)?, replies);
        Ok(Entry { awaits_reply: self.questions.contains(&span.id), ..entry })
    }

    /// Offers each entry with the offset of its end, and returns the last that was taken.
    fn take(
        &mut self,
        scanner: &mut Scanner,
        mut from: u64,
        mut visit: impl FnMut(Entry, u64) -> Result<ControlFlow<()>>,
    ) -> Result<Option<Span>> {
        let mut last = None;
        while let Some(span) = scanner.next(from)?
            && visit(self.at(scanner, &span)?, span.end)?.is_continue()
        {
            (from, last) = (span.end, Some(span));
        }
        Ok(last)
    }
}

impl Disk {
    /// Visits one conversation. `cursor` is moved to where the file ended.
    pub fn read(
        &self,
        conversation: &Conversation,
        filter: &Filter,
        cursor: &mut Cursor,
        visit: Visit<'_>,
    ) -> Result<()> {
        let Conversation { channel, file } = conversation;
        let folder = self.open(channel)?;
        let Some(mut scanner) = folder.read(file)? else { return Ok(()) };
        let mut entries = Entries::new(&folder, file);
        let start = filter.start(conversation, &mut scanner)?;
        scanner.each(start, |scanner, span| match filter.admits(scanner, &span)? {
            true => visit(entries.at(scanner, &span)?),
            false => Ok(()),
        })?;
        cursor.files.extend(scanner.last()?.map(|span| (file.clone(), span.into())));
        Ok(())
    }

    /// Visits what lies after `cursor`, in one file or in all, and moves it past what `visit` takes.
    /// The flag is set for what a wait has passed.
    pub fn read_after(
        &self,
        channel: &ChannelName,
        only: Option<&FileName>,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(Entry, bool) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let folder = self.open(channel)?;
        let mut read = |file: FileName, mut scanner: Scanner| {
            let waited = Cursor::past(cursor.waited.get(&file), &mut scanner)?;
            let from = cursor.resume(&file, &mut scanner)?;
            let last = Entries::new(&folder, &file)
                .take(&mut scanner, from, |entry, end| visit(entry, end <= waited))?;
            cursor.files.extend(last.map(|span| (file, span.into())));
            Ok(())
        };
        match only {
            Some(file) => folder.read(file)?.map_or(Ok(()), |scanner| read(file.clone(), scanner)),
            None => folder.each_file(read),
        }
    }

    /// Visits what neither a read nor a wait has passed, and moves only the wait's marks.
    pub fn read_unwaited(
        &self,
        channel: &ChannelName,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(Entry) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let folder = self.open(channel)?;
        folder.each_file(|file, mut scanner| {
            let waited = Cursor::past(cursor.waited.get(&file), &mut scanner)?;
            let from = cursor.resume(&file, &mut scanner)?.max(waited);
            let last =
                Entries::new(&folder, &file).take(&mut scanner, from, |entry, _| visit(entry))?;
            cursor.waited.extend(last.map(|span| (file, span.into())));
            Ok(())
        })
    }

    /// Keeps two waits of one member from taking the same message. `None` in a home that we cannot write.
    pub fn lock_waiting(
        &self,
        channel: &ChannelName,
        member: &Member,
    ) -> Option<impl Sized + use<>> {
        lock_name(self.home(), &format!("{channel}.wait.{}", member.handle.lowercase())).ok()
    }

    pub fn cursor_at_end(&self, channel: &ChannelName) -> Result<Cursor> {
        Cursor::at_end(&self.open(channel)?)
    }

    pub fn cursor(&self, channel: &ChannelName, member: &Member) -> Result<Cursor> {
        cursors::load(&self.open(channel)?, member)
    }

    /// Stores the marks in which `to` differs from `from`; another reader may have moved others.
    pub fn mark_read(
        &self,
        channel: &ChannelName,
        member: &Member,
        from: &Cursor,
        to: &Cursor,
    ) -> Result<()> {
        if from == to {
            return Ok(());
        }
        let folder = self.lock(channel)?;
        let mut cursor = cursors::load(&folder, member)?;
        let pairs = [
            (&mut cursor.files, &from.files, &to.files),
            (&mut cursor.waited, &from.waited, &to.waited),
        ];
        for (stored, from, to) in pairs {
            let moved = to.iter().filter(|(file, mark)| from.get(file) != Some(mark));
            stored.extend(moved.map(|(file, mark)| (file.clone(), mark.clone())));
        }
        cursors::advance(&folder, &member.handle, &cursor)
    }
}
