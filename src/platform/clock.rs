//! The local time zone.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;

/// How long the time zone is cached. A server may outlast a change of zone.
const ZONE_MEMORY: Duration = Duration::from_secs(60);

/// jiff lists the whole zone database before it opens one zone, and that costs as much as a post.
fn zone_file() -> Option<TimeZone> {
    let folder = std::env::var_os("TZDIR").map_or("/usr/share/zoneinfo".into(), PathBuf::from);
    let path = std::env::var_os("TZ").map_or("/etc/localtime".into(), |name| folder.join(name));
    let bytes = path.is_file().then(|| std::fs::read(&path).ok())??;
    TimeZone::tzif("Local", &bytes).ok()
}

fn zone() -> TimeZone {
    thread_local!(static ZONE: RefCell<Option<(Instant, TimeZone)>> = const { RefCell::new(None) });
    ZONE.with_borrow_mut(|known| {
        known.take_if(|(read, _)| read.elapsed() > ZONE_MEMORY);
        known
            .get_or_insert_with(|| (Instant::now(), zone_file().unwrap_or_else(TimeZone::system)))
            .1
            .clone()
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
