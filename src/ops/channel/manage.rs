//! Creating, changing and destroying a channel.

use super::list::{self, ChannelSummary};
use crate::Result;
use crate::error::Kind;
use crate::ops::admin::engine;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::channel::limits::{Budget, Usd};
use crate::protocol::{Channel, ChannelName, Limits, Line, Routing};
use crate::store::change_channel;

pub struct CreateChannel {
    pub channel: ChannelName,
    pub goal: Line,
    pub routing: Routing,
}

impl Operation for CreateChannel {
    type Reply = ChannelSummary;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // An earlier channel of this name may have been deleted by hand, and its tokens must not
        // open the new one.
        if let Err(error) = cx.store.channel(&self.channel)
            && error.kind == Kind::NotFound
        {
            cx.home.revoke_channel(&self.channel)?;
        }
        cx.store.create(&self.channel, &self.goal, self.routing)?;
        list::summary(cx, &self.channel)
    }
}

/// Changes a channel's settings. A field that is `None` stays as it is.
pub struct SetChannel {
    pub channel: ChannelName,
    pub title: Option<Line>,
    pub goal: Option<Line>,
    pub rules: RuleChanges,
}

impl SetChannel {
    /// Starts a request that changes nothing yet.
    pub fn of(channel: ChannelName) -> Self {
        Self {
            channel,
            title: None,
            goal: None,
            rules: RuleChanges::default(),
        }
    }
}

/// The settings that only the operator may change.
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

impl RuleChanges {
    fn apply(&self, channel: &mut Channel) {
        let old = channel.limits;
        channel.routing = self.routing.unwrap_or(channel.routing);
        channel.limits = Limits {
            max_hops: self.max_hops.unwrap_or(old.max_hops),
            max_answers: self.max_answers.unwrap_or(old.max_answers),
            max_per_agent: self.max_per_agent.unwrap_or(old.max_per_agent),
            loop_limit: self.loop_limit.unwrap_or(old.loop_limit),
            budget: Budget {
                tokens: self.budget_tokens.unwrap_or(old.budget.tokens),
                usd: self.budget_usd.unwrap_or(old.budget.usd),
            },
        };
    }
}

impl Operation for SetChannel {
    type Reply = ChannelSummary;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        let changes_rules = self.rules != RuleChanges::default();
        Ok(changes_rules.then_some("routing and limits cannot be changed"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        change_channel(cx.store, &self.channel, |change| {
            let channel = &mut change.channel;
            if let Some(title) = &self.title {
                channel.title = title.clone();
            }
            if let Some(goal) = &self.goal {
                channel.goal = goal.clone();
            }
            self.rules.apply(channel);
            Ok(())
        })?;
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
        engine::act_with_or_without_server(cx, EngineAction::DropChannel { channel: self.0 })
    }
}
