//! How an agent's permission requests are answered.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How an agent's permission requests are answered, from the widest to the strictest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
pub enum Policy {
    /// Allow every request
    Allow,
    /// Accept edits inside its folder; ask about the rest
    #[default]
    Edits,
    /// Ask about everything
    Ask,
    /// Deny everything
    Deny,
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
