//! What may stand as a message body.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::names::string_type;
use super::{block, text};
use crate::error::Kind;
use crate::{Error, Result};

/// Text that reads back from a block exactly as it is, and cannot end or start one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Body(String);
string_type!(Body);

impl Body {
    pub const MAX_BYTES: usize = 16 * 1024;

    /// How much raw input to read before refusing: colour codes and UTF-16 shrink.
    pub const MAX_INPUT_BYTES: usize = 16 * Self::MAX_BYTES;

    pub fn too_large() -> Error {
        let message = format!("the body is over the limit of 16 KiB ({} bytes)", Self::MAX_BYTES);
        Error::new(Kind::TooLarge, message)
            .hint("send it as a file: desk channels post CHANNEL --attach FILE \"a short summary\"")
    }
}

impl FromStr for Body {
    type Err = Error;

    fn from_str(raw: &str) -> Result<Self> {
        let body = normalise(&text::strip_colour(raw));
        if body.is_empty() {
            return Err(Error::refused("the body is empty")
                .hint("give it as words, with --file PATH, or on stdin"));
        }
        if body.len() > Self::MAX_BYTES {
            return Err(Self::too_large());
        }
        if body.contains('\0') {
            return Err(Error::refused(
                "the body has NUL bytes: it is binary, or UTF-16 with no BOM",
            )
            .hint("save it as UTF-8, or send it with --attach FILE"));
        }
        if body.contains(block::END_MARKER) {
            let marker = block::END_MARKER;
            return Err(Error::refused(format!("the body contains the end marker {marker}")).hint(
                "to quote it, write &lt;!-- END_TURN --> or send the text with --attach FILE",
            ));
        }
        // Other readers of the format may trim lines, or break them at more characters than we do.
        let mut lines = body.split(['\n', '\r', '\u{2028}', '\u{2029}']).map(str::trim);
        if let Some(line) = lines.find(|line| block::resembles_header(line)) {
            let line = text::excerpt(line, 60);
            return Err(Error::refused(format!("the line \"{line}\" would start a new message"))
                .hint(format!("to quote it, write \"> {line}\" or put it in backticks")));
        }
        Ok(Self(body))
    }
}

/// Turns CRLF into LF and drops blank lines at both ends.
pub(super) fn normalise(text: &str) -> String {
    let (Some(first), Some(last)) =
        (text.find(|c: char| !c.is_whitespace()), text.rfind(|c: char| !c.is_whitespace()))
    else {
        return String::new();
    };
    let start = text[..first].rfind('\n').map_or(0, |at| at + 1);
    let end = text[last..].find('\n').map_or(text.len(), |at| last + at);
    let kept = &text[start..end];
    if !kept.contains('\r') {
        return kept.to_owned();
    }
    kept.split('\n').map(|line| line.trim_end_matches('\r')).collect::<Vec<_>>().join("\n")
}
