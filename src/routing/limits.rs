//! Which limit holds a hand-off, and which budget holds a job.

use jiff::civil::Date;

use crate::protocol::channel::limits::{Budget, Limit, Usd};
use crate::protocol::session::queue::BudgetHold;
use crate::protocol::{Channel, ChannelName, Routing, SessionName};

/// This is posted in channels that others may read, so it names no path of this machine.
const EDIT_SETTINGS: &str = r#"${EDITOR:-vi} "${DESK_HOME:-$HOME/.config/desk}/settings.json""#;

/// Where a round stands as one more hand-off comes. Counts start again when a person continues it.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundCounts {
    /// How many relays lie between the round's first message and this hand-off.
    pub hop: u32,
    pub wake_ups: u32,
    /// How many relays the round has made in this channel, and how many of them to this recipient.
    pub answers: u32,
    pub own: u32,
    /// The hand-off is made by the round's first message, which cannot be part of a loop.
    pub is_opening: bool,
    /// The hand-off is no relay: a supervisor is woken only to look on.
    pub is_supervision: bool,
}

impl RoundCounts {
    pub fn limit(
        self,
        Channel {
            routing, limits, ..
        }: &Channel,
    ) -> Option<Limit> {
        let is_reached = |count: u32, limit: u32| limit > 0 && count >= limit;
        let is_team = *routing == Routing::Lead && !self.is_supervision;
        if is_team && is_reached(self.hop.saturating_sub(1), limits.max_hops) {
            Some(Limit::Hops(limits.max_hops))
        } else if is_team && is_reached(self.answers, limits.max_answers) {
            Some(Limit::Answers(limits.max_answers))
        } else if is_team && is_reached(self.own, limits.max_per_agent) {
            Some(Limit::PerAgent(limits.max_per_agent))
        } else if !self.is_opening && is_reached(self.wake_ups, limits.loop_limit) {
            Some(Limit::Loop(limits.loop_limit))
        } else {
            None
        }
    }
}

/// What counts against a budget today.
#[derive(Clone, Copy, Debug, Default)]
pub struct Charges {
    pub tokens: u64,
    pub cost: Usd,
    /// The agent that is about to work has reported no cost for its last turn.
    pub is_unpriced: bool,
}

/// One budget, as it stands for one agent's job.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    pub budget: Budget,
    pub charges: Charges,
    pub is_of_home: bool,
    pub channel: &'a ChannelName,
    pub agent: &'a SessionName,
    pub day: Date,
}

impl Account<'_> {
    pub fn hold(self) -> Option<BudgetHold> {
        let Self {
            budget: Budget { tokens, usd },
            charges,
            channel,
            agent,
            day,
            ..
        } = self;
        let owner = if self.is_of_home {
            "the home".into()
        } else {
            format!("#{channel}")
        };
        let hold = |cause: String, reason: String, (flag, key): (&str, &str)| {
            let (reason, command) = if self.is_of_home {
                (
                    format!("{reason} (see {key} in settings.json)"),
                    EDIT_SETTINGS.into(),
                )
            } else {
                (reason, format!("desk channels set {channel} {flag} N"))
            };
            let cause = format!("budget {owner} {day} {cause}");
            BudgetHold {
                channel: channel.clone(),
                cause,
                reason,
                command,
            }
        };
        let by_tokens = ("--budget-tokens", "budgetTokens");
        if (1..=charges.tokens).contains(&tokens) {
            let reason = format!("{owner} has spent today's token budget of {tokens}");
            Some(hold(tokens.to_string(), reason, by_tokens))
        } else if (Usd(1)..=charges.cost).contains(&usd) {
            let reason = format!("{owner} has spent today's budget of {usd}");
            Some(hold(
                format!("${}", usd.0),
                reason,
                ("--budget-usd", "budgetUsd"),
            ))
        } else if usd > Usd(0) && tokens == 0 && charges.is_unpriced {
            let reason = format!(
                "{agent} reports no cost in dollars, so {owner} needs a token budget to bound it"
            );
            Some(hold(agent.to_string(), reason, by_tokens))
        } else {
            None
        }
    }
}
