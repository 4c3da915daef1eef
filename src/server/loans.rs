//! The environments that commands have lent to the rounds that they start. They stay in memory.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Result;
use crate::environment::Environment;
use crate::ops::Loan;
use crate::protocol::queue::Job;
use crate::routing::ledger::{Place, Round};
use crate::runtime::locked;
use crate::store::Home;

/// A loan comes before its post, so it is kept this long even with no round.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Default)]
pub struct Loans(Arc<Mutex<Vec<(Loan, Instant)>>>);

impl Loans {
    /// Keeps a loan, and forgets those whose rounds are over.
    pub fn add(&self, home: &Home, loan: Loan) {
        let is_needed = |(loan, since): &(Loan, Instant)| {
            let is_open = |ledger: crate::routing::ledger::Ledger| {
                ledger.round_of(&loan.place).is_some_and(Round::is_open)
            };
            since.elapsed() < GRACE || home.ledger(&loan.channel).map_or(true, is_open)
        };
        let mut loans = locked(&self.0);
        loans.retain(is_needed);
        loans.push((loan, Instant::now()));
    }

    pub fn of_job(&self, home: &Home, job: &Job) -> Result<Option<Environment>> {
        let channel = &job.conversation.channel;
        let lent_to = |place: &Place| {
            let is_it = |loan: &&Loan| loan.channel == *channel && loan.place == *place;
            locked(&self.0).iter().map(|(loan, _)| loan).rfind(is_it).map(|loan| loan.env.clone())
        };
        let question = Place { file: job.conversation.file.clone(), id: job.message_id.clone() };
        let own = lent_to(&question);
        if own.is_some() || locked(&self.0).is_empty() {
            return Ok(own);
        }
        Ok(home.ledger(channel)?.round_of(&question).and_then(|round| lent_to(&round.opener)))
    }
}
