//! One conversation on the screen: the part of it that is loaded, and how it is drawn.

use jiff::civil::DateTime;
use ratatui::text::Line;

use super::composer::Composer;
use super::scroll::{Scroll, Window};
use super::style::{ACCENT, ASIDE, BAD, Brush, DIM, Lines, WARN, span};
use crate::Result;
use crate::client::Client;
use crate::ops::{DraftTarget, Excerpt, FindReader, ReadExcerpt, Spot};
use crate::platform::clock;
use crate::protocol::message::marks::{Reacted, ReactionKind};
use crate::protocol::{Conversation, Entry, FileName, Member, Message, MessageId, text};

/// Messages loaded on either side of the view.
const REACH: usize = 150;
/// More are loaded when the view comes this near to an end of them.
const MARGIN: usize = 80;
/// So many lines can be scrolled before more must be loaded.
const STRIDE: isize = 16;
const RUN_SECONDS: i64 = 5 * 60;
const PAUSE_SECONDS: i64 = 30 * 60;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Divider {
    None,
    FromStart,
    After(MessageId),
}

pub struct Feed {
    pub conversation: Conversation,
    pub composer: Composer,
    pub scroll: Scroll,
    pub selected: Option<MessageId>,
    /// Who is reading, if that is a member.
    pub me: Option<Member>,
    /// Where the NEW divider is, while that is above the view.
    pub news_above: Option<Spot>,
    /// A thread's parent comes first.
    excerpt: Excerpt,
    news: Divider,
    client: Client,
    last_read: Option<MessageId>,
}

fn symbol(kind: ReactionKind) -> &'static str {
    match kind {
        ReactionKind::Ack => "ack",
        ReactionKind::Seen => "seen",
        ReactionKind::Done => "✓",
        ReactionKind::ThumbsUp => "+1",
    }
}

fn time_of(entry: &Entry) -> Option<DateTime> {
    entry.message.at.map(clock::local)
}

impl Feed {
    pub fn open(client: &Client, conversation: Conversation) -> Result<Self> {
        let Conversation { channel, file } = &conversation;
        let (me, last_read) = client.call(FindReader(conversation.clone()))?.unzip();
        let last_read = last_read.flatten();
        let placeholder = if *file == FileName::Root {
            format!("Message #{channel}")
        } else {
            "Reply".into()
        };
        let composer = Composer::new(
            client,
            DraftTarget::Conversation(conversation.clone()),
            &placeholder,
        );
        let (scroll, excerpt) = Default::default();
        let mut feed = Self {
            client: client.clone(),
            conversation,
            composer,
            scroll,
            selected: None,
            me,
            news_above: None,
            excerpt,
            news: Divider::None,
            last_read,
        };
        feed.load(&Spot::End)?;
        feed.mark_news();
        Ok(feed)
    }

    /// Loads the messages around `spot`. Returns false if the message there is gone.
    fn load(&mut self, spot: &Spot) -> Result<bool> {
        let is_parent = matches!(spot, Spot::At(id) if self.conversation.file.parent() == Some(id));
        let spot = if is_parent { Spot::Start } else { spot.clone() };
        let read = ReadExcerpt {
            conversation: self.conversation.clone(),
            spot,
            reach: REACH,
        };
        let Some(excerpt) = self.client.call(read)? else {
            return Ok(false);
        };
        self.excerpt = excerpt;
        Ok(true)
    }

    fn position(&self, id: &MessageId) -> Option<usize> {
        self.excerpt
            .entries
            .iter()
            .rposition(|entry| entry.message.id == *id)
    }

    /// Keeps the view where it is, or on the message before if that one is gone.
    pub fn reload(&mut self) -> Result<()> {
        let wanted = self.scroll.reveal.take().and(self.selected.clone());
        self.load_around_view()?;
        match wanted.map(|id| (self.position(&id), id)) {
            Some((None, id)) => return self.jump(&Spot::At(id)),
            Some((at, _)) => self.scroll.reveal = at,
            None => {}
        }
        Ok(())
    }

    fn load_around_view(&mut self) -> Result<()> {
        if let Some((foot, below)) = self.scroll.foot.take() {
            let upwards = self.excerpt.entries.iter().take(foot + 1).rev().take(2);
            for id in upwards
                .map(|entry| entry.message.id.clone())
                .collect::<Vec<_>>()
            {
                if self.load(&Spot::At(id.clone()))? {
                    self.scroll.foot = self.position(&id).map(|foot| (foot, below));
                    return Ok(());
                }
            }
        }
        self.load(&Spot::End).map(drop)
    }

    pub fn is_empty(&self) -> bool {
        self.excerpt.entries.is_empty()
    }

    pub fn is_near_an_edge(&self) -> bool {
        let Excerpt {
            entries,
            has_earlier,
            has_later,
        } = &self.excerpt;
        self.scroll.foot.is_some_and(|(foot, _)| {
            (*has_earlier && foot < MARGIN) || (*has_later && foot + MARGIN > entries.len())
        })
    }

    pub fn jump(&mut self, spot: &Spot) -> Result<()> {
        self.load(spot)?;
        self.scroll = Scroll::default();
        match spot {
            Spot::Start => self.select(0),
            Spot::At(id) => self.position(id).into_iter().for_each(|at| self.select(at)),
            Spot::End => {
                self.selected = self
                    .excerpt
                    .entries
                    .last()
                    .map(|entry| entry.message.id.clone());
            }
        }
        Ok(())
    }

    pub fn select(&mut self, at: usize) {
        self.selected = self
            .excerpt
            .entries
            .get(at)
            .map(|entry| entry.message.id.clone());
        self.scroll.reveal = Some(at);
    }

    pub fn selected_at(&self) -> Option<usize> {
        self.position(self.selected.as_ref()?)
    }

    pub fn chosen(&self) -> Option<&Entry> {
        self.excerpt.entries.get(self.selected_at()?)
    }

    /// Moves the selection, or selects the last message in view if none is selected. Returns false
    /// if the move leads past the end.
    pub fn step(&mut self, by: isize) -> bool {
        // Keys can come faster than frames, which is when more is usually loaded.
        let is_last_loaded = |at| {
            if by < 0 {
                at == 0 && self.excerpt.has_earlier
            } else {
                at + 1 == self.excerpt.entries.len() && self.excerpt.has_later
            }
        };
        if let Some(id) = self
            .selected
            .clone()
            .filter(|_| self.selected_at().is_some_and(is_last_loaded))
        {
            let jumped = self.jump(&Spot::At(id));
            self.client.or_report(jumped);
        }
        let Some(last) = self.excerpt.entries.len().checked_sub(1) else {
            return by <= 0;
        };
        let in_view = self.scroll.foot.map_or(last, |(foot, _)| foot);
        let wanted = self
            .selected_at()
            .map_or(in_view, |at| at.saturating_add_signed(by));
        self.select(wanted.min(last));
        wanted <= last || self.excerpt.has_later
    }

    /// Puts the NEW divider before what has not been read.
    pub fn mark_news(&mut self) {
        let (Some(me), entries) = (&self.me, &self.excerpt.entries) else {
            return;
        };
        let read = self.last_read.as_ref().and_then(|id| self.position(id));
        let is_news = |at: &usize| {
            entries[*at].conversation == self.conversation
                && !entries[*at].message.author.is(&me.handle)
        };
        let Some(first) = (read.map_or(0, |at| at + 1)..entries.len()).find(is_news) else {
            return;
        };
        self.news = match first
            .checked_sub(1)
            .filter(|_| read.is_some() || !self.excerpt.has_earlier)
        {
            Some(before) => Divider::After(entries[before].message.id.clone()),
            None => self
                .last_read
                .clone()
                .map_or(Divider::FromStart, Divider::After),
        };
    }

    pub fn forget_news(&mut self) {
        self.news = Divider::None;
    }

    /// Returns the newest message's id once, when that message is in view.
    pub fn newly_seen(&mut self) -> Option<MessageId> {
        let last =
            self.excerpt.entries.last().filter(|last| {
                self.scroll.foot.is_none() && last.conversation == self.conversation
            })?;
        let id = Some(last.message.id.clone());
        (std::mem::replace(&mut self.last_read, id.clone()) != id).then_some(id)?
    }

    pub fn calls_me(&self, at: usize) -> bool {
        let entry = self.excerpt.entries.get(at);
        let me = self.me.as_ref();
        entry
            .zip(me)
            .is_some_and(|(entry, me)| entry.message.is_for(&me.handle))
    }

    fn scrolled(&mut self, brush: Brush<'_>, height: usize, lines_up: isize) -> Window {
        let scroll = std::mem::take(&mut self.scroll);
        let count = self.excerpt.entries.len();
        let mut scroll = Scroll { lines_up, ..scroll };
        let window = scroll.window(count, height, |at| self.draw(brush, at));
        if !self.excerpt.has_later {
            scroll.follow_if_at_end(count);
        }
        self.scroll = scroll;
        window
    }

    /// Keys can ask for more than is loaded, so a long way is gone in strides, with loading in between.
    fn travel(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let mut left = std::mem::take(&mut self.scroll.lines_up);
        loop {
            let stride = left.clamp(-STRIDE, STRIDE);
            let before = self.scroll.foot;
            let window = self.scrolled(brush, height, stride);
            left -= stride;
            if left == 0 || self.scroll.foot == before {
                return window;
            } else if self.is_near_an_edge() {
                let loaded = self.load_around_view();
                self.client.or_report(loaded);
            }
        }
    }

    pub fn window(&mut self, brush: Brush<'_>, height: usize) -> Window {
        let window = self.travel(brush, height);
        let top = window.first().map_or(0, |(item, _)| *item);
        if self
            .selected_at()
            .is_none_or(|at| window.iter().all(|(item, _)| *item != at))
        {
            self.selected = None;
        }
        self.news_above = match &self.news {
            Divider::FromStart if top > 1 || self.excerpt.has_earlier => Some(Spot::Start),
            Divider::After(id)
                if self
                    .position(id)
                    .map_or(!self.excerpt.has_later, |at| at + 1 < top) =>
            {
                Some(Spot::At(id.clone()))
            }
            _ => None,
        };
        window
    }

    fn divider(
        &self,
        brush: Brush<'_>,
        previous: Option<&Entry>,
        entry: &Entry,
    ) -> Option<Line<'static>> {
        let is_first_own = entry.conversation == self.conversation
            && previous.map_or(!self.excerpt.has_earlier, |p| {
                p.conversation != self.conversation
            });
        let is_news = match &self.news {
            Divider::None => false,
            Divider::FromStart => is_first_own,
            Divider::After(id) => previous.is_some_and(|previous| previous.message.id == *id),
        };
        let before = previous.and_then(time_of);
        let at = time_of(entry);
        let after_pause = at.filter(|at| {
            before.is_none_or(|before| {
                before.date() != at.date() || at.duration_since(before).as_secs() > PAUSE_SECONDS
            })
        });
        let time = after_pause.map(|at| at.strftime("%a %-d %b %Y · %H:%M").to_string());
        match time {
            Some(time) if is_news => {
                Some(brush.rule(span(format!("NEW · {time}"), BAD.bold()), BAD))
            }
            None if is_news => Some(brush.rule(span("NEW", BAD.bold()), BAD)),
            None if is_first_own && previous.is_some() => {
                Some(brush.rule(span("replies", DIM), DIM))
            }
            time => time.map(|time| brush.rule(span(time, DIM), DIM)),
        }
    }

    fn draw(&self, brush: Brush<'_>, at: usize) -> Lines {
        let entry = &self.excerpt.entries[at];
        let previous = at.checked_sub(1).map(|at| &self.excerpt.entries[at]);
        let (Message { author, body, .. }, channel) = (&entry.message, &entry.conversation.channel);
        let divider = self.divider(brush, previous, entry);
        let is_soon = |previous| {
            time_of(previous)
                .zip(time_of(entry))
                .is_none_or(|(a, b)| b.duration_since(a).as_secs() <= RUN_SECONDS)
        };
        let goes_on = divider.is_none()
            && previous.is_some_and(|p| p.message.author == *author && is_soon(p));
        let mut lines: Lines = (!goes_on && previous.is_some())
            .then(|| Line::default().style(ASIDE))
            .into_iter()
            .chain(divider)
            .collect();
        let text = brush.markdown(Some(channel), body, None);
        if author.is_desk() {
            lines.extend(text.into_iter().map(|line| line.patch_style(DIM.italic())));
        } else {
            let time = time_of(entry)
                .map(|at| at.strftime("  %H:%M").to_string())
                .unwrap_or_default();
            lines.extend(
                (!goes_on).then(|| {
                    Line::from(vec![brush.name(channel, author.as_str()), span(time, DIM)])
                }),
            );
            lines.extend(text);
        }
        lines.extend(self.footer(brush, entry));
        lines
    }

    fn footer(&self, brush: Brush<'_>, entry: &Entry) -> Option<Line<'static>> {
        let mut notes = Vec::new();
        if brush.snapshot.is_starred(entry) {
            notes.push(span("★", WARN));
        }
        if entry.replies > 0 && self.conversation.file == FileName::Root {
            let overview = brush.snapshot.channels.get(&self.conversation.channel);
            let thread = FileName::Thread(entry.message.id.clone());
            notes.push(span(format!("↳ {}", text::replies(entry.replies)), ACCENT));
            notes.extend(
                overview
                    .filter(|overview| overview.unread.contains(&thread))
                    .map(|_| span("new", BAD.bold())),
            );
        }
        let label = |reaction: &Reacted| format!("{} {}", symbol(reaction.kind), reaction.author);
        notes.extend(
            entry
                .reactions
                .iter()
                .map(|reaction| span(label(reaction), DIM)),
        );
        notes.extend(entry.awaits_reply.then(|| span("waits for a reply", WARN)));
        (!notes.is_empty()).then(|| {
            notes
                .into_iter()
                .flat_map(|note| ["  ".into(), note])
                .collect()
        })
    }
}
