//! What really happened, kept without the ledger's help.

use std::collections::{BTreeMap, BTreeSet};

use desk::protocol::limits::{Budget, Limit};
use desk::protocol::{Limits, MessageId};

/// A place in a round: the round's number, and the hop of the wake-ups that a post there makes.
pub type Cause = (usize, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Due,
    Held,
    Begun,
    Failed,
    /// It was done, or a person has dropped it.
    Over,
}

#[derive(Clone, Debug)]
pub struct HandOff {
    pub channel: usize,
    pub cause: Cause,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Round {
    /// The wake-ups that have been let through, by channel and member.
    made: BTreeMap<(usize, usize), u32>,
    /// How many the limits allow, or `None` if there is no such limit.
    allowed: Option<u32>,
    /// A person has acted on it, so its hops and counts have started again.
    is_renewed: bool,
}

#[derive(Default)]
pub struct Truth {
    pub limits: Limits,
    pub is_team: bool,
    pub rounds: Vec<Round>,
    /// By message and member.
    pub hand_offs: BTreeMap<(MessageId, usize), HandOff>,
    /// The day, the channel, the tokens and the cost of each turn.
    pub turns: Vec<(i64, usize, u64, u64)>,
    pub violation: Option<String>,
    /// The kinds of thing that have come up.
    pub seen: BTreeSet<String>,
}

impl Truth {
    pub fn complain(&mut self, if_so: bool, what: &str) {
        if if_so {
            self.violation.get_or_insert(what.into());
        }
    }

    /// How many wake-ups one allowance has.
    fn allowance(&self) -> Option<u32> {
        let answers = if self.is_team { self.limits.max_answers } else { 0 };
        [self.limits.loop_limit, answers].into_iter().filter(|limit| *limit > 0).min()
    }

    /// The loop limit holds none of the `count` wake-ups of a round's first message.
    pub fn open_round(&mut self, count: usize) -> Cause {
        let is_bound = self.is_team && self.limits.max_answers > 0;
        let opening =
            if is_bound { self.limits.max_answers.min(count as u32) } else { count as u32 };
        let allowed = self.allowance().map(|limit| limit.max(opening));
        self.rounds.push(Round { allowed, ..Round::default() });
        (self.rounds.len() - 1, 0)
    }

    /// A person has made `count` hand-offs in a round.
    pub fn renew(&mut self, round: usize, count: u32) {
        let (more, round) = (self.allowance(), &mut self.rounds[round]);
        round.allowed = round.allowed.zip(more).map(|(allowed, more)| allowed + more.max(count));
        round.is_renewed = true;
    }

    /// A hand-off has been let through.
    pub fn made(&mut self, channel: usize, member: usize, (round, hop): Cause) {
        let (Limits { max_hops, max_per_agent, .. }, round) =
            (self.limits, &mut self.rounds[round]);
        *round.made.entry((channel, member)).or_default() += 1;
        let exceeds = |count, limit| limit > 0 && count > limit;
        let is_past_relays =
            exceeds(hop, max_hops) || exceeds(round.made[&(channel, member)], max_per_agent);
        let is_past =
            round.allowed.is_some_and(|allowed| round.made.values().sum::<u32>() > allowed)
                || (self.is_team && !round.is_renewed && is_past_relays);
        self.complain(is_past, "a round passed its limit");
    }

    pub fn held(&mut self, channel: usize, member: usize, (round, hop): Cause, limit: Limit) {
        let made = &self.rounds[round].made;
        let is_reached = match limit {
            Limit::Hops(limit) => hop > limit,
            Limit::Answers(limit) | Limit::Loop(limit) => made.values().sum::<u32>() >= limit,
            Limit::PerAgent(limit) => made.get(&(channel, member)) >= Some(&limit),
            Limit::History => false,
        };
        self.complain(!is_reached, "held too early");
        self.seen.insert(format!("{limit:?}").split('(').next().unwrap().into());
    }

    /// Whether a budget is spent, in one channel or in all.
    pub fn is_spent(&self, budget: Budget, day: i64, channel: Option<usize>) -> bool {
        let turns = self.turns.iter().filter(|it| it.0 == day && channel.is_none_or(|c| c == it.1));
        let (tokens, cost) = turns.fold((0, 0), |sum, turn| (sum.0 + turn.2, sum.1 + turn.3));
        (budget.tokens > 0 && tokens >= budget.tokens) || (budget.usd.0 > 0 && cost >= budget.usd.0)
    }
}
