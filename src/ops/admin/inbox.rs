//! What is waiting for the operator.

use std::ops::ControlFlow;

use jiff::Timestamp;

use super::engine::ListQueues;
use crate::Result;
use crate::ops::context::Context;
use crate::ops::message::criteria::Pattern;
use crate::ops::operation::Operation;
use crate::protocol::inbox_item::{InboxItem, InboxKind};
use crate::protocol::marks::{Address, Reaction, ReactionKind};
use crate::protocol::queue::{State, Status};
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Handle, NamedAgent, mention};
use crate::store::{Home, Stalled, Turns};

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
    let is_met = |entry: &Entry| {
        let mut own =
            reactions.iter().filter(|r| r.kind != ReactionKind::Seen && r.reactor().is(&human));
        own.any(|reaction| reaction.address == Address::from(entry))
    };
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
                && !is_met(&entry)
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
    Ok(open.iter().map(|entry| InboxItem::mention(channel, &entry.message)).collect())
}

fn unread(cx: &Context<'_>, name: &ChannelName) -> Result<Option<InboxItem>> {
    let (channel, human, mut count) = (cx.store.channel(name)?, Handle::human(), 0_u64);
    let mut cursor = cx.store.cursor(name, channel.require_member(&human)?)?;
    cx.store.read_after(name, None, &mut cursor, &mut |Entry { message, .. }, was_waited| {
        let was_shown = was_waited && mention::names(&message.body, &human);
        count += u64::from(!was_shown && !message.author.is(&human) && !message.author.is_desk());
        Ok(ControlFlow::Continue(()))
    })?;
    let need = InboxItem::new(InboxKind::Unread, format!("{count} unread"));
    Ok((count > 0).then(|| InboxItem { channel: Some(name.clone()), count: Some(count), ..need }))
}

fn stalled(home: &Home, named: &NamedAgent) -> Result<Option<InboxItem>> {
    let stalled = Turns::find(home, &named.agent.id)?.map_or(Ok(None), |turns| turns.stalled())?;
    Ok(stalled.map(|Stalled { tool, since }| {
        InboxItem::stalled(&named.name, &tool, since.duration_until(Timestamp::now()).as_mins())
    }))
}

/// Lists the most pressing first.
pub struct ListInbox;

impl Operation for ListInbox {
    type Reply = Vec<InboxItem>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        inbox(cx, &cx.call(ListQueues)?)
    }
}

fn inbox(cx: &Context<'_>, statuses: &[Status]) -> Result<Vec<InboxItem>> {
    let (home, channels) = (cx.home, cx.store.channels()?);
    let mut needs: Vec<InboxItem> = home.permits()?.iter().map(InboxItem::permission).collect();
    needs.extend(home.agents()?.iter().filter_map(|named| home.or_report(stalled(home, named))?));
    let reactions = home.marks()?;
    needs.extend(
        channels.iter().filter_map(|name| home.or_report(mentions(cx, name, &reactions))).flatten(),
    );
    for Status { session_id, state, queued, reason, .. } in statuses {
        if *queued > 0 && !matches!(state, State::Ready | State::Busy) {
            let need = InboxItem::delivery(session_id, state, reason.as_deref());
            needs.push(InboxItem { count: Some(*queued), ..need });
        }
    }
    needs.extend(channels.iter().filter_map(|name| home.or_report(unread(cx, name))?));
    Ok(needs)
}
