//! What agents have spent, and whether a budget holds a job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use jiff::Timestamp;
use jiff::civil::Date;
use rusqlite::types::FromSql;
use rusqlite::{Row, params};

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

/// The columns that add up to a [`Spent`]. They come first in a query.
pub(super) const SUMS: &str =
    "sum(tokens), sum(cost), count(tokens) < count(*), count(cost) < count(*)";

/// The index of the first column after [`SUMS`].
pub(super) const AFTER_SUMS: usize = 4;

pub(super) fn read_sums(row: &Row<'_>) -> rusqlite::Result<Spent> {
    let tokens: Option<u64> = row.get(0)?;
    let cost: Option<u64> = row.get(1)?;
    let some_lack_tokens: bool = row.get(2)?;
    let some_lack_cost: bool = row.get(3)?;
    Ok(Spent {
        tokens,
        cost: cost.map(Usd),
        tokens_partial: some_lack_tokens && tokens.is_some(),
        cost_partial: some_lack_cost && cost.is_some(),
    })
}

/// What one session or channel has spent.
struct SpendingRow<K> {
    spender: K,
    spent: Spent,
}

impl<K: FromSql> TryFrom<&Row<'_>> for SpendingRow<K> {
    type Error = rusqlite::Error;

    fn try_from(row: &Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            spender: row.get(AFTER_SUMS)?,
            spent: read_sums(row)?,
        })
    }
}

impl Ledger {
    /// Records an expense. If a model call with the same id is recorded already, its figures are
    /// replaced. `charge` is the tokens that count against a budget, and is `None` for a terminal,
    /// since budgets apply only to headless agents.
    pub fn spend(
        &self,
        session: &SessionName,
        channel: Option<&ChannelName>,
        expense: &Expense,
        charge: Option<u64>,
    ) -> Result<()> {
        let capped = |count: u64| count.min(MAX_COUNT);
        self.run(
            "INSERT INTO spending VALUES (?, ?, ?, ?, ?, ?, ?)
             ON CONFLICT DO UPDATE SET tokens = excluded.tokens, cost = excluded.cost",
            params![
                Micros(expense.at),
                session,
                channel,
                expense.id,
                expense.tokens.map(capped),
                expense.cost.map(|cost| capped(cost.0)),
                charge.map(capped),
            ],
        )?;
        Ok(())
    }

    /// Records whether an agent's turn had a cost in dollars. Call it only for a complete turn,
    /// since one that was cut short may lack its cost.
    pub fn note_pricing(&self, agent: &SessionName, expense: &Expense) -> Result<()> {
        if expense.cost.is_some() {
            self.run("DELETE FROM unpriced WHERE session = ?", [agent])?;
        } else {
            let values = params![agent, Micros(expense.at)];
            self.run("REPLACE INTO unpriced VALUES (?, ?)", values)?;
        }
        Ok(())
    }

    /// How far each of the files in which a terminal program logs its model calls has been read.
    pub fn meters(&self, session: &SessionName) -> Result<BTreeMap<PathBuf, u64>> {
        let sql = "SELECT path, offset FROM meters WHERE session = ?";
        let rows: Vec<(String, u64)> = self.rows(sql, [session])?;
        Ok(rows
            .into_iter()
            .map(|(path, offset)| (path.into(), offset))
            .collect())
    }

    /// Records a terminal's model calls, and how far its logs have now been read. The calls made
    /// since the terminal was woken count for the channel that woke it, until a person types a
    /// prompt.
    pub fn meter(
        &self,
        session: &SessionName,
        calls: &[Expense],
        offsets: &BTreeMap<PathBuf, u64>,
        typed_at: Option<Timestamp>,
    ) -> Result<()> {
        self.transaction(|| {
            let woken = self.last_woken_in(session)?;
            for call in calls {
                let channel = match &woken {
                    Some((channel, at)) if follows_wake_up(call, *at, typed_at) => Some(channel),
                    _ => None,
                };
                self.spend(session, channel, call, None)?;
            }

            self.run("DELETE FROM meters WHERE session = ?", [session])?;
            for (path, offset) in offsets {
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
            "SELECT {SUMS}, {column}
             FROM spending INDEXED BY spending_by_time WHERE at >= ? AND {column} NOT NULL
             GROUP BY {column}"
        );
        let rows: Vec<SpendingRow<K>> = self.rows(&sql, [Micros(since)])?;
        Ok(rows
            .into_iter()
            .map(|row| (row.spender, row.spent))
            .collect())
    }

    /// Why the channel's budget or the home's holds this agent's jobs, if one does.
    pub fn budget_hold(
        &self,
        agent: &SessionName,
        channel: &Channel,
        home_budget: Budget,
        day: Day,
    ) -> Result<Option<BudgetHold>> {
        let channel_account = Account {
            budget: channel.limits.budget,
            charges: Charges::default(),
            is_home_wide: false,
            channel: &channel.name,
            agent,
            day: day.date,
        };
        let home_account = Account {
            budget: home_budget,
            charges: Charges::default(),
            is_home_wide: true,
            ..channel_account
        };

        for mut account in [channel_account, home_account] {
            // The default budget has no limit.
            if account.budget == Budget::default() {
                continue;
            }
            account.charges = self.charges_since(day.start, &account)?;
            if let Some(hold) = account.hold() {
                return Ok(Some(hold));
            }
        }
        Ok(None)
    }

    fn charges_since(&self, since: Timestamp, account: &Account<'_>) -> Result<Charges> {
        let sql = "SELECT coalesce(sum(charge) FILTER (WHERE ?2 OR channel = ?3), 0),
                          coalesce(sum(cost) FILTER (WHERE ?2 OR channel = ?3), 0),
                          EXISTS (SELECT 1 FROM unpriced WHERE session = ?4 AND at >= ?1)
                   FROM spending WHERE at >= ?1 AND charge NOT NULL";
        let values = params![
            Micros(since),
            account.is_home_wide,
            account.channel,
            account.agent
        ];
        let (tokens, cost, is_unpriced) = self.row(sql, values)?.unwrap_or_default();
        Ok(Charges {
            tokens,
            cost: Usd(cost),
            is_unpriced,
        })
    }
}

/// Whether a model call came after a wake-up, with no prompt by a person in between.
fn follows_wake_up(call: &Expense, woken_at: Timestamp, typed_at: Option<Timestamp>) -> bool {
    let was_typed_between = typed_at.is_some_and(|at| woken_at <= at && at <= call.at);
    call.at >= woken_at && !was_typed_between
}
