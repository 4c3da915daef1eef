//! Times as the index stores them. Readers in any zone share one index.

use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::protocol::Message;
use crate::store::log::scanner::Scanner;

/// No offset from UTC is larger than this. So a local time that is read as UTC is at most this much
/// earlier than its true instant.
const WESTMOST_SECONDS: i64 = 26 * 3600;

/// A message's time in seconds, in a form that is the same for readers in every zone.
#[derive(Clone, Copy)]
pub(super) enum IndexedTime {
    Exact(i64),
    /// The zone is not known, so this is the local time, read as UTC.
    Local(i64),
    Unknown,
}

/// Reads a local time as UTC, and returns its second.
pub(super) fn as_utc(local: DateTime) -> Option<i64> {
    let instant = Offset::UTC.to_timestamp(local).ok()?;
    Some(instant.as_second())
}

impl IndexedTime {
    pub fn of(scanner: &mut Scanner, message: &Message) -> Self {
        if let Some(instant) = scanner.known_time(message) {
            return Self::Exact(instant.as_second());
        }
        match message.timestamp.parse().ok().and_then(as_utc) {
            Some(second) => Self::Local(second),
            None => Self::Unknown,
        }
    }

    /// Returns a second that the time is not after, in any zone.
    pub fn upper_bound(self) -> i64 {
        match self {
            Self::Exact(second) => second + 1,
            Self::Local(second) => second + WESTMOST_SECONDS,
            Self::Unknown => i64::MAX,
        }
    }
}
