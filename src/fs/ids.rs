//! New ids and secrets, and the local time that goes with them.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

use crate::protocol::{Body, Handle, Message, MessageId};
use crate::{Error, Result};

/// A server may outlast a change of zone.
const ZONE_MEMORY: Duration = Duration::from_secs(60);

fn no_entropy(cause: getrandom::Error) -> Error {
    Error::failed(format!("the system gives no random numbers: {cause}"))
}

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

/// Of a time as it is written in a block here.
pub fn instant(written: &str) -> Option<Timestamp> {
    zone().to_timestamp(written.parse().ok()?).ok()
}

pub fn local_time() -> DateTime {
    local(Timestamp::now())
}

pub fn message_id() -> Result<MessageId> {
    Ok(MessageId::new(local_time(), getrandom::u32().map_err(no_entropy)?))
}

/// A message written now, with a new id unless one is given.
pub fn message(id: Option<MessageId>, author: &Handle, body: &Body) -> Result<Message> {
    Ok(Message::new(id.map_or_else(message_id, Ok)?, author, local_time(), body))
}

/// `words` times 64 random bits, in hex.
pub fn hex(words: usize) -> Result<String> {
    (0..words).map(|_| Ok(format!("{:016x}", getrandom::u64().map_err(no_entropy)?))).collect()
}
