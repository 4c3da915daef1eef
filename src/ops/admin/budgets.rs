//! Whether a budget holds the jobs that are about to start.

use std::collections::BTreeMap;

use crate::Result;
use crate::engine::Engine;
use crate::error::Kind;
use crate::protocol::channel::limits::Budget;
use crate::protocol::session::queue::{BudgetHold, Job};
use crate::protocol::{Channel, SessionName};
use crate::store::ledger::Day;
use crate::store::{Home, Ledger, Store};

/// With settings that cannot be read, no turn runs, and its note says why.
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
    let with_hold = |(session, job): (SessionName, Job)| {
        let name = &job.conversation.channel;
        let channel = channels
            .entry(name.clone())
            .or_insert_with(|| store.channel(name));
        let hold = channel.as_ref().map_err(Clone::clone);
        let hold = match hold.and_then(|channel| ledger.budget_hold(&session, channel, budget, day))
        {
            Ok(hold) => hold,
            // The job finds that it is obsolete.
            Err(error) if error.kind == Kind::NotFound => None,
            Err(error) => Some(BudgetHold {
                channel: name.clone(),
                cause: format!("budget #{name} unknown"),
                reason: format!("the budget of #{name} cannot be checked: {error}"),
                command: "desk doctor".into(),
            }),
        };
        (session, job, hold)
    };
    jobs.into_iter().map(with_hold).collect()
}
