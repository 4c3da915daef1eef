//! What agents have spent, and whether a budget holds a job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::params;
use rusqlite::types::FromSql;

use super::columns::Micros;
use super::database::Ledger;
use crate::Result;
use crate::platform::clock;
use crate::protocol::agent::spending::{Expense, Spent};
use crate::protocol::channel::limits::{Budget, Usd};
use crate::protocol::session::queue::BudgetHold;
use crate::protocol::{Channel, ChannelName, SessionName};
use crate::routing::limits::{Account, Charges};

/// No count is stored above this, so that a wild one cannot make a sum overflow.
const MAX_COUNT: u64 = 1 << 44;

/// The day for which budgets count.
#[derive(Clone, Copy, Debug)]
pub struct Day {
    pub date: Date,
    pub start: Timestamp,
}

impl Day {
    pub fn today() -> Self {
        Self::of(clock::local_time().date())
    }

    pub(super) fn of(date: Date) -> Self {
        Self {
            date,
            start: clock::start_of(date),
        }
    }
}

pub(super) const SUMS: &str =
    "sum(tokens), sum(cost), count(tokens) < count(*), count(cost) < count(*)";

/// The columns of [`SUMS`].
pub(super) struct Sums(pub Option<u64>, pub Option<u64>, pub bool, pub bool);

impl From<Sums> for Spent {
    fn from(Sums(tokens, cost, lacks_tokens, lacks_cost): Sums) -> Self {
        Self {
            tokens,
            cost: cost.map(Usd),
            tokens_partial: lacks_tokens && tokens.is_some(),
            cost_partial: lacks_cost && cost.is_some(),
        }
    }
}

impl Ledger {
    /// `charge` is the tokens that count against a budget, which only headless agents have.
    pub fn spend(
        &self,
        session: &SessionName,
        channel: Option<&ChannelName>,
        expense: &Expense,
        charge: Option<u64>,
    ) -> Result<()> {
        let Expense {
            id,
            at,
            tokens,
            cost,
        } = expense;
        let [tokens, cost, charge] = [*tokens, cost.map(|cost| cost.0), charge]
            .map(|it| it.map(|count| count.min(MAX_COUNT)));
        self.run(
            "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET tokens = excluded.tokens, cost = excluded.cost",
            params![Micros(*at), session, channel, id, tokens, cost, charge],
        )
        .map(drop)
    }

    /// Notes whether an agent's complete turn had a cost in dollars. One that was cut short tells nothing.
    pub fn note_pricing(&self, agent: &SessionName, expense: &Expense) -> Result<()> {
        match expense.cost {
            Some(_) => self.run("DELETE FROM unpriced WHERE session = ?", [agent]),
            None => self.run(
                "REPLACE INTO unpriced VALUES (?, ?)",
                params![agent, Micros(expense.at)],
            ),
        }
        .map(drop)
    }

    /// How far each of a terminal's own records has been read.
    pub fn meters(&self, session: &SessionName) -> Result<BTreeMap<PathBuf, u64>> {
        let rows = self.rows(
            "SELECT path, offset FROM meters WHERE session = ?",
            [session],
        )?;
        Ok(rows
            .into_iter()
            .map(|(path, offset): (String, u64)| (path.into(), offset))
            .collect())
    }

    /// Records a terminal's model calls. Those made since it was woken count for that channel, until
    /// a person types a prompt.
    pub fn meter(
        &self,
        session: &SessionName,
        calls: &[Expense],
        read: &BTreeMap<PathBuf, u64>,
        typed_at: Option<Timestamp>,
    ) -> Result<()> {
        self.transaction(|| {
            let errand = self.errand(session)?;
            for call in calls {
                let is_on_errand = |(_, since): &&(ChannelName, Timestamp)| {
                    call.at >= *since && typed_at.is_none_or(|at| at < *since || call.at < at)
                };
                let channel = errand
                    .as_ref()
                    .filter(is_on_errand)
                    .map(|(channel, _)| channel);
                self.spend(session, channel, call, None)?;
            }
            self.run("DELETE FROM meters WHERE session = ?", [session])?;
            for (path, offset) in read {
                let values = params![session, path.to_string_lossy(), offset];
                self.run("INSERT INTO meters VALUES (?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    pub fn spent_by_session(&self, since: Timestamp) -> Result<BTreeMap<SessionName, Spent>> {
        self.spent_by("session", since)
    }

    pub fn spent_by_channel(&self, since: Timestamp) -> Result<BTreeMap<ChannelName, Spent>> {
        self.spent_by("channel", since)
    }

    fn spent_by<K: FromSql + Ord>(
        &self,
        column: &str,
        since: Timestamp,
    ) -> Result<BTreeMap<K, Spent>> {
        let sql = format!(
            "SELECT {column}, {SUMS}
             FROM spending INDEXED BY spending_by_time WHERE at >= ? AND {column} NOT NULL
             GROUP BY {column}"
        );
        let sum = |(key, a, b, c, d)| (key, Sums(a, b, c, d).into());
        Ok(self
            .rows(&sql, [Micros(since)])?
            .into_iter()
            .map(sum)
            .collect())
    }

    /// Why the channel's budget or the home's holds this agent's jobs, if one does.
    pub fn budget_hold(
        &self,
        agent: &SessionName,
        channel: &Channel,
        of_home: Budget,
        day: Day,
    ) -> Result<Option<BudgetHold>> {
        for (budget, is_of_home) in [(channel.limits.budget, false), (of_home, true)] {
            if budget == Budget::default() {
                continue;
            }
            let sql = "SELECT coalesce(sum(charge) FILTER (WHERE ?2 OR channel = ?3), 0),
                              coalesce(sum(cost) FILTER (WHERE ?2 OR channel = ?3), 0),
                              EXISTS (SELECT 1 FROM unpriced WHERE session = ?4 AND at >= ?1)
                       FROM spending WHERE at >= ?1 AND charge NOT NULL";
            let values = params![Micros(day.start), is_of_home, channel.name, agent];
            let (tokens, cost, is_unpriced) = self.row(sql, values)?.unwrap_or_default();
            let charges = Charges {
                tokens,
                cost: Usd(cost),
                is_unpriced,
            };
            let account = Account {
                budget,
                charges,
                is_of_home,
                channel: &channel.name,
                agent,
                day: day.date,
            };
            if let Some(hold) = account.hold() {
                return Ok(Some(hold));
            }
        }
        Ok(None)
    }
}
