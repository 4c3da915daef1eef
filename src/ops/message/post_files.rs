//! Posting a message with attachments. If it is refused, none of them stays.

use serde::{Deserialize, Serialize};

use super::new_files::{self, FileSource, NewFile};
use super::post::{self, Prepare};
use crate::Result;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::api::wire::{Conditions, Post, Posted};
use crate::protocol::{Body, ChannelName, Conversation, MessageId};
use crate::store::Attachment;

#[derive(Serialize, Deserialize)]
pub struct PostFiles {
    #[serde(flatten)]
    pub conversation: Conversation,
    /// The links to the files follow it.
    pub text: Option<Body>,
    pub files: Vec<NewFile>,
    pub join: bool,
    #[serde(default)]
    pub interrupt: bool,
    #[serde(flatten)]
    pub conditions: Conditions,
    /// See [`Post::id`] and [`Post::after`].
    pub id: Option<MessageId>,
    pub after: Option<MessageId>,
}

impl PostFiles {
    fn post(&self, body: Body) -> Post {
        Post {
            thread: self.conversation.file.parent().cloned(),
            join: self.join,
            interrupt: self.interrupt,
            id: self.id.clone(),
            after: self.after.clone(),
            conditions: self.conditions.clone(),
            ..Post::new(self.conversation.channel.clone(), body)
        }
    }

    /// The post that a try of this request has made already, if its reply was lost.
    fn landed_post(&self, cx: &Context<'_>) -> Option<Post> {
        let at = &self.conversation;
        let id = self.id.as_ref()?;
        if !cx.store.has_after(at, id, self.after.as_ref()).ok()? {
            return None;
        }
        let entry = cx.store.message(at, id).ok()??;
        Some(self.post(entry.message.body.parse().ok()?))
    }

    fn forget_staged(&self, cx: &Context<'_>) {
        for file in &self.files {
            if let FileSource::Staged(ticket) = &file.source {
                cx.home.or_report(cx.home.forget_upload(ticket));
            }
        }
    }

    /// Stores the files, and returns the post that links them.
    fn attach(&mut self, cx: &Context<'_>, stored: &mut Vec<Attachment>) -> Result<Post> {
        let at = &self.conversation;
        post::author(cx, at, self.join)?;
        let may_reuse = self.conditions.key.is_some();
        new_files::store(cx, &at.channel, &mut self.files, may_reuse, stored)?;
        Ok(self.post(new_files::linked_from(self.text.as_ref(), stored)?))
    }
}

impl Operation for PostFiles {
    type Reply = Posted;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.conversation.channel]
    }

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(self.interrupt.then_some(post::INTERRUPTING))
    }

    fn run(mut self, cx: &Context<'_>) -> Result<Posted> {
        let mut stored = Vec::new();
        let attached = self.attach(cx, &mut stored);
        let mut keeps_files = false;
        // If an earlier try has landed, posting it again only fetches its reply. That message links
        // the earlier try's files, so any that this try has stored are discarded.
        let posted = if let Some(earlier) = self.landed_post(cx) {
            cx.server.post(cx, earlier)
        } else {
            attached.and_then(|post| {
                let posted = cx.server.post(cx, post);
                keeps_files = posted
                    .as_ref()
                    .err()
                    .is_none_or(|error| new_files::may_be_linked(error, &self.files));
                posted
            })
        };

        if !keeps_files {
            new_files::discard(cx, &self.conversation.channel, &stored);
        }
        // Under a key, the message may have another try's id, so a repeat needs the files again.
        let may_need_staged = keeps_files && self.conditions.key.is_some();
        if !may_need_staged {
            self.forget_staged(cx);
        }
        posted
    }

    fn make_repeatable(&mut self, server: &impl Caller) -> Result<()> {
        let prepared = server.call(Prepare {
            conversation: self.conversation.clone(),
            join: self.join,
        })?;
        self.after = prepared.after;
        self.id = Some(ids::message_id()?);
        new_files::stage(&mut self.files, server)
    }

    fn recover(self, failure: CallFailure) -> Result<Posted> {
        Err(failure.of_post(self.id.as_ref()))
    }
}
