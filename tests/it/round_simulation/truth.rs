//! What really happened, kept without the ledger's help.

use std::collections::{BTreeMap, BTreeSet};

use desk::protocol::channel::limits::{Budget, Limit};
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
    /// How many the loop limit allows in all, and how many answers each channel may have.
    allowed: [u32; 2],
    /// A person has acted on it, so its hops and counts have started again.
    is_renewed: bool,
}

#[derive(Default)]
pub struct Truth {
    pub limits: Limits,
    pub is_team: bool,
    /// No relay limit counts the wake-ups of this member, unless a message names it.
    pub supervisor: Option<usize>,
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

    /// The loop limit holds none of the `count` wake-ups of a round's first message.
    pub fn open_round(&mut self, count: usize) -> Cause {
        let allowed = [
            self.limits.loop_limit.max(count as u32),
            self.limits.max_answers,
        ];
        self.rounds.push(Round {
            allowed,
            ..Round::default()
        });
        (self.rounds.len() - 1, 0)
    }

    /// A person has made `count` hand-offs in a round.
    pub fn renew(&mut self, round: usize, count: u32) {
        let (
            Limits {
                loop_limit,
                max_answers,
                ..
            },
            round,
        ) = (self.limits, &mut self.rounds[round]);
        round.allowed[0] += loop_limit.max(count);
        round.allowed[1] += max_answers.max(count);
        round.is_renewed = true;
    }

    /// A hand-off has been let through.
    pub fn made(&mut self, channel: usize, member: usize, (round, hop): Cause) {
        let (
            Limits {
                max_hops,
                max_per_agent,
                max_answers,
                loop_limit,
                ..
            },
            round,
        ) = (self.limits, &mut self.rounds[round]);
        *round.made.entry((channel, member)).or_default() += 1;
        let exceeds = |count, limit| limit > 0 && count > limit;
        let is_past_relays =
            exceeds(hop, max_hops) || exceeds(round.made[&(channel, member)], max_per_agent);
        let here = round
            .made
            .iter()
            .filter(|((at, who), _)| *at == channel && Some(*who) != self.supervisor);
        let is_past_answers =
            max_answers > 0 && here.map(|(_, count)| count).sum::<u32>() > round.allowed[1];
        let is_relay = self.is_team && Some(member) != self.supervisor;
        let is_past = (loop_limit > 0 && round.made.values().sum::<u32>() > round.allowed[0])
            || (is_relay && (is_past_answers || (!round.is_renewed && is_past_relays)));
        self.complain(is_past, "a round passed its limit");
    }

    pub fn held(&mut self, channel: usize, member: usize, (round, hop): Cause, limit: Limit) {
        let made = &self.rounds[round].made;
        let is_reached = match limit {
            Limit::Hops(limit) => hop > limit,
            Limit::Answers(limit) => {
                made.iter()
                    .filter(|((at, _), _)| *at == channel)
                    .map(|(_, n)| n)
                    .sum::<u32>()
                    >= limit
            }
            Limit::NoProgress(_) => false,
            Limit::Loop(limit) => made.values().sum::<u32>() >= limit,
            Limit::PerAgent(limit) => made.get(&(channel, member)) >= Some(&limit),
            Limit::History | Limit::Missing => false,
        };
        self.complain(!is_reached, "held too early");
        self.seen
            .insert(format!("{limit:?}").split('(').next().unwrap().into());
    }

    /// Whether a budget is spent, in one channel or in all.
    pub fn is_spent(&self, budget: Budget, day: i64, channel: Option<usize>) -> bool {
        let turns = self
            .turns
            .iter()
            .filter(|it| it.0 == day && channel.is_none_or(|c| c == it.1));
        let (tokens, cost) = turns.fold((0, 0), |sum, turn| (sum.0 + turn.2, sum.1 + turn.3));
        (budget.tokens > 0 && tokens >= budget.tokens) || (budget.usd.0 > 0 && cost >= budget.usd.0)
    }
}
