//! Finds a message, or says why it is not there.

use serde::{Deserialize, Serialize};

use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::MessageRef;
use crate::protocol::{Author, ChannelName, Conversation, Entry, FileName, MessageId};
use crate::store::Store;
use crate::{Error, Result};

/// Finds a message. Given the main conversation, it looks in the threads too.
pub fn message(store: &dyn Store, conversation: &Conversation, id: &MessageId) -> Result<Entry> {
    let missing = || conversation.no_such_message(id);
    if conversation.file != FileName::Root {
        return store.message(conversation, id)?.ok_or_else(missing);
    }
    if let Some(entry) = store.message_at_hand(conversation, id)? {
        return Ok(entry);
    }
    // Threads first, or finding a reply would cost a reading of the whole main conversation.
    match reply(store, &conversation.channel, id) {
        Ok(Some(reply)) => Ok(reply),
        other => store
            .message(conversation, id)?
            .ok_or_else(|| other.err().unwrap_or_else(missing)),
    }
}

/// The author of a thread's parent, or `None` for the main conversation.
pub fn parent_author(store: &dyn Store, conversation: &Conversation) -> Result<Option<Author>> {
    let Conversation { channel, file } = conversation;
    let Some(parent) = file.parent() else {
        return Ok(None);
    };
    if let Some(author) = store.parent_author(channel, parent)? {
        return Ok(Some(author));
    }
    Err(
        match reply(store, channel, parent)?.and_then(|reply| reply.thread) {
            Some(outer) => Error::refused(format!("{parent} is a reply, and threads do not nest"))
                .hint(format!("use the thread that it is in: {outer}")),
            None => Conversation::root(channel).no_such_message(parent),
        },
    )
}

/// Newest thread first. One that cannot be read matters only if no other has the reply.
fn reply(store: &dyn Store, channel: &ChannelName, id: &MessageId) -> Result<Option<Entry>> {
    let mut failure = None;
    for thread in store
        .may_have_reply(channel, id)?
        .iter()
        .rev()
        .filter(|c| c.file != FileName::Root)
    {
        match store.message(thread, id) {
            Ok(None) => {}
            Err(error) => failure = Some(error),
            found => return found,
        }
    }
    failure.map_or(Ok(None), Err)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FindMessage(pub MessageRef);

impl Operation for FindMessage {
    type Reply = Entry;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        message(cx.store, &self.0.conversation(), &self.0.id)
    }
}
