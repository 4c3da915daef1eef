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
use crate::protocol::api::wire::MessageRef;
use crate::protocol::message::receipt::{Receipt, ReceiptState};
use crate::protocol::session::queue::{
    EngineEvent, EventKind, Item, ItemState, Pending, QueueState, QueueStatus,
};
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, MessageId, Place};
use crate::store::ledger::{Wake, WakeState};
use crate::store::{EngineFiles, Ledger, Standing, Store};

type RecipientFinding = (ReceiptState, Option<String>);

struct Inquiry<'a> {
    home: &'a Home,
    store: &'a dyn Store,
    entry: &'a Entry,
    place: Place,
    statuses: &'a [QueueStatus],
    events: Vec<EngineEvent>,
    wakes: Vec<Wake>,
    ledger: &'a Ledger,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MessageStatus(pub MessageRef);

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
    statuses: &[QueueStatus],
) -> Result<Vec<Receipt>> {
    let store = &*parts.store;
    let entry = &lookup::message(store, at, id)?;
    let channel = store.channel(&at.channel)?;
    let addressees = Addressees::new(home, parts, &channel);
    let place = Place {
        file: entry.conversation.file.clone(),
        id: id.clone(),
    };
    let events = EngineFiles::new(home.clone()).events_about(&at.channel, id)?;
    let wakes = addressees.ledger().wakes_of(&at.channel, &place)?;
    let inquiry = Inquiry {
        home,
        store,
        entry,
        place,
        statuses,
        events,
        wakes,
        ledger: addressees.ledger(),
    };

    let addressed = addressees.of(&entry.conversation.file, &entry.message)?;
    // A member on another host is dated by when this host heard of it.
    let is_shared = store.disk().is_some_and(|disk| disk.is_shared(&at.channel));
    let had_joined = |member: &Member| {
        is_shared
            || store
                .joined_at(&at.channel, member)
                .is_none_or(|at| !entry.message.is_before(at))
    };
    let is_recipient = |member: &&Member| {
        (addressed.contains(member) && had_joined(member))
            || inquiry.wake(member).is_some()
            || inquiry
                .events_of(member)
                .any(|event| event.message_id.as_ref() == Some(id))
    };
    channel
        .members
        .iter()
        .filter(is_recipient)
        .map(|member| inquiry.receipt(member))
        .collect()
}

impl Inquiry<'_> {
    fn wake(&self, member: &Member) -> Option<&Wake> {
        self.wakes.iter().find(|wake| wake.member == member.handle)
    }

    /// What the ledger knows that no queue does.
    fn withheld(&self, member: &Member) -> Option<RecipientFinding> {
        let wake = self.wake(member)?;
        match wake.state {
            WakeState::Held => Some((ReceiptState::Held, wake.why_held())),
            WakeState::Dropped => Some((
                ReceiptState::Unsent,
                Some("it was held, and then dropped".into()),
            )),
            WakeState::Released => Some((ReceiptState::Queued, None)),
            _ => None,
        }
    }

    fn events_of(&self, member: &Member) -> impl DoubleEndedIterator<Item = &EngineEvent> {
        let queue = member.queue_name();
        self.events
            .iter()
            .filter(move |event| queue.is_some() && event.session_id == queue)
    }

    /// Whether a count may stand for the message. It keeps only its first and last ids.
    fn is_between(&self, first: &MessageId, last: &MessageId, spans_threads: bool) -> bool {
        let at = &self.entry.conversation;
        let order = |id: &MessageId| {
            if spans_threads {
                self.ledger
                    .order_of(&at.channel, id)
                    .ok()?
                    .map(i64::unsigned_abs)
            } else {
                self.store.position(at, id).ok()?
            }
        };
        let is_within = || {
            let last = order(last)?;
            let own = order(&self.place.id)?;
            Some((order(first).unwrap_or(0)..=last).contains(&own))
        };
        (!spans_threads || self.entry.thread.is_some()) && is_within() == Some(true)
    }

    fn waiting(&self, member: &Member, is_it: impl Fn(&Item) -> bool) -> Option<RecipientFinding> {
        let status = self
            .statuses
            .iter()
            .find(|s| Some(&s.session_id) == member.session.as_ref())?;
        let Pending { state, reason, .. } =
            status.items.iter().find(|item| is_it(&item.record.item))?;
        let held = |what: &dyn fmt::Display, why: &Option<String>| {
            let why = why
                .as_ref()
                .map(|why| format!(": {why}"))
                .unwrap_or_default();
            (ReceiptState::Held, Some(format!("{what}{why}")))
        };
        Some(match (state, status.state) {
            (ItemState::Held, _) | (ItemState::Queued | ItemState::Sending, QueueState::Held) => {
                (ReceiptState::Held, reason.clone().or(status.reason.clone()))
            }
            (ItemState::SendFailed | ItemState::Stuck, _) => held(state, reason),
            (
                _,
                QueueState::Paused
                | QueueState::Offline
                | QueueState::Booting
                | QueueState::Retrying,
            ) => held(&status.state, &status.reason),
            (_, QueueState::Busy) => (ReceiptState::Queued, status.reason.clone()),
            _ => (ReceiptState::Queued, None),
        })
    }

    fn ended(
        &self,
        member: &Member,
        is_it: impl Fn(&EngineEvent) -> bool,
    ) -> Option<RecipientFinding> {
        self.events_of(member)
            .rev()
            .filter(|event| is_it(event))
            .find_map(|event| match event.kind {
                EventKind::Delivered => Some((ReceiptState::Delivered, None)),
                EventKind::Dropped => Some((
                    ReceiptState::Unsent,
                    event.reason.as_ref().map(|why| format!("dropped: {why}")),
                )),
                _ => None,
            })
    }

    fn delivery(&self, member: &Member) -> RecipientFinding {
        let here = &self.entry.conversation;
        let id = &self.place.id;
        let is_own = |item: &Item| match item {
            Item::Message(notice) | Item::Task(notice) => {
                (&notice.conversation, &notice.message_id) == (here, id)
            }
            Item::Job(job) => (&job.conversation, &job.message_id) == (here, id),
            _ => false,
        };
        let counts = |item: &Item| match item {
            Item::Folded(it) => {
                it.covers(here) && self.is_between(&it.first_id, &it.last_id, it.spans_threads)
            }
            _ => false,
        };
        let counted = |e: &EngineEvent| {
            e.first_id
                .as_ref()
                .zip(e.message_id.as_ref())
                .is_some_and(|(first, last)| self.is_between(first, last, e.spans_threads))
        };
        let found = self
            .waiting(member, is_own)
            .or_else(|| self.withheld(member))
            .or_else(|| self.ended(member, |event| event.message_id.as_ref() == Some(id)))
            .or_else(|| self.waiting(member, counts))
            .or_else(|| self.ended(member, counted));
        found.unwrap_or_else(|| self.untraced(member))
    }

    fn untraced(&self, member: &Member) -> RecipientFinding {
        let (state, why) = match member {
            Member {
                away: Some(away),
                muted: false,
                ..
            } => {
                return (
                    ReceiptState::Unknown,
                    Some(format!("its host, {}, has not been heard from", away.host)),
                );
            }
            Member {
                session: None,
                away: None,
                ..
            } => (
                ReceiptState::Unsent,
                "it has no session, and reads by itself",
            ),
            Member { muted: true, .. } => (ReceiptState::Unsent, "it is muted"),
            _ if self.wake(member).is_some_and(|wake| wake.was_asked) => {
                return (ReceiptState::Delivered, None);
            }
            _ if self
                .store
                .is_taken_in(&self.entry.conversation, &self.place.id) =>
            {
                (ReceiptState::Unknown, "it is older than the event history")
            }
            _ => (ReceiptState::Queued, "no server has taken it in yet"),
        };
        (state, Some(why.into()))
    }

    /// A job's own answer, a reply in the thread, or the next post of someone who had it.
    fn answer(&self, member: &Member, has_it: bool) -> Result<Option<MessageId>> {
        let Entry {
            conversation,
            message,
            ..
        } = self.entry;
        let thread = Conversation::new(&conversation.channel, FileName::Thread(message.id.clone()));
        if let Some(Wake {
            answer: Some(id),
            was_asked,
            ..
        }) = self.wake(member)
        {
            let answer = match was_asked {
                true => self.store.message(conversation, id)?,
                false => self.store.message_at_hand(conversation, id)?,
            };
            return Ok(answer
                .filter(|it| it.message.author.is(&member.handle))
                .map(|it| it.message.id));
        }
        let reply = match self.entry.replies {
            0 => None,
            _ => self.store.first_by(&thread, None, &member.handle)?,
        };
        match reply {
            None if has_it => self
                .store
                .first_by(conversation, Some(&message.id), &member.handle),
            reply => Ok(reply),
        }
    }

    fn receipt(&self, member: &Member) -> Result<Receipt> {
        let is_read = self
            .store
            .standing(&self.entry.conversation, member, &self.place.id)?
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
