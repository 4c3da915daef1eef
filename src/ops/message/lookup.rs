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
    if let Some(entry) = store.find_message_quickly(conversation, id)? {
        return Ok(entry);
    }

    // The threads come first, or finding a reply would mean reading the whole main conversation.
    let thread_failure = match find_reply(store, &conversation.channel, id) {
        Ok(Some(reply)) => return Ok(reply),
        Ok(None) => None,
        Err(error) => Some(error),
    };
    match store.message(conversation, id)? {
        Some(entry) => Ok(entry),
        None => Err(thread_failure.unwrap_or_else(missing)),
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
    if let Some(reply) = find_reply(store, channel, parent)?
        && let Some(outer) = reply.thread
    {
        let error = Error::refused(format!("{parent} is a reply, and threads do not nest"));
        return Err(error.hint(format!("use the thread that it is in: {outer}")));
    }
    Err(Conversation::root(channel).no_such_message(parent))
}

/// Looks in the newest thread first. One that cannot be read matters only if no other has the
/// reply.
fn find_reply(store: &dyn Store, channel: &ChannelName, id: &MessageId) -> Result<Option<Entry>> {
    let mut failure = None;
    for thread in store.reply_candidates(channel, id)?.iter().rev() {
        if thread.file == FileName::Root {
            continue;
        }
        match store.message(thread, id) {
            Ok(Some(reply)) => return Ok(Some(reply)),
            Ok(None) => {}
            Err(error) => failure = Some(error),
        }
    }
    match failure {
        Some(error) => Err(error),
        None => Ok(None),
    }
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
