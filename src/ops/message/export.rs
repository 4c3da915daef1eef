//! A whole channel, as one run of messages.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::lookup;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Stream;
use crate::ops::sink::Sink;
use crate::protocol::MessageId;
use crate::protocol::api::queries::Preface;
use crate::protocol::{ChannelName, Conversation, Entry, FileName};
use crate::store::{Cursor, Filter};

/// Shows every message, each followed by its replies, and then any replies whose parent is gone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Export {
    pub channel: ChannelName,
    /// Only this message and its replies.
    #[serde(default)]
    pub thread: Option<MessageId>,
}

impl Stream for Export {
    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>, sink: &mut dyn Sink) -> Result<()> {
        let channel = &self.channel;
        let thread = Conversation::new(channel, self.thread.clone());
        lookup::parent_author(cx.store, &thread)?;
        sink.preface(Preface::heading(cx.store.channel(channel)?))?;
        let all = |at: &Conversation, visit: &mut dyn FnMut(Entry) -> Result<()>| {
            cx.store
                .read(at, &Filter::default(), &mut Cursor::default(), visit)
        };
        let root = Conversation::root(channel);
        if let Some(parent) = &self.thread {
            cx.store
                .message(&root, parent)?
                .iter()
                .try_for_each(|parent| sink.show(parent))?;
            return all(&thread, &mut |reply| sink.show(&reply));
        }
        let mut threads: BTreeSet<_> = cx.store.conversations(channel)?.into_iter().collect();
        threads.remove(&root);
        all(&root, &mut |entry| {
            sink.show(&entry)?;
            let thread = threads.take(&Conversation::new(
                channel,
                FileName::Thread(entry.message.id),
            ));
            thread.map_or(Ok(()), |thread| {
                all(&thread, &mut |reply| sink.show(&reply))
            })
        })?;
        threads
            .iter()
            .try_for_each(|thread| all(thread, &mut |reply| sink.show(&reply)))
    }
}
