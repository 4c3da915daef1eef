//! The ports for what is stored: conversations, attachments and saved views.

use std::io::Read;
use std::ops::ControlFlow;

use super::channel::attachments::Attachment;
use super::channel::cursor::Cursor;
use crate::Result;
use crate::error::Error;
use crate::protocol::api::wire::Conditions;
use crate::protocol::message::marks::View;
use crate::protocol::{
    Body, Channel, ChannelName, Conversation, Entry, Handle, Line, Member, Message, MessageId,
    Routing,
};

/// A callback that is given each entry.
pub type Visit<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

/// Like [`Visit`], but the callback can stop. The entry at which it breaks counts as not taken.
pub type VisitUntil<'a> = &'a mut dyn FnMut(Entry) -> Result<ControlFlow<()>>;

/// Like [`VisitUntil`]. The flag is set for a message that a `wait` has already passed.
pub type VisitUnread<'a> = &'a mut dyn FnMut(Entry, bool) -> Result<ControlFlow<()>>;

/// Decides whether an unread message is news to the operator, given whether a `wait` has passed it.
/// Of the messages that no `wait` has passed, it must accept all that other members wrote.
pub type IsNews<'a> = &'a dyn Fn(&Message, bool) -> bool;

/// Whether an append may be a repeat.
#[derive(Clone, Copy, Debug)]
pub enum Attempt<'a> {
    /// The id is new, so the message cannot be there yet.
    First,
    /// The message is appended only if its id is not there. The search for it may stop at `after`.
    Repeat { after: Option<&'a MessageId> },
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
    /// Returns `None` if the change may be in any channel.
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

/// Keeps a watch going. Changes are no longer reported once it is dropped.
pub type Watch = Box<dyn Send>;

/// Where conversations live. This is all that a new store must implement.
pub trait Storage: Send + Sync {
    fn channels(&self) -> Result<Vec<ChannelName>>;

    /// Fails with [`Kind::NotFound`](crate::error::Kind::NotFound) if there is none.
    fn channel(&self, name: &ChannelName) -> Result<Channel>;

    /// Makes a channel whose only member is the operator. Fails if the name is taken.
    fn create(&self, name: &ChannelName, goal: &Line, routing: Routing) -> Result<()>;

    fn destroy(&self, name: &ChannelName) -> Result<()>;

    /// Lists the main conversation first, and then its threads.
    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>>;

    /// Lists the messages, oldest first. A thread that nobody has started is empty.
    fn messages(&self, conversation: &Conversation) -> Result<Vec<Message>>;

    /// Returns how far a member has read. The default cursor means that nothing is read.
    fn cursor(&self, channel: &ChannelName, member: &Member) -> Result<Cursor>;

    /// Waits until nobody else is writing to the channel. Reading must go on working meanwhile.
    fn begin(&self, channel: &ChannelName) -> Result<Box<dyn Transaction + '_>>;

    /// Hands the server, in order, the messages that no earlier call has handed over.
    ///
    /// A batch counts as handed over only once `accept` has returned `Ok`.
    fn intake(
        &self,
        conversation: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()>;
}

/// The sole right to write to one channel, until it is committed or dropped.
///
/// What is checked during a transaction stays true until it ends. Nothing is rolled back, so make
/// every check before the first write.
pub trait Transaction {
    fn has_member(&self, handle: &Handle) -> Result<bool>;

    fn message(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>>;

    /// Fails if [`Self::append`] would refuse the post because of its conditions, which are a key
    /// and `--if-latest`. The default is for a store that supports neither, and always fails.
    fn check(&self, _: &Conversation, _: &Message, _: Attempt<'_>, _: &Conditions) -> Result<()> {
        Err(Error::refused(
            "this store takes neither keys nor --if-latest",
        ))
    }

    /// Returns the id that the message has. Under a key, that may be an earlier try's id.
    fn append(
        &mut self,
        to: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
        conditions: &Conditions,
    ) -> Result<MessageId>;

    fn edit(&mut self, at: &Conversation, id: &MessageId, body: &Body) -> Result<()>;

    /// Deletes the message's thread too.
    fn delete(&mut self, at: &Conversation, id: &MessageId) -> Result<()>;

    /// Replaces the channel's goal, rules and members, and posts the notes that tell of it.
    fn save(&mut self, change: &ChannelChange) -> Result<()>;

    fn save_cursor(&mut self, member: &Member, cursor: &Cursor) -> Result<()>;

    /// Returns once every appended message is durable.
    fn commit(self: Box<Self>) -> Result<()>;
}

/// A channel as it is to be. Edit `channel`, and add notes that tell its members.
#[derive(Debug)]
pub struct ChannelChange {
    pub channel: Channel,
    pub notes: Vec<Body>,
    /// The old and new handles of members that have been renamed.
    pub renamed: Vec<(Handle, Handle)>,
}

impl From<Channel> for ChannelChange {
    fn from(channel: Channel) -> Self {
        Self {
            channel,
            notes: Vec::new(),
            renamed: Vec::new(),
        }
    }
}

/// Where attachments live.
pub trait Files: Send + Sync {
    /// Stores a file, and never overwrites one. With `may_reuse`, an earlier file with the same
    /// name and bytes serves again.
    fn attach(
        &self,
        channel: &ChannelName,
        name: &str,
        content: &mut dyn Read,
        may_reuse: bool,
    ) -> Result<Attachment>;

    fn content(&self, channel: &ChannelName, name: &str) -> Result<Box<dyn Read + Send>>;

    /// Removes an attachment whose message was refused.
    fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()>;

    /// Returns where an agent finds a channel's attachments, as prompts show it.
    fn folder(&self, channel: &ChannelName) -> String;
}

/// Where saved views live.
pub trait Views: Send + Sync {
    fn views(&self) -> Result<Vec<View>>;

    /// Puts `view` in the place of the one with this name, or removes that one.
    fn replace(&self, name: &Line, view: Option<&View>) -> Result<()>;
}
