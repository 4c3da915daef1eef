//! Takes new messages and new members from the store, and routes them into queues.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Parts;
use crate::Result;
use crate::error::Kind;
use crate::fleet::{Bridge, Carry, Origin, Waking};
use crate::fs::ids;
use crate::protocol::inbox_item::InboxItem;
use crate::protocol::queue::{Item, Job, Notice};
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Handle, Member, Message, MessageId, Session,
    SessionName, mention,
};
use crate::routing::Position;
use crate::routing::ledger::{Arrival, Place};
use crate::store::{Change, Home};

pub type Arrivals = BTreeMap<SessionName, Vec<Item>>;

/// Queues items, and succeeds once everything queued so far is durable.
pub type Enqueue<'a> = &'a mut dyn FnMut(Arrivals) -> Result<()>;

pub struct Intake {
    home: Home,
    parts: Parts,
    bridge: Bridge,
    /// Queued, but not yet recorded as such in the store, which will offer them again.
    unconfirmed: HashMap<Conversation, HashSet<MessageId>>,
    unconfirmed_briefings: HashSet<(ChannelName, Handle)>,
    /// Channels that have had messages, or a change of their members or limits.
    pub touched: BTreeSet<ChannelName>,
    /// Mentions of the operator among the new messages.
    pub calls: Vec<InboxItem>,
}

impl Intake {
    pub fn new(home: Home, parts: Parts, bridge: Bridge) -> Self {
        Self {
            bridge,
            home,
            parts,
            unconfirmed: HashMap::new(),
            unconfirmed_briefings: HashSet::new(),
            touched: BTreeSet::new(),
            calls: Vec::new(),
        }
    }

    /// Follows up every hint. Returns those that failed, which have been reported.
    pub fn run(&mut self, mut changes: BTreeSet<Change>, enqueue: Enqueue<'_>) -> BTreeSet<Change> {
        let mut failed = BTreeSet::new();
        // Wider hints sort first, and turn into narrower ones.
        while let Some(change) = changes.pop_first() {
            let store = self.parts.store.clone();
            let result = match &change {
                Change::Everything => {
                    store.channels().map(|all| changes.extend(all.into_iter().map(Change::Channel)))
                }
                Change::Channel(channel) => store.may_have_unseen(channel).map(|all| {
                    changes.insert(Change::Members(channel.clone()));
                    changes.extend(all.into_iter().map(Change::Conversation));
                }),
                Change::Members(channel) => {
                    store.channel(channel).and_then(|channel| self.brief(&channel, enqueue))
                }
                Change::Conversation(conversation) => self.take_in(conversation, enqueue),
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

    /// A passing failure to read must not turn a job into a notice, which an agent never gets.
    fn is_agent(&self, name: &SessionName) -> Result<bool> {
        match self.home.session(name) {
            Err(error) if error.kind == Kind::Failed => Err(error),
            session => Ok(session.ok().flatten().and_then(Session::into_agent).is_some()),
        }
    }

    fn brief(&mut self, channel: &Channel, enqueue: Enqueue<'_>) -> Result<()> {
        let Parts { store, .. } = &self.parts;
        self.touched.insert(channel.name.clone());
        for member in &channel.members {
            let Some(session) = member.wakes() else { continue };
            if !store.needs_briefing(&channel.name, member)? {
                continue;
            }
            let key = (channel.name.clone(), member.handle.clone());
            let item = Item::Briefing { channel: key.0.clone(), member: key.1.clone() };
            // Each job carries what a headless agent needs to know.
            let is_new = !self.is_agent(session)? && self.unconfirmed_briefings.insert(key.clone());
            enqueue(is_new.then(|| (session.clone(), vec![item])).into_iter().collect())?;
            store.mark_briefed(&channel.name, member)?;
            self.unconfirmed_briefings.remove(&key);
        }
        Ok(())
    }

    fn take_in(&mut self, conversation: &Conversation, enqueue: Enqueue<'_>) -> Result<()> {
        let (store, port) =
            (self.parts.store.clone(), self.bridge.port(&conversation.channel).cloned());
        let mut taken = Vec::new();
        store.intake(conversation, &mut |batch| {
            // Read after the batch, so that it has everyone who joined before these messages.
            let channel = store.channel(&conversation.channel)?;
            self.brief(&channel, enqueue)?;
            let (human, told) = (Handle::human(), self.unconfirmed.get(conversation));
            let place = |message: &Message| Place {
                file: conversation.file.clone(),
                id: message.id.clone(),
            };
            let fresh =
                batch.iter().filter(|message| told.is_none_or(|ids| !ids.contains(&message.id)));
            let origin =
                |message| port.as_ref().map_or(Origin::Here, |port| port.origin(&place(message)));
            let mut news: Vec<_> = fresh.map(|message| (message, origin(message))).collect();
            news.retain(|(_, origin)| !matches!(origin, Origin::History));
            let arrivals = self.route(&channel, conversation, &news)?;
            let calls = news
                .iter()
                .filter(|(m, _)| !m.author.is(&human) && mention::names(&m.body, &human));
            self.calls.extend(calls.map(|(message, _)| InboxItem::mention(&channel.name, message)));
            self.unconfirmed.insert(
                conversation.clone(),
                batch.iter().map(|message| message.id.clone()).collect(),
            );
            // The store has recorded the batch before this one by now.
            if let Some(port) = &port {
                self.home.or_report(
                    port.forget(&std::mem::replace(&mut taken, batch.iter().map(place).collect())),
                );
            }
            enqueue(arrivals)
        })?;
        self.unconfirmed.remove(conversation);
        port.map_or(Ok(()), |port| port.forget(&taken))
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

    fn route(
        &self,
        channel: &Channel,
        conversation: &Conversation,
        news: &[(&Message, Origin)],
    ) -> Result<Arrivals> {
        let (Parts { store, router, .. }, port) = (&self.parts, self.bridge.port(&channel.name));
        let parent = conversation.file.parent();
        let parent_author =
            parent.map(|id| store.parent_author(&channel.name, id)).transpose()?.flatten();
        let position = Position::new(&conversation.file, parent_author.as_ref());
        let headless = self.wakeable(channel)?;
        let is_terminal = |author: &&Author| {
            headless.iter().any(|(handle, is_headless)| author.is(handle) && !is_headless)
        };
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
        let (now, spare_id) = (ids::local_time(), ids::message_id()?);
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
                let position =
                    ledger.answered_by(&place).map_or(position, |wake| Position::Answer {
                        asker: Some(&wake.asker).filter(is_terminal),
                        is_reply: parent.is_some(),
                    });
                let members = router
                    .route(channel, position, message)
                    .into_iter()
                    .filter(|member| member.is_wakeable());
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
                    && store.awaits_reply(&channel.name, &message.id);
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

/// With an answer's id, it is a job.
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
