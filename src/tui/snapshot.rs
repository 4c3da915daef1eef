//! What the screen knows of the home, beside the conversation that is open.

use std::collections::{BTreeMap, BTreeSet};

use crate::client::Client;
use crate::error::Kind;
use crate::ops::{
    AgentOverview, ChannelNames, ChannelOverview, ListAgents, ListEvents, ListPermits, ListQueues,
    ListSessions, ReactionsVersion, SurveyChannel,
};
use crate::protocol::queue::{Event, Status};
use crate::protocol::turn::Permit;
use crate::protocol::{ChannelName, Member, Session, SessionName};

const EVENTS_KEPT: usize = 50;

/// The parts of the snapshot to refresh.
#[derive(Default)]
pub struct Survey {
    pub channels: BTreeSet<ChannelName>,
    pub everything: bool,
    /// Asking the engine looks at every pane, so it is done only while that is on the screen.
    pub engine: bool,
    /// It may be put off, and done together with those that follow.
    pub can_wait: bool,
}

impl Survey {
    pub fn and(mut self, next: Self) -> Self {
        self.channels.extend(next.channels);
        Self {
            channels: self.channels,
            everything: self.everything || next.everything,
            engine: self.engine || next.engine,
            can_wait: self.can_wait && next.can_wait,
        }
    }
}

#[derive(Clone, Default)]
pub struct Snapshot {
    pub channels: BTreeMap<ChannelName, ChannelOverview>,
    pub agents: Vec<AgentOverview>,
    pub sessions: Vec<Session>,
    pub permits: Vec<Permit>,
    pub reactions_version: Option<i64>,
    pub statuses: Vec<Status>,
    pub events: Vec<Event>,
    /// Whether a server is running, or `None` until the first survey.
    pub is_served: Option<bool>,
}

impl Snapshot {
    pub fn update(&mut self, client: &Client, survey: &Survey) {
        let mut names = survey.channels.clone();
        if survey.everything {
            names.extend(std::mem::take(&mut self.channels).into_keys());
            names.extend(client.or_report(client.call(ChannelNames)).unwrap_or_default());
        }
        for name in names {
            match client.call(SurveyChannel(name.clone())) {
                Err(error) if error.kind == Kind::NotFound => drop(self.channels.remove(&name)),
                overview => self
                    .channels
                    .extend(client.or_report(overview).map(|overview| (name, overview))),
            }
        }
        self.agents = client.or_report(client.call(ListAgents)).unwrap_or_default();
        self.sessions = client.or_report(client.call(ListSessions)).unwrap_or_default();
        self.sessions.retain(|session| !session.name.is_assistant());
        self.permits = client.or_report(client.call(ListPermits)).unwrap_or_default();
        self.reactions_version = client.or_report(client.call(ReactionsVersion)).flatten();
        self.is_served = Some(client.is_served());
        if survey.engine {
            self.statuses = client.or_report(client.call(ListQueues)).unwrap_or_default();
            self.events = client.or_report(client.call(ListEvents::All)).unwrap_or_default();
            self.events.drain(..self.events.len().saturating_sub(EVENTS_KEPT));
        }
    }

    pub fn agent(&self, name: &SessionName) -> Option<&AgentOverview> {
        self.agents.iter().find(|agent| agent.named.name == *name)
    }

    pub fn agent_of(&self, member: &Member) -> Option<&AgentOverview> {
        self.agent(member.session.as_ref()?)
    }

    pub fn members(&self, channel: &ChannelName) -> &[Member] {
        self.channels.get(channel).map_or(&[], |overview| &overview.channel.members)
    }

    pub fn is_answering(&self, member: &Member, channel: &ChannelName) -> bool {
        self.agent_of(member).is_some_and(|agent| agent.channel.as_ref() == Some(channel))
    }

    /// Describes a channel's activity, such as "alpha, beta answering…".
    pub fn activity(&self, channel: &ChannelName) -> Option<String> {
        let busy = self.members(channel).iter().filter(|member| self.is_answering(member, channel));
        let names: Vec<&str> = busy.map(|member| member.handle.as_str()).collect();
        (!names.is_empty()).then(|| format!("{} answering…", names.join(", ")))
    }
}
