//! Posting, editing and deleting.

use super::lookup;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::identity;
use crate::protocol::wire::{Conditions, Delete, Edit, Post, Posted, Target};
use crate::protocol::{Channel, Conversation, Entry, Member, Message, mention};
use crate::routing::{self, Position, Router};
use crate::store::{Attempt, Store};
use crate::{Error, Result};

pub fn post(store: &dyn Store, router: &dyn Router, post: &Post) -> Result<Posted> {
    let conversation = post.conversation();
    let channel = store.channel(&post.channel)?;
    let author = identity::resolve(&channel, &post.identity)?;
    let parent_author = lookup::parent_author(store, &conversation)?;
    let message = ids::message(post.id.clone(), &author.handle, &post.body)?;
    let attempt = match post.id {
        Some(_) => Attempt::Repeat { after: post.after.as_ref() },
        None => Attempt::First,
    };
    if post.conditions.key.as_ref().is_some_and(|key| key.is_empty()) {
        return Err(Error::usage("the key is empty").hint("is the variable that holds it set?"));
    }
    let id = match post.conditions == Conditions::default() {
        true => store.append(&conversation, &message, attempt).map(|()| message.id.clone())?,
        false => store.append_if(&conversation, &message, attempt, &post.conditions)?,
    };

    let position = Position::new(&conversation.file, parent_author.as_ref());
    let recipients = router.route(&channel, position, &message);
    let woken = recipients.iter().filter(|member| member.is_wakeable());
    Ok(Posted {
        wakes: woken.map(|member| member.handle.clone()).collect(),
        warnings: warnings(&channel, &message, &recipients),
        id,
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
    let calls_operator = || mention::find(&message.body).iter().any(|m| m.handle.is_human());
    if !recipients.iter().any(|m| m.is_wakeable() || !m.is_agent()) && !calls_operator() {
        let why = |member: &&Member| {
            format!(
                "@{} {}",
                member.handle,
                if member.muted { "is muted" } else { "has no session" }
            )
        };
        let reasons: Vec<String> = recipients.iter().take(5).map(why).collect();
        warnings.push(match reasons.is_empty() {
            true if channel.members.iter().any(|m| m.muted)
                && channel.members.iter().all(|m| !m.is_wakeable()) =>
            {
                format!("this message wakes nobody: every session in #{name} is muted")
            }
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
    let entry = lookup::message(store, &Conversation::new(channel, thread.clone()), id)?;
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
