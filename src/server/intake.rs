//! Takes new messages and new members from the store, and routes them into queues.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::jobs::Worker;
use super::recipients;
use super::route::{ArrivalRouter, Waker};
use crate::Result;
use crate::error::Kind;
use crate::fleet::{Bridge, MessageOrigin};
use crate::ops::admin::inbox;
use crate::ports::Parts;
use crate::protocol::inbox::InboxItem;
use crate::protocol::session::queue::Item;
use crate::protocol::{
    Channel, ChannelName, Conversation, Handle, Message, MessageId, Place, Routing,
};
use crate::store::{Change, Home, Ledger};

/// Queues items, and succeeds once everything queued so far is durable.
pub type Enqueue<'a> = &'a mut dyn FnMut(ArrivalRouter) -> Result<()>;

pub struct Intake {
    waker: Waker,
    home: Home,
    parts: Parts,
    bridge: Bridge,
    /// Queued, but not yet recorded as such in the store, which will offer them again.
    unconfirmed: HashMap<Conversation, HashSet<MessageId>>,
    unconfirmed_briefings: HashSet<(ChannelName, Handle)>,
    /// What calls the operator among the new messages.
    pub operator_calls: Vec<InboxItem>,
}

impl Intake {
    pub fn new(worker: &Worker, bridge: Bridge) -> Self {
        Self {
            waker: Waker {
                home: worker.home.clone(),
                parts: worker.parts.clone(),
                bridge: bridge.clone(),
                wakings: worker.wakings.clone(),
            },
            bridge,
            home: worker.home.clone(),
            parts: worker.parts.clone(),
            unconfirmed: HashMap::new(),
            unconfirmed_briefings: HashSet::new(),
            operator_calls: Vec::new(),
        }
    }

    /// Follows up every hint. Returns those that failed, which have been reported.
    pub fn run(
        &mut self,
        ledger: &Ledger,
        mut changes: BTreeSet<Change>,
        enqueue: Enqueue<'_>,
    ) -> BTreeSet<Change> {
        let mut failed = BTreeSet::new();
        // Wider hints sort first, and turn into narrower ones.
        while let Some(change) = changes.pop_first() {
            let store = self.parts.store.clone();
            let result = match &change {
                Change::Everything => store
                    .channels()
                    .map(|all| changes.extend(all.into_iter().map(Change::Channel))),
                Change::Channel(channel) => store.may_have_unseen(channel).map(|all| {
                    changes.insert(Change::Members(channel.clone()));
                    changes.extend(all.into_iter().map(Change::Conversation));
                }),
                Change::Members(channel) => store
                    .channel(channel)
                    .and_then(|channel| self.brief(&channel, enqueue)),
                Change::Conversation(conversation) => self.take_in(ledger, conversation, enqueue),
            };
            if let Some(port) = change.channel().and_then(|name| self.bridge.port(name)) {
                port.nudge.notify_one();
            }
            // A channel that is gone has nothing left to deliver.
            if let Some(error) = result.err().filter(|error| error.kind != Kind::NotFound) {
                self.home.report(&error);
                failed.insert(change);
            }
        }
        failed
    }

    fn brief(&mut self, channel: &Channel, enqueue: Enqueue<'_>) -> Result<()> {
        let Parts { store, .. } = &self.parts;
        // Each of its notices says all that there is to know.
        if channel.routing == Routing::Direct {
            return Ok(());
        }
        for member in &channel.members {
            let Some(session) = member.wakes() else {
                continue;
            };
            if !store.needs_briefing(&channel.name, member)? {
                continue;
            }
            let key = (channel.name.clone(), member.handle.clone());
            let item = Item::Briefing {
                channel: key.0.clone(),
                member: key.1.clone(),
            };
            // Each job carries what a headless agent needs to know.
            let is_new = !recipients::is_headless(&self.home, session)?
                && self.unconfirmed_briefings.insert(key.clone());
            let items = is_new
                .then(|| (session.clone(), vec![item]))
                .into_iter()
                .collect();
            enqueue(ArrivalRouter {
                items,
                needs_sync: false,
            })?;
            store.set_briefed(&channel.name, member, true)?;
            self.unconfirmed_briefings.remove(&key);
        }
        Ok(())
    }

    fn take_in(
        &mut self,
        ledger: &Ledger,
        conversation: &Conversation,
        enqueue: Enqueue<'_>,
    ) -> Result<()> {
        let store = self.parts.store.clone();
        let port = self.bridge.port(&conversation.channel).cloned();
        let mut taken = Vec::new();
        store.intake(conversation, &mut |batch| {
            // Read after the batch, so that it has everyone who joined before these messages.
            let channel = store.channel(&conversation.channel)?;
            self.brief(&channel, enqueue)?;
            let told = self.unconfirmed.get(conversation);
            let place = |message: &Message| Place {
                file: conversation.file.clone(),
                id: message.id.clone(),
            };
            let fresh = batch
                .iter()
                .filter(|message| told.is_none_or(|ids| !ids.contains(&message.id)));
            let origin = |message| {
                port.as_ref()
                    .map_or(MessageOrigin::Here, |port| port.origin(&place(message)))
            };
            let mut news: Vec<_> = fresh.map(|message| (message, origin(message))).collect();
            news.retain(|(_, origin)| !matches!(origin, MessageOrigin::History));
            let arrivals = self.waker.route(ledger, &channel, conversation, &news)?;
            let calls = news
                .iter()
                .filter_map(|(message, _)| inbox::call(&channel, conversation, message));
            self.operator_calls.extend(calls);
            self.unconfirmed.insert(
                conversation.clone(),
                batch.iter().map(|message| message.id.clone()).collect(),
            );
            // The store has recorded the batch before this one by now.
            if let Some(port) = &port {
                self.home.or_report(port.forget(&std::mem::replace(
                    &mut taken,
                    batch.iter().map(place).collect(),
                )));
            }
            enqueue(arrivals)
        })?;
        self.unconfirmed.remove(conversation);
        port.map_or(Ok(()), |port| port.forget(&taken))
    }
}
