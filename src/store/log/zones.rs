//! Records the zones of the times that desk writes in a channel. [`super::zone_table`] has the
//! format.

use jiff::Timestamp;

use super::zone_table::{DIR, ZoneRecord, ZoneTable};
use crate::Result;
use crate::platform::clock;
use crate::protocol::{Member, Message};
use crate::store::channel::folder::Folder;

fn append(folder: &Folder, records: &[ZoneRecord]) -> Result<()> {
    for month in records.chunk_by(|a, b| a.file_name == b.file_name) {
        let dir = folder.dir.ensure_dir(DIR)?;
        let name = &month[0].file_name;
        let bytes: Vec<u8> = month.iter().flat_map(|record| record.bytes).collect();
        dir.append_records(name, &bytes, month[0].bytes.len())?;
    }
    Ok(())
}

/// Records the zones of messages that are about to be appended. A post matters more than its zone,
/// so a failure is ignored.
pub fn record_message_zones(folder: &Folder, messages: &[Message]) {
    let records: Vec<_> = messages.iter().filter_map(message_record).collect();
    let _ = append(folder, &records);
}

fn message_record(message: &Message) -> Option<ZoneRecord> {
    ZoneRecord::new(message.id.as_str(), &message.timestamp, message.at?)
}

/// Records our own zone for a member's time of joining. That is right only if this process has just
/// written the time.
pub fn record_joining(folder: &Folder, member: &Member) {
    if let Some(record) = joining_record(member) {
        let _ = append(folder, &[record]);
    }
}

fn joining_record(member: &Member) -> Option<ZoneRecord> {
    let written = member.joined.as_str();
    let now = Timestamp::now();
    // In the hour that is repeated, the member joined at the last instant that is not in the
    // future.
    let (earlier, later) = clock::instants(written.parse().ok()?)?;
    let instant = if later <= now { later } else { earlier };
    ZoneRecord::new(member.handle.lowercase().as_str(), written, instant)
}

/// Returns when a member joined. If no zone was recorded, the time is read in our own.
pub fn joined_at(folder: &Folder, member: &Member) -> Option<Timestamp> {
    let written = member.joined.as_str();
    let handle = member.handle.lowercase();
    let mut zones = ZoneTable::default();
    if let Some(instant) = zones.instant(folder.dir.path(), handle.as_str(), written) {
        return Some(instant);
    }
    let (earlier, _) = clock::instants(written.parse().ok()?)?;
    Some(earlier)
}
