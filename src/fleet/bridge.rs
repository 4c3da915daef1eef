//! What the engine and the links pass to each other: outgoing messages, and the routing of incoming
//! ones.
//!
//! Both are on disk before anything depends on them, so either side can be killed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::Result;
use crate::fs::ids;
use crate::protocol::channel::limits::Limit;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{Channel, ChannelName, Handle, HostName, MessageId, Place};
use crate::runtime::locked;
use crate::store::fleet::revisions::SharingMark;
use crate::store::ledger::{Ledger, Relay, Release, Wake};
use crate::store::{Disk, Fleet, FleetFiles, Home};

// The prefixes of a port's files.
const OUTGOING: &str = "out-";
const INCOMING: &str = "in-";
const ENDED_JOB: &str = "job-";

/// How many ended deliveries of notices may wait in memory to be sent. Any more are dropped, since
/// they only inform receipts. The end of a job closes a round and must not be lost, so it waits on
/// disk instead.
const MAX_ENDINGS: usize = 4096;

/// A member that a message wakes, and the host that is to wake it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoteWake {
    pub member: Handle,
    pub host: HostName,
    /// The id that a headless agent's answer is to have.
    pub answer: Option<MessageId>,
}

/// How a message was routed on the host where it was posted. The other hosts do not route it again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MessageRouting {
    pub wakes: Vec<RemoteWake>,
    /// The wake-ups that a limit holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held: Vec<(RemoteWake, Limit)>,
    /// Set on a note by which the operator continues or drops what is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Release>,
    /// The message's round and hop.
    pub relay: Option<Relay>,
    /// The message's author is waiting for replies in its thread.
    pub awaited: bool,
}

/// Where a message in a shared channel came from, which tells intake how to route it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MessageOrigin {
    /// The message was posted on this host, which routes it.
    Here,
    /// The message predates this host's copy of the channel. It wakes nobody.
    History,
    /// Another host has posted the message, and has already routed it.
    Away(MessageRouting),
}

/// The state of a channel's connection to the broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contact {
    /// The link has yet to apply all that the stream held when it connected.
    CatchingUp,
    InStep,
    /// The link has failed for this reason, and keeps trying.
    Lost(String),
}

/// The queues and the state of one shared channel, which the engine and that channel's link both
/// use.
pub struct Port {
    pub channel: ChannelName,
    pub host: HostName,
    pub files: FleetFiles,
    /// Notified when there may be something to send.
    pub nudge: Notify,
    pub contact: watch::Sender<Contact>,
    /// The last stream position that has been applied.
    pub position: watch::Sender<u64>,
    /// The number in the name of the next outgoing file.
    next_outgoing: AtomicU64,
    /// The origins of incoming messages, by the name of the file that records them.
    incoming: Mutex<BTreeMap<String, HashMap<Place, MessageOrigin>>>,
    /// The deliveries of notices that have ended, and of which the other hosts have not been told.
    endings: Mutex<Vec<EngineEvent>>,
}

/// Reads the number from the last outgoing file's name, which is `out-NUMBER-RANDOM.json`.
fn last_outgoing_number(files: &FleetFiles) -> Result<Option<u64>> {
    let names = files.names(OUTGOING)?;
    Ok(names
        .last()
        .and_then(|name| name.split('-').nth(1)?.parse().ok()))
}

impl Port {
    /// The file in which the link saves how far it has got in the stream.
    pub const PROGRESS: &str = "progress.json";

    fn open(disk: &Disk, host: &HostName, channel: &ChannelName) -> Result<Self> {
        let files = FleetFiles::of_channel(disk.home(), channel);
        files.remove_drafts()?;

        let mut incoming = BTreeMap::new();
        for name in files.names(INCOMING)? {
            if let Some(origins) = files.read::<Vec<(Place, MessageOrigin)>>(&name)? {
                incoming.insert(name, origins.into_iter().collect());
            }
        }
        let next_outgoing = last_outgoing_number(&files)?.map_or(0, |last| last.saturating_add(1));

        let port = Self {
            channel: channel.clone(),
            host: host.clone(),
            files,
            nudge: Notify::new(),
            contact: watch::Sender::new(Contact::CatchingUp),
            position: watch::Sender::new(0),
            next_outgoing: next_outgoing.into(),
            incoming: incoming.into(),
            endings: Mutex::default(),
        };
        disk.home().or_report(port.mark_shared(disk));
        Ok(port)
    }

    /// Marks the channel as shared. If the channel is missing or has never been shared, any saved
    /// progress is that of an earlier channel with this name, and is removed.
    pub fn mark_shared(&self, disk: &Disk) -> Result<()> {
        match disk.sharing_mark(&self.channel)? {
            SharingMark::Marked if disk.is_shared(&self.channel) => Ok(()),
            SharingMark::Marked => disk.set_shared(&self.channel, true),
            SharingMark::Unmarked => {
                self.files.remove(Self::PROGRESS)?;
                disk.set_shared(&self.channel, true)
            }
            SharingMark::NoChannel => self.files.remove(Self::PROGRESS),
        }
    }

    /// Returns why the channel is disconnected, if it is.
    pub fn trouble(&self) -> Option<String> {
        match &*self.contact.borrow() {
            Contact::Lost(why) => Some(why.clone()),
            Contact::CatchingUp | Contact::InStep => None,
        }
    }

    /// Builds the routing that travels with a message, so that other hosts wake the same members.
    pub fn carry(
        &self,
        ledger: &Ledger,
        channel: &Channel,
        place: &Place,
        wakes: &[Wake],
    ) -> Result<MessageRouting> {
        let mut routing = MessageRouting {
            verdict: ledger.verdict_of(&channel.name, place)?,
            relay: ledger.relay_of(&channel.name, place)?,
            ..MessageRouting::default()
        };
        // A wake-up with no session is for a script that waits, which no host has to prompt.
        for wake in wakes.iter().filter(|wake| wake.session.is_some()) {
            let away = channel
                .member(&wake.member)
                .and_then(|member| member.away.as_ref());
            let host = away.map_or(&self.host, |away| &away.host).clone();
            let remote = RemoteWake {
                member: wake.member.clone(),
                host,
                answer: wake.answer.clone(),
            };
            match wake.hold() {
                Some(limit) => routing.held.push((remote, limit)),
                None => routing.wakes.push(remote),
            }
        }
        Ok(routing)
    }

    /// Queues messages to send, and returns once they are durable.
    pub fn send(&self, messages: Vec<(Place, MessageRouting)>) -> Result<()> {
        let number = self.next_outgoing.fetch_add(1, Ordering::Relaxed);
        let name = format!("{OUTGOING}{number:020}-{}.json", ids::hex(1)?);
        self.files.write(&name, messages)?;
        self.nudge.notify_one();
        Ok(())
    }

    /// Lists the files that [`Self::send`] has written, in order.
    pub fn outgoing(&self) -> Result<Vec<String>> {
        self.files.names(OUTGOING)
    }

    /// Reads one of the files that [`Self::outgoing`] lists.
    pub fn read_outgoing(&self, name: &str) -> Result<Vec<(Place, MessageRouting)>> {
        Ok(self.files.read(name)?.unwrap_or_default())
    }

    /// Records the origins of incoming messages. Call this before the messages are appended, or
    /// intake would take them for this host's own, and route and send them again.
    pub fn record_origins(&self, messages: Vec<(Place, MessageOrigin)>) -> Result<()> {
        let name = format!("{INCOMING}{}.json", ids::hex(1)?);
        self.files.write(&name, messages.clone())?;
        locked(&self.incoming).insert(name, messages.into_iter().collect());
        Ok(())
    }

    /// A message whose origin has not been recorded was posted on this host.
    pub fn origin(&self, place: &Place) -> MessageOrigin {
        locked(&self.incoming)
            .values()
            .find_map(|origins| origins.get(place).cloned())
            .unwrap_or(MessageOrigin::Here)
    }

    /// Forgets the origins of messages that intake will not offer again.
    pub fn forget(&self, places: &[Place]) -> Result<()> {
        let mut incoming = locked(&self.incoming);
        for origins in incoming.values_mut() {
            for place in places {
                origins.remove(place);
            }
        }

        let emptied: Vec<_> = incoming
            .extract_if(.., |_, origins| origins.is_empty())
            .collect();
        for (name, _) in emptied {
            self.files.remove(&name)?;
        }
        Ok(())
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
        let mut ports = BTreeMap::new();
        for channel in &fleet.channels {
            let port = Port::open(disk, &fleet.host, channel)?;
            ports.insert(channel.clone(), Arc::new(port));
        }
        Ok(Self {
            ports: Arc::new(ports),
            fleet: Some(fleet.into()),
        })
    }

    pub fn port(&self, channel: &ChannelName) -> Option<&Arc<Port>> {
        self.ports.get(channel)
    }

    pub fn ports(&self) -> impl Iterator<Item = &Arc<Port>> {
        self.ports.values()
    }

    /// Queues the event for the other hosts, if it ends the delivery of a message in a shared
    /// channel.
    pub fn note(&self, home: &Home, event: &EngineEvent) -> Result<()> {
        let has_ended = matches!(event.kind, EventKind::Delivered | EventKind::Dropped);
        if !has_ended || event.message_id.is_none() {
            return Ok(());
        }
        let Some(port) = event.channel.as_ref().and_then(|name| self.port(name)) else {
            return Ok(());
        };

        let is_job = event
            .session_id
            .as_ref()
            .is_some_and(|session| home.is_agent(session));
        if is_job {
            let name = format!("{ENDED_JOB}{}.json", ids::hex(1)?);
            port.files.write(&name, event.clone())?;
        } else {
            let mut endings = locked(&port.endings);
            if endings.len() < MAX_ENDINGS {
                endings.push(event.clone());
            }
        }
        port.nudge.notify_one();
        Ok(())
    }

    /// Whether no link has work that it can do now. A link that has lost contact counts as quiet,
    /// so that a server which stops when idle does not wait for the broker.
    pub fn is_quiet(&self) -> bool {
        self.ports().all(|port| match *port.contact.borrow() {
            Contact::CatchingUp => false,
            Contact::InStep => port.outgoing().unwrap_or_default().is_empty(),
            Contact::Lost(_) => true,
        })
    }
}
