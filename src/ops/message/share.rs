//! Quoting a message in another channel.

use serde::{Deserialize, Serialize};

use super::lookup;
use super::post::Prepare;
use crate::Result;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::wire::{Post, Posted, Target};
use crate::protocol::{Body, ChannelName, Conversation, Entry, MessageId, mention, text};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Share {
    pub from: Target,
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
        let body =
            quote(&cx.parts.files.folder(&self.from.channel), &entry, self.comment.as_ref())?;
        cx.server.post(cx, Post { id: self.id, after: self.after, ..Post::new(self.to, body) })
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        self.after =
            server.call(Prepare { conversation: Conversation::root(&self.to), join: false })?.after;
        self.id = Some(ids::message_id()?);
        Ok(())
    }

    fn recover(self, failure: CallFailure) -> Result<Posted> {
        Err(failure.of_post(self.id.as_ref()))
    }
}

/// This leaves room in the body for the quoting signs, and for a comment.
const MAX_QUOTED_BYTES: usize = 12 * 1024;

/// A body that quotes `entry` under `comment`. Only the comment's mentions count. `files` is the
/// folder of the quoted message's attachments.
fn quote(files: &str, entry: &Entry, comment: Option<&Body>) -> Result<Body> {
    let Entry { conversation, message, .. } = entry;
    let mut quoted = text::inert(&message.body)
        .replace(crate::protocol::block::END_MARKER, "&lt;!-- END_TURN -->");
    if !files.contains([' ', '(', ')']) {
        quoted = quoted.replace("](_files/", &format!("]({files}/"));
    }
    for mention::Mention { range, .. } in mention::find(&quoted).into_iter().rev() {
        quoted.replace_range(range.clone(), &format!("`{}`", &quoted[range]));
    }
    let mut quoted = format!("> {}", quoted.replace('\n', "\n> "));
    if quoted.len() > MAX_QUOTED_BYTES {
        quoted.truncate(quoted.floor_char_boundary(MAX_QUOTED_BYTES));
        quoted += "…";
    }
    let (author, comment) = (message.author.as_word(), comment.map_or("", Body::as_str));
    let shared = format!("Shared from {conversation}: {} by `@{author}`\n\n{quoted}", message.id);
    let body = format!("{comment}\n\n{shared}");
    match mention::find(&body).iter().all(|found| found.range.start < comment.len()) {
        true => body.parse(),
        // A backtick in the quote has paired with one of ours, and left a mention outside code.
        false => format!("{comment}\n\n{}", shared.replace('@', "＠")).parse(),
    }
}
