//! Finding, listing and describing agents.

use std::path::PathBuf;

use serde::Serialize;

use super::{choices, providers};
use crate::Result;
use crate::error::Kind;
use crate::fs::home::Home;
use crate::ops::channel::members;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::agent::Policy;
use crate::protocol::agent::explanations::Language;
use crate::protocol::agent::turn::Ask;
use crate::protocol::{ChannelName, NamedAgent, Session, SessionName};
use crate::store::{Activity, Summary, Transcript, Turns};

pub fn require(home: &Home, name: &SessionName) -> Result<NamedAgent> {
    let named = find::session(home, name)?.and_then(Session::into_agent);
    named.ok_or_else(|| Language::current().no_such_agent(name, find::nearest_session(home, name)))
}

pub struct FindAgent(pub SessionName);

impl Operation for FindAgent {
    type Reply = NamedAgent;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        require(cx.home, &self.0)
    }
}

/// Checks that a turn may be asked for. The caller then runs it, since its steps come as a stream.
pub struct BeginTurn(pub Ask);

impl Operation for BeginTurn {
    type Reply = NamedAgent;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        self.0.check()?;
        require(cx.home, &self.0.agent)
    }
}

/// Lets an agent's next post start a new round, with fresh limits, because a person or a script is
/// asking it directly. This does nothing if the caller is a session, or two agents could keep
/// renewing each other's limits.
pub struct RenewRound(pub SessionName);

impl Operation for RenewRound {
    type Reply = ();

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        if cx.identity.session_id.is_some() {
            return Ok(());
        }
        cx.ledger()?.forget_cause(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    Idle,
    Answering,
}

/// An agent's settings, together with its present state.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentOverview {
    #[serde(flatten)]
    pub named: NamedAgent,
    pub glyph: char,
    /// The names of the agent's own variables. Their values are never shown.
    pub env: Vec<String>,
    pub state: AgentState,
    /// The channel in which the agent is answering now.
    pub channel: Option<ChannelName>,
    #[serde(flatten)]
    pub summary: Summary,
    pub transcript: Option<PathBuf>,
}

pub fn overview(home: &Home, named: NamedAgent) -> Result<AgentOverview> {
    let transcript = Transcript::find(home, &named.agent.id, named.agent.conversation)?;
    let activity = match Turns::find(home, &named.agent.id)? {
        Some(turns) => turns.activity()?,
        None => Activity::Idle,
    };
    let (state, channel) = match activity {
        Activity::Idle => (AgentState::Idle, None),
        Activity::Answering(channel) => (AgentState::Answering, channel),
    };
    let env = home.variables(&named.agent.id)?.into_keys().collect();
    let summary = match &transcript {
        Some(transcript) => transcript.summary()?,
        None => Summary::default(),
    };

    Ok(AgentOverview {
        glyph: named.agent.face.glyph(),
        env,
        summary,
        transcript: transcript.map(|transcript| transcript.path()),
        named,
        state,
        channel,
    })
}

/// Lists the agents, grouped by folder.
pub struct ListAgents;

impl Operation for ListAgents {
    type Reply = Vec<AgentOverview>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let mut agents = cx.home.agents()?;
        agents.retain(|named| !named.name.is_assistant());
        agents.sort_by(|a, b| a.dir.cmp(&b.dir));
        Ok(agents
            .into_iter()
            .filter_map(|named| cx.home.or_report(overview(cx.home, named)))
            .collect())
    }
}

pub struct ShowAgent(pub SessionName);

pub struct AgentDetails {
    pub overview: AgentOverview,
    /// The agent's own policy, or else its provider's.
    pub policy: Policy,
    pub channels: Vec<ChannelName>,
    /// A warning of what the agent runs without, because nobody has trusted its folder.
    pub trust_warning: Option<String>,
}

impl Operation for ShowAgent {
    type Reply = AgentDetails;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let named = require(cx.home, &self.0)?;
        let channels = members::channels_of(cx, &named.name)?;
        Ok(AgentDetails {
            policy: choices::policy(cx.home, &named.agent),
            channels: channels.into_iter().map(|channel| channel.name).collect(),
            trust_warning: cx
                .home
                .or_report(providers::trust_warning(cx.home, &named))
                .flatten(),
            overview: overview(cx.home, named)?,
        })
    }
}

/// Like [`require`], but also finds an agent that has been deleted.
pub(crate) fn require_even_if_deleted(home: &Home, name: &SessionName) -> Result<NamedAgent> {
    match require(home, name) {
        Err(error) if error.kind == Kind::NotFound => home.retired(name)?.ok_or(error),
        named => named,
    }
}
