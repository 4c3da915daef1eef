//! Deleting an agent.

use super::{show, stop};
use crate::Result;
use crate::ops::admin::engine;
use crate::ops::channel::manage::DestroyChannel;
use crate::ops::channel::members::{self, RemoveMembers};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{Channel, ChannelName, Handle, Member, NamedAgent, Routing, SessionName};

/// Lists the channels that would be deleted with an agent, because they have no other agent.
pub struct SoleChannels(pub SessionName);

impl Operation for SoleChannels {
    type Reply = Vec<ChannelName>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        sole_channels(cx, &show::require(cx.home, &self.0)?)
    }
}

fn sole_channels(cx: &Context<'_>, named: &NamedAgent) -> Result<Vec<ChannelName>> {
    let mut names = Vec::new();
    for channel in members::channels_of(cx, &named.name)? {
        let has_other_agent = channel.members.iter().any(|member| {
            member.session.as_ref() != Some(&named.name) && keeps_channel_in_use(&channel, member)
        });
        if !has_other_agent && channel.routing != Routing::Direct {
            names.push(channel.name);
        }
    }
    Ok(names)
}

/// A team needs a member with a session. In other channels a script counts too, but Ta does not.
fn keeps_channel_in_use(channel: &Channel, member: &Member) -> bool {
    if member.has_session() {
        return true;
    }
    channel.routing == Routing::Everyone && member.is_agent() && member.handle != Handle::ta()
}

/// Takes an agent out of its channels, and deletes it. Its transcripts stay.
pub struct DeleteAgent {
    pub name: SessionName,
    /// The channels that the user has agreed to lose. One that has gained another agent since
    /// stays.
    pub doomed: Vec<ChannelName>,
}

impl Operation for DeleteAgent {
    /// The agent, and the channels that have gone with it.
    type Reply = (NamedAgent, Vec<ChannelName>);

    fn needs_operator(&self, cx: &Context<'_>) -> Result<Option<&'static str>> {
        engine::removal_needs_operator(cx.home, &self.name)
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let named = show::require(cx.home, &self.name)?;
        let mut destroyed = sole_channels(cx, &named)?;
        destroyed.retain(|channel| self.doomed.contains(channel));
        for channel in &destroyed {
            cx.call(DestroyChannel(channel.clone()))?;
        }

        for channel in members::channels_of(cx, &named.name)? {
            let member = channel.member_of_session(&named.name);
            let handles = member.iter().map(|member| member.handle.clone()).collect();
            cx.call(RemoveMembers {
                channel: channel.name,
                handles,
            })?;
        }

        engine::forget_session(cx, &named.name)?;
        let lock = cx.home.lock_sessions()?;
        cx.home.retire(&show::require(cx.home, &named.name)?)?;
        drop(lock);

        stop::stop(cx.home, &named)?;
        Ok((named, destroyed))
    }
}
