//! Prints messages in one of three forms: as JSON, as plain text for a pipe, or styled for a
//! person. The plain form is the one that Desk, the project that desk follows, prints.

use regex::Regex;

use super::output::{self, BOLD, DIM, Mode, Out};
use crate::Result;
use crate::markup::colour_of;
use crate::markup::markdown::Page;
use crate::ops::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::text::{self, inert};
use crate::protocol::{Author, ChannelName, Conversation, Entry, FileName, Handle, Line, Message};

pub struct Printer<'a> {
    pub out: &'a mut Out,
    /// The conversation that the reader asked for: a channel's main file, or one thread. A reply
    /// from any other thread is printed with its location.
    file: FileName,
    /// The author and conversation of the last styled message, so that a run of messages by one
    /// author has the name only once.
    last_speaker: Option<(Author, Conversation)>,
    /// How many messages have been printed.
    pub shown: u64,
    /// Whether every message says which conversation it is in.
    pub shows_channels: bool,
    /// Whether a reply from another file says which thread it is in.
    pub shows_threads: bool,
    /// The search pattern, whose matches are highlighted in styled output.
    pub highlight: Option<Regex>,
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Out, file: FileName) -> Self {
        Self {
            out,
            file,
            last_speaker: None,
            shown: 0,
            shows_channels: false,
            shows_threads: true,
            highlight: None,
        }
    }

    /// Says where a message is, if the reader cannot tell.
    fn location(&self, entry: &Entry) -> Option<String> {
        if self.shows_channels {
            return Some(format!("in {}", entry.conversation));
        }
        let parent = entry.thread.as_ref()?;
        let is_from_other_file = entry.conversation.file != self.file;
        if self.shows_threads && is_from_other_file {
            return Some(format!("in thread {parent}"));
        }
        None
    }

    fn print_plain(&mut self, entry: &Entry) -> Result<()> {
        let Message {
            id,
            author,
            timestamp,
            body,
            ..
        } = &entry.message;
        let location = self.location(entry);
        let out = &mut *self.out;

        out.line(format_args!("### {id}\n@{author} · {timestamp}"))?;
        let replies = entry.replies;
        if replies > 0 {
            out.line(format_args!("(thread: thread-{id}.md, {replies} replies)"))?;
        }
        if let Some(location) = location {
            out.line(format_args!("({location})"))?;
        }
        if entry.awaits_reply {
            out.line(format_args!(
                "(waits for an answer: post with --thread {id})"
            ))?;
        }
        if !entry.reactions.is_empty() {
            out.line(format_args!("(reactions: {})", reactions(entry).join(", ")))?;
        }
        out.line(format_args!("\n{}\n", inert(body)))
    }

    fn print_styled(&mut self, entry: &Entry) -> Result<()> {
        self.print_byline(entry)?;
        self.print_body(entry)?;

        let notes = footnotes(entry);
        if !notes.is_empty() {
            let line = format!("  ↳ {}", notes.join(" · "));
            self.out.line(self.out.painter.paint(DIM, line))?;
        }
        Ok(())
    }

    /// Prints the author, time and id. An author who also wrote the message before is left out.
    fn print_byline(&mut self, entry: &Entry) -> Result<()> {
        let Message {
            id,
            author,
            timestamp,
            ..
        } = &entry.message;
        let painter = self.out.painter;
        let details = match self.location(entry) {
            Some(location) => format!("{timestamp}  {id}  {location}"),
            None => format!("{timestamp}  {id}"),
        };
        let details = painter.paint(DIM, details);

        let speaker = (author.clone(), entry.conversation.clone());
        let previous = self.last_speaker.replace(speaker);
        let is_same_speaker = previous == self.last_speaker;
        if is_same_speaker {
            return self.out.line(format_args!("· {details}"));
        }

        let gap = if previous.is_some() { "\n" } else { "" };
        let style = if author.is_desk() {
            DIM
        } else {
            colour_of(author.as_str())
        };
        let name = painter.paint(style, format!("@{author}"));
        self.out.line(format_args!("{gap}{name}  {details}"))
    }

    fn print_body(&mut self, entry: &Entry) -> Result<()> {
        let painter = self.out.painter;
        let channel_dir = self
            .out
            .channels_path
            .join(entry.conversation.channel.as_str());
        let page = Page {
            has_colour: painter.has_colour(),
            tint: &colour_of,
            channel: &channel_dir,
            highlight: self.highlight.as_ref(),
        };
        for row in page.render(&entry.message.body) {
            // The body is indented, so that it cannot pass for another author's byline.
            self.out.line(format_args!("  {}", painter.row(&row)))?;
        }
        Ok(())
    }

    fn print_heading(
        &mut self,
        channel: &ChannelName,
        goal: &Line,
        members: &[Handle],
    ) -> Result<()> {
        if self.out.mode == Mode::Json {
            return Ok(());
        }
        let painter = self.out.painter;
        let name = painter.paint(BOLD, format!("#{channel}"));
        let dash = if goal.is_empty() { "" } else { " — " };
        let members = painter.paint(DIM, format!("members: {}", Handle::list(members)));
        self.out
            .line(format_args!("{name}{dash}{goal}\n{members}\n"))
    }

    /// Says that `count` unread messages did not fit on this page.
    fn print_remaining(&mut self, count: u64) -> Result<()> {
        let remark = Preface::left(count);
        if self.out.mode == Mode::Json {
            output::hint(&remark);
            return Ok(());
        }
        self.out.line(format_args!("({remark})"))
    }
}

impl Sink for Printer<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.shown += 1;
        match self.out.mode {
            Mode::Json => self.out.json(entry),
            Mode::Plain => self.print_plain(entry),
            Mode::Terminal => self.print_styled(entry),
        }
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        match preface {
            Preface::Heading {
                channel,
                goal,
                members,
            } => self.print_heading(&channel, &goal, &members),
            Preface::Left(count) => self.print_remaining(count),
            Preface::Posted(_) => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}

fn reactions(entry: &Entry) -> Vec<String> {
    entry
        .reactions
        .iter()
        .map(|reaction| format!("{} @{}", reaction.kind, reaction.author))
        .collect()
}

/// The notes under a styled message: its reactions, an awaited answer, and its replies.
fn footnotes(entry: &Entry) -> Vec<String> {
    let id = &entry.message.id;
    let mut notes = reactions(entry);
    if entry.awaits_reply {
        notes.push(format!("waits for an answer: post with --thread {id}"));
    }
    if entry.replies > 0 {
        let replies = text::replies(entry.replies);
        let channel = &entry.conversation.channel;
        notes.push(format!("{replies}: desk channels read {channel} {id}"));
    }
    notes
}
