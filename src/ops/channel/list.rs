//! Listing and showing channels.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{Channel, ChannelName, Limits, Line, Routing};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelSummary {
    pub channel: ChannelName,
    #[serde(default, skip_serializing_if = "Line::is_empty")]
    pub title: Line,
    pub goal: Line,
    pub routing: Routing,
    #[serde(flatten)]
    pub limits: Limits,
    /// How many messages the main conversation has.
    pub messages: u64,
    /// People and plain scripts are not counted.
    pub agents: usize,
}

pub fn summary(cx: &Context<'_>, name: &ChannelName) -> Result<ChannelSummary> {
    let channel = cx.store.channel(name)?;
    Ok(ChannelSummary {
        messages: cx.store.count(name)?,
        agents: channel
            .members
            .iter()
            .filter(|member| member.is_agent() && !member.is_plain_script())
            .count(),
        channel: channel.name,
        title: channel.title,
        goal: channel.goal,
        routing: channel.routing,
        limits: channel.limits,
    })
}

/// Lists the channels. One that cannot be read is reported and left out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListChannels {}

impl Operation for ListChannels {
    type Reply = Vec<ChannelSummary>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(cx
            .channels()?
            .iter()
            .filter_map(|name| cx.home.or_report(summary(cx, name)))
            .collect())
    }
}

/// Lists only the names, which is faster than [`ListChannels`] because it counts no messages.
pub struct ChannelNames;

impl Operation for ChannelNames {
    type Reply = Vec<ChannelName>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.channels()
    }
}

pub struct SummariseChannel(pub ChannelName);

impl Operation for SummariseChannel {
    type Reply = ChannelSummary;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        summary(cx, &self.0)
    }
}

/// Returns a channel with its members.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShowChannel {
    pub channel: ChannelName,
}

impl Operation for ShowChannel {
    type Reply = Channel;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(cx.home.with_agents_roles(cx.store.channel(&self.channel)?))
    }
}
