//! The storage port.

use std::io::Read;

use crate::Result;
use crate::protocol::wire::Conditions;
use crate::protocol::{
    Author, Body, Channel, ChannelName, Conversation, Entry, Member, Message, MessageId,
};

/// Whether an append may be a repeat.
#[derive(Clone, Copy, Debug)]
pub enum Attempt<'a> {
    /// The id was minted just now.
    First,
    /// Append only if the id is not there. It cannot stand before `after`.
    Repeat { after: Option<&'a MessageId> },
}

/// Where a member stands with one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Unread,
    /// Read already, or older than the membership.
    Read,
    Gone,
}

/// A hint of where to look for new messages.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Everything,
    Channel(ChannelName),
    Members(ChannelName),
    Conversation(Conversation),
}

impl Change {
    /// `None` if it may be anywhere.
    pub fn channel(&self) -> Option<&ChannelName> {
        match self {
            Self::Everything => None,
            Self::Channel(channel)
            | Self::Members(channel)
            | Self::Conversation(Conversation { channel, .. }) => Some(channel),
        }
    }
}

pub type OnChange = Box<dyn Fn(Change) + Send>;

/// Marks as read what was shown.
pub type MarkAsRead = Box<dyn FnOnce() -> Result<()> + Send>;

/// Hints stop when this is dropped.
pub type Watch = Box<dyn Send>;

/// The storage port: what the server needs from wherever conversations live.
pub trait Store: Send + Sync {
    fn channels(&self) -> Result<Vec<ChannelName>>;

    /// Fails with [`Kind::NotFound`](crate::error::Kind::NotFound) if there is none.
    fn channel(&self, name: &ChannelName) -> Result<Channel>;

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>>;

    /// Where an agent can find the conversation, as shown in prompts.
    fn locate(&self, conversation: &Conversation) -> String;

    fn message(&self, conversation: &Conversation, id: &MessageId) -> Result<Option<Entry>>;

    /// Like [`Self::message`], but may miss one that takes long to find.
    fn message_at_hand(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.message(at, id)
    }

    /// Of the newest message. It bounds the search of an [`Attempt::Repeat`], so `None` is always safe.
    fn last_id(&self, _: &Conversation) -> Result<Option<MessageId>> {
        Ok(None)
    }

    /// At least the conversations for which [`Self::intake`] has something.
    fn may_have_unseen(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        self.conversations(channel)
    }

    /// Returns once the message is durable.
    fn append(
        &self,
        conversation: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
    ) -> Result<()>;

    /// Checks and appends in one step. Returns the id that the message has, which a key may decide.
    fn append_if(
        &self,
        _: &Conversation,
        _: &Message,
        _: Attempt<'_>,
        _: &Conditions,
    ) -> Result<MessageId> {
        Err(crate::Error::refused("this store takes no conditions"))
    }

    /// Whether the author of a message is waiting for replies in its thread.
    fn awaits_reply(&self, _: &ChannelName, _: &MessageId) -> bool {
        false
    }

    fn edit(&self, conversation: &Conversation, id: &MessageId, body: &Body) -> Result<()>;

    /// Deletes the message's thread too.
    fn delete(&self, conversation: &Conversation, id: &MessageId) -> Result<()>;

    /// Hands over, in order, the messages that no earlier call has.
    ///
    /// A batch counts as handed over only once `accept` has returned `Ok`.
    fn intake(
        &self,
        conversation: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()>;

    /// Who wrote a thread's parent. `None` if there is no such parent.
    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        Ok(self.message(&Conversation::root(channel), parent)?.map(|entry| entry.message.author))
    }

    fn standing(
        &self,
        conversation: &Conversation,
        _: &Member,
        id: &MessageId,
    ) -> Result<Standing> {
        Ok(self.message(conversation, id)?.map_or(Standing::Gone, |_| Standing::Unread))
    }

    /// Whether the message `id` is there. It cannot stand before `after`.
    fn has_after(
        &self,
        conversation: &Conversation,
        id: &MessageId,
        _after: &MessageId,
    ) -> Result<bool> {
        Ok(self.message(conversation, id)?.is_some())
    }

    /// Visits what a member has not read, each conversation in order.
    fn unread(
        &self,
        _: &ChannelName,
        _: &Member,
        _visit: &mut dyn FnMut(Entry),
    ) -> Result<MarkAsRead> {
        Ok(Box::new(|| Ok(())))
    }

    /// Keeps text that cannot stand in a body, and returns a markdown link to it.
    fn attach_text(&self, _: &ChannelName, _name: &str, _text: &str) -> Result<String> {
        Err(crate::Error::refused("this store keeps no files"))
    }

    /// Where an agent can find an attachment, and its content.
    fn attachment(&self, _: &ChannelName, _name: &str) -> Result<(String, Box<dyn Read>)> {
        Err(crate::Error::refused("this store keeps no files"))
    }

    /// Visits a conversation's messages after the one with this id, or all of them.
    fn visit_after(
        &self,
        _: &Conversation,
        _after: Option<&MessageId>,
        _visit: &mut dyn FnMut(Entry),
    ) -> Result<()> {
        Ok(())
    }

    fn has_unread(&self, _: &Conversation, _: &Member) -> Result<bool> {
        Ok(true)
    }

    fn needs_briefing(&self, _: &ChannelName, _: &Member) -> Result<bool> {
        Ok(false)
    }

    fn mark_briefed(&self, _: &ChannelName, _: &Member) -> Result<()> {
        Ok(())
    }

    /// Reports writes by others. Without it they are found by the server's sweep.
    fn watch(&self, _: OnChange) -> Watch {
        Box::new(())
    }

    /// Housekeeping, once a sweep.
    fn tidy(&self, _: &ChannelName) -> Result<()> {
        Ok(())
    }
}
