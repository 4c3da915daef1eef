//! Channels that route to a lead, as `ta channel` makes and lists them.

use serde::{Deserialize, Serialize};

use super::manage::CreateChannel;
use super::members;
use super::newcomer::{Added, MemberChanges, Newcomer};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::agent::explanations::Language;
use crate::protocol::{Channel, ChannelName, Handle, Line, Routing, SessionName};
use crate::store::{Activity, Home};
use crate::{Error, Result};

/// How many agents a channel may be created with.
pub const MAX_FOUNDERS: usize = 12;

/// Looks up the sessions to add to a channel, without duplicates. They may be agents or terminals.
fn newcomers(home: &Home, names: &[SessionName]) -> Result<Vec<Newcomer>> {
    let mut found: Vec<SessionName> = Vec::new();
    for name in names {
        let session = match find::session(home, name)? {
            Some(session) if !session.name.is_assistant() => session,
            _ => {
                let meant = find::nearest_session(home, name);
                return Err(Language::current().no_such_agent(name, meant));
            }
        };
        if !found.contains(&session.name) {
            found.push(session.name);
        }
    }
    Ok(found.into_iter().map(Newcomer::Named).collect())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelWithLead {
    pub channel: ChannelName,
    pub goal: Line,
    pub routing: Routing,
    pub lead: Option<Handle>,
    /// The members that have a session, in order.
    pub agents: Vec<Handle>,
    pub answering: Vec<Handle>,
    pub messages: u64,
}

/// Whether a session is an agent that is answering in this channel now.
pub fn is_answering(home: &Home, session: &SessionName, channel: &ChannelName) -> bool {
    home.activity_of(session) == Some(Activity::Answering(Some(channel.clone())))
}

fn describe(cx: &Context<'_>, channel: Channel) -> Result<ChannelWithLead> {
    let mut agents = Vec::new();
    let mut answering = Vec::new();
    for member in &channel.members {
        let Some(session) = member.queue_name() else {
            continue;
        };
        agents.push(member.handle.clone());
        if is_answering(cx.home, &session, &channel.name) {
            answering.push(member.handle.clone());
        }
    }

    Ok(ChannelWithLead {
        lead: channel.lead().map(|lead| lead.handle.clone()),
        agents,
        answering,
        messages: cx.store.count(&channel.name)?,
        routing: channel.routing,
        channel: channel.name,
        goal: channel.goal,
    })
}

pub struct CreateChannelWithLead {
    pub channel: ChannelName,
    pub goal: Line,
    /// The first agent leads.
    pub agents: Vec<SessionName>,
}

impl Operation for CreateChannelWithLead {
    type Reply = ChannelWithLead;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let founders = newcomers(cx.home, &self.agents)?;
        if !(1..=MAX_FOUNDERS).contains(&founders.len()) {
            let count = founders.len();
            return Err(Error::refused(format!(
                "a channel with a lead starts with 1 to {MAX_FOUNDERS} agents, not {count}"
            )));
        }
        let name = &self.channel;
        cx.call(CreateChannel {
            channel: name.clone(),
            goal: self.goal,
            routing: Routing::Lead,
        })?;
        if let Err(error) = members::add(cx, name, &founders, &MemberChanges::default()) {
            // Such a channel with no agents is of no use, and would keep the name from a second try.
            cx.home.or_report(cx.store.destroy(name));
            return Err(error);
        }
        describe(cx, cx.store.channel(name)?)
    }
}

/// Adds agents after the present members, so the lead does not change.
pub struct AddAgents {
    pub channel: ChannelName,
    pub agents: Vec<SessionName>,
}

impl Operation for AddAgents {
    type Reply = Vec<Added>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let newcomers = newcomers(cx.home, &self.agents)?;
        members::add(cx, &self.channel, &newcomers, &MemberChanges::default())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListChannelsWithLeads {}

impl Operation for ListChannelsWithLeads {
    type Reply = Vec<ChannelWithLead>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut channels = Vec::new();
        for name in cx.channels()? {
            let channel = cx.store.channel(&name);
            match channel.and_then(|channel| describe(cx, channel)) {
                Ok(summary) => channels.push(summary),
                Err(error) => cx.home.report(&error),
            }
        }
        Ok(channels)
    }
}
