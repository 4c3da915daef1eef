//! Validated names. Each is safe as a file name.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use jiff::civil::DateTime;
use serde::{Deserialize, Serialize};

use super::string_type::string_type;
use super::text::{self, excerpt};
use crate::{Error, Result};

const MAX_NAME: usize = 64;

fn invalid(what: &str, text: &str, rule: fmt::Arguments<'_>) -> Error {
    Error::usage(format!("\"{}\" is not {what}: {rule}", excerpt(text, 80)))
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct ChannelName(String);
string_type!(ChannelName);

impl FromStr for ChannelName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_prefix('#').unwrap_or(text);
        let is_valid = name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name
                .bytes()
                .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        if is_valid {
            return Ok(Self(name.to_owned()));
        }
        let rule = "use a lowercase letter, then lowercase letters, digits and hyphens";
        Err(invalid(
            "a channel name",
            text,
            format_args!("{rule}, {MAX_NAME} at most"),
        ))
    }
}

/// A member's name in one channel. Comparisons ignore case.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Handle(String);
string_type!(Handle);

impl Handle {
    pub fn human() -> Self {
        Self("human".into())
    }

    /// The author of notes.
    pub fn desk() -> Self {
        Self("desk".into())
    }

    /// The member that the tools of `ta mcp` post as.
    pub fn ta() -> Self {
        Self("ta".into())
    }

    pub fn is(&self, other: &str) -> bool {
        self.0.eq_ignore_ascii_case(other)
    }

    /// Formats handles as `@alpha @beta`.
    pub fn list(handles: &[Self]) -> String {
        handles
            .iter()
            .map(|handle| format!("@{handle}"))
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn is_human(&self) -> bool {
        self.is("human")
    }

    pub fn is_reserved(&self) -> bool {
        self.is_human() || self.is("desk") || self.is("channel")
    }

    /// Whether people write this word to mention every agent.
    pub fn is_everyone(&self) -> bool {
        ["channel", "all", "everyone", "here"]
            .iter()
            .any(|word| self.is(word))
    }

    /// Whether a new member may have this handle. An older member may be called `all`.
    pub fn is_available(&self) -> bool {
        !self.is_reserved() && !self.is_everyone()
    }

    #[must_use]
    pub fn lowercase(&self) -> Self {
        Self(self.0.to_ascii_lowercase())
    }

    /// Makes a handle of any text, so that `Lead Dev` becomes `lead-dev`. Returns `None` if the
    /// result is not valid.
    pub fn slug(text: &str) -> Option<Self> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let slug = words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-");
        slug.to_ascii_lowercase().parse().ok()
    }

    pub(crate) fn is_inner_char(c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '_' || c == '-'
    }

    fn folded(&self) -> impl Iterator<Item = u8> {
        self.0.bytes().map(|b| b.to_ascii_lowercase())
    }
}

impl FromStr for Handle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_prefix('@').unwrap_or(text);
        let is_valid = name.len() <= MAX_NAME
            && name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(Self::is_inner_char);
        if is_valid {
            return Ok(Self(name.to_owned()));
        }
        let rule = "use an ASCII letter, then letters, digits, _ and -";
        Err(invalid(
            "a handle",
            text,
            format_args!("{rule}, {MAX_NAME} at most"),
        ))
    }
}

impl PartialEq for Handle {
    fn eq(&self, other: &Self) -> bool {
        self.is(&other.0)
    }
}

impl Eq for Handle {}

impl Hash for Handle {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_ascii_lowercase().hash(state);
    }
}

impl Ord for Handle {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded().cmp(other.folded())
    }
}

impl PartialOrd for Handle {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct SessionName(String);
string_type!(SessionName);

impl SessionName {
    /// Ta itself: the agent behind `ta ask`.
    pub fn assistant() -> Self {
        Self("ta.self".into())
    }

    /// The name given to the commands of any headless agent. Agents that share a process share its
    /// environment, so the name cannot identify one of them.
    pub fn any_agent() -> Self {
        Self("ta.agent".into())
    }

    /// Stands for another host's session in our records. Nothing is ever queued under it.
    pub fn elsewhere(member: &Handle, host: &HostName) -> Self {
        let member = member.lowercase();
        // The handle is cut so that `HANDLE.HOST` is a valid name even with the longest host name.
        let max_len = MAX_NAME - HostName::MAX_LEN - ".".len();
        Self(format!("{:.max_len$}.{host}", member.as_str()))
    }

    pub fn is_assistant(&self) -> bool {
        *self == Self::assistant()
    }

    /// Whether two names would be one file on a disk that ignores case, as a Mac's does.
    pub fn eq_ignoring_case(&self, other: &Self) -> bool {
        text::fold_case(&self.0) == text::fold_case(&other.0)
    }

    /// Whether a user who types one name may mean the other, as with `lead-dev` and `Lead Dev`.
    pub fn resembles(&self, other: &Self) -> bool {
        if self == other {
            return true;
        }
        let Some(slug) = Handle::slug(&self.0) else {
            return false;
        };
        Handle::slug(&other.0) == Some(slug)
    }
}

impl FromStr for SessionName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.strip_prefix('@').unwrap_or(text);
        let is_valid = name.len() <= MAX_NAME
            && name.starts_with(char::is_alphanumeric)
            && !name.ends_with(' ')
            && name
                .chars()
                .all(|c| c.is_alphanumeric() || " _-.".contains(c));
        if is_valid {
            return Ok(Self(name.to_owned()));
        }
        let rule = "use a letter or digit, then letters, digits, spaces, _, - and .";
        Err(invalid(
            "a session name",
            text,
            format_args!("{rule}, {MAX_NAME} bytes at most"),
        ))
    }
}

/// One home in a fleet.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HostName(String);
string_type!(HostName);

impl HostName {
    pub const MAX_LEN: usize = 24;
}

impl FromStr for HostName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_valid =
            (1..=Self::MAX_LEN).contains(&text.len()) && text.chars().all(Handle::is_inner_char);
        let rule = format_args!("use up to {} ASCII letters, digits, _ and -", Self::MAX_LEN);
        if is_valid {
            Ok(Self(text.to_owned()))
        } else {
            Err(invalid("a host's name", text, rule))
        }
    }
}

/// A message's id, which is unique only within one conversation file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MessageId(String);
string_type!(MessageId);

impl MessageId {
    /// Leaves room for `thread-ID.md` and our suffixes in a 255-byte file name.
    pub const MAX_LEN: usize = 160;

    pub fn new(at: DateTime, entropy: u32) -> Self {
        Self(format!(
            "msg-{}-{entropy:08x}",
            at.strftime("%Y%m%d-%H%M%S")
        ))
    }

    pub fn digest(&self) -> u64 {
        text::digest(self.0.as_bytes())
    }

    /// The part that sorts by time, in ids of the usual form.
    pub fn stamp(&self) -> &str {
        self.0.get(.."msg-YYYYMMDD-HHMMSS".len()).unwrap_or(&self.0)
    }

    /// Whether the id has the usual form, which starts with a time.
    pub fn has_timestamp(&self) -> bool {
        self.time().is_some()
    }

    /// The author's local time, in ids of the usual form.
    pub fn time(&self) -> Option<DateTime> {
        DateTime::strptime("msg-%Y%m%d-%H%M%S", self.stamp()).ok()
    }

    pub(super) fn is_inner_byte(byte: u8) -> bool {
        byte.is_ascii_alphanumeric() || byte == b'-'
    }
}

impl FromStr for MessageId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let tail = text.strip_prefix("msg-").unwrap_or_default();
        if !tail.is_empty() && text.len() <= Self::MAX_LEN && tail.bytes().all(Self::is_inner_byte)
        {
            return Ok(Self(text.to_owned()));
        }
        Err(invalid(
            "a message id",
            text,
            format_args!("ids look like msg-20261231-204246-b81732cf"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_can_leave_its_folder() {
        for text in [
            "",
            ".",
            "..",
            "../a",
            "a/b",
            "a\0",
            "a\n",
            "-a",
            &"a".repeat(65),
        ] {
            assert!(text.parse::<ChannelName>().is_err(), "{text:?}");
            assert!(text.parse::<Handle>().is_err(), "{text:?}");
            assert!(text.parse::<SessionName>().is_err(), "{text:?}");
        }
        assert!("msg-../a".parse::<MessageId>().is_err());
    }

    #[test]
    fn sigils_and_case_do_not_matter() {
        assert_eq!("#ops".parse::<ChannelName>(), "ops".parse());
        assert_eq!("@Alpha".parse::<Handle>(), "alpha".parse());
    }

    #[test]
    fn slugs() {
        assert_eq!(
            Handle::slug("Lead  Dev v1.2").unwrap().as_str(),
            "lead-dev-v1-2"
        );
        assert_eq!(Handle::slug("日本語"), None);
    }
}
