//! Turns queue records into a prompt, as things stand at the moment of sending.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use jiff::Timestamp;

use super::Parts;
use crate::Result;
use crate::engine::DELAYED_AFTER;
use crate::error::Kind;
use crate::prompts::News;
use crate::protocol::queue::{Folded, Item, Notice, Record};
use crate::protocol::{Channel, ChannelName, Conversation, Handle, Member, SessionName, text};
use crate::routing::Position;
use crate::store::Standing;
use crate::transport::Delivery;

/// Desk's own prompts are far shorter.
const MAX_STORED_PROMPT_CHARS: usize = 32 * 1024;

/// `None` if nothing is left to say: the messages were read or deleted, or the member has gone.
pub fn compose(
    parts: &Parts,
    session: &SessionName,
    records: &[Record],
    now: Timestamp,
) -> Result<Option<Delivery>> {
    let mut composer = Composer { parts, session, channels: BTreeMap::new() };
    let items: Vec<&Item> = records.iter().map(|record| &record.item).collect();
    let (prompt, message) = match items[..] {
        [Item::Briefing { channel, member }] => (composer.briefing(channel, member)?, None),
        [Item::Prompt { prompt }] => (Some(stored(prompt)), None),
        [Item::Message(Notice { prompt: Some(prompt), conversation, message_id, .. })] => {
            (Some(stored(prompt)), Some((conversation.clone(), message_id.clone())))
        }
        _ => match &composer.news(&items)?[..] {
            [] => (None, None),
            [news @ News { count: 1, conversation, ids, .. }] => (
                Some(parts.renderer.notice(news)),
                ids.last().map(|id| (conversation.clone(), id.clone())),
            ),
            news => (Some(parts.renderer.digest(news)), None),
        },
    };
    let waits = records
        .iter()
        .filter_map(|record| Duration::try_from(now.duration_since(record.queued_at)).ok());
    let waited = waits.max().filter(|waited| *waited > DELAYED_AFTER);
    Ok(prompt.map(|prompt| {
        let prompt = waited.map(|waited| parts.renderer.delayed(&prompt, waited)).unwrap_or(prompt);
        let verify = items.iter().all(|item| item.is_standalone());
        Delivery {
            session: session.clone(),
            prompt: text::inert(&prompt).into_owned(),
            message,
            verify,
        }
    }))
}

/// Agents take a leading `/` or `!` for a command, and a sandboxed one could have planted this.
fn stored(prompt: &str) -> String {
    let prompt: String = prompt.chars().take(MAX_STORED_PROMPT_CHARS).collect();
    if prompt.starts_with(|c: char| c == '[' || c.is_alphanumeric()) {
        prompt
    } else {
        format!("[desk] {prompt}")
    }
}

struct Composer<'a> {
    parts: &'a Parts,
    session: &'a SessionName,
    channels: BTreeMap<ChannelName, Option<Channel>>,
}

impl Composer<'_> {
    fn channel(&mut self, name: &ChannelName) -> Result<Option<&Channel>> {
        let channel = match self.channels.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(match self.parts.store.channel(name) {
                Err(error) if error.kind == Kind::NotFound => None,
                channel => Some(channel?),
            }),
        };
        Ok(channel.as_ref())
    }

    /// Who this session is in a channel, if that member may still be woken.
    fn member(&mut self, name: &ChannelName) -> Result<Option<Member>> {
        let session = self.session;
        let members = self.channel(name)?.into_iter().flat_map(|channel| &channel.members);
        Ok(members.into_iter().find(|member| member.wakes() == Some(session)).cloned())
    }

    fn briefing(&mut self, name: &ChannelName, handle: &Handle) -> Result<Option<String>> {
        let (Parts { store, renderer, .. }, session) = (self.parts, self.session);
        let is_member = |channel: &&Channel| {
            channel.member(handle).is_some_and(|member| member.session.as_ref() == Some(session))
        };
        let location = store.locate(&Conversation::root(name));
        let router = &self.parts.router;
        let Some(channel) = self.channel(name)?.filter(is_member) else { return Ok(None) };
        let (briefing, mut is_awaited) = (renderer.briefing(channel, handle, &location), false);
        let member = channel.require_member(handle)?;
        // Only looked at: the receipt is dropped, so all stays unread.
        drop(store.unread(
            name,
            member,
            &mut |crate::protocol::Entry { conversation, message, thread, .. }| {
                let parent = thread
                    .filter(|_| !is_awaited)
                    .and_then(|id| store.parent_author(name, &id).ok()?);
                let position = Position::new(&conversation.file, parent.as_ref());
                is_awaited =
                    is_awaited || router.route(channel, position, &message).contains(&member);
            },
        )?);
        Ok(Some(if is_awaited { renderer.with_backlog(&briefing) } else { briefing }))
    }

    fn news(&mut self, items: &[&Item]) -> Result<Vec<News>> {
        let mut all: Vec<News> = Vec::new();
        for item in items {
            let Some(new) = self.unread(item)? else { continue };
            let Some(news) = all.iter_mut().find(|news| news.conversation == new.conversation)
            else {
                all.push(new);
                continue;
            };
            news.count = news.count.saturating_add(new.count);
            news.ids.extend(new.ids);
            news.questions.extend(new.questions);
            for (author, count) in new.authors {
                let total = news.authors.entry(author).or_default();
                *total = total.saturating_add(count);
            }
        }
        Ok(all)
    }

    fn unread(&mut self, item: &Item) -> Result<Option<News>> {
        let store = &self.parts.store;
        let (conversation, authors, mut ids) = match item {
            Item::Message(Notice { conversation, author, message_id, .. }) => {
                (conversation, BTreeMap::from([(author.clone(), 1)]), vec![message_id.clone()])
            }
            Item::Folded(Folded { conversation, authors, first_id, last_id, .. }) => {
                (conversation, authors.clone(), vec![first_id.clone(), last_id.clone()])
            }
            Item::Job(_) | Item::Briefing { .. } | Item::Prompt { .. } => return Ok(None),
        };
        ids.dedup();
        let Some(member) = self.member(&conversation.channel)? else { return Ok(None) };
        // The newest that still exists speaks for the rest.
        let mut standings = ids.iter().rev().map(|id| store.standing(conversation, &member, id));
        let standing = standings.find(|standing| *standing != Ok(Standing::Gone)).transpose()?;
        let is_due = match (item, standing) {
            (Item::Message(Notice { prompt: Some(_), .. }), _) => true,
            (_, None) => item.weight() > 2 && store.has_unread(conversation, &member)?,
            (_, Some(standing)) => standing == Standing::Unread,
        };
        Ok(is_due.then(|| News {
            conversation: conversation.clone(),
            member: member.handle,
            location: store.locate(conversation),
            count: item.weight(),
            authors,
            questions: ids
                .iter()
                .filter(|id| store.awaits_reply(&conversation.channel, id))
                .cloned()
                .collect(),
            ids,
        }))
    }
}
