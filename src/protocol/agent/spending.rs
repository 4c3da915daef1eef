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
    /// Some expenses gave no count of tokens, so `tokens` is too low.
    pub tokens_partial: bool,
    /// Some expenses gave no cost, so `cost` is too low.
    pub cost_partial: bool,
}

impl Spent {
    /// The sum for an agent that is known to have had no turn.
    pub const NOTHING: Self = Self {
        tokens: Some(0),
        cost: Some(Usd(0)),
        tokens_partial: false,
        cost_partial: false,
    };
}

impl std::iter::Sum for Spent {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        for part in all {
            // A part with no figure at all has had no known turn, so it hides no spending.
            if part.tokens.is_none() && part.cost.is_none() {
                continue;
            }

            if let Some(tokens) = part.tokens {
                sum.tokens = Some(sum.tokens.unwrap_or_default().saturating_add(tokens));
            }
            if let Some(Usd(cost)) = part.cost {
                let Usd(so_far) = sum.cost.unwrap_or_default();
                sum.cost = Some(Usd(so_far.saturating_add(cost)));
            }
            sum.tokens_partial |= part.tokens_partial || part.tokens.is_none();
            sum.cost_partial |= part.cost_partial || part.cost.is_none();
        }
        sum
    }
}
