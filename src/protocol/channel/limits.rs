//! The limits on how often agents may wake each other, and on what they may spend.
//!
//! Most limits apply to a *round*: all that one post by a person or a script sets off. A *hand-off*
//! is the waking of one member by one message, and a *relay* is a hand-off from one agent to
//! another. A hand-off that would exceed a limit is held until the operator continues the round,
//! which starts the counts again. `routing::limits` applies these rules.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::protocol::ChannelName;
use crate::protocol::text::excerpt;
use crate::{Error, Result};

/// A channel's limits. In each field, 0 means that there is no limit.
///
/// The first three apply only under `lead` routing. They never hold a hand-off that only lets a
/// supervisor watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Limits {
    /// How many relays one chain may have, counted from the round's first message. If the operator
    /// wakes A, A wakes B and B wakes C, the chain has two hops.
    pub max_hops: u32,
    /// How many answers one round may ask for in this channel, from all members together. Each
    /// hand-off counts as one, including those of the round's first message.
    pub max_answers: u32,
    /// How many answers one round may ask of any one member of this channel.
    pub max_per_agent: u32,
    /// How many hand-offs one round may make, in all channels together. This applies under any
    /// routing, but never holds the round's first message. It is also how many turns in a row may
    /// finish none of a request's tasks.
    pub loop_limit: u32,
    #[serde(flatten)]
    pub budget: Budget,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_hops: 3,
            max_answers: 8,
            max_per_agent: 2,
            loop_limit: 30,
            budget: Budget::default(),
        }
    }
}

/// What headless agents may spend in a day. In each field, 0 means that there is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Budget {
    #[serde(rename = "budgetTokens")]
    pub tokens: u64,
    #[serde(rename = "budgetUsd")]
    pub usd: Usd,
}

/// Why a hand-off is held for a person. A number is the limit that was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Hops(u32),
    Answers(u32),
    PerAgent(u32),
    Loop(u32),
    /// This many turns in a row have finished none of a request's tasks.
    NoProgress(u32),
    /// The message seems to be part of a history that was copied in.
    History,
    /// The message is missing from its file. The hold ends by itself if it comes back.
    Missing,
}

impl Limit {
    /// The flag of `desk channels set` that sets this limit.
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::Hops(_) => Some("--max-hops"),
            Self::Answers(_) => Some("--max-answers"),
            Self::PerAgent(_) => Some("--max-per-agent"),
            Self::Loop(_) | Self::NoProgress(_) => Some("--loop-limit"),
            Self::History | Self::Missing => None,
        }
    }

    /// The command with which a person ends the hold.
    pub fn remedy(self, channel: &ChannelName) -> String {
        let flag = if self == Self::Missing { " --drop" } else { "" };
        format!("desk channels continue {channel}{flag}")
    }

    /// Says why the hand-off is held, as in "the round reached its relay limit of 3 hops".
    pub fn event(self) -> String {
        let limit = match self {
            Self::Hops(count) => format!("relay limit of {count} hops"),
            Self::Answers(count) => format!("relay limit of {count} answers"),
            Self::PerAgent(count) => format!("relay limit of {count} answers from one agent"),
            Self::Loop(count) => format!("loop limit of {count} wake-ups"),
            Self::NoProgress(count) => {
                return format!("the last {count} turns of a request have finished no task");
            }
            Self::Missing => {
                return "its message is missing from the file, and is waited for".into();
            }
            Self::History => {
                return "old messages seem to have been copied into the channel".into();
            }
        };
        format!("the round reached its {limit}")
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.event())?;
        if let Some(flag) = self.flag() {
            write!(f, " ({flag})")?;
        }
        Ok(())
    }
}

/// An amount of US dollars. It is kept in millionths, so that sums are exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Usd(pub u64);

impl Usd {
    const MAX_DOLLARS: f64 = 1e9;
    const UNITS_PER_DOLLAR: f64 = 1e6;
}

impl TryFrom<f64> for Usd {
    type Error = Error;

    fn try_from(dollars: f64) -> Result<Self> {
        if !(0.0..=Self::MAX_DOLLARS).contains(&dollars) {
            return Err(Error::usage("an amount is from 0 to 1,000,000,000 dollars"));
        }
        let units = (dollars * Self::UNITS_PER_DOLLAR).round() as u64;
        // A tiny budget must not round to 0, which would turn it off.
        if units == 0 && dollars > 0.0 {
            return Ok(Self(1));
        }
        Ok(Self(units))
    }
}

impl From<Usd> for f64 {
    fn from(Usd(units): Usd) -> Self {
        units as Self / Usd::UNITS_PER_DOLLAR
    }
}

impl FromStr for Usd {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = text.strip_prefix('$').unwrap_or(text);
        let Ok(dollars) = number.parse::<f64>() else {
            let text = excerpt(text, 40);
            return Err(Error::usage(format!(
                "\"{text}\" is not an amount such as 5 or 0.25"
            )));
        };
        dollars.try_into()
    }
}

impl fmt::Display for Usd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // An amount below a cent gets more digits, so that it does not show as $0.00.
        match self.0 {
            1..100 => f.write_str("<$0.0001"),
            100..10_000 => write!(f, "${:.4}", f64::from(*self)),
            _ => write!(f, "${:.2}", f64::from(*self)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_and_no_small_one_shows_as_nothing() {
        for (text, shown) in [
            ("$5", "$5.00"),
            ("0.25", "$0.25"),
            ("0.004", "$0.0040"),
            ("1e-9", "<$0.0001"),
        ] {
            assert_eq!(text.parse::<Usd>().unwrap().to_string(), shown);
        }
        for text in ["", "-1", "nan", "inf", "5 dollars"] {
            assert!(text.parse::<Usd>().is_err(), "{text}");
        }
    }
}
