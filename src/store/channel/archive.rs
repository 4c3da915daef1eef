//! A member's bookmarks in older threads, kept apart so that a read costs the same with any number.
//!
//! `_cursors/<handle>.<nonce>.v1` is a hash table that is never changed. It starts with the offset of
//! each bucket and of the file's end, eight bytes each. A bucket has a line for each of its threads:
//! the file's name, a tab, and its two bookmarks in JSON.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::ids;
use crate::protocol::{FileName, Handle, text};
use crate::store::Bookmark;
use crate::{Error, Result};

const BUCKETS: usize = 2048;
const TABLE_BYTES: usize = (BUCKETS + 1) * 8;
const MAX_BUCKET_BYTES: u64 = 16 * 1024 * 1024;

/// How far a thread has been read, and how far it has been waited through.
pub type ThreadBookmarks = [Option<Bookmark>; 2];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archive {
    pub nonce: u64,
    /// The archive that this one has replaced, if no bookmark has moved back since.
    pub follows: Option<u64>,
    #[serde(skip)]
    opened: Option<Arc<(File, OnceLock<Vec<u8>>)>>,
}

impl PartialEq for Archive {
    fn eq(&self, other: &Self) -> bool {
        self.nonce == other.nonce
    }
}

impl Eq for Archive {}

fn prefix(handle: &Handle) -> String {
    format!("{}.", handle.lowercase())
}

fn bucket(name: &str) -> usize {
    text::digest(name.as_bytes()) as usize % BUCKETS
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| str::from_utf8(line).ok()?.split_once('\t'))
}

impl Archive {
    fn name(&self, handle: &Handle) -> String {
        format!("{}{:x}.v1", prefix(handle), self.nonce)
    }

    /// Returns false if its file is missing. Once open, it outlasts its replacement.
    pub fn open(&mut self, dir: &Dir, handle: &Handle) -> Result<bool> {
        let file = dir.open(&self.name(handle), OpenMode::Read)?;
        self.opened = file.map(|file| Arc::new((file, OnceLock::new())));
        Ok(self.opened.is_some())
    }

    /// Reads all of it, which makes many lookups cheaper.
    pub fn load(&self) -> Option<&[u8]> {
        let (file, whole) = &**self.opened.as_ref()?;
        let read = || {
            let mut bytes = Vec::new();
            (&*file)
                .read_to_end(&mut bytes)
                .map_or_else(|_| Vec::new(), |_| bytes)
        };
        Some(whole.get_or_init(read))
    }

    fn bytes(&self, start: u64, len: u64) -> Option<Vec<u8>> {
        let (file, whole) = &**self.opened.as_ref().filter(|_| len <= MAX_BUCKET_BYTES)?;
        if let Some(whole) = whole.get() {
            return Some(whole.get(start as usize..)?.get(..len as usize)?.to_vec());
        }
        let mut bytes = vec![0; len as usize];
        file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    }

    /// What cannot be read counts as no bookmark, which repeats messages but hides none.
    pub fn get(&self, file: &FileName) -> Option<ThreadBookmarks> {
        let name = file.to_string();
        let bounds = self.bytes(8 * bucket(&name) as u64, 16)?;
        let [start, end] = bounds.as_chunks().0 else {
            return None;
        };
        let [start, end] = [*start, *end].map(u64::from_le_bytes);
        let bytes = self.bytes(start, end.checked_sub(start)?)?;
        let (_, marks) = lines(&bytes).find(|(key, _)| *key == name)?;
        serde_json::from_str(marks).ok()
    }

    /// Writes a new archive, with all of `old` and these changes.
    pub fn write(
        dir: &Dir,
        handle: &Handle,
        old: Option<&Self>,
        changes: BTreeMap<FileName, ThreadBookmarks>,
    ) -> Result<Self> {
        let encode = |(file, marks): (FileName, ThreadBookmarks)| {
            Ok((file.to_string(), serde_json::to_string(&marks)?))
        };
        let changes: serde_json::Result<Vec<_>> = changes.into_iter().map(encode).collect();
        let changes = changes.map_err(|cause| Error::failed(cause.to_string()))?;
        let kept = old
            .and_then(|old| old.load()?.get(TABLE_BYTES..))
            .unwrap_or_default();
        let is_whole =
            !kept.is_empty() && lines(kept).count() == memchr::memchr_iter(b'\n', kept).count();
        let all = lines(kept).chain(changes.iter().map(|(name, marks)| (&**name, &**marks)));
        let mut buckets = vec![BTreeMap::new(); BUCKETS];
        for (name, marks) in all {
            buckets[bucket(name)].insert(name, marks);
        }
        let mut table = Vec::from((TABLE_BYTES as u64).to_le_bytes());
        let mut body = String::new();
        for bucket in buckets {
            body.extend(
                bucket
                    .into_iter()
                    .flat_map(|(name, marks)| [name, "\t", marks, "\n"]),
            );
            table.extend(((TABLE_BYTES + body.len()) as u64).to_le_bytes());
        }
        table.extend(body.into_bytes());
        let mut new = Self {
            nonce: ids::number()?,
            follows: old.filter(|_| is_whole).map(|old| old.nonce),
            opened: None,
        };
        dir.write(&new.name(handle), &table)?;
        new.open(dir, handle).map(|_| new)
    }

    /// Removes a member's archives, except `kept`.
    pub fn remove_others(dir: &Dir, handle: &Handle, kept: Option<&Self>) -> Result<()> {
        let prefix = prefix(handle);
        let kept = kept.map(|kept| kept.name(handle));
        let is_spent = |name: &&String| {
            name.starts_with(&prefix) && name.ends_with(".v1") && Some(*name) != kept.as_ref()
        };
        dir.names()?
            .iter()
            .filter(is_spent)
            .try_for_each(|name| dir.remove(name))
    }
}
