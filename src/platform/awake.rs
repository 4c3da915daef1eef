//! Measures time without the stretches in which the machine slept, or this process was stopped.

use std::time::{Duration, Instant};

/// A longer gap between two readings means that this process was not running.
const LONGEST_GAP: Duration = Duration::from_millis(750);

/// Its owner must read it several times a second.
pub struct AwakeTimer {
    last_reading: Instant,
    elapsed: Duration,
}

impl AwakeTimer {
    pub fn start() -> Self {
        Self {
            last_reading: Instant::now(),
            elapsed: Duration::ZERO,
        }
    }

    pub fn elapsed(&mut self) -> Duration {
        let now = Instant::now();
        self.elapsed += now.duration_since(self.last_reading).min(LONGEST_GAP);
        self.last_reading = now;
        self.elapsed
    }
}
