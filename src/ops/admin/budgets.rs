//! Whether a budget holds the jobs that are about to start.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::error::Kind;
use crate::protocol::channel::limits::Budget;
use crate::protocol::session::queue::{BudgetHold, Job};
use crate::protocol::{Channel, ChannelName, SessionName};
use crate::store::ledger::Day;
use crate::store::{Home, Ledger, Store};
use crate::{Error, Result};

/// If the settings cannot be read, there is no budget. That is safe, since then no turn runs at
/// all.
pub fn of_home(home: &Home) -> Budget {
    home.settings()
        .map(|settings| settings.budget())
        .unwrap_or_default()
}

/// Returns each job that could start next, with the hold that it is under.
pub fn check(
    home: &Home,
    store: &dyn Store,
    ledger: &Ledger,
    engine: &Engine,
) -> Vec<(SessionName, Job, Option<BudgetHold>)> {
    let jobs = engine.next_jobs();
    if jobs.is_empty() {
        return Vec::new();
    }
    let budget = of_home(home);
    let day = Day::today();
    let mut channels: BTreeMap<_, Result<Channel>> = BTreeMap::new();
    let mut checked = Vec::new();
    for (session, job) in jobs {
        let name = &job.conversation.channel;
        let channel = channels
            .entry(name.clone())
            .or_insert_with(|| store.channel(name));
        let hold = match channel {
            Ok(channel) => ledger.budget_hold(&session, channel, budget, day),
            Err(error) => Err(error.clone()),
        };
        let hold = match hold {
            Ok(hold) => hold,
            // A job whose channel is gone may start, and then finds that it is obsolete.
            Err(error) if error.kind == Kind::NotFound => None,
            Err(error) => Some(unknown_budget(name, &error)),
        };
        checked.push((session, job, hold));
    }
    checked
}

fn unknown_budget(channel: &ChannelName, error: &Error) -> BudgetHold {
    BudgetHold {
        channel: channel.clone(),
        cause: format!("budget #{channel} unknown"),
        reason: format!("the budget of #{channel} cannot be checked: {error}"),
        command: "desk doctor".into(),
    }
}
