//! Reads and searches a file of any size through one small buffer.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memchr::memmem::{Finder, FinderRev};

use crate::protocol::message::block::LOOKAHEAD;
use crate::{Error, Result};

/// Reads start small, since most readers want only the tail, and double while a scan goes on.
pub const FIRST_READ: u64 = 8 * 1024;
pub const LARGEST_READ: u64 = 128 * 1024;

/// A file, and the part of it that was read last. All offsets are offsets in the file.
#[derive(Debug)]
pub struct FileWindow {
    file: File,
    path: PathBuf,
    /// Nothing past this offset is read, even if the file has grown.
    file_len: u64,
    buffer: Vec<u8>,
    buffer_start: u64,
    /// How far the next read goes ahead. It doubles with each read, up to [`LARGEST_READ`].
    read_size: u64,
}

impl FileWindow {
    pub fn new(file: File, path: PathBuf, file_len: u64) -> Self {
        Self {
            file,
            path,
            file_len,
            buffer: Vec::new(),
            buffer_start: 0,
            read_size: FIRST_READ,
        }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn file_len(&self) -> u64 {
        self.file_len
    }

    /// Forgets what was read, and takes the file to have this length from now on.
    pub fn reset(&mut self, file_len: u64) {
        self.file_len = file_len;
        self.buffer.clear();
    }

    /// Returns the bytes in `range`, or fewer if the file ends first.
    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if !self.covers(&range) {
            let read_ahead_end = range.start.saturating_add(self.read_size);
            self.load(range.start..range.end.max(read_ahead_end))?;
        }
        Ok(self.loaded(range))
    }

    /// Like [`Self::bytes`], without reading ahead.
    pub fn exact_bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if !self.covers(&range) {
            self.load(range.clone())?;
        }
        Ok(self.loaded(range))
    }

    /// Returns the offset of the first `needle` that lies within `range`.
    pub fn find(&mut self, needle: &Finder<'_>, range: Range<u64>) -> Result<Option<u64>> {
        let width = needle.needle().len() as u64;
        let mut from = range.start;
        while from.saturating_add(width) <= range.end.min(self.file_len) {
            // This loads the buffer, all of which is then searched.
            self.bytes(from..from + width)?;
            if let Some(index) = needle.find(self.loaded(from..range.end)) {
                return Ok(Some(from + index as u64));
            }

            // A match may straddle the end of the buffer, so the next search overlaps this one.
            let searched_to = self.buffer_end().min(range.end);
            from = (searched_to + 1).saturating_sub(width).max(from + 1);
        }
        Ok(None)
    }

    /// Returns the offset of the last `needle` that ends at or before `before`.
    pub fn rfind(&mut self, needle: &FinderRev<'_>, before: u64) -> Result<Option<u64>> {
        let width = needle.needle().len() as u64;
        let mut to = before.min(self.file_len);
        while to >= width {
            if !self.covers(&(to - width..to)) {
                self.load(to.saturating_sub(self.read_size)..to)?;
            }
            if let Some(index) = needle.rfind(self.loaded(self.buffer_start..to)) {
                return Ok(Some(self.buffer_start + index as u64));
            }

            // A match may straddle the start of the buffer, so the next search overlaps this one.
            to = (self.buffer_start + width - 1).min(to - 1);
        }
        Ok(None)
    }

    fn buffer_end(&self) -> u64 {
        self.buffer_start + self.buffer.len() as u64
    }

    fn covers(&self, range: &Range<u64>) -> bool {
        self.buffer_start <= range.start && range.end.min(self.file_len) <= self.buffer_end()
    }

    /// Reads `range` into the buffer, with a little more on both sides, so that judging a line at
    /// the edge needs no new read.
    fn load(&mut self, range: Range<u64>) -> Result<()> {
        let start = range.start.saturating_sub(LOOKAHEAD).min(self.file_len);
        let end = range.end.saturating_add(LOOKAHEAD).min(self.file_len);
        self.buffer.resize((end - start) as usize, 0);
        self.buffer_start = start;
        self.read_size = LARGEST_READ.min(self.read_size * 2);

        let mut filled = 0;
        while filled < self.buffer.len() {
            let count = self
                .file
                .read_at(&mut self.buffer[filled..], start + filled as u64)
                .map_err(|cause| Error::io("read", &self.path, cause))?;
            if count == 0 {
                // An editor has truncated the file while we were reading.
                self.buffer.truncate(filled);
                self.file_len = self.buffer_end();
                break;
            }
            filled += count;
        }
        Ok(())
    }

    /// Returns the part of `range` that is in the buffer.
    fn loaded(&self, range: Range<u64>) -> &[u8] {
        let start = self.buffer_index(range.start);
        let end = self.buffer_index(range.end);
        self.buffer.get(start..end).unwrap_or_default()
    }

    fn buffer_index(&self, offset: u64) -> usize {
        let offset = offset.clamp(self.buffer_start, self.buffer_end());
        (offset - self.buffer_start) as usize
    }
}
