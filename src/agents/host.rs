//! Runs agents for one process of desk: a server, or a single command.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use super::background::BackgroundTasks;
use super::host_state::{HostState, RunnerSlot};
use super::plan::AgentPlan;
use super::request::{Hosting, QueuedTurn, TurnRequest};
use super::runner::Runner;
use crate::protocol::agent::AgentId;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::{Note, TurnStep};
use crate::protocol::session::queue::Obstacle;
use crate::protocol::{NamedAgent, Session, SessionName, Via};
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
            processes: tokio::sync::Mutex::default(),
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
        if slots.get(id).is_none_or(|slot| slot.queue.is_closed()) {
            slots.insert(id.clone(), self.start_runner(named)?);
        }
        if let Some(slot) = slots.get(id) {
            if !slot.pending.is_empty() {
                let _ = listener.send(TurnStep::Note(Note::Waiting));
            }
            let _ = slot.queue.send(QueuedTurn {
                request,
                listener,
                asked_at: Instant::now(),
                pending: slot.pending.token(),
            });
        }
        Ok(steps)
    }

    /// Each agent gets a thread, on which its locks and syncs hold up nobody else.
    fn start_runner(&self, named: &NamedAgent) -> Result<RunnerSlot> {
        let (queue, queued_turns) = mpsc::unbounded_channel();
        let turns = Turns::open(&self.0.home, &named.agent.id)?;
        let background = TaskTracker::new();
        let tasks = BackgroundTasks::new(background.clone());
        let runner = Runner::new(self.0.clone(), named.clone(), turns, tasks);

        let runtime = self.0.runtime.clone();
        let token = self.0.runners.token();
        let run = move || {
            runtime.block_on(runner.run(queued_turns));
            drop(token);
        };
        let spawned = std::thread::Builder::new().name("agent".into()).spawn(run);
        spawned.map_err(|cause| {
            Error::failed(format!("cannot start a thread for {}: {cause}", named.name))
        })?;

        Ok(RunnerSlot {
            queue,
            pending: TaskTracker::new(),
            background,
        })
    }

    /// Why an agent could not be started here for work that brings no environment of its own.
    pub fn obstacle(&self, name: &SessionName) -> Option<Obstacle> {
        let home = &self.0.home;
        let named = home.session(name).ok()?.and_then(Session::into_agent)?;
        let settings = home.settings().ok()?;
        let plan = AgentPlan::new(home, named, &settings, None).ok()?;

        let launch = &plan.launch;
        let missing = plan
            .provider
            .check_command(&launch.env, &launch.dir)
            .err()?;
        let cause = Language::current().cause(name.as_str(), &missing);
        Some(Obstacle::Offline(format!(
            "in the server's environment, {cause}"
        )))
    }

    pub fn is_closing(&self) -> bool {
        *self.0.closing.borrow()
    }

    /// Whether a headless agent has left work running for a channel, and will go on when that ends.
    pub fn has_background_work(&self, session: &Session) -> bool {
        let Via::Acp(agent) = &session.via else {
            return false;
        };
        self.0
            .slots()
            .get(&agent.id)
            .is_some_and(|slot| !slot.background.is_empty())
    }

    /// The agents for which [`Self::has_background_work`] holds, in no order. This reads no file.
    pub fn with_background_work(&self) -> Vec<AgentId> {
        self.0
            .slots()
            .iter()
            .filter(|(_, slot)| !slot.background.is_empty())
            .map(|(id, _)| id.clone())
            .collect()
    }

    /// Whether any turn is queued or running, or a channel is waiting for a background task.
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
