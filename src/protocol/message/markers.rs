//! The lines that start and end a message block. A body may hold neither.

use crate::protocol::MessageId;

pub const END_MARKER: &str = "<!-- END_TURN -->";

/// Markdown shows this as the end marker, but it ends no block.
pub(super) const ESCAPED_END_MARKER: &str = "&lt;!-- END_TURN -->";

/// Whether a lenient reader could take this trimmed line for a header.
pub(super) fn resembles_header(line: &str) -> bool {
    let id = line
        .strip_prefix("###")
        .and_then(|rest| trim(rest).strip_prefix("msg-"));
    id.is_some_and(|id| !id.is_empty() && id.bytes().all(MessageId::is_inner_byte))
}

/// Trims as JavaScript does, which also takes U+FEFF for a space.
pub(super) fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}
