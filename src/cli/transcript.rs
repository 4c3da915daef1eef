//! Prints messages: as JSON, in Desk's piped form, or for a person.

use anstyle::{AnsiColor, Style};

use super::output::{BOLD, DIM, Mode, Out, Painter};
use crate::Result;
use crate::ops::reading::Sink;
use crate::protocol::text::inert;
use crate::protocol::{Channel, Entry, FileName, Message, mention};

/// Readable on light and dark themes alike.
const PALETTE: [AnsiColor; 5] =
    [AnsiColor::Cyan, AnsiColor::Green, AnsiColor::Magenta, AnsiColor::Blue, AnsiColor::Yellow];

fn colour_of(name: &str) -> Style {
    let sum = name
        .bytes()
        .fold(0_usize, |sum, b| sum.wrapping_mul(31).wrapping_add(b.to_ascii_lowercase().into()));
    PALETTE[sum % PALETTE.len()].on_default().bold()
}

pub struct Transcript<'a> {
    out: &'a mut Out,
    /// The file that the reader asked for. Replies from any other say where they are from.
    file: FileName,
    pub shown: u64,
}

impl<'a> Transcript<'a> {
    pub fn new(out: &'a mut Out, file: FileName) -> Self {
        Self { out, file, shown: 0 }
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
        if let Some(parent) = entry.thread.as_ref().filter(|_| entry.conversation.file != self.file)
        {
            self.out.line(format_args!("(in thread {parent})"))?;
        }
        self.out.line(format_args!("\n{}\n", inert(body)))
    }

    fn styled(&mut self, entry: &Entry) -> Result<()> {
        let Message { id, author, timestamp, body } = &entry.message;
        let (painter, body) = (self.out.painter, inert(body));
        let name = if author.is_desk() { DIM } else { colour_of(author.as_str()) };
        let name = painter.paint(name, format!("@{author}"));
        let reply_to = entry.thread.as_ref().filter(|_| entry.conversation.file != self.file);
        let place = reply_to.map(|parent| format!("  in thread {parent}")).unwrap_or_default();
        self.out.line(format_args!(
            "{name}  {}",
            painter.paint(DIM, format!("{timestamp}  {id}{place}"))
        ))?;
        let body = match author.is_desk() {
            true => painter.paint(DIM, body).to_string(),
            false => highlight(painter, &body),
        };
        // Indented, so that no body can pass for another author's heading.
        body.lines().try_for_each(|line| self.out.line(format_args!("  {line}")))?;
        if entry.replies > 0 {
            let (count, channel) = (entry.replies, &entry.conversation.channel);
            let replies = if count == 1 { "reply" } else { "replies" };
            let pointer = format!("  ↳ {count} {replies}: desk channels read {channel} {id}");
            self.out.line(painter.paint(DIM, pointer))?;
        }
        self.out.line("")
    }
}

fn highlight(painter: Painter, body: &str) -> String {
    let (mut styled, mut done) = (String::new(), 0);
    for mention::Mention { handle, range } in mention::find(body) {
        let name = painter.paint(colour_of(handle.as_str()), &body[range.clone()]);
        styled += &format!("{}{name}", &body[done..range.start]);
        done = range.end;
    }
    styled + &body[done..]
}

impl Sink for Transcript<'_> {
    fn show(&mut self, entry: &Entry) -> Result<()> {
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
