//! What is waiting for the operator.
//!
//! A message *calls* the operator if it mentions `@human`, or answers `desk tell`. A call stays in
//! the inbox until the operator has dealt with it. `needs.rs` has the items that come from a state
//! and not from a message.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{needs, presence};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::ChannelName;
use crate::protocol::inbox::InboxItem;
use crate::protocol::message::marks::{Address, Reaction};
use crate::protocol::message::mention;
use crate::protocol::{Channel, Conversation, Entry, Handle, Message, MessageId, Routing};
use crate::store::{Attention, Reactions};
use crate::{Error, Result};

fn is_settled_by_reaction(reactions: &Reactions<'_>, entry: &Entry) -> Result<bool> {
    let given = reactions.of(&Address::from(entry))?;
    Ok(given.iter().any(Reaction::settles))
}

/// The item that a new message makes, if it calls the operator. A note of desk's makes none, since
/// what it is about has an item of its own.
pub fn call(
    channel: &Channel,
    conversation: &Conversation,
    message: &Message,
) -> Option<InboxItem> {
    if !message.author.is_news() {
        return None;
    }
    let is_reply = channel.routing == Routing::Direct;
    if !is_reply && !message.calls_operator() {
        return None;
    }
    let entry = Entry::new(conversation.clone(), message.clone(), 0);
    if is_reply {
        Some(InboxItem::reply(&entry))
    } else {
        Some(InboxItem::mention(&entry))
    }
}

/// What a session has answered to `desk tell`, and the operator has not read.
fn unread_replies(
    cx: &Context<'_>,
    channel: &Channel,
    reactions: &Reactions<'_>,
) -> Result<Vec<InboxItem>> {
    let operator = channel.require_member(&Handle::human())?;
    let mut unread = Vec::new();
    cx.store
        .unread(&channel.name, operator, &mut |entry| unread.push(entry))?;

    let mut items = Vec::new();
    for entry in &unread {
        if is_settled_by_reaction(reactions, entry) != Ok(true) {
            items.extend(call(channel, &entry.conversation, &entry.message));
        }
    }
    Ok(items)
}

/// The calls that the operator has not met with a reaction, a reply, or a later mention of the
/// caller.
///
/// `entries` has one conversation after another, with the root last, and each from newest to
/// oldest. So whatever answers a call is seen before that call.
fn open_mentions(entries: &[Entry], reactions: &Reactions<'_>) -> Result<Vec<InboxItem>> {
    let mut open = Vec::new();
    let mut threads_with_reply = HashSet::new();
    // When the operator has last mentioned each handle, in any conversation.
    let mut last_mentions: HashMap<String, Option<Timestamp>> = HashMap::new();

    for conversation in entries.chunk_by(|a, b| a.conversation == b.conversation) {
        let mut has_operator_posted = false;
        let mut mentioned = HashSet::new();
        for entry in conversation {
            let message = &entry.message;
            if message.author.is(&Handle::human()) {
                has_operator_posted = true;
                threads_with_reply.extend(&entry.thread);
                for found in mention::find(&message.body) {
                    let handle = found.handle.lowercase().to_string();
                    let last = last_mentions.entry(handle.clone()).or_default();
                    *last = message.at.max(*last);
                    mentioned.insert(handle);
                }
                continue;
            }

            let is_answered = match entry.thread {
                Some(_) => has_operator_posted,
                None => {
                    threads_with_reply.contains(&message.id) || mentioned.contains(&caller(entry))
                }
            };
            if !is_answered
                && message.calls_operator()
                && !is_settled_by_reaction(reactions, entry)?
            {
                open.push(entry);
            }
        }
    }

    // A mention in another file answers a call too, but there only the times tell which came first.
    open.retain(|entry| {
        last_mentions
            .get(&caller(entry))
            .is_none_or(|at| *at <= entry.message.at)
    });
    open.reverse();
    open.sort_by_key(|entry| entry.message.at);
    Ok(open.into_iter().map(InboxItem::mention).collect())
}

/// The handle of a message's author, in lower case.
fn caller(entry: &Entry) -> String {
    entry.message.author.as_str().to_ascii_lowercase()
}

/// `was_waited` says that the operator's `wait` has passed the message. A wait shows only the
/// messages that call the operator, so any other that it has passed is still unread.
fn counts_as_unread(message: &Message, was_waited: bool) -> bool {
    message.author.is_news() && !(was_waited && message.calls_operator())
}

fn of_channel(
    cx: &Context<'_>,
    name: &ChannelName,
    attention: Attention,
    reactions: &Reactions<'_>,
) -> Result<Vec<InboxItem>> {
    let mut items = open_mentions(&attention.calls, reactions)?;
    if attention.routing == Routing::Direct {
        let replies = unread_replies(cx, &cx.store.channel(name)?, reactions)?;
        items.retain(|call| replies.iter().all(|reply| reply.id != call.id));
        items.extend(replies);
    } else if attention.unread > 0 {
        items.push(InboxItem::unread(name, attention.unread));
    }
    Ok(items)
}

/// Lists the most pressing first.
pub struct ListInbox;

impl Operation for ListInbox {
    type Reply = Vec<InboxItem>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let home = cx.home;
        let ledger = cx.ledger_or_empty();
        let names = cx.store.channels()?;
        let presence = presence::of(cx, &home.sessions()?)?;
        let mut items = needs::lasting(home, cx.store, &ledger, &presence)?;
        let mut alerts = ledger.alert_items()?;
        // An alert outlives its channel in the ledger.
        alerts.retain(|alert| {
            alert
                .channel
                .as_ref()
                .is_none_or(|name| names.contains(name))
        });
        // Removing a session may interrupt it and so raise an alert, which nobody needs to see.
        alerts.retain(|alert| {
            alert
                .session_id
                .as_ref()
                .is_none_or(|name| home.session(name) != Ok(None))
        });
        items.append(&mut alerts);
        let reactions = Reactions::new(home);
        for (name, attention) in names
            .iter()
            .zip(cx.store.attention(&names, &counts_as_unread))
        {
            let own = attention.and_then(|attention| of_channel(cx, name, attention, &reactions));
            items.extend(home.or_report(own).unwrap_or_default());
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
        let ledger = cx.ledger()?;
        let mut items = ledger.alert_items()?;
        for id in &self.0 {
            if !items.iter().any(|item| item.id.as_ref() == Some(id)) {
                let problem = format!("the inbox has no failure or expired request {id}");
                return Err(Error::not_found(problem)
                    .hint("other items leave by the command that desk channels inbox shows"));
            }
        }
        if !self.0.is_empty() {
            items.retain(|item| item.id.as_ref().is_some_and(|id| self.0.contains(id)));
        }
        ledger.transaction(|| {
            for id in items.iter().filter_map(|item| item.id.as_ref()) {
                ledger.dismiss(id)?;
            }
            Ok(())
        })?;
        Ok(items)
    }
}
