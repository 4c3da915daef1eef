//! `desk usage`

use super::invocation::Invocation;
use crate::Result;
use crate::ops::{ListUsage, Spender, UsageRow, moment};
use crate::protocol::agent::spending::Spent;
use crate::protocol::api::queries::Moment;

/// Show the tokens and dollars that have been spent, by agent, by channel and by task
///
/// A figure that a program does not report is shown as unknown, and one that is known in part as a
/// lower bound. This command needs no server.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Only from a time (2026-12-31 14:00), or a while ago (1d) [default: all that is recorded]
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<Moment>,
}

/// Formats an amount, which may be unknown, or only a lower bound.
fn figure(value: Option<impl std::fmt::Display>, is_partial: bool) -> String {
    match value {
        Some(value) if is_partial => format!("at least {value}"),
        Some(value) => value.to_string(),
        None => "unknown".into(),
    }
}

pub fn tokens(spent: &Spent) -> String {
    figure(spent.tokens, spent.tokens_partial)
}

pub fn cost(spent: &Spent) -> String {
    figure(spent.cost, spent.cost_partial)
}

impl Args {
    pub fn run(self, cx: &mut Invocation) -> Result<()> {
        let rows = cx.call(ListUsage { since: self.since })?;
        if rows.is_empty() {
            cx.out.hint_if_terminal("there are no agents yet");
        }
        let headings = ["AGENT, CHANNEL OR TASK", "TOKENS", "COST"];
        cx.out.list(&rows, headings, cells)
    }
}

fn cells(row: &UsageRow) -> [String; 3] {
    let sigil = if row.by == Spender::Agent { "" } else { "#" };
    [
        format!("{sigil}{}", row.name),
        tokens(&row.spent),
        cost(&row.spent),
    ]
}
