//! A member's bookmarks in older threads.
//!
//! Every read loads and rewrites the member's cursor, which would be slow if that listed thousands
//! of threads. So their bookmarks are moved to an archive, where one can be looked up by itself.
//!
//! `_cursors/<handle>.<nonce>.v1` is a hash table that is never changed. It starts with the offset
//! of each bucket and of the file's end, eight bytes each. A bucket has a line for each of its
//! threads: the file's name, a tab, and its two bookmarks in JSON.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use crate::fs::dir::{Dir, OpenMode};
use crate::fs::ids;
use crate::protocol::{FileName, Handle, text};
use crate::store::log::bookmark::Bookmark;
use crate::{Error, Result};

const BUCKETS: usize = 2048;
const OFFSET_BYTES: usize = 8;
const TABLE_BYTES: usize = (BUCKETS + 1) * OFFSET_BYTES;
const MAX_BUCKET_BYTES: u64 = 16 * 1024 * 1024;

/// How far one file has been read, and how far it has been waited through.
#[derive(Debug, Default)]
pub struct FileBookmarks {
    pub read: Option<Bookmark>,
    pub waited: Option<Bookmark>,
}

impl FileBookmarks {
    pub fn is_empty(&self) -> bool {
        self.read.is_none() && self.waited.is_none()
    }

    fn decode(json: &str) -> Option<Self> {
        let (read, waited) = serde_json::from_str(json).ok()?;
        Some(Self { read, waited })
    }

    fn encode(&self) -> Result<String> {
        serde_json::to_string(&[&self.read, &self.waited])
            .map_err(|cause| Error::failed(cause.to_string()))
    }
}

/// A cursor's reference to its archive. It finds no bookmark until it has been opened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archive {
    /// A random number in the file's name. Each new version of an archive gets another.
    pub nonce: u64,
    /// The nonce of the archive that this one replaced, so that the index can go on using what it
    /// has recorded about that one. This is `None` if a bookmark has moved back, since threads that
    /// the old archive had finished may then be unread.
    pub follows: Option<u64>,
    #[serde(skip)]
    opened: Option<Arc<ArchiveFile>>,
}

#[derive(Debug)]
struct ArchiveFile {
    file: File,
    /// The whole file, once it has been loaded.
    content: OnceLock<Vec<u8>>,
}

impl ArchiveFile {
    /// Reads the whole file, once. One that cannot be read counts as empty.
    fn load(&self) -> &[u8] {
        self.content.get_or_init(|| {
            let mut bytes = Vec::new();
            match (&self.file).read_to_end(&mut bytes) {
                Ok(_) => bytes,
                Err(_) => Vec::new(),
            }
        })
    }

    fn bytes(&self, start: u64, len: usize) -> Option<Vec<u8>> {
        if let Some(content) = self.content.get() {
            let rest = content.get(start as usize..)?;
            return Some(rest.get(..len)?.to_vec());
        }
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, start).ok()?;
        Some(bytes)
    }

    fn bucket(&self, index: usize) -> Option<Vec<u8>> {
        let offsets = self.bytes((index * OFFSET_BYTES) as u64, 2 * OFFSET_BYTES)?;
        let start = u64::from_le_bytes(*offsets.first_chunk()?);
        let end = u64::from_le_bytes(*offsets.last_chunk()?);
        let len = end.checked_sub(start)?;
        if len > MAX_BUCKET_BYTES {
            return None;
        }
        self.bytes(start, len as usize)
    }
}

impl PartialEq for Archive {
    fn eq(&self, other: &Self) -> bool {
        self.nonce == other.nonce
    }
}

impl Eq for Archive {}

fn name_prefix(handle: &Handle) -> String {
    format!("{}.", handle.lowercase())
}

fn bucket_index(name: &str) -> usize {
    text::digest(name.as_bytes()) as usize % BUCKETS
}

/// Splits lines into a file's name and its bookmarks' JSON. Damaged lines are skipped.
fn parse_lines(bytes: &[u8]) -> impl Iterator<Item = (&str, &str)> {
    bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|line| str::from_utf8(line).ok()?.split_once('\t'))
}

/// Whether there are lines, and none of them is damaged.
fn are_intact(lines: &[u8]) -> bool {
    let line_count = memchr::memchr_iter(b'\n', lines).count();
    !lines.is_empty() && parse_lines(lines).count() == line_count
}

/// Lays out an archive's file. Of two lines with the same name, the later one is kept.
fn encode_table<'a>(lines: impl Iterator<Item = (&'a str, &'a str)>) -> Vec<u8> {
    let mut buckets = vec![BTreeMap::new(); BUCKETS];
    for (name, json) in lines {
        buckets[bucket_index(name)].insert(name, json);
    }

    let mut bytes = Vec::from((TABLE_BYTES as u64).to_le_bytes());
    let mut body = String::new();
    for bucket in buckets {
        for (name, json) in bucket {
            body.extend([name, "\t", json, "\n"]);
        }
        let bucket_end = (TABLE_BYTES + body.len()) as u64;
        bytes.extend(bucket_end.to_le_bytes());
    }
    bytes.extend(body.into_bytes());
    bytes
}

impl Archive {
    fn name(&self, handle: &Handle) -> String {
        format!("{}{:x}.v1", name_prefix(handle), self.nonce)
    }

    /// Returns false if the file is missing. An open archive can be read after it has been
    /// replaced.
    pub fn open(&mut self, dir: &Dir, handle: &Handle) -> Result<bool> {
        let file = dir.open(&self.name(handle), OpenMode::Read)?;
        self.opened = file.map(|file| {
            let content = OnceLock::new();
            Arc::new(ArchiveFile { file, content })
        });
        Ok(self.opened.is_some())
    }

    /// Reads the whole archive into memory, which makes many lookups cheaper.
    pub fn preload(&self) {
        if let Some(opened) = &self.opened {
            opened.load();
        }
    }

    /// Returns the lines of all the buckets.
    fn lines(&self) -> Option<&[u8]> {
        self.opened.as_ref()?.load().get(TABLE_BYTES..)
    }

    /// Returns a thread's bookmarks. A damaged or unreadable archive gives `None`, so the thread's
    /// messages are shown again and none is hidden.
    pub fn get(&self, file: &FileName) -> Option<FileBookmarks> {
        let name = file.to_string();
        let bucket = self.opened.as_ref()?.bucket(bucket_index(&name))?;
        let (_, json) = parse_lines(&bucket).find(|(key, _)| *key == name)?;
        FileBookmarks::decode(json)
    }

    /// Writes a new archive, with all of `old` and these changes.
    pub fn write(
        dir: &Dir,
        handle: &Handle,
        old: Option<&Self>,
        changes: BTreeMap<FileName, FileBookmarks>,
    ) -> Result<Self> {
        let mut encoded = Vec::new();
        for (file, bookmarks) in changes {
            encoded.push((file.to_string(), bookmarks.encode()?));
        }
        let new_lines = encoded
            .iter()
            .map(|(name, json)| (name.as_str(), json.as_str()));
        let old_lines = old.and_then(Self::lines).unwrap_or_default();
        let bytes = encode_table(parse_lines(old_lines).chain(new_lines));

        // A damaged line in the old archive loses a thread's bookmarks, which moves them back to
        // its start.
        let follows = match old {
            Some(old) if are_intact(old_lines) => Some(old.nonce),
            _ => None,
        };
        let mut new = Self {
            nonce: ids::number()?,
            follows,
            opened: None,
        };
        dir.write(&new.name(handle), &bytes)?;
        new.open(dir, handle)?;
        Ok(new)
    }

    /// Removes a member's archives, except `kept`.
    pub fn remove_others(dir: &Dir, handle: &Handle, kept: Option<&Self>) -> Result<()> {
        let prefix = name_prefix(handle);
        let kept_name = kept.map(|kept| kept.name(handle));
        for name in dir.names()? {
            let is_archive = name.starts_with(&prefix) && name.ends_with(".v1");
            if is_archive && Some(&name) != kept_name.as_ref() {
                dir.remove(&name)?;
            }
        }
        Ok(())
    }
}
