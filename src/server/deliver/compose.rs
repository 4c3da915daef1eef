//! Turns queue records into a prompt, as things stand at the moment of sending.

use std::collections::HashSet;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::Result;
use crate::engine::DELAYED_AFTER;
use crate::error::Kind;
use crate::ops::message::addressees::Addressees;
use crate::ops::task::duty;
use crate::ports::Parts;
use crate::prompts::News;
use crate::prompts::TaskBrief;
use crate::protocol::session::queue::{Folded, Item, Notice, Record};
use crate::protocol::{
    Channel, ChannelName, Conversation, Handle, Member, MessageId, SessionName, text,
};
use crate::protocol::{Message, Place, Routing};
use crate::store::{EngineFiles, Ledger};
use crate::store::{Home, Standing};
use crate::transport::Delivery;

/// Desk's own prompts are far shorter.
const MAX_STORED_PROMPT_CHARS: usize = 32 * 1024;

/// How many senders a headline names.
const MAX_HEADLINE_AUTHORS: usize = 4;

const MAX_QUOTES: usize = 10;

pub struct Composed {
    pub delivery: Delivery,
    /// The channels that the session is up to date with afterwards, with a hash of their facts.
    pub briefed: Vec<(ChannelName, u64)>,
    /// The messages that it wakes the session for. A count stands here as its newest.
    pub messages: Vec<(Conversation, MessageId)>,
}

/// A hash of what a briefing says. When it changes, the member is briefed again.
fn facts(channel: &Channel, member: &Member) -> u64 {
    let facts = (
        &channel.goal,
        &member.handle,
        &member.role,
        &member.functions,
        member.supervisor,
    );
    text::digest(serde_json::json!(facts).to_string().as_bytes())
}

fn headline(news: &[News]) -> String {
    let describe = |news: &News| {
        let authors = news.authors.keys().take(MAX_HEADLINE_AUTHORS);
        let authors: Vec<String> = authors
            .map(|author| format!("@{}", author.as_word()))
            .collect();
        format!("#{} from {}", news.conversation.channel, authors.join(", "))
    };
    text::excerpt(
        &news.iter().map(describe).collect::<Vec<_>>().join("; "),
        200,
    )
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

pub struct PromptBuilder {
    home: Home,
    parts: Parts,
    session: SessionName,
    /// The transport's name for the session's present conversation.
    conversation: Option<String>,
    channels: BTreeMap<ChannelName, Option<Channel>>,
    briefed: Vec<(ChannelName, u64)>,
    message_ids: Vec<MessageId>,
    messages: Vec<(Conversation, MessageId)>,
    /// The messages whose text goes into the prompt.
    quoted: Vec<Message>,
}

impl PromptBuilder {
    pub fn new(
        home: Home,
        parts: Parts,
        session: SessionName,
        conversation: Option<String>,
    ) -> Self {
        Self {
            home,
            parts,
            session,
            conversation,
            channels: BTreeMap::new(),
            briefed: Vec::new(),
            message_ids: Vec::new(),
            messages: Vec::new(),
            quoted: Vec::new(),
        }
    }

    /// `None` if nothing is left to say: the messages were read or deleted, or the member has gone.
    pub fn compose(mut self, records: &[Record], now: Timestamp) -> Result<Option<Composed>> {
        let items: Vec<&Item> = records.iter().map(|record| &record.item).collect();
        let mut duty = None;
        let (prompt, headline, message) = match items[..] {
            [
                Item::Task(Notice {
                    conversation,
                    message_id,
                    ..
                }),
            ] => {
                let Some(brief) = self.task_brief(&conversation.channel, message_id)? else {
                    return Ok(None);
                };
                let task = brief.task.as_ref().map(|(task, _)| task.id);
                let subject = task.map_or("results".into(), |id| format!("task {id}"));
                let message = (conversation.clone(), message_id.clone());
                duty = Some((brief.duty, task));
                self.message_ids.push(message_id.clone());
                self.messages.push(message.clone());
                (
                    Some(self.parts.renderer.task(&brief)),
                    format!("#{} {subject}", conversation.channel),
                    Some(message),
                )
            }
            [Item::Briefing { channel, member }] => (
                self.briefing(channel, member)?,
                format!("briefing for #{channel}"),
                None,
            ),
            [Item::Prompt { prompt }] => (Some(stored(prompt)), "a prompt".into(), None),
            [
                Item::Message(Notice {
                    prompt: Some(prompt),
                    conversation,
                    message_id,
                    ..
                }),
            ] => {
                self.message_ids.push(message_id.clone());
                let message = (conversation.clone(), message_id.clone());
                (
                    Some(stored(prompt)),
                    format!("#{}", conversation.channel),
                    Some(message),
                )
            }
            _ => {
                let news = self.news(&items)?;
                let message = match &news[..] {
                    [
                        News {
                            count: 1,
                            conversation,
                            ids,
                            ..
                        },
                    ] => ids.last().map(|id| (conversation.clone(), id.clone())),
                    _ => None,
                };
                (self.announce(&news)?, headline(&news), message)
            }
        };
        let Some(mut prompt) = prompt else {
            return Ok(None);
        };
        let waits = records
            .iter()
            .filter_map(|record| Duration::try_from(now.duration_since(record.queued_at)).ok());
        if let Some(waited) = waits.max().filter(|waited| *waited > DELAYED_AFTER) {
            prompt = self.parts.renderer.delayed(&prompt, waited);
        }
        let mut known = HashSet::new();
        self.message_ids.retain(|id| known.insert(id.clone()));
        let delivery = Delivery {
            session: self.session,
            prompt: text::inert(&prompt).into_owned(),
            headline: format!("desk: {headline}"),
            message,
            message_ids: self.message_ids,
            duty,
        };
        Ok(Some(Composed {
            delivery,
            briefed: self.briefed,
            messages: self.messages,
        }))
    }

    /// The notice or digest, followed by the briefing of each channel that the session has
    /// forgotten, or whose goal or whose role for it has changed.
    fn announce(&mut self, news: &[News]) -> Result<Option<String>> {
        let Parts {
            store, renderer, ..
        } = self.parts.clone();
        let mut prompt = match news {
            [] => return Ok(None),
            [
                only @ News {
                    count: 1,
                    spans_threads: false,
                    ..
                },
            ] => renderer.notice(only),
            _ => renderer.digest(news),
        };
        for message in &self.quoted {
            prompt = renderer.with_quote(&prompt, message);
        }
        let briefings = self.home.briefings(&self.session);
        let conversation = self.conversation.clone();
        for name in BTreeSet::from_iter(news.iter().map(|news| &news.conversation.channel)) {
            let (Some(member), Some(channel)) = (self.member(name)?, self.channel(name)?) else {
                continue;
            };
            let facts = facts(channel, &member);
            if let Some(told) = briefings.channels.get(name) {
                let is_same = conversation.is_none() || told.conversation == conversation;
                if told.facts == facts && is_same {
                    continue;
                }
                let location = store.locate(&Conversation::root(name));
                prompt = format!(
                    "{prompt}\n{}",
                    renderer.briefing(channel, &member.handle, &location)
                );
            }
            self.briefed.push((name.clone(), facts));
        }
        Ok(Some(prompt))
    }

    /// The ids of the unread messages that a count stands for. It keeps only the first and the last.
    fn ids_in(&mut self, folded: &Folded, member: &Member) -> Result<Vec<MessageId>> {
        let at = &folded.conversation;
        let Some(channel) = self.channel(&at.channel)?.cloned() else {
            return Ok(Vec::new());
        };
        let addressees = Addressees::new(&self.home, &self.parts, &channel);
        let mut ids = Vec::new();
        let mut has_ended = false;
        self.parts.store.unread(&at.channel, member, &mut |entry| {
            let id = &entry.message.id;
            if !folded.covers(&entry.conversation) || has_ended {
                return;
            } else if *id == folded.first_id && !folded.spans_threads {
                ids.clear();
            }
            has_ended = *id == folded.last_id && !folded.spans_threads;
            if addressees.include(&entry, member) == Ok(true) {
                ids.push(id.clone());
            }
        })?;
        Ok(ids)
    }

    fn channel(&mut self, name: &ChannelName) -> Result<Option<&Channel>> {
        let channel = match self.channels.entry(name.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(match self.parts.store.channel(name) {
                Err(error) if error.kind == Kind::NotFound => None,
                channel => Some(self.home.with_agents_roles(channel?)),
            }),
        };
        Ok(channel.as_ref())
    }

    /// Who this session is in a channel, if that member may still be woken.
    fn member(&mut self, name: &ChannelName) -> Result<Option<Member>> {
        let session = &self.session.clone();
        let members = self
            .channel(name)?
            .into_iter()
            .flat_map(|channel| &channel.members);
        Ok(members
            .into_iter()
            .find(|member| member.wakes() == Some(session))
            .cloned())
    }

    fn task_brief(&mut self, name: &ChannelName, note: &MessageId) -> Result<Option<TaskBrief>> {
        let store = self.parts.store.clone();
        let (Some(member), Some(channel)) = (self.member(name)?, self.channel(name)?) else {
            return Ok(None);
        };
        duty::of_note(&*store, channel, &member, note)
    }

    fn briefing(&mut self, name: &ChannelName, handle: &Handle) -> Result<Option<String>> {
        let home = self.home.clone();
        let parts = self.parts.clone();
        let Parts {
            store, renderer, ..
        } = &parts;
        let session = &self.session.clone();
        let is_member = |channel: &&Channel| {
            channel
                .member(handle)
                .is_some_and(|member| member.session.as_ref() == Some(session))
        };
        let location = store.locate(&Conversation::root(name));
        let Some(channel) = self.channel(name)?.filter(is_member) else {
            return Ok(None);
        };
        let briefing = renderer.briefing(channel, handle, &location);
        let mut is_awaited = false;
        let member = channel.require_member(handle)?;
        let addressees = Addressees::new(&home, &parts, channel);
        store.unread(name, member, &mut |entry| {
            is_awaited = is_awaited || addressees.include(&entry, member) == Ok(true);
        })?;
        let facts = facts(channel, member);
        self.briefed.push((name.clone(), facts));
        Ok(Some(if is_awaited {
            renderer.with_backlog(&briefing)
        } else {
            briefing
        }))
    }

    fn news(&mut self, items: &[&Item]) -> Result<Vec<News>> {
        let mut all: Vec<News> = Vec::new();
        for item in items {
            let Some(new) = self.unread(item)? else {
                continue;
            };
            let Some(news) = all.iter_mut().find(|news| {
                (&news.conversation, news.spans_threads) == (&new.conversation, new.spans_threads)
            }) else {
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

    /// Whether `wait` has moved past a message because it was held, and nothing has shown it.
    fn was_passed_over(
        &self,
        at: &Conversation,
        member: &Member,
        ids: &[MessageId],
    ) -> Result<bool> {
        let has_waited =
            EngineFiles::new(self.home.clone()).wait_record(&at.channel, &member.handle);
        let Some(id) = ids.last().filter(|_| has_waited.is_some()) else {
            return Ok(false);
        };
        let wake = Ledger::open(&self.home)?.wake_of(
            &at.channel,
            &Place::new(&at.file, id),
            &member.handle,
        )?;
        Ok(wake.is_some_and(|wake| wake.held_by.is_some())
            && self.parts.store.has_unread(at, member)?)
    }

    /// A check-in and a word from the operator to this session alone come with their text.
    fn quote(&mut self, item: &Item) -> Result<()> {
        let Item::Message(Notice {
            conversation,
            message_id,
            author,
            ..
        }) = item
        else {
            return Ok(());
        };
        let is_direct = self
            .channel(&conversation.channel)?
            .is_some_and(|it| it.routing == Routing::Direct);
        if (author.is_desk() || is_direct) && self.quoted.len() < MAX_QUOTES {
            let found = self.parts.store.message(conversation, message_id)?;
            self.quoted.extend(found.map(|entry| entry.message));
        }
        Ok(())
    }

    /// A missing message that desk has not deleted may come back, and is then announced.
    fn park_if_away(&self, at: &Conversation, id: &MessageId) -> Result<()> {
        if self.parts.store.was_deleted(at, id) {
            Ok(())
        } else {
            Ledger::open(&self.home)?.park(&self.session, at, id)
        }
    }

    fn park_if_missing(&self, at: &Conversation, id: Option<&MessageId>) -> Result<()> {
        let missing = id.filter(|id| !matches!(self.parts.store.message(at, id), Ok(Some(_))));
        missing.map_or(Ok(()), |id| self.park_if_away(at, id))
    }

    /// The news of a count that spans threads.
    fn in_threads(&mut self, count: &Folded, member: Member) -> Result<Option<News>> {
        let ids = self.ids_in(count, &member)?;
        let conversation = count.conversation.clone();
        if ids.is_empty() {
            return self
                .park_if_missing(&conversation, Some(&count.last_id))
                .map(|()| None);
        }
        self.message_ids.extend(ids);
        self.messages
            .push((conversation.clone(), count.last_id.clone()));
        Ok(Some(News {
            location: self.parts.store.locate(&conversation),
            conversation,
            member: member.handle,
            count: count.count,
            authors: count.authors.clone(),
            questions: Vec::new(),
            ids: vec![count.first_id.clone(), count.last_id.clone()],
            spans_threads: true,
        }))
    }

    fn unread(&mut self, item: &Item) -> Result<Option<News>> {
        let store = self.parts.store.clone();
        let (conversation, authors, mut ids) = match item {
            Item::Message(Notice {
                conversation,
                author,
                message_id,
                ..
            }) => (
                conversation,
                BTreeMap::from([(author.clone(), 1)]),
                vec![message_id.clone()],
            ),
            Item::Folded(Folded {
                conversation,
                authors,
                first_id,
                last_id,
                ..
            }) => (
                conversation,
                authors.clone(),
                vec![first_id.clone(), last_id.clone()],
            ),
            Item::Job(_) | Item::Task(_) | Item::Briefing { .. } | Item::Prompt { .. } => {
                return Ok(None);
            }
        };
        ids.dedup();
        let Some(member) = self.member(&conversation.channel)? else {
            // git may have taken the member or the channel away, along with the message.
            return self
                .park_if_missing(conversation, item.message_id())
                .map(|()| None);
        };
        store.require_rules(&conversation.channel)?;
        if let Item::Folded(
            count @ Folded {
                spans_threads: true,
                ..
            },
        ) = item
        {
            return self.in_threads(count, member);
        }
        // If the newest message that still exists is read, so are the others.
        let mut standing = None;
        for id in ids.iter().rev() {
            match store.standing(conversation, &member, id)? {
                Standing::Gone => self.park_if_away(conversation, id)?,
                found => {
                    standing = Some(found);
                    break;
                }
            }
        }
        let is_due = match (item, standing) {
            (
                Item::Message(Notice {
                    prompt: Some(_), ..
                }),
                _,
            ) => true,
            (_, None) => item.weight() > 2 && store.has_unread(conversation, &member)?,
            (_, Some(Standing::Unread)) => true,
            (_, Some(_)) => self.was_passed_over(conversation, &member, &ids)?,
        };
        if !is_due {
            return Ok(None);
        }
        let all_ids = match item {
            Item::Folded(folded) => self.ids_in(folded, &member)?,
            _ => ids.clone(),
        };
        self.message_ids.extend(all_ids);
        self.messages
            .extend(ids.last().map(|id| (conversation.clone(), id.clone())));
        self.quote(item)?;
        Ok(Some(News {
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
            spans_threads: false,
        }))
    }
}
