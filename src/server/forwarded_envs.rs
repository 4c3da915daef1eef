//! The environments that commands have lent to the rounds that they start. They stay in memory.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Result;
use crate::environment::Environment;
use crate::ops::ForwardedEnv;
use crate::protocol::Place;
use crate::protocol::session::queue::Job;
use crate::runtime::locked;
use crate::store::Home;
use crate::store::Ledger;
use crate::store::ledger::Round;

/// A loan comes before its post, so it is kept this long even with no round.
const GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Default)]
pub struct ForwardedEnvs(Arc<Mutex<Vec<(ForwardedEnv, Instant)>>>);

impl ForwardedEnvs {
    /// Keeps a loan, and forgets those whose rounds are over.
    pub fn add(&self, home: &Home, loan: ForwardedEnv) {
        let newest = &loan;
        let is_needed = |(loan, since): &(ForwardedEnv, Instant)| {
            let Some(place) = &loan.place else {
                return newest.place.is_some() || newest.channel != loan.channel;
            };
            let is_open = |round: Round| {
                round
                    .wakes
                    .iter()
                    .any(|it| it.is_open() || it.hold().is_some())
            };
            let round = || Ledger::open(home)?.round_from(&loan.channel, place);
            since.elapsed() < GRACE || round().map_or(true, |round| round.is_some_and(is_open))
        };
        let mut loans = locked(&self.0);
        loans.retain(is_needed);
        loans.push((loan, Instant::now()));
    }

    pub fn all(&self) -> Vec<ForwardedEnv> {
        locked(&self.0)
            .iter()
            .map(|(loan, _)| loan.clone())
            .collect()
    }

    pub fn of_job(&self, ledger: &Ledger, job: &Job) -> Result<Option<Environment>> {
        let channel = &job.conversation.channel;
        let lent_to = |place: Option<&Place>| {
            let is_it =
                |loan: &&ForwardedEnv| loan.channel == *channel && loan.place.as_ref() == place;
            locked(&self.0)
                .iter()
                .map(|(loan, _)| loan)
                .rfind(is_it)
                .map(|loan| loan.env.clone())
        };
        let question = job.question();
        // A team's agents keep one environment, whoever asks them.
        let own = lent_to(None).or_else(|| lent_to(Some(&question)));
        if own.is_some() || locked(&self.0).is_empty() {
            return Ok(own);
        }
        if ledger
            .wake_of_job(job)?
            .is_some_and(|wake| wake.asker.is_board())
        {
            // A task has a round of its own, but has most likely come from the channel's last request.
            let loans = locked(&self.0);
            return Ok(loans
                .iter()
                .rfind(|(it, _)| it.channel == *channel)
                .map(|(it, _)| it.env.clone()));
        }
        Ok(ledger
            .opener_of(channel, &question)?
            .and_then(|opener| lent_to(Some(&opener))))
    }
}
