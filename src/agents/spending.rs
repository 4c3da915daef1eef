//! Records what a turn has spent. This happens before anyone hears that the turn has ended, so no
//! later job starts on a budget that is already used up.

use jiff::Timestamp;

use crate::Result;
use crate::fs::ids;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::spending::Expense;
use crate::protocol::agent::turn::{Decider, Ending, TurnResult};
use crate::protocol::channel::limits::Usd;
use crate::protocol::inbox::InboxKind;
use crate::protocol::{ChannelName, Line, SessionName};
use crate::store::host::server_lock;
use crate::store::ledger::Alert;
use crate::store::{Home, Ledger};

const BYTES_PER_TOKEN: usize = 4;

/// A turn that has reached its agent.
pub struct TurnSpending<'a> {
    pub agent: &'a SessionName,
    pub channel: Option<&'a ChannelName>,
    pub result: &'a TurnResult,
    pub currency: Option<&'a Line>,
    pub prompt_bytes: usize,
    pub tool_calls: usize,
}

impl TurnSpending<'_> {
    /// The tokens that count against a budget. An agent that counts nothing must not work for free.
    fn charged_tokens(&self) -> u64 {
        let TurnResult { usage, answer, .. } = self.result;
        let estimate = ((self.prompt_bytes + answer.len()) / BYTES_PER_TOKEN) as u64;
        match usage.total_tokens {
            0 => usage.context_used.unwrap_or(estimate),
            // Each tool call was followed by a model call, and only the last was counted.
            tokens if usage.partial => tokens.saturating_mul(self.tool_calls as u64 + 1),
            tokens => tokens,
        }
    }

    /// The turn's cost, if the agent reports one in dollars.
    fn cost(&self) -> Option<Usd> {
        if !self.currency?.as_str().eq_ignore_ascii_case("usd") {
            return None;
        }
        self.result.usage.cost?.try_into().ok()
    }

    pub fn record(&self, home: &Home) -> Result<()> {
        let ledger = Ledger::create(home)?;
        let tokens = self.result.usage.total_tokens;
        let expense = Expense {
            id: None,
            at: Timestamp::now(),
            tokens: (tokens > 0).then_some(tokens),
            cost: self.cost(),
        };
        ledger.transaction(|| {
            self.add_expense(&ledger, expense)?;
            self.alert_if_request_expired(&ledger)
        })?;

        // A running server tidies the ledger itself.
        if ledger.has_long_log() && server_lock::is_taken(home) == Ok(false) {
            ledger.tidy();
        }
        Ok(())
    }

    fn add_expense(&self, ledger: &Ledger, expense: Expense) -> Result<()> {
        ledger.spend(
            self.agent,
            self.channel,
            &expense,
            Some(self.charged_tokens()),
        )?;
        if self.result.ending == Ending::Answered {
            ledger.note_pricing(self.agent, &expense)?;
        }
        if self.result.usage.partial && expense.tokens.is_some() {
            // The agent counted only its last model call. An expense of unknown size stands for the
            // other calls, so that every sum which includes this turn is marked as too low.
            let uncounted = Expense {
                tokens: None,
                cost: expense.cost.map(|_| Usd(0)),
                ..expense
            };
            ledger.spend(self.agent, self.channel, &uncounted, Some(0))?;
        }
        Ok(())
    }

    /// Tells the operator if a permission request has expired.
    fn alert_if_request_expired(&self, ledger: &Ledger) -> Result<()> {
        let Ending::Denied { decision } = &self.result.ending else {
            return Ok(());
        };
        // A channel's job reports its own expired requests, since it can be retried.
        if decision.by != Decider::Expiry || self.channel.is_some() {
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
