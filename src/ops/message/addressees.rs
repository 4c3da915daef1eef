//! Whom a message addresses. Posting, waiting, receipts and delivery all ask here.
//!
//! The [`Router`](crate::routing::Router) decides from the message and its position. This file
//! looks that position up: who wrote the thread's parent, and whether the message is the answer to
//! a job.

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
use crate::store::ledger::{SharedLedger, Wake};
use crate::store::{Ledger, Spot};

/// How many of a thread's replies are searched for the agent that spoke last.
const SEARCHED_REPLIES: usize = 200;

pub struct Addressees<'a> {
    home: &'a Home,
    parts: &'a Parts,
    channel: &'a Channel,
    /// Caches the last thread's parent and its author, since replies come in runs.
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
    pub fn with_parent_author(self, file: &FileName, parent_author: Option<Author>) -> Self {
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
        if message.author.is_desk() {
            // A note wakes no agent by its text, but it may call for the operator.
            let mut members: Vec<&Member> = self.channel.members.iter().collect();
            members.retain(|member| {
                member.handle.is_human() && mention::names(&message.body, &member.handle)
            });
            return Ok(members);
        }
        let Some(job) = self.job_answered_by(file, message)? else {
            return self.of_post(file, message, Some(&message.id));
        };

        // A headless asker is not woken by an answer, or two agents would never stop.
        let is_headless = self
            .author_of(&job.asker)
            .is_some_and(|asker| self.home.is_headless(asker));
        let position = Position::Answer {
            asker: if is_headless { None } else { Some(&job.asker) },
            is_reply: file.parent().is_some(),
        };
        Ok(self.parts.router.route(self.channel, position, message))
    }

    /// Like [`Self::of`], for a message that is about to be posted. That is never a job's answer.
    pub fn of_new(&self, file: &FileName, message: &Message) -> Result<Vec<&'a Member>> {
        self.of_post(file, message, None)
    }

    /// The job that this message is the answer to, if any.
    fn job_answered_by(&self, file: &FileName, message: &Message) -> Result<Option<Wake>> {
        // An author that is no member may be an agent that has left since it answered.
        let author = self.author_of(&message.author);
        if author.is_some_and(|author| !author.has_session()) {
            return Ok(None);
        }
        let place = Place::new(file, &message.id);
        self.ledger().answered_by(&self.channel.name, &place)
    }

    /// `posted_as` is the message's id, if it is in its file already.
    fn of_post(
        &self,
        file: &FileName,
        message: &Message,
        posted_as: Option<&MessageId>,
    ) -> Result<Vec<&'a Member>> {
        let route = |parent_author: Option<&Author>| {
            let position = Position::new(file, parent_author);
            self.parts.router.route(self.channel, position, message)
        };
        let Some(parent) = file.parent() else {
            return Ok(route(None));
        };
        let members = route(self.parent_author(parent)?.as_ref());
        if !self.is_for_last_speaker(message, &members) {
            return Ok(members);
        }
        let Some(speaker) = self.last_speaker(file, posted_as)? else {
            return Ok(members);
        };

        // The reply is routed a second time, as if the last speaker had started the thread.
        let more = route(Some(&speaker));
        let all = self.channel.members.iter();
        Ok(all
            .filter(|member| members.contains(member) || more.contains(member))
            .collect())
    }

    /// A person who replies in a thread, and names nobody, is talking to whoever spoke last, unless
    /// the reply wakes an agent anyway.
    fn is_for_last_speaker(&self, reply: &Message, routed_to: &[&Member]) -> bool {
        let author = self.author_of(&reply.author);
        let is_by_person = author.is_some_and(|author| !author.is_agent());
        let wakes_agent = routed_to
            .iter()
            .any(|member| member.is_wakeable() && !member.supervisor);
        if !is_by_person || wakes_agent {
            return false;
        }
        let mentioned = self.channel.mentioned_in(&reply.body);
        mentioned
            .iter()
            .all(|handle| self.channel.member(handle).is_none())
    }

    /// The agent whose reply is the last in a thread, or the last before the message `before`.
    fn last_speaker(&self, file: &FileName, before: Option<&MessageId>) -> Result<Option<Author>> {
        let thread = Conversation::new(&self.channel.name, file.clone());
        let spot = before.cloned().map_or(Spot::End, Spot::At);
        let excerpt = self.parts.store.excerpt(&thread, &spot, SEARCHED_REPLIES)?;

        let mut speaker = None;
        for Entry { message, .. } in excerpt.unwrap_or_default().entries {
            if Some(&message.id) == before {
                break;
            }
            if self
                .author_of(&message.author)
                .is_some_and(Member::is_wakeable)
            {
                speaker = Some(message.author);
            }
        }
        Ok(speaker)
    }

    /// Whether a message addresses `member`.
    pub fn include(&self, entry: &Entry, member: &Member) -> Result<bool> {
        let addressed = self.of(&entry.conversation.file, &entry.message)?;
        Ok(addressed.iter().any(|one| one.handle == member.handle))
    }

    fn parent_author(&self, parent: &MessageId) -> Result<Option<Author>> {
        if let Some((cached, author)) = &*self.parent.borrow()
            && cached == parent
        {
            return Ok(author.clone());
        }
        let author = self.parts.store.parent_author(&self.channel.name, parent)?;
        self.parent.replace(Some((parent.clone(), author.clone())));
        Ok(author)
    }
}
