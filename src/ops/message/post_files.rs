//! Posting a message with attachments. If it is refused, none of them stays.

use std::io::Read;

use serde::{Deserialize, Serialize};

use super::post::{self, Prepare};
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::context::Context;
use crate::ops::operation::{CallFailure, Caller, Operation};
use crate::protocol::api::wire::{Conditions, Post, Posted};
use crate::protocol::{Body, ChannelName, Conversation, MessageId};
use crate::store::{Attachment, safe_name};
use crate::{Error, Result};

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

#[derive(Serialize, Deserialize)]
pub struct NewFile {
    pub name: String,
    pub source: FileSource,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSource {
    /// The ticket that [`Stage`](super::files::Stage) returned.
    Staged(String),
    #[serde(skip)]
    Open(Box<dyn Read + Send>),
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

    fn discard(&self, cx: &Context<'_>, stored: &[Attachment]) {
        for attachment in stored {
            let discarded = cx
                .parts
                .files
                .discard(&self.conversation.channel, attachment);
            cx.home.or_report(discarded);
        }
    }

    /// Whether the message may be in the channel, even if the call has failed. Its attachments must
    /// then stay, or its links would be broken.
    fn may_have_landed(&self, posted: &Result<Posted>) -> bool {
        let Err(error) = posted else {
            return true;
        };
        match error.kind {
            Kind::Unsynced | Kind::Failed | Kind::TimedOut => true,
            // This home's server may have taken a local post, and died before it replied.
            Kind::NoServer => self.files.iter().any(NewFile::is_local),
            _ => false,
        }
    }

    fn forget_staged(&self, cx: &Context<'_>) {
        for file in &self.files {
            if let FileSource::Staged(ticket) = &file.source {
                cx.home.or_report(cx.home.forget_upload(ticket));
            }
        }
    }

    /// Stores the files, and returns the post that links them. Each file is added to `stored` at
    /// once, so that the caller can discard it if a later one fails.
    fn attach(&mut self, cx: &Context<'_>, stored: &mut Vec<Attachment>) -> Result<Post> {
        let at = &self.conversation;
        post::author(cx, at, self.join)?;
        let may_reuse = self.conditions.key.is_some();
        for NewFile { name, source } in &mut self.files {
            let content: &mut dyn Read = match source {
                FileSource::Staged(ticket) => &mut cx.home.staged_upload(ticket)?,
                FileSource::Open(content) => content,
            };
            stored.push(
                cx.parts
                    .files
                    .attach(&at.channel, name, content, may_reuse)?,
            );
        }
        let links: Vec<String> = stored.iter().map(Attachment::link).collect();
        let text = self.text.as_ref().map_or("", Body::as_str);
        Ok(self.post(format!("{text}\n\n{}", links.join("\n")).parse()?))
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
                keeps_files = self.may_have_landed(&posted);
                posted
            })
        };

        if !keeps_files {
            self.discard(cx, &stored);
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
        // All are read before any is sent, so that one which is too large leaves none behind.
        let contents: Vec<_> = self
            .files
            .iter_mut()
            .map(NewFile::read)
            .collect::<Result<_>>()?;
        for (file, content) in self.files.iter_mut().zip(contents) {
            if let Some(content) = content {
                file.source = FileSource::Staged(server.stage(content)?);
            }
        }
        Ok(())
    }

    fn recover(self, failure: CallFailure) -> Result<Posted> {
        Err(failure.of_post(self.id.as_ref()))
    }
}

impl NewFile {
    fn is_local(&self) -> bool {
        matches!(self.source, FileSource::Open(_))
    }

    /// `None` if it is staged already.
    fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let FileSource::Open(content) = &mut self.source else {
            return Ok(None);
        };
        let name = safe_name(&self.name);
        let mut bytes = Vec::new();
        let read = content
            .take(Attachment::MAX_BYTES + 1)
            .read_to_end(&mut bytes);
        read.map_err(|cause| Error::failed(format!("cannot read {name}: {cause}")))?;
        if bytes.len() as u64 > Attachment::MAX_BYTES {
            return Err(Attachment::too_large(&name));
        }
        Ok(Some(bytes))
    }
}
