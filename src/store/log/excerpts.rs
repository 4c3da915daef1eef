//! Reads a few messages of a conversation: those around one place, or the newest unread ones.

use super::reading::EntryReader;
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, Message, MessageId};
use crate::store::Disk;
use crate::store::channel::cursor::Pass;
use crate::store::channel::cursors;

/// How many unread threads the index is asked for. It may return up to twice as many, since it
/// keeps extra room for threads in which members have written.
const RECENT_THREADS: usize = 100;

/// The place that an excerpt is centred on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Spot {
    Start,
    At(MessageId),
    End,
}

#[derive(Debug, Default)]
pub struct Excerpt {
    pub entries: Vec<Entry>,
    pub has_earlier: bool,
    pub has_later: bool,
}

impl Disk {
    /// Reads up to `reach` messages on either side of `spot`. Returns `None` if that message is
    /// gone.
    pub fn excerpt(
        &self,
        conversation: &Conversation,
        spot: &Spot,
        reach: usize,
    ) -> Result<Option<Excerpt>> {
        let folder = self.open(&conversation.channel)?;
        let Some(mut scanner) = folder.read(&conversation.file)? else {
            return Ok(Some(Excerpt::default()));
        };
        let mut start = match spot {
            Spot::Start => 0,
            Spot::At(id) => match scanner.find(id)? {
                Some(span) => span.start,
                None => return Ok(None),
            },
            Spot::End => scanner.end(),
        };

        let mut earlier_count = 0;
        while earlier_count < reach
            && let Some(span) = scanner.previous(start)?
        {
            start = span.start;
            earlier_count += 1;
        }
        let has_earlier = scanner.previous(start)?.is_some();

        let max_entries = earlier_count + 1 + reach;
        let mut reader = EntryReader::new(&folder, &conversation.file);
        let mut entries = Vec::new();
        let mut next = scanner.next(start)?;
        while entries.len() < max_entries
            && let Some(span) = next
        {
            entries.push(reader.read(&mut scanner, &span)?);
            next = scanner.next(span.end)?;
        }
        Ok(Some(Excerpt {
            entries,
            has_earlier,
            has_later: next.is_some(),
        }))
    }

    /// Visits what others have written and the member has not read, among each file's last `depth`
    /// messages, newest first. Of many threads, only the newest are looked at.
    pub fn recent_unread(
        &self,
        channel: &ChannelName,
        member: &Member,
        depth: usize,
        mut visit: impl FnMut(&FileName, Message),
    ) -> Result<()> {
        let folder = self.open(channel)?;
        let cursor = cursors::load(&folder, member)?;
        let mut files = folder.newest_files_past(&cursor, Pass::Read, RECENT_THREADS)?;

        // Without the index, every file is listed. Keep root.md, which is first, and the newest
        // threads.
        let max_threads = 2 * RECENT_THREADS;
        let thread_count = files.len().saturating_sub(1);
        if thread_count > max_threads {
            files.drain(1..=thread_count - max_threads);
        }

        folder.each_of(files, |file, mut scanner| {
            let mut before = scanner.end();
            let offsets = cursor.offsets(&folder, &file, &mut scanner)?;
            for _ in 0..depth {
                let span = match scanner.previous(before)? {
                    Some(span) if span.start >= offsets.read => span,
                    _ => break,
                };
                before = span.start;
                let message = scanner.message(&span)?;
                if !message.author.is(&member.handle) {
                    visit(&file, message);
                }
            }
            Ok(())
        })
    }
}
