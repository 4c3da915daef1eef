//! Takes new messages and new members from the store, and routes them into queues.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Parts;
use crate::Result;
use crate::error::Kind;
use crate::protocol::mention;
use crate::protocol::need::Need;
use crate::protocol::queue::{Item, Job, Notice};
use crate::protocol::{
    Author, Channel, ChannelName, Conversation, Handle, Member, Message, MessageId, Session,
    SessionName,
};
use crate::routing::Position;
use crate::routing::ledger::{Arrival, Place};
use crate::store::{Change, Home, mint};

pub type Arrivals = BTreeMap<SessionName, Vec<Item>>;

/// Queues items, and succeeds once everything queued so far is durable.
pub type Enqueue<'a> = &'a mut dyn FnMut(Arrivals) -> Result<()>;

pub struct Intake {
    home: Home,
    parts: Parts,
    /// Queued, but not yet recorded as such in the store, which will offer them again.
    unconfirmed: HashMap<Conversation, HashSet<MessageId>>,
    unconfirmed_briefings: HashSet<(ChannelName, Handle)>,
    /// Channels that have had messages, or a change of their members or limits.
    pub touched: BTreeSet<ChannelName>,
    /// Mentions of the operator among the new messages.
    pub calls: Vec<Need>,
}

impl Intake {
    pub fn new(home: Home, parts: Parts) -> Self {
        Self {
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
        let store = self.parts.store.clone();
        store.intake(conversation, &mut |batch| {
            // Read after the batch, so that it has everyone who joined before these messages.
            let channel = store.channel(&conversation.channel)?;
            self.brief(&channel, enqueue)?;
            let arrivals = self.route(&channel, conversation, batch)?;
            let (human, told) = (Handle::human(), self.unconfirmed.get(conversation));
            let is_call = |m: &&Message| {
                told.is_none_or(|ids| !ids.contains(&m.id))
                    && !m.author.is(&human)
                    && mention::names(&m.body, &human)
            };
            self.calls
                .extend(batch.iter().filter(is_call).map(|m| Need::mention(&channel.name, m)));
            let ids = batch.iter().map(|message| message.id.clone()).collect();
            self.unconfirmed.insert(conversation.clone(), ids);
            enqueue(arrivals)
        })?;
        self.unconfirmed.remove(conversation);
        Ok(())
    }

    fn route(
        &self,
        channel: &Channel,
        conversation: &Conversation,
        batch: &[Message],
    ) -> Result<Arrivals> {
        let Parts { store, router, .. } = &self.parts;
        let parent = conversation.file.parent();
        let parent_author =
            parent.map(|id| store.parent_author(&channel.name, id)).transpose()?.flatten();
        let position = Position::new(&conversation.file, parent_author.as_ref());
        let queued = self.unconfirmed.get(conversation);
        let mut agents = HashSet::new();
        for session in channel.members.iter().filter_map(Member::wakes) {
            agents.extend(self.is_agent(session)?.then_some(session));
        }
        let is_terminal = |author: &&Author| {
            channel
                .members
                .iter()
                .any(|m| author.is(&m.handle) && m.wakes().is_some_and(|s| !agents.contains(s)))
        };
        let stored = self.home.ledger(&channel.name)?;
        let (mut ledger, mut arrivals) = (stored.clone(), Arrivals::new());
        let (now, spare_id) = (mint::local_time(), mint::message_id()?);
        for message in batch.iter().filter(|m| queued.is_none_or(|ids| !ids.contains(&m.id))) {
            let place = Place { file: conversation.file.clone(), id: message.id.clone() };
            let position = ledger.answered_by(&place).map_or(position, |wake| Position::Answer {
                asker: Some(&wake.asker).filter(is_terminal),
                is_reply: parent.is_some(),
            });
            let mut recipients = Vec::new();
            for member in router.route(channel, position, message) {
                let Some(session) = member.wakes() else { continue };
                recipients
                    .push((member, agents.contains(session).then(mint::message_id).transpose()?));
            }
            for (session, answer) in ledger.enter(Arrival {
                channel,
                place,
                message,
                recipients,
                spare_id: spare_id.clone(),
                now,
            }) {
                let (conversation, message_id) = (conversation.clone(), message.id.clone());
                arrivals.entry(session).or_default().push(match answer {
                    Some(answer_id) => Item::Job(Job { conversation, message_id, answer_id }),
                    None => Item::Message(Notice {
                        conversation,
                        message_id,
                        author: message.author.clone(),
                        prompt: None,
                    }),
                });
            }
        }
        // Before the queues, so that a job which is offered again after a crash keeps its answer's id.
        if ledger != stored {
            self.home.save_ledger(&channel.name, &ledger)?;
        }
        Ok(arrivals)
    }
}
