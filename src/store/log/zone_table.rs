//! `_zones/v1.<month>`: the zone that each time was written in.
//!
//! Blocks and manifests hold local times with no zone, so a reader in another zone would take them
//! for other instants. Their format has no place for a zone, so it is kept in these files.
//!
//! A file has an eight-byte record for each time that desk wrote in that month. The high bits are a
//! hash of the time and of its subject, which is a message's id or a member's handle. The low bits
//! are the offset from UTC. A time with no record is read in our own zone.

use std::os::unix::fs::FileExt;
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::{text, time};

pub const DIR: &str = "_zones";
const FILE_PREFIX: &str = "v1.";
const RECORD_BYTES: u64 = 8;

/// These bits of a record hold the offset in minutes, plus [`OFFSET_BIAS`] so that it is not
/// negative.
const OFFSET_MASK: u64 = 0xfff;
const OFFSET_BIAS: i64 = 0x800;

/// Most lookups are for recent messages, so the end of a month's file is read first.
const TAIL_BYTES: u64 = 4096;

/// This is room for 30 million messages in a month.
const MAX_BYTES: u64 = 256 * 1024 * 1024;

/// Returns the name of the file for the month of a written time.
fn file_name(written: &str) -> Option<String> {
    let month = written.get(.."YYYY-MM".len())?;
    let is_plain = month
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'-');
    if !is_plain {
        return None;
    }
    Some(format!("{FILE_PREFIX}{month}"))
}

fn key(subject: &str, written: &str) -> u64 {
    text::digest(format!("{subject} {written}").as_bytes()) & !OFFSET_MASK
}

/// A record that is ready to be appended.
pub struct ZoneRecord {
    pub file_name: String,
    pub bytes: [u8; RECORD_BYTES as usize],
}

impl ZoneRecord {
    /// Makes the record which says that the local time `written` stands for `instant`.
    pub fn new(subject: &str, written: &str, instant: Timestamp) -> Option<Self> {
        let as_utc = Offset::UTC.to_timestamp(written.parse().ok()?).ok()?;
        let offset_minutes = as_utc.duration_since(instant).as_mins();
        let offset_bits = u64::try_from(offset_minutes + OFFSET_BIAS).ok()?;
        if offset_bits > OFFSET_MASK {
            return None;
        }
        Some(Self {
            file_name: file_name(written)?,
            bytes: (key(subject, written) | offset_bits).to_le_bytes(),
        })
    }
}

/// Looks up zones. It keeps the records of the month that was asked about last.
#[derive(Debug, Default)]
pub struct ZoneTable {
    file_name: String,
    records: Vec<u64>,
    /// Whether `records` is the whole file, and not only its tail.
    is_whole: bool,
    /// The index of the last hit. Messages are mostly read in the order of their records.
    last_hit: usize,
}

impl ZoneTable {
    /// Returns the instant of a written time, if its zone is known.
    pub fn instant(
        &mut self,
        channel_path: &Path,
        subject: &str,
        written: &str,
    ) -> Option<Timestamp> {
        if let Some(instant) = time::with_offset(written) {
            return Some(instant);
        }
        let record = self.record(channel_path, subject, written)?;
        let offset_minutes = (record & OFFSET_MASK) as i64 - OFFSET_BIAS;
        let offset = Offset::from_seconds((offset_minutes * 60) as i32).ok()?;
        let local: DateTime = written.parse().ok()?;
        offset.to_timestamp(local).ok()
    }

    /// Finds the record for a time. The month's whole file is read only if its tail does not have
    /// it.
    fn record(&mut self, channel_path: &Path, subject: &str, written: &str) -> Option<u64> {
        if !self.has_month_of(written) {
            self.file_name = file_name(written)?;
            self.load(channel_path, TAIL_BYTES);
        }
        if self.records.is_empty() {
            return None;
        }

        let key = key(subject, written);
        let record = self.find(key);
        if record.is_some() || self.is_whole {
            return record;
        }
        self.load(channel_path, u64::MAX);
        self.find(key)
    }

    fn has_month_of(&self, written: &str) -> bool {
        let month = self.file_name.strip_prefix(FILE_PREFIX);
        month.is_some_and(|month| written.starts_with(month))
    }

    /// Searches outwards from the last hit.
    fn find(&mut self, key: u64) -> Option<u64> {
        for distance in 0..=self.records.len() {
            for index in [
                self.last_hit + distance,
                self.last_hit.wrapping_sub(distance),
            ] {
                if let Some(&record) = self.records.get(index)
                    && record & !OFFSET_MASK == key
                {
                    self.last_hit = index;
                    return Some(record);
                }
            }
        }
        None
    }

    /// Loads the last `max_bytes` of the month's file. One that cannot be read counts as empty.
    fn load(&mut self, channel_path: &Path, max_bytes: u64) {
        let tail = self.read_tail(channel_path, max_bytes);
        (self.records, self.is_whole) = tail.unwrap_or_default();
        self.last_hit = self.records.len().saturating_sub(1);
    }

    /// Returns the records, and whether the whole file fits in `max_bytes`.
    fn read_tail(&self, channel_path: &Path, max_bytes: u64) -> Option<(Vec<u64>, bool)> {
        let channel = Dir::at(channel_path).ok()??;
        let dir = channel.dir(DIR).ok()??;
        let file = dir.open(&self.file_name, OpenMode::Read).ok()??;

        // A record that is only half written is left out.
        let end = file.metadata().ok()?.len() / RECORD_BYTES * RECORD_BYTES;
        let count = end.min(max_bytes).min(MAX_BYTES) / RECORD_BYTES;
        let mut records = vec![[0; RECORD_BYTES as usize]; count as usize];
        file.read_exact_at(records.as_flattened_mut(), end - count * RECORD_BYTES)
            .ok()?;

        let records = records.into_iter().map(u64::from_le_bytes).collect();
        Some((records, end <= max_bytes))
    }
}
