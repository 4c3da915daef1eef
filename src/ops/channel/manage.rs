//! Creating, changing and destroying a channel.

use super::list::{self, ChannelSummary};
use crate::Result;
use crate::error::Kind;
use crate::ops::admin::engine;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::channel::limits::{Budget, Usd};
use crate::protocol::{ChannelName, Limits, Line, Routing};
use crate::store::{ChannelChange, change_channel};

pub struct CreateChannel {
    pub channel: ChannelName,
    pub goal: Line,
    pub routing: Routing,
}

impl Operation for CreateChannel {
    type Reply = ChannelSummary;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // An earlier channel of this name may have been deleted by hand.
        if cx
            .store
            .channel(&self.channel)
            .is_err_and(|error| error.kind == Kind::NotFound)
        {
            cx.home.revoke_channel(&self.channel)?;
        }
        cx.store.create(&self.channel, &self.goal, self.routing)?;
        list::summary(cx, &self.channel)
    }
}

/// What is not given stays as it is.
pub struct SetChannel {
    pub channel: ChannelName,
    pub title: Option<Line>,
    pub goal: Option<Line>,
    pub rules: RuleChanges,
}

impl SetChannel {
    /// It changes nothing.
    pub fn of(channel: ChannelName) -> Self {
        Self {
            channel,
            title: None,
            goal: None,
            rules: RuleChanges::default(),
        }
    }
}

#[derive(Default, PartialEq, Eq)]
pub struct RuleChanges {
    pub routing: Option<Routing>,
    pub max_hops: Option<u32>,
    pub max_answers: Option<u32>,
    pub max_per_agent: Option<u32>,
    pub loop_limit: Option<u32>,
    pub budget_tokens: Option<u64>,
    pub budget_usd: Option<Usd>,
}

impl Operation for SetChannel {
    type Reply = ChannelSummary;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        Ok(
            (self.rules != RuleChanges::default())
                .then_some("routing and limits cannot be changed"),
        )
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let rules = &self.rules;
        change_channel(
            cx.store,
            &self.channel,
            |ChannelChange { channel, .. }| {
                if let Some(title) = &self.title {
                    channel.title = title.clone();
                }
                if let Some(goal) = &self.goal {
                    channel.goal = goal.clone();
                }
                let old = channel.limits;
                channel.routing = rules.routing.unwrap_or(channel.routing);
                channel.limits = Limits {
                    max_hops: rules.max_hops.unwrap_or(old.max_hops),
                    max_answers: rules.max_answers.unwrap_or(old.max_answers),
                    max_per_agent: rules.max_per_agent.unwrap_or(old.max_per_agent),
                    loop_limit: rules.loop_limit.unwrap_or(old.loop_limit),
                    budget: Budget {
                        tokens: rules.budget_tokens.unwrap_or(old.budget.tokens),
                        usd: rules.budget_usd.unwrap_or(old.budget.usd),
                    },
                };
                Ok(())
            },
        )?;
        list::summary(cx, &self.channel)
    }
}

/// Deletes a channel with all that it holds, and takes it out of every token.
pub struct DestroyChannel(pub ChannelName);

impl Operation for DestroyChannel {
    type Reply = ();

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.store.destroy(&self.0)?;
        cx.home.revoke_channel(&self.0)?;
        engine::act_anyhow(cx, EngineAction::DropChannel { channel: self.0 })
    }
}
