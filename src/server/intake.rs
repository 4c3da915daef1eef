//! Takes new messages and new members from the store, and routes them into queues.
//!
//! The store records a batch as seen only after its items are durably queued. A failure in between
//! makes the store offer the batch again, so a message may be repeated but is never lost.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::jobs::Worker;
use super::recipients;
use super::route::{BatchRouter, RoutedBatch};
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
pub type Enqueue<'a> = &'a mut dyn FnMut(RoutedBatch) -> Result<()>;

pub struct Intake {
    router: BatchRouter,
    home: Home,
    parts: Parts,
    bridge: Bridge,
    /// Messages that are queued, but that the store has not recorded as seen and will offer again.
    unconfirmed: HashMap<Conversation, HashSet<MessageId>>,
    /// Briefings that are queued, but that the store has not recorded yet.
    unconfirmed_briefings: HashSet<(ChannelName, Handle)>,
    /// The new messages that call for the operator.
    pub operator_calls: Vec<InboxItem>,
}

impl Intake {
    pub fn new(worker: &Worker, bridge: Bridge) -> Self {
        Self {
            router: BatchRouter {
                home: worker.home.clone(),
                parts: worker.parts.clone(),
                bridge: bridge.clone(),
                pending_sends: worker.pending_sends.clone(),
            },
            bridge,
            home: worker.home.clone(),
            parts: worker.parts.clone(),
            unconfirmed: HashMap::new(),
            unconfirmed_briefings: HashSet::new(),
            operator_calls: Vec::new(),
        }
    }

    /// Follows up every change. Returns those that failed, which have been reported.
    pub fn run(
        &mut self,
        ledger: &Ledger,
        mut changes: BTreeSet<Change>,
        enqueue: Enqueue<'_>,
    ) -> BTreeSet<Change> {
        let mut failed = BTreeSet::new();
        // Wider changes sort first, and turn into narrower ones.
        while let Some(change) = changes.pop_first() {
            let result = self.follow_up(ledger, &change, &mut changes, enqueue);
            if let Some(port) = change.channel().and_then(|name| self.bridge.port(name)) {
                port.nudge.notify_one();
            }
            // A channel that is gone has nothing left to deliver.
            if let Err(error) = result
                && error.kind != Kind::NotFound
            {
                self.home.report(&error);
                failed.insert(change);
            }
        }
        failed
    }

    /// Handles a narrow change, or splits a wide one into `narrower`.
    fn follow_up(
        &mut self,
        ledger: &Ledger,
        change: &Change,
        narrower: &mut BTreeSet<Change>,
        enqueue: Enqueue<'_>,
    ) -> Result<()> {
        let store = &self.parts.store;
        match change {
            Change::Everything => {
                narrower.extend(store.channels()?.into_iter().map(Change::Channel));
            }
            Change::Channel(name) => {
                let conversations = store.unseen_candidates(name)?;
                narrower.insert(Change::Members(name.clone()));
                narrower.extend(conversations.into_iter().map(Change::Conversation));
            }
            Change::Members(name) => {
                let channel = store.channel(name)?;
                self.brief_new_members(&channel, enqueue)?;
            }
            Change::Conversation(conversation) => self.take_in(ledger, conversation, enqueue)?,
        }
        Ok(())
    }

    fn brief_new_members(&mut self, channel: &Channel, enqueue: Enqueue<'_>) -> Result<()> {
        // In a direct channel, each notice says all that there is to know.
        if channel.routing == Routing::Direct {
            return Ok(());
        }
        let store = &self.parts.store;
        for member in &channel.members {
            let Some(session) = member.wakes() else {
                continue;
            };
            if !store.needs_briefing(&channel.name, member)? {
                continue;
            }

            let key = (channel.name.clone(), member.handle.clone());
            let mut routed = RoutedBatch::default();
            // A headless agent gets no briefing, since each job carries what it needs to know.
            if !recipients::is_headless(&self.home, session)?
                && self.unconfirmed_briefings.insert(key.clone())
            {
                let briefing = Item::Briefing {
                    channel: channel.name.clone(),
                    member: member.handle.clone(),
                };
                routed.items.insert(session.clone(), vec![briefing]);
            }
            enqueue(routed)?;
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
        let place_of = |message: &Message| Place::new(&conversation.file, &message.id);
        let mut last_batch = Vec::new();
        store.intake(conversation, &mut |batch| {
            // The channel is read after the batch, so it has everyone who joined before these messages.
            let channel = store.channel(&conversation.channel)?;
            self.brief_new_members(&channel, enqueue)?;

            let news = self.news_in(conversation, batch);
            let routed = self.router.route(ledger, &channel, conversation, &news)?;
            for (message, _) in &news {
                self.operator_calls
                    .extend(inbox::call(&channel, conversation, message));
            }
            let ids = batch.iter().map(|message| message.id.clone()).collect();
            self.unconfirmed.insert(conversation.clone(), ids);

            // The port keeps a fleet message's routing until intake is done with that message. By
            // now the store has recorded the previous batch as seen, so its routing can go.
            if let Some(port) = &port {
                self.home.or_report(port.forget(&last_batch));
                last_batch = batch.iter().map(place_of).collect();
            }
            enqueue(routed)
        })?;

        self.unconfirmed.remove(conversation);
        if let Some(port) = port {
            port.forget(&last_batch)?;
        }
        Ok(())
    }

    /// The messages of a batch that are neither queued already nor another host's history.
    fn news_in<'a>(
        &self,
        conversation: &Conversation,
        batch: &'a [Message],
    ) -> Vec<(&'a Message, MessageOrigin)> {
        let port = self.bridge.port(&conversation.channel);
        let queued = self.unconfirmed.get(conversation);
        let mut news = Vec::new();
        for message in batch {
            if queued.is_some_and(|ids| ids.contains(&message.id)) {
                continue;
            }
            let origin = match port {
                Some(port) => port.origin(&Place::new(&conversation.file, &message.id)),
                None => MessageOrigin::Here,
            };
            if !matches!(origin, MessageOrigin::History) {
                news.push((message, origin));
            }
        }
        news
    }
}
