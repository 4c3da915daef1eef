//! What is waiting for the operator.

use std::ops::ControlFlow;

use super::{needs, presence};
use crate::ops::context::Context;
use crate::ops::message::criteria::Pattern;
use crate::ops::operation::Operation;
use crate::protocol::inbox_item::InboxItem;
use crate::protocol::marks::{Address, Reaction};
use crate::protocol::{
    Channel, ChannelName, Conversation, Entry, FileName, Handle, Message, MessageId, Routing,
    mention,
};
use crate::store::Ledger;
use crate::{Error, Result};

fn is_met(reactions: &[Reaction], entry: &Entry) -> bool {
    let mut settling = reactions.iter().filter(|reaction| reaction.settles());
    settling.any(|reaction| reaction.address == Address::from(entry))
}

/// The item that a new message makes, if it calls the operator. What a note calls for has an item of
/// its own, for as long as it waits.
pub fn call(
    channel: &Channel,
    conversation: &Conversation,
    message: &Message,
) -> Option<InboxItem> {
    let entry = || Entry::new(conversation.clone(), message.clone(), 0);
    if message.author.is(&Handle::human()) || message.author.is_desk() {
        None
    } else if channel.routing == Routing::Direct {
        Some(InboxItem::reply(&entry()))
    } else {
        mention::names(&message.body, &Handle::human()).then(|| InboxItem::mention(&entry()))
    }
}

/// What a session has answered to `desk tell`, and the operator has not read.
fn replies(cx: &Context<'_>, channel: &Channel, reactions: &[Reaction]) -> Result<Vec<InboxItem>> {
    let mut items = Vec::new();
    cx.store.unread(&channel.name, channel.require_member(&Handle::human())?, &mut |entry| {
        items.extend(
            call(channel, &entry.conversation, &entry.message)
                .filter(|_| !is_met(reactions, &entry)),
        );
    })?;
    Ok(items)
}

/// Calls that the operator has not met with a reaction, a reply, or a later mention of the caller.
fn mentions(
    cx: &Context<'_>,
    channel: &ChannelName,
    reactions: &[Reaction],
) -> Result<Vec<InboxItem>> {
    let (human, mut open, mut replied) = (Handle::human(), Vec::new(), Vec::new());
    let mut later = Vec::new();
    // The pattern also matches the author line of the operator's own messages.
    let sieve = Pattern::literal("@human")?.sieve;
    for conversation @ Conversation { file, .. } in cx.store.conversations(channel)?.iter().rev() {
        let (mut has_spoken, mut answered) = (false, Vec::new());
        let mut look_at = |entry: Entry| {
            let message = &entry.message;
            if message.author.is(&human) {
                has_spoken = true;
                later.extend(
                    mention::find(&message.body)
                        .into_iter()
                        .map(|m| (m.handle, message.timestamp.clone())),
                );
                answered.extend(mention::find(&message.body).into_iter().map(|m| m.handle));
                return;
            }
            let is_answered = match file {
                FileName::Thread(_) => has_spoken,
                FileName::Root => {
                    replied.contains(&message.id)
                        || answered.iter().any(|handle| message.author.is(handle))
                }
            };
            // What a note calls for has a line of its own, for as long as it waits.
            if !is_answered
                && !message.author.is_desk()
                && mention::names(&message.body, &human)
                && !is_met(reactions, &entry)
            {
                open.push(entry);
            }
        };
        cx.home.or_report(cx.store.newest_first(
            vec![conversation.clone()],
            sieve.as_ref(),
            &|_| true,
            &mut |entry| {
                look_at(entry);
                Ok(ControlFlow::Continue(()))
            },
        ));
        replied.extend(file.parent().filter(|_| has_spoken).cloned());
    }
    // Between files, only the times tell the order.
    open.retain(|Entry { message, .. }| {
        !later.iter().any(|(handle, at)| message.author.is(handle) && *at > message.timestamp)
    });
    open.reverse();
    open.sort_by(|a, b| a.message.timestamp.cmp(&b.message.timestamp));
    Ok(open.iter().map(InboxItem::mention).collect())
}

fn unread(cx: &Context<'_>, channel: &Channel) -> Result<Option<InboxItem>> {
    let (name, human, mut count) = (&channel.name, Handle::human(), 0_u64);
    let mut cursor = cx.store.cursor(name, channel.require_member(&human)?)?;
    cx.store.read_after(name, None, &mut cursor, &mut |Entry { message, .. }, was_waited| {
        let was_shown = was_waited && mention::names(&message.body, &human);
        count += u64::from(!was_shown && !message.author.is(&human) && !message.author.is_desk());
        Ok(ControlFlow::Continue(()))
    })?;
    Ok((count > 0).then(|| InboxItem::unread(name, count)))
}

/// Lists the most pressing first.
pub struct ListInbox;

impl Operation for ListInbox {
    type Reply = Vec<InboxItem>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let (home, ledger, names) = (cx.home, Ledger::open_or_empty(cx.home), cx.store.channels()?);
        let presence = presence::of(cx, &home.sessions()?)?;
        let mut items = needs::lasting(home, cx.store, &ledger, &presence)?;
        let mut alerts = ledger.alert_items()?;
        alerts.retain(|alert| alert.channel.as_ref().is_none_or(|name| names.contains(name)));
        items.append(&mut alerts);
        let reactions = home.marks()?;
        for channel in names.iter().filter_map(|name| home.or_report(cx.store.channel(name))) {
            let mut calls =
                home.or_report(mentions(cx, &channel.name, &reactions)).unwrap_or_default();
            if channel.routing == Routing::Direct {
                let replies = home.or_report(replies(cx, &channel, &reactions)).unwrap_or_default();
                calls.retain(|call| replies.iter().all(|reply| reply.id != call.id));
                items.extend(replies);
            } else {
                items.extend(home.or_report(unread(cx, &channel)).flatten());
            }
            items.extend(calls);
        }
        items.sort_by_key(|item| item.kind);
        Ok(items)
    }
}

/// Takes failures and expired requests out of the inbox: those with these ids, or with none, all.
pub struct DismissItems(pub Vec<MessageId>);

impl Operation for DismissItems {
    type Reply = Vec<InboxItem>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let ledger = Ledger::open(cx.home)?;
        let mut items = ledger.alert_items()?;
        let is_item = |id: &&MessageId| items.iter().any(|item| item.id.as_ref() == Some(id));
        if let Some(id) = self.0.iter().find(|id| !is_item(id)) {
            return Err(Error::not_found(format!(
                "the inbox has no failure or expired request {id}"
            ))
            .hint("other items leave by the command that desk channels inbox shows"));
        }
        items.retain(|item| {
            self.0.is_empty() || item.id.as_ref().is_some_and(|id| self.0.contains(id))
        });
        ledger.transaction(|| {
            items.iter().flat_map(|item| &item.id).try_for_each(|id| ledger.dismiss(id).map(drop))
        })?;
        Ok(items)
    }
}
