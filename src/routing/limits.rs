//! Decides whether a limit holds back a hand-off, and whether a budget holds back a job.
//!
//! A *hand-off* is the waking of one member by one message, and a *round* is all the hand-offs that
//! follow from one post by a person or a script. Limits bound a round, so that agents cannot wake
//! each other for ever. Budgets bound what headless agents spend in a day.

use jiff::civil::Date;

use crate::protocol::channel::limits::{Budget, Limit, Usd};
use crate::protocol::session::queue::BudgetHold;
use crate::protocol::{Channel, ChannelName, Routing, SessionName};

/// This command is posted in channels that others may read, so it names no path on this machine.
const EDIT_SETTINGS: &str = r#"${EDITOR:-vi} "${DESK_HOME:-$HOME/.config/desk}/settings.json""#;

/// A round's counts at the moment of a new hand-off. They restart when a person continues the
/// round.
#[derive(Clone, Copy, Debug, Default)]
pub struct RoundCounts {
    /// How many relays lead from the round's first message to this hand-off, this one included. It
    /// is 0 for a member that the first message wakes.
    pub hop: u32,
    /// How many hand-offs the round has made so far, in all channels.
    pub wake_ups: u32,
    /// How many hand-offs the round has made so far in this channel, not counting those that only
    /// let a supervisor watch. Each asks for one answer.
    pub answers: u32,
    /// How many of `answers` were asked of the member that this hand-off would wake.
    pub own: u32,
    /// The hand-off is made by the round's first message, which cannot be part of a loop.
    pub is_opening: bool,
    /// The hand-off only lets a supervisor watch, and so is not a relay.
    pub is_supervision: bool,
}

impl RoundCounts {
    /// The limit that the hand-off would exceed, if any.
    pub fn limit(self, channel: &Channel) -> Option<Limit> {
        let limits = &channel.limits;
        let is_reached = |count: u32, limit: u32| limit > 0 && count >= limit;
        let is_team_relay = channel.routing == Routing::Lead && !self.is_supervision;
        // The other counts leave this hand-off out, but `hop` includes it.
        let earlier_hops = self.hop.saturating_sub(1);
        if is_team_relay && is_reached(earlier_hops, limits.max_hops) {
            Some(Limit::Hops(limits.max_hops))
        } else if is_team_relay && is_reached(self.answers, limits.max_answers) {
            Some(Limit::Answers(limits.max_answers))
        } else if is_team_relay && is_reached(self.own, limits.max_per_agent) {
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

/// A budget and today's charges against it, for the job that an agent is about to start.
#[derive(Clone, Copy, Debug)]
pub struct Account<'a> {
    pub budget: Budget,
    pub charges: Charges,
    /// The budget is for all channels together, and not for `channel` alone.
    pub is_home_wide: bool,
    pub channel: &'a ChannelName,
    pub agent: &'a SessionName,
    pub day: Date,
}

/// The two places in which a budget can be set.
struct BudgetSetting {
    /// The flag of `desk channels set`, for a channel's budget.
    flag: &'static str,
    /// The key in `settings.json`, for the home's budget.
    key: &'static str,
}

const TOKEN_BUDGET: BudgetSetting = BudgetSetting {
    flag: "--budget-tokens",
    key: "budgetTokens",
};

const DOLLAR_BUDGET: BudgetSetting = BudgetSetting {
    flag: "--budget-usd",
    key: "budgetUsd",
};

impl Account<'_> {
    /// Says why the job must wait, if the budget does not allow it.
    pub fn hold(self) -> Option<BudgetHold> {
        let Budget { tokens, usd } = self.budget;
        let has_token_budget = tokens > 0;
        let has_dollar_budget = usd > Usd(0);

        if has_token_budget && self.charges.tokens >= tokens {
            let reason = format!(
                "{} has spent today's token budget of {tokens}",
                self.owner()
            );
            return Some(self.make_hold(&tokens.to_string(), reason, &TOKEN_BUDGET));
        }
        if has_dollar_budget && self.charges.cost >= usd {
            let reason = format!("{} has spent today's budget of {usd}", self.owner());
            return Some(self.make_hold(&format!("${}", usd.0), reason, &DOLLAR_BUDGET));
        }
        // An agent that reports no cost would never reach a budget in dollars. Unless a token
        // budget bounds it, it could spend without limit.
        if has_dollar_budget && !has_token_budget && self.charges.is_unpriced {
            let reason = format!(
                "{} reports no cost in dollars, so {} needs a token budget to bound it",
                self.agent,
                self.owner()
            );
            return Some(self.make_hold(self.agent.as_str(), reason, &TOKEN_BUDGET));
        }
        None
    }

    fn owner(self) -> String {
        if self.is_home_wide {
            "the home".into()
        } else {
            format!("#{}", self.channel)
        }
    }

    /// The operator is notified once for each `cause`. `detail` is part of the cause, so a budget
    /// that is raised and then spent again on the same day gives a new notification.
    fn make_hold(self, detail: &str, mut reason: String, setting: &BudgetSetting) -> BudgetHold {
        let command = if self.is_home_wide {
            reason += &format!(" (see {} in settings.json)", setting.key);
            EDIT_SETTINGS.into()
        } else {
            format!("desk channels set {} {} N", self.channel, setting.flag)
        };
        BudgetHold {
            channel: self.channel.clone(),
            cause: format!("budget {} {} {detail}", self.owner(), self.day),
            reason,
            command,
        }
    }
}
