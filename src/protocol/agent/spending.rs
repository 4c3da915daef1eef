//! What models have cost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::protocol::channel::limits::Usd;

/// What one turn or one call to a model took. `None` means that the program did not say.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expense {
    /// The program's own id for the call. A call that is reported again replaces the first report.
    pub id: Option<String>,
    pub at: Timestamp,
    pub tokens: Option<u64>,
    pub cost: Option<Usd>,
}

/// A sum of expenses. `None` means unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spent {
    pub tokens: Option<u64>,
    pub cost: Option<Usd>,
    /// Some tokens are unknown, so the count is too low.
    pub tokens_partial: bool,
    pub cost_partial: bool,
}

impl Spent {
    /// What an agent has spent that is known to have had no turn.
    pub const NOTHING: Self = Self {
        tokens: Some(0),
        cost: Some(Usd(0)),
        tokens_partial: false,
        cost_partial: false,
    };
}

impl std::iter::Sum for Spent {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let add =
            |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.saturating_add(b)).or(a).or(b);
        // What has no figure at all has had no turn that is known of.
        all.filter(|it| it.tokens.is_some() || it.cost.is_some())
            .fold(Self::default(), |sum, it| Self {
                tokens: add(sum.tokens, it.tokens),
                cost: add(sum.cost.map(|usd| usd.0), it.cost.map(|usd| usd.0)).map(Usd),
                tokens_partial: sum.tokens_partial || it.tokens_partial || it.tokens.is_none(),
                cost_partial: sum.cost_partial || it.cost_partial || it.cost.is_none(),
            })
    }
}
