//! What the agents of one host share: their queues and their processes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use tokio::sync::{mpsc, watch};
use tokio_util::task::TaskTracker;

use super::plan::{AgentPlan, Launch};
use super::process::AgentProcess;
use super::request::{Hosting, QueuedTurn};
use crate::Result;
use crate::protocol::agent::AgentId;
use crate::protocol::agent::turn::Ending;
use crate::runtime::locked;
use crate::store::{Home, Turns};

/// The host's handle on one agent's runner.
pub(super) struct RunnerSlot {
    pub queue: mpsc::UnboundedSender<QueuedTurn>,
    /// Counts the requests that are queued or running.
    pub pending: TaskTracker,
    /// Counts the agent's background tasks whose results a channel is waiting for.
    pub background: TaskTracker,
}

pub(super) struct HostState {
    pub home: Home,
    pub hosting: Hosting,
    /// Becomes true when the host shuts down.
    pub closing: watch::Sender<bool>,
    pub slots: Mutex<HashMap<AgentId, RunnerSlot>>,
    /// The sessions own the processes, so a process ends with its last session.
    pub processes: tokio::sync::Mutex<HashMap<Launch, Weak<AgentProcess>>>,
    /// Counts the runners' threads, so that closing the host can wait for them.
    pub runners: TaskTracker,
    /// Counts the background tasks of all agents whose results a channel is waiting for.
    pub awaited_tasks: TaskTracker,
    pub runtime: tokio::runtime::Handle,
}

impl HostState {
    pub fn slots(&self) -> MutexGuard<'_, HashMap<AgentId, RunnerSlot>> {
        locked(&self.slots)
    }

    /// Removes a runner's slot, unless a turn has just been queued. Returns whether it did.
    pub fn try_retire(&self, id: &AgentId, queue: &mpsc::UnboundedReceiver<QueuedTurn>) -> bool {
        // Turns are queued under this lock, so none can arrive between the check and the removal.
        let mut slots = self.slots();
        if !queue.is_empty() {
            return false;
        }
        slots.remove(id);
        true
    }

    /// Returns the running process for this plan, or starts one.
    pub async fn process_for(
        &self,
        plan: &AgentPlan,
        turns: &Turns,
    ) -> Result<Arc<AgentProcess>, Ending> {
        let mut processes = self.processes.lock().await;
        processes.retain(|_, weak| weak.upgrade().is_some_and(|process| process.is_alive()));
        if let Some(process) = processes.get(&plan.launch).and_then(Weak::upgrade) {
            return Ok(process);
        }

        if let Some(wrappers) = &plan.wrappers {
            wrappers.open()?;
        }
        let log = turns.open_log()?;
        let process = Arc::new(AgentProcess::start(&plan.provider, &plan.launch, log).await?);
        processes.insert(plan.launch.clone(), Arc::downgrade(&process));
        Ok(process)
    }
}
