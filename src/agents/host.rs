//! Runs agents for one process of ours: a server, or a single command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Instant;

use base64::Engine;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, watch};

use super::attach;
use super::link::Link;
use super::plan::{Launch, Plan};
use super::runner::Runner;
use crate::environment::Environment;
use crate::protocol::agent::AgentId;
use crate::protocol::language::Language;
use crate::protocol::queue::Obstacle;
use crate::protocol::turn::{Ask, Ending, Step, TurnResult};
use crate::protocol::{ChannelName, NamedAgent, Session, SessionName};
use crate::runtime::locked;
use crate::store::{Home, Turns};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hosting {
    /// Processes stay warm, and a permission request can wait for `ta permit`.
    Server,
    /// Processes stay warm until the command ends.
    Chat,
    /// A process ends with its turn.
    Once,
}

/// A picture that goes with a prompt.
pub struct Image {
    pub(super) media_type: &'static str,
    pub(super) base64: String,
}

impl Image {
    /// `None` unless models take this format. A file's name may lie, and an API would refuse it.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let media_type = match bytes {
            [0x89, b'P', b'N', b'G', ..] => "image/png",
            [0xff, 0xd8, 0xff, ..] => "image/jpeg",
            [b'G', b'I', b'F', b'8', ..] => "image/gif",
            [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => "image/webp",
            _ => return None,
        };
        Some(Self { media_type, base64: base64::engine::general_purpose::STANDARD.encode(bytes) })
    }
}

/// Called with a result, or with `None` if there is one that may belong to another channel.
pub type PostLate = dyn Fn(Option<&TurnResult>) + Send + Sync;

/// Where the results of a turn's background tasks go.
#[derive(Clone)]
pub struct LateResults {
    pub channel: ChannelName,
    pub post: Arc<PostLate>,
}

/// One turn to run.
pub struct Request {
    pub ask: Ask,
    /// Sent in place of the text, with a channel's context, which stays out of the transcript.
    pub prompt: Option<String>,
    pub images: Vec<Image>,
    /// Where the answer is going.
    pub channel: Option<ChannelName>,
    pub late_results: Option<LateResults>,
    /// The environment of the command that the turn is for.
    pub env: Option<Environment>,
}

impl Request {
    /// A slash command goes to the agent as it is. Text from a channel is never one.
    pub(super) fn is_command(&self) -> bool {
        self.prompt.is_none() && self.ask.slash_command().is_some()
    }
}

impl From<Ask> for Request {
    fn from(ask: Ask) -> Self {
        Self { ask, prompt: None, images: Vec::new(), channel: None, late_results: None, env: None }
    }
}

/// A turn as a command asks the server for it.
#[derive(Serialize, Deserialize)]
pub struct AskWith {
    #[serde(flatten)]
    pub ask: Ask,
    /// With none, the turn runs in the server's environment.
    pub env: Option<Environment>,
}

/// A request, with whoever waits for it. If they stop listening, the turn is cancelled.
pub(super) struct Order {
    pub request: Request,
    pub listener: mpsc::UnboundedSender<Step>,
    pub since: Instant,
    _counted: Counted,
}

pub(super) struct Counted(watch::Sender<usize>);

impl Counted {
    pub fn new(count: &watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count.clone())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

struct RunnerSlot {
    orders: mpsc::UnboundedSender<Order>,
    /// Orders given and not finished.
    pending: watch::Sender<usize>,
}

pub(super) struct HostState {
    pub home: Home,
    pub hosting: Hosting,
    pub closing: watch::Sender<bool>,
    slots: Mutex<HashMap<AgentId, RunnerSlot>>,
    links: tokio::sync::Mutex<HashMap<Launch, Weak<Link>>>,
    runners: watch::Sender<usize>,
    /// Background tasks whose results a channel is waiting for.
    pub awaited_tasks: watch::Sender<usize>,
    runtime: tokio::runtime::Handle,
}

#[derive(Clone)]
pub struct Host(Arc<HostState>);

impl Host {
    /// Needs a tokio runtime, which must outlive [`Self::close`].
    pub fn new(home: Home, hosting: Hosting) -> Self {
        Self(Arc::new(HostState {
            home,
            hosting,
            closing: watch::Sender::new(false),
            slots: Mutex::default(),
            links: tokio::sync::Mutex::default(),
            runners: watch::Sender::new(0),
            awaited_tasks: watch::Sender::new(0),
            runtime: tokio::runtime::Handle::current(),
        }))
    }

    /// Queues a turn. The steps end with a [`Step::Result`].
    pub fn ask(
        &self,
        named: &NamedAgent,
        request: Request,
    ) -> Result<mpsc::UnboundedReceiver<Step>> {
        request.ask.check()?;
        let (listener, steps) = mpsc::unbounded_channel();
        let (id, mut slots) = (&named.agent.id, self.0.slots());
        if slots.get(id).is_none_or(|slot| slot.orders.is_closed()) {
            slots.insert(id.clone(), self.slot(named)?);
        }
        if let Some(RunnerSlot { orders, pending }) = slots.get(id) {
            if *pending.borrow() > 0 {
                let _ = listener.send(Step::Note(crate::protocol::turn::Note::Waiting));
            }
            let _ = orders.send(Order {
                request,
                listener,
                since: Instant::now(),
                _counted: Counted::new(pending),
            });
        }
        Ok(steps)
    }

    /// Each agent gets a thread, on which its locks and syncs hold up nobody else.
    fn slot(&self, named: &NamedAgent) -> Result<RunnerSlot> {
        let (orders, inbox) = mpsc::unbounded_channel();
        let runner =
            Runner::new(self.0.clone(), named.clone(), Turns::open(&self.0.home, &named.agent.id)?);
        let (runtime, counted) = (self.0.runtime.clone(), Counted::new(&self.0.runners));
        let run = move || {
            runtime.block_on(runner.run(inbox));
            drop(counted);
        };
        let spawned = std::thread::Builder::new().name("agent".into()).spawn(run);
        spawned.map_err(|cause| {
            Error::failed(format!("cannot start a thread for {}: {cause}", named.name))
        })?;
        Ok(RunnerSlot { orders, pending: watch::Sender::new(0) })
    }

    /// Why an agent could not be started here for work that brings no environment of its own.
    pub fn obstacle(&self, name: &SessionName) -> Option<Obstacle> {
        let home = &self.0.home;
        let named = home.session(name).ok()?.and_then(Session::into_agent)?;
        let Plan { provider, launch, .. } =
            Plan::new(home, named, &home.settings().ok()?, None).ok()?;
        let missing = provider.check_command(&launch.env, &launch.dir).err()?;
        let cause = Language::current().cause(name.as_str(), &missing);
        Some(Obstacle::Offline(format!("in the server's environment, {cause}")))
    }

    pub fn is_closing(&self) -> bool {
        *self.0.closing.borrow()
    }

    pub fn is_busy(&self) -> bool {
        *self.0.awaited_tasks.borrow() > 0
            || self.0.slots().values().any(|slot| *slot.pending.borrow() > 0)
    }

    /// Cancels every turn, and waits until every process has gone.
    pub async fn close(&self) {
        self.0.closing.send_replace(true);
        let _ = self.0.runners.subscribe().wait_for(|count| *count == 0).await;
    }
}

impl HostState {
    fn slots(&self) -> MutexGuard<'_, HashMap<AgentId, RunnerSlot>> {
        locked(&self.slots)
    }

    /// Lets a runner end, unless an order has just come.
    pub fn try_vacate(&self, id: &AgentId, orders: &mpsc::UnboundedReceiver<Order>) -> bool {
        let mut slots = self.slots();
        orders.is_empty() && {
            slots.remove(id);
            true
        }
    }

    /// The running process for this plan, or a new one.
    pub async fn link(&self, plan: &Plan, turns: &Turns) -> Result<Arc<Link>, Ending> {
        let mut links = self.links.lock().await;
        links.retain(|_, link| link.upgrade().is_some_and(|link| link.is_alive()));
        if let Some(link) = links.get(&plan.launch).and_then(Weak::upgrade) {
            return Ok(link);
        }
        let link = Arc::new(attach::start(&plan.provider, &plan.launch, turns.open_log()?).await?);
        links.insert(plan.launch.clone(), Arc::downgrade(&link));
        Ok(link)
    }
}
