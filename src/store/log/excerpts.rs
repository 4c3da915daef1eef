//! A stretch of a conversation around one place, for a reader that scrolls.

use super::reading::Entries;
use crate::Result;
use crate::protocol::{ChannelName, Conversation, Entry, FileName, Member, Message, MessageId};
use crate::store::Disk;
use crate::store::channel::cursor::Pass;
use crate::store::channel::cursors;

const RECENT_THREADS: usize = 100;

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
    /// Up to `reach` messages on either side. `None` if the message at `spot` is gone.
    pub fn excerpt(
        &self,
        Conversation { channel, file }: &Conversation,
        spot: &Spot,
        reach: usize,
    ) -> Result<Option<Excerpt>> {
        let folder = self.open(channel)?;
        let Some(mut scanner) = folder.read(file)? else {
            return Ok(Some(Excerpt::default()));
        };
        let middle = match spot {
            Spot::Start => Some(0),
            Spot::At(id) => scanner.find(id)?.map(|span| span.start),
            Spot::End => Some(scanner.end()),
        };
        let Some(mut start) = middle else {
            return Ok(None);
        };
        let mut wanted = reach;
        while wanted < 2 * reach
            && let Some(span) = scanner.previous(start)?
        {
            (start, wanted) = (span.start, wanted + 1);
        }
        let has_earlier = scanner.previous(start)?.is_some();
        let mut reader = Entries::new(&folder, file);
        let mut entries = Vec::new();
        let mut next = scanner.next(start)?;
        while let Some(span) = next.take_if(|_| entries.len() < wanted + 1) {
            entries.push(reader.at(&mut scanner, &span)?);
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
        let mut files = folder.newest_past(&cursor, Pass::Read, RECENT_THREADS)?;
        if files.len() > 2 * RECENT_THREADS + 1 {
            files.drain(1..files.len() - 2 * RECENT_THREADS);
        }
        folder.each_of(files, |file, mut scanner| {
            let (mut before, (read, _)) =
                (scanner.end(), cursor.offsets(&folder, &file, &mut scanner)?);
            for _ in 0..depth {
                let Some(span) = scanner.previous(before)?.filter(|span| span.start >= read) else {
                    break;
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
