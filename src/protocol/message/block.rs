//! The bytes of one message block.
//!
//! A block runs from its header line to its end marker. The `---` rules around it delimit nothing.
//!
//! A block looks like this. The thread line is there only if the message has replies.
//!
//! ```text
//! ### msg-20261231-204246-b81732cf
//! **@alpha** · 2026-12-31 20:42:46
//! **thread**: [thread-ID](thread-ID.md) (2 replies)
//!
//! The body.
//!
//! <!-- END_TURN -->
//! ```

use std::ops::Range;

use nom::branch::alt;
use nom::bytes::complete::{tag, take_till, take_until, take_while, take_while1};
use nom::character::complete::{line_ending, multispace0, space0};
use nom::combinator::{eof, opt, recognize};
use nom::sequence::{delimited, preceded};
use nom::{IResult, Parser};

use super::markers;
use crate::protocol::{Author, Handle, Message, MessageId, text};

pub use super::markers::END_MARKER;

pub const HEADER_START: &str = "### msg-";
pub const OPENING_RULE: &str = "\n---\n\n";
pub const CLOSING_RULE: &str = "\n---\n";

/// Enough bytes to judge whether a line is a header or an end marker.
pub const LOOKAHEAD: u64 = 256;

type Parsed<'a, T> = IResult<&'a [u8], T>;

pub fn encode(message: &Message) -> String {
    let Message {
        id,
        author,
        timestamp,
        body,
        ..
    } = message;
    let text = encode_body(body);
    format!(
        "{OPENING_RULE}### {id}\n**@{author}** · {timestamp}\n{text}{END_MARKER}\n{CLOSING_RULE}"
    )
}

/// The author line that an edit adds to a block with none, so the new body cannot pass for one.
pub const NO_AUTHOR: &str = "**@unknown** ·\n";

/// Encodes the part of a block between its author or thread line and its end marker.
pub fn encode_body(body: &str) -> String {
    // Desk, the other program that reads these files, looks for the author and the thread in the
    // three lines after the header. A body that starts like one of those lines gets one more blank
    // line, which moves it out of that range.
    let start = markers::trim(body);
    let gap = if start.starts_with("**@") || start.starts_with("**thread**") {
        "\n"
    } else {
        ""
    };
    format!("{gap}\n{body}\n\n")
}

/// Encodes the line that links a message to its thread. It is empty if there are no replies.
pub fn encode_thread_line(parent: &MessageId, replies: u64) -> String {
    match replies {
        0 => String::new(),
        _ => format!("**thread**: [thread-{parent}](thread-{parent}.md) ({replies} replies)\n"),
    }
}

fn line_end(input: &[u8]) -> Parsed<'_, &[u8]> {
    preceded(take_while(|b| b" \t\r".contains(&b)), alt((tag("\n"), eof))).parse(input)
}

fn rest_of_line(input: &[u8]) -> Parsed<'_, &[u8]> {
    recognize((take_till(|b| b == b'\n'), opt(tag("\n")))).parse(input)
}

fn header_line(input: &[u8]) -> Parsed<'_, &[u8]> {
    let id = recognize((tag("msg-"), take_while1(MessageId::is_inner_byte)));
    delimited(tag("### "), id, line_end).parse(input)
}

/// The id, if `input` starts with a header line.
pub fn header(input: &[u8]) -> Option<MessageId> {
    let (_, id) = header_line(input).ok()?;
    std::str::from_utf8(id).ok()?.parse().ok()
}

/// If `input` starts with an end marker, returns the length of that line.
pub fn end_marker(input: &[u8]) -> Option<usize> {
    let (rest, _) = (tag(END_MARKER), line_end).parse(input).ok()?;
    Some(input.len() - rest.len())
}

/// The length of the rule that `input` starts with, or 0.
pub fn closing_rule(input: &[u8]) -> usize {
    let rule: Parsed<'_, _> = (line_ending, tag("---"), line_end).parse(input);
    rule.map_or(0, |(rest, _)| input.len() - rest.len())
}

/// The length of the opening rule at the end of `input`. Returns 0 if there is none, or if it is
/// the only rule between two blocks.
pub fn opening_rule(input: &[u8]) -> usize {
    for rule in [OPENING_RULE, "\r\n---\r\n\r\n"] {
        let Some(before) = input.strip_suffix(rule.as_bytes()) else {
            continue;
        };
        let text = before.trim_ascii_end();
        let follows_separator = text.ends_with(b"\n---") || text.ends_with(b"## Messages");
        if before.ends_with(b"\n") && follows_separator {
            return rule.len();
        }
    }
    0
}

/// Parses `**@AUTHOR** · TIME`, and returns the rest of the input, the author and the time.
/// Markdown formatters put a blank line before this line.
fn author_line(input: &[u8]) -> Option<(&[u8], &[u8], &[u8])> {
    let (rest, line) = preceded(multispace0, rest_of_line).parse(input).ok()?;
    let separator = (tag("**"), take_till(|byte: u8| byte.is_ascii_digit()));
    let parsed: Parsed<'_, _> = delimited(tag("**@"), take_until("**"), separator).parse(line);
    let (time, author) = parsed.ok()?;
    Some((rest, author, time))
}

/// A block taken apart.
pub struct BlockParts<'a> {
    author: &'a [u8],
    time: &'a [u8],
    body: &'a [u8],
    pub has_author: bool,
    /// Where the thread line is, or would go. The body starts at the end of this range.
    pub thread_line: Range<usize>,
}

impl<'a> BlockParts<'a> {
    /// `block` runs from the header line up to the end marker.
    ///
    /// A block with no author line is still somebody's message, so its author is `unknown`.
    pub fn of(block: &'a [u8]) -> Self {
        let after_header = rest_of_line(block).map_or(block, |(rest, _)| rest);
        let (after_author, author, time) =
            author_line(after_header).unwrap_or((after_header, b"unknown", b""));
        let thread_line = (space0, tag("**thread**:"), rest_of_line).parse(after_author);
        let body = thread_line.map_or(after_author, |(rest, _)| rest);

        let thread_line_start = block.len() - after_author.len();
        let body_start = block.len() - body.len();
        Self {
            author,
            time,
            body,
            has_author: after_author.len() < after_header.len(),
            thread_line: thread_line_start..body_start,
        }
    }

    pub fn is_by(&self, handle: &Handle) -> bool {
        str::from_utf8(self.author).is_ok_and(|author| handle.is(author))
    }

    /// The caller must fill in `at`, since the block does not give its time zone.
    pub fn into_message(self, id: MessageId) -> Message {
        let time = String::from_utf8_lossy(self.time.trim_ascii());
        Message {
            id,
            author: Author::from(String::from_utf8_lossy(self.author).into_owned()),
            timestamp: text::inert(&time).into_owned(),
            at: None,
            body: text::normalise(&String::from_utf8_lossy(self.body)),
        }
    }
}
