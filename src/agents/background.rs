//! Work that an agent leaves running after its turn, and who is to hear of its result.
//!
//! A tool call can start a task, such as a build, that outlives its turn. When the task ends, the
//! agent starts a turn of its own to report the result. That turn does not say which task it is
//! about, so desk assumes the oldest one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::request::LateResults;
use crate::protocol::ChannelName;
use crate::protocol::agent::turn::TurnResult;

struct BackgroundTask {
    /// Where the result goes. `None` if the task was started for someone who asked directly.
    listener: Option<LateResults>,
    started_at: Instant,
    /// These keep a temporary server running until the task ends, and show the agent as working.
    _tokens: Option<[TaskTrackerToken; 2]>,
}

impl BackgroundTask {
    fn channel(&self) -> Option<&ChannelName> {
        self.listener.as_ref().map(|listener| &listener.channel)
    }
}

/// One agent's background tasks. When one ends, the agent starts a turn of its own to report it.
pub struct BackgroundTasks {
    /// Counts the tasks of this agent that a channel is waiting for.
    awaited: TaskTracker,
    /// The tasks, oldest first.
    tasks: VecDeque<BackgroundTask>,
    /// The last turn's listener, used for an agent that does not say when it starts a task.
    last_listener: Option<LateResults>,
}

impl BackgroundTasks {
    pub fn new(awaited: TaskTracker) -> Self {
        Self {
            awaited,
            tasks: VecDeque::new(),
            last_listener: None,
        }
    }

    /// Call this at the end of a requested turn, with the number of tasks that the turn started.
    /// `host_awaited` counts the awaited tasks of all the host's agents.
    pub fn add(
        &mut self,
        listener: Option<&LateResults>,
        count: usize,
        host_awaited: &TaskTracker,
    ) {
        self.last_listener = listener.cloned();
        for _ in 0..count {
            self.tasks.push_back(BackgroundTask {
                listener: listener.cloned(),
                started_at: Instant::now(),
                _tokens: listener.map(|_| [host_awaited.token(), self.awaited.token()]),
            });
        }
    }

    pub fn forget_older_than(&mut self, timeout: Duration) {
        self.tasks
            .retain(|task| task.started_at.elapsed() < timeout);
    }

    /// Whether a channel is waiting for the result of any task.
    pub fn is_awaited(&self) -> bool {
        self.tasks.iter().any(|task| task.listener.is_some())
    }

    fn likely_listener(&self) -> Option<&LateResults> {
        match self.tasks.front() {
            Some(oldest) => oldest.listener.as_ref(),
            None => self.last_listener.as_ref(),
        }
    }

    /// The channel that a turn of the agent's own is most likely for.
    pub fn likely_channel(&self) -> Option<ChannelName> {
        let listener = self.likely_listener()?;
        Some(listener.channel.clone())
    }

    /// Passes on the result of a turn that the agent started itself.
    pub fn report(&mut self, result: &TurnResult) {
        // Nothing tells which task has ended, and one channel must not get another's result. So if
        // the tasks are for different channels, each is only told that a result has come.
        if self.are_for_one_channel() {
            if let Some(listener) = self.likely_listener() {
                (listener.post)(Some(result));
            }
        } else {
            for listener in self.tasks.iter().filter_map(|task| task.listener.as_ref()) {
                (listener.post)(None);
            }
        }
        self.tasks.pop_front();
    }

    fn are_for_one_channel(&self) -> bool {
        let first = self.tasks.front().and_then(BackgroundTask::channel);
        self.tasks.iter().all(|task| task.channel() == first)
    }

    /// Call this when the session is given up, since its tasks end with it.
    pub fn clear(&mut self) {
        self.tasks.clear();
    }
}
