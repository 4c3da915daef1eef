//! Teams: channels that route to a lead. And Ta itself, the agent that can assemble them.

use std::path::{Path, PathBuf};

use serde::Serialize;

use super::members::{self, Added, Newcomer, Traits};
use crate::error::Kind;
use crate::ops::agent::create::{self, Choices};
use crate::ops::agent::providers;
use crate::ops::session::register;
use crate::protocol::agent::{Policy, ProviderName};
use crate::protocol::language::Language;
use crate::protocol::{Channel, ChannelName, Handle, Line, NamedAgent, Routing, SessionName};
use crate::store::{Activity, Disk, Home, Store, Turns};
use crate::{Error, Result};

pub const MAX_FOUNDERS: usize = 12;

const ASSISTANT_ROLE: &str = "You are Ta. Besides your usual tools you have the team tools of the ta server: \
    create_agent, create_channel, add_to_channel, post_to_channel and list_channels. When the user asks for a team, \
    create one agent for each role that the goal needs, put them in a channel with the lead first, post the goal, \
    and report what they answered. Reuse agents and channels that fit.";

/// Terminal sessions may be in a team too.
fn newcomers(home: &Home, names: &[SessionName]) -> Result<Vec<Newcomer>> {
    let mut found: Vec<SessionName> = Vec::new();
    for name in names {
        let session = register::find(home, name)?.filter(|session| !session.name.is_assistant());
        let session = session.ok_or_else(|| Language::current().no_such_agent(name))?;
        found.extend((!found.contains(&session.name)).then_some(session.name));
    }
    Ok(found.into_iter().map(Newcomer::Named).collect())
}

/// The first agent leads.
pub fn create(
    disk: &Disk,
    name: &ChannelName,
    goal: &Line,
    agents: &[SessionName],
) -> Result<Team> {
    let founders = newcomers(disk.home(), agents)?;
    if !(1..=MAX_FOUNDERS).contains(&founders.len()) {
        return Err(Error::refused(format!(
            "a team starts with 1 to {MAX_FOUNDERS} agents, not {}",
            founders.len()
        )));
    }
    disk.create_channel(name, goal, Routing::Lead)?;
    members::add(disk, name, &founders, &Traits::default()).inspect_err(|_| {
        disk.home().or_report(disk.destroy_channel(name));
    })?;
    describe(disk, disk.channel(name)?)
}

/// They join after the others, so the lead stays.
pub fn add(disk: &Disk, name: &ChannelName, agents: &[SessionName]) -> Result<Vec<Added>> {
    members::add(disk, name, &newcomers(disk.home(), agents)?, &Traits::default())
}

#[derive(Clone, Debug, Serialize)]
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
    let activity = || {
        let named = home.session(session).ok()??.into_agent()?;
        Turns::find(home, &named.agent.id).ok()??.activity().ok()
    };
    activity() == Some(Activity::Answering(Some(channel.clone())))
}

fn describe(disk: &Disk, channel: Channel) -> Result<Team> {
    let those = |test: &dyn Fn(&SessionName) -> bool| {
        channel
            .members
            .iter()
            .filter(|m| m.queue_name().as_ref().is_some_and(test))
            .map(|m| m.handle.clone())
            .collect()
    };
    Ok(Team {
        lead: channel.lead().map(|lead| lead.handle.clone()),
        agents: those(&|_| true),
        answering: those(&|session| is_answering(disk.home(), session, &channel.name)),
        messages: disk.count(&channel.name)?,
        routing: channel.routing,
        channel: channel.name,
        goal: channel.goal,
    })
}

pub fn list(disk: &Disk) -> Result<Vec<Team>> {
    let team = |name: &ChannelName| {
        disk.home().or_report(disk.channel(name).and_then(|channel| describe(disk, channel)))
    };
    Ok(disk.channels()?.iter().filter_map(team).collect())
}

/// The most that agents created by a tool may have.
#[derive(Clone, Debug)]
pub struct Bounds {
    pub dir: PathBuf,
    pub permissions: Policy,
}

/// Creates an agent on a model's behalf, which must gain nothing by it.
pub fn recruit(
    home: &Home,
    bounds: &Bounds,
    name: Option<SessionName>,
    dir: Option<&Path>,
    mut choices: Choices,
) -> Result<NamedAgent> {
    let inside = register::folder(&bounds.dir)?;
    let dir = register::folder(&inside.join(dir.unwrap_or(".".as_ref())))?;
    if !dir.starts_with(&inside) {
        return Err(Error::new(
            Kind::Forbidden,
            format!("an agent's folder must be inside {}", inside.display()),
        )
        .hint("the operator can choose any: ta agent create --dir DIR"));
    }
    let provider = choices.provider.take().map_or_else(|| providers::default(home), Ok)?;
    let permissions = providers::require(home, &provider)?.permissions.max(bounds.permissions);
    create::create(
        home,
        name,
        dir,
        &Choices { provider: Some(provider), permissions: Some(permissions), ..choices },
    )
}

/// Ta itself, in a new conversation in the current folder unless it is to go on with the last.
pub fn assistant(home: &Home, provider: Option<ProviderName>, goes_on: bool) -> Result<NamedAgent> {
    let name = SessionName::assistant();
    let choices = Choices { provider, role: Some(ASSISTANT_ROLE.parse()?), ..Choices::default() };
    if home.session(&name)?.is_none() {
        return create::create_with(home, create::Naming::Assistant, ".".into(), &choices, |_| {
            Ok(())
        });
    }
    create::change(home, &name, |named| {
        if !goes_on {
            named.agent.conversation = named.agent.conversation.saturating_add(1);
            named.dir = register::folder(".".as_ref())?;
        }
        choices.apply(home, &mut named.agent)
    })
}
