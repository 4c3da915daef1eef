//! Posting, editing and deleting.

use super::identity;
use crate::error::Kind;
use crate::protocol::wire::{Delete, Edit, Post, Posted, Target};
use crate::protocol::{Author, Channel, Conversation, Entry, Member, Message};
use crate::routing::{self, Position, Router};
use crate::store::{Attempt, Store, mint};
use crate::{Error, Result};

/// The author of a thread's parent, `None` for the main conversation, or why there is no such
/// thread.
pub fn require_parent(store: &dyn Store, conversation: &Conversation) -> Result<Option<Author>> {
    let Conversation { channel, file } = conversation;
    let Some(parent) = file.parent() else { return Ok(None) };
    if let Some(author) = store.parent_author(channel, parent)? {
        return Ok(Some(author));
    }
    for thread in store.conversations(channel)?.iter().rev() {
        if let (Some(outer), Ok(Some(_))) = (thread.file.parent(), store.message(thread, parent)) {
            return Err(Error::refused(format!("{parent} is a reply, and threads do not nest"))
                .hint(format!("use the thread that it is in: {outer}")));
        }
    }
    Err(Conversation::root(channel).no_such_message(parent))
}

pub fn post(store: &dyn Store, router: &dyn Router, post: &Post) -> Result<Posted> {
    let conversation = post.conversation();
    let channel = store.channel(&post.channel)?;
    let author = identity::resolve(&channel, &post.identity)?;
    let parent_author = require_parent(store, &conversation)?;
    let message = mint::message(post.id.clone(), &author.handle, &post.body)?;
    let attempt = match post.id {
        Some(_) => Attempt::Repeat { after: post.after.as_ref() },
        None => Attempt::First,
    };
    store.append(&conversation, &message, attempt)?;

    let position = Position::new(&conversation.file, parent_author.as_ref());
    let recipients = router.route(&channel, position, &message);
    let woken = recipients.iter().filter(|member| member.wakes().is_some());
    Ok(Posted {
        wakes: woken.map(|member| member.handle.clone()).collect(),
        warnings: warnings(&channel, &message, &recipients),
        id: message.id,
        file: conversation.file,
    })
}

fn warnings(channel: &Channel, message: &Message, recipients: &[&Member]) -> Vec<String> {
    let name = &channel.name;
    let near_misses = routing::near_misses(channel, &message.body).into_iter();
    let mut warnings: Vec<String> = near_misses
        .map(|(typed, member)| {
            format!("@{typed} is not a member of #{name}; did you mean @{member}?")
        })
        .collect();
    if !recipients.iter().any(|member| member.wakes().is_some() || !member.is_agent()) {
        let why = |member: &&Member| {
            format!(
                "@{} {}",
                member.handle,
                if member.muted { "is muted" } else { "has no session" }
            )
        };
        let reasons: Vec<String> = recipients.iter().take(5).map(why).collect();
        warnings.push(match reasons.is_empty() {
            true => format!("this message reaches nobody: it addresses no other member of #{name}"),
            false => format!("this message wakes nobody: {}", reasons.join(", ")),
        });
    }
    warnings
}

/// Finds the message, in a thread too, and checks that the caller may change it.
pub fn changeable(store: &dyn Store, target: &Target) -> Result<Entry> {
    let Target { channel, thread, id, identity } = target;
    let roster = store.channel(channel)?;
    let actor = &identity::resolve(&roster, identity)?.handle;
    let conversation = Conversation::new(channel, thread.clone());
    let entry = match thread {
        Some(_) => store.message(&conversation, id)?,
        None => super::reading::find(store, channel, id)?,
    };
    let entry = entry.ok_or_else(|| conversation.no_such_message(id))?;
    let author = &entry.message.author;
    if !actor.is_human() && !author.is(actor) {
        let message =
            format!("@{actor} cannot change {id}: only its author, @{author}, or @human can");
        return Err(Error::new(Kind::Forbidden, message));
    }
    Ok(entry)
}

pub fn edit(store: &dyn Store, Edit { target, body }: &Edit) -> Result<Entry> {
    let mut entry = changeable(store, target)?;
    store.edit(&entry.conversation, &target.id, body)?;
    entry.message.body = body.to_string();
    Ok(entry)
}

pub fn delete(store: &dyn Store, Delete { target, with_thread }: &Delete) -> Result<Entry> {
    let entry = changeable(store, target)?;
    if entry.replies > 0 && !with_thread {
        return Err(Error::refused(format!("{} has a thread, which would go with it", target.id))
            .hint("to delete both, add --yes"));
    }
    store.delete(&entry.conversation, &target.id)?;
    Ok(entry)
}
