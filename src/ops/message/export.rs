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

        let root = Conversation::root(channel);
        if let Some(id) = &self.thread {
            if let Some(parent) = cx.store.message(&root, id)? {
                sink.show(&parent)?;
            }
            return show_replies(cx, &thread, sink);
        }

        let mut threads: BTreeSet<_> = cx.store.conversations(channel)?.into_iter().collect();
        threads.remove(&root);
        let mut show_with_replies = |entry: Entry| {
            sink.show(&entry)?;
            let thread = Conversation::new(channel, FileName::Thread(entry.message.id));
            if threads.remove(&thread) {
                show_replies(cx, &thread, sink)?;
            }
            Ok(())
        };
        cx.store.read(
            &root,
            &Filter::default(),
            &mut Cursor::default(),
            &mut show_with_replies,
        )?;

        for orphan in &threads {
            show_replies(cx, orphan, sink)?;
        }
        Ok(())
    }
}

fn show_replies(cx: &Context<'_>, thread: &Conversation, sink: &mut dyn Sink) -> Result<()> {
    let mut show = |reply: Entry| sink.show(&reply);
    cx.store.read(
        thread,
        &Filter::default(),
        &mut Cursor::default(),
        &mut show,
    )
}
