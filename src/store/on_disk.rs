//! The ports, as the markdown files provide them.

use std::io::Read;
use std::ops::ControlFlow;

use super::channel::disk::Disk;
use super::channel::folder::Folder;
use super::channel::{cursors, members, questions, watch};
use super::delivery::{briefed, seen};
use super::fleet::revisions::{self, Revision};
use super::log::scanner::Scanner;
use super::log::{messages, rescue, threads};
use super::port::{Attempt, MarkAsRead, OnChange, Standing, Store, Watch};
use super::{Cursor, Filter, Since};
use crate::Result;
use crate::protocol::wire::Conditions;
use crate::protocol::{
    Author, Body, Channel, ChannelName, Conversation, Entry, Member, Message, MessageId, preamble,
};

impl Store for Disk {
    fn channels(&self) -> Result<Vec<ChannelName>> {
        let Some(channels) = self.home().dir("channels")? else { return Ok(Vec::new()) };
        let names = channels.names()?;
        let candidates = names.iter().filter_map(|name| {
            let channel = name.parse::<ChannelName>().ok()?;
            (channel.as_str() == name && !channels.path_of(name).is_file()).then_some(channel)
        });
        let is_channel = |name: &ChannelName| {
            self.home().or_report(Folder::find(self.home(), name)).flatten().is_some()
        };
        Ok(candidates.filter(is_channel).collect())
    }

    fn channel(&self, name: &ChannelName) -> Result<Channel> {
        let folder = self.open(name)?;
        let settings = folder.settings()?;
        Ok(Channel {
            name: name.clone(),
            goal: preamble::goal(folder.root()?.head()?),
            routing: settings.routing,
            limits: settings.limits,
            members: members::load(&folder, &settings)?,
        })
    }

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.open(channel)?.files()?;
        Ok(files.into_iter().map(|file| Conversation::new(channel, file)).collect())
    }

    fn locate(&self, Conversation { channel, file }: &Conversation) -> String {
        let path = self.home().channels_path().join(channel.as_str()).join(file.to_string());
        path.display().to_string()
    }

    fn message(&self, conversation: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.look_twice(&conversation.channel, |folder| {
            messages::find(folder, &conversation.file, id, Scanner::find)
        })
    }

    fn message_at_hand(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        messages::find(&self.open(&at.channel)?, &at.file, id, Scanner::find_quickly)
    }

    fn last_id(&self, Conversation { channel, file }: &Conversation) -> Result<Option<MessageId>> {
        let Some(mut scanner) = self.open(channel)?.read(file)? else { return Ok(None) };
        Ok(scanner.last()?.map(|span| span.id))
    }

    fn may_have_unseen(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.settled.sift(&self.open_settled(channel)?)?;
        Ok(files.into_iter().map(|file| Conversation::new(channel, file)).collect())
    }

    fn append(&self, to: &Conversation, message: &Message, attempt: Attempt<'_>) -> Result<()> {
        let locked = self.lock(&to.channel)?;
        let written = messages::append(&locked, &to.file, message, attempt)?;
        // Syncing outside the lock lets concurrent posts share one flush.
        drop(locked);
        written.sync()
    }

    fn append_if(
        &self,
        to: &Conversation,
        message: &Message,
        attempt: Attempt<'_>,
        conditions: &Conditions,
    ) -> Result<MessageId> {
        self.append_checked(to, message, attempt, conditions)
    }

    fn awaits_reply(&self, channel: &ChannelName, id: &MessageId) -> bool {
        self.open(channel).is_ok_and(|folder| questions::is_open(&folder, id))
    }

    fn edit(&self, conversation: &Conversation, id: &MessageId, body: &Body) -> Result<()> {
        let folder = self.lock(&conversation.channel)?;
        revisions::note(
            &folder,
            Revision { file: conversation.file.clone(), id: id.clone(), is_delete: false },
        )?;
        messages::edit(&folder, &conversation.file, id, body)
    }

    fn delete(&self, conversation: &Conversation, id: &MessageId) -> Result<()> {
        let folder = self.lock(&conversation.channel)?;
        revisions::note(
            &folder,
            Revision { file: conversation.file.clone(), id: id.clone(), is_delete: true },
        )?;
        messages::delete(&folder, &conversation.file, id)
    }

    fn intake(
        &self,
        Conversation { channel, file }: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let folder = self.open_settled(channel)?;
        match (seen::drain(&folder, file, accept)?, file.parent()) {
            // The reply may be an outside writer's, who keeps no thread line.
            (1.., Some(parent)) => threads::mark_stale(&folder, parent),
            _ => Ok(()),
        }
    }

    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        self.look_twice(channel, |folder| threads::parent_author(folder, parent))
    }

    fn standing(&self, at: &Conversation, member: &Member, id: &MessageId) -> Result<Standing> {
        let look = |folder: &Folder| cursors::standing(folder, &at.file, &member.handle, id);
        Ok(self.look_twice(&at.channel, look)?.unwrap_or(Standing::Gone))
    }

    fn has_after(&self, at: &Conversation, id: &MessageId, after: &MessageId) -> Result<bool> {
        let scanner = self.open(&at.channel)?.read(&at.file)?;
        scanner.map_or(Ok(false), |mut scanner| scanner.has_after(id, Some(after)))
    }

    fn unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<MarkAsRead> {
        let from = self.cursor(channel, member)?;
        let mut to = from.clone();
        self.read_after(channel, None, &mut to, &mut |entry, _| {
            visit(entry);
            Ok(ControlFlow::Continue(()))
        })?;
        let (disk, channel, member) = (self.clone(), channel.clone(), member.clone());
        Ok(Box::new(move || disk.mark_read(&channel, &member, &from, &to)))
    }

    fn attach_text(&self, channel: &ChannelName, name: &str, text: &str) -> Result<String> {
        Ok(self.attach(channel, name, &mut text.as_bytes(), false)?.link())
    }

    fn attachment(&self, channel: &ChannelName, name: &str) -> Result<(String, Box<dyn Read>)> {
        let file = self.open_attachment(channel, name)?;
        let path = self.home().attachments_path(channel).join(name);
        Ok((path.display().to_string(), Box::new(file)))
    }

    fn visit_after(
        &self,
        conversation: &Conversation,
        after: Option<&MessageId>,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<()> {
        let filter = Filter { since: after.cloned().map(Since::Id), last: None };
        self.read(conversation, &filter, &mut Cursor::default(), &mut |entry| {
            visit(entry);
            Ok(())
        })
    }

    fn has_unread(&self, at: &Conversation, member: &Member) -> Result<bool> {
        let folder = self.open(&at.channel)?;
        let Some(mut scanner) = folder.read(&at.file)? else { return Ok(false) };
        let start = cursors::load(&folder, member)?.resume(&at.file, &mut scanner)?;
        Ok(scanner.next(start)?.is_some())
    }

    fn needs_briefing(&self, channel: &ChannelName, member: &Member) -> Result<bool> {
        Ok(!briefed::is_briefed(&self.open_settled(channel)?, member)?)
    }

    fn mark_briefed(&self, channel: &ChannelName, member: &Member) -> Result<()> {
        briefed::mark_briefed(&self.open(channel)?, member)
    }

    fn watch(&self, on_change: OnChange) -> Watch {
        watch::start(self.home(), None, on_change)
    }

    fn tidy(&self, channel: &ChannelName) -> Result<()> {
        let folder = self.open(channel)?;
        if !threads::has_stale_lines(&folder)?
            && !rescue::has_links(&folder)?
            && !folder.dir.has_drafts()?
        {
            return Ok(());
        }
        let locked = self.lock(channel)?;
        locked.dir.remove_drafts()?;
        threads::refresh_stale_lines(&locked)
    }
}
