//! The environments that commands have forwarded for the rounds that they start. They are never
//! written to disk.
//!
//! A headless agent runs in the server, whose environment may not be that of the user's shell. So a
//! command can forward its own, for the jobs that its post sets off or for a whole team.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::Result;
use crate::environment::Environment;
use crate::ops::ForwardedEnv;
use crate::protocol::session::queue::Job;
use crate::protocol::{ChannelName, Place};
use crate::runtime::locked;
use crate::store::{Home, Ledger};

/// An environment arrives before its post, so it is kept this long even with no round.
const GRACE: Duration = Duration::from_secs(120);

/// Each environment with the time at which it arrived, oldest first.
#[derive(Clone, Default)]
pub struct ForwardedEnvs(Arc<Mutex<Vec<(ForwardedEnv, Instant)>>>);

/// Whether the round that this post began has a wake-up that is open or held.
fn is_round_open(home: &Home, channel: &ChannelName, place: &Place) -> Result<bool> {
    let Some(round) = Ledger::open(home)?.round_from(channel, place)? else {
        return Ok(false);
    };
    Ok(round
        .wakes
        .iter()
        .any(|wake| wake.is_open() || wake.hold().is_some()))
}

impl ForwardedEnvs {
    /// Keeps an environment, and forgets those that it replaces or whose rounds are over.
    pub fn add(&self, home: &Home, new: ForwardedEnv) {
        let mut all = locked(&self.0);
        all.retain(|(old, arrived)| match &old.place {
            Some(place) => {
                arrived.elapsed() < GRACE
                    || is_round_open(home, &old.channel, place).unwrap_or(true)
            }
            // One with no place is for a whole team, and lasts until the team gets another.
            None => new.place.is_some() || new.channel != old.channel,
        });
        all.push((new, Instant::now()));
    }

    pub fn all(&self) -> Vec<ForwardedEnv> {
        locked(&self.0)
            .iter()
            .map(|(forwarded, _)| forwarded.clone())
            .collect()
    }

    fn newest(&self, is_wanted: impl Fn(&ForwardedEnv) -> bool) -> Option<Environment> {
        let all = locked(&self.0);
        let (forwarded, _) = all.iter().rfind(|(forwarded, _)| is_wanted(forwarded))?;
        Some(forwarded.env.clone())
    }

    fn of_place(&self, channel: &ChannelName, place: Option<&Place>) -> Option<Environment> {
        self.newest(|forwarded| forwarded.channel == *channel && forwarded.place.as_ref() == place)
    }

    /// The environment for a job: its team's, or else its question's, or else that of the message
    /// which began its round.
    pub fn of_job(&self, ledger: &Ledger, job: &Job) -> Result<Option<Environment>> {
        if locked(&self.0).is_empty() {
            return Ok(None);
        }
        let channel = &job.conversation.channel;
        // A team's agents keep one environment, whoever asks them.
        if let Some(env) = self.of_place(channel, None) {
            return Ok(Some(env));
        }
        let question = job.question();
        if let Some(env) = self.of_place(channel, Some(&question)) {
            return Ok(Some(env));
        }
        // A task has a round of its own, but has most likely come from the channel's last request.
        if ledger
            .wake_of_job(job)?
            .is_some_and(|wake| wake.asker.is_board())
        {
            return Ok(self.newest(|forwarded| forwarded.channel == *channel));
        }
        let opener = ledger.opener_of(channel, &question)?;
        Ok(opener.and_then(|opener| self.of_place(channel, Some(&opener))))
    }
}
