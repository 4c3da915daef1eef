//! Streams a conversation's messages, reading no more of the file than the filter needs.

use std::borrow::Borrow;

use jiff::Timestamp;

use super::bookmark::Bookmark;
use super::scanner::{Scanner, Span};
use super::threads::ReplyCounter;
use crate::Result;
use crate::protocol::{Conversation, Entry, FileName, MessageId};
use crate::store::channel::cursor::Cursor;
use crate::store::channel::disk::Disk;
use crate::store::channel::folder::Folder;
use crate::store::channel::questions;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Since {
    /// After this message.
    Id(MessageId),
    /// Written at this instant or later.
    Time(Timestamp),
}

/// Which of a conversation's messages are read. The default is all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub since: Option<Since>,
    /// Of the messages that pass `since`, only this many of the newest are read.
    pub last: Option<u64>,
}

impl Filter {
    fn is_recent_enough(&self, scanner: &mut Scanner, span: &Span) -> Result<bool> {
        match self.since {
            Some(Since::Time(time)) => Ok(!scanner.message(span)?.is_before(time)),
            _ => Ok(true),
        }
    }

    /// Returns the offset from which blocks are to be read.
    fn start(&self, conversation: &Conversation, scanner: &mut Scanner) -> Result<u64> {
        let mut earliest = 0;
        if let Some(Since::Id(id)) = &self.since {
            let Some(span) = scanner.find(id)? else {
                return Err(conversation.no_such_message(id));
            };
            earliest = span.end;
        }
        let Some(mut wanted) = self.last else {
            return Ok(earliest);
        };

        let mut start = scanner.end();
        while wanted > 0
            && let Some(span) = scanner.previous(start)?
            && span.start >= earliest
        {
            if self.is_recent_enough(scanner, &span)? {
                wanted -= 1;
            }
            start = span.start;
        }
        Ok(start)
    }
}

/// Turns the blocks of one file into entries. It may own its [`Folder`], or borrow it.
pub(crate) struct EntryReader<F> {
    folder: F,
    conversation: Conversation,
    replies: ReplyCounter,
    /// The messages whose authors are waiting for replies.
    open_questions: Vec<MessageId>,
}

impl<F: Borrow<Folder>> EntryReader<F> {
    pub fn new(folder: F, file: &FileName) -> Self {
        let conversation = Conversation::new(&folder.borrow().name, file.clone());
        let open_questions = match file {
            FileName::Root => questions::open_ids(folder.borrow()),
            FileName::Thread(_) => Vec::new(),
        };
        Self {
            folder,
            conversation,
            replies: ReplyCounter::default(),
            open_questions,
        }
    }

    pub fn read(&mut self, scanner: &mut Scanner, span: &Span) -> Result<Entry> {
        let replies = match self.conversation.file {
            FileName::Root => self.replies.count(self.folder.borrow(), &span.id)?,
            FileName::Thread(_) => 0,
        };
        let mut entry = Entry::new(self.conversation.clone(), scanner.message(span)?, replies);
        entry.awaits_reply = self.open_questions.contains(&span.id);
        Ok(entry)
    }
}

impl Disk {
    /// Visits one conversation. `cursor` is moved to where the file ended.
    pub fn read(
        &self,
        conversation: &Conversation,
        filter: &Filter,
        cursor: &mut Cursor,
        visit: &mut dyn FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let Conversation { channel, file } = conversation;
        let folder = self.open(channel)?;
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(());
        };

        let mut entries = EntryReader::new(&folder, file);
        let start = filter.start(conversation, &mut scanner)?;
        scanner.each(start, |scanner, span| {
            if filter.is_recent_enough(scanner, &span)? {
                visit(entries.read(scanner, &span)?)?;
            }
            Ok(())
        })?;

        let Some(last) = scanner.last()? else {
            return Ok(());
        };
        // A reader that follows the conversation comes with a bookmark, and needs a lasting one for
        // its next read. Any other reader gets a cheaper one, since making a lasting bookmark may
        // write to the arrival log.
        let bookmark = if cursor.read.contains_key(file) {
            Bookmark::lasting(&folder, file, &mut scanner, last)?
        } else {
            Bookmark::with_trail(&mut scanner, last)?
        };
        cursor.read.insert(file.clone(), bookmark);
        Ok(())
    }
}
