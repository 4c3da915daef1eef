//! What is waiting for the operator.

use std::collections::{HashMap, HashSet};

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

fn is_met(reactions: &Reactions<'_>, entry: &Entry) -> Result<bool> {
    Ok(reactions
        .of(&Address::from(entry))?
        .iter()
        .any(Reaction::settles))
}

/// The item that a new message makes, if it calls the operator. What a note calls for has an item of
/// its own, for as long as it waits.
pub fn call(
    channel: &Channel,
    conversation: &Conversation,
    message: &Message,
) -> Option<InboxItem> {
    let entry = || Entry::new(conversation.clone(), message.clone(), 0);
    if !message.author.is_news() {
        None
    } else if channel.routing == Routing::Direct {
        Some(InboxItem::reply(&entry()))
    } else {
        message
            .calls_operator()
            .then(|| InboxItem::mention(&entry()))
    }
}

/// What a session has answered to `desk tell`, and the operator has not read.
fn replies(
    cx: &Context<'_>,
    channel: &Channel,
    reactions: &Reactions<'_>,
) -> Result<Vec<InboxItem>> {
    let mut unread = Vec::new();
    cx.store.unread(
        &channel.name,
        channel.require_member(&Handle::human())?,
        &mut |it| unread.push(it),
    )?;
    unread.retain(|entry| is_met(reactions, entry) != Ok(true));
    Ok(unread
        .iter()
        .filter_map(|entry| call(channel, &entry.conversation, &entry.message))
        .collect())
}

/// Calls that the operator has not met with a reaction, a reply, or a later mention of the caller.
fn mentions(entries: &[Entry], reactions: &Reactions<'_>) -> Result<Vec<InboxItem>> {
    let mut open = Vec::new();
    let mut replied = HashSet::new();
    let mut last_mentions = HashMap::new();
    let caller = |entry: &Entry| entry.message.author.as_str().to_ascii_lowercase();
    for run in entries.chunk_by(|a, b| a.conversation == b.conversation) {
        let mut has_spoken = false;
        let mut mentioned = HashSet::new();
        for entry @ Entry {
            message, thread, ..
        } in run
        {
            let is_answered = match thread {
                Some(_) => has_spoken,
                None => replied.contains(&message.id) || mentioned.contains(&caller(entry)),
            };
            if message.author.is(&Handle::human()) {
                has_spoken = true;
                for handle in mention::find(&message.body)
                    .iter()
                    .map(|it| it.handle.lowercase().to_string())
                {
                    let last = last_mentions.entry(handle.clone()).or_default();
                    *last = message.at.max(*last);
                    mentioned.insert(handle);
                }
            } else if !is_answered && message.calls_operator() && !is_met(reactions, entry)? {
                open.push(entry);
            }
        }
        replied.extend(run[0].thread.clone().filter(|_| has_spoken));
    }
    // Between files, only the times tell the order.
    open.retain(|entry| {
        last_mentions
            .get(&caller(entry))
            .is_none_or(|at| *at <= entry.message.at)
    });
    open.reverse();
    open.sort_by_key(|entry| entry.message.at);
    Ok(open.into_iter().map(InboxItem::mention).collect())
}

/// Whether an unread message counts. A wait has shown the operator those that call.
fn counts(message: &Message, was_waited: bool) -> bool {
    message.author.is_news() && !(was_waited && message.calls_operator())
}

fn of_channel(
    cx: &Context<'_>,
    name: &ChannelName,
    attention: Attention,
    reactions: &Reactions<'_>,
) -> Result<Vec<InboxItem>> {
    let mut items = mentions(&attention.calls, reactions)?;
    if attention.routing == Routing::Direct {
        let replies = replies(cx, &cx.store.channel(name)?, reactions)?;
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
        alerts.retain(|alert| {
            alert
                .channel
                .as_ref()
                .is_none_or(|name| names.contains(name))
        });
        // A session's removal may interrupt it, and so raise an alert of its own.
        alerts.retain(|alert| {
            alert
                .session_id
                .as_ref()
                .is_none_or(|name| home.session(name) != Ok(None))
        });
        items.append(&mut alerts);
        let reactions = Reactions::new(home);
        for (name, attention) in names.iter().zip(cx.store.attention(&names, &counts)) {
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
            items
                .iter()
                .flat_map(|item| &item.id)
                .try_for_each(|id| ledger.dismiss(id).map(drop))
        })?;
        Ok(items)
    }
}
