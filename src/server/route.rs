//! Decides whom a batch of new messages wakes, and enters it in the ledger.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::pending_sends::PendingSends;
use super::recipients::Recipients;
use crate::Result;
use crate::fleet::{Bridge, MessageOrigin, MessageRouting};
use crate::fs::home::Home;
use crate::ports::Parts;
use crate::protocol::session::queue::Item;
use crate::protocol::{Channel, Conversation, Message, Place, SessionName};
use crate::store::Ledger;
use crate::store::ledger::{Arrival, AuthorTriggers, Wake, WakeState};

/// What a batch adds to the queues.
#[derive(Default)]
pub struct RoutedBatch {
    pub items: BTreeMap<SessionName, Vec<Item>>,
    /// The ledger has a hold or an answer that a power cut must not take back.
    pub needs_sync: bool,
}

pub struct BatchRouter {
    pub home: Home,
    pub parts: Parts,
    pub bridge: Bridge,
    pub pending_sends: PendingSends,
}

impl RoutedBatch {
    fn add(&mut self, wakes: &[Wake]) {
        for wake in wakes {
            self.needs_sync |= wake.hold().is_some();
            if matches!(wake.state, WakeState::Queued | WakeState::Sent)
                && let Some((session, item)) = wake.item()
            {
                self.items.entry(session).or_default().push(item);
            }
        }
    }
}

/// Enters a message in the ledger, and returns the wake-ups that intake is to queue.
fn enter(ledger: &Ledger, arrival: &Arrival<'_>) -> Result<Vec<Wake>> {
    let mut wakes = ledger.enter(arrival)?;
    // The board of each host wakes that host's own members.
    wakes.retain(|wake| !wake.asker.is_board());
    Ok(wakes)
}

/// Whether the ledger has given an id to the answer of any job in these messages.
fn names_an_answer(outgoing: &[(Place, MessageRouting)]) -> bool {
    let mut wakes = outgoing.iter().flat_map(|(_, routing)| &routing.wakes);
    wakes.any(|wake| wake.answer.is_some())
}

impl BatchRouter {
    /// Enters a batch of messages in the ledger, in one transaction, and returns what to queue. In
    /// a shared channel, it also sends the routing of this host's messages to the other hosts.
    pub fn route(
        &self,
        ledger: &Ledger,
        channel: &Channel,
        conversation: &Conversation,
        news: &[(&Message, MessageOrigin)],
    ) -> Result<RoutedBatch> {
        let port = self.bridge.port(&channel.name);
        let recipients =
            Recipients::new(&self.home, &self.parts, ledger, channel, conversation, news)?;
        // A terminal is asked before the ledger is locked, since that may take a while.
        let prompts = recipients.prompts();
        // A post finds its round by what last woke its author, so the wake-ups are recorded first.
        // The batch has been read already, so every wake-up that led to it is among them.
        self.pending_sends.record(ledger)?;

        let mut routed = RoutedBatch::default();
        let mut outgoing = Vec::new();
        let now = Timestamp::now();
        let unprompted = AuthorTriggers::default();
        ledger.transaction(|| {
            for (index, (message, origin)) in news.iter().enumerate() {
                let place = Place::new(&conversation.file, &message.id);
                let routing = match origin {
                    MessageOrigin::Away(routing) => Some(routing),
                    _ => None,
                };
                // The operator has continued or dropped a hold on another host. If the ledger has
                // this note already, intake is repeating it, and the verdict must not apply twice.
                if let Some(verdict) = routing.and_then(|routing| routing.verdict)
                    && !ledger.has_post(&channel.name, &place)?
                {
                    ledger.release(&channel.name, verdict, now)?;
                }

                let author_prompts = prompts.get(&message.author);
                let arrival = Arrival {
                    channel,
                    place: place.clone(),
                    message,
                    recipients: match routing {
                        Some(routing) => {
                            recipients.chosen_by_other_host(routing, port.map(|port| &port.host))?
                        }
                        None => recipients.of_message(index, message)?,
                    },
                    prompts: author_prompts.unwrap_or(&unprompted),
                    relay: routing.and_then(|routing| routing.relay.as_ref()),
                    now,
                };
                let may_be_answer =
                    message.author.is_desk() || recipients.is_by_headless_agent(message);
                // Much of what scripts post concerns the ledger in no way.
                let is_relevant = may_be_answer
                    || author_prompts.is_some()
                    || !arrival.recipients.is_empty()
                    || arrival.relay.is_some();
                let wakes = if is_relevant {
                    enter(ledger, &arrival)?
                } else {
                    Vec::new()
                };
                routed.needs_sync |= may_be_answer;
                routed.add(&wakes);

                // A message that was posted here goes on to the other hosts.
                if let Some(port) = port
                    && routing.is_none()
                {
                    let mut routing = port.carry(ledger, channel, &place, &wakes)?;
                    routing.awaited = place.file.parent().is_none()
                        && !routing.wakes.is_empty()
                        && self.parts.store.awaits_reply(&channel.name, &place.id);
                    outgoing.push((place, routing));
                }
            }
            Ok(())
        })?;

        if let Some(port) = port
            && !outgoing.is_empty()
        {
            // Other hosts must not hear of an answer's id that a power cut could change here.
            if names_an_answer(&outgoing) {
                ledger.sync()?;
            }
            port.send(outgoing)?;
        }
        Ok(routed)
    }
}
