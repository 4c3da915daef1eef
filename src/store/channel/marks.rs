//! Desk's global files: `reactions.json`, `featured.json` and `views.json`.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::disk::{LOCKS, lock_name};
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

/// The offset just past the last item, in a file that ends with its list.
pub(crate) fn end_of_items(bytes: &[u8]) -> Option<usize> {
    let list = bytes.trim_ascii_end().strip_suffix(b"}")?.trim_ascii_end();
    Some(list.strip_suffix(b"]")?.trim_ascii_end().len())
}

/// The items in the rest of a file, from just past one of its items.
pub(crate) fn items_after(rest: &[u8]) -> Option<Items> {
    match json::parse(&[b"{\"items\": [0", rest].concat()) {
        Loaded::Sound(MarkFile { items }) => Some(items.into_iter().skip(1).collect()),
        _ => None,
    }
}

fn encode(item: &impl Serialize) -> Result<Box<RawValue>> {
    let indented = serde_json::to_string_pretty(item).map(|text| text.replace('\n', "\n    "));
    indented
        .and_then(RawValue::from_string)
        .map_err(|cause| Error::failed(cause.to_string()))
}

/// While an item is added in place, this file has the inode and the offset at which that began.
fn undo_file(channels: &Dir, name: &str) -> Result<File> {
    channels
        .ensure_dir(LOCKS)?
        .open_or_create(&format!("{name}.undo"), OpenMode::Update)
}

/// Takes back an addition that a power cut has torn. The caller holds the lock.
fn undo(channels: &Dir, name: &str) -> Result<()> {
    let record = undo_file(channels, name)?;
    let mut words = [[0; 8]; 2];
    let Some(file) = channels.open(name, OpenMode::Update)? else {
        return Ok(());
    };
    let _ = record.read_exact_at(words.as_flattened_mut(), 0);
    let [inode, end] = words.map(u64::from_le_bytes);
    if file
        .metadata()
        .is_ok_and(|it| it.ino() == inode && it.len() > end)
    {
        let mended = file
            .set_len(end)
            .and_then(|()| file.write_all_at(CLOSING, end));
        mended
            .and_then(|()| file.sync_data())
            .map_err(|cause| channels.error("write", name, cause))?;
    }
    Ok(())
}

impl Home {
    pub(crate) fn mark_signature(&self, name: &str) -> Option<Signature> {
        self.dir("channels")
            .ok()??
            .stat(name)
            .ok()?
            .map(|stat| Signature::of(&stat))
    }

    pub(crate) fn mark_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = self
            .dir("channels")?
            .map(|dir| dir.read(name, json::MAX_BYTES))
            .transpose()?;
        Ok(bytes.flatten().unwrap_or_default())
    }

    pub(crate) fn mark_items(&self, name: &str, access: LockState) -> Result<Items> {
        let Some(dir) = self.dir("channels")? else {
            return Ok(Vec::new());
        };
        if let Ok(stored) = json::read_strictly::<MarkFile>(&dir, name) {
            return Ok(stored.unwrap_or_default().items);
        }
        // An item may be half added, by a writer that is at it now or by one that a power cut ended.
        let lock = (access == LockState::Unlocked)
            .then(|| lock_name(self, name))
            .transpose();
        if lock.is_ok() && json::read_strictly::<MarkFile>(&dir, name).is_err() {
            undo(&dir, name)?;
        }
        Ok(json::read::<MarkFile>(self, &dir, name)?
            .unwrap_or_default()
            .items)
    }

    /// An item that cannot be understood is reported.
    pub(crate) fn mark<T: MarkItem>(&self, number: u64, item: &RawValue) -> Option<T> {
        let unusable = |cause| {
            Error::failed(format!(
                "item {number} of {} is passed over: {cause}",
                T::FILE
            ))
        };
        self.or_report(serde_json::from_str(item.get()).map_err(unusable))
    }

    pub fn marks<T: MarkItem>(&self) -> Result<Vec<T>> {
        self.marks_with(LockState::Unlocked)
    }

    pub(super) fn marks_with<T: MarkItem>(&self, access: LockState) -> Result<Vec<T>> {
        let items = self.mark_items(T::FILE, access)?;
        Ok((1..)
            .zip(&items)
            .filter_map(|(number, item)| self.mark(number, item))
            .collect())
    }

    /// Puts `new` in the place of the items that `is_it` picks. Returns whether there were any.
    pub fn replace_mark<T: MarkItem>(
        &self,
        is_it: impl Fn(&T) -> bool,
        new: Option<&T>,
    ) -> Result<bool> {
        let _lock = lock_name(self, T::FILE)?;
        self.rewrite_marks(is_it, new)
    }

    /// Like [`Self::replace_mark`], for a caller that holds the lock.
    pub(super) fn rewrite_marks<T: MarkItem>(
        &self,
        is_it: impl Fn(&T) -> bool,
        new: Option<&T>,
    ) -> Result<bool> {
        let mut items = self.mark_items(T::FILE, LockState::Locked)?;
        let before = items.len();
        items.retain(|item| !serde_json::from_str(item.get()).is_ok_and(|item| is_it(&item)));
        let existed = items.len() < before;
        items.extend(new.map(encode).transpose()?);
        json::write(&self.ensure_dir("channels")?, T::FILE, &MarkFile { items }).map(|()| existed)
    }

    /// Adds an item without copying the file, which the caller has locked and found sound. Returns
    /// false if the file is not laid out for that.
    pub(super) fn append_mark<T: MarkItem>(&self, new: &T) -> Result<bool> {
        let channels = self.ensure_dir("channels")?;
        let failed = |cause| channels.error("write", T::FILE, cause);
        let Some(file) = channels.open(T::FILE, OpenMode::Update)? else {
            return Ok(false);
        };
        let metadata = file.metadata().map_err(failed)?;
        let end = metadata.len().saturating_sub(CLOSING.len() as u64);
        let has = |wanted: &[u8], at| {
            let mut found = vec![0; wanted.len()];
            file.read_exact_at(&mut found, at).is_ok() && found == wanted
        };
        if !(has(OPENING, 0) && has(b"}", end.saturating_sub(1)) && has(CLOSING, end)) {
            return Ok(false);
        }
        let record = undo_file(&channels, T::FILE)?;
        let text = format!(",\n    {}", encode(new)?);
        let undone_at = [metadata.ino(), end].map(u64::to_le_bytes);
        let noted = record.write_all_at(undone_at.as_flattened(), 0);
        noted
            .and_then(|()| system::sync_in_order(&record))
            .map_err(failed)?;
        let written = file.write_all_at(&[text.as_bytes(), CLOSING].concat(), end);
        let written = written.and_then(|()| file.sync_data()).map_err(failed);
        if written.is_err() {
            undo(&channels, T::FILE)?;
        }
        written
            .and(record.write_all_at(&[0; 16], 0).map_err(failed))
            .map(|()| true)
    }
}
