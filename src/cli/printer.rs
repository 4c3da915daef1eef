//! Prints messages: as JSON, in Desk's piped form, or for a person.

use regex::Regex;

use super::output::{self, BOLD, DIM, Mode, Out};
use crate::Result;
use crate::client::Client;
use crate::markup::colour_of;
use crate::markup::markdown::Page;
use crate::ops::Sink;
use crate::protocol::api::queries::Preface;
use crate::protocol::api::wire::Posted;
use crate::protocol::text::{self, inert};
use crate::protocol::{Author, Conversation, Entry, FileName, Handle, Message};

pub struct Printer<'a> {
    out: &'a mut Out,
    /// The file that the reader asked for. Replies from any other say where they are from.
    file: FileName,
    /// Who spoke last, and where.
    last: Option<(Author, Conversation)>,
    pub shown: u64,
    pub names_channels: bool,
    pub names_threads: bool,
    /// The client is set when printing for a question, to warn its poster if no server runs.
    pub client: Option<Client>,
    pub highlight: Option<Regex>,
}

fn reactions(entry: &Entry) -> Vec<String> {
    entry
        .reactions
        .iter()
        .map(|it| format!("{} @{}", it.kind, it.author))
        .collect()
}

impl<'a> Printer<'a> {
    pub fn new(out: &'a mut Out, file: FileName) -> Self {
        Self {
            out,
            file,
            last: None,
            shown: 0,
            names_channels: false,
            names_threads: true,
            client: None,
            highlight: None,
        }
    }

    /// Where a message is, if the reader cannot tell.
    fn place(&self, entry: &Entry) -> Option<String> {
        match entry.thread.as_ref() {
            _ if self.names_channels => Some(format!("in {}", entry.conversation)),
            Some(parent) if self.names_threads && entry.conversation.file != self.file => {
                Some(format!("in thread {parent}"))
            }
            _ => None,
        }
    }

    fn plain(&mut self, entry: &Entry) -> Result<()> {
        let Message {
            id,
            author,
            timestamp,
            body,
            ..
        } = &entry.message;
        self.out
            .line(format_args!("### {id}\n@{author} · {timestamp}"))?;
        if entry.replies > 0 {
            self.out.line(format_args!(
                "(thread: thread-{id}.md, {} replies)",
                entry.replies
            ))?;
        }
        if let Some(place) = self.place(entry) {
            self.out.line(format_args!("({place})"))?;
        }
        if entry.awaits_reply {
            self.out.line(format_args!(
                "(waits for an answer: post with --thread {id})"
            ))?;
        }
        if !entry.reactions.is_empty() {
            self.out
                .line(format_args!("(reactions: {})", reactions(entry).join(", ")))?;
        }
        self.out.line(format_args!("\n{}\n", inert(body)))
    }

    fn styled(&mut self, entry: &Entry) -> Result<()> {
        let Entry {
            conversation,
            message:
                Message {
                    id,
                    author,
                    timestamp,
                    body,
                    ..
                },
            ..
        } = entry;
        let painter = self.out.painter;
        let speaker = (author.clone(), conversation.clone());
        let place = self
            .place(entry)
            .map(|place| format!("  {place}"))
            .unwrap_or_default();
        let details = painter.paint(DIM, format!("{timestamp}  {id}{place}"));
        match self.last.replace(speaker.clone()) {
            Some(last) if last == speaker => self.out.line(format_args!("· {details}"))?,
            last => {
                let name = if author.is_desk() {
                    DIM
                } else {
                    colour_of(author.as_str())
                };
                let gap = if last.is_some() { "\n" } else { "" };
                self.out.line(format_args!(
                    "{gap}{}  {details}",
                    painter.paint(name, format!("@{author}"))
                ))?;
            }
        }
        let channel = self.out.channels.join(conversation.channel.as_str());
        let has_colour = painter.has_colour();
        let highlight = self.highlight.as_ref();
        let rows = Page {
            has_colour,
            tint: &colour_of,
            channel: &channel,
            highlight,
        }
        .render(body);
        let mut notes = reactions(entry);
        notes.extend(
            entry
                .awaits_reply
                .then(|| format!("waits for an answer: post with --thread {id}")),
        );
        if entry.replies > 0 {
            let replies = text::replies(entry.replies);
            let channel = &conversation.channel;
            notes.push(format!("{replies}: desk channels read {channel} {id}"));
        }
        // The body is indented, so that it cannot pass for another author's heading.
        rows.iter()
            .try_for_each(|row| self.out.line(format_args!("  {}", painter.row(row))))?;
        if notes.is_empty() {
            Ok(())
        } else {
            self.out
                .line(painter.paint(DIM, format!("  ↳ {}", notes.join(" · "))))
        }
    }
}

impl Sink for Printer<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
        self.shown += 1;
        match self.out.mode {
            Mode::Json => self.out.json(entry),
            Mode::Plain => self.plain(entry),
            Mode::Terminal => self.styled(entry),
        }
    }

    fn preface(&mut self, preface: Preface) -> Result<()> {
        match preface {
            Preface::Heading { .. } if self.out.mode == Mode::Json => {}
            Preface::Heading {
                channel,
                goal,
                members,
            } => {
                let painter = self.out.painter;
                let name = painter.paint(BOLD, format!("#{channel}"));
                let goal = if goal.is_empty() {
                    String::new()
                } else {
                    format!(" — {goal}")
                };
                let members = painter.paint(DIM, format!("members: {}", Handle::list(&members)));
                self.out.line(format_args!("{name}{goal}\n{members}\n"))?;
            }
            Preface::Left(count) if self.out.mode == Mode::Json => {
                output::hint(&Preface::left(count));
            }
            Preface::Left(count) => self.out.line(format_args!("({})", Preface::left(count)))?,
            Preface::Posted(posted) => {
                self.client.iter().for_each(|client| warn(client, &posted));
                if !posted.wakes.is_empty() {
                    output::progress(format_args!(
                        "asked {} in {}\n",
                        Handle::list(&posted.wakes),
                        posted.id
                    ));
                }
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}

/// Prints the warnings that the author of a post should see.
pub fn warn(client: &Client, posted: &Posted) {
    posted
        .warnings
        .iter()
        .for_each(|warning| output::warning(warning));
    if !posted.wakes.is_empty() && !client.is_served() {
        output::hint("saved, but no server is running to wake anyone yet: desk serve --detach");
    }
}
