//! Listing, reading and following.

use std::collections::{BTreeSet, VecDeque};
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::lookup;
use crate::ops::access::Scope;
use crate::ops::identity;
use crate::protocol::queries::Preface;
use crate::protocol::wire::Identity;
use crate::protocol::{
    ChannelName, Conversation, Entry, FileName, Limits, Line, Member, MessageId, Routing,
};
use crate::store::{Change, Cursor, Disk, Filter, Since, Store};
use crate::{Error, Result};

/// File events are only hints, so a follower also looks this often.
const FOLLOW_SWEEP: Duration = Duration::from_secs(30);

/// A follower's place is lost when the message under it is deleted, and it looks back a little.
const FOLLOW_MEMORY: usize = 256;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelSummary {
    pub channel: ChannelName,
    pub goal: Line,
    pub routing: Routing,
    #[serde(flatten)]
    pub limits: Limits,
    /// In the main conversation.
    pub messages: u64,
    pub agents: usize,
}

pub fn summary(disk: &Disk, name: &ChannelName) -> Result<ChannelSummary> {
    let channel = disk.channel(name)?;
    Ok(ChannelSummary {
        messages: disk.count(name)?,
        agents: channel.members.iter().filter(|member| member.is_agent()).count(),
        channel: channel.name,
        goal: channel.goal,
        routing: channel.routing,
        limits: channel.limits,
    })
}

/// A channel that cannot be read is reported and left out.
pub fn list(disk: &Disk, scope: &Scope) -> Result<Vec<ChannelSummary>> {
    Ok(scope
        .channels(disk)?
        .iter()
        .filter_map(|name| disk.home().or_report(summary(disk, name)))
        .collect())
}

/// Where messages go. They count as read only once `flush` has succeeded.
pub trait Sink {
    fn show(&mut self, entry: &Entry) -> Result<()>;
    fn flush(&mut self) -> Result<()>;

    fn preface(&mut self, _: Preface) -> Result<()> {
        Ok(())
    }

    /// What it has no room for stays unread.
    fn has_room(&self, _: &Entry) -> bool {
        true
    }
}

/// Passes on one page. Agents' tools cut longer output, and what they cut must not count as read.
pub struct Paged<'a> {
    sink: &'a mut dyn Sink,
    bytes: usize,
    lines: usize,
}

impl<'a> Paged<'a> {
    /// These stay under the limits of all the programs that we know.
    const MAX_BYTES: usize = 20_000;
    const MAX_LINES: usize = 800;

    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self { sink, bytes: 0, lines: 0 }
    }

    /// The bytes and lines of the page with one more message, and its heading.
    fn with(&self, Entry { message, .. }: &Entry) -> (usize, usize) {
        (self.bytes + message.body.len() + 200, self.lines + message.body.lines().count() + 5)
    }
}

impl Sink for Paged<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        (self.bytes, self.lines) = self.with(entry);
        self.sink.show(entry)
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.sink.preface(preface)
    }

    fn has_room(&self, entry: &Entry) -> bool {
        let (bytes, lines) = self.with(entry);
        self.bytes == 0 || (bytes <= Self::MAX_BYTES && lines <= Self::MAX_LINES)
    }
}

#[derive(Clone, Debug)]
pub enum Wanted {
    Matching(Filter),
    Unread(Identity),
}

/// Shows the selected messages and, with `follow`, every later one until the sink fails.
///
/// For the main conversation, "unread" and "later" take in its threads too.
pub fn read(
    disk: &Disk,
    conversation: &Conversation,
    selection: &Wanted,
    follow: bool,
    sink: &mut dyn Sink,
) -> Result<()> {
    lookup::parent_author(disk, conversation)?;
    let channel = &conversation.channel;
    if let Wanted::Matching(Filter { since: Some(Since::Id(id)), .. }) = selection
        && let Some(parent) = lookup::message(disk, conversation, id)?.thread
        && conversation.file == FileName::Root
    {
        return Err(Error::refused(format!("{id} is a reply"))
            .hint(format!("read its thread: desk channels read {channel} {parent} --since {id}")));
    }
    let (hints, changes) = mpsc::channel();
    let _watch =
        follow.then(|| disk.watch_channel(channel, Box::new(move |c| drop(hints.send(c)))));
    let mut reader = Reader {
        disk,
        channel,
        sink,
        member: None,
        cursor: Cursor::default(),
        shown: VecDeque::new(),
    };
    let scope = Some(&conversation.file).filter(|file| **file != FileName::Root);
    match selection {
        Wanted::Unread(identity) => {
            let member = identity::resolve(&disk.channel(channel)?, identity)?.clone();
            reader.cursor = disk.cursor(channel, &member)?;
            reader.member = Some(member);
            reader.catch_up(scope)?;
        }
        Wanted::Matching(filter) => reader.start(conversation, filter, follow)?,
    }
    if !follow {
        return Ok(());
    }
    loop {
        let first = changes.recv_timeout(FOLLOW_SWEEP).unwrap_or(Change::Everything);
        for change in changes.try_iter().chain([first]).collect::<BTreeSet<_>>() {
            match change {
                Change::Conversation(changed) => reader.catch_up(scope.or(Some(&changed.file)))?,
                Change::Everything | Change::Channel(_) => reader.catch_up(scope)?,
                Change::Members(_) => {}
            }
        }
    }
}

struct Reader<'a> {
    disk: &'a Disk,
    channel: &'a ChannelName,
    sink: &'a mut dyn Sink,
    /// Whose unread messages these are.
    member: Option<Member>,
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
            self.cursor = self.disk.cursor_at_end(self.channel)?;
            let recent = Filter { since: None, last: Some(FOLLOW_MEMORY as u64) };
            self.disk.read(conversation, &recent, &mut Cursor::default(), &mut |entry| {
                remember(&mut self.shown, entry);
                Ok(())
            })?;
        }
        self.disk
            .read(conversation, filter, &mut self.cursor, &mut |entry| self.sink.show(&entry))?;
        self.sink.flush()
    }

    fn catch_up(&mut self, only: Option<&FileName>) -> Result<()> {
        let (disk, channel, before) = (self.disk, self.channel, self.cursor.clone());
        let mut addressees = None;
        let mut is_new = |entry: &Entry, was_waited: bool| -> Result<bool> {
            let Some(member) = &self.member else { return Ok(true) };
            if !was_waited {
                return Ok(!entry.message.author.is(&member.handle));
            }
            let known = match &addressees {
                Some(known) => known,
                None => addressees.insert(Addressees::new(disk, disk.channel(channel)?)?),
            };
            Ok(!entry.message.author.is(&member.handle) && !known.of(entry)?.contains(&member))
        };
        let mut is_full = false;
        disk.read_after(channel, only, &mut self.cursor, &mut |entry, was_waited| {
            let is_it =
                |(file, id): &(_, _)| (file, id) == (&entry.conversation.file, &entry.message.id);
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
            disk.read_after(channel, only, &mut self.cursor.clone(), &mut |entry, was_waited| {
                left += u64::from(is_new(&entry, was_waited)?);
                Ok(ControlFlow::Continue(()))
            })?;
            self.sink.preface(Preface::Left(left))?;
        }
        self.sink.flush()?;
        if let Some(member) = &self.member {
            // Reading works in a home that we cannot write; the messages just stay unread.
            let marked = self.disk.mark_read(self.channel, member, &before, &self.cursor);
            self.disk.home().or_report(marked.map_err(|mut error| {
                error.message = format!("these messages stay unread: {error}");
                error
            }));
        }
        Ok(())
    }
}
