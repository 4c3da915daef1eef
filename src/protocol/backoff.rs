//! How long to wait before trying again what has failed.

use std::time::Duration;

/// A delay that doubles with each failure in a row, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
}

impl Backoff {
    pub const fn from_secs(first: u64, longest: u64) -> Self {
        Self {
            first: Duration::from_secs(first),
            longest: Duration::from_secs(longest),
        }
    }

    /// The delay after this many failures in a row. With no failure, it is zero.
    pub fn delay(self, failures: u32) -> Duration {
        if failures == 0 {
            return Duration::ZERO;
        }
        let factor = 2_u32.saturating_pow(failures - 1);
        self.first.saturating_mul(factor).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_delay_doubles_up_to_the_limit() {
        let backoff = Backoff::from_secs(1, 60);
        let seconds: Vec<u64> = (0..9).map(|count| backoff.delay(count).as_secs()).collect();
        assert_eq!(seconds, [0, 1, 2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn no_count_of_failures_overflows() {
        let backoff = Backoff::from_secs(10, 900);
        assert_eq!(backoff.delay(u32::MAX), Duration::from_secs(900));
    }
}
