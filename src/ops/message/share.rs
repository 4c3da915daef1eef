//! Quoting a message in another channel.

use serde::{Deserialize, Serialize};

use super::lookup;
use super::post::Prepare;
use crate::Result;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::api::wire::{MessageRef, Post, Posted};
use crate::protocol::message::mention;
use crate::protocol::{Body, ChannelName, Conversation, Entry, MessageId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub from: MessageRef,
    pub to: ChannelName,
    pub comment: Option<Body>,
    /// See [`Post::id`] and [`Post::after`].
    pub id: Option<MessageId>,
    pub after: Option<MessageId>,
}

impl Operation for Share {
    type Reply = Posted;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.from.channel, &self.to]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let entry = lookup::message(cx.store, &self.from.conversation(), &self.from.id)?;
        let body = quote(
            &cx.parts.files.folder(&self.from.channel),
            &entry,
            self.comment.as_ref(),
        )?;
        cx.server.post(
            cx,
            Post {
                id: self.id,
                after: self.after,
                ..Post::new(self.to, body)
            },
        )
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        let prepared = server.call(Prepare {
            conversation: Conversation::root(&self.to),
            join: false,
        })?;
        self.after = prepared.after;
        self.id = Some(ids::message_id()?);
        Ok(())
    }

    fn recover(self, failure: CallFailure) -> Result<Posted> {
        Err(failure.of_post(self.id.as_ref()))
    }
}

/// A body that quotes `entry` under `comment`. Only the comment's mentions count. `files` is the
/// folder of the quoted message's attachments.
fn quote(files: &str, entry: &Entry, comment: Option<&Body>) -> Result<Body> {
    let Entry {
        conversation,
        message,
        ..
    } = entry;
    // Links to attachments are made to work from the other channel, if a link can hold that path.
    let text = if files.contains([' ', '(', ')']) {
        message.body.clone()
    } else {
        message.body.replace("](_files/", &format!("]({files}/"))
    };
    let quoted = mention::quote(&text);
    let author = message.author.as_word();
    let comment = comment.map_or("", Body::as_str);
    let shared = format!(
        "Shared from {conversation}: {} by `@{author}`\n\n{quoted}",
        message.id
    );
    let body = format!("{comment}\n\n{shared}");

    let mentions = mention::find(&body);
    if mentions
        .iter()
        .all(|mention| mention.range.start < comment.len())
    {
        return body.parse();
    }
    // A mention in the quotation would still count.
    format!("{comment}\n\n{}", mention::defuse(&shared)).parse()
}
