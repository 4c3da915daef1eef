//! One conversation on the screen: a channel's main conversation, or a thread.
//!
//! A conversation can be very long, so a feed holds only an excerpt around the view, and loads
//! another as the view nears an end of it.

mod messages;
mod view;

use super::composer::Composer;
use super::scroll::{Scroll, ScrollAnchor};
use crate::Result;
use crate::client::Client;
use crate::ops::{DraftTarget, Excerpt, FindReader, MarkRead, ReadExcerpt, Spot};
use crate::protocol::{Conversation, Entry, FileName, Member, MessageId};

/// How many messages are loaded on either side of the view.
const MESSAGES_EACH_SIDE: usize = 150;

/// More are loaded when the view is within this many messages of an end of the excerpt.
const LOAD_MARGIN: usize = 80;

/// Where the NEW divider is.
#[derive(Clone, Debug, PartialEq, Eq)]
enum UnreadDivider {
    None,
    AtStart,
    After(MessageId),
}

pub struct Feed {
    pub conversation: Conversation,
    pub composer: Composer,
    pub scroll: Scroll,
    pub selected: Option<MessageId>,
    /// Where the NEW divider is, while it is above the view.
    pub unread_above: Option<Spot>,
    /// The user, if they are a member of the channel.
    reader: Option<Member>,
    /// The loaded messages. A thread's parent comes first.
    excerpt: Excerpt,
    unread_divider: UnreadDivider,
    client: Client,
    /// The last message that the user has read. It moves on as the end comes into view, while the
    /// NEW divider stays where it was put.
    last_read: Option<MessageId>,
}

impl Feed {
    pub fn open(client: &Client, conversation: Conversation) -> Result<Self> {
        let (reader, last_read) = match client.call(FindReader(conversation.clone()))? {
            Some((reader, last_read)) => (Some(reader), last_read),
            None => (None, None),
        };
        let placeholder = if conversation.file == FileName::Root {
            format!("Message #{}", conversation.channel)
        } else {
            "Reply".into()
        };
        let draft_target = DraftTarget::Conversation(conversation.clone());

        let mut feed = Self {
            conversation,
            composer: Composer::new(client, draft_target, &placeholder),
            scroll: Scroll::at_end(),
            selected: None,
            unread_above: None,
            reader,
            excerpt: Excerpt::default(),
            unread_divider: UnreadDivider::None,
            client: client.clone(),
            last_read,
        };
        feed.load(&Spot::End)?;
        feed.place_unread_divider();
        Ok(feed)
    }

    /// Loads the messages around `spot`. Returns false if the message there is gone.
    fn load(&mut self, spot: &Spot) -> Result<bool> {
        let spot = match spot {
            // A thread's parent is not in the thread's own file.
            Spot::At(id) if self.conversation.file.parent() == Some(id) => Spot::Start,
            _ => spot.clone(),
        };
        let read = ReadExcerpt {
            conversation: self.conversation.clone(),
            spot,
            reach: MESSAGES_EACH_SIDE,
        };
        let Some(excerpt) = self.client.call(read)? else {
            return Ok(false);
        };
        self.excerpt = excerpt;
        Ok(true)
    }

    /// Loads the messages again, and keeps the view where it is.
    pub fn reload(&mut self) -> Result<()> {
        // A request to reveal the selection holds an index, which the new excerpt makes wrong.
        let was_revealing = self.scroll.reveal.take().is_some();
        self.load_around_view()?;

        if was_revealing && let Some(id) = self.selected.clone() {
            match self.position(&id) {
                Some(index) => self.scroll.reveal = Some(index),
                None => self.jump_to(&Spot::At(id))?,
            }
        }
        Ok(())
    }

    /// Loads around the message at the bottom of the view. If that is gone, it tries the message
    /// before it, and then the end.
    fn load_around_view(&mut self) -> Result<()> {
        if let Some(bottom) = self.scroll.bottom.take() {
            let from_bottom_upwards = self.excerpt.entries.iter().take(bottom.item + 1).rev();
            let candidates: Vec<MessageId> = from_bottom_upwards
                .take(2)
                .map(|entry| entry.message.id.clone())
                .collect();
            for id in candidates {
                if self.load(&Spot::At(id.clone()))? {
                    self.scroll.bottom = self
                        .position(&id)
                        .map(|item| ScrollAnchor { item, ..bottom });
                    return Ok(());
                }
            }
        }
        self.load(&Spot::End)?;
        Ok(())
    }

    /// Whether the view is near an end of the excerpt, beyond which there are more messages.
    pub fn should_load_more(&self) -> bool {
        let Some(bottom) = self.scroll.bottom else {
            return false;
        };
        let is_near_start = bottom.item < LOAD_MARGIN;
        let is_near_end = bottom.item + LOAD_MARGIN > self.excerpt.entries.len();
        (is_near_start && self.excerpt.has_earlier) || (is_near_end && self.excerpt.has_later)
    }

    pub fn is_empty(&self) -> bool {
        self.excerpt.entries.is_empty()
    }

    fn position(&self, id: &MessageId) -> Option<usize> {
        let entries = &self.excerpt.entries;
        entries.iter().rposition(|entry| entry.message.id == *id)
    }

    /// Returns false for a thread's parent, which is shown with the thread but belongs to the
    /// channel's main conversation.
    fn is_in_conversation(&self, entry: &Entry) -> bool {
        entry.conversation == self.conversation
    }

    /// Shows the message at `spot`, and selects it.
    pub fn jump_to(&mut self, spot: &Spot) -> Result<()> {
        self.load(spot)?;
        self.scroll = Scroll::at_end();
        match spot {
            Spot::Start => self.select(0),
            Spot::At(id) => {
                if let Some(index) = self.position(id) {
                    self.select(index);
                }
            }
            Spot::End => {
                let last = self.excerpt.entries.last();
                self.selected = last.map(|entry| entry.message.id.clone());
            }
        }
        Ok(())
    }

    pub fn select(&mut self, index: usize) {
        let entry = self.excerpt.entries.get(index);
        self.selected = entry.map(|entry| entry.message.id.clone());
        self.scroll.reveal = Some(index);
    }

    pub fn selected_index(&self) -> Option<usize> {
        self.position(self.selected.as_ref()?)
    }

    pub fn selected_entry(&self) -> Option<&Entry> {
        self.excerpt.entries.get(self.selected_index()?)
    }

    /// Moves the selection, or selects the last message in view if none is selected. Returns false
    /// if the move leads past the end of the conversation.
    pub fn step(&mut self, by: isize) -> bool {
        // More messages are usually loaded between frames, but keys can come faster than frames.
        // Jumping to the selected message loads a new excerpt around it.
        if self.would_leave_excerpt(by)
            && let Some(id) = self.selected.clone()
        {
            let jumped = self.jump_to(&Spot::At(id));
            self.client.or_report(jumped);
        }

        let Some(last) = self.excerpt.entries.len().checked_sub(1) else {
            return by <= 0;
        };
        let wanted = match self.selected_index() {
            Some(index) => index.saturating_add_signed(by),
            None => self.scroll.bottom.map_or(last, |bottom| bottom.item),
        };
        self.select(wanted.min(last));
        wanted <= last || self.excerpt.has_later
    }

    /// Whether moving the selection leads to a message that is not loaded.
    fn would_leave_excerpt(&self, by: isize) -> bool {
        let Some(index) = self.selected_index() else {
            return false;
        };
        if by < 0 {
            index == 0 && self.excerpt.has_earlier
        } else {
            index + 1 == self.excerpt.entries.len() && self.excerpt.has_later
        }
    }

    /// Puts the NEW divider before the first unread message that someone else wrote.
    pub fn place_unread_divider(&mut self) {
        let Some(reader) = &self.reader else {
            return;
        };
        let entries = &self.excerpt.entries;
        let last_read_index = self.last_read.as_ref().and_then(|id| self.position(id));
        let start = last_read_index.map_or(0, |index| index + 1);
        let first_unread = (start..entries.len()).find(|&index| {
            let entry = &entries[index];
            self.is_in_conversation(entry) && !entry.message.author.is(&reader.handle)
        });
        let Some(first_unread) = first_unread else {
            return;
        };

        // If the last read message is not loaded, the unread messages may begin before the excerpt.
        // The divider then goes after that message, or at the start if nothing has been read.
        let may_start_earlier = last_read_index.is_none() && self.excerpt.has_earlier;
        self.unread_divider = if first_unread > 0 && !may_start_earlier {
            UnreadDivider::After(entries[first_unread - 1].message.id.clone())
        } else if let Some(last_read) = &self.last_read {
            UnreadDivider::After(last_read.clone())
        } else {
            UnreadDivider::AtStart
        };
    }

    pub fn remove_unread_divider(&mut self) {
        self.unread_divider = UnreadDivider::None;
    }

    /// If the newest message has just come into view, returns the operation that marks it read.
    pub fn take_read_mark(&mut self) -> Option<MarkRead> {
        if self.reader.is_none() || !self.scroll.is_following_end() {
            return None;
        }
        let newest = self.excerpt.entries.last()?;
        let id = &newest.message.id;
        if !self.is_in_conversation(newest) || self.last_read.as_ref() == Some(id) {
            return None;
        }

        self.last_read = Some(id.clone());
        Some(MarkRead {
            conversation: self.conversation.clone(),
            id: id.clone(),
        })
    }
}
