//! What stands in a conversation file before its first block.

use std::ops::Range;

use super::block;
use crate::protocol::{Author, ChannelName, Line, Message, MessageId};

/// The preamble is looked for in this many bytes at the start of a file.
pub const MAX_BYTES: u64 = 8 * 1024;

const QUOTED_LINES: usize = 6;
const ORIGIN: &str = "> Original message by **@";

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
        .flat_map(|l| ["> ", l, "\n"])
        .collect();
    format!(
        "# Thread: {id}\n\n{ORIGIN}{author}** in [#{channel} root](root.md):\n{quote}\n## Messages\n"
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
            let len = line
                .iter()
                .position(|b| b"\r\n".contains(b))
                .unwrap_or(line.len());
            return Some(start..start + len);
        }
        start += line.len();
    }
    None
}

pub fn goal(head: &[u8]) -> Line {
    let quote = first_quote(head).map(|line| &head[line.start + 1..line.end]);
    Line::lossy(&String::from_utf8_lossy(quote.unwrap_or_default()))
}

/// The bytes to replace, and with what, to give root.md this goal.
pub fn set_goal(head: &[u8], goal: &Line) -> (Range<usize>, String) {
    if let Some(line) = first_quote(head) {
        return (line, format!("> {goal}"));
    }
    let bom = if head.starts_with("\u{feff}".as_bytes()) {
        3
    } else {
        0
    };
    let title = head[bom..]
        .starts_with(b"# ")
        .then(|| memchr::memchr(b'\n', head))
        .flatten();
    let at = title.map_or(bom, |end| end + 1);
    (at..at, format!("\n> {goal}\n\n"))
}

/// Who wrote the message that a thread file hangs from.
pub fn parent_author(head: &[u8]) -> Option<Author> {
    let line = String::from_utf8_lossy(&head[first_quote(head)?]);
    let (name, _) = line.strip_prefix(ORIGIN)?.split_once("**")?;
    Some(name.to_owned().into())
}
