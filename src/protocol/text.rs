//! Keeps users' text from acting on a terminal or on the files that hold it.
//!
//! A character is *active* if a terminal would obey it rather than show it, as with `ESC`. Text is
//! *inert* once each active character has been replaced by a visible one.

use std::borrow::Cow;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::string_type::string_type;
use crate::error::Kind;
use crate::{Error, Result};

/// Whether a terminal would act on a character: it is a control character, or it overrides the
/// direction of text.
pub fn is_active(c: char) -> bool {
    (c.is_control() && c != '\n' && c != '\t')
        || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether any character is active. Most text is printable ASCII, which needs no decoding.
pub fn has_active(text: &str) -> bool {
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) || byte == b'\n';
    match text.bytes().position(|byte| !is_plain(byte)) {
        Some(start) => text[start..].contains(is_active),
        None => false,
    }
}

/// Shows active characters as pictures (`␛`) instead of obeying them.
pub fn inert(text: &str) -> Cow<'_, str> {
    if !has_active(text) {
        return Cow::Borrowed(text);
    }
    text.chars().map(inert_char).collect()
}

fn inert_char(c: char) -> char {
    if !is_active(c) {
        return c;
    }
    // Unicode has a picture for each ASCII control character, from U+2400 on.
    match u32::from(c) {
        code @ 0..0x20 => char::from_u32(0x2400 + code).unwrap_or(char::REPLACEMENT_CHARACTER),
        _ => char::REPLACEMENT_CHARACTER,
    }
}

/// Like [`inert`], with line breaks and tabs turned into single spaces.
pub fn inert_line(text: &str) -> String {
    let parts: Vec<&str> = text
        .split(['\n', '\r', '\t', '\u{2028}', '\u{2029}'])
        .map(str::trim)
        .filter(|part| !part.is_empty())
        .collect();
    inert(&parts.join(" ")).into_owned()
}

/// One inert line of at most `chars` characters.
pub fn excerpt(text: &str, chars: usize) -> String {
    let line = inert_line(text);
    match line.char_indices().nth(chars) {
        Some((cut, _)) => format!("{}…", &line[..cut]),
        None => line,
    }
}

/// Like [`excerpt`], but cuts between two words if it can.
pub fn whole_words(text: &str, chars: usize) -> String {
    let line = inert_line(text);
    let Some((cut, next)) = line.char_indices().nth(chars) else {
        return line;
    };
    let with_next = &line[..cut + next.len_utf8()];
    let end = with_next.rfind(' ').unwrap_or(cut);
    format!("{}…", line[..end].trim_end())
}

/// Removes what programs print for colour: `ESC[…m`, `ESC[K` and `ESC(B`.
///
/// A general escape stripper would drop all text after an unterminated sequence.
pub fn strip_colour(text: &str) -> String {
    let mut pieces = text.split('\x1b');
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        if let Some(rest) = after_colour_code(piece) {
            plain.push_str(rest);
        } else {
            plain.push('\x1b');
            plain.push_str(piece);
        }
    }
    plain
}

/// If the text after an `ESC` starts with the rest of a colour code, returns what follows that.
fn after_colour_code(text: &str) -> Option<&str> {
    if let Some(rest) = text.strip_prefix("(B") {
        return Some(rest);
    }
    text.strip_prefix('[')?
        .trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':')
        .strip_prefix(['m', 'K'])
}

/// Keeps only the last state of each line that a progress bar has redrawn.
pub fn last_frames(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.split('\n') {
        let last_frame = line.rsplit('\r').find(|frame| !frame.trim().is_empty());
        lines.push(last_frame.unwrap_or_default());
    }
    lines.join("\n")
}

/// Decodes a text file as editors save it: UTF-8, or whatever its BOM says.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(bytes);
    if has_errors {
        return Err(Error::refused("the text is not valid UTF-8"));
    }
    Ok(text)
}

/// Gives the same result for all names that are one file on a disk that ignores case. `ß` and `ss`
/// are such a pair.
pub fn fold_case(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// Hashes bytes with FNV-1a. The hashes are stored on disk, so the algorithm can never change.
pub fn digest(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

/// Quotes text as one word of a shell command that is shown to people and agents.
pub fn shell_word(text: &str) -> String {
    let text = inert(text).replace('\n', "\u{240a}");
    shlex::try_quote(&text)
        .map(Cow::into_owned)
        .unwrap_or_default()
}

/// A goal, role or reason: one inert line of bounded length.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Line(String);
string_type!(Line);

impl Line {
    pub const MAX_BYTES: usize = 2000;

    /// Makes a line of any text, truncating it. Use it for stored text, where an error helps
    /// nobody.
    pub fn lossy(text: &str) -> Self {
        let mut line = inert_line(text);
        line.truncate(line.floor_char_boundary(Self::MAX_BYTES));
        Self(line)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Line {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let line = inert_line(&strip_colour(text));
        if line.len() > Self::MAX_BYTES {
            let message = format!("the text is longer than {} bytes", Self::MAX_BYTES);
            return Err(Error::new(Kind::TooLarge, message));
        }
        Ok(Self(line))
    }
}

pub fn replies(count: u64) -> String {
    format!("{count} {}", if count == 1 { "reply" } else { "replies" })
}

/// Turns CRLF into LF and drops blank lines at both ends.
pub(super) fn normalise(text: &str) -> String {
    let is_visible = |c: char| !c.is_whitespace();
    let Some(first) = text.find(is_visible) else {
        return String::new();
    };
    let last = text.rfind(is_visible).unwrap_or(first);

    let start = text[..first].rfind('\n').map_or(0, |at| at + 1);
    let end = text[last..].find('\n').map_or(text.len(), |at| last + at);
    let kept = &text[start..end];
    if !kept.contains('\r') {
        return kept.to_owned();
    }
    kept.split('\n')
        .map(|line| line.trim_end_matches('\r'))
        .collect::<Vec<_>>()
        .join("\n")
}

/// Leaves out the output that a command's report quotes. Such a report has a summary, then a line that
/// introduces the output, and then the output as an indented block.
pub fn without_output(report: &str) -> &str {
    if let Some((before_block, _)) = report.split_once("\n\n    ")
        && let Some((summary, _introduction)) = before_block.rsplit_once('\n')
    {
        return summary;
    }
    report
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_colour_is_stripped() {
        assert_eq!(strip_colour("\x1b[01;31m\x1b[Kred\x1b(B\x1b[m"), "red");
        assert_eq!(
            strip_colour("a\x1b]0;title and more"),
            "a\x1b]0;title and more"
        );
    }

    #[test]
    fn active_characters_become_visible() {
        assert_eq!(
            inert("a\x1b[201~\r\u{9b}\u{202e}\n\t👩‍💻"),
            "a␛[201~␍��\n\t👩‍💻"
        );
    }
}
