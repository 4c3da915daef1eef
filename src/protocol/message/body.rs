//! What may stand as a message body.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{markers, mention};
use crate::error::Kind;
use crate::protocol::string_type::string_type;
use crate::protocol::text::{self, normalise};
use crate::{Error, Result};

/// Other readers of the format may break lines at more characters than we do.
const LINE_BREAKS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

const FOOTER_ROOM: usize = 1400;

/// Text that reads back from a block exactly as it is, and cannot end or start one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Body(String);
string_type!(Body);

impl Body {
    pub const MAX_BYTES: usize = 16 * 1024;

    /// How much raw input to read before refusing: colour codes and UTF-16 shrink.
    pub const MAX_INPUT_BYTES: usize = 16 * Self::MAX_BYTES;

    /// Makes a body of text that was refused as one. `link` leads to the whole of it.
    pub fn abridge(whole: &str, link: Option<&str>) -> Result<Self> {
        let harmless = text::inert(&normalise(&text::strip_colour(whole)))
            .replace(markers::END_MARKER, "&lt;!-- END_TURN -->");
        let escape = |line: &str| {
            if markers::resembles_header(markers::trim(line)) {
                format!("\\{}", markers::trim(line))
            } else {
                line.into()
            }
        };
        let mut body = harmless
            .split(LINE_BREAKS)
            .map(escape)
            .collect::<Vec<_>>()
            .join("\n");
        let mut footer = format!("Whole text: {}", link.unwrap_or("see ta agent export"));
        if body.len() > Self::MAX_BYTES - FOOTER_ROOM {
            body.truncate(body.floor_char_boundary(Self::MAX_BYTES - FOOTER_ROOM));
            body += "…";
            // Members who are mentioned in the part that was cut must still be woken.
            let handles = |text: &str| {
                mention::find(text)
                    .into_iter()
                    .map(|m| m.handle)
                    .collect::<BTreeSet<_>>()
            };
            footer = handles(whole)
                .difference(&handles(&body))
                .take(12)
                .fold(footer, |text, handle| format!("{text} @{handle}"));
        }
        let has_open_fence = body.lines().filter(|line| line.starts_with("```")).count() % 2 == 1;
        format!(
            "{body}{}\n\n{footer}",
            if has_open_fence { "\n```" } else { "" }
        )
        .parse()
    }

    pub fn too_large() -> Error {
        let message = format!(
            "the body is over the limit of 16 KiB ({} bytes)",
            Self::MAX_BYTES
        );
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
        if body.contains(markers::END_MARKER) {
            let marker = markers::END_MARKER;
            return Err(
                Error::refused(format!("the body contains the end marker {marker}")).hint(
                    "to quote it, write &lt;!-- END_TURN --> or send the text with --attach FILE",
                ),
            );
        }
        let mut lines = body.split(LINE_BREAKS).map(markers::trim);
        if let Some(line) = lines.find(|line| markers::resembles_header(line)) {
            let line = text::excerpt(line, 60);
            return Err(
                Error::refused(format!("the line \"{line}\" would start a new message")).hint(
                    format!("to quote it, write \"> {line}\" or put it in backticks"),
                ),
            );
        }
        Ok(Self(body))
    }
}
