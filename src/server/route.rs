//! Decides whom a batch of new messages wakes, and enters it in the ledger.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::pending_sends::PendingSends;
use super::recipients::Recipients;
use crate::Result;
use crate::fleet::{Bridge, MessageOrigin};
use crate::fs::home::Home;
use crate::ports::Parts;
use crate::protocol::session::queue::Item;
use crate::protocol::{Channel, Conversation, Message, Place, SessionName};
use crate::store::Ledger;
use crate::store::ledger::{Arrival, Prompts, Wake, WakeState};

#[derive(Default)]
pub struct ArrivalRouter {
    pub items: BTreeMap<SessionName, Vec<Item>>,
    /// The ledger has a hold or an answer that a power cut must not take back.
    pub needs_sync: bool,
}

pub struct Waker {
    pub home: Home,
    pub parts: Parts,
    pub bridge: Bridge,
    pub wakings: PendingSends,
}

impl Waker {
    pub fn route(
        &self,
        ledger: &Ledger,
        channel: &Channel,
        conversation: &Conversation,
        news: &[(&Message, MessageOrigin)],
    ) -> Result<ArrivalRouter> {
        let port = self.bridge.port(&channel.name);
        let recipients =
            Recipients::new(&self.home, &self.parts, ledger, channel, conversation, news)?;
        // A terminal is asked before the ledger is locked, since that may take a while.
        let prompts = recipients.prompts();
        // The batch has been read, so every wake-up that came before it is among these.
        self.wakings.record(ledger)?;
        let mut arrivals = ArrivalRouter::default();
        let mut outgoing = Vec::new();
        let now = Timestamp::now();
        let unprompted = Prompts::default();
        ledger.transaction(|| {
            for (number, (message, origin)) in news.iter().enumerate() {
                let place = Place::new(&conversation.file, &message.id);
                let carry = if let MessageOrigin::Away(carry) = origin {
                    Some(carry)
                } else {
                    None
                };
                if let Some(verdict) = carry.and_then(|carry| carry.verdict)
                    && !ledger.has_post(&channel.name, &place)?
                {
                    ledger.release(&channel.name, verdict, now)?;
                }
                let own_prompts = prompts.get(&message.author);
                let arrival = Arrival {
                    channel,
                    place: place.clone(),
                    message,
                    recipients: match carry {
                        Some(carry) => recipients.as_carried(carry, port.map(|port| &port.host))?,
                        None => recipients.of(number, message)?,
                    },
                    prompts: own_prompts.unwrap_or(&unprompted),
                    relay: carry.and_then(|carry| carry.relay.as_ref()),
                    now,
                };
                let may_be_answer = message.author.is_desk() || recipients.is_by_agent(message);
                // Much of what scripts post concerns the ledger in no way.
                let is_relevant = may_be_answer
                    || own_prompts.is_some()
                    || !arrival.recipients.is_empty()
                    || arrival.relay.is_some();
                let mut wakes = if is_relevant {
                    ledger.enter(&arrival)?
                } else {
                    Vec::new()
                };
                // The board of each host wakes that host's own members.
                wakes.retain(|wake| !wake.asker.is_board());
                arrivals.needs_sync |= may_be_answer || wakes.iter().any(|it| it.hold().is_some());
                let is_live =
                    |wake: &&Wake| matches!(wake.state, WakeState::Queued | WakeState::Sent);
                for (session, item) in wakes.iter().filter(is_live).filter_map(Wake::item) {
                    arrivals.items.entry(session).or_default().push(item);
                }
                if let (Some(port), None) = (port, carry) {
                    let mut carry = port.carry(ledger, channel, &place, &wakes)?;
                    carry.awaited = place.file.parent().is_none()
                        && !carry.wakes.is_empty()
                        && self.parts.store.awaits_reply(&channel.name, &place.id);
                    outgoing.push((place, carry));
                }
            }
            Ok(())
        })?;
        if let Some(port) = port.filter(|_| !outgoing.is_empty()) {
            // Other hosts must not hear of an answer's id that a power cut could change here.
            if outgoing
                .iter()
                .any(|(_, carry)| carry.wakes.iter().any(|it| it.answer.is_some()))
            {
                ledger.sync()?;
            }
            port.send(outgoing)?;
        }
        Ok(arrivals)
    }
}
