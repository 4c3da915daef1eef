//! Creating, changing and deleting agents.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::providers;
use crate::agents::CANCEL_GRACE;
use crate::error::Kind;
use crate::fs::ids;
use crate::ops::channel::members;
use crate::ops::session::register;
use crate::protocol::agent::{Agent, Face, Policy, ProviderName, Role, Thinking};
use crate::protocol::language::Language;
use crate::protocol::queue::Pause;
use crate::protocol::rule::Rule;
use crate::protocol::text::shell_word;
use crate::protocol::variables::Variable;
use crate::protocol::{
    Channel, ChannelName, Handle, Line, Member, NamedAgent, Routing, Session, SessionName,
};
use crate::store::{Activity, Disk, EngineFiles, Home, Summary, Transcript, Turns, read_env_file};
use crate::{Error, Result};

const NAMES: [&str; 24] = [
    "alder", "birch", "cedar", "dahlia", "elm", "fern", "ginkgo", "hazel", "iris", "juniper",
    "kelp", "larch", "maple", "nettle", "olive", "poppy", "quince", "rowan", "sage", "thyme",
    "umber", "violet", "willow", "yarrow",
];

const STOP_POLL: Duration = Duration::from_millis(10);

/// What to choose or change. `Some(None)` goes back to the provider's default.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    pub provider: Option<ProviderName>,
    pub model: Option<Option<Line>>,
    pub thinking: Option<Option<Thinking>>,
    pub permissions: Option<Policy>,
    pub role: Option<Role>,
    pub face: Option<Face>,
    pub trusted: Option<bool>,
    pub allow: Vec<Rule>,
    pub disallow: Vec<Rule>,
    pub env: Vec<Variable>,
    pub unset_env: Vec<String>,
    pub env_file: Option<Option<PathBuf>>,
}

impl Choices {
    pub(crate) fn apply(&self, home: &Home, agent: &mut Agent) -> Result<()> {
        if let Some(provider) = &self.provider {
            providers::require(home, provider)?;
            // One provider's model means nothing to another.
            agent.model.take_if(|_| agent.provider != *provider);
            agent.provider = provider.clone();
        }
        agent.model = self.model.clone().unwrap_or(agent.model.take());
        agent.thinking = self.thinking.unwrap_or(agent.thinking);
        agent.permissions = self.permissions.or(agent.permissions);
        agent.role = self.role.clone().unwrap_or(std::mem::take(&mut agent.role));
        agent.face = self.face.unwrap_or(agent.face);
        agent.trusted = self.trusted.unwrap_or(agent.trusted);
        self.apply_rules(&mut agent.allow)?;
        self.apply_variables(home, agent)
    }

    /// Whether they give the agent more than it had, or change what its program runs.
    pub fn need_operator(&self) -> bool {
        self.permissions.is_some()
            || self.trusted == Some(true)
            || self.env_file.is_some()
            || !(self.allow.is_empty() && self.env.is_empty() && self.unset_env.is_empty())
    }

    fn apply_rules(&self, rules: &mut Vec<Rule>) -> Result<()> {
        if let Some(unknown) = self.disallow.iter().find(|rule| !rules.contains(rule)) {
            return Err(Error::not_found(format!(
                "it has no rule {}",
                shell_word(unknown.as_str())
            ))
            .hint("see those that it has: ta agent show"));
        }
        rules.retain(|rule| !self.disallow.contains(rule));
        for rule in &self.allow {
            if !rules.contains(rule) {
                rules.push(rule.clone());
            }
        }
        Ok(())
    }

    fn apply_variables(&self, home: &Home, agent: &mut Agent) -> Result<()> {
        if let Some(file) = &self.env_file {
            let find = |file: &PathBuf| {
                read_env_file(file)?;
                std::path::absolute(file).map_err(|cause| Error::io("find", file, cause))
            };
            agent.env_file = file.as_ref().map(find).transpose()?;
        }
        if self.env.is_empty() && self.unset_env.is_empty() {
            return Ok(());
        }
        let mut variables = home.variables(&agent.id)?;
        variables.retain(|name, _| !self.unset_env.contains(name));
        variables.extend(self.env.iter().map(|it| (it.name.clone(), it.value.clone())));
        home.save_variables(&agent.id, variables)
    }
}

pub fn require(home: &Home, name: &SessionName) -> Result<NamedAgent> {
    let named = register::find(home, name)?.and_then(Session::into_agent);
    named.ok_or_else(|| Language::current().no_such_agent(name))
}

/// Agents and sessions share one namespace, and an agent's name must give it a handle.
fn check_name(home: &Home, name: &SessionName, own: Option<&SessionName>) -> Result<Handle> {
    let handle = Handle::slug(name.as_str()).filter(|handle| {
        !handle.is_reserved()
            && *handle != Handle::ta()
            && !name.resembles(&SessionName::assistant())
    });
    let handle = handle.ok_or_else(|| {
        Error::refused(format!(
            "{name} cannot be an agent's name: it is reserved, or gives no handle"
        ))
        .hint("start it with an ASCII letter")
    })?;
    match home.session_names()?.iter().find(|taken| taken.resembles(name) && Some(*taken) != own) {
        Some(taken) => {
            Err(Error::refused(format!("an agent or session named {taken} already exists"))
                .hint("choose another name"))
        }
        None => Ok(handle),
    }
}

fn unused_name(home: &Home) -> Result<SessionName> {
    let taken = home.session_names()?;
    let numbered = (2..).flat_map(|number| NAMES.map(|name| format!("{name}-{number}")));
    let mut names =
        NAMES.map(String::from).into_iter().chain(numbered).filter_map(|name| name.parse().ok());
    let free = names.find(|name| !taken.iter().any(|taken| taken.resembles(name)));
    free.ok_or_else(|| Error::failed("no name is free"))
}

pub(crate) enum Naming {
    /// With no name, an unused one is picked.
    Chosen(Option<SessionName>),
    Assistant,
}

/// `prepare` runs before anyone can see the agent.
pub(crate) fn create_with(
    home: &Home,
    naming: Naming,
    dir: PathBuf,
    choices: &Choices,
    prepare: impl FnOnce(&NamedAgent) -> Result<()>,
) -> Result<NamedAgent> {
    let dir = register::folder(&dir)?;
    let provider = choices.provider.clone().map_or_else(|| providers::default(home), Ok)?;
    providers::require(home, &provider)?;
    let _lock = home.lock_sessions()?;
    let (stem, name) = match naming {
        Naming::Assistant => (Handle::ta(), SessionName::assistant()),
        Naming::Chosen(name) => {
            let name = name.map_or_else(|| unused_name(home), Ok)?;
            (check_name(home, &name, None)?, name)
        }
    };
    let id = format!("{stem}-{}", &ids::hex(1)?[..8]).parse()?;
    let worn: Vec<Face> = home.agents()?.iter().map(|named| named.agent.face).collect();
    let (face, role) = (Face::least_used(&worn), Role::default());
    let mut agent = Agent {
        id,
        provider,
        model: None,
        thinking: None,
        permissions: None,
        role,
        face,
        conversation: 1,
        trusted: false,
        allow: Vec::new(),
        env_file: None,
    };
    choices.apply(home, &mut agent)?;
    let named = NamedAgent { name, dir, agent };
    prepare(&named)?;
    home.save_session(&named.clone().into())?;
    Ok(named)
}

/// With no name, an unused one is picked.
pub fn create(
    home: &Home,
    name: Option<SessionName>,
    dir: PathBuf,
    choices: &Choices,
) -> Result<NamedAgent> {
    create_with(home, Naming::Chosen(name), dir, choices, |_| Ok(()))
}

pub(crate) fn change(
    home: &Home,
    name: &SessionName,
    apply: impl FnOnce(&mut NamedAgent) -> Result<()>,
) -> Result<NamedAgent> {
    require(home, name)?;
    let _lock = home.lock_sessions()?;
    let mut named = require(home, name)?;
    let dir = named.dir.clone();
    apply(&mut named)?;
    // Trust is given to a folder.
    named.agent.trusted &= named.dir == dir;
    home.save_session(&named.clone().into())?;
    Ok(named)
}

/// Takes effect with its next turn.
pub fn set(home: &Home, name: &SessionName, choices: &Choices) -> Result<NamedAgent> {
    change(home, name, |named| choices.apply(home, &mut named.agent))
}

/// Opens a new conversation, in another folder if one is given.
pub fn restart(home: &Home, name: &SessionName, dir: Option<PathBuf>) -> Result<NamedAgent> {
    let dir = dir.map(|dir| register::folder(&dir)).transpose()?;
    let named = change(home, name, |named| {
        named.agent.conversation = named.agent.conversation.saturating_add(1);
        named.dir = dir.unwrap_or(named.dir.clone());
        Ok(())
    })?;
    stop(home, &named)?;
    Ok(named)
}

/// Cancels the turn that is under way, wherever it runs, and waits for it. False if there was none.
pub fn stop(home: &Home, named: &NamedAgent) -> Result<bool> {
    let turns = Turns::open(home, &named.agent.id)?;
    if turns.activity()? == Activity::Idle {
        return Ok(false);
    }
    turns.request_stop()?;
    let started = Instant::now();
    while turns.is_stop_requested() && turns.activity()? != Activity::Idle {
        if started.elapsed() > CANCEL_GRACE + Duration::from_secs(1) {
            let message = format!(
                "{} has not stopped: the process that runs it does not respond",
                named.name
            );
            return Err(Error::new(Kind::TimedOut, message));
        }
        sleep(STOP_POLL);
    }
    Ok(true)
}

/// Its handle changes too, in each channel where it came from the name.
pub fn rename(disk: &Disk, name: &SessionName, new: &SessionName) -> Result<NamedAgent> {
    let home = disk.home();
    check_name(home, new, Some(&require(home, name)?.name))?;
    let _lock = home.lock_sessions()?;
    let named = require(home, name)?;
    check_name(home, new, Some(&named.name))?;
    let files = EngineFiles::new(home.clone());
    if files.queues()?.iter().any(|queue| queue.session == named.name && !queue.records.is_empty())
    {
        return Err(Error::refused(format!("{name} has jobs under that name")).hint(format!(
            "wait for them, or drop them: desk engine drop {}",
            shell_word(named.name.as_str())
        )));
    }
    let pause = files.pauses()?.into_iter().find(|pause| pause.session_id == named.name);
    if let Some(pause) = pause.clone() {
        files.set_pause(new, Some(Pause { session_id: new.clone(), ..pause }))?;
    }
    home.rename_session(&named.name, new)?;
    if pause.is_some() && named.name != *new {
        files.set_pause(&named.name, None)?;
    }
    let renamed = NamedAgent { name: new.clone(), ..named.clone() };
    home.save_session(&renamed.clone().into())?;
    for channel in members::channels_of(disk, &named.name)? {
        members::rebind(disk, &channel.name, &named.name, new)?;
    }
    Ok(renamed)
}

/// The channels that would go with it, because they have no other agent.
pub fn sole_channels(disk: &Disk, named: &NamedAgent) -> Result<Vec<ChannelName>> {
    let has_other = |channel: &Channel| {
        let counts = |m: &Member| {
            m.has_session()
                || (m.is_agent()
                    && channel.routing == Routing::Everyone
                    && m.handle != Handle::ta())
        };
        channel
            .members
            .iter()
            .any(|member| counts(member) && member.session.as_ref() != Some(&named.name))
    };
    Ok(members::channels_of(disk, &named.name)?
        .into_iter()
        .filter(|c| !has_other(c))
        .map(|c| c.name)
        .collect())
}

/// Takes it out of its channels, and destroys those in `doomed`. Its transcripts stay.
pub fn delete(disk: &Disk, named: &NamedAgent, doomed: &[ChannelName]) -> Result<()> {
    let home = disk.home();
    doomed.iter().try_for_each(|channel| disk.destroy_channel(channel))?;
    for channel in members::channels_of(disk, &named.name)? {
        let handles = channel.member_of_session(&named.name).map(|member| member.handle.clone());
        members::remove(disk, &channel.name, handles.as_slice())?;
    }
    let lock = home.lock_sessions()?;
    home.retire(&require(home, &named.name)?)?;
    drop(lock);
    stop(home, named).map(drop)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AgentState {
    Idle,
    Answering,
}

/// An agent as it stands.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentOverview {
    #[serde(flatten)]
    pub named: NamedAgent,
    pub glyph: char,
    /// The names of its own variables. Their values are never shown.
    pub env: Vec<String>,
    pub state: AgentState,
    /// Where it is answering.
    pub channel: Option<ChannelName>,
    #[serde(flatten)]
    pub summary: Summary,
    pub transcript: Option<PathBuf>,
}

pub fn overview(home: &Home, named: NamedAgent) -> Result<AgentOverview> {
    let transcript = Transcript::find(home, &named.agent.id, named.agent.conversation)?;
    let activity =
        Turns::find(home, &named.agent.id)?.map_or(Ok(Activity::Idle), |turns| turns.activity())?;
    let (state, channel) = match activity {
        Activity::Idle => (AgentState::Idle, None),
        Activity::Answering(channel) => (AgentState::Answering, channel),
    };
    Ok(AgentOverview {
        glyph: named.agent.face.glyph(),
        env: home.variables(&named.agent.id)?.into_keys().collect(),
        summary: transcript.as_ref().map(Transcript::summary).transpose()?.unwrap_or_default(),
        transcript: transcript.map(|transcript| transcript.path()),
        named,
        state,
        channel,
    })
}

/// Grouped by folder.
pub fn list(home: &Home) -> Result<Vec<AgentOverview>> {
    let mut agents = home.agents()?;
    agents.retain(|named| !named.name.is_assistant());
    agents.sort_by(|a, b| a.dir.cmp(&b.dir));
    Ok(agents.into_iter().filter_map(|named| home.or_report(overview(home, named))).collect())
}
