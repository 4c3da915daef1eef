//! Prints messages: as JSON, in Desk's piped form, or for a person.

use regex::Regex;

use super::output::{BOLD, DIM, Mode, Out};
use crate::Result;
use crate::markup::colour_of;
use crate::markup::markdown::Page;
use crate::ops::marks::reactor;
use crate::ops::reading::Sink;
use crate::ops::search::Criteria;
use crate::protocol::marks::{Address, Reaction};
use crate::protocol::text::inert;
use crate::protocol::{Author, Channel, Conversation, Entry, FileName, Message};

pub struct Transcript<'a> {
    out: &'a mut Out,
    /// The file that the reader asked for. Replies from any other say where they are from.
    file: FileName,
    /// Who spoke last, and where.
    last: Option<(Author, Conversation)>,
    pub shown: u64,
    pub names_channels: bool,
    pub only: Criteria,
    pub highlight: Option<Regex>,
    pub reactions: Vec<Reaction>,
}

impl<'a> Transcript<'a> {
    pub fn new(out: &'a mut Out, file: FileName) -> Self {
        let (only, reactions) = Default::default();
        Self {
            out,
            file,
            last: None,
            shown: 0,
            names_channels: false,
            only,
            highlight: None,
            reactions,
        }
    }

    /// Where a message is, if the reader cannot tell.
    fn place(&self, entry: &Entry) -> Option<String> {
        match entry.thread.as_ref() {
            _ if self.names_channels => Some(format!("in {}", entry.conversation)),
            Some(parent) if entry.conversation.file != self.file => {
                Some(format!("in thread {parent}"))
            }
            _ => None,
        }
    }

    pub fn heading(&mut self, channel: &Channel) -> Result<()> {
        if self.out.mode == Mode::Json {
            return Ok(());
        }
        let mut handles: Vec<_> = channel.members.iter().map(|member| &member.handle).collect();
        handles.sort();
        let handles: Vec<_> = handles.iter().map(|handle| format!("@{handle}")).collect();
        let painter = self.out.painter;
        let name = painter.paint(BOLD, format!("#{}", channel.name));
        let goal =
            if channel.goal.is_empty() { String::new() } else { format!(" — {}", channel.goal) };
        let members = painter.paint(DIM, format!("members: {}", handles.join(" ")));
        self.out.line(format_args!("{name}{goal}\n{members}\n"))
    }

    fn plain(&mut self, entry: &Entry) -> Result<()> {
        let Message { id, author, timestamp, body } = &entry.message;
        self.out.line(format_args!("### {id}\n@{author} · {timestamp}"))?;
        if entry.replies > 0 {
            self.out.line(format_args!("(thread: thread-{id}.md, {} replies)", entry.replies))?;
        }
        if let Some(place) = self.place(entry) {
            self.out.line(format_args!("({place})"))?;
        }
        if entry.awaits_reply {
            self.out.line(format_args!("(waits for an answer: post with --thread {id})"))?;
        }
        self.out.line(format_args!("\n{}\n", inert(body)))
    }

    fn styled(&mut self, entry: &Entry) -> Result<()> {
        let Entry { conversation, message: Message { id, author, timestamp, body }, .. } = entry;
        let (painter, speaker) = (self.out.painter, (author.clone(), conversation.clone()));
        let place = self.place(entry).map(|place| format!("  {place}")).unwrap_or_default();
        let details = painter.paint(DIM, format!("{timestamp}  {id}{place}"));
        match self.last.replace(speaker.clone()) {
            Some(last) if last == speaker => self.out.line(format_args!("· {details}"))?,
            last => {
                let name = if author.is_desk() { DIM } else { colour_of(author.as_str()) };
                let gap = if last.is_some() { "\n" } else { "" };
                self.out.line(format_args!(
                    "{gap}{}  {details}",
                    painter.paint(name, format!("@{author}"))
                ))?;
            }
        }
        let channel = self.out.channels.join(conversation.channel.as_str());
        let (has_colour, highlight) = (painter.has_colour(), self.highlight.as_ref());
        let rows = Page { has_colour, tint: &colour_of, channel: &channel, highlight }.render(body);
        let own = self.reactions.iter().filter(|reaction| reaction.address == Address::from(entry));
        let mut notes: Vec<String> = own.map(|r| format!("{} @{}", r.kind, reactor(r))).collect();
        notes.extend(
            entry.awaits_reply.then(|| format!("waits for an answer: post with --thread {id}")),
        );
        if entry.replies > 0 {
            let (count, channel) = (entry.replies, &conversation.channel);
            let replies = if count == 1 { "reply" } else { "replies" };
            notes.push(format!("{count} {replies}: desk channels read {channel} {id}"));
        }
        // Indented, so that no body can pass for another author's heading.
        rows.iter().try_for_each(|row| self.out.line(format_args!("  {}", painter.row(row))))?;
        match notes.is_empty() {
            true => Ok(()),
            false => self.out.line(painter.paint(DIM, format!("  ↳ {}", notes.join(" · ")))),
        }
    }
}

impl Sink for Transcript<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        if !self.only.admits(entry) {
            return Ok(());
        }
        self.shown += 1;
        match self.out.mode {
            Mode::Json => self.out.json(entry),
            Mode::Plain => self.plain(entry),
            Mode::Terminal => self.styled(entry),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}
