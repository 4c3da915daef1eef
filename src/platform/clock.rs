//! The local time zone.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// How long the time zone is cached. A server may outlast a change of zone.
const ZONE_LIFETIME: Duration = Duration::from_secs(60);

/// Reads the zone's file directly. jiff lists the whole zone database before it opens one zone, and
/// that takes as long as a post.
fn zone_file() -> Option<TimeZone> {
    let folder = std::env::var_os("TZDIR").unwrap_or("/usr/share/zoneinfo".into());
    let path = match std::env::var_os("TZ") {
        Some(name) => PathBuf::from(folder).join(name),
        None => PathBuf::from("/etc/localtime"),
    };
    if !path.is_file() {
        return None;
    }
    let bytes = std::fs::read(&path).ok()?;
    TimeZone::tzif("Local", &bytes).ok()
}

fn zone() -> TimeZone {
    thread_local!(static ZONE: RefCell<Option<(Instant, TimeZone)>> = const { RefCell::new(None) });
    ZONE.with_borrow_mut(|cached| {
        if let Some((read_at, zone)) = cached
            && read_at.elapsed() <= ZONE_LIFETIME
        {
            return zone.clone();
        }
        let zone = zone_file().unwrap_or_else(TimeZone::system);
        *cached = Some((Instant::now(), zone.clone()));
        zone
    })
}

pub fn local(at: Timestamp) -> DateTime {
    zone().to_datetime(at)
}

/// The earliest and the latest instant that a local time can stand for. They differ in the hour
/// that is repeated when summer time ends.
pub fn instants(local: DateTime) -> Option<(Timestamp, Timestamp)> {
    let both = zone().to_ambiguous_timestamp(local);
    both.earlier().ok().zip(both.later().ok())
}

/// This second, and its local time.
pub fn now() -> (Timestamp, DateTime) {
    let now = Timestamp::now();
    let second = Timestamp::from_second(now.as_second()).unwrap_or(now);
    (second, local(second))
}

/// The first instant of a local day.
pub fn start_of(day: Date) -> Timestamp {
    zone().to_timestamp(day.into()).unwrap_or(Timestamp::MIN)
}

pub fn local_time() -> DateTime {
    local(Timestamp::now())
}
