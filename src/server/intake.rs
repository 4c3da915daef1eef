//! Takes new messages and new members from the store, and routes them into queues.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::Parts;
use crate::Result;
use crate::error::Kind;
use crate::protocol::queue::{Item, Notice};
use crate::protocol::{
    Channel, ChannelName, Conversation, Handle, Message, MessageId, SessionName,
};
use crate::routing::Position;
use crate::store::{Change, Home};

pub type Arrivals = BTreeMap<SessionName, Vec<Item>>;

/// Queues items, and succeeds once everything queued so far is durable.
pub type Enqueue<'a> = &'a mut dyn FnMut(Arrivals) -> Result<()>;

pub struct Intake {
    home: Home,
    parts: Parts,
    /// Queued, but not yet recorded as such in the store, which will offer them again.
    unconfirmed: HashMap<Conversation, HashSet<MessageId>>,
    unconfirmed_briefings: HashSet<(ChannelName, Handle)>,
}

impl Intake {
    pub fn new(home: Home, parts: Parts) -> Self {
        Self { home, parts, unconfirmed: HashMap::new(), unconfirmed_briefings: HashSet::new() }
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
                Change::Channel(channel) => store.conversations(channel).map(|all| {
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

    fn brief(&mut self, channel: &Channel, enqueue: Enqueue<'_>) -> Result<()> {
        let Parts { store, .. } = &self.parts;
        for member in &channel.members {
            let Some(session) = member.wakes() else { continue };
            if !store.needs_briefing(&channel.name, member)? {
                continue;
            }
            let key = (channel.name.clone(), member.handle.clone());
            let item = Item::Briefing { channel: key.0.clone(), member: key.1.clone() };
            let is_new = self.unconfirmed_briefings.insert(key.clone());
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
        let parent = conversation.file.parent().map(|id| store.parent_author(&channel.name, id));
        let parent_author = parent.transpose()?.flatten();
        let position = Position::new(&conversation.file, parent_author.as_ref());
        let queued = self.unconfirmed.get(conversation);
        let mut arrivals = Arrivals::new();
        for message in batch.iter().filter(|m| queued.is_none_or(|ids| !ids.contains(&m.id))) {
            let recipients = router.route(channel, position, message);
            let sessions: BTreeSet<_> =
                recipients.iter().filter_map(|member| member.wakes()).collect();
            for session in sessions {
                arrivals.entry(session.clone()).or_default().push(Item::Message(Notice {
                    conversation: conversation.clone(),
                    message_id: message.id.clone(),
                    author: message.author.clone(),
                    prompt: None,
                }));
            }
        }
        Ok(arrivals)
    }
}
