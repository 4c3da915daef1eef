//! Turns queue records into a prompt, as things stand at the moment of sending.
//!
//! A record is a notice of one message, or a *count* that stands for many. The records that are
//! still unread are merged into one [`News`] for each conversation.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use jiff::Timestamp;

use crate::Result;
use crate::engine::DELAYED_AFTER;
use crate::error::Kind;
use crate::ops::message::addressees::Addressees;
use crate::ops::task::duty;
use crate::ops::task::news::Unseen;
use crate::ports::Parts;
use crate::prompts::{News, TaskBrief};
use crate::protocol::session::queue::{Folded, Item, Notice, Record};
use crate::protocol::team::task::{Duty, TaskId};
use crate::protocol::{
    Channel, ChannelName, Conversation, Handle, Member, Message, MessageId, Place, Routing,
    SessionName, text,
};
use crate::store::{EngineFiles, Home, Ledger, ReadStatus};
use crate::transport::Delivery;

/// Desk's own prompts are far shorter.
const MAX_STORED_PROMPT_CHARS: usize = 32 * 1024;

/// How many senders a headline names.
const MAX_HEADLINE_AUTHORS: usize = 4;

const MAX_HEADLINE_CHARS: usize = 200;

const MAX_QUOTES: usize = 10;

pub struct Composed {
    pub delivery: Delivery,
    /// The channels that the session is up to date with afterwards, with a hash of their facts.
    pub briefed: Vec<(ChannelName, u64)>,
    /// The messages that the session is woken for. Of a count, only the newest is listed.
    pub messages: Vec<(Conversation, MessageId)>,
    /// What the prompt shows a task's holder.
    pub unseen: Option<Unseen>,
}

/// The part of a delivery that depends on the kind of record.
struct PromptContent {
    text: String,
    headline: String,
    /// The message that the prompt is about, if it is about only one.
    message: Option<(Conversation, MessageId)>,
    duty: Option<(Duty, Option<TaskId>)>,
}

impl PromptContent {
    fn new(text: String, headline: String) -> Self {
        Self {
            text,
            headline,
            message: None,
            duty: None,
        }
    }
}

/// A hash of what a briefing says. When it changes, the member is briefed again.
fn briefing_hash(channel: &Channel, member: &Member) -> u64 {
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
    let parts: Vec<String> = news.iter().map(describe).collect();
    text::excerpt(&parts.join("; "), MAX_HEADLINE_CHARS)
}

/// Makes a stored prompt safe to send. Agents take a leading `/` or `!` for a command, and a
/// sandboxed agent could have planted the record.
fn defuse(prompt: &str) -> String {
    let prompt: String = prompt.chars().take(MAX_STORED_PROMPT_CHARS).collect();
    if prompt.starts_with(|c: char| c == '[' || c.is_alphanumeric()) {
        prompt
    } else {
        format!("[desk] {prompt}")
    }
}

/// Builds one prompt. Its methods collect what the prompt covers in the fields below, as they go.
pub struct PromptBuilder {
    home: Home,
    parts: Parts,
    session: SessionName,
    /// The transport's name for the session's present conversation.
    conversation: Option<String>,
    /// The channels that have been read so far. `None` stands for one that is gone.
    channels: BTreeMap<ChannelName, Option<Channel>>,
    briefed: Vec<(ChannelName, u64)>,
    /// Every message that the prompt stands for, including all those within a count.
    message_ids: Vec<MessageId>,
    messages: Vec<(Conversation, MessageId)>,
    /// The messages whose text goes into the prompt.
    quoted: Vec<Message>,
    unseen: Option<Unseen>,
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
            unseen: None,
        }
    }

    /// `None` if nothing is left to say: the messages were read or deleted, or the member has gone.
    pub fn compose(mut self, records: &[Record], now: Timestamp) -> Result<Option<Composed>> {
        let items: Vec<&Item> = records.iter().map(|record| &record.item).collect();
        let Some(content) = self.content(&items)? else {
            return Ok(None);
        };

        let mut prompt = content.text;
        let waits = records
            .iter()
            .filter_map(|record| Duration::try_from(now.duration_since(record.queued_at)).ok());
        if let Some(waited) = waits.max()
            && waited > DELAYED_AFTER
        {
            prompt = self.parts.renderer.delayed(&prompt, waited);
        }
        let mut known = HashSet::new();
        self.message_ids.retain(|id| known.insert(id.clone()));
        let delivery = Delivery {
            session: self.session,
            prompt: text::inert(&prompt).into_owned(),
            headline: format!("desk: {}", content.headline),
            message: content.message,
            message_ids: self.message_ids,
            duty: content.duty,
        };
        Ok(Some(Composed {
            delivery,
            briefed: self.briefed,
            messages: self.messages,
            unseen: self.unseen,
        }))
    }

    fn content(&mut self, items: &[&Item]) -> Result<Option<PromptContent>> {
        match items {
            [Item::Task(notice)] => self.task_prompt(notice),
            [Item::Briefing { channel, member }] => {
                let text = self.briefing(channel, member)?;
                Ok(text.map(|text| PromptContent::new(text, format!("briefing for #{channel}"))))
            }
            [Item::Prompt { prompt }] => {
                Ok(Some(PromptContent::new(defuse(prompt), "a prompt".into())))
            }
            [
                Item::Message(
                    notice @ Notice {
                        prompt: Some(prompt),
                        ..
                    },
                ),
            ] => {
                self.message_ids.push(notice.message_id.clone());
                Ok(Some(PromptContent {
                    text: defuse(prompt),
                    headline: format!("#{}", notice.conversation.channel),
                    message: Some((notice.conversation.clone(), notice.message_id.clone())),
                    duty: None,
                }))
            }
            _ => self.news_prompt(items),
        }
    }

    fn task_prompt(&mut self, notice: &Notice) -> Result<Option<PromptContent>> {
        let channel = &notice.conversation.channel;
        let Some(brief) = self.task_brief(channel, &notice.message_id)? else {
            return Ok(None);
        };
        let task_id = brief.task.as_ref().map(|(task, _)| task.id);
        let headline = match task_id {
            Some(id) => format!("#{channel} task {id}"),
            None => format!("#{channel} results"),
        };
        let message = (notice.conversation.clone(), notice.message_id.clone());
        self.message_ids.push(notice.message_id.clone());
        self.messages.push(message.clone());
        Ok(Some(PromptContent {
            text: self.parts.renderer.task(&brief),
            headline,
            message: Some(message),
            duty: Some((brief.duty, task_id)),
        }))
    }

    /// A notice or a digest, followed by any quotes and briefings.
    fn news_prompt(&mut self, items: &[&Item]) -> Result<Option<PromptContent>> {
        let news = self.news(items)?;
        let renderer = &self.parts.renderer;
        let mut text = match &news[..] {
            [] => return Ok(None),
            [only] if only.count == 1 && !only.spans_threads => renderer.notice(only),
            _ => renderer.digest(&news),
        };
        for message in &self.quoted {
            text = renderer.with_quote(&text, message);
        }
        self.append_briefings(&mut text, &news)?;

        let mut content = PromptContent::new(text, headline(&news));
        if let [only] = &news[..]
            && only.count == 1
            && let Some(id) = only.ids.last()
        {
            content.message = Some((only.conversation.clone(), id.clone()));
        }
        Ok(Some(content))
    }

    /// Appends a fresh briefing for each channel whose last one is out of date. That is so if the
    /// agent has started a new conversation since, or if the goal or its role has changed. With no
    /// record of an earlier briefing, the present facts are only recorded.
    fn append_briefings(&mut self, prompt: &mut String, news: &[News]) -> Result<()> {
        let parts = self.parts.clone();
        let briefings = self.home.briefings(&self.session);
        let conversation = self.conversation.clone();
        let names: BTreeSet<_> = news.iter().map(|news| &news.conversation.channel).collect();
        for name in names {
            let (Some(member), Some(channel)) = (self.member(name)?, self.channel(name)?) else {
                continue;
            };
            let facts = briefing_hash(channel, &member);
            if let Some(told) = briefings.channels.get(name) {
                let remembers = conversation.is_none() || told.conversation == conversation;
                if remembers && told.facts == facts {
                    continue;
                }
                let location = parts.store.locate(&Conversation::root(name));
                prompt.push('\n');
                prompt.push_str(&parts.renderer.briefing(channel, &member.handle, &location));
            }
            self.briefed.push((name.clone(), facts));
        }
        Ok(())
    }

    /// The ids of the unread messages that a count stands for. The count itself has only the first
    /// and the last.
    fn unread_ids_in(&mut self, folded: &Folded, member: &Member) -> Result<Vec<MessageId>> {
        let name = &folded.conversation.channel;
        let Some(channel) = self.channel(name)?.cloned() else {
            return Ok(Vec::new());
        };
        let addressees = Addressees::new(&self.home, &self.parts, &channel);
        let mut ids = Vec::new();
        let mut is_past_last = false;
        self.parts.store.unread(name, member, &mut |entry| {
            if is_past_last || !folded.covers(&entry.conversation) {
                return;
            }
            let id = &entry.message.id;
            if !folded.spans_threads {
                if *id == folded.first_id {
                    ids.clear();
                }
                is_past_last = *id == folded.last_id;
            }
            if addressees.include(&entry, member) == Ok(true) {
                ids.push(id.clone());
            }
        })?;
        Ok(ids)
    }

    /// Reads a channel once for each prompt. `None` if it is gone.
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
        let Some(channel) = self.channel(name)? else {
            return Ok(None);
        };
        let mut members = channel.members.iter();
        Ok(members
            .find(|member| member.wakes() == Some(session))
            .cloned())
    }

    fn task_brief(&mut self, name: &ChannelName, note: &MessageId) -> Result<Option<TaskBrief>> {
        let parts = self.parts.clone();
        let (Some(member), Some(channel)) = (self.member(name)?, self.channel(name)?) else {
            return Ok(None);
        };
        let Some(gathered) = duty::of_note(&parts, channel, &member, note)? else {
            return Ok(None);
        };
        self.unseen = gathered.unseen;
        Ok(Some(gathered.brief))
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
        let mut has_backlog = false;
        let member = channel.require_member(handle)?;
        let addressees = Addressees::new(&home, &parts, channel);
        store.unread(name, member, &mut |entry| {
            has_backlog = has_backlog || addressees.include(&entry, member) == Ok(true);
        })?;
        let facts = briefing_hash(channel, member);
        self.briefed.push((name.clone(), facts));
        if has_backlog {
            return Ok(Some(renderer.with_backlog(&briefing)));
        }
        Ok(Some(briefing))
    }

    /// What is still unread among these items, merged by conversation.
    fn news(&mut self, items: &[&Item]) -> Result<Vec<News>> {
        let mut all: Vec<News> = Vec::new();
        for item in items {
            let Some(new) = self.news_of_item(item)? else {
                continue;
            };
            let same_place = all.iter_mut().find(|news| {
                news.conversation == new.conversation && news.spans_threads == new.spans_threads
            });
            let Some(news) = same_place else {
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

    /// Whether a message only looks read. `wait` moves the cursor past a message that a limit
    /// holds, without showing it, so the member must still be told once the hold ends.
    fn was_passed_over(
        &self,
        at: &Conversation,
        member: &Member,
        ids: &[MessageId],
    ) -> Result<bool> {
        let files = EngineFiles::new(self.home.clone());
        if files.wait_record(&at.channel, &member.handle).is_none() {
            return Ok(false);
        }
        let Some(id) = ids.last() else {
            return Ok(false);
        };
        let place = Place::new(&at.file, id);
        let wake = Ledger::open(&self.home)?.wake_of(&at.channel, &place, &member.handle)?;
        Ok(wake.is_some_and(|wake| wake.held_by.is_some())
            && self.parts.store.has_unread(at, member)?)
    }

    /// Adds the message's text to the prompt if it is a note by desk, such as a check-in, or was
    /// sent with `desk tell`. Any other notice only says where to read.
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
            .is_some_and(|channel| channel.routing == Routing::Direct);
        if (author.is_desk() || is_direct) && self.quoted.len() < MAX_QUOTES {
            let found = self.parts.store.message(conversation, message_id)?;
            self.quoted.extend(found.map(|entry| entry.message));
        }
        Ok(())
    }

    /// A missing message that desk has not deleted may come back, and is then announced.
    fn park_unless_deleted(&self, at: &Conversation, id: &MessageId) -> Result<()> {
        if self.parts.store.was_deleted(at, id) {
            Ok(())
        } else {
            Ledger::open(&self.home)?.park(&self.session, at, id)
        }
    }

    fn park_if_missing(&self, at: &Conversation, id: &MessageId) -> Result<()> {
        match self.parts.store.message(at, id) {
            Ok(Some(_)) => Ok(()),
            _ => self.park_unless_deleted(at, id),
        }
    }

    /// The news of a count that spans threads.
    fn news_across_threads(&mut self, count: &Folded, member: Member) -> Result<Option<News>> {
        let ids = self.unread_ids_in(count, &member)?;
        let conversation = count.conversation.clone();
        if ids.is_empty() {
            self.park_if_missing(&conversation, &count.last_id)?;
            return Ok(None);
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

    /// Whether the member has yet to be told of a notice or a count. `ids` are its first and last.
    fn is_due(
        &self,
        item: &Item,
        at: &Conversation,
        member: &Member,
        ids: &[MessageId],
    ) -> Result<bool> {
        let store = &self.parts.store;
        // If the newest message that still exists is read, so are the others.
        let mut newest = ReadStatus::Gone;
        for id in ids.iter().rev() {
            newest = store.read_status(at, member, id)?;
            if newest != ReadStatus::Gone {
                break;
            }
            self.park_unless_deleted(at, id)?;
        }

        // A notice with a ready-made prompt is sent even if its message has been read.
        if matches!(item, Item::Message(notice) if notice.prompt.is_some()) {
            return Ok(true);
        }
        match newest {
            ReadStatus::Unread => Ok(true),
            // Both the first and the last message are gone. A count of more than those two has
            // others in between, which may still be unread.
            ReadStatus::Gone => Ok(item.weight() > 2 && store.has_unread(at, member)?),
            _ => self.was_passed_over(at, member, ids),
        }
    }

    /// The news of one notice or count. `None` if the member need not be told.
    fn news_of_item(&mut self, item: &Item) -> Result<Option<News>> {
        let (conversation, authors, mut ids) = match item {
            Item::Message(notice) => {
                let authors = BTreeMap::from([(notice.author.clone(), 1)]);
                (
                    &notice.conversation,
                    authors,
                    vec![notice.message_id.clone()],
                )
            }
            Item::Folded(count) => {
                let ids = vec![count.first_id.clone(), count.last_id.clone()];
                (&count.conversation, count.authors.clone(), ids)
            }
            Item::Job(_) | Item::Task(_) | Item::Briefing { .. } | Item::Prompt { .. } => {
                return Ok(None);
            }
        };
        ids.dedup();

        let Some(member) = self.member(&conversation.channel)? else {
            // git may have taken the member or the channel away, along with the message.
            if let Some(id) = item.message_id() {
                self.park_if_missing(conversation, id)?;
            }
            return Ok(None);
        };
        self.parts
            .store
            .require_valid_rules(&conversation.channel)?;
        if let Item::Folded(count) = item
            && count.spans_threads
        {
            return self.news_across_threads(count, member);
        }
        if !self.is_due(item, conversation, &member, &ids)? {
            return Ok(None);
        }

        let all_ids = match item {
            Item::Folded(count) => self.unread_ids_in(count, &member)?,
            _ => ids.clone(),
        };
        self.message_ids.extend(all_ids);
        if let Some(newest) = ids.last() {
            self.messages.push((conversation.clone(), newest.clone()));
        }
        self.quote(item)?;

        let store = &self.parts.store;
        let mut questions = ids.clone();
        questions.retain(|id| store.awaits_reply(&conversation.channel, id));
        Ok(Some(News {
            conversation: conversation.clone(),
            member: member.handle,
            location: store.locate(conversation),
            count: item.weight(),
            authors,
            questions,
            ids,
            spans_threads: false,
        }))
    }
}
