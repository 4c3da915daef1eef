//! Streams a conversation's messages, reading no more of the file than the filter needs.

use std::borrow::Borrow;

use jiff::Timestamp;

use super::bookmark::Bookmark;
use super::scanner::{Scanner, Span};
use super::threads;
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    pub since: Option<Since>,
    pub last: Option<u64>,
}

impl Filter {
    fn admits(&self, scanner: &mut Scanner, span: &Span) -> Result<bool> {
        match self.since {
            Some(Since::Time(at)) => Ok(!scanner.message(span)?.is_before(at)),
            _ => Ok(true),
        }
    }

    /// The offset from which blocks are to be read.
    fn start(&self, conversation: &Conversation, scanner: &mut Scanner) -> Result<u64> {
        let floor = match &self.since {
            Some(Since::Id(id)) => {
                scanner
                    .find(id)?
                    .ok_or_else(|| conversation.no_such_message(id))?
                    .end
            }
            _ => 0,
        };
        let Some(mut wanted) = self.last else {
            return Ok(floor);
        };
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
pub(crate) struct Entries<F> {
    folder: F,
    conversation: Conversation,
    replies: threads::Counter,
    questions: Vec<MessageId>,
}

impl<F: Borrow<Folder>> Entries<F> {
    pub fn new(folder: F, file: &FileName) -> Self {
        let conversation = Conversation::new(&folder.borrow().name, file.clone());
        let questions = if *file == FileName::Root {
            questions::open_ids(folder.borrow())
        } else {
            Vec::new()
        };
        Self {
            folder,
            conversation,
            replies: threads::Counter::default(),
            questions,
        }
    }

    pub fn at(&mut self, scanner: &mut Scanner, span: &Span) -> Result<Entry> {
        let replies = match self.conversation.file {
            FileName::Root => self.replies.count(self.folder.borrow(), &span.id)?,
            FileName::Thread(_) => 0,
        };
        let entry = Entry::new(self.conversation.clone(), scanner.message(span)?, replies);
        Ok(Entry {
            awaits_reply: self.questions.contains(&span.id),
            ..entry
        })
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
        let mut entries = Entries::new(&folder, file);
        let start = filter.start(conversation, &mut scanner)?;
        scanner.each(start, |scanner, span| {
            if filter.admits(scanner, &span)? {
                visit(entries.at(scanner, &span)?)
            } else {
                Ok(())
            }
        })?;
        let Some(last) = scanner.last()? else {
            return Ok(());
        };
        // Only a follower comes with a bookmark. Other readers write nothing.
        let mark = if cursor.files.contains_key(file) {
            Bookmark::lasting(&folder, file, &mut scanner, last)?
        } else {
            Bookmark::near(&mut scanner, last)?
        };
        cursor.files.insert(file.clone(), mark);
        Ok(())
    }
}
