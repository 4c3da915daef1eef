//! When the server wakes up next.
//!
//! The dispatcher sleeps until mail arrives or the earliest [`Timer`] expires. Three loops keep
//! their own time, so that a busy dispatcher cannot delay them: see [`LEASE_RENEWAL`],
//! [`TERMINAL_POLL`] and [`STREAM_HEARTBEAT`].

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::protocol::backoff::Backoff;
use crate::runtime::locked;

/// A reason for the dispatcher to wake up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timer {
    /// A queue's back-off is over. The engine says when.
    Send,
    /// Intake tries again the changes that failed, [`INTAKE_RETRY`] after the first failure.
    IntakeRetry,
    /// Every channel is read, to find what file events missed. `Options::sweep` is the period.
    Sweep,
    /// Once every [`TICK`], the dispatcher checks the boards, check-ins, budgets and whatever needs
    /// the operator. This also starts the worktree jobs whose [`WORKER_BACKOFF`] is over.
    Tick,
    /// Two things send no mail when they end, and are checked every [`POLL`]: the `notify` command,
    /// and the agents of a server that runs until it is idle.
    Poll,
    /// A stopping server cuts off the sends that are still under way.
    CutOffSends,
    /// A stopping server no longer waits for the sends that it has cut off.
    Exit,
}

impl Timer {
    const COUNT: usize = Self::Exit as usize + 1;
}

pub const INTAKE_RETRY: Duration = Duration::from_secs(2);
pub const TICK: Duration = Duration::from_secs(1);
pub const POLL: Duration = Duration::from_millis(100);

/// How long a stop waits for sends under way. One that is cut off stays queued.
pub const STOP_GRACE: Duration = Duration::from_secs(5);

/// How soon background work, such as a worktree's job, is tried again after it has failed.
pub const WORKER_BACKOFF: Backoff = Backoff::from_secs(1, 30);

/// While a check runs, the landing queue looks at the board and the target this often.
pub const LANDING_POLL: Duration = Duration::from_millis(250);

/// How often the upstream of a team's base is fetched.
pub const FETCH_INTERVAL: Duration = Duration::from_mins(2);

/// How often the refs of tasks that were finished long ago are deleted.
pub const REF_EXPIRY_INTERVAL: Duration = Duration::from_hours(24);

/// In a long turn, and for a person, a worktree's snapshot is taken this often, at a tick.
pub const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(30);

/// How often the lease's thread renews the lease.
pub const LEASE_RENEWAL: Duration = Duration::from_secs(1);

/// How often the terminal monitor checks the terminals.
pub const TERMINAL_POLL: Duration = Duration::from_secs(1);

/// How often a quiet HTTP stream sends an empty line, which keeps proxies from closing it.
pub const STREAM_HEARTBEAT: Duration = Duration::from_secs(10);

/// A monotonic clock. The default is the system's, and tests use one that they move themselves.
#[derive(Clone, Default)]
pub struct Clock {
    manual: Option<Arc<Mutex<Instant>>>,
}

impl Clock {
    pub fn now(&self) -> Instant {
        match &self.manual {
            Some(now) => *locked(now),
            None => Instant::now(),
        }
    }

    pub fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }
}

#[cfg(test)]
impl Clock {
    /// A clock that stands still until it, or a clone of it, is advanced.
    pub fn manual() -> Self {
        Self {
            manual: Some(Arc::new(Mutex::new(Instant::now()))),
        }
    }

    pub fn advance(&self, by: Duration) {
        *locked(self.manual.as_ref().unwrap()) += by;
    }
}

/// The deadline of each timer that is running.
pub struct TimerTable {
    clock: Clock,
    deadlines: [Option<Instant>; Timer::COUNT],
}

impl TimerTable {
    pub fn new(clock: Clock) -> Self {
        Self {
            clock,
            deadlines: [None; Timer::COUNT],
        }
    }

    /// Starts a timer, or restarts it if it is running.
    pub fn start(&mut self, timer: Timer, delay: Duration) {
        self.start_at(timer, self.clock.now() + delay);
    }

    pub fn start_at(&mut self, timer: Timer, deadline: Instant) {
        self.deadlines[timer as usize] = Some(deadline);
    }

    pub fn stop(&mut self, timer: Timer) {
        self.deadlines[timer as usize] = None;
    }

    /// `None` if the timer is not running.
    pub fn time_left(&self, timer: Timer) -> Option<Duration> {
        let deadline = self.deadlines[timer as usize]?;
        Some(deadline.saturating_duration_since(self.clock.now()))
    }

    /// A timer stays expired until it is stopped or restarted.
    pub fn is_expired(&self, timer: Timer) -> bool {
        self.time_left(timer) == Some(Duration::ZERO)
    }

    /// How long it is until the earliest deadline. `None` if no timer is running.
    pub fn time_to_next(&self) -> Option<Duration> {
        let earliest = self.deadlines.iter().flatten().min()?;
        Some(earliest.saturating_duration_since(self.clock.now()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_earliest_running_timer_is_next() {
        let mut timers = TimerTable::new(Clock::manual());
        assert_eq!(timers.time_to_next(), None);

        timers.start(Timer::Sweep, 30 * SECOND);
        timers.start(Timer::Exit, 5 * SECOND);
        assert_eq!(timers.time_to_next(), Some(5 * SECOND));

        timers.stop(Timer::Exit);
        assert_eq!(timers.time_to_next(), Some(30 * SECOND));
    }

    #[test]
    fn a_timer_expires_at_its_deadline_and_until_it_is_restarted() {
        let clock = Clock::manual();
        let mut timers = TimerTable::new(clock.clone());
        timers.start(Timer::Sweep, 30 * SECOND);

        clock.advance(29 * SECOND);
        assert!(!timers.is_expired(Timer::Sweep));
        clock.advance(SECOND);
        assert!(timers.is_expired(Timer::Sweep));
        clock.advance(SECOND);
        assert!(timers.is_expired(Timer::Sweep));
        assert!(!timers.is_expired(Timer::Tick));

        timers.start(Timer::Sweep, 30 * SECOND);
        assert!(!timers.is_expired(Timer::Sweep));
    }
}
