//! All that the rest of desk asks of a store, worked out from the few methods of [`Storage`].

use std::ops::ControlFlow;

use jiff::Timestamp;

use super::channel::cursor::{Cursor, Pass};
use super::channel::cursors::ReadStatus;
use super::channel::disk::Disk;
use super::generic;
use super::index::SearchHints;
use super::log::excerpts::{Excerpt, Spot};
use super::log::reading::Filter;
use super::port::{
    Attempt, ChannelChange, IsNews, OnChange, Storage, Visit, VisitUnread, VisitUntil, Watch,
};
use crate::Result;
use crate::platform::clock;
use crate::protocol::api::wire::Conditions;
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Entry, FileName, Handle, Member, Message,
    MessageId, Place, Routing,
};
use crate::store::delivery::rosters::Roster;

/// What one channel has for the operator.
#[derive(Debug)]
pub struct Attention {
    pub routing: Routing,
    /// The messages from which the inbox works out which calls are open. A call is a message that
    /// mentions the operator. The list has at least the open calls, and the operator's messages
    /// that may answer any call in it.
    ///
    /// Each conversation's messages are newest first, and the main conversation's come last.
    pub calls: Vec<Entry>,
    /// How many unread messages are news to the operator.
    pub unread: u64,
}

/// The queries on a [`Storage`].
///
/// `impl Store for Mine {}` is enough. The defaults read whole conversations, so a large store
/// overrides those that it can answer faster.
pub trait Store: Storage {
    /// Visits one conversation, oldest first, and moves `cursor` to its end.
    fn read(
        &self,
        at: &Conversation,
        filter: &Filter,
        cursor: &mut Cursor,
        visit: Visit<'_>,
    ) -> Result<()> {
        generic::read(self, at, filter, cursor, visit)
    }

    fn message(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        let entries = generic::entries(self, at)?;
        Ok(entries.into_iter().find(|entry| entry.message.id == *id))
    }

    /// Like [`Self::message`], but may miss a message that takes long to find.
    fn find_message_quickly(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.message(at, id)
    }

    fn last_id(&self, at: &Conversation) -> Result<Option<MessageId>> {
        Ok(self.messages(at)?.pop().map(|message| message.id))
    }

    /// Whether the message `id` exists. The search for it may stop at `after`.
    fn has_after(
        &self,
        at: &Conversation,
        id: &MessageId,
        _after: Option<&MessageId>,
    ) -> Result<bool> {
        Ok(self.message(at, id)?.is_some())
    }

    /// Returns who wrote a thread's parent, or `None` if there is no such parent.
    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        let entry = self.message(&Conversation::root(channel), parent)?;
        Ok(entry.map(|entry| entry.message.author))
    }

    /// Counts the messages in the main conversation.
    fn count(&self, channel: &ChannelName) -> Result<u64> {
        Ok(self.messages(&Conversation::root(channel))?.len() as u64)
    }

    /// Visits the messages in these channels that pass `is_match`, newest first.
    fn newest_first(
        &self,
        channels: &[ChannelName],
        _: SearchHints<'_>,
        is_match: &dyn Fn(&Entry) -> bool,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        generic::newest_first(self, channels, is_match, visit)
    }

    /// Lists at least the conversations that hold a reply with this id, in their usual order.
    fn reply_candidates(&self, channel: &ChannelName, _: &MessageId) -> Result<Vec<Conversation>> {
        self.conversations(channel)
    }

    /// Finds what the inbox needs to know of each of these channels.
    fn attention(&self, channels: &[ChannelName], is_news: IsNews<'_>) -> Vec<Result<Attention>> {
        let attention_of = |name| {
            let channel = self.channel(name)?;
            Ok(Attention {
                routing: channel.routing,
                calls: generic::all_entries_reversed(self, &channel.name)?,
                unread: count_news(self, &channel, is_news)?,
            })
        };
        channels.iter().map(attention_of).collect()
    }

    /// Returns a number that rises with a message's place in its conversation.
    fn position(&self, at: &Conversation, id: &MessageId) -> Result<Option<u64>> {
        let messages = self.messages(at)?;
        let index = messages.iter().position(|message| message.id == *id);
        Ok(index.map(|index| index as u64))
    }

    /// Finds the first message by `author` in a conversation, or in what follows `after`.
    fn first_by(
        &self,
        at: &Conversation,
        after: Option<&MessageId>,
        author: &Handle,
    ) -> Result<Option<MessageId>> {
        let messages = self.messages(at)?;
        let start = match messages
            .iter()
            .position(|message| Some(&message.id) == after)
        {
            Some(index) => index + 1,
            None => 0,
        };
        let first = messages[start..]
            .iter()
            .find(|message| message.author.is(author));
        Ok(first.map(|message| message.id.clone()))
    }

    fn joined_at(&self, _: &ChannelName, member: &Member) -> Option<Timestamp> {
        let local_time = member.joined.as_str().parse().ok()?;
        let (earliest, _) = clock::instants(local_time)?;
        Some(earliest)
    }

    /// Whether a message that is missing was deleted through desk. If not, it may come back.
    fn was_deleted(&self, _: &Conversation, _: &MessageId) -> bool {
        true
    }

    /// Whether a channel that is missing may come back. `was_seen` says if the caller has seen it.
    fn may_return(&self, _: &ChannelName, _was_seen: bool) -> bool {
        false
    }

    /// Fails if a channel's routing, limits and mutes cannot be read. Then nobody may be woken.
    fn require_valid_rules(&self, _: &ChannelName) -> Result<()> {
        Ok(())
    }

    /// Reads up to `reach` messages on either side of `spot`. Returns `None` if that message is
    /// gone.
    fn excerpt(&self, at: &Conversation, spot: &Spot, reach: usize) -> Result<Option<Excerpt>> {
        generic::excerpt(self, at, spot, reach)
    }

    /// Visits what lies after `cursor`, in one conversation or in all, oldest first. The cursor
    /// moves past what `visit` takes.
    fn read_after(
        &self,
        channel: &ChannelName,
        only: Option<&FileName>,
        cursor: &mut Cursor,
        visit: VisitUnread<'_>,
    ) -> Result<()> {
        generic::read_after(self, channel, only, cursor, Pass::Read, visit)
    }

    /// Visits what neither a read nor a wait has passed, and moves only the wait's part of
    /// `cursor`.
    fn read_unwaited(
        &self,
        channel: &ChannelName,
        cursor: &mut Cursor,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        let mut visit = |entry, _was_waited| visit(entry);
        generic::read_after(self, channel, None, cursor, Pass::Wait, &mut visit)
    }

    /// Visits a member's unread messages. A store may leave out all but each conversation's last
    /// `depth`.
    fn recent_unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        _depth: usize,
        visit: &mut dyn FnMut(&FileName, Message),
    ) -> Result<()> {
        let mut visit = |entry: Entry| visit(&entry.conversation.file, entry.message);
        self.unread(channel, member, &mut visit)?;
        Ok(())
    }

    /// Visits what a member has not read, and stores nothing. Returns the member's cursor before
    /// and after those messages, which [`Self::mark_read`] takes as `from` and `to`.
    fn unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        visit: &mut dyn FnMut(Entry),
    ) -> Result<(Cursor, Cursor)> {
        let from = self.cursor(channel, member)?;
        let mut to = from.clone();
        self.read_after(channel, None, &mut to, &mut |entry, _| {
            visit(entry);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((from, to))
    }

    fn has_unread(&self, at: &Conversation, member: &Member) -> Result<bool> {
        let cursor = self.cursor(&at.channel, member)?;
        Ok(self.last_id(at)? != cursor.last_read(&at.file))
    }

    /// Returns whether a member has read a message. One that a wait has passed counts as read.
    fn read_status(
        &self,
        at: &Conversation,
        member: &Member,
        id: &MessageId,
    ) -> Result<ReadStatus> {
        generic::read_status(self, at, member, id)
    }

    /// Returns a cursor that is past everything in the channel.
    fn cursor_at_end(&self, channel: &ChannelName) -> Result<Cursor> {
        let mut cursor = Cursor::default();
        self.read_after(channel, None, &mut cursor, &mut |_, _| {
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(cursor)
    }

    /// Returns a cursor that is just past one message.
    fn cursor_after(&self, at: &Conversation, id: &MessageId) -> Result<Cursor> {
        Ok(generic::cursor_after(at, id))
    }

    /// Stores the bookmarks in which `to` differs from `from`. A bookmark only moves forward.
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
        let mut transaction = self.begin(channel)?;
        let mut cursor = self.cursor(channel, member)?;
        generic::advance(self, channel, &mut cursor, from, to)?;
        transaction.save_cursor(member, &cursor)?;
        transaction.commit()
    }

    /// Makes each of these messages unread again, with all that follows it in its conversation.
    fn mark_unread(&self, channel: &ChannelName, member: &Member, firsts: &[Place]) -> Result<()> {
        let mut transaction = self.begin(channel)?;
        let mut cursor = self.cursor(channel, member)?;
        generic::rewind(self, channel, &mut cursor, firsts)?;
        transaction.save_cursor(member, &cursor)?;
        transaction.commit()
    }

    /// Appends a message that needs no check, and returns once it is durable.
    fn append(&self, to: &Conversation, message: &Message, attempt: Attempt<'_>) -> Result<()> {
        let mut transaction = self.begin(&to.channel)?;
        transaction.append(to, message, attempt, &Conditions::default())?;
        transaction.commit()
    }

    /// Returns where an agent can find the conversation, as prompts show it.
    fn locate(&self, conversation: &Conversation) -> String {
        conversation.to_string()
    }

    /// Reports changes in one channel, or in all. Without it, readers and the server poll.
    fn watch(&self, _only: Option<&ChannelName>, _: OnChange) -> Watch {
        Box::new(())
    }

    /// Lists at least the conversations for which [`Storage::intake`] has something.
    fn unseen_candidates(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        self.conversations(channel)
    }

    /// Whether a conversation has messages that [`Storage::intake`] has yet to hand over. The
    /// default is false, so that no caller waits on a store that cannot tell.
    fn has_unseen(&self, _: &Conversation) -> Result<bool> {
        Ok(false)
    }

    /// Whether [`Storage::intake`] has handed over one message.
    fn is_taken_in(&self, _: &Conversation, _: &MessageId) -> bool {
        false
    }

    /// Returns the members and rules that applied when the messages of `batch` were posted, if they
    /// have changed since. Each earlier version of the channel comes with how many of `batch` were
    /// posted before it changed, oldest first. The other messages were posted under the present
    /// version.
    fn rosters(&self, _: &Conversation, _batch: &[&MessageId]) -> Result<Vec<Roster>> {
        Ok(Vec::new())
    }

    /// Whether another program has replaced the main conversation since a member last read it.
    fn is_replaced(&self, _: &ChannelName, _: &Member) -> Result<bool> {
        Ok(false)
    }

    /// Whether a member has yet to get its briefing. By default, nobody is briefed.
    fn needs_briefing(&self, _: &ChannelName, _: &Member) -> Result<bool> {
        Ok(false)
    }

    fn set_briefed(&self, _: &ChannelName, _: &Member, _is_briefed: bool) -> Result<()> {
        Ok(())
    }

    /// Whether the author of a message is waiting for replies in its thread.
    fn awaits_reply(&self, _: &ChannelName, _: &MessageId) -> bool {
        false
    }

    /// Returns this store as a [`Disk`], if it is one. Only that can be checked, be shared with a
    /// fleet, or record who is waiting for an answer.
    fn disk(&self) -> Option<&Disk> {
        None
    }
}

/// Counts the operator's unread messages that are news, by reading them all.
pub(super) fn count_news(
    store: &(impl Store + ?Sized),
    channel: &Channel,
    is_news: IsNews<'_>,
) -> Result<u64> {
    let operator = channel.require_member(&Handle::human())?;
    let mut cursor = store.cursor(&channel.name, operator)?;
    let mut count = 0;
    let mut visit = |entry: Entry, was_waited| {
        if is_news(&entry.message, was_waited) {
            count += 1;
        }
        Ok(ControlFlow::Continue(()))
    };
    store.read_after(&channel.name, None, &mut cursor, &mut visit)?;
    Ok(count)
}

/// Applies `change` in a transaction. If it fails, nothing is written.
pub fn change_channel<T>(
    store: &dyn Store,
    name: &ChannelName,
    change: impl Fn(&mut ChannelChange) -> Result<T>,
) -> Result<T> {
    // Try the change on a copy first. Beginning a transaction adopts a channel that Desk wrote, and
    // a change that is refused must leave such a channel untouched.
    change(&mut ChannelChange::from(store.channel(name)?))?;

    let mut transaction = store.begin(name)?;
    let mut changed = ChannelChange::from(store.channel(name)?);
    let result = change(&mut changed)?;
    transaction.save(&changed)?;
    transaction.commit()?;
    Ok(result)
}
