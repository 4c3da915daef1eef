//! What may go with a post: joining the channel, and attachments.

use std::io::Read;

use super::lookup;
use crate::Result;
use crate::error::Kind;
use crate::ops::channel::members;
use crate::ops::identity;
use crate::protocol::wire::{Conditions, Identity, Post, Posted, Prepare};
use crate::protocol::{Body, Conversation, MessageId};
use crate::store::{Attachment, Disk, Store};

pub struct Upload {
    pub name: String,
    pub content: Box<dyn Read>,
}

pub struct Draft {
    pub conversation: Conversation,
    pub identity: Identity,
    /// May be absent if there are uploads.
    pub text: Option<Body>,
    pub uploads: Vec<Upload>,
    pub join: bool,
    pub conditions: Conditions,
}

/// Whatever would refuse a post must do so before anything is written. Returns the last id.
pub fn prepare(
    store: &dyn Store,
    disk: &Disk,
    Prepare { conversation, identity, join }: &Prepare,
) -> Result<Option<MessageId>> {
    lookup::parent_author(store, conversation)?;
    match join {
        true => members::join(disk, &conversation.channel, identity)?,
        false => _ = identity::resolve(&store.channel(&conversation.channel)?, identity)?,
    }
    store.last_id(conversation)
}

impl Draft {
    /// With `links` to its uploads.
    pub fn to_post(&self, links: &[String]) -> Result<Post> {
        let body = match &self.text {
            Some(text) if links.is_empty() => text.clone(),
            text => format!("{}\n\n{}", text.as_ref().map_or("", Body::as_str), links.join("\n"))
                .parse()?,
        };
        let Conversation { channel, file } = &self.conversation;
        let (thread, identity) = (file.parent().cloned(), self.identity.clone());
        Ok(Post {
            thread,
            identity,
            conditions: self.conditions.clone(),
            ..Post::new(channel.clone(), body)
        })
    }

    fn finish(&mut self, disk: &Disk, stored: &mut Vec<Attachment>) -> Result<Post> {
        let channel = &self.conversation.channel;
        if self.join || !self.uploads.is_empty() {
            lookup::parent_author(disk, &self.conversation)?;
            if !self.join {
                identity::resolve(&disk.channel(channel)?, &self.identity)?;
            }
        }
        for Upload { name, content } in &mut self.uploads {
            stored.push(disk.attach(channel, name, content, self.conditions.key.is_some())?);
        }
        let post = self.to_post(&stored.iter().map(Attachment::link).collect::<Vec<_>>())?;
        if self.join {
            members::join(disk, channel, &self.identity)?;
        }
        Ok(post)
    }
}

/// Prepares the post and hands it to `send`. If it is known not to have landed, no upload stays.
pub fn submit(
    disk: &Disk,
    mut draft: Draft,
    send: impl FnOnce(Post) -> Result<Posted>,
) -> Result<Posted> {
    let mut stored = Vec::new();
    let post = draft.finish(disk, &mut stored);
    let is_prepared = post.is_ok();
    post.and_then(send).inspect_err(|error| {
        for attachment in stored.iter().filter(|_| !is_prepared || error.kind == Kind::Conflict) {
            disk.home().or_report(disk.discard(&draft.conversation.channel, attachment));
        }
    })
}
