//! The ports, as the markdown files provide them.

use std::io::Read;

use jiff::Timestamp;

use super::channel::attachments::Attachment;
use super::channel::cursor::Pass;
use super::channel::cursors::{self, Standing};
use super::channel::disk::Disk;
use super::channel::folder::Folder;
use super::channel::transaction::DiskTransaction;
use super::channel::{members, questions, unread, watch};
use super::delivery::{briefed, rosters, seen};
use super::ledger::{Alert, Ledger};
use super::log::excerpts::{Excerpt, Spot};
use super::log::scanner::Scanner;
use super::log::{deletions, messages, threads, zones};
use super::port::{Files, OnChange, Storage, Transaction, Views, Watch};
use super::queries::{Store, Visit, VisitUnread, VisitUntil};
use super::{Attention, Bookmark, Clues, Cursor, Filter};
use crate::Result;
use crate::protocol::message::marks::View;
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Entry, FileName, Handle, Line, Member, Message,
    MessageId, Place, Routing,
};

impl Storage for Disk {
    fn channels(&self) -> Result<Vec<ChannelName>> {
        let Some(channels) = self.home().dir("channels")? else {
            return Ok(Vec::new());
        };
        let names = channels.names()?;
        let candidates = names.iter().filter_map(|name| {
            let channel = name.parse::<ChannelName>().ok()?;
            (channel.as_str() == name && !channels.path_of(name).is_file()).then_some(channel)
        });
        let is_channel = |name: &ChannelName| {
            self.home()
                .or_report(Folder::find(self.home(), name))
                .flatten()
                .is_some()
        };
        Ok(candidates.filter(is_channel).collect())
    }

    fn conversations(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.open(channel)?.files()?;
        Ok(files
            .into_iter()
            .map(|file| Conversation::new(channel, file))
            .collect())
    }

    fn intake(
        &self,
        Conversation { channel, file }: &Conversation,
        accept: &mut dyn FnMut(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let folder = self.open_settled(channel)?;
        let mut cut_off = Vec::new();
        let mut accept = |batch: &[Message]| folder.sound_settings().and_then(|()| accept(batch));
        let count = seen::drain(&folder, file, &mut |id| cut_off.push(id), &mut accept)?;
        for id in cut_off {
            let alert = Alert::unfinished(Conversation::new(channel, file.clone()), id);
            self.home()
                .or_report(Ledger::open(self.home()).and_then(|ledger| ledger.alert(&alert)));
        }
        if rosters::are_kept(&folder, file)? {
            rosters::forget_if_routed(&*self.lock(channel)?, file)?;
        }
        match (count, file.parent()) {
            // The reply may be an outside writer's, who keeps no thread line.
            (1.., Some(parent)) => threads::mark_stale(&folder, parent),
            _ => Ok(()),
        }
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
        self.read(
            at,
            &Filter::default(),
            &mut Cursor::default(),
            &mut |entry| {
                messages.push(entry.message);
                Ok(())
            },
        )?;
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
        let scanner = self.open(&at.channel)?.read(&at.file)?;
        scanner.map_or(Ok(false), |mut scanner| scanner.has_after(id, after))
    }

    fn count(&self, channel: &ChannelName) -> Result<u64> {
        Self::count(self, channel)
    }

    fn newest_first(
        &self,
        channels: &[ChannelName],
        clues: Clues<'_>,
        admits: &dyn Fn(&Entry) -> bool,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        let mut hits = self.hits(channels, clues, admits)?;
        while let Some(entry) = hits.next()
            && visit(entry)?.is_continue()
        {}
        Ok(())
    }

    fn may_have_reply(&self, channel: &ChannelName, id: &MessageId) -> Result<Vec<Conversation>> {
        let files = self.open(channel)?.files_with(id)?;
        Ok(files
            .into_iter()
            .map(|file| Conversation::new(channel, file))
            .collect())
    }

    fn attention(
        &self,
        channels: &[ChannelName],
        counts: &dyn Fn(&Message, bool) -> bool,
    ) -> Vec<Result<Attention>> {
        self.survey(channels, counts)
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
        match self.open(&at.channel) {
            Ok(folder) => deletions::has(&folder, &at.file, id) == Ok(true),
            Err(_) => !Self::may_return(self, &at.channel, true),
        }
    }

    fn may_return(&self, channel: &ChannelName, was_seen: bool) -> bool {
        Self::may_return(self, channel, was_seen)
    }

    fn require_rules(&self, channel: &ChannelName) -> Result<()> {
        self.open(channel)?.sound_settings()
    }

    fn mark_read(
        &self,
        channel: &ChannelName,
        member: &Member,
        from: &Cursor,
        to: &Cursor,
    ) -> Result<()> {
        if from == to {
            Ok(())
        } else {
            cursors::advance(&self.open(channel)?, member, from, to)
        }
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
        unread::walk(
            &self.open(channel)?,
            None,
            cursor,
            Pass::Wait,
            &mut |entry, _| visit(entry),
        )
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
            cursor.files.insert(
                at.file.clone(),
                Bookmark::lasting(&folder, &at.file, &mut scanner, span)?,
            );
        }
        Ok(cursor)
    }

    fn set_briefed(&self, channel: &ChannelName, member: &Member, is_briefed: bool) -> Result<()> {
        if is_briefed {
            briefed::mark_briefed(&self.open(channel)?, member)
        } else {
            briefed::forget_briefing(&*self.lock(channel)?, &member.handle)
        }
    }

    fn watch(&self, only: Option<&ChannelName>, on_change: OnChange) -> Watch {
        watch::start(self.home(), only.cloned(), on_change, None)
    }

    fn disk(&self) -> Option<&Disk> {
        Some(self)
    }

    fn locate(&self, Conversation { channel, file }: &Conversation) -> String {
        let path = self
            .home()
            .channels_path()
            .join(channel.as_str())
            .join(file.to_string());
        path.display().to_string()
    }

    fn message(&self, conversation: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.look_twice(&conversation.channel, |folder| {
            messages::find(folder, &conversation.file, id, Scanner::find)
        })
    }

    fn message_at_hand(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        messages::find(
            &self.open(&at.channel)?,
            &at.file,
            id,
            Scanner::find_quickly,
        )
    }

    fn may_have_unseen(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        let files = self.settled.sift(&self.open_settled(channel)?)?;
        Ok(files
            .into_iter()
            .map(|file| Conversation::new(channel, file))
            .collect())
    }

    fn has_unseen(&self, at: &Conversation) -> Result<bool> {
        seen::has_unseen(&self.open(&at.channel)?, &at.file)
    }

    fn rosters(&self, at: &Conversation, batch: &[&MessageId]) -> Result<Vec<(usize, Channel)>> {
        rosters::of_batch(&self.open(&at.channel)?, &at.file, batch)
    }

    fn is_replaced(&self, channel: &ChannelName, member: &Member) -> Result<bool> {
        let folder = self.open(channel)?;
        let cursor = cursors::load(&folder, member)?;
        let Some(id) = cursor.last_read(&FileName::Root) else {
            return Ok(false);
        };
        // A delete of our own moves the cursors off the message first.
        Ok(folder.root()?.find(&id)?.is_none())
    }

    fn awaits_reply(&self, channel: &ChannelName, id: &MessageId) -> bool {
        self.open(channel)
            .is_ok_and(|folder| questions::is_open(&folder, id))
    }

    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        self.look_twice(channel, |folder| threads::parent_author(folder, parent))
    }

    fn standing(&self, at: &Conversation, member: &Member, id: &MessageId) -> Result<Standing> {
        let look = |folder: &Folder| cursors::standing(folder, &at.file, &member.handle, id);
        Ok(self
            .look_twice(&at.channel, look)?
            .unwrap_or(Standing::Gone))
    }

    fn has_unread(&self, at: &Conversation, member: &Member) -> Result<bool> {
        let folder = self.open(&at.channel)?;
        let Some(mut scanner) = folder.read(&at.file)? else {
            return Ok(false);
        };
        let extents = cursors::load(&folder, member)?.extents(&folder, &at.file, &mut scanner)?;
        Ok(extents.first(Pass::Read, &mut scanner)?.is_some())
    }

    fn needs_briefing(&self, channel: &ChannelName, member: &Member) -> Result<bool> {
        Ok(!briefed::is_briefed(&self.open_settled(channel)?, member)?)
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
            .replace_mark(|old: &View| old.is_named(name), view)
            .map(drop)
    }
}
