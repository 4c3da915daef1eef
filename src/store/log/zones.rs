//! The zone that each time was written in. The format has no place for it, so it is kept beside.
//!
//! `_zones/v1.<month>` has eight bytes for each time that desk wrote: a hash of the time and of what
//! it dates, with the offset from UTC in the low bits. A time with no record is read in our own zone.

use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::platform::clock;
use crate::protocol::{Member, Message, text, time};
use crate::store::channel::folder::Folder;

const DIR: &str = "_zones";
const OFFSET_BITS: u64 = 0xfff;
const ZERO_OFFSET: i64 = 0x800;

/// Most lookups are for recent messages, so the end of a month's file is read first.
const TAIL_BYTES: u64 = 4096;

/// Room for 30 million messages in a month.
const MAX_BYTES: u64 = 256 * 1024 * 1024;

fn file_name(written: &str) -> Option<String> {
    let month = written.get(.."YYYY-MM".len())?;
    month
        .bytes()
        .all(|byte| byte.is_ascii_digit() || byte == b'-')
        .then(|| format!("v1.{month}"))
}

fn key(subject: &str, written: &str) -> u64 {
    text::digest(format!("{subject} {written}").as_bytes()) & !OFFSET_BITS
}

fn record(subject: &str, written: &str, at: Timestamp) -> Option<(String, [u8; 8])> {
    let as_utc = Offset::UTC.to_timestamp(written.parse().ok()?).ok()?;
    let minutes = as_utc.duration_since(at).as_mins() + ZERO_OFFSET;
    let offset = u64::try_from(minutes)
        .ok()
        .filter(|offset| *offset <= OFFSET_BITS)?;
    Some((
        file_name(written)?,
        (key(subject, written) | offset).to_le_bytes(),
    ))
}

fn append(folder: &Folder, records: &[(String, [u8; 8])]) -> Result<()> {
    for month in records.chunk_by(|a, b| a.0 == b.0) {
        let dir = folder.dir.ensure_dir(DIR)?;
        let name = &month[0].0;
        let bytes: Vec<u8> = month.iter().flat_map(|(_, record)| *record).collect();
        let written = dir
            .open_or_create(name, OpenMode::Append)?
            .write_all(&bytes);
        written.map_err(|cause| dir.error("write", name, cause))?;
    }
    Ok(())
}

/// Call this before the messages are appended. A post matters more than its zone, so a failure
/// does not stop it.
pub fn note_messages(folder: &Folder, messages: &[Message]) {
    let of = |message: &Message| record(message.id.as_str(), &message.timestamp, message.at?);
    let _ = append(folder, &Vec::from_iter(messages.iter().filter_map(of)));
}

/// Call this for a member whose time of joining this process has just written.
pub fn note_joining(folder: &Folder, member: &Member) {
    let written = member.joined.as_str();
    let now = Timestamp::now();
    let nearest =
        |(earlier, later): (Timestamp, Timestamp)| if later <= now { later } else { earlier };
    let at = written.parse().ok().and_then(clock::instants).map(nearest);
    let record = at.and_then(|at| record(member.handle.lowercase().as_str(), written, at));
    let _ = append(folder, record.as_slice());
}

pub fn joined_at(folder: &Folder, member: &Member) -> Option<Timestamp> {
    let written = member.joined.as_str();
    let known = Zones::default().instant(
        folder.dir.path(),
        member.handle.lowercase().as_str(),
        written,
    );
    known.or_else(|| Some(clock::instants(written.parse().ok()?)?.0))
}

/// The records of the month that was asked about last.
#[derive(Debug, Default)]
pub struct Zones {
    month: String,
    records: Vec<u64>,
    is_whole: bool,
    /// Where the last lookup ended. Messages are mostly read in the order of their records.
    last: usize,
}

impl Zones {
    /// The instant of a written time, if its zone is known. `channel` is the channel's folder.
    pub fn instant(&mut self, channel: &Path, subject: &str, written: &str) -> Option<Timestamp> {
        if let Some(at) = time::with_offset(written) {
            return Some(at);
        }
        if !self
            .month
            .strip_prefix("v1.")
            .is_some_and(|month| written.starts_with(month))
        {
            self.month = file_name(written)?;
            self.load(channel, TAIL_BYTES);
        }
        if self.records.is_empty() {
            return None;
        }
        let key = key(subject, written);
        let record = self.find(key).or_else(|| {
            (!self.is_whole).then(|| self.load(channel, u64::MAX))?;
            self.find(key)
        })?;
        let seconds = ((record & OFFSET_BITS) as i64 - ZERO_OFFSET) * 60;
        let offset = Offset::from_seconds(seconds as i32).ok()?;
        offset.to_timestamp(written.parse::<DateTime>().ok()?).ok()
    }

    /// Searches outwards from the last hit.
    fn find(&mut self, key: u64) -> Option<u64> {
        let is_it = |at: &usize| {
            self.records
                .get(*at)
                .is_some_and(|it| it & !OFFSET_BITS == key)
        };
        let around = |step| [self.last + step, self.last.wrapping_sub(step)];
        self.last = (0..=self.records.len()).flat_map(around).find(is_it)?;
        self.records.get(self.last).copied()
    }

    fn load(&mut self, channel: &Path, limit: u64) {
        let read = || {
            let file = Dir::at(channel)
                .ok()??
                .dir(DIR)
                .ok()??
                .open(&self.month, OpenMode::Read)
                .ok()??;
            let end = file.metadata().ok()?.len() / 8 * 8;
            let mut words = vec![[0; 8]; (end.min(limit).min(MAX_BYTES) / 8) as usize];
            let start = end - 8 * words.len() as u64;
            file.read_exact_at(words.as_flattened_mut(), start).ok()?;
            Some((
                words.into_iter().map(u64::from_le_bytes).collect(),
                end <= limit,
            ))
        };
        (self.records, self.is_whole) = read().unwrap_or_default();
        self.last = self.records.len().saturating_sub(1);
    }
}
