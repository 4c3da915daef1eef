//! Marks: the items of Desk's global files `reactions.json`, `featured.json` and `views.json`.
//!
//! Each file is one JSON list for the whole home. A change normally rewrites the file atomically.
//! That gets slow with many reactions, so an item can also be appended in place, over the list's
//! closing brackets. A power cut can tear such an append, and an undo log repairs that.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::locks::{LOCKS, lock_named};
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::home::Home;
use crate::fs::json::{self, Loaded, Versioned};
use crate::fs::signature::Signature;
use crate::platform::system;
use crate::protocol::message::marks::{Reaction, Star, View};
use crate::{Error, Result};

/// How a file that has items starts and ends, as Desk and we write it.
const OPENING: &[u8] = b"{\n  \"version\": 1,\n  \"items\": [\n";
const CLOSING: &[u8] = b"\n  ]\n}\n";

/// An item of one of these files.
pub trait MarkItem: Serialize + DeserializeOwned {
    const FILE: &str;
}

impl MarkItem for Reaction {
    const FILE: &str = "reactions.json";
}

impl MarkItem for Star {
    const FILE: &str = "featured.json";
}

impl MarkItem for View {
    const FILE: &str = "views.json";
}

/// Whether the caller holds the file's lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LockState {
    Locked,
    Unlocked,
}

/// The items stay as text, so that one which we do not understand is written back whole.
type Items = Vec<Box<RawValue>>;

#[derive(Default, Serialize, Deserialize)]
struct MarkFile {
    items: Items,
}

impl Versioned for MarkFile {}

/// Returns the offset just past the last item, in a file that ends with its list.
pub(crate) fn end_of_items(bytes: &[u8]) -> Option<usize> {
    let list = bytes.trim_ascii_end().strip_suffix(b"}")?.trim_ascii_end();
    Some(list.strip_suffix(b"]")?.trim_ascii_end().len())
}

/// Parses the items in the rest of a file, from just past one of its items.
pub(crate) fn items_after(rest: &[u8]) -> Option<Items> {
    // A dummy item stands for all that came before.
    let whole = [b"{\"items\": [0", rest].concat();
    match json::parse(&whole) {
        Loaded::Valid(MarkFile { items }) => Some(items.into_iter().skip(1).collect()),
        _ => None,
    }
}

/// Encodes an item with the indentation that it has in the file.
fn encode(item: &impl Serialize) -> Result<Box<RawValue>> {
    let failed = |cause: serde_json::Error| Error::failed(cause.to_string());
    let text = serde_json::to_string_pretty(item).map_err(failed)?;
    RawValue::from_string(text.replace('\n', "\n    ")).map_err(failed)
}

/// Records an append while it is under way, so that one which a power cut has torn can be undone.
///
/// The file has two words: the inode of the file that is appended to, and where its items ended.
struct UndoLog(File);

impl UndoLog {
    fn open(channels: &Dir, name: &str) -> Result<Self> {
        let locks = channels.ensure_dir(LOCKS)?;
        let file = locks.open_or_create(&format!("{name}.undo"), OpenMode::Update)?;
        Ok(Self(file))
    }

    fn begin(&self, inode: u64, items_end: u64) -> io::Result<()> {
        let words = [inode, items_end].map(u64::to_le_bytes);
        self.0.write_all_at(words.as_flattened(), 0)?;
        system::sync_in_order(&self.0)
    }

    fn clear(&self) -> io::Result<()> {
        self.0.write_all_at(&[0; 16], 0)
    }

    /// If an append to `file` has begun and not ended, this cuts it off.
    fn roll_back(&self, file: &File) -> io::Result<()> {
        // A log that has never been written reads as zeros, which match no file.
        let mut words = [[0; 8]; 2];
        let _ = self.0.read_exact_at(words.as_flattened_mut(), 0);
        let [inode, items_end] = words.map(u64::from_le_bytes);

        if let Ok(metadata) = file.metadata()
            && metadata.ino() == inode
            && metadata.len() > items_end
        {
            file.set_len(items_end)?;
            file.write_all_at(CLOSING, items_end)?;
            file.sync_data()?;
        }
        Ok(())
    }
}

/// Undoes an append that was torn. The caller holds the file's lock.
fn undo_torn_append(channels: &Dir, name: &str) -> Result<()> {
    let undo_log = UndoLog::open(channels, name)?;
    let Some(file) = channels.open(name, OpenMode::Update)? else {
        return Ok(());
    };
    undo_log
        .roll_back(&file)
        .map_err(|cause| channels.error("write", name, cause))
}

/// Whether a file has our own layout, with its last item ending at `items_end`.
fn has_usual_layout(file: &File, items_end: u64) -> bool {
    has_bytes_at(file, OPENING, 0)
        && has_bytes_at(file, b"}", items_end.saturating_sub(1))
        && has_bytes_at(file, CLOSING, items_end)
}

fn has_bytes_at(file: &File, wanted: &[u8], offset: u64) -> bool {
    let mut found = vec![0; wanted.len()];
    file.read_exact_at(&mut found, offset).is_ok() && found == wanted
}

impl Home {
    /// Returns the signature of the file of marks called `name`, or `None` if it cannot be found.
    pub(crate) fn mark_signature(&self, name: &str) -> Option<Signature> {
        let channels = self.dir("channels").ok()??;
        let stat = channels.stat(name).ok()??;
        Some(Signature::of(&stat))
    }

    pub(crate) fn mark_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let Some(channels) = self.dir("channels")? else {
            return Ok(Vec::new());
        };
        Ok(channels.read(name, json::MAX_BYTES)?.unwrap_or_default())
    }

    /// Reads a file's items as text. A torn append is undone first, if the lock can be had.
    pub(crate) fn mark_items(&self, name: &str, lock_state: LockState) -> Result<Items> {
        let Some(channels) = self.dir("channels")? else {
            return Ok(Vec::new());
        };
        if let Ok(stored) = json::read_strictly::<MarkFile>(&channels, name) {
            return Ok(stored.unwrap_or_default().items);
        }

        // The file may be invalid because an item is half appended. If a writer is at work, taking
        // the lock waits for it to finish. If the file is still invalid then, the append was torn.
        let lock = match lock_state {
            LockState::Locked => None,
            LockState::Unlocked => lock_named(self, name).ok(),
        };
        let is_locked = lock_state == LockState::Locked || lock.is_some();
        if is_locked && json::read_strictly::<MarkFile>(&channels, name).is_err() {
            undo_torn_append(&channels, name)?;
        }

        let stored: Option<MarkFile> = json::read(self, &channels, name)?;
        Ok(stored.unwrap_or_default().items)
    }

    /// Parses the item with this number, which counts from 1. One that cannot be parsed is
    /// reported.
    pub(crate) fn parse_mark<T: MarkItem>(&self, number: u64, item: &RawValue) -> Option<T> {
        let parsed = serde_json::from_str(item.get()).map_err(|cause| {
            let file = T::FILE;
            Error::failed(format!("item {number} of {file} is passed over: {cause}"))
        });
        self.or_report(parsed)
    }

    /// Loads all the marks of one kind. An item that cannot be parsed is reported and left out.
    pub fn marks<T: MarkItem>(&self) -> Result<Vec<T>> {
        self.load_marks(LockState::Unlocked)
    }

    pub(super) fn load_marks<T: MarkItem>(&self, lock_state: LockState) -> Result<Vec<T>> {
        let items = self.mark_items(T::FILE, lock_state)?;
        let numbered = (1..).zip(&items);
        Ok(numbered
            .filter_map(|(number, item)| self.parse_mark(number, item))
            .collect())
    }

    /// Removes the items that `is_replaced` picks, and adds `new`. Returns whether it removed any.
    pub fn replace_mark<T: MarkItem>(
        &self,
        is_replaced: impl Fn(&T) -> bool,
        new: Option<&T>,
    ) -> Result<bool> {
        let _lock = lock_named(self, T::FILE)?;
        self.rewrite_marks(is_replaced, new)
    }

    /// Like [`Self::replace_mark`], for a caller that holds the lock.
    pub(super) fn rewrite_marks<T: MarkItem>(
        &self,
        is_replaced: impl Fn(&T) -> bool,
        new: Option<&T>,
    ) -> Result<bool> {
        let mut items = self.mark_items(T::FILE, LockState::Locked)?;
        let old_count = items.len();
        items.retain(|item| match serde_json::from_str(item.get()) {
            Ok(mark) => !is_replaced(&mark),
            Err(_) => true,
        });
        let removed_any = items.len() < old_count;

        if let Some(new) = new {
            items.push(encode(new)?);
        }
        json::write(&self.ensure_dir("channels")?, T::FILE, &MarkFile { items })?;
        Ok(removed_any)
    }

    /// Adds an item without copying the file, which the caller has locked and found valid. Returns
    /// false if the file is not laid out for that.
    pub(super) fn append_mark<T: MarkItem>(&self, new: &T) -> Result<bool> {
        let channels = self.ensure_dir("channels")?;
        let failed = |cause| channels.error("write", T::FILE, cause);
        let Some(file) = channels.open(T::FILE, OpenMode::Update)? else {
            return Ok(false);
        };
        let metadata = file.metadata().map_err(failed)?;
        let items_end = metadata.len().saturating_sub(CLOSING.len() as u64);
        if !has_usual_layout(&file, items_end) {
            return Ok(false);
        }

        let undo_log = UndoLog::open(&channels, T::FILE)?;
        let item = format!(",\n    {}", encode(new)?);
        undo_log.begin(metadata.ino(), items_end).map_err(failed)?;

        let written = file
            .write_all_at(&[item.as_bytes(), CLOSING].concat(), items_end)
            .and_then(|()| file.sync_data());
        if let Err(cause) = written {
            undo_torn_append(&channels, T::FILE)?;
            let _ = undo_log.clear();
            return Err(failed(cause));
        }
        undo_log.clear().map_err(failed)?;
        Ok(true)
    }
}
