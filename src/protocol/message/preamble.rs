//! Reads and writes the heading and the quote that a conversation file has before its first block.
//!
//! In `root.md` the quote is the channel's goal, and in a thread it is the start of the parent
//! message. The functions that read a preamble take `head`, which is the first [`MAX_BYTES`] of the
//! file.

use std::ops::Range;

use super::block;
use crate::protocol::{Author, ChannelName, Line, Message, MessageId};

/// The preamble is looked for in this many bytes at the start of a file.
pub const MAX_BYTES: u64 = 8 * 1024;

const BOM: &[u8] = "\u{feff}".as_bytes();
const QUOTED_LINES: usize = 6;
const PARENT_AUTHOR_PREFIX: &str = "> Original message by **@";

pub fn root(channel: &ChannelName, goal: &Line) -> String {
    format!("# {channel}\n\n> {goal}\n\n## Messages\n")
}

pub fn thread(channel: &ChannelName, parent: &Message) -> String {
    let Message {
        id, author, body, ..
    } = parent;
    let quote: String = body
        .split('\n')
        .take(QUOTED_LINES)
        .flat_map(|line| ["> ", line, "\n"])
        .collect();
    format!(
        "# Thread: {id}\n\n{PARENT_AUTHOR_PREFIX}{author}** in [#{channel} root](root.md):\n{quote}\n## Messages\n"
    )
}

/// Returns the preamble of a thread whose parent message has not arrived yet.
pub fn thread_without_quote(parent: &MessageId) -> String {
    format!("# Thread: {parent}\n\n## Messages\n")
}

/// The first quoted line before the messages, without its line ending.
fn first_quote(head: &[u8]) -> Option<Range<usize>> {
    let mut start = 0;
    for line in head.split_inclusive(|&b| b == b'\n') {
        if line.starts_with(b"## Messages") || block::header(line).is_some() {
            break;
        }
        if line.starts_with(b">") {
            let len = memchr::memchr2(b'\r', b'\n', line).unwrap_or(line.len());
            return Some(start..start + len);
        }
        start += line.len();
    }
    None
}

pub fn goal(head: &[u8]) -> Line {
    let quote = first_quote(head).map(|line| &head[line.start + ">".len()..line.end]);
    Line::lossy(&String::from_utf8_lossy(quote.unwrap_or_default()))
}

/// Returns the edit that gives `root.md` this goal: the bytes to replace, and their replacement.
pub fn set_goal(head: &[u8], goal: &Line) -> (Range<usize>, String) {
    if let Some(line) = first_quote(head) {
        return (line, format!("> {goal}"));
    }

    // The goal goes below the title, or at the top if there is no title.
    let mut at = if head.starts_with(BOM) { BOM.len() } else { 0 };
    if head[at..].starts_with(b"# ")
        && let Some(title_end) = memchr::memchr(b'\n', head)
    {
        at = title_end + 1;
    }
    (at..at, format!("\n> {goal}\n\n"))
}

/// The author of the message that a thread replies to, as the thread's preamble names it.
pub fn parent_author(head: &[u8]) -> Option<Author> {
    let line = String::from_utf8_lossy(&head[first_quote(head)?]);
    let (name, _) = line.strip_prefix(PARENT_AUTHOR_PREFIX)?.split_once("**")?;
    Some(name.to_owned().into())
}
