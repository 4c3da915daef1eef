//! Finds the blocks in a conversation file, from either end, in bounded memory.
//!
//! A block is one message. It starts with a header line, and is finalised by an end marker's line.
//! A header with no marker belongs to a writer that is still at work or was killed, and is skipped.

use std::fs::{File, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use jiff::{SignedDuration, Timestamp};
use memchr::memmem::{Finder, FinderRev};

use super::window::FileWindow;
use super::zone_table::ZoneTable;
use crate::platform::clock;
use crate::protocol::message::block::{self, BlockParts, END_MARKER, HEADER_START, LOOKAHEAD};
use crate::protocol::message::preamble;
use crate::protocol::{Message, MessageId, text};
use crate::{Error, Result};

/// An outside writer can ignore the limit on bodies. Past this size, the rest of a block is not
/// read.
const MAX_BLOCK_BYTES: u64 = 1024 * 1024;

/// How many blocks are searched for the moment at which the clocks went back.
const LOOK_BACK_BLOCKS: usize = 256;

/// How far writers' times may be out of order when the clocks have not gone back.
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
    window: FileWindow,
    metadata: Metadata,
    zones: ZoneTable,
}

/// Refuses a file in an encoding that would hide all its blocks from us.
fn check_encoding(file: &File, path: &Path) -> Result<()> {
    let mut start = [0; 256];
    file.read_at(&mut start, 0)
        .map_err(|cause| Error::io("read", path, cause))?;

    let how = if matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]) {
        "as UTF-16"
    } else if start.contains(&b'\r') && !start.contains(&b'\n') {
        "with CR line endings"
    } else {
        return Ok(());
    };
    Err(Error::refused(format!("{} is saved {how}", path.display()))
        .hint("save it as UTF-8, with LF or CRLF line endings"))
}

/// Returns the earlier and the later instant that a message's time can mean in our own zone. They
/// differ only in the hour that is repeated when the clocks go back.
fn local_instants(message: &Message) -> Option<(Timestamp, Timestamp)> {
    clock::instants(message.timestamp.parse().ok()?)
}

/// The file and its bytes.
impl Scanner {
    pub fn new(file: File, path: PathBuf) -> Result<Self> {
        let metadata = file
            .metadata()
            .map_err(|cause| Error::io("read", &path, cause))?;
        check_encoding(&file, &path)?;
        Ok(Self {
            window: FileWindow::new(file, path, metadata.len()),
            metadata,
            zones: ZoneTable::default(),
        })
    }

    /// Takes in what has been appended since the file was opened.
    pub fn refresh(&mut self) -> Result<()> {
        self.metadata = self
            .file()
            .metadata()
            .map_err(|cause| Error::io("read", self.path(), cause))?;
        self.window.reset(self.metadata.len());
        Ok(())
    }

    pub fn file(&self) -> &File {
        self.window.file()
    }

    pub fn path(&self) -> &Path {
        self.window.path()
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Returns how long ago the file was last written, unless that seems to be in the future.
    pub fn age(&self) -> Option<Duration> {
        self.metadata.modified().ok()?.elapsed().ok()
    }

    /// Returns a number that tells this file from one that has replaced it, even under the same
    /// inode. It is never 0.
    pub fn identity(&self) -> u64 {
        let created = self.metadata.created().unwrap_or(UNIX_EPOCH);
        let since_epoch = created.duration_since(UNIX_EPOCH).unwrap_or_default();
        let words = [self.metadata.ino(), since_epoch.as_nanos() as u64];
        // The lowest bit is set because the arrival log uses 0 for "no file".
        text::digest(words.map(u64::to_le_bytes).as_flattened()) | 1
    }

    /// Returns the file's length as it was when it was opened or refreshed.
    pub fn end(&self) -> u64 {
        self.window.file_len()
    }

    /// Returns the bytes in `range`, or fewer if the file ends first.
    pub fn bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        self.window.bytes(range)
    }

    /// Like [`Self::bytes`], without reading ahead.
    pub fn exact_bytes(&mut self, range: Range<u64>) -> Result<&[u8]> {
        self.window.exact_bytes(range)
    }

    /// Returns enough of the file's start to hold its preamble.
    pub fn head(&mut self) -> Result<&[u8]> {
        self.bytes(0..preamble::MAX_BYTES)
    }
}

/// Finding blocks.
impl Scanner {
    /// Returns the bytes from `offset` on, if a line starts there.
    fn line_at(&mut self, offset: u64) -> Result<Option<&[u8]>> {
        // Read a few bytes before `offset` too, to see whether a newline or a byte order mark ends
        // there.
        let context = offset.min(BOM.len() as u64);
        let bytes = self.bytes(offset - context..offset.saturating_add(LOOKAHEAD))?;
        let Some((before, line)) = bytes.split_at_checked(context as usize) else {
            return Ok(None);
        };

        let is_first_line = offset == 0 || (offset == BOM.len() as u64 && before == BOM);
        let starts_line = is_first_line || before.ends_with(b"\n");
        Ok(starts_line.then_some(line))
    }

    fn header_at(&mut self, offset: u64) -> Result<Option<MessageId>> {
        Ok(self.line_at(offset)?.and_then(block::header))
    }

    /// Returns the offset and the id of the first header in `range`, finalised or not.
    pub fn header_in(&mut self, range: Range<u64>) -> Result<Option<(u64, MessageId)>> {
        let mut from = range.start;
        while let Some(start) = self.window.find(&HEADERS, from..range.end)? {
            if let Some(id) = self.header_at(start)? {
                return Ok(Some((start, id)));
            }
            from = start + 1;
        }
        Ok(None)
    }

    /// Returns the offset of the first header in `range`, or the range's end if it has none.
    pub fn header_or_end(&mut self, range: Range<u64>) -> Result<u64> {
        match self.header_in(range.clone())? {
            Some((start, _)) => Ok(start),
            None => Ok(range.end),
        }
    }

    /// Returns the first end marker's line in `range`.
    pub fn marker_in(&mut self, range: Range<u64>) -> Result<Option<Range<u64>>> {
        let mut from = range.start;
        while let Some(marker) = self.window.find(&MARKERS, from..range.end)? {
            if let Some(len) = self.line_at(marker)?.and_then(block::end_marker) {
                return Ok(Some(marker..marker + len as u64));
            }
            from = marker + 1;
        }
        Ok(None)
    }

    /// Returns the block whose header is at `start`, if an end marker follows before `limit`.
    fn finalised(&mut self, start: u64, id: MessageId, limit: u64) -> Result<Option<Span>> {
        let Some(marker_line) = self.marker_in(start..limit)? else {
            return Ok(None);
        };
        Ok(Some(Span {
            id,
            start,
            marker: marker_line.start,
            end: marker_line.end,
        }))
    }

    /// Returns the first finalised block that starts at or after `from`.
    pub fn next(&mut self, from: u64) -> Result<Option<Span>> {
        let Some((start, id)) = self.header_in(from..self.end())? else {
            return Ok(None);
        };
        let Some(mut span) = self.finalised(start, id, self.end())? else {
            return Ok(None);
        };
        // The marker belongs to the last header before it. Earlier ones were never finished.
        while let Some((start, id)) = self.header_in(span.start + 1..span.marker)? {
            span.start = start;
            span.id = id;
        }
        Ok(Some(span))
    }

    /// Returns the last finalised block before `before`, which is the file's end or a block's
    /// start.
    pub fn previous(&mut self, before: u64) -> Result<Option<Span>> {
        let mut search_end = before;
        let mut next_header = before;
        while let Some(start) = self.window.rfind(&HEADERS_BACKWARD, search_end)? {
            search_end = start;
            let Some(id) = self.header_at(start)? else {
                continue;
            };
            if let Some(span) = self.finalised(start, id, next_header)? {
                return Ok(Some(span));
            }
            next_header = start;
        }
        Ok(None)
    }

    pub fn last(&mut self) -> Result<Option<Span>> {
        self.previous(self.end())
    }

    /// Returns the offset just past the last finalised block, or 0 if there is none.
    pub fn finalised_end(&mut self) -> Result<u64> {
        Ok(self.last()?.map_or(0, |span| span.end))
    }

    /// Returns the finalised block whose header is exactly at `offset`.
    pub fn at(&mut self, offset: u64) -> Result<Option<Span>> {
        if offset >= self.end() || self.header_at(offset)?.is_none() {
            return Ok(None);
        }
        Ok(self.next(offset)?.filter(|span| span.start == offset))
    }

    /// Returns the last finalised block that `wanted` accepts.
    pub fn last_where(&mut self, mut wanted: impl FnMut(&Span) -> bool) -> Result<Option<Span>> {
        let mut before = self.end();
        while let Some(span) = self.previous(before)? {
            if wanted(&span) {
                return Ok(Some(span));
            }
            before = span.start;
        }
        Ok(None)
    }

    /// Whether the message `id` is there. The search goes backwards, and stops at `after`.
    pub fn has_after(&mut self, id: &MessageId, after: Option<&MessageId>) -> Result<bool> {
        let found = self.last_where(|span| span.id == *id || Some(&span.id) == after)?;
        Ok(found.is_some_and(|span| span.id == *id))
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

    /// Counts the finalised blocks from `from` on.
    pub fn count(&mut self, from: u64) -> Result<u64> {
        let mut count = 0;
        self.each(from, |_, _| {
            count += 1;
            Ok(())
        })?;
        Ok(count)
    }
}

/// Parsing blocks.
impl Scanner {
    /// Returns a block without its end marker.
    pub fn block_bytes(&mut self, span: &Span) -> Result<&[u8]> {
        let end = span.marker.min(span.start + MAX_BLOCK_BYTES);
        self.bytes(span.start..end)
    }

    pub fn parts(&mut self, span: &Span) -> Result<BlockParts<'_>> {
        self.block_bytes(span).map(BlockParts::of)
    }

    /// Returns where the block's thread line is, or would go.
    pub fn thread_line(&mut self, span: &Span) -> Result<Range<u64>> {
        let line = self.parts(span)?.thread_line;
        Ok(span.start + line.start as u64..span.start + line.end as u64)
    }

    /// Parses a block. Its time is read in the zone that was recorded for it, or else in our own.
    /// The body of an oversized block is cut short, and says so.
    pub fn message(&mut self, span: &Span) -> Result<Message> {
        let mut message = self.parts(span)?.into_message(span.id.clone());
        message.at = match self.known_time(&message) {
            Some(time) => Some(time),
            None => self.likely_time(span, &message)?,
        };
        if span.marker - span.start > MAX_BLOCK_BYTES {
            let path = self.path().display();
            message.body += &format!("\n\n[cut at 1 MiB; the rest is in {path}]");
        }
        Ok(message)
    }

    /// Returns a message's instant, if it is the same for readers in every zone.
    pub fn known_time(&mut self, message: &Message) -> Option<Timestamp> {
        let channel_path = self.window.path().parent()?;
        self.zones
            .instant(channel_path, message.id.as_str(), &message.timestamp)
    }

    /// Reads a message's time in our own zone. In the hour that is repeated when the clocks go
    /// back, the blocks before it decide which of the two instants is meant.
    fn likely_time(&mut self, span: &Span, message: &Message) -> Result<Option<Timestamp>> {
        let Some((earlier, later)) = local_instants(message) else {
            return Ok(None);
        };
        if earlier != later && self.clocks_went_back_before(span, earlier)? {
            return Ok(Some(later));
        }
        Ok(Some(earlier))
    }

    /// Whether the clocks had already gone back when a block in the repeated hour was written. They
    /// had if the written times jump backwards on the way to the block, as from 01:58 to 01:03.
    /// `time` is the earlier of the two instants that the block's time can mean.
    fn clocks_went_back_before(&mut self, span: &Span, time: Timestamp) -> Result<bool> {
        let mut before = span.start;
        let mut following_time = time;
        for _ in 0..LOOK_BACK_BLOCKS {
            let Some(span) = self.previous(before)? else {
                break;
            };
            let message = self.parts(&span)?.into_message(span.id.clone());
            let Some((earlier, later)) = local_instants(&message) else {
                break;
            };
            if earlier == later {
                // This block is outside the repeated hour.
                break;
            }

            let time = self.known_time(&message).unwrap_or(earlier);
            if time.duration_since(following_time) > CLOCK_SLACK {
                return Ok(true);
            }
            before = span.start;
            following_time = earlier;
        }
        Ok(false)
    }
}
