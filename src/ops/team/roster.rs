//! Makes a team's channel, sessions and members agree with its file.

use std::path::PathBuf;
use std::time::Duration;

use super::panes;
use super::plan::folder_note;
use crate::Result;
use crate::error::Kind;
use crate::ops::agent::change;
use crate::ops::agent::create::{self, Naming};
use crate::ops::channel::members;
use crate::ops::channel::newcomer::{MemberChanges, Newcomer};
use crate::ops::{
    AddSession, Choices, Context, CreateChannel, RemoveMembers, RemoveSession, RestartAgent,
    SessionAddress, SetMembers,
};
use crate::protocol::agent::Agent;
use crate::protocol::agent::variables::Variable;
use crate::protocol::team::AgentEntry;
use crate::protocol::text::{shell_word, whole_words};
use crate::protocol::{Channel, Handle, Line, Routing, SessionName};
use crate::sandbox::Sandbox;
use crate::store::teams::TeamRecord;
use crate::store::{ChannelChange, change_channel};
use crate::work::repository;

const MAX_ROLE_CHARS: usize = 200;

/// desk 0.2.0 gave these variables to every agent of a team. They are removed along with the file's
/// own.
const FORMER_VARIABLES: [&str; 2] = ["GIT_COMMITTER_EMAIL", "GIT_CONFIG_PARAMETERS"];

/// A script's turn is its work on a task, which may take long.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// One agent of a team's file.
pub(super) struct TeamMember<'a> {
    pub team: &'a TeamRecord,
    pub handle: Handle,
    pub entry: &'a AgentEntry,
    pub session: SessionName,
}

pub(super) fn members(team: &TeamRecord) -> Result<Vec<TeamMember<'_>>> {
    let mut members = Vec::new();
    for (handle, entry) in team.file.members()? {
        if let Some(session) = team.sessions.get(&handle).cloned() {
            members.push(TeamMember {
                team,
                handle,
                entry,
                session,
            });
        }
    }
    Ok(members)
}

/// Makes the channel and the sessions agree with `team`. `old` is what they agreed with before.
pub(super) fn reconcile(
    cx: &Context<'_>,
    team: &TeamRecord,
    old: Option<&TeamRecord>,
) -> Result<()> {
    let name = &team.channel;
    if cx
        .store
        .channel(name)
        .is_err_and(|error| error.kind == Kind::NotFound)
    {
        cx.call(CreateChannel {
            channel: name.clone(),
            goal: team.file.goal.clone().unwrap_or_default(),
            routing: Routing::Lead,
        })?;
    }

    let current = members(team)?;
    let mut former = match old {
        Some(old) => members(old)?,
        None => Vec::new(),
    };
    for member in &current {
        let before = former.iter().find(|other| other.handle == member.handle);
        member.ensure_session(cx, before)?;
        member.join(cx)?;
    }

    let channel = change_channel(cx.store, name, |ChannelChange { channel, .. }| {
        if let Some(goal) = &team.file.goal {
            channel.goal = goal.clone();
        }
        // A new team may take over an existing channel. Later, the operator's choice of routing
        // stays.
        if old.is_none() {
            channel.routing = Routing::Lead;
        }
        // The file's first agent leads, and a channel's lead is its first member.
        if let Some(lead) = current.first() {
            channel
                .members
                .sort_by_key(|member| member.handle != lead.handle);
        }
        Ok(channel.clone())
    })?;

    former.retain(|member| !team.sessions.contains_key(&member.handle));
    remove(cx, &channel, &former)
}

/// Removes the agents that have left the file. Each keeps its conversation and its worktree.
fn remove(cx: &Context<'_>, channel: &Channel, departed: &[TeamMember<'_>]) -> Result<()> {
    let mut handles = Vec::new();
    for member in departed {
        if channel.member(&member.handle).is_some() {
            handles.push(member.handle.clone());
        }
    }
    if !handles.is_empty() {
        let channel = channel.name.clone();
        cx.call(RemoveMembers { channel, handles })?;
    }
    for member in departed {
        member.leave(cx)?;
    }
    Ok(())
}

/// Forgets a team, once its agents have lost what its file has granted them.
pub(super) fn disband(cx: &Context<'_>, team: &TeamRecord) -> Result<()> {
    for member in members(team)? {
        member.leave(cx)?;
    }
    if let Some(sandbox) = cx.home.sandbox_record(&team.channel)? {
        repository::unmark(&sandbox.git_dir)?;
    }
    cx.ledger()?.forget_landing(&team.channel)?;
    cx.home.forget_team(&team.channel)
}

impl TeamMember<'_> {
    pub fn dir(&self) -> PathBuf {
        self.team.worktree(self.handle.as_str())
    }

    /// The worktree's own variables, then the team's variables, and then the agent's own.
    pub fn variables(&self, cx: &Context<'_>) -> Result<Vec<Variable>> {
        let mut variables = Vec::new();
        if let Some(worktree) = cx.home.worktree(&self.team.channel, self.handle.as_str())? {
            for (name, value) in self
                .team
                .worktree_variables(self.handle.as_str(), worktree.port)
            {
                variables.push(format!("{name}={value}").parse()?);
            }
        }
        for (name, value) in self.team.file.env.iter().chain(&self.entry.env) {
            variables.push(format!("{name}={value}").parse()?);
        }
        Ok(variables)
    }

    /// Adds the agent to the team's channel, or brings its entry there up to date.
    pub fn join(&self, cx: &Context<'_>) -> Result<()> {
        let channel = &self.team.channel;
        let traits = self.traits();
        if cx.store.channel(channel)?.member(&self.handle).is_some() {
            cx.call(SetMembers {
                channel: channel.clone(),
                handles: vec![self.handle.clone()],
                session: Some(Some(self.session.clone())),
                muted: None,
                traits,
            })?;
            return Ok(());
        }

        let newcomer = Newcomer::Session {
            session: self.session.clone(),
            handle: Some(self.handle.clone()),
        };
        members::add(cx, channel, &[newcomer], &traits)?;
        Ok(())
    }

    /// Only a headless agent has its role in its own settings. The channel then needs only the start
    /// of it, for the other members.
    fn traits(&self) -> MemberChanges {
        let is_headless = self.entry.terminal.is_none() && self.entry.command.is_none();
        let max_chars = if is_headless {
            MAX_ROLE_CHARS
        } else {
            Line::MAX_BYTES
        };
        let role = whole_words(self.entry.role.as_str(), max_chars);
        MemberChanges {
            role: Some(Line::lossy(&role)),
            functions: Some(folder_note(self.team)),
            ..MemberChanges::default()
        }
    }

    /// `old` is this member as the last `desk up` has left it.
    fn ensure_session(&self, cx: &Context<'_>, old: Option<&TeamMember<'_>>) -> Result<()> {
        if let Some(script) = &self.entry.command {
            return self.ensure_command(cx, script.as_str());
        }
        // A terminal is registered as it is started.
        if self.entry.terminal.is_some() {
            return Ok(());
        }
        self.ensure_agent(cx, old)
    }

    fn ensure_command(&self, cx: &Context<'_>, script: &str) -> Result<()> {
        let mut command = String::new();
        for variable in self.variables(cx)? {
            let value = shell_word(&variable.value);
            command.push_str(&format!("export {}={value}; ", variable.name));
        }
        command.push_str(script);

        cx.call(AddSession {
            name: self.session.clone(),
            connection: SessionAddress::Exec {
                command,
                timeout: Some(COMMAND_TIMEOUT),
            },
            dir: Some(self.dir()),
            replace: true,
        })?;
        Ok(())
    }

    fn ensure_agent(&self, cx: &Context<'_>, old: Option<&TeamMember<'_>>) -> Result<()> {
        let name = &self.session;
        let mut choices = self.choices(cx)?;
        let Some(session) = cx.home.session(name)? else {
            let naming = Naming::Chosen(Some(name.clone()));
            create::create_with(cx.home, naming, self.dir(), &choices, |_| Ok(()))?;
            return Ok(());
        };

        if session.dir != self.dir() {
            cx.call(RestartAgent {
                name: name.clone(),
                dir: Some(self.dir()),
            })?;
        }
        if let Some(old) = old {
            choices.unset_env = old.variable_names(cx)?;
        }
        // What the old file has granted goes first, so that a line deleted from it has an effect.
        change::change(cx.home, name, |named| {
            if let Some(old) = old {
                old.revoke(&mut named.agent);
            }
            choices.apply(cx.home, &mut named.agent)
        })?;
        Ok(())
    }

    /// The settings that the file gives a headless agent.
    fn choices(&self, cx: &Context<'_>) -> Result<Choices> {
        let entry = self.entry;
        Ok(Choices {
            provider: entry.provider.clone(),
            model: entry.model.clone().map(Some),
            thinking: entry.thinking.map(Some),
            permissions: entry.permissions,
            role: Some(entry.role.clone()),
            trusted: entry.trust.then_some(true),
            allow: self.team.file.rules(),
            env: self.variables(cx)?,
            ..Choices::default()
        })
    }

    /// Ends an agent's part in the team. It keeps its conversation, but nothing that the file has
    /// granted.
    fn leave(&self, cx: &Context<'_>) -> Result<()> {
        let Some(session) = cx.home.session(&self.session)? else {
            return Ok(());
        };
        // The operator has moved the session, or has given its name to another.
        if session.dir != self.dir() {
            return Ok(());
        }
        let sandbox = Sandbox {
            channel: self.team.channel.clone(),
            worktree: self.handle.to_string(),
        };
        sandbox.stop(cx.home)?;

        if self.entry.command.is_some() {
            cx.call(RemoveSession(session.name))?;
            return Ok(());
        }
        if self.entry.terminal.is_some() {
            panes::close(cx, &session)?;
            return panes::revoke(cx, &session.name);
        }
        let choices = Choices {
            unset_env: self.variable_names(cx)?,
            ..Choices::default()
        };
        change::change(cx.home, &self.session, |named| {
            self.revoke(&mut named.agent);
            choices.apply(cx.home, &mut named.agent)
        })?;
        Ok(())
    }

    /// Takes from an agent what the file has given it. What the operator has chosen by hand stays.
    fn revoke(&self, agent: &mut Agent) {
        let entry = self.entry;
        let file = &self.team.file;
        let check_rule = file.rule_for_check();
        agent
            .allow
            .retain(|rule| !file.allow.contains(rule) && Some(rule) != check_rule.as_ref());
        if agent.permissions == entry.permissions {
            agent.permissions = None;
        }
        if agent.model == entry.model {
            agent.model = None;
        }
        if agent.thinking == entry.thinking {
            agent.thinking = None;
        }
        if entry.trust {
            agent.trusted = false;
        }
    }

    /// The names of all the variables that the team may have given this agent.
    fn variable_names(&self, cx: &Context<'_>) -> Result<Vec<String>> {
        let names = self
            .variables(cx)?
            .into_iter()
            .map(|variable| variable.name);
        Ok(names.chain(FORMER_VARIABLES.map(String::from)).collect())
    }
}
