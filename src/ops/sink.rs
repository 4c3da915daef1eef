//! Where a streaming operation sends its messages.

use crate::Result;
use crate::protocol::Entry;
use crate::protocol::api::queries::Preface;

/// About how much a message takes beyond its body, when it is shown.
pub(super) const HEADING_BYTES: usize = 200;
const HEADING_LINES: usize = 5;

pub trait Sink {
    fn show(&mut self, entry: &Entry) -> Result<()>;
    fn flush(&mut self) -> Result<()>;

    /// Like [`Self::flush`], before messages are marked read. It succeeds only once the reader has
    /// them.
    fn confirm(&mut self) -> Result<()> {
        self.flush()
    }

    /// Passes on something other than a message, such as a heading or a count of what is left.
    fn preface(&mut self, _: Preface) -> Result<()> {
        Ok(())
    }

    /// A message that the sink has no room for stays unread.
    fn has_room(&self, _: &Entry) -> bool {
        true
    }
}

/// Passes on one page. Agents' tools cut longer output, and what they cut must not count as read.
pub struct Paged<'a> {
    sink: &'a mut dyn Sink,
    bytes: usize,
    lines: usize,
}

impl<'a> Paged<'a> {
    /// These stay under the limits of all the programs that we know.
    const MAX_BYTES: usize = 20_000;
    const MAX_LINES: usize = 800;

    pub fn new(sink: &'a mut dyn Sink) -> Self {
        Self {
            sink,
            bytes: 0,
            lines: 0,
        }
    }

    /// The bytes and lines of the page with one more message, and its heading.
    fn size_with(&self, Entry { message, .. }: &Entry) -> (usize, usize) {
        (
            self.bytes + message.body.len() + HEADING_BYTES,
            self.lines + message.body.lines().count() + HEADING_LINES,
        )
    }
}

impl Sink for Paged<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        (self.bytes, self.lines) = self.size_with(entry);
        self.sink.show(entry)
    }

    fn flush(&mut self) -> Result<()> {
        self.sink.flush()
    }

    fn confirm(&mut self) -> Result<()> {
        self.sink.confirm()
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        self.sink.preface(preface)
    }

    fn has_room(&self, entry: &Entry) -> bool {
        let (bytes, lines) = self.size_with(entry);
        // The first message is always shown, however long it is.
        self.bytes == 0 || (bytes <= Self::MAX_BYTES && lines <= Self::MAX_LINES)
    }
}

/// Collects the messages.
impl Sink for Vec<Entry> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.push(entry.clone());
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(())
    }
}
