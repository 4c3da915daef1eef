//! What has become of one message, for each of its recipients.
//!
//! No single record has the answer. A receipt is pieced together from the session's queue, the
//! ledger, the engine's event history and the member's read mark. A queue may *fold* several
//! notices into one item, which then names only its first and last message.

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
use crate::store::{EngineFiles, Ledger, ReadStatus, Store};

/// How far a message has got with one member.
struct DeliveryState {
    state: ReceiptState,
    reason: Option<String>,
}

impl DeliveryState {
    fn new(state: ReceiptState, reason: Option<String>) -> Self {
        Self { state, reason }
    }

    fn because(state: ReceiptState, reason: impl Into<String>) -> Self {
        Self::new(state, Some(reason.into()))
    }

    /// The message is held because its item or its queue is in the state `what`.
    fn held(what: impl ToString, why: Option<&String>) -> Self {
        let what = what.to_string();
        match why {
            Some(why) => Self::because(ReceiptState::Held, format!("{what}: {why}")),
            None => Self::because(ReceiptState::Held, what),
        }
    }
}

/// All that this host knows about one message.
struct ReceiptSources<'a> {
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
    let sources = ReceiptSources {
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
    // A member that joined after the message was not addressed by it. In a shared channel that test
    // is skipped, because a join is dated by when this host heard of it, which may be later.
    let is_shared = store.disk().is_some_and(|disk| disk.is_shared(&at.channel));

    let mut receipts = Vec::new();
    for member in &channel.members {
        let was_addressed =
            addressed.contains(&member) && (is_shared || sources.had_joined(member));
        if was_addressed || sources.has_trace(member) {
            receipts.push(sources.receipt(member)?);
        }
    }
    Ok(receipts)
}

impl ReceiptSources<'_> {
    fn wake(&self, member: &Member) -> Option<&Wake> {
        self.wakes.iter().find(|wake| wake.member == member.handle)
    }

    fn events_of(&self, member: &Member) -> impl DoubleEndedIterator<Item = &EngineEvent> {
        let queue = member.queue_name();
        self.events
            .iter()
            .filter(move |event| queue.is_some() && event.session_id == queue)
    }

    fn had_joined(&self, member: &Member) -> bool {
        let joined_at = self
            .store
            .joined_at(&self.entry.conversation.channel, member);
        joined_at.is_none_or(|at| !self.entry.message.is_before(at))
    }

    /// Whether the server has routed the message to a member, even if it would not do so now.
    fn has_trace(&self, member: &Member) -> bool {
        self.wake(member).is_some() || self.events_of(member).any(|event| self.is_own_event(event))
    }

    fn receipt(&self, member: &Member) -> Result<Receipt> {
        let read_status =
            self.store
                .read_status(&self.entry.conversation, member, &self.place.id)?;
        let is_read = read_status == ReadStatus::Read;
        let mut delivery = self.delivery(member);
        let has_received = is_read || delivery.state == ReceiptState::Delivered;
        let answer_id = self.answer(member, has_received)?;

        // A job is still to be done, even if its text was seen beside another job's.
        let is_waiting_job = matches!(delivery.state, ReceiptState::Queued | ReceiptState::Held)
            && self.home.is_headless(member);
        if answer_id.is_some() {
            delivery = DeliveryState::new(ReceiptState::Answered, None);
        } else if is_read && !is_waiting_job && self.state_in_ledger(member).is_none() {
            delivery = DeliveryState::new(ReceiptState::Read, None);
        }
        Ok(Receipt {
            member: member.handle.clone(),
            session_id: member.session.clone(),
            state: delivery.state,
            reason: delivery.reason,
            answer_id,
        })
    }

    /// Asks each source in turn. A record of the message itself is more exact than a folded item
    /// that may stand for it, so those come first.
    fn delivery(&self, member: &Member) -> DeliveryState {
        self.state_in_queue(member, |item| self.is_own_item(item))
            .or_else(|| self.state_in_ledger(member))
            .or_else(|| self.state_in_events(member, |event| self.is_own_event(event)))
            .or_else(|| self.state_in_queue(member, |item| self.is_in_folded_item(item)))
            .or_else(|| self.state_in_events(member, |event| self.is_in_folded_event(event)))
            .unwrap_or_else(|| self.state_without_trace(member))
    }

    fn is_own_item(&self, item: &Item) -> bool {
        let (conversation, id) = match item {
            Item::Message(notice) | Item::Task(notice) => {
                (&notice.conversation, &notice.message_id)
            }
            Item::Job(job) => (&job.conversation, &job.message_id),
            _ => return false,
        };
        *conversation == self.entry.conversation && *id == self.place.id
    }

    fn is_own_event(&self, event: &EngineEvent) -> bool {
        event.message_id.as_ref() == Some(&self.place.id)
    }

    fn is_in_folded_item(&self, item: &Item) -> bool {
        let Item::Folded(folded) = item else {
            return false;
        };
        folded.covers(&self.entry.conversation)
            && self.is_between(&folded.first_id, &folded.last_id, folded.spans_threads)
    }

    fn is_in_folded_event(&self, event: &EngineEvent) -> bool {
        let (Some(first), Some(last)) = (&event.first_id, &event.message_id) else {
            return false;
        };
        self.is_between(first, last, event.spans_threads)
    }

    /// Whether the message lies between the first and the last message of a folded item. An item
    /// that spans threads has only replies, and the ledger knows their order.
    fn is_between(&self, first: &MessageId, last: &MessageId, spans_threads: bool) -> bool {
        if spans_threads && self.entry.thread.is_none() {
            return false;
        }
        let at = &self.entry.conversation;
        let order = |id: &MessageId| {
            if spans_threads {
                Some(self.ledger.order_of(&at.channel, id).ok()??.unsigned_abs())
            } else {
                self.store.position(at, id).ok()?
            }
        };
        let Some(last) = order(last) else {
            return false;
        };
        order(&self.place.id).is_some_and(|own| (order(first).unwrap_or(0)..=last).contains(&own))
    }

    fn state_in_queue(
        &self,
        member: &Member,
        is_wanted: impl Fn(&Item) -> bool,
    ) -> Option<DeliveryState> {
        let session = member.session.as_ref()?;
        let queue = self
            .statuses
            .iter()
            .find(|queue| queue.session_id == *session)?;
        let item = queue
            .items
            .iter()
            .find(|item| is_wanted(&item.record.item))?;
        Some(state_of_item(item, queue))
    }

    /// The ledger knows of hand-offs that are in no queue.
    fn state_in_ledger(&self, member: &Member) -> Option<DeliveryState> {
        let wake = self.wake(member)?;
        match wake.state {
            WakeState::Held => Some(DeliveryState::new(ReceiptState::Held, wake.why_held())),
            WakeState::Dropped => {
                let reason = "it was held, and then dropped";
                Some(DeliveryState::because(ReceiptState::Unsent, reason))
            }
            WakeState::Released => Some(DeliveryState::new(ReceiptState::Queued, None)),
            _ => None,
        }
    }

    fn state_in_events(
        &self,
        member: &Member,
        is_wanted: impl Fn(&EngineEvent) -> bool,
    ) -> Option<DeliveryState> {
        for event in self
            .events_of(member)
            .rev()
            .filter(|event| is_wanted(event))
        {
            match event.kind {
                EventKind::Delivered => {
                    return Some(DeliveryState::new(ReceiptState::Delivered, None));
                }
                EventKind::Dropped => {
                    let reason = event.reason.as_ref().map(|why| format!("dropped: {why}"));
                    return Some(DeliveryState::new(ReceiptState::Unsent, reason));
                }
                _ => {}
            }
        }
        None
    }

    /// The likeliest state of a message that no queue, hold or event mentions for this member.
    fn state_without_trace(&self, member: &Member) -> DeliveryState {
        if member.session.is_none() && member.away.is_none() {
            let reason = "it has no session, and reads by itself";
            return DeliveryState::because(ReceiptState::Unsent, reason);
        }
        if member.muted {
            return DeliveryState::because(ReceiptState::Unsent, "it is muted");
        }
        if let Some(away) = &member.away {
            let reason = format!("its host, {}, has not been heard from", away.host);
            return DeliveryState::because(ReceiptState::Unknown, reason);
        }
        if self.wake(member).is_some_and(|wake| wake.has_had_turn) {
            return DeliveryState::new(ReceiptState::Delivered, None);
        }
        if self
            .store
            .is_taken_in(&self.entry.conversation, &self.place.id)
        {
            return DeliveryState::because(
                ReceiptState::Unknown,
                "it is older than the event history",
            );
        }
        DeliveryState::because(ReceiptState::Queued, "no server has taken it in yet")
    }

    /// A job's own answer, or else a reply in the thread, or else the next post of a member that
    /// has had the message.
    fn answer(&self, member: &Member, has_received: bool) -> Result<Option<MessageId>> {
        let conversation = &self.entry.conversation;
        let id = &self.place.id;
        if let Some(wake) = self.wake(member)
            && let Some(answer_id) = &wake.answer
        {
            // An answer that the server has not seen is recent or absent, so a quick look will do.
            let answer = if wake.has_had_turn {
                self.store.message(conversation, answer_id)?
            } else {
                self.store.find_message_quickly(conversation, answer_id)?
            };
            // A note of failure has the answer's id too.
            let answer = answer.filter(|answer| answer.message.author.is(&member.handle));
            return Ok(answer.map(|answer| answer.message.id));
        }

        let thread = Conversation::new(&conversation.channel, FileName::Thread(id.clone()));
        if self.entry.replies > 0
            && let Some(reply) = self.store.first_by(&thread, None, &member.handle)?
        {
            return Ok(Some(reply));
        }
        if !has_received {
            return Ok(None);
        }
        self.store.first_by(conversation, Some(id), &member.handle)
    }
}

fn state_of_item(item: &Pending, queue: &QueueStatus) -> DeliveryState {
    match (&item.state, queue.state) {
        (ItemState::Held, _) | (ItemState::Queued | ItemState::Sending, QueueState::Held) => {
            let reason = item.reason.clone().or(queue.reason.clone());
            DeliveryState::new(ReceiptState::Held, reason)
        }
        (ItemState::SendFailed | ItemState::Stuck, _) => {
            DeliveryState::held(item.state, item.reason.as_ref())
        }
        (
            _,
            QueueState::Paused | QueueState::Offline | QueueState::Booting | QueueState::Retrying,
        ) => DeliveryState::held(queue.state, queue.reason.as_ref()),
        (_, QueueState::Busy) => DeliveryState::new(ReceiptState::Queued, queue.reason.clone()),
        _ => DeliveryState::new(ReceiptState::Queued, None),
    }
}
