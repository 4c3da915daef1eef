//! Makes a team's channel, sessions and members agree with its file.

use std::time::Duration;

use super::panes;
use super::plan::folder_note;
use crate::error::Kind;
use crate::ops::agent::change;
use crate::ops::agent::create::{self, Naming};
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{Newcomer, Traits};
use crate::ops::{
    AddSession, Choices, Context, CreateChannel, RemoveMembers, RemoveSession, RestartAgent,
    SessionAddress, SetMembers,
};
use crate::protocol::agent::Agent;
use crate::protocol::agent::variables::Variable;
use crate::protocol::team::AgentEntry;
use crate::protocol::text::{excerpt, shell_word};
use crate::protocol::{Handle, Line, Routing, SessionName};
use crate::sandbox::Sandbox;
use crate::store::teams::TeamRecord;
use crate::store::{ChannelChange, change_channel};
use crate::work::repository;
use crate::{Error, Result};

const MAX_ROLE_CHARS: usize = 200;

/// 0.2.0 gave these to every agent of a team.
const FORMER_VARIABLES: [&str; 2] = ["GIT_COMMITTER_EMAIL", "GIT_CONFIG_PARAMETERS"];

/// A script's turn is its work on a task, which may take long.
const COMMAND_PATIENCE: Duration = Duration::from_secs(24 * 3600);

/// One agent of a team's file.
pub(super) struct TeamMember<'a> {
    pub team: &'a TeamRecord,
    pub handle: Handle,
    pub entry: &'a AgentEntry,
    pub session: SessionName,
}

pub(super) fn places(team: &TeamRecord) -> Result<Vec<TeamMember<'_>>> {
    let place = |(handle, entry)| {
        Some(TeamMember {
            team,
            session: team.sessions.get(&handle)?.clone(),
            handle,
            entry,
        })
    };
    Ok(team.file.members()?.into_iter().filter_map(place).collect())
}

impl TeamMember<'_> {
    pub fn dir(&self) -> std::path::PathBuf {
        self.team.worktree(self.handle.as_str())
    }

    pub fn variables(&self, cx: &Context<'_>) -> Result<Vec<Variable>> {
        let port = cx
            .home
            .worktree(&self.team.channel, self.handle.as_str())?
            .map(|it| format!("DESK_PORT={}", it.port));
        let own = self
            .team
            .file
            .env
            .iter()
            .chain(&self.entry.env)
            .map(|(name, value)| format!("{name}={value}"));
        port.into_iter().chain(own).map(|it| it.parse()).collect()
    }

    /// Takes from an agent what this place's file has given it. What the operator has chosen by hand stays.
    fn take_back(&self, agent: &mut Agent) {
        let entry = self.entry;
        let file = &self.team.file;
        agent.allow.retain(|rule| {
            !file.allow.contains(rule) && Some(rule) != file.rule_for_check().as_ref()
        });
        agent
            .permissions
            .take_if(|it| Some(*it) == entry.permissions);
        agent.model.take_if(|it| Some(&*it) == entry.model.as_ref());
        agent.thinking.take_if(|it| Some(*it) == entry.thinking);
        agent.trusted &= !entry.trust;
    }

    fn variable_names(&self, cx: &Context<'_>) -> Result<Vec<String>> {
        let names = self.variables(cx)?.into_iter().map(|it| it.name);
        Ok(names.chain(FORMER_VARIABLES.map(String::from)).collect())
    }

    /// Ends an agent's part in the team. It keeps its conversation, but nothing that the file has granted.
    pub fn vacate(&self, cx: &Context<'_>) -> Result<()> {
        let Some(session) = cx
            .home
            .session(&self.session)?
            .filter(|it| it.dir == self.dir())
        else {
            return Ok(());
        };
        Sandbox {
            channel: self.team.channel.clone(),
            worktree: self.handle.to_string(),
        }
        .stop(cx.home)?;
        if self.entry.command.is_some() {
            return cx.call(RemoveSession(session.name)).map(drop);
        } else if self.entry.terminal.is_some() {
            return panes::close(cx, &session).and_then(|()| panes::revoke(cx, &session.name));
        }
        let choices = Choices {
            unset_env: self.variable_names(cx)?,
            ..Choices::default()
        };
        let changed = change::change(cx.home, &self.session, |named| {
            self.take_back(&mut named.agent);
            choices.apply(cx.home, &mut named.agent)
        });
        changed.map(drop)
    }

    fn mend_agent(&self, cx: &Context<'_>, old: Option<&TeamMember<'_>>) -> Result<()> {
        let (
            AgentEntry {
                role,
                provider,
                model,
                thinking,
                permissions,
                trust,
                ..
            },
            name,
        ) = (self.entry, &self.session);
        let mut choices = Choices {
            provider: provider.clone(),
            model: model.clone().map(Some),
            thinking: thinking.map(Some),
            permissions: *permissions,
            role: Some(
                format!("{role}\n\n{}", folder_note(self.team))
                    .trim_start()
                    .parse()?,
            ),
            trusted: trust.then_some(true),
            allow: self.team.file.rules(),
            env: self.variables(cx)?,
            ..Choices::default()
        };
        let Some(session) = cx.home.session(name)? else {
            return create::create_with(
                cx.home,
                Naming::Chosen(Some(name.clone())),
                self.dir(),
                &choices,
                |_| Ok(()),
            )
            .map(drop);
        };
        if session.dir != self.dir() {
            cx.call(RestartAgent {
                name: name.clone(),
                dir: Some(self.dir()),
            })?;
        }
        choices.unset_env = old.map_or(Ok(Vec::new()), |old| old.variable_names(cx))?;
        let changed = change::change(cx.home, name, |named| {
            old.inspect(|old| old.take_back(&mut named.agent));
            choices.apply(cx.home, &mut named.agent)
        });
        changed.map(drop)
    }

    /// A terminal is registered as it is started.
    fn mend_session(&self, cx: &Context<'_>, old: Option<&TeamMember<'_>>) -> Result<()> {
        let Some(script) = &self.entry.command else {
            return if self.entry.terminal.is_some() {
                Ok(())
            } else {
                self.mend_agent(cx, old)
            };
        };
        let exports = self
            .variables(cx)?
            .into_iter()
            .map(|it| format!("export {}={}; ", it.name, shell_word(&it.value)));
        let connection = SessionAddress::Exec {
            command: String::from_iter(exports) + script.as_str(),
            timeout: Some(COMMAND_PATIENCE),
        };
        cx.call(AddSession {
            name: self.session.clone(),
            connection,
            dir: Some(self.dir()),
            replace: true,
        })
        .map(drop)
    }

    pub fn join(&self, cx: &Context<'_>) -> Result<()> {
        let name = &self.team.channel;
        let handle = &self.handle;
        // A headless agent has its whole role in its own settings.
        let length = if self.entry.terminal.is_some() {
            Line::MAX_BYTES
        } else {
            MAX_ROLE_CHARS
        };
        let traits = Traits {
            role: Some(Line::lossy(&excerpt(self.entry.role.as_str(), length))),
            functions: self
                .entry
                .terminal
                .is_some()
                .then(|| folder_note(self.team)),
            ..Traits::default()
        };
        if cx.store.channel(name)?.member(handle).is_some() {
            let session = Some(Some(self.session.clone()));
            return cx
                .call(SetMembers {
                    channel: name.clone(),
                    handles: vec![handle.clone()],
                    session,
                    muted: None,
                    traits,
                })
                .map(drop);
        }
        members::add(
            cx,
            name,
            &[Newcomer::Session {
                session: self.session.clone(),
                handle: Some(handle.clone()),
            }],
            &traits,
        )
        .map(drop)
    }
}

pub(super) fn mend(cx: &Context<'_>, team: &TeamRecord, old: Option<&TeamRecord>) -> Result<()> {
    let name = &team.channel;
    let goal = &team.file.goal;
    if let Err(Error {
        kind: Kind::NotFound,
        ..
    }) = cx.store.channel(name)
    {
        cx.call(CreateChannel {
            channel: name.clone(),
            goal: goal.clone().unwrap_or_default(),
            routing: Routing::Lead,
        })?;
    }
    let (places, former) = (places(team)?, old.map_or(Ok(Vec::new()), places)?);
    for place in &places {
        place.mend_session(cx, former.iter().find(|it| it.handle == place.handle))?;
        place.join(cx)?;
    }
    let channel = change_channel(cx.store, name, |ChannelChange { channel, .. }| {
        channel.goal = goal.clone().unwrap_or(channel.goal.clone());
        channel.routing = if old.is_none() {
            Routing::Lead
        } else {
            channel.routing
        };
        channel.members.sort_by_key(|member| {
            places
                .first()
                .is_none_or(|lead| lead.handle != member.handle)
        });
        Ok(channel.clone())
    })?;
    // An agent that has left the file keeps its conversation and its worktree.
    let has_left = |it: &&TeamMember<'_>| {
        !team.sessions.contains_key(&it.handle) && channel.member(&it.handle).is_some()
    };
    let handles = Vec::from_iter(former.iter().filter(has_left).map(|it| it.handle.clone()));
    if !handles.is_empty() {
        cx.call(RemoveMembers {
            channel: name.clone(),
            handles,
        })?;
    }
    for place in former
        .iter()
        .filter(|it| !team.sessions.contains_key(&it.handle))
    {
        place.vacate(cx)?;
    }
    Ok(())
}

/// Forgets a team, once its agents have lost what its file has granted them.
pub(super) fn disband(cx: &Context<'_>, team: &TeamRecord) -> Result<()> {
    places(team)?
        .iter()
        .try_for_each(|place| place.vacate(cx))?;
    if let Some(sandbox) = cx.home.sandbox_record(&team.channel)? {
        repository::unmark(&sandbox.git_dir)?;
    }
    cx.home.forget_team(&team.channel)
}
