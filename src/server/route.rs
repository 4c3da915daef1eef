//! Decides whom a batch of new messages wakes, and enters it in the ledger.

use std::collections::{BTreeMap, HashMap};

use crate::Result;
use crate::error::Kind;
use crate::fleet::{Bridge, Carry, Origin, Waking};
use crate::fs::home::Home;
use crate::fs::ids;
use crate::ops::message::addressees::Addressees;
use crate::platform::clock;
use crate::ports::Parts;
use crate::protocol::queue::{Item, Job, Notice};
use crate::protocol::{
    Channel, Conversation, Handle, Member, Message, MessageId, Session, SessionName,
};
use crate::routing::ledger::{Arrival, Place};

/// The queue item for a message. It is a job if it has an id for its answer, and otherwise a
/// notice.
fn item(conversation: &Conversation, message: &Message, answer: Option<MessageId>) -> Item {
    let (conversation, message_id) = (conversation.clone(), message.id.clone());
    match answer {
        Some(answer_id) => Item::Job(Job { conversation, message_id, answer_id }),
        None => Item::Message(Notice {
            conversation,
            message_id,
            author: message.author.clone(),
            prompt: None,
        }),
    }
}

pub type Arrivals = BTreeMap<SessionName, Vec<Item>>;

pub struct Waker {
    pub home: Home,
    pub parts: Parts,
    pub bridge: Bridge,
}

impl Waker {
    /// A passing failure to read must not turn a job into a notice, which an agent never gets.
    pub fn is_agent(&self, name: &SessionName) -> Result<bool> {
        match self.home.session(name) {
            Err(error) if error.kind == Kind::Failed => Err(error),
            session => Ok(session.ok().flatten().and_then(Session::into_agent).is_some()),
        }
    }

    /// The members that could be woken, and whether each is a headless agent.
    fn wakeable<'a>(&self, channel: &'a Channel) -> Result<HashMap<&'a Handle, bool>> {
        let is_headless = |member: &Member| match (&member.session, &member.away) {
            (Some(session), _) => self.is_agent(session),
            (None, away) => Ok(away.as_ref().is_some_and(|away| away.headless)),
        };
        let members =
            channel.members.iter().filter(|member| member.has_session() && member.is_agent());
        members.map(|member| Ok((&member.handle, is_headless(member)?))).collect()
    }

    pub fn route(
        &self,
        channel: &Channel,
        conversation: &Conversation,
        news: &[(&Message, Origin)],
    ) -> Result<Arrivals> {
        let port = self.bridge.port(&channel.name);
        let addressees = Addressees::new(&self.home, &self.parts, channel);
        let parent = conversation.file.parent();
        let headless = self.wakeable(channel)?;
        let host_of = |member: &Member| {
            member.away.as_ref().map(|away| &away.host).or(port.map(|port| &port.host)).cloned()
        };
        let with_answer = |member, given: Option<MessageId>| -> Result<(&Member, _)> {
            let member: &Member = member;
            let is_job = headless.get(&member.handle) == Some(&true);
            Ok((member, is_job.then(|| given.map_or_else(ids::message_id, Ok)).transpose()?))
        };

        let stored = self.home.ledger(&channel.name)?;
        let (mut ledger, mut arrivals, mut outgoing) =
            (stored.clone(), Arrivals::new(), Vec::new());
        let (now, spare_id) = (clock::local_time(), ids::message_id()?);
        for (message, origin) in news {
            let place = Place { file: conversation.file.clone(), id: message.id.clone() };
            let (recipients, relay) = if let Origin::Away(Carry { wakes, relay, .. }) = origin {
                let is_meant = |waking: &Waking, member: &Member| {
                    headless.contains_key(&member.handle)
                        && host_of(member).as_ref() == Some(&waking.host)
                };
                let meant = wakes.iter().filter_map(|waking| {
                    Some((
                        channel.member(&waking.member).filter(|member| is_meant(waking, member))?,
                        waking,
                    ))
                });
                (
                    meant
                        .map(|(member, waking)| with_answer(member, waking.answer.clone()))
                        .collect::<Result<_>>()?,
                    relay.as_ref(),
                )
            } else {
                let addressed = addressees.of(&ledger, &conversation.file, message)?;
                let members = addressed.into_iter().filter(|member| member.is_wakeable());
                (members.map(|member| with_answer(member, None)).collect::<Result<_>>()?, None)
            };
            let arrival = Arrival {
                channel,
                place: place.clone(),
                message,
                recipients,
                spare_id: spare_id.clone(),
                now,
                relay,
            };
            let mut wakes = Vec::new();
            for (session, answer) in ledger.enter(arrival) {
                let Some(member) = channel
                    .members
                    .iter()
                    .find(|member| member.queue_name().as_ref() == Some(&session))
                else {
                    continue;
                };
                wakes.extend(host_of(member).map(|host| Waking {
                    member: member.handle.clone(),
                    host,
                    answer: answer.clone(),
                }));
                if member.away.is_none() {
                    arrivals.entry(session).or_default().push(item(conversation, message, answer));
                }
            }
            if port.is_some() && matches!(origin, Origin::Here) {
                let awaited = parent.is_none()
                    && !wakes.is_empty()
                    && self.parts.store.awaits_reply(&channel.name, &message.id);
                let relay = ledger.relay_of(&place);
                outgoing.push((place, Carry { wakes, relay, awaited }));
            }
        }
        // Before the queues, so that a job which is offered again after a crash keeps its answer's id.
        if ledger != stored {
            self.home.save_ledger(&channel.name, &ledger)?;
        }
        port.filter(|_| !outgoing.is_empty()).map_or(Ok(()), |port| port.send(outgoing))?;
        Ok(arrivals)
    }
}
