//! A headless agent, which desk talks to over ACP: its settings, its permissions and its turns.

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
    /// The display name, which may have any characters, or be empty. In JSON the key `title` is
    /// taken by the conversation's title.
    #[serde(
        default,
        rename = "displayName",
        skip_serializing_if = "Line::is_empty"
    )]
    pub title: Line,
    /// The current conversation's number, from 1. Earlier conversations keep their transcripts.
    pub conversation: u32,
    /// Whether the hooks and MCP servers of the agent's folder may run. A missing field means yes.
    #[serde(default = "trusted_by_default")]
    pub trusted: bool,
    /// The requests that are allowed without asking.
    #[serde(default)]
    pub allow: Vec<Rule>,
    /// A file of variables, which is read for each turn.
    #[serde(default, rename = "envFile")]
    pub env_file: Option<PathBuf>,
}

fn trusted_by_default() -> bool {
    true
}

fn is_safe_file_name(text: &str) -> bool {
    let is_safe = |c: char| Handle::is_inner_char(c) || c == '.';
    text.len() <= 80 && text.starts_with(char::is_alphanumeric) && text.chars().all(is_safe)
}

const WORD_RULE: &str = "use ASCII letters, digits, _, - and .";

checked!(
    AgentId,
    format_args!("an agent's id: {WORD_RULE}"),
    is_safe_file_name
);
checked!(
    ProviderName,
    format_args!("a provider's name: {WORD_RULE}"),
    is_safe_file_name
);
checked!(
    PermitId,
    format_args!("a permission request's id: {WORD_RULE}"),
    is_safe_file_name
);

/// The text that says what an agent is for. It may have many lines, or be empty.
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
        let plain = text::normalise(&text::strip_colour(text));
        Ok(Self(text::inert(&plain).into_owned()))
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

/// An agent's glyph and colour, as a number from 1 to 16.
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
    pub fn least_used(in_use: &[Self]) -> Self {
        let users = |face: &Self| in_use.iter().filter(|other| *other == face).count();
        (1..=16).map(Self).min_by_key(users).unwrap_or(Self(1))
    }

    pub fn glyph(self) -> char {
        let (glyph, _) = FACES[usize::from(self.0 - 1)];
        glyph
    }

    pub fn colour(self) -> u8 {
        let (_, colour) = FACES[usize::from(self.0 - 1)];
        colour
    }
}

impl TryFrom<u8> for Face {
    type Error = Error;

    fn try_from(number: u8) -> Result<Self> {
        if !(1..=16).contains(&number) {
            return Err(Error::usage("a face is a number from 1 to 16"));
        }
        Ok(Self(number))
    }
}
