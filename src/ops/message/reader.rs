//! Shows the messages that are wanted, marks unread ones as read, and follows new ones.

use std::cell::OnceCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use super::addressees::Addressees;
use super::{absence, held, lookup};
use crate::ops::context::Context;
use crate::ops::sink::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::{Channel, ChannelName, Conversation, Entry, FileName, Member, MessageId};
use crate::store::{Change, Cursor, Filter, Since};
use crate::{Error, Result};

/// File events are only hints, so a follower also looks this often.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

/// A follower reads a few messages again if the one at its cursor is deleted. It remembers this
/// many, so that it shows none twice.
const FOLLOW_MEMORY: usize = 256;

#[derive(Clone, Debug)]
pub enum Wanted {
    Matching(Filter),
    /// With `marks`, the messages count as read afterwards.
    Unread {
        marks: bool,
    },
}

/// Shows the wanted messages. For the main conversation, "unread" includes its threads.
pub fn read(
    cx: &Context<'_>,
    conversation: &Conversation,
    wanted: &Wanted,
    sink: &mut dyn Sink,
) -> Result<()> {
    check_request(cx, conversation, wanted)?;
    Reader::new(cx, conversation, sink).show_wanted(wanted)
}

/// Like [`read`], and then shows every later message until the sink fails. For the main
/// conversation, that includes the replies in its threads.
pub fn follow(
    cx: &Context<'_>,
    conversation: &Conversation,
    wanted: &Wanted,
    sink: &mut dyn Sink,
) -> Result<()> {
    check_request(cx, conversation, wanted)?;
    let (sender, changes) = mpsc::channel();
    let on_change = Box::new(move |change| drop(sender.send(change)));
    let _watch = cx.store.watch(Some(&conversation.channel), on_change);

    let mut reader = Reader::new(cx, conversation, sink);
    if matches!(wanted, Wanted::Matching(_)) {
        reader.skip_to_end()?;
    }
    reader.show_wanted(wanted)?;
    reader.follow(&changes)
}

/// Fails if there is no such conversation, or if the main one is to be read from a reply on.
fn check_request(cx: &Context<'_>, conversation: &Conversation, wanted: &Wanted) -> Result<()> {
    lookup::parent_author(cx.store, conversation)?;
    if let Wanted::Matching(filter) = wanted
        && let Some(Since::Id(id)) = &filter.since
        && let Some(parent) = lookup::message(cx.store, conversation, id)?.thread
        && conversation.file == FileName::Root
    {
        let channel = &conversation.channel;
        return Err(Error::refused(format!("{id} is a reply")).hint(format!(
            "read its thread: desk channels read {channel} {parent} --since {id}"
        )));
    }
    Ok(())
}

struct Reader<'a> {
    cx: &'a Context<'a>,
    conversation: &'a Conversation,
    sink: &'a mut dyn Sink,
    /// The member whose unread messages these are.
    member: Option<Member>,
    marks_read: bool,
    cursor: Cursor,
    recent: ShownMessages,
}

impl<'a> Reader<'a> {
    fn new(cx: &'a Context<'a>, conversation: &'a Conversation, sink: &'a mut dyn Sink) -> Self {
        Self {
            cx,
            conversation,
            sink,
            member: None,
            marks_read: false,
            cursor: Cursor::default(),
            recent: ShownMessages::default(),
        }
    }

    /// The one file that is read. A reader of the main conversation reads them all.
    fn only_file(&self) -> Option<&'a FileName> {
        match &self.conversation.file {
            FileName::Root => None,
            thread => Some(thread),
        }
    }

    /// Makes all that the channel has now count as shown.
    fn skip_to_end(&mut self) -> Result<()> {
        let store = self.cx.store;
        self.cursor = store.cursor_at_end(&self.conversation.channel)?;
        let newest = Filter {
            since: None,
            last: Some(FOLLOW_MEMORY as u64),
        };
        store.read(
            self.conversation,
            &newest,
            &mut Cursor::default(),
            &mut |entry| {
                self.recent.push(entry);
                Ok(())
            },
        )
    }

    fn show_wanted(&mut self, wanted: &Wanted) -> Result<()> {
        let store = self.cx.store;
        match wanted {
            Wanted::Unread { marks } => {
                let channel = &self.conversation.channel;
                let member = self.cx.member(&store.channel(channel)?)?.clone();
                self.cursor = store.cursor(channel, &member)?;
                self.member = Some(member);
                self.marks_read = *marks;
                self.catch_up(self.only_file())
            }
            Wanted::Matching(filter) => {
                let mut show = |entry: Entry| self.sink.show(&entry);
                store.read(self.conversation, filter, &mut self.cursor, &mut show)?;
                self.sink.flush()
            }
        }
    }

    fn follow(&mut self, changes: &Receiver<Change>) -> Result<()> {
        let only = self.only_file();
        loop {
            let first = changes.recv_timeout(POLL_INTERVAL);
            let mut batch: BTreeSet<Change> = changes.try_iter().collect();
            // If no event has come in time, every file is checked.
            batch.insert(first.unwrap_or(Change::Everything));
            for change in batch {
                let caught_up = match change {
                    Change::Conversation(changed) => self.catch_up(only.or(Some(&changed.file))),
                    Change::Everything | Change::Channel(_) => self.catch_up(only),
                    Change::Members(_) => Ok(()),
                };
                absence::unless_away_since_seen(
                    self.cx.store,
                    &self.conversation.channel,
                    caught_up,
                )?;
            }
        }
    }

    /// Shows what follows the cursor, in the file `only` or else in all, until the sink is full. If
    /// this reader marks messages as read, it does so once the sink has confirmed them.
    fn catch_up(&mut self, only: Option<&FileName>) -> Result<()> {
        let cx = self.cx;
        let channel = &self.conversation.channel;
        let cursor_before = if self.marks_read {
            Some(self.cursor.clone())
        } else {
            None
        };
        let unread = UnreadFilter {
            cx,
            channel_name: channel,
            member: self.member.as_ref(),
            channel: OnceCell::new(),
        };
        let addressees = OnceCell::new();

        let mut is_full = false;
        let mut show = |entry: Entry, was_waited| {
            if !unread.passes(&entry, was_waited, &addressees)? || self.recent.has(&entry) {
                return Ok(ControlFlow::Continue(()));
            }
            is_full = !self.sink.has_room(&entry);
            if is_full {
                return Ok(ControlFlow::Break(()));
            }
            self.sink.show(&entry)?;
            self.recent.push(entry);
            Ok(ControlFlow::Continue(()))
        };
        cx.store
            .read_after(channel, only, &mut self.cursor, &mut show)?;

        // The page is full. A copy of the cursor counts the rest, so that those stay unread.
        if is_full {
            let mut left = 0;
            let mut count = |entry: Entry, was_waited| {
                left += u64::from(unread.passes(&entry, was_waited, &addressees)?);
                Ok(ControlFlow::Continue(()))
            };
            cx.store
                .read_after(channel, only, &mut self.cursor.clone(), &mut count)?;
            self.sink.preface(Preface::Left(left))?;
        }

        let (Some(member), Some(before)) = (&self.member, cursor_before) else {
            return self.sink.flush();
        };
        self.sink.confirm()?;
        // Reading works in a home that we cannot write; the messages just stay unread.
        if let Err(error) = cx.store.mark_read(channel, member, &before, &self.cursor) {
            let message = format!("these messages stay unread: {error}");
            cx.home.report(&Error { message, ..error });
        }
        Ok(())
    }
}

/// Decides whether a message after a member's read mark is new to it. With no member, all are.
struct UnreadFilter<'a> {
    cx: &'a Context<'a>,
    channel_name: &'a ChannelName,
    member: Option<&'a Member>,
    /// Most reads need no members, so the channel is loaded on first use.
    channel: OnceCell<Result<Channel>>,
}

impl UnreadFilter<'_> {
    /// `was_waited` says that a `wait` has passed the message. The caller keeps the cell for
    /// `addressees`, because they borrow the channel from `self`.
    fn passes<'s>(
        &'s self,
        entry: &Entry,
        was_waited: bool,
        addressees: &OnceCell<Addressees<'s>>,
    ) -> Result<bool> {
        let Some(member) = self.member else {
            return Ok(true);
        };
        if entry.message.author.is(&member.handle) {
            return Ok(false);
        }
        if !was_waited {
            return Ok(true);
        }

        // The wait has shown what addresses the member, and left the rest.
        let channel = self
            .channel
            .get_or_init(|| self.cx.store.channel(self.channel_name));
        let channel = channel.as_ref().map_err(Error::clone)?;
        let addressees = addressees.get_or_init(|| Addressees::in_context(self.cx, channel));
        Ok(!addressees.include(entry, member)? || held::was_withheld(addressees, entry, member)?)
    }
}

/// The last messages that were shown, newest first.
#[derive(Default)]
struct ShownMessages(VecDeque<(FileName, MessageId)>);

impl ShownMessages {
    fn push(&mut self, entry: Entry) {
        self.0.truncate(FOLLOW_MEMORY - 1);
        self.0
            .push_front((entry.conversation.file, entry.message.id));
    }

    fn has(&self, entry: &Entry) -> bool {
        let mut recent = self.0.iter();
        recent.any(|(file, id)| *file == entry.conversation.file && *id == entry.message.id)
    }
}
