//! Records what a turn took, before anyone hears that it has ended. So no later job starts on a
//! budget that this turn has spent.

use jiff::Timestamp;

use crate::Result;
use crate::fs::ids;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::{Decider, Decision, Ending, TurnResult};
use crate::protocol::channel::limits::Usd;
use crate::protocol::inbox::InboxKind;
use crate::protocol::{ChannelName, Line, SessionName};
use crate::store::host::server_lock;
use crate::store::ledger::Alert;
use crate::store::{Home, Ledger};

const BYTES_PER_TOKEN: usize = 4;

/// A turn that has reached its agent.
pub struct Bill<'a> {
    pub agent: &'a SessionName,
    pub channel: Option<&'a ChannelName>,
    pub result: &'a TurnResult,
    pub currency: Option<&'a Line>,
    pub prompt_bytes: usize,
    pub tool_calls: usize,
}

impl Bill<'_> {
    /// The tokens that count against a budget. An agent that counts nothing must not work for free.
    fn charge(&self) -> u64 {
        let TurnResult { usage, answer, .. } = self.result;
        let estimate = ((self.prompt_bytes + answer.len()) / BYTES_PER_TOKEN) as u64;
        match usage.total_tokens {
            0 => usage.context_used.unwrap_or(estimate),
            // Each tool call was followed by a model call, and only the last was counted.
            tokens if usage.partial => tokens.saturating_mul(self.tool_calls as u64 + 1),
            tokens => tokens,
        }
    }

    pub fn record(&self, home: &Home) -> Result<()> {
        let usage = &self.result.usage;
        let ledger = Ledger::create(home)?;
        let is_in_dollars = self
            .currency
            .is_some_and(|it| it.as_str().eq_ignore_ascii_case("usd"));
        let cost = usage
            .cost
            .filter(|_| is_in_dollars)
            .and_then(|cost| cost.try_into().ok());
        let tokens = Some(usage.total_tokens).filter(|tokens| *tokens > 0);
        let expense = Expense {
            id: None,
            at: Timestamp::now(),
            tokens,
            cost,
        };
        ledger.transaction(|| {
            ledger.spend(self.agent, self.channel, &expense, Some(self.charge()))?;
            if self.result.ending == Ending::Answered {
                ledger.note_pricing(self.agent, &expense)?;
            }
            if usage.partial && tokens.is_some() {
                // This stands for the calls that were left out, and marks every sum as too low.
                let rest = Expense {
                    tokens: None,
                    cost: cost.map(|_| Usd(0)),
                    ..expense
                };
                ledger.spend(self.agent, self.channel, &rest, Some(0))?;
            }
            self.alert_of_expiry(&ledger)
        })?;
        if ledger.has_long_log() && server_lock::is_taken(home) == Ok(false) {
            ledger.tidy();
        }
        Ok(())
    }

    /// A job reports its own expired requests, since it can be retried.
    fn alert_of_expiry(&self, ledger: &Ledger) -> Result<()> {
        let Ending::Denied {
            decision:
                decision @ Decision {
                    by: Decider::Expiry,
                    ..
                },
        } = &self.result.ending
        else {
            return Ok(());
        };
        if self.channel.is_some() {
            return Ok(());
        }
        ledger.alert(&Alert {
            id: ids::message_id()?,
            kind: InboxKind::Expired,
            channel: None,
            session: Some(self.agent.clone()),
            text: format!(
                "A request of {} was {}",
                self.agent,
                Language::current().decision(decision)
            ),
        })
    }
}
