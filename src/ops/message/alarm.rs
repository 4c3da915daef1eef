//! Sleeping until a channel changes.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use crate::fs::lock;
use crate::protocol::ChannelName;
use crate::store::{Change, Store, Watch};

/// File events are only hints, so a waiter also looks this often.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Sleeps until a file changes. Make it before the first look, so that nothing falls in between.
pub struct Alarm {
    changes: Receiver<Change>,
    deadline: Option<Instant>,
    _watch: Watch,
}

impl Alarm {
    pub fn new(
        store: &dyn Store,
        channel: Option<&ChannelName>,
        timeout: Option<Duration>,
    ) -> Self {
        let (hints, changes) = mpsc::channel();
        let on_change = Box::new(move |change| drop(hints.send(change)));
        let _watch = store.watch(channel, on_change);
        Self {
            changes,
            deadline: timeout.and_then(|timeout| Instant::now().checked_add(timeout)),
            _watch,
        }
    }

    /// Runs `work`, which gives up on any lock that a stopped process still holds soon after the
    /// deadline.
    pub fn within<T>(&self, work: impl FnOnce() -> T) -> T {
        lock::until(self.deadline, work)
    }

    /// Sleeps until a change or the next poll. Returns false once the time is up.
    pub fn sleep(&self) -> bool {
        self.sleep_at_most(POLL_INTERVAL)
    }

    pub fn sleep_at_most(&self, longest: Duration) -> bool {
        let left = self.deadline.map_or(POLL_INTERVAL, |at| {
            at.saturating_duration_since(Instant::now())
        });
        let _ = self.changes.recv_timeout(left.min(longest));
        // One look at the files covers all the changes so far.
        while self.changes.try_recv().is_ok() {}
        !left.is_zero()
    }
}
