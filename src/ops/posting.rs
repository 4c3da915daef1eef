//! What may go with a post: joining the channel, and attachments.

use std::io::Read;

use super::{identity, lookup, members};
use crate::Result;
use crate::error::Kind;
use crate::protocol::wire::{Conditions, Identity, Post, Posted};
use crate::protocol::{Body, Conversation};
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

impl Draft {
    /// Whether it writes more than the message.
    pub fn needs_files(&self) -> bool {
        self.join || !self.uploads.is_empty()
    }

    fn finish(&mut self, disk: &Disk, stored: &mut Vec<Attachment>) -> Result<Post> {
        let Conversation { channel, file } = &self.conversation;
        // Whatever would refuse the post must do so before anything is written.
        if self.needs_files() {
            lookup::parent_author(disk, &self.conversation)?;
            if !self.join {
                identity::resolve(&disk.channel(channel)?, &self.identity)?;
            }
        }
        for Upload { name, content } in &mut self.uploads {
            stored.push(disk.attach(channel, name, content, self.conditions.key.is_some())?);
        }
        let body = match self.text.take() {
            Some(text) if stored.is_empty() => text,
            text => {
                let links: Vec<String> = stored.iter().map(Attachment::link).collect();
                format!("{}\n\n{}", text.as_ref().map_or("", Body::as_str), links.join("\n"))
                    .parse()?
            }
        };
        if self.join {
            members::join(disk, channel, &self.identity)?;
        }
        let (thread, identity) = (file.parent().cloned(), self.identity.clone());
        Ok(Post {
            thread,
            identity,
            conditions: self.conditions.clone(),
            ..Post::new(channel.clone(), body)
        })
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
