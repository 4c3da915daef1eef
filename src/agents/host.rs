//! Runs agents for one process of ours: a server, or a single command.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use super::background::Background;
use super::host_state::{HostState, RunnerSlot};
use super::plan::AgentPlan;
use super::request::{Hosting, QueuedTurn, TurnRequest};
use super::runner::Runner;
use crate::protocol::Via;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::TurnStep;
use crate::protocol::session::queue::Obstacle;
use crate::protocol::{NamedAgent, Session, SessionName};
use crate::store::{Home, Turns};
use crate::{Error, Result};

#[derive(Clone)]
pub struct AgentHost(Arc<HostState>);

impl AgentHost {
    /// Needs a tokio runtime, which must outlive [`Self::close`].
    pub fn new(home: Home, hosting: Hosting) -> Self {
        Self(Arc::new(HostState {
            home,
            hosting,
            closing: watch::Sender::new(false),
            slots: Mutex::default(),
            links: tokio::sync::Mutex::default(),
            runners: TaskTracker::new(),
            awaited_tasks: TaskTracker::new(),
            runtime: tokio::runtime::Handle::current(),
        }))
    }

    /// Queues a turn. The steps end with a [`TurnStep::Result`].
    pub fn ask(
        &self,
        named: &NamedAgent,
        request: TurnRequest,
    ) -> Result<mpsc::UnboundedReceiver<TurnStep>> {
        request.ask.check()?;
        let (listener, steps) = mpsc::unbounded_channel();
        let id = &named.agent.id;
        let mut slots = self.0.slots();
        if slots.get(id).is_none_or(|slot| slot.orders.is_closed()) {
            slots.insert(id.clone(), self.slot(named)?);
        }
        if let Some(RunnerSlot {
            orders, pending, ..
        }) = slots.get(id)
        {
            if !pending.is_empty() {
                let _ = listener.send(TurnStep::Note(crate::protocol::agent::turn::Note::Waiting));
            }
            let _ = orders.send(QueuedTurn {
                request,
                listener,
                since: Instant::now(),
                _token: pending.token(),
            });
        }
        Ok(steps)
    }

    /// Each agent gets a thread, on which its locks and syncs hold up nobody else.
    fn slot(&self, named: &NamedAgent) -> Result<RunnerSlot> {
        let (orders, inbox) = mpsc::unbounded_channel();
        let turns = Turns::open(&self.0.home, &named.agent.id)?;
        let background = TaskTracker::new();
        let runner = Runner::new(
            self.0.clone(),
            named.clone(),
            turns,
            Background::new(background.clone()),
        );
        let runtime = self.0.runtime.clone();
        let token = self.0.runners.token();
        let run = move || {
            runtime.block_on(runner.run(inbox));
            drop(token);
        };
        let spawned = std::thread::Builder::new().name("agent".into()).spawn(run);
        spawned.map_err(|cause| {
            Error::failed(format!("cannot start a thread for {}: {cause}", named.name))
        })?;
        Ok(RunnerSlot {
            orders,
            pending: TaskTracker::new(),
            background,
        })
    }

    /// Why an agent could not be started here for work that brings no environment of its own.
    pub fn obstacle(&self, name: &SessionName) -> Option<Obstacle> {
        let home = &self.0.home;
        let named = home.session(name).ok()?.and_then(Session::into_agent)?;
        let AgentPlan {
            provider, launch, ..
        } = AgentPlan::new(home, named, &home.settings().ok()?, None).ok()?;
        let missing = provider.check_command(&launch.env, &launch.dir).err()?;
        let cause = Language::current().cause(name.as_str(), &missing);
        Some(Obstacle::Offline(format!(
            "in the server's environment, {cause}"
        )))
    }

    pub fn is_closing(&self) -> bool {
        *self.0.closing.borrow()
    }

    /// Whether a headless agent has left work running, and will go on when that ends.
    pub fn has_background_work(&self, session: &Session) -> bool {
        let Via::Acp(agent) = &session.via else {
            return false;
        };
        self.0
            .slots()
            .get(&agent.id)
            .is_some_and(|slot| !slot.background.is_empty())
    }

    /// The agents that have left work running.
    pub fn with_background_work(&self) -> Vec<crate::protocol::agent::AgentId> {
        let slots = self.0.slots();
        let busy = slots.iter().filter(|(_, slot)| !slot.background.is_empty());
        busy.map(|(id, _)| id.clone()).collect()
    }

    pub fn is_busy(&self) -> bool {
        !self.0.awaited_tasks.is_empty()
            || self.0.slots().values().any(|slot| !slot.pending.is_empty())
    }

    /// Cancels every turn, and waits until every process has gone.
    pub async fn close(&self) {
        self.0.closing.send_replace(true);
        self.0.runners.close();
        self.0.runners.wait().await;
    }
}
