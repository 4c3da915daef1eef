//! Conversations, attachments and saved views that live in memory.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Mutex, MutexGuard, PoisonError};

use desk::fs::ids;
use desk::protocol::api::wire::Conditions;
use desk::protocol::message::marks::View;
use desk::protocol::{
    Body, Channel, ChannelName, Conversation, Entry, Handle, Limits, Line, Member, MemberType,
    Message, MessageId, Routing,
};
use desk::store::{
    Attachment, Attempt, ChannelChange, Cursor, Files, Storage, Store, Transaction, Views,
};
use desk::{Error, Result};

#[derive(Default)]
pub struct Memory {
    data: Mutex<Data>,
    /// A transaction holds this, and not `data`, so that reading goes on meanwhile.
    writing: Mutex<()>,
}

#[derive(Default)]
struct Data {
    channels: BTreeMap<ChannelName, Channel>,
    messages: BTreeMap<Conversation, Vec<Message>>,
    /// The messages that the server has not been handed yet.
    fresh: BTreeMap<Conversation, Vec<Message>>,
    cursors: BTreeMap<(ChannelName, Handle), Cursor>,
    files: BTreeMap<(ChannelName, String), Vec<u8>>,
    views: Vec<View>,
}

impl Memory {
    fn data(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Storage for Memory {
    fn channels(&self) -> Result<Vec<ChannelName>> {
        Ok(self.data().channels.keys().cloned().collect())
    }

    fn channel(&self, name: &ChannelName) -> Result<Channel> {
        let found = self.data().channels.get(name).cloned();
        found.ok_or_else(|| Error::not_found(format!("there is no channel #{name}")))
    }

    fn create(&self, name: &ChannelName, goal: &Line, routing: Routing) -> Result<()> {
        let mut data = self.data();
        if data.channels.contains_key(name) {
            return Err(Error::refused(format!("#{name} already exists")));
        }
        let members = vec![Member::new(Handle::human(), MemberType::human(), None)];
        let limits = Limits::default();
        let (title, goal) = (Line::default(), goal.clone());
        let channel = Channel {
            name: name.clone(),
            title,
            goal,
            routing,
            limits,
            members,
        };
        data.channels.insert(name.clone(), channel);
        data.messages.insert(Conversation::root(name), Vec::new());
        Ok(())
    }

    fn destroy(&self, name: &ChannelName) -> Result<()> {
        let mut data = self.data();
        data.channels.remove(name);
        data.messages.retain(|at, _| at.channel != *name);
        data.fresh.retain(|at, _| at.channel != *name);
        data.cursors.retain(|(channel, _), _| channel != name);
        data.files.retain(|(channel, _), _| channel != name);
        Ok(())
    }

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        Ok(self
            .data()
            .messages
            .keys()
            .filter(|at| at.channel == *channel)
            .cloned()
            .collect())
    }

    fn messages(&self, at: &Conversation) -> Result<Vec<Message>> {
        Ok(self.data().messages.get(at).cloned().unwrap_or_default())
    }

    fn cursor(&self, channel: &ChannelName, member: &Member) -> Result<Cursor> {
        let key = (channel.clone(), member.handle.clone());
        Ok(self.data().cursors.get(&key).cloned().unwrap_or_default())
    }

    fn begin(&self, channel: &ChannelName) -> Result<Box<dyn Transaction + '_>> {
        let _guard = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        Ok(Box::new(Writer {
            memory: self,
            channel: self.channel(channel)?.name,
            _guard,
        }))
    }

    fn intake(
        &self,
        at: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let Some(batch) = self.data().fresh.get(at).cloned() else {
            return Ok(());
        };
        accept(&batch)?;
        let mut data = self.data();
        data.fresh
            .entry(at.clone())
            .or_default()
            .retain(|message| !batch.contains(message));
        data.fresh.retain(|_, messages| !messages.is_empty());
        Ok(())
    }
}

/// Searching, unread messages and the rest are worked out from the methods above.
impl Store for Memory {}

struct Writer<'a> {
    memory: &'a Memory,
    channel: ChannelName,
    _guard: MutexGuard<'a, ()>,
}

impl Transaction for Writer<'_> {
    fn has_member(&self, handle: &Handle) -> Result<bool> {
        Ok(self.memory.channel(&self.channel)?.member(handle).is_some())
    }

    fn message(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.memory.message(at, id)
    }

    fn append(
        &mut self,
        to: &Conversation,
        message: &Message,
        _: Attempt<'_>,
        _: &Conditions,
    ) -> Result<MessageId> {
        if self.message(to, &message.id)?.is_none() {
            let mut data = self.memory.data();
            data.messages
                .entry(to.clone())
                .or_default()
                .push(message.clone());
            data.fresh
                .entry(to.clone())
                .or_default()
                .push(message.clone());
        }
        Ok(message.id.clone())
    }

    fn edit(&mut self, at: &Conversation, id: &MessageId, body: &Body) -> Result<()> {
        let mut data = self.memory.data();
        let messages = data.messages.get_mut(at).into_iter().flatten();
        messages
            .filter(|it| it.id == *id)
            .for_each(|message| message.body = body.to_string());
        Ok(())
    }

    fn delete(&mut self, at: &Conversation, id: &MessageId) -> Result<()> {
        let mut data = self.memory.data();
        data.messages
            .entry(at.clone())
            .or_default()
            .retain(|message| message.id != *id);
        data.messages
            .remove(&Conversation::new(&at.channel, Some(id.clone())));
        Ok(())
    }

    fn save(&mut self, ChannelChange { channel, notes, .. }: &ChannelChange) -> Result<()> {
        let root = Conversation::root(&channel.name);
        for note in notes {
            let note = ids::message(None, &Handle::desk(), note)?;
            self.append(&root, &note, Attempt::First, &Conditions::default())?;
        }
        self.memory
            .data()
            .channels
            .insert(channel.name.clone(), channel.clone());
        Ok(())
    }

    fn save_cursor(&mut self, member: &Member, cursor: &Cursor) -> Result<()> {
        let key = (self.channel.clone(), member.handle.clone());
        self.memory.data().cursors.insert(key, cursor.clone());
        Ok(())
    }

    fn commit(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

impl Files for Memory {
    fn attach(
        &self,
        channel: &ChannelName,
        name: &str,
        content: &mut dyn Read,
        _may_reuse: bool,
    ) -> Result<Attachment> {
        let mut bytes = Vec::new();
        let read = content
            .take(Attachment::MAX_BYTES + 1)
            .read_to_end(&mut bytes);
        if read.map_err(|cause| Error::failed(cause.to_string()))? as u64 > Attachment::MAX_BYTES {
            return Err(Attachment::too_large(name));
        }
        let name = format!("{}-{}", ids::hex(1)?, desk::store::safe_name(name));
        self.data()
            .files
            .insert((channel.clone(), name.clone()), bytes);
        Ok(Attachment { name, is_new: true })
    }

    fn content(&self, channel: &ChannelName, name: &str) -> Result<Box<dyn Read + Send>> {
        let bytes = self
            .data()
            .files
            .get(&(channel.clone(), name.to_owned()))
            .cloned();
        let bytes = bytes.ok_or_else(|| Error::not_found("there is no such attachment"))?;
        Ok(Box::new(std::io::Cursor::new(bytes)))
    }

    fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()> {
        self.data()
            .files
            .remove(&(channel.clone(), attachment.name.clone()));
        Ok(())
    }

    fn folder(&self, channel: &ChannelName) -> String {
        format!("memory:{channel}")
    }
}

impl Views for Memory {
    fn views(&self) -> Result<Vec<View>> {
        Ok(self.data().views.clone())
    }

    fn replace(&self, name: &Line, view: Option<&View>) -> Result<()> {
        let views = &mut self.data().views;
        views.retain(|old| !old.is_named(name));
        views.extend(view.cloned());
        Ok(())
    }
}
