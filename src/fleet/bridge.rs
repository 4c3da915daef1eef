//! Between the engine and the links: messages on their way out, and how those that came in were routed.
//!
//! Both are on disk before anything depends on them, so either side can be killed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::Result;
use crate::fs::ids;
use crate::protocol::Channel;
use crate::protocol::Place;
use crate::protocol::channel::limits::Limit;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{ChannelName, Handle, HostName, MessageId};
use crate::runtime::locked;
use crate::store::ledger::{Ledger, Wake};
use crate::store::ledger::{Relay, Release};
use crate::store::{Disk, Fleet, FleetFiles, Home};

const OUTGOING: &str = "out-";
const INCOMING: &str = "in-";
const ENDED_JOB: &str = "job-";

/// The limit on kept endings of notices, which are only informational. A job's ending closes a
/// round, so it is kept on disk.
const MAX_ENDINGS: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteWake {
    pub member: Handle,
    pub host: HostName,
    /// The id that a headless agent's answer is to have.
    pub answer: Option<MessageId>,
}

/// What the host that a message was posted on has decided about it. The others do not decide again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Carry {
    pub wakes: Vec<RemoteWake>,
    /// The wake-ups that a limit holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<(RemoteWake, Limit)>,
    /// Set on a note by which the operator continues or drops what is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Release>,
    pub relay: Option<Relay>,
    /// Its author is waiting for replies in its thread.
    pub awaited: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageOrigin {
    Here,
    /// The message predates this host's copy of the channel. It wakes nobody.
    History,
    Away(Carry),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contact {
    CatchingUp,
    InStep,
    Lost(String),
}

/// One shared channel.
pub struct Port {
    pub channel: ChannelName,
    pub host: HostName,
    pub files: FleetFiles,
    /// Notified when there may be something to send.
    pub nudge: Notify,
    pub contact: watch::Sender<Contact>,
    /// The last stream position that has been applied.
    pub position: watch::Sender<u64>,
    next_out: AtomicU64,
    /// The origins of incoming messages, grouped by file.
    incoming: Mutex<BTreeMap<String, HashMap<Place, MessageOrigin>>>,
    endings: Mutex<Vec<EngineEvent>>,
}

impl Port {
    pub const PROGRESS: &str = "progress.json";

    fn open(disk: &Disk, host: &HostName, channel: &ChannelName) -> Result<Self> {
        let files = FleetFiles::of_channel(disk.home(), channel);
        let mut incoming = BTreeMap::new();
        files.remove_drafts()?;
        for name in files.names(INCOMING)? {
            incoming.extend(
                files
                    .read::<Vec<(Place, MessageOrigin)>>(&name)?
                    .map(|all| (name, all.into_iter().collect())),
            );
        }
        let last: Option<u64> = files
            .names(OUTGOING)?
            .last()
            .and_then(|name| name.split('-').nth(1)?.parse().ok());
        let port = Self {
            channel: channel.clone(),
            host: host.clone(),
            files,
            nudge: Notify::new(),
            contact: watch::Sender::new(Contact::CatchingUp),
            position: watch::Sender::new(0),
            next_out: last.map_or(0, |last| last.saturating_add(1)).into(),
            incoming: incoming.into(),
            endings: Mutex::default(),
        };
        disk.home().or_report(port.adopt(disk));
        Ok(port)
    }

    /// Resets the saved progress if it belongs to a different channel than this one.
    pub fn adopt(&self, disk: &Disk) -> Result<()> {
        match disk.has_sharing_mark(&self.channel)? {
            Some(true) if disk.is_shared(&self.channel) => Ok(()),
            Some(true) => disk.set_shared(&self.channel, true),
            Some(false) => self
                .files
                .remove(Self::PROGRESS)
                .and_then(|()| disk.set_shared(&self.channel, true)),
            None => self.files.remove(Self::PROGRESS),
        }
    }

    /// Returns why the channel is disconnected, if it is.
    pub fn trouble(&self) -> Option<String> {
        if let Contact::Lost(why) = &*self.contact.borrow() {
            Some(why.clone())
        } else {
            None
        }
    }

    /// What the other hosts are told of a message and of its wake-ups.
    pub fn carry(
        &self,
        ledger: &Ledger,
        channel: &Channel,
        place: &Place,
        wakes: &[Wake],
    ) -> Result<Carry> {
        let mut carry = Carry {
            verdict: ledger.verdict_of(&channel.name, place)?,
            relay: ledger.relay_of(&channel.name, place)?,
            ..Carry::default()
        };
        for wake in wakes.iter().filter(|wake| wake.session.is_some()) {
            let away = channel
                .member(&wake.member)
                .and_then(|member| member.away.as_ref());
            let host = away.map_or(&self.host, |away| &away.host).clone();
            let waking = RemoteWake {
                member: wake.member.clone(),
                host,
                answer: wake.answer.clone(),
            };
            match wake.hold() {
                Some(limit) => carry.held.push((waking, limit)),
                None => carry.wakes.push(waking),
            }
        }
        Ok(carry)
    }

    /// Queues messages to send, and returns once they are durable.
    pub fn send(&self, messages: Vec<(Place, Carry)>) -> Result<()> {
        let number = self.next_out.fetch_add(1, Ordering::Relaxed);
        self.files.write(
            &format!("{OUTGOING}{number:020}-{}.json", ids::hex(1)?),
            messages,
        )?;
        self.nudge.notify_one();
        Ok(())
    }

    /// The names of what [`Self::send`] has written, in order.
    pub fn outgoing(&self) -> Result<Vec<String>> {
        self.files.names(OUTGOING)
    }

    /// What was sent under one of those names.
    pub fn batch(&self, name: &str) -> Result<Vec<(Place, Carry)>> {
        Ok(self.files.read(name)?.unwrap_or_default())
    }

    /// Records the origins of incoming messages. Call this before the messages are appended.
    pub fn expect(&self, messages: Vec<(Place, MessageOrigin)>) -> Result<()> {
        let name = format!("{INCOMING}{}.json", ids::hex(1)?);
        self.files.write(&name, messages.clone())?;
        locked(&self.incoming).insert(name, messages.into_iter().collect());
        Ok(())
    }

    pub fn origin(&self, place: &Place) -> MessageOrigin {
        locked(&self.incoming)
            .values()
            .find_map(|origins| origins.get(place).cloned())
            .unwrap_or(MessageOrigin::Here)
    }

    /// Forgets the origins of messages that intake will not offer again.
    pub fn forget(&self, places: &[Place]) -> Result<()> {
        let mut incoming = locked(&self.incoming);
        incoming
            .values_mut()
            .for_each(|origins| places.iter().for_each(|place| _ = origins.remove(place)));
        let spent: Vec<_> = incoming
            .extract_if(.., |_, origins| origins.is_empty())
            .collect();
        spent
            .iter()
            .try_for_each(|(name, _)| self.files.remove(name))
    }

    /// Takes the ended deliveries, and the files to remove once those have been sent.
    pub fn take_endings(&self) -> Result<(Vec<EngineEvent>, Vec<String>)> {
        let names = self.files.names(ENDED_JOB)?;
        let mut events = std::mem::take(&mut *locked(&self.endings));
        for name in &names {
            events.extend(self.files.read::<EngineEvent>(name)?);
        }
        Ok((events, names))
    }
}

/// The engine's view of the shared channels. It is empty in a home that is in no fleet.
#[derive(Clone, Default)]
pub struct Bridge {
    pub fleet: Option<Arc<Fleet>>,
    ports: Arc<BTreeMap<ChannelName, Arc<Port>>>,
}

impl Bridge {
    pub fn open(disk: &Disk) -> Result<Self> {
        let Some(fleet) = Fleet::load(disk.home())? else {
            return Ok(Self::default());
        };
        let open =
            |name: &ChannelName| Ok((name.clone(), Arc::new(Port::open(disk, &fleet.host, name)?)));
        Ok(Self {
            ports: Arc::new(fleet.channels.iter().map(open).collect::<Result<_>>()?),
            fleet: Some(fleet.into()),
        })
    }

    pub fn port(&self, channel: &ChannelName) -> Option<&Arc<Port>> {
        self.ports.get(channel)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Arc<Port>> {
        self.ports.values()
    }

    /// Lets the other hosts know of a delivery that has ended.
    pub fn note(&self, home: &Home, event: &EngineEvent) -> Result<()> {
        let has_ended = matches!(event.kind, EventKind::Delivered | EventKind::Dropped)
            && event.message_id.is_some();
        let Some(port) = event
            .channel
            .as_ref()
            .and_then(|name| self.port(name))
            .filter(|_| has_ended)
        else {
            return Ok(());
        };
        if event
            .session_id
            .as_ref()
            .is_some_and(|session| home.is_agent(session))
        {
            port.files
                .write(&format!("{ENDED_JOB}{}.json", ids::hex(1)?), event.clone())?;
        } else {
            let mut endings = locked(&port.endings);
            let has_room = endings.len() < MAX_ENDINGS;
            endings.extend(has_room.then(|| event.clone()));
        }
        port.nudge.notify_one();
        Ok(())
    }

    /// Whether nothing more can come or go right now.
    pub fn is_quiet(&self) -> bool {
        self.ports().all(|port| match *port.contact.borrow() {
            Contact::CatchingUp => false,
            Contact::InStep => port.outgoing().unwrap_or_default().is_empty(),
            Contact::Lost(_) => true,
        })
    }
}
