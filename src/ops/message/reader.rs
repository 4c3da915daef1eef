//! Shows the messages that are wanted, marks unread ones as read, and follows new ones.

use std::cell::OnceCell;
use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Duration;

use super::absence;
use super::addressees::Addressees;
use super::{lookup, wait};
use crate::ops::context::Context;
use crate::ops::sink::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, MessageId};
use crate::store::{Change, Cursor, Filter, Since};
use crate::{Error, Result};

/// File events are only hints, so a follower also looks this often.
const FOLLOW_SWEEP: Duration = Duration::from_secs(30);

/// A follower's place is lost when the message under it is deleted, and it looks back a little.
const FOLLOW_MEMORY: usize = 256;

#[derive(Clone, Debug)]
pub enum Wanted {
    Matching(Filter),
    /// With `marks`, the messages count as read afterwards.
    Unread {
        marks: bool,
    },
}

/// Shows the selected messages and, with `follow`, every later one until the sink fails.
///
/// For the main conversation, "unread" and "later" take in its threads too.
pub fn read(
    cx: &Context<'_>,
    conversation: &Conversation,
    selection: &Wanted,
    follow: bool,
    sink: &mut dyn Sink,
) -> Result<()> {
    lookup::parent_author(cx.store, conversation)?;
    let channel = &conversation.channel;
    if let Wanted::Matching(Filter {
        since: Some(Since::Id(id)),
        ..
    }) = selection
        && let Some(parent) = lookup::message(cx.store, conversation, id)?.thread
        && conversation.file == FileName::Root
    {
        return Err(Error::refused(format!("{id} is a reply")).hint(format!(
            "read its thread: desk channels read {channel} {parent} --since {id}"
        )));
    }
    let (hints, changes) = mpsc::channel();
    let _watch = follow.then(|| {
        cx.store
            .watch(Some(channel), Box::new(move |c| drop(hints.send(c))))
    });
    let mut reader = Reader {
        cx,
        channel,
        sink,
        member: None,
        marks: false,
        cursor: Cursor::default(),
        shown: VecDeque::new(),
    };
    let scope = Some(&conversation.file).filter(|file| **file != FileName::Root);
    match selection {
        Wanted::Unread { marks } => {
            reader.marks = *marks;
            let member = cx.member(&cx.store.channel(channel)?)?.clone();
            reader.cursor = cx.store.cursor(channel, &member)?;
            reader.member = Some(member);
            reader.catch_up(scope)?;
        }
        Wanted::Matching(filter) => reader.start(conversation, filter, follow)?,
    }
    if !follow {
        return Ok(());
    }
    loop {
        let first = changes
            .recv_timeout(FOLLOW_SWEEP)
            .unwrap_or(Change::Everything);
        for change in changes.try_iter().chain([first]).collect::<BTreeSet<_>>() {
            let caught_up = match change {
                Change::Conversation(changed) => reader.catch_up(scope.or(Some(&changed.file))),
                Change::Everything | Change::Channel(_) => reader.catch_up(scope),
                Change::Members(_) => Ok(()),
            };
            absence::outlast(cx.store, channel, true, caught_up)?;
        }
    }
}

struct Reader<'a> {
    cx: &'a Context<'a>,
    channel: &'a ChannelName,
    sink: &'a mut dyn Sink,
    /// Whose unread messages these are.
    member: Option<Member>,
    marks: bool,
    cursor: Cursor,
    shown: VecDeque<(FileName, MessageId)>,
}

fn remember(shown: &mut VecDeque<(FileName, MessageId)>, entry: Entry) {
    shown.truncate(FOLLOW_MEMORY - 1);
    shown.push_front((entry.conversation.file, entry.message.id));
}

impl Reader<'_> {
    fn start(&mut self, conversation: &Conversation, filter: &Filter, follow: bool) -> Result<()> {
        if follow {
            self.cursor = self.cx.store.cursor_at_end(self.channel)?;
            let recent = Filter {
                since: None,
                last: Some(FOLLOW_MEMORY as u64),
            };
            self.cx.store.read(
                conversation,
                &recent,
                &mut Cursor::default(),
                &mut |entry| {
                    remember(&mut self.shown, entry);
                    Ok(())
                },
            )?;
        }
        self.cx
            .store
            .read(conversation, filter, &mut self.cursor, &mut |entry| {
                self.sink.show(&entry)
            })?;
        self.sink.flush()
    }

    fn catch_up(&mut self, only: Option<&FileName>) -> Result<()> {
        let cx = self.cx;
        let channel = self.channel;
        let before = self.marks.then(|| self.cursor.clone());
        let whole = OnceCell::new();
        let addressees = OnceCell::new();
        let is_new = |entry: &Entry, was_waited: bool| -> Result<bool> {
            let Some(member) = &self.member else {
                return Ok(true);
            };
            let is_own = entry.message.author.is(&member.handle);
            if is_own || !was_waited {
                return Ok(!is_own);
            }
            // A wait has shown what addresses the member, and left the rest.
            let whole = whole
                .get_or_init(|| cx.store.channel(channel))
                .as_ref()
                .map_err(Error::clone)?;
            let addressees = addressees.get_or_init(|| Addressees::in_context(cx, whole));
            Ok(!addressees.include(entry, member)?
                || wait::was_withheld(addressees, entry, member)?)
        };
        let mut is_full = false;
        cx.store
            .read_after(channel, only, &mut self.cursor, &mut |entry, was_waited| {
                let is_it = |(file, id): &(_, _)| {
                    (file, id) == (&entry.conversation.file, &entry.message.id)
                };
                if !is_new(&entry, was_waited)? || self.shown.iter().any(is_it) {
                    return Ok(ControlFlow::Continue(()));
                }
                is_full = !self.sink.has_room(&entry);
                if is_full {
                    return Ok(ControlFlow::Break(()));
                }
                self.sink.show(&entry)?;
                remember(&mut self.shown, entry);
                Ok(ControlFlow::Continue(()))
            })?;
        if is_full {
            let mut left = 0;
            cx.store.read_after(
                channel,
                only,
                &mut self.cursor.clone(),
                &mut |entry, was_waited| {
                    left += u64::from(is_new(&entry, was_waited)?);
                    Ok(ControlFlow::Continue(()))
                },
            )?;
            self.sink.preface(Preface::Left(left))?;
        }
        let (Some(member), Some(before)) = (&self.member, before) else {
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
