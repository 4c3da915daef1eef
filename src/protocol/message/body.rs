//! Validates the text of a message.

use std::collections::BTreeSet;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{markers, mention};
use crate::error::Kind;
use crate::protocol::Handle;
use crate::protocol::string_type::string_type;
use crate::protocol::text::{self, normalise};
use crate::{Error, Result};

/// Other readers of the format may break lines at more characters than we do.
const LINE_BREAKS: [char; 4] = ['\n', '\r', '\u{2028}', '\u{2029}'];

/// The bytes that an abridged body leaves free for its link and its mentions.
const FOOTER_ROOM: usize = 1400;
const MAX_FOOTER_MENTIONS: usize = 12;

/// Text that reads back from a block exactly as it is, and cannot end or start one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Body(String);
string_type!(Body);

impl Body {
    pub const MAX_BYTES: usize = 16 * 1024;

    /// How much raw input to read before refusing it. Input with colour codes, or in UTF-16, is
    /// larger than the body that it gives.
    pub const MAX_INPUT_BYTES: usize = 16 * Self::MAX_BYTES;

    /// Makes a valid body of text that is too long, or that contains a marker. `link` leads to the
    /// whole text.
    pub fn abridge(whole: &str, link: Option<&str>) -> Result<Self> {
        let mut body = escape_markers(whole);
        let mut footer = format!("Whole text: {}", link.unwrap_or("see ta agent export"));

        let room = Self::MAX_BYTES - FOOTER_ROOM;
        if body.len() > room {
            body.truncate(body.floor_char_boundary(room));
            body += "…";
            // Members who are mentioned in the part that was cut must still be woken.
            let all = mentioned_handles(whole);
            let kept = mentioned_handles(&body);
            for handle in all.difference(&kept).take(MAX_FOOTER_MENTIONS) {
                footer += &format!(" @{handle}");
            }
        }

        // A code block that is left open would swallow the footer, and its mentions would wake
        // nobody.
        let fences = body.lines().filter(|line| line.starts_with("```")).count();
        if fences % 2 == 1 {
            body += "\n```";
        }
        format!("{body}\n\n{footer}").parse()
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

/// Escapes whatever would end a block, start one, or act on a terminal.
fn escape_markers(raw: &str) -> String {
    let plain = normalise(&text::strip_colour(raw));
    let inert = text::inert(&plain).replace(markers::END_MARKER, markers::ESCAPED_END_MARKER);

    let mut lines = Vec::new();
    for line in inert.split(LINE_BREAKS) {
        let trimmed = markers::trim(line);
        if markers::resembles_header(trimmed) {
            lines.push(format!("\\{trimmed}"));
        } else {
            lines.push(line.to_owned());
        }
    }
    lines.join("\n")
}

fn mentioned_handles(text: &str) -> BTreeSet<Handle> {
    let mentions = mention::find(text);
    mentions.into_iter().map(|mention| mention.handle).collect()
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
