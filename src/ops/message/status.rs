//! What has become of one message, for each of its recipients.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::addressees::Addressees;
use super::lookup;
use crate::Result;
use crate::fs::home::Home;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ports::Parts;
use crate::protocol::Place;
use crate::protocol::queue::{Event, EventKind, Item, ItemState, Pending, State, Status};
use crate::protocol::receipt::{Receipt, ReceiptState};
use crate::protocol::wire::Target;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, MessageId};
use crate::store::ledger::{Wake, WakeState};
use crate::store::{Cursor, EngineFiles, Filter, Since, Standing, Store};

type Finding = (ReceiptState, Option<String>);

struct Inquiry<'a> {
    home: &'a Home,
    store: &'a dyn Store,
    entry: &'a Entry,
    place: Place,
    statuses: &'a [Status],
    events: Vec<Event>,
    wakes: Vec<Wake>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MessageStatus(pub Target);

impl Operation for MessageStatus {
    type Reply = Vec<Receipt>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.server.receipts(cx, &self.0)
    }
}

/// The receipts as this host knows them. `statuses` are the engine's.
pub fn receipts(
    home: &Home,
    parts: &Parts,
    at: &Conversation,
    id: &MessageId,
    statuses: &[Status],
) -> Result<Vec<Receipt>> {
    let store = &*parts.store;
    let entry = &lookup::message(store, at, id)?;
    let channel = store.channel(&at.channel)?;
    let addressees = Addressees::new(home, parts, &channel);
    let place = Place { file: entry.conversation.file.clone(), id: id.clone() };
    let mut events = EngineFiles::new(home.clone()).events()?;
    events.retain(|event| event.channel.as_ref() == Some(&at.channel));
    let wakes = addressees.ledger().wakes_of(&at.channel, &place)?;
    let inquiry = Inquiry { home, store, entry, place, statuses, events, wakes };

    let addressed = addressees.of(&entry.conversation.file, &entry.message)?;
    // Another host's times are in its own zone.
    let is_shared = store.disk().is_some_and(|disk| disk.is_shared(&at.channel));
    let had_joined =
        |member: &Member| is_shared || member.joined.as_str() <= entry.message.timestamp.as_str();
    let is_recipient = |member: &&Member| {
        (addressed.contains(member) && had_joined(member))
            || inquiry.wake(member).is_some()
            || inquiry.events_of(member).any(|event| event.message_id.as_ref() == Some(id))
    };
    channel.members.iter().filter(is_recipient).map(|member| inquiry.receipt(member)).collect()
}

impl Inquiry<'_> {
    fn wake(&self, member: &Member) -> Option<&Wake> {
        self.wakes.iter().find(|wake| wake.member == member.handle)
    }

    /// What the ledger knows that no queue does.
    fn withheld(&self, member: &Member) -> Option<Finding> {
        let wake = self.wake(member)?;
        match wake.state {
            WakeState::Held => Some((ReceiptState::Held, wake.why_held())),
            WakeState::Dropped => {
                Some((ReceiptState::Unsent, Some("it was held, and then dropped".into())))
            }
            WakeState::Released => Some((ReceiptState::Queued, None)),
            _ => None,
        }
    }

    fn events_of(&self, member: &Member) -> impl DoubleEndedIterator<Item = &Event> {
        let queue = member.queue_name();
        self.events.iter().filter(move |event| queue.is_some() && event.session_id == queue)
    }

    /// Whether a count may stand for the message. It keeps only its first and last ids.
    fn is_between(&self, first: &MessageId, last: &MessageId) -> bool {
        (first.stamp()..=last.stamp()).contains(&self.place.id.stamp())
    }

    fn waiting(&self, member: &Member, is_it: impl Fn(&Item) -> bool) -> Option<Finding> {
        let status =
            self.statuses.iter().find(|s| Some(&s.session_id) == member.session.as_ref())?;
        let Pending { state, reason, .. } =
            status.items.iter().find(|item| is_it(&item.record.item))?;
        let held = |what: &dyn fmt::Display, why: &Option<String>| {
            let why = why.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
            (ReceiptState::Held, Some(format!("{what}{why}")))
        };
        Some(match (state, status.state) {
            (ItemState::Held, _) | (ItemState::Queued | ItemState::Sending, State::Held) => {
                (ReceiptState::Held, reason.clone().or(status.reason.clone()))
            }
            (ItemState::SendFailed | ItemState::Stuck, _) => held(state, reason),
            (_, State::Paused | State::Offline | State::Booting | State::Retrying) => {
                held(&status.state, &status.reason)
            }
            (_, State::Busy) => (ReceiptState::Queued, status.reason.clone()),
            _ => (ReceiptState::Queued, None),
        })
    }

    fn ended(&self, member: &Member, is_it: impl Fn(&Event) -> bool) -> Option<Finding> {
        self.events_of(member).rev().filter(|event| is_it(event)).find_map(|event| {
            match event.kind {
                EventKind::Delivered => Some((ReceiptState::Delivered, None)),
                EventKind::Dropped => Some((
                    ReceiptState::Unsent,
                    event.reason.as_ref().map(|why| format!("dropped: {why}")),
                )),
                _ => None,
            }
        })
    }

    fn delivery(&self, member: &Member) -> Finding {
        let (here, id) = (&self.entry.conversation, &self.place.id);
        let is_own = |item: &Item| match item {
            Item::Message(notice) => (&notice.conversation, &notice.message_id) == (here, id),
            Item::Job(job) => (&job.conversation, &job.message_id) == (here, id),
            _ => false,
        };
        let counts = |item: &Item| matches!(item, Item::Folded(f) if f.conversation == *here && self.is_between(&f.first_id, &f.last_id));
        let counted = |e: &Event| {
            e.first_id
                .as_ref()
                .zip(e.message_id.as_ref())
                .is_some_and(|(first, last)| self.is_between(first, last))
        };
        let found = self
            .waiting(member, is_own)
            .or_else(|| self.withheld(member))
            .or_else(|| self.ended(member, |event| event.message_id.as_ref() == Some(id)))
            .or_else(|| self.waiting(member, counts))
            .or_else(|| self.ended(member, counted));
        found.unwrap_or_else(|| self.untraced(member))
    }

    fn untraced(&self, member: &Member) -> Finding {
        let is_newer = |event: &Event| {
            event.message_id.as_ref().is_some_and(|id| id.stamp() > self.place.id.stamp())
        };
        let (state, why) = match member {
            Member { away: Some(away), muted: false, .. } => {
                return (
                    ReceiptState::Unknown,
                    Some(format!("its host, {}, has not been heard from", away.host)),
                );
            }
            Member { session: None, away: None, .. } => {
                (ReceiptState::Unsent, "it has no session, and reads by itself")
            }
            Member { muted: true, .. } => (ReceiptState::Unsent, "it is muted"),
            _ if self.wake(member).is_some_and(|wake| wake.was_asked) => {
                return (ReceiptState::Delivered, None);
            }
            _ if self.events.iter().any(is_newer) => {
                (ReceiptState::Unknown, "it is older than the event history")
            }
            _ => (ReceiptState::Queued, "no server has taken it in yet"),
        };
        (state, Some(why.into()))
    }

    /// A job's own answer, a reply in the thread, or the next post of someone who had it.
    fn answer(&self, member: &Member, has_it: bool) -> Result<Option<MessageId>> {
        let Entry { conversation, message, .. } = self.entry;
        let job = self.wake(member).and_then(|wake| wake.answer.as_ref());
        let thread = Conversation::new(&conversation.channel, FileName::Thread(message.id.clone()));
        let later = Filter { since: Some(Since::Id(message.id.clone())), last: None };
        let places = [
            (self.entry.replies > 0).then_some((&thread, Filter::default())),
            has_it.then_some((conversation, later)),
        ];
        let mut found = None;
        for (at, filter) in places.into_iter().flatten() {
            self.store.read(
                at,
                &filter,
                &mut Cursor::default(),
                &mut |Entry { message, .. }| {
                    if message.author.is(&member.handle) && job.is_none_or(|id| *id == message.id) {
                        found.get_or_insert(message.id);
                    }
                    Ok(())
                },
            )?;
        }
        Ok(found)
    }

    fn receipt(&self, member: &Member) -> Result<Receipt> {
        let is_read = self.store.standing(&self.entry.conversation, member, &self.place.id)?
            == Standing::Read;
        let is_agent = self.home.is_headless(member);
        let delivery = self.delivery(member);
        let answer_id = self.answer(member, is_read || delivery.0 == ReceiptState::Delivered)?;
        let (state, reason) = match delivery.0 {
            _ if answer_id.is_some() => (ReceiptState::Answered, None),
            // A job is still to be done though its text was seen beside another.
            ReceiptState::Queued | ReceiptState::Held if is_agent => delivery,
            _ if self.withheld(member).is_some() => delivery,
            _ if is_read => (ReceiptState::Read, None),
            _ => delivery,
        };
        Ok(Receipt {
            member: member.handle.clone(),
            session_id: member.session.clone(),
            state,
            reason,
            answer_id,
        })
    }
}
