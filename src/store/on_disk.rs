//! Implements the storage ports for [`Disk`], the store of markdown files.
//!
//! The methods are documented on their traits. Most only open a channel's folder and call into
//! `channel/`, `log/` or `delivery/`.

use std::io::Read;

use jiff::Timestamp;

use super::channel::attachments::Attachment;
use super::channel::cursor::Pass;
use super::channel::cursors::{self, ReadStatus};
use super::channel::disk::Disk;
use super::channel::folder::Folder;
use super::channel::transaction::DiskTransaction;
use super::channel::{members, questions, unread, watch};
use super::delivery::{briefed, rosters, seen};
use super::ledger::{Alert, Ledger};
use super::log::excerpts::{Excerpt, Spot};
use super::log::scanner::Scanner;
use super::log::{deletions, messages, threads, zones};
use super::port::{
    Files, IsNews, OnChange, Storage, Transaction, Views, Visit, VisitUnread, VisitUntil, Watch,
};
use super::queries::Store;
use super::{Attention, Bookmark, Cursor, Filter, Home, SearchHints};
use crate::Result;
use crate::protocol::message::marks::View;
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Entry, FileName, Handle, Line, Member, Message,
    MessageId, Place, Routing,
};
use crate::store::delivery::rosters::Roster;

fn conversations_of(channel: &ChannelName, files: Vec<FileName>) -> Vec<Conversation> {
    files
        .into_iter()
        .map(|file| Conversation::new(channel, file))
        .collect()
}

/// Tells the operator of blocks that have no end marker, and so are delivered to nobody.
fn alert_unfinished(home: &Home, conversation: &Conversation, ids: Vec<MessageId>) {
    for id in ids {
        let alert = Alert::unfinished(conversation.clone(), id);
        let recorded = Ledger::open(home).and_then(|ledger| ledger.alert(&alert));
        home.or_report(recorded);
    }
}

impl Storage for Disk {
    fn channels(&self) -> Result<Vec<ChannelName>> {
        let home = self.home();
        let Some(dir) = home.dir("channels")? else {
            return Ok(Vec::new());
        };
        let mut channels = Vec::new();
        for name in dir.names()? {
            let Ok(channel) = name.parse::<ChannelName>() else {
                continue;
            };
            // Parsing drops a leading `#`, which a channel's folder never has.
            if channel.as_str() != name || dir.path_of(&name).is_file() {
                continue;
            }
            match Folder::find(home, &channel) {
                Ok(Some(_)) => channels.push(channel),
                Ok(None) => {}
                Err(problem) => home.report(&problem),
            }
        }
        Ok(channels)
    }

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.open(channel)?.files()?;
        Ok(conversations_of(channel, files))
    }

    fn intake(
        &self,
        conversation: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let Conversation { channel, file } = conversation;
        let folder = self.open_recovered(channel)?;
        let mut unfinished = Vec::new();
        let mut accept = |batch: &[Message]| {
            // Nobody may be woken under the defaults that stand in for damaged settings.
            folder.require_valid_settings()?;
            accept(batch)
        };
        let count = seen::drain(&folder, file, &mut |id| unfinished.push(id), &mut accept)?;

        alert_unfinished(self.home(), conversation, unfinished);

        // Earlier member lists are kept only until the messages posted under them are routed.
        if rosters::are_kept(&folder, file)? {
            let locked = self.lock(channel)?;
            rosters::forget_if_routed(&locked, file)?;
        }

        // A new reply may be from an outside writer, which does not update the parent's thread
        // line.
        if count > 0
            && let Some(parent) = file.parent()
        {
            threads::mark_stale(&folder, parent)?;
        }
        Ok(())
    }

    fn channel(&self, name: &ChannelName) -> Result<Channel> {
        members::load_channel(&self.open(name)?)
    }

    fn create(&self, name: &ChannelName, goal: &Line, routing: Routing) -> Result<()> {
        self.create_channel(name, goal, routing)
    }

    fn destroy(&self, name: &ChannelName) -> Result<()> {
        self.destroy_channel(name)
    }

    fn messages(&self, at: &Conversation) -> Result<Vec<Message>> {
        let mut messages = Vec::new();
        let mut visit = |entry: Entry| {
            messages.push(entry.message);
            Ok(())
        };
        self.read(at, &Filter::default(), &mut Cursor::default(), &mut visit)?;
        Ok(messages)
    }

    fn cursor(&self, channel: &ChannelName, member: &Member) -> Result<Cursor> {
        cursors::load(&self.open(channel)?, member)
    }

    fn begin(&self, channel: &ChannelName) -> Result<Box<dyn Transaction + '_>> {
        Ok(Box::new(DiskTransaction::begin(self, channel)?))
    }
}

/// None of these reads more of a file than its answer needs.
impl Store for Disk {
    fn read(
        &self,
        at: &Conversation,
        filter: &Filter,
        cursor: &mut Cursor,
        visit: Visit<'_>,
    ) -> Result<()> {
        Self::read(self, at, filter, cursor, visit)
    }

    fn last_id(&self, at: &Conversation) -> Result<Option<MessageId>> {
        messages::last_id(&self.open(&at.channel)?, &at.file)
    }

    fn has_after(
        &self,
        at: &Conversation,
        id: &MessageId,
        after: Option<&MessageId>,
    ) -> Result<bool> {
        messages::has_after(&self.open(&at.channel)?, &at.file, id, after)
    }

    fn count(&self, channel: &ChannelName) -> Result<u64> {
        Self::count(self, channel)
    }

    fn newest_first(
        &self,
        channels: &[ChannelName],
        hints: SearchHints<'_>,
        is_match: &dyn Fn(&Entry) -> bool,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        for entry in self.search(channels, hints, is_match)? {
            if visit(entry)?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn reply_candidates(&self, channel: &ChannelName, id: &MessageId) -> Result<Vec<Conversation>> {
        let files = self.open(channel)?.files_with(id)?;
        Ok(conversations_of(channel, files))
    }

    fn attention(&self, channels: &[ChannelName], is_news: IsNews<'_>) -> Vec<Result<Attention>> {
        self.survey(channels, is_news)
    }

    fn position(&self, at: &Conversation, id: &MessageId) -> Result<Option<u64>> {
        let Some(mut scanner) = self.open(&at.channel)?.read(&at.file)? else {
            return Ok(None);
        };
        Ok(scanner.find(id)?.map(|span| span.start))
    }

    fn first_by(
        &self,
        at: &Conversation,
        after: Option<&MessageId>,
        author: &Handle,
    ) -> Result<Option<MessageId>> {
        messages::first_by(&self.open(&at.channel)?, &at.file, after, author)
    }

    fn joined_at(&self, channel: &ChannelName, member: &Member) -> Option<Timestamp> {
        zones::joined_at(&self.open(channel).ok()?, member)
    }

    fn was_deleted(&self, at: &Conversation, id: &MessageId) -> bool {
        let Ok(folder) = self.open(&at.channel) else {
            // The message is gone for good if its channel was destroyed.
            let was_seen = true;
            return !Self::may_return(self, &at.channel, was_seen);
        };
        deletions::has(&folder, &at.file, id) == Ok(true)
    }

    fn may_return(&self, channel: &ChannelName, was_seen: bool) -> bool {
        Self::may_return(self, channel, was_seen)
    }

    fn require_valid_rules(&self, channel: &ChannelName) -> Result<()> {
        self.open(channel)?.require_valid_settings()
    }

    fn mark_read(
        &self,
        channel: &ChannelName,
        member: &Member,
        from: &Cursor,
        to: &Cursor,
    ) -> Result<()> {
        if from == to {
            return Ok(());
        }
        cursors::advance(&self.open(channel)?, member, from, to)
    }

    fn mark_unread(&self, channel: &ChannelName, member: &Member, firsts: &[Place]) -> Result<()> {
        cursors::rewind(&self.open(channel)?, member, firsts)
    }

    fn is_taken_in(&self, at: &Conversation, id: &MessageId) -> bool {
        self.open(&at.channel)
            .is_ok_and(|folder| seen::has_seen(&folder, &at.file, id))
    }

    fn excerpt(&self, at: &Conversation, spot: &Spot, reach: usize) -> Result<Option<Excerpt>> {
        Self::excerpt(self, at, spot, reach)
    }

    fn read_after(
        &self,
        channel: &ChannelName,
        only: Option<&FileName>,
        cursor: &mut Cursor,
        visit: VisitUnread<'_>,
    ) -> Result<()> {
        unread::walk(&self.open(channel)?, only, cursor, Pass::Read, visit)
    }

    fn read_unwaited(
        &self,
        channel: &ChannelName,
        cursor: &mut Cursor,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        let mut visit = |entry, _was_waited| visit(entry);
        unread::walk(&self.open(channel)?, None, cursor, Pass::Wait, &mut visit)
    }

    fn recent_unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        depth: usize,
        visit: &mut dyn FnMut(&FileName, Message),
    ) -> Result<()> {
        Self::recent_unread(self, channel, member, depth, visit)
    }

    fn cursor_at_end(&self, channel: &ChannelName) -> Result<Cursor> {
        Cursor::at_end(&self.open(channel)?)
    }

    fn cursor_after(&self, at: &Conversation, id: &MessageId) -> Result<Cursor> {
        let folder = self.open(&at.channel)?;
        let mut cursor = Cursor::default();
        if let Some(mut scanner) = folder.read(&at.file)?
            && let Some(span) = scanner.find(id)?
        {
            let bookmark = Bookmark::lasting(&folder, &at.file, &mut scanner, span)?;
            cursor.set(Pass::Read, &at.file, bookmark);
        }
        Ok(cursor)
    }

    fn set_briefed(&self, channel: &ChannelName, member: &Member, is_briefed: bool) -> Result<()> {
        if is_briefed {
            briefed::mark_briefed(&self.open(channel)?, member)
        } else {
            let locked = self.lock(channel)?;
            briefed::forget_briefing(&locked, &member.handle)
        }
    }

    fn watch(&self, only: Option<&ChannelName>, on_change: OnChange) -> Watch {
        watch::start(self.home(), only.cloned(), on_change, None)
    }

    fn disk(&self) -> Option<&Disk> {
        Some(self)
    }

    fn locate(&self, conversation: &Conversation) -> String {
        let folder = self
            .home()
            .channels_path()
            .join(conversation.channel.as_str());
        let path = folder.join(conversation.file.to_string());
        path.display().to_string()
    }

    fn message(&self, conversation: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.find_or_rescue(&conversation.channel, |folder| {
            messages::find(folder, &conversation.file, id, Scanner::find)
        })
    }

    fn find_message_quickly(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        let folder = self.open(&at.channel)?;
        messages::find(&folder, &at.file, id, Scanner::find_quickly)
    }

    fn unseen_candidates(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.settled.sift(&self.open_recovered(channel)?)?;
        Ok(conversations_of(channel, files))
    }

    fn has_unseen(&self, at: &Conversation) -> Result<bool> {
        seen::has_unseen(&self.open(&at.channel)?, &at.file)
    }

    fn rosters(&self, at: &Conversation, batch: &[&MessageId]) -> Result<Vec<Roster>> {
        rosters::of_batch(&self.open(&at.channel)?, &at.file, batch)
    }

    fn is_replaced(&self, channel: &ChannelName, member: &Member) -> Result<bool> {
        let folder = self.open(channel)?;
        let cursor = cursors::load(&folder, member)?;
        let Some(id) = cursor.last_read(&FileName::Root) else {
            return Ok(false);
        };
        // When desk deletes a message, it first moves the cursors off it. So if the last message
        // that was read is missing, another program has removed it.
        Ok(folder.root()?.find(&id)?.is_none())
    }

    fn awaits_reply(&self, channel: &ChannelName, id: &MessageId) -> bool {
        self.open(channel)
            .is_ok_and(|folder| questions::is_open(&folder, id))
    }

    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        self.find_or_rescue(channel, |folder| threads::parent_author(folder, parent))
    }

    fn read_status(
        &self,
        at: &Conversation,
        member: &Member,
        id: &MessageId,
    ) -> Result<ReadStatus> {
        let status = self.find_or_rescue(&at.channel, |folder| {
            cursors::read_status(folder, &at.file, &member.handle, id)
        })?;
        Ok(status.unwrap_or(ReadStatus::Gone))
    }

    fn has_unread(&self, at: &Conversation, member: &Member) -> Result<bool> {
        let folder = self.open(&at.channel)?;
        let Some(mut scanner) = folder.read(&at.file)? else {
            return Ok(false);
        };
        let cursor = cursors::load(&folder, member)?;
        let extents = cursor.extents(&folder, &at.file, &mut scanner)?;
        Ok(extents.first_unread(Pass::Read, &mut scanner)?.is_some())
    }

    fn needs_briefing(&self, channel: &ChannelName, member: &Member) -> Result<bool> {
        Ok(!briefed::is_briefed(
            &self.open_recovered(channel)?,
            member,
        )?)
    }
}

impl Files for Disk {
    fn attach(
        &self,
        channel: &ChannelName,
        name: &str,
        content: &mut dyn Read,
        may_reuse: bool,
    ) -> Result<Attachment> {
        Self::attach(self, channel, name, content, may_reuse)
    }

    fn content(&self, channel: &ChannelName, name: &str) -> Result<Box<dyn Read + Send>> {
        Ok(Box::new(self.open_attachment(channel, name)?))
    }

    fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()> {
        Self::discard(self, channel, attachment)
    }

    fn folder(&self, channel: &ChannelName) -> String {
        self.home().attachments_path(channel).display().to_string()
    }
}

impl Views for Disk {
    fn views(&self) -> Result<Vec<View>> {
        self.home().marks()
    }

    fn replace(&self, name: &Line, view: Option<&View>) -> Result<()> {
        self.home()
            .replace_mark(|old: &View| old.is_named(name), view)?;
        Ok(())
    }
}
