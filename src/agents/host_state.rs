//! What the agents of one host share: their queues and their processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use super::attach;
use super::link::Link;
use super::plan::{AgentPlan, Launch};
use super::request::{Hosting, QueuedTurn};
use crate::Result;
use crate::protocol::agent::AgentId;
use crate::protocol::agent::turn::Ending;
use crate::runtime::locked;
use crate::store::{Home, Turns};

pub(super) struct RunnerSlot {
    pub orders: mpsc::UnboundedSender<QueuedTurn>,
    /// Tracks the requests that are queued or running.
    pub pending: TaskTracker,
    /// Tracks the work that it has left running, and that a channel is waiting for.
    pub background: TaskTracker,
}

pub(super) struct HostState {
    pub home: Home,
    pub hosting: Hosting,
    pub closing: watch::Sender<bool>,
    pub slots: Mutex<HashMap<AgentId, RunnerSlot>>,
    pub links: tokio::sync::Mutex<HashMap<Launch, Weak<Link>>>,
    pub runners: TaskTracker,
    /// Background tasks whose results a channel is waiting for.
    pub awaited_tasks: TaskTracker,
    pub runtime: tokio::runtime::Handle,
}

impl HostState {
    pub fn slots(&self) -> MutexGuard<'_, HashMap<AgentId, RunnerSlot>> {
        locked(&self.slots)
    }

    /// Lets a runner end, unless an order has just come.
    pub fn try_vacate(&self, id: &AgentId, orders: &mpsc::UnboundedReceiver<QueuedTurn>) -> bool {
        let mut slots = self.slots();
        orders.is_empty() && {
            slots.remove(id);
            true
        }
    }

    /// The running process for this plan, or a new one.
    pub async fn link(&self, plan: &AgentPlan, turns: &Turns) -> Result<Arc<Link>, Ending> {
        let mut links = self.links.lock().await;
        links.retain(|_, link| link.upgrade().is_some_and(|link| link.is_alive()));
        if let Some(link) = links.get(&plan.launch).and_then(Weak::upgrade) {
            return Ok(link);
        }
        if let Some(entrance) = &plan.entrance {
            entrance.open()?;
        }
        let link = Arc::new(attach::start(&plan.provider, &plan.launch, turns.open_log()?).await?);
        links.insert(plan.launch.clone(), Arc::downgrade(&link));
        Ok(link)
    }
}
