//! A session that is reached over ACP.

pub mod explanations;
pub(super) mod policy;
pub mod rule;
pub mod shell;
pub mod spending;
pub(super) mod tool_kind;
pub mod turn;
pub mod variables;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::agent::rule::Rule;
use super::string_type::{checked, string_type};
use super::{Handle, Line, text};
use crate::error::Kind;
use crate::{Error, Result};

pub use super::agent::policy::Policy;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Agent {
    /// The id names the agent's folder, and stays the same when the agent is renamed.
    pub id: AgentId,
    pub provider: ProviderName,
    /// For `model`, `thinking` and `permissions`, `None` means the provider's default.
    pub model: Option<Line>,
    pub thinking: Option<Thinking>,
    pub permissions: Option<Policy>,
    pub role: Role,
    pub face: Face,
    /// What people call it, in any script. It may be empty. In JSON, `title` is its conversation's.
    #[serde(
        default,
        rename = "displayName",
        skip_serializing_if = "Line::is_empty"
    )]
    pub title: Line,
    /// The current conversation's number, from 1. Earlier conversations keep their transcripts.
    pub conversation: u32,
    /// Whether its folder's own hooks and MCP servers may run. A file without this field means yes.
    #[serde(default = "was_trusted")]
    pub trusted: bool,
    /// The requests that are allowed without asking.
    #[serde(default)]
    pub allow: Vec<Rule>,
    /// A file of variables, which is read for each turn.
    #[serde(default, rename = "envFile")]
    pub env_file: Option<PathBuf>,
}

fn was_trusted() -> bool {
    true
}

/// Whether it is safe as a file name.
fn is_word(text: &str) -> bool {
    let is_safe = |c: char| Handle::is_inner_char(c) || c == '.';
    text.len() <= 80 && text.starts_with(char::is_alphanumeric) && text.chars().all(is_safe)
}

const WORD_RULE: &str = "use ASCII letters, digits, _, - and .";

checked!(AgentId, format_args!("an agent's id: {WORD_RULE}"), is_word);
checked!(
    ProviderName,
    format_args!("a provider's name: {WORD_RULE}"),
    is_word
);
checked!(
    PermitId,
    format_args!("a permission request's id: {WORD_RULE}"),
    is_word
);

/// What an agent is for. Any number of lines, or none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Role(String);
string_type!(Role);

impl Role {
    pub const MAX_BYTES: usize = 64 * 1024;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.len() > Self::MAX_BYTES {
            return Err(Error::new(
                Kind::TooLarge,
                "the role is over the limit of 64 KiB",
            ));
        }
        Ok(Self(
            text::inert(&text::normalise(&text::strip_colour(text))).into_owned(),
        ))
    }
}

/// How much a model thinks, in rising order. Each provider gets the nearest level that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Thinking {
    #[serde(alias = "none", alias = "disabled")]
    Off,
    Minimal,
    Low,
    #[serde(alias = "on", alias = "enabled")]
    Medium,
    High,
    Xhigh,
    Max,
}

impl fmt::Display for Thinking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A glyph and a colour, by which an agent is known at a glance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Face(u8);

/// Each glyph is one column wide, and each 256-colour code shows on light and dark backgrounds.
const FACES: [(char, u8); 16] = [
    ('●', 33),
    ('▲', 166),
    ('■', 35),
    ('◆', 170),
    ('★', 178),
    ('♥', 161),
    ('♣', 28),
    ('♠', 63),
    ('✿', 205),
    ('▼', 37),
    ('◉', 130),
    ('✚', 160),
    ('◐', 99),
    ('❖', 70),
    ('✦', 31),
    ('♜', 137),
];

impl Face {
    /// Returns the first of the faces that the fewest agents use.
    pub fn least_used(worn: &[Self]) -> Self {
        let wearers = |face: &Self| worn.iter().filter(|other| *other == face).count();
        (1..=16).map(Self).min_by_key(wearers).unwrap_or(Self(1))
    }

    pub fn glyph(self) -> char {
        FACES[usize::from(self.0 - 1)].0
    }

    pub fn colour(self) -> u8 {
        FACES[usize::from(self.0 - 1)].1
    }
}

impl TryFrom<u8> for Face {
    type Error = Error;

    fn try_from(number: u8) -> Result<Self> {
        (1..=16)
            .contains(&number)
            .then_some(Self(number))
            .ok_or_else(|| Error::usage("a face is a number from 1 to 16"))
    }
}
