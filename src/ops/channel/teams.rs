//! Teams: channels that route to a lead.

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

/// How many agents a team may be created with.
pub const MAX_FOUNDERS: usize = 12;

/// Looks up the sessions to add to a team, without duplicates. They may be agents or terminals.
fn newcomers(home: &Home, names: &[SessionName]) -> Result<Vec<Newcomer>> {
    let mut found: Vec<SessionName> = Vec::new();
    for name in names {
        let session = match find::session(home, name)? {
            Some(session) if !session.name.is_assistant() => session,
            _ => return Err(Language::current().no_such_agent(name)),
        };
        if !found.contains(&session.name) {
            found.push(session.name);
        }
    }
    Ok(found.into_iter().map(Newcomer::Named).collect())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Team {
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

fn describe(cx: &Context<'_>, channel: Channel) -> Result<Team> {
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

    Ok(Team {
        lead: channel.lead().map(|lead| lead.handle.clone()),
        agents,
        answering,
        messages: cx.store.count(&channel.name)?,
        routing: channel.routing,
        channel: channel.name,
        goal: channel.goal,
    })
}

pub struct CreateTeam {
    pub channel: ChannelName,
    pub goal: Line,
    /// The first agent leads.
    pub agents: Vec<SessionName>,
}

impl Operation for CreateTeam {
    type Reply = Team;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let founders = newcomers(cx.home, &self.agents)?;
        if !(1..=MAX_FOUNDERS).contains(&founders.len()) {
            let count = founders.len();
            return Err(Error::refused(format!(
                "a team starts with 1 to {MAX_FOUNDERS} agents, not {count}"
            )));
        }
        let name = &self.channel;
        cx.call(CreateChannel {
            channel: name.clone(),
            goal: self.goal,
            routing: Routing::Lead,
        })?;
        if let Err(error) = members::add(cx, name, &founders, &MemberChanges::default()) {
            // A team with no agents is of no use, and would keep the name from a second try.
            cx.home.or_report(cx.store.destroy(name));
            return Err(error);
        }
        describe(cx, cx.store.channel(name)?)
    }
}

/// Adds agents after the present members, so the lead does not change.
pub struct AddToTeam {
    pub channel: ChannelName,
    pub agents: Vec<SessionName>,
}

impl Operation for AddToTeam {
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
pub struct ListTeams {}

impl Operation for ListTeams {
    type Reply = Vec<Team>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut teams = Vec::new();
        for name in cx.channels()? {
            let channel = cx.store.channel(&name);
            match channel.and_then(|channel| describe(cx, channel)) {
                Ok(team) => teams.push(team),
                Err(error) => cx.home.report(&error),
            }
        }
        Ok(teams)
    }
}
