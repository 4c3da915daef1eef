//! Whom a message addresses. Posting, waiting, receipts and delivery all ask here.

use std::cell::RefCell;

use crate::Result;
use crate::fs::home::Home;
use crate::ports::Parts;
use crate::protocol::{Author, Channel, FileName, Member, Message, MessageId, mention};
use crate::routing::Position;
use crate::routing::ledger::{Ledger, Place};

pub struct Addressees<'a> {
    home: &'a Home,
    parts: &'a Parts,
    channel: &'a Channel,
    /// The last thread's parent and its author, since replies come in runs.
    parent: RefCell<Option<(MessageId, Option<Author>)>>,
}

impl<'a> Addressees<'a> {
    pub fn new(home: &'a Home, parts: &'a Parts, channel: &'a Channel) -> Self {
        Self { home, parts, channel, parent: RefCell::default() }
    }

    /// Spares a lookup, for a caller that has found the author of a thread's parent already.
    pub fn knowing(self, file: &FileName, parent_author: Option<Author>) -> Self {
        self.parent.replace(file.parent().map(|parent| (parent.clone(), parent_author)));
        self
    }

    /// The members that the message is for, whether or not they can be woken. The ledger tells
    /// whether it is a job's answer, which a new post never is.
    pub fn of(
        &self,
        ledger: &Ledger,
        file: &FileName,
        message: &Message,
    ) -> Result<Vec<&'a Member>> {
        let members = &self.channel.members;
        if message.author.is_desk() {
            let is_called = |member: &&Member| {
                member.handle.is_human() && mention::names(&message.body, &member.handle)
            };
            return Ok(members.iter().filter(is_called).collect());
        }
        // A headless asker is not woken by an answer, or two agents would never stop.
        let hears_answers = |asker: &&Author| {
            !members.iter().any(|member| asker.is(&member.handle) && self.home.is_headless(member))
        };
        let parent_author;
        let position =
            match ledger.answered_by(&Place { file: file.clone(), id: message.id.clone() }) {
                Some(wake) => Position::Answer {
                    asker: Some(&wake.asker).filter(hears_answers),
                    is_reply: file.parent().is_some(),
                },
                None => {
                    parent_author = file.parent().map_or(Ok(None), |id| self.parent_author(id))?;
                    Position::new(file, parent_author.as_ref())
                }
            };
        Ok(self.parts.router.route(self.channel, position, message))
    }

    pub fn include(
        &self,
        ledger: &Ledger,
        entry: &crate::protocol::Entry,
        member: &Member,
    ) -> Result<bool> {
        let addressed = self.of(ledger, &entry.conversation.file, &entry.message)?;
        Ok(addressed.iter().any(|one| one.handle == member.handle))
    }

    fn parent_author(&self, parent: &MessageId) -> Result<Option<Author>> {
        if let Some((_, author)) = self.parent.borrow().as_ref().filter(|(id, _)| id == parent) {
            return Ok(author.clone());
        }
        let author = self.parts.store.parent_author(&self.channel.name, parent)?;
        self.parent.replace(Some((parent.clone(), author.clone())));
        Ok(author)
    }
}
