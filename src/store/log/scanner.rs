//! Finds finalised blocks in a conversation file, from either end, in bounded memory.

use jiff::{SignedDuration, Timestamp};
use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

use memchr::memmem::{Finder, FinderRev};

use super::zones::Zones;
use crate::platform::clock;
use crate::protocol::message::block::{self, BlockParts, END_MARKER, HEADER_START, LOOKAHEAD};
use crate::protocol::message::preamble;
use crate::protocol::{Message, MessageId};
use crate::{Error, Result};

/// Reads start small, for the tail, and double while a scan goes on.
pub const FIRST_READ: u64 = 8 * 1024;
pub const LARGEST_READ: u64 = 128 * 1024;

/// An outside writer can ignore the body limit. Past this, the rest stays in the file.
const MAX_BLOCK_BYTES: u64 = 1024 * 1024;

/// How many blocks are searched for the moment at which the clocks went back, and how far writers'
/// times may be out of order without that.
const LOOK_BACK: usize = 256;
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(60);

const BOM: &[u8] = "\u{feff}".as_bytes();

static HEADERS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(HEADER_START));
static HEADERS_BACKWARD: LazyLock<FinderRev<'static>> =
    LazyLock::new(|| FinderRev::new(HEADER_START));
static MARKERS: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(END_MARKER));

/// Where one finalised block lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Span {
    pub id: MessageId,
    /// The offset of the header line.
    pub start: u64,
    /// The offset of the end marker's line.
    pub marker: u64,
    /// The offset just past the end marker's line.
    pub end: u64,
}

/// Reads blocks from a file, up to the length that the file had when it was opened or refreshed.
#[derive(Debug)]
pub struct Scanner {
    file: File,
    path: PathBuf,
    metadata: Metadata,
    len: u64,
    window: Vec<u8>,
    window_start: u64,
    read_size: u64,
    zones: Zones,
}

impl Scanner {
    pub fn new(file: File, path: PathBuf) -> Result<Self> {
        let failed = |cause| Error::io("read", &path, cause);
        let metadata = file.metadata().map_err(failed)?;
        let mut first = [0; 256];
        file.read_at(&mut first, 0).map_err(failed)?;
        let misfit = match first {
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => Some("as UTF-16"),
            _ if first.contains(&b'\r') && !first.contains(&b'\n') => Some("with CR line endings"),
            _ => None,
        };
        if let Some(how) = misfit {
            return Err(Error::refused(format!("{} is saved {how}", path.display()))
                .hint("save it as UTF-8, with LF or CRLF line endings"));
        }
        let len = metadata.len();
        let window = Vec::new();
        Ok(Self {
            file,
            path,
            metadata,
            len,
            window,
            window_start: 0,
            read_size: FIRST_READ,
            zones: Zones::default(),
        })
    }

    /// Takes in what has been appended since.
    pub fn refresh(&mut self) -> Result<()> {
        self.metadata = self
            .file
            .metadata()
            .map_err(|cause| Error::io("read", &self.path, cause))?;
        self.len = self.metadata.len();
        self.window.clear();
        Ok(())
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Tells this file from one that has replaced it, even under the same inode. It is never 0.
    pub fn identity(&self) -> u64 {
        let born = self
            .metadata
            .created()
            .ok()
            .and_then(|at| at.duration_since(UNIX_EPOCH).ok());
        let words = [
            self.metadata.ino(),
            born.map_or(0, |it| it.as_nanos() as u64),
        ];
        crate::protocol::text::digest(words.map(u64::to_le_bytes).as_flattened()) | 1
    }

    pub fn end(&self) -> u64 {
        self.len
    }

    fn window_end(&self) -> u64 {
        self.window_start + self.window.len() as u64
    }

    fn covers(&self, range: &Range<u64>) -> bool {
        self.window_start <= range.start && range.end.min(self.len) <= self.window_end()
    }

    /// Reads a little more on both sides, so that judging a line at the edge needs no new read.
    fn load(&mut self, range: Range<u64>) -> Result<()> {
        let start = range.start.saturating_sub(LOOKAHEAD).min(self.len);
        let end = range.end.saturating_add(LOOKAHEAD).min(self.len);
        self.window.resize((end - start) as usize, 0);
        self.window_start = start;
        self.read_size = LARGEST_READ.min(self.read_size * 2);
        let mut filled = 0;
        while filled < self.window.len() {
            let read = self
                .file
                .read_at(&mut self.window[filled..], start + filled as u64);
            match read.map_err(|cause| Error::io("read", &self.path, cause))? {
                // An editor truncated the file under us.
                0 => {
                    self.window.truncate(filled);
                    self.len = self.window_end();
                }
                count => filled += count,
            }
        }
        Ok(())
    }

    /// The part of `range` that is in the window.
    fn loaded(&self, range: Range<u64>) -> &[u8] {
        let index =
            |at: u64| (at.clamp(self.window_start, self.window_end()) - self.window_start) as usize;
        self.window
            .get(index(range.start)..index(range.end))
            .unwrap_or_default()
    }

    /// Returns the bytes in `range`, or fewer if the file ends first.
    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        if !self.covers(&range) {
            self.load(range.start..range.end.max(range.start.saturating_add(self.read_size)))?;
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

    pub fn head(&mut self) -> Result<&[u8]> {
        self.bytes(0..preamble::MAX_BYTES)
    }

    fn search(&mut self, needle: &Finder<'_>, mut from: u64, to: u64) -> Result<Option<u64>> {
        let width = needle.needle().len() as u64;
        while from.saturating_add(width) <= to.min(self.len) {
            self.bytes(from..from + width)?;
            if let Some(index) = needle.find(self.loaded(from..to)) {
                return Ok(Some(from + index as u64));
            }
            from = (self.window_end().min(to) + 1)
                .saturating_sub(width)
                .max(from + 1);
        }
        Ok(None)
    }

    fn search_backward(&mut self, needle: &FinderRev<'_>, before: u64) -> Result<Option<u64>> {
        let width = needle.needle().len() as u64;
        let mut to = before.min(self.len);
        while to >= width {
            if !self.covers(&(to - width..to)) {
                self.load(to.saturating_sub(self.read_size)..to)?;
            }
            if let Some(index) = needle.rfind(self.loaded(self.window_start..to)) {
                return Ok(Some(self.window_start + index as u64));
            }
            to = (self.window_start + width - 1).min(to - 1);
        }
        Ok(None)
    }

    /// The bytes from `at` on, if a line starts there.
    fn line_at(&mut self, at: u64) -> Result<Option<&[u8]>> {
        let behind = at.min(BOM.len() as u64);
        let bytes = self.bytes(at - behind..at.saturating_add(LOOKAHEAD))?;
        let Some((before, line)) = bytes.split_at_checked(behind as usize) else {
            return Ok(None);
        };
        Ok((at == 0 || before.ends_with(b"\n") || before == BOM && at == behind).then_some(line))
    }

    fn header_at(&mut self, at: u64) -> Result<Option<MessageId>> {
        Ok(self.line_at(at)?.and_then(block::header))
    }

    /// The first header line in `range`, finalised or not.
    pub fn header_in(&mut self, range: Range<u64>) -> Result<Option<(u64, MessageId)>> {
        let mut from = range.start;
        while let Some(at) = self.search(&HEADERS, from, range.end)? {
            if let Some(id) = self.header_at(at)? {
                return Ok(Some((at, id)));
            }
            from = at + 1;
        }
        Ok(None)
    }

    /// The first end marker's line in `range`.
    pub fn marker_in(&mut self, range: Range<u64>) -> Result<Option<Range<u64>>> {
        let mut from = range.start;
        while let Some(marker) = self.search(&MARKERS, from, range.end)? {
            if let Some(len) = self.line_at(marker)?.and_then(block::end_marker) {
                return Ok(Some(marker..marker + len as u64));
            }
            from = marker + 1;
        }
        Ok(None)
    }

    /// The block whose header is at `start`, if its end marker lies before `limit`.
    fn closed(&mut self, start: u64, id: MessageId, limit: u64) -> Result<Option<Span>> {
        Ok(self.marker_in(start..limit)?.map(|line| Span {
            id,
            start,
            marker: line.start,
            end: line.end,
        }))
    }

    /// The first finalised block that starts at or after `from`.
    pub fn next(&mut self, from: u64) -> Result<Option<Span>> {
        let Some((start, id)) = self.header_in(from..self.len)? else {
            return Ok(None);
        };
        let Some(mut span) = self.closed(start, id, self.len)? else {
            return Ok(None);
        };
        // The marker belongs to the last header before it. Earlier ones were never finished.
        while let Some((start, id)) = self.header_in(span.start + 1..span.marker)? {
            (span.start, span.id) = (start, id);
        }
        Ok(Some(span))
    }

    /// The last finalised block before `before`, which is the file's end or a block's start.
    pub fn previous(&mut self, before: u64) -> Result<Option<Span>> {
        let mut from = before;
        let mut limit = before;
        while let Some(start) = self.search_backward(&HEADERS_BACKWARD, from)? {
            from = start;
            if let Some(id) = self.header_at(start)? {
                if let Some(span) = self.closed(start, id, limit)? {
                    return Ok(Some(span));
                }
                limit = start;
            }
        }
        Ok(None)
    }

    pub fn last(&mut self) -> Result<Option<Span>> {
        self.previous(self.len)
    }

    /// The finalised block whose header is exactly at `offset`.
    pub fn at(&mut self, offset: u64) -> Result<Option<Span>> {
        if offset >= self.len || self.header_at(offset)?.is_none() {
            return Ok(None);
        }
        Ok(self.next(offset)?.filter(|span| span.start == offset))
    }

    /// The last finalised block that `wanted` accepts.
    pub fn last_where(&mut self, mut wanted: impl FnMut(&Span) -> bool) -> Result<Option<Span>> {
        let mut before = self.len;
        while let Some(span) = self.previous(before)? {
            if wanted(&span) {
                return Ok(Some(span));
            }
            before = span.start;
        }
        Ok(None)
    }

    /// Whether the message `id` is there. The search stops at `after`.
    pub fn has_after(&mut self, id: &MessageId, after: Option<&MessageId>) -> Result<bool> {
        Ok(self
            .last_where(|span| span.id == *id || Some(&span.id) == after)?
            .is_some_and(|span| span.id == *id))
    }

    /// Calls `visit` for each finalised block from `from` on.
    pub fn each(
        &mut self,
        mut from: u64,
        mut visit: impl FnMut(&mut Self, Span) -> Result<()>,
    ) -> Result<()> {
        while let Some(span) = self.next(from)? {
            from = span.end;
            visit(self, span)?;
        }
        Ok(())
    }

    pub fn count(&mut self, from: u64) -> Result<u64> {
        let mut count = 0;
        self.each(from, |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }

    pub fn block_bytes(&mut self, span: &Span) -> Result<&[u8]> {
        self.bytes(span.start..span.marker.min(span.start + MAX_BLOCK_BYTES))
    }

    fn parts(&mut self, span: &Span) -> Result<BlockParts<'_>> {
        self.block_bytes(span).map(BlockParts::of)
    }

    pub fn message(&mut self, span: &Span) -> Result<Message> {
        let mut message = self.parts(span)?.into_message(span.id.clone());
        message.at = match self.known_time(&message) {
            None => self.likely_time(span, &message)?,
            known => known,
        };
        if span.marker - span.start > MAX_BLOCK_BYTES {
            message.body += &format!("\n\n[cut at 1 MiB; the rest is in {}]", self.path.display());
        }
        Ok(message)
    }

    /// A message's instant, if it is the same for readers in every zone.
    pub fn known_time(&mut self, message: &Message) -> Option<Timestamp> {
        self.zones
            .instant(self.path.parent()?, message.id.as_str(), &message.timestamp)
    }

    /// Reads a time in our own zone. In the hour that is repeated, the second pass has begun if
    /// the times before this block step back.
    fn likely_time(&mut self, span: &Span, message: &Message) -> Result<Option<Timestamp>> {
        let instants = |message: &Message| message.timestamp.parse().ok().and_then(clock::instants);
        let Some((first, second)) = instants(message) else {
            return Ok(None);
        };
        let mut before = span.start;
        let mut next = first;
        for _ in 0..if first == second { 0 } else { LOOK_BACK } {
            let Some(span) = self.previous(before)? else {
                break;
            };
            let earlier = self.parts(&span)?.into_message(span.id.clone());
            let Some((at, _)) = instants(&earlier).filter(|(a, b)| a != b) else {
                break;
            };
            if self.known_time(&earlier).unwrap_or(at).duration_since(next) > CLOCK_SLACK {
                return Ok(Some(second));
            }
            (before, next) = (span.start, at);
        }
        Ok(Some(first))
    }

    /// Where the block's thread line is, or would go.
    pub fn thread_line(&mut self, span: &Span) -> Result<Range<u64>> {
        let Range { start, end } = self.parts(span)?.thread_line;
        Ok(span.start + start as u64..span.start + end as u64)
    }
}
