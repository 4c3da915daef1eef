//! All that the rest of desk asks of a store, worked out from the few methods of [`Storage`].

use std::ops::ControlFlow;

use regex::bytes::Regex;

use super::channel::cursors::{Cursor, Pass, Standing};
use super::channel::disk::Disk;
use super::generic;
use super::log::excerpts::{Excerpt, Spot};
use super::log::reading::Filter;
use super::port::{Attempt, ChannelChange, OnChange, Storage, Watch};
use crate::Result;
use crate::protocol::wire::Conditions;
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Entry, FileName, Member, Message, MessageId,
};

pub type Visit<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

/// The flag is set for a message that a `wait` has already passed.
pub type VisitUnread<'a> = &'a mut dyn FnMut(Entry, bool) -> Result<ControlFlow<()>>;

pub type VisitUntil<'a> = &'a mut dyn FnMut(Entry) -> Result<ControlFlow<()>>;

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
        Ok(generic::entries(self, at)?.into_iter().find(|entry| entry.message.id == *id))
    }

    /// Like [`Self::message`], but may miss a message that takes long to find.
    fn message_at_hand(&self, at: &Conversation, id: &MessageId) -> Result<Option<Entry>> {
        self.message(at, id)
    }

    fn last_id(&self, at: &Conversation) -> Result<Option<MessageId>> {
        Ok(self.messages(at)?.pop().map(|message| message.id))
    }

    /// Whether the message `id` exists. It cannot stand before `after`.
    fn has_after(
        &self,
        at: &Conversation,
        id: &MessageId,
        _after: Option<&MessageId>,
    ) -> Result<bool> {
        Ok(self.message(at, id)?.is_some())
    }

    /// Who wrote a thread's parent. `None` if there is no such parent.
    fn parent_author(&self, channel: &ChannelName, parent: &MessageId) -> Result<Option<Author>> {
        Ok(self.message(&Conversation::root(channel), parent)?.map(|entry| entry.message.author))
    }

    /// How many messages the main conversation has.
    fn count(&self, channel: &ChannelName) -> Result<u64> {
        Ok(self.messages(&Conversation::root(channel))?.len() as u64)
    }

    /// Visits the messages that pass `admits`, newest first. A store may skip those whose stored
    /// bytes do not match `hint`.
    fn newest_first(
        &self,
        conversations: Vec<Conversation>,
        _hint: Option<&Regex>,
        admits: &dyn Fn(&Entry) -> bool,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        generic::newest_first(self, &conversations, admits, visit)
    }

    /// Up to `reach` messages on either side. `None` if the message at `spot` is gone.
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

    /// Visits what neither a read nor a wait has passed, and moves only the wait's part of `cursor`.
    fn read_unwaited(
        &self,
        channel: &ChannelName,
        cursor: &mut Cursor,
        visit: VisitUntil<'_>,
    ) -> Result<()> {
        generic::read_after(self, channel, None, cursor, Pass::Wait, &mut |entry, _| visit(entry))
    }

    /// Visits a member's unread messages. A store may leave out all but each conversation's last `depth`.
    fn recent_unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        _depth: usize,
        visit: &mut dyn FnMut(&FileName, Message),
    ) -> Result<()> {
        let mut visit = |entry: Entry| visit(&entry.conversation.file, entry.message);
        self.unread(channel, member, &mut visit).map(drop)
    }

    /// Visits what a member has not read. Returns the arguments for [`Self::mark_read`].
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
        Ok(self.last_id(at)?.as_ref() != cursor.last_read(&at.file))
    }

    fn standing(&self, at: &Conversation, member: &Member, id: &MessageId) -> Result<Standing> {
        generic::standing(self, at, member, id)
    }

    /// A cursor that is past everything in the channel.
    fn cursor_at_end(&self, channel: &ChannelName) -> Result<Cursor> {
        let mut cursor = Cursor::default();
        self.read_after(channel, None, &mut cursor, &mut |_, _| Ok(ControlFlow::Continue(())))?;
        Ok(cursor)
    }

    /// A cursor that is just past one message.
    fn cursor_after(&self, at: &Conversation, id: &MessageId) -> Result<Cursor> {
        Ok(generic::cursor_after(at, id))
    }

    /// Stores the places in which `to` differs from `from`. Another reader may have moved others.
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
        let cursor = self.cursor(channel, member)?.moved(from, to);
        transaction.save_cursor(member, &cursor)?;
        transaction.commit()
    }

    /// Appends a message that needs no check, and returns once it is durable.
    fn append(&self, to: &Conversation, message: &Message, attempt: Attempt<'_>) -> Result<()> {
        let mut transaction = self.begin(&to.channel)?;
        transaction.append(to, message, attempt, &Conditions::default())?;
        transaction.commit()
    }

    /// Where an agent can find the conversation, as prompts show it.
    fn locate(&self, conversation: &Conversation) -> String {
        conversation.to_string()
    }

    /// Reports changes in one channel, or in all. Without it, readers and the server poll.
    fn watch(&self, _only: Option<&ChannelName>, _: OnChange) -> Watch {
        Box::new(())
    }

    /// At least the conversations for which [`Storage::intake`] has something.
    fn may_have_unseen(&self, channel: &ChannelName) -> Result<Vec<Conversation>> {
        self.conversations(channel)
    }

    /// Whether [`Storage::intake`] has yet to hand over something of a conversation. By default it
    /// is not known, and nobody waits for that.
    fn has_unseen(&self, _: &Conversation) -> Result<bool> {
        Ok(false)
    }

    /// Returns earlier forms of the channel, oldest first, each with how many of `batch` were posted
    /// by its end. The rest were posted under the present form.
    fn rosters(&self, _: &Conversation, _batch: &[&MessageId]) -> Result<Vec<(usize, Channel)>> {
        Ok(Vec::new())
    }

    /// Whether another program has replaced the main conversation since a member last read it.
    fn is_replaced(&self, _: &ChannelName, _: &Member) -> Result<bool> {
        Ok(false)
    }

    /// By default, nobody is briefed.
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

    /// The markdown files, if they are this store. Only they can be checked, be shared with a
    /// fleet, or record who is waiting for an answer.
    fn disk(&self) -> Option<&Disk> {
        None
    }
}

/// Applies `change` in a transaction. If it fails, nothing is written.
pub fn change_channel<T>(
    store: &dyn Store,
    name: &ChannelName,
    change: impl Fn(&mut ChannelChange) -> Result<T>,
) -> Result<T> {
    // A rehearsal comes first, because a transaction adopts a channel that Desk wrote.
    change(&mut store.channel(name)?.into())?;
    let mut transaction = store.begin(name)?;
    let mut changed = ChannelChange::from(store.channel(name)?);
    let result = change(&mut changed)?;
    transaction.save(&changed)?;
    transaction.commit().map(|()| result)
}
