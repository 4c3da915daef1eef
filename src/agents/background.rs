//! Work that an agent leaves running after its turn, and who is to hear of its result.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::request::LateResults;
use crate::protocol::ChannelName;
use crate::protocol::agent::turn::TurnResult;

/// One task in the background.
struct BackgroundTask {
    /// Where the result goes. `None` if the task was started for someone who asked directly.
    listener: Option<LateResults>,
    since: Instant,
    /// Keep a temporary server from stopping under the task, and show that its agent is at work.
    _tokens: Option<[TaskTrackerToken; 2]>,
}

pub struct Background {
    /// Tracks the tasks of this agent that a channel is waiting for.
    own: TaskTracker,
    /// The tasks, oldest first.
    tasks: VecDeque<BackgroundTask>,
    /// The last turn's listener, used for an agent that does not say when it starts a task.
    last_listener: Option<LateResults>,
}

impl Background {
    pub fn new(own: TaskTracker) -> Self {
        Self {
            own,
            tasks: VecDeque::new(),
            last_listener: None,
        }
    }

    /// Call at the end of a turn that was asked for, with the number of tasks that it started.
    pub fn add(&mut self, listener: Option<&LateResults>, tasks: usize, awaited: &TaskTracker) {
        self.last_listener = listener.cloned();
        for _ in 0..tasks {
            let _tokens = listener.map(|_| [awaited.token(), self.own.token()]);
            self.tasks.push_back(BackgroundTask {
                listener: listener.cloned(),
                since: Instant::now(),
                _tokens,
            });
        }
    }

    /// Whether a task that is younger than `patience` has yet to report.
    pub fn is_awaited(&mut self, patience: Duration) -> bool {
        self.tasks.retain(|task| task.since.elapsed() < patience);
        self.tasks.iter().any(|task| task.listener.is_some())
    }

    fn first_listener(&self) -> Option<&LateResults> {
        self.tasks
            .front()
            .map_or(self.last_listener.as_ref(), |task| task.listener.as_ref())
    }

    /// The channel that a turn of the agent's own is most likely for.
    pub fn channel(&self) -> Option<ChannelName> {
        self.first_listener()
            .map(|listener| listener.channel.clone())
    }

    /// Passes on a turn that the agent started itself.
    pub fn report(&mut self, result: TurnResult) {
        let listeners = || self.tasks.iter().map(|task| task.listener.as_ref());
        let first = self.first_listener();
        // We cannot tell which task has ended, and one channel must not get another's result.
        let is_certain =
            listeners().all(|other| other.map(|it| &it.channel) == first.map(|it| &it.channel));
        for listener in first.iter().filter(|_| is_certain) {
            (listener.post)(Some(&result));
        }
        for listener in listeners().flatten().filter(|_| !is_certain) {
            (listener.post)(None);
        }
        self.tasks.pop_front();
    }

    /// The tasks end with the agent's process.
    pub fn clear(&mut self) {
        self.tasks.clear();
    }
}
