//! Answers a request to read or to search, whoever makes it.

use jiff::civil::DateTime;

use super::reader::{self, Paged, Sink};
use super::search::{self, Criteria, Pattern};
use super::{lookup, react};
use crate::Result;
use crate::ops::access::Scope;
use crate::ops::identity;
use crate::platform::clock;
use crate::protocol::marks::Reaction;
use crate::protocol::queries::{After, Moment, Preface, Reading, Search, Selection};
use crate::protocol::{Conversation, Entry};
use crate::store::{Disk, Filter, Since, Store};

fn local(moment: Moment) -> DateTime {
    match moment {
        Moment::Instant(at) => clock::local(at),
        Moment::Local(at) => at,
    }
}

struct Only<'a>(Criteria, &'a mut dyn Sink);

impl Sink for Only<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if self.0.admits(entry) { self.1.show(entry) } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        self.1.flush()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.1.preface(preface)
    }
}

pub fn read(
    disk: &Disk,
    Reading { channel, thread, selection, identity }: &Reading,
    sink: &mut dyn Sink,
) -> Result<()> {
    let Selection { message, last, since, unread, view, follow, for_a_person, paged } =
        selection.clone();
    let (conversation, home) = (Conversation::new(channel, thread.clone()), disk.home());
    if let Some(id) = &message {
        return sink.show(&lookup::message(disk, &conversation, id)?);
    }
    let since = since.map(|after| match after {
        After::Message(id) => Since::Id(id),
        After::Moment(moment) => Since::Time(local(moment)),
    });
    let (filter, mut criteria) = (Filter { since, last }, Criteria::default());
    if let Some(name) = &view {
        let me = identity::resolve(&disk.channel(channel)?, identity)?.handle.clone();
        criteria = Criteria::of_view(&react::view(home, name)?.filter, me)?;
    }
    if for_a_person {
        let mut reactions: Vec<Reaction> = home.or_report(home.marks()).unwrap_or_default();
        reactions.retain(|reaction| reaction.address.conversation.channel == *channel);
        sink.preface(Preface::Reactions(reactions))?;
    }
    match thread {
        _ if unread || view.is_some() || filter != Filter::default() => {}
        None => {
            let whole = disk.channel(channel)?;
            let mut members: Vec<_> =
                whole.members.into_iter().map(|member| member.handle).collect();
            members.sort();
            sink.preface(Preface::Heading { channel: whole.name, goal: whole.goal, members })?;
        }
        Some(parent) if for_a_person => {
            let parent = disk.message(&Conversation::root(channel), parent)?;
            parent.into_iter().try_for_each(|parent| sink.show(&Entry { replies: 0, ..parent }))?;
        }
        Some(_) => {}
    }
    let selection = if unread {
        reader::Wanted::Unread(identity.clone())
    } else {
        reader::Wanted::Matching(filter)
    };
    let mut sink = Only(criteria, sink);
    if paged && !follow {
        return reader::read(disk, &conversation, &selection, follow, &mut Paged::new(&mut sink));
    }
    reader::read(disk, &conversation, &selection, follow, &mut sink)
}

pub fn pattern(search: &Search) -> Result<Pattern> {
    if search.regex { Pattern::regex(&search.query) } else { Pattern::literal(&search.query) }
}

/// `text` is the [`pattern`] of `wanted`.
pub fn search(
    disk: &Disk,
    scope: &Scope,
    wanted: Search,
    text: Pattern,
    sink: &mut dyn Sink,
) -> Result<()> {
    let Search { mut channels, author, mentions, has_thread, since, last, .. } = wanted;
    channels.sort();
    channels.dedup();
    channels.iter().try_for_each(|channel| scope.require(disk, channel))?;
    let channels = if channels.is_empty() { scope.channels(disk)? } else { channels };
    let criteria =
        Criteria { text: Some(text), author, mentions, has_thread, since: since.map(local) };
    search::search(disk, &channels, &criteria)?
        .take(last.unwrap_or(usize::MAX))
        .try_for_each(|hit| sink.show(&hit))
}
