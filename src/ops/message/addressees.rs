//! Whom a message addresses. Posting, waiting, receipts and delivery all ask here.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use crate::Result;
use crate::fs::home::Home;
use crate::ops::context::Context;
use crate::ports::Parts;
use crate::protocol::message::mention;
use crate::protocol::{
    Author, Channel, Conversation, Entry, FileName, Member, Message, MessageId, Place,
};
use crate::routing::Position;
use crate::store::ledger::SharedLedger;
use crate::store::{Ledger, Spot};

/// How many of a thread's replies are searched for the agent that spoke last.
const LOOK_BACK: usize = 200;

pub struct Addressees<'a> {
    home: &'a Home,
    parts: &'a Parts,
    channel: &'a Channel,
    /// The last thread's parent and its author, since replies come in runs.
    parent: RefCell<Option<(MessageId, Option<Author>)>>,
    given_ledger: Option<&'a Ledger>,
    /// The ledger comes from here, unless one was given.
    shared_ledger: SharedLedger,
    opened_ledger: OnceCell<Rc<Ledger>>,
}

impl<'a> Addressees<'a> {
    pub fn new(home: &'a Home, parts: &'a Parts, channel: &'a Channel) -> Self {
        Self {
            home,
            parts,
            channel,
            parent: RefCell::default(),
            given_ledger: None,
            shared_ledger: SharedLedger::default(),
            opened_ledger: OnceCell::new(),
        }
    }

    /// Like [`Self::new`], with the operation's own ledger.
    pub fn in_context(cx: &Context<'a>, channel: &'a Channel) -> Self {
        Self {
            shared_ledger: cx.shared_ledger.clone(),
            ..Self::new(cx.home, cx.parts, channel)
        }
    }

    /// Spares a lookup, for a caller that has found the author of a thread's parent already.
    pub fn knowing(self, file: &FileName, parent_author: Option<Author>) -> Self {
        self.parent
            .replace(file.parent().map(|parent| (parent.clone(), parent_author)));
        self
    }

    /// For a caller that has the ledger open.
    pub fn with(self, ledger: &'a Ledger) -> Self {
        Self {
            given_ledger: Some(ledger),
            ..self
        }
    }

    /// The ledger, which is opened only when it is needed.
    pub fn ledger(&self) -> &Ledger {
        if let Some(ledger) = self.given_ledger {
            return ledger;
        }
        self.opened_ledger
            .get_or_init(|| self.shared_ledger.get_or_empty(self.home))
    }

    pub fn author_of(&self, author: &Author) -> Option<&'a Member> {
        self.channel
            .members
            .iter()
            .find(|member| author.is(&member.handle))
    }

    /// The members that a posted message is for, whether or not they can be woken.
    pub fn of(&self, file: &FileName, message: &Message) -> Result<Vec<&'a Member>> {
        let name = &self.channel.name;
        let place = Place::new(file, &message.id);
        if message.author.is_desk() {
            let is_called = |member: &&Member| {
                member.handle.is_human() && mention::names(&message.body, &member.handle)
            };
            return Ok(self.channel.members.iter().filter(is_called).collect());
        }
        // An agent may have left the channel since it answered.
        let may_be_answer = self
            .author_of(&message.author)
            .is_none_or(Member::has_session);
        let job = if may_be_answer {
            self.ledger().answered_by(name, &place)?
        } else {
            None
        };
        let Some(job) = job else {
            return self.of_post(file, message, true);
        };
        // A headless asker is not woken by an answer, or two agents would never stop.
        let is_headless = self
            .author_of(&job.asker)
            .is_some_and(|asker| self.home.is_headless(asker));
        let position = Position::Answer {
            asker: Some(&job.asker).filter(|_| !is_headless),
            is_reply: file.parent().is_some(),
        };
        Ok(self.parts.router.route(self.channel, position, message))
    }

    /// Like [`Self::of`], for a message that is about to be posted. That is never a job's answer.
    pub fn of_new(&self, file: &FileName, message: &Message) -> Result<Vec<&'a Member>> {
        self.of_post(file, message, false)
    }

    fn of_post(
        &self,
        file: &FileName,
        message: &Message,
        is_posted: bool,
    ) -> Result<Vec<&'a Member>> {
        let route = |author: Option<&Author>| {
            self.parts
                .router
                .route(self.channel, Position::new(file, author), message)
        };
        let Some(parent) = file.parent() else {
            return Ok(route(None));
        };
        let mut members = route(self.parent_author(parent)?.as_ref());
        // A person who replies in a thread, and names nobody, is talking to whoever spoke last.
        let names_someone = || {
            let mentions = mention::find(&message.body);
            mentions
                .iter()
                .any(|it| self.channel.member(&it.handle).is_some())
        };
        if self
            .author_of(&message.author)
            .is_some_and(|author| !author.is_agent())
            && members
                .iter()
                .all(|member| !member.is_wakeable() || member.supervisor)
            && !names_someone()
            && let Some(speaker) = self.last_speaker(file, is_posted.then_some(&message.id))?
        {
            let more = route(Some(&speaker));
            members = self
                .channel
                .members
                .iter()
                .filter(|it| members.contains(it) || more.contains(it))
                .collect();
        }
        Ok(members)
    }

    /// The agent whose reply is the last in a thread, or the last before the message `before`.
    fn last_speaker(&self, file: &FileName, before: Option<&MessageId>) -> Result<Option<Author>> {
        let thread = Conversation::new(&self.channel.name, file.clone());
        let spot = before.cloned().map_or(Spot::End, Spot::At);
        let near = self
            .parts
            .store
            .excerpt(&thread, &spot, LOOK_BACK)?
            .unwrap_or_default();
        let messages = near.entries.into_iter().map(|entry| entry.message);
        let authors = messages
            .take_while(|it| Some(&it.id) != before)
            .map(|it| it.author);
        Ok(authors
            .filter(|author| self.author_of(author).is_some_and(Member::is_wakeable))
            .last())
    }

    pub fn include(&self, entry: &Entry, member: &Member) -> Result<bool> {
        let addressed = self.of(&entry.conversation.file, &entry.message)?;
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
