//! A channel and its members, as routing and prompts see them.

pub mod limits;
pub mod manifest;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::ProviderName;
use super::message::mention::{self, Mention};
use super::string_type::string_type;
use super::{ChannelName, Handle, HostName, Limits, Line, SessionName, nearest};
use crate::{Error, Result};

/// Who a message with no mention is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// Every member that is not a person
    #[default]
    Everyone,
    /// The first unmuted member that has a session
    Lead,
    /// Every member, the operator included. `desk tell` makes such a channel for each session.
    #[value(skip)]
    Direct,
}

impl fmt::Display for Routing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Everyone => "everyone",
            Self::Lead => "lead",
            Self::Direct => "direct",
        })
    }
}

/// `human`, or the kind of program behind a member. Any word is allowed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct MemberType(String);
string_type!(MemberType);

/// Agent programs, by command name, with the member type of each.
const AGENT_PROGRAMS: [(&str, &str); 8] = [
    ("claude", "claude-code"),
    ("codex", "codex-cli"),
    ("opencode", "opencode"),
    ("qwen", "qwen"),
    ("kimi", "kimi"),
    ("grok", "grok"),
    ("gemini", "gemini"),
    ("codebuddy", "codebuddy-code"),
];

impl MemberType {
    pub fn human() -> Self {
        Self("human".into())
    }

    /// A script, or any program that we do not know.
    pub fn bash() -> Self {
        Self("bash".into())
    }

    /// The type of a known agent program.
    pub fn of_program(program: &str) -> Option<Self> {
        let known = AGENT_PROGRAMS.iter().find(|(name, _)| *name == program);
        known.map(|(_, kind)| Self((*kind).to_owned()))
    }

    /// The type of a headless agent. A provider that desk does not know gives its own name, unless
    /// that name is no valid type or would make the agent count as a person.
    pub fn of_provider(provider: &ProviderName) -> Self {
        if let Some(known) = Self::of_program(provider.as_str()) {
            return known;
        }
        match provider.as_str().parse::<Self>() {
            Ok(kind) if !kind.is_human() => kind,
            _ => Self::bash(),
        }
    }

    pub fn is_human(&self) -> bool {
        self.0 == "human"
    }
}

impl FromStr for MemberType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(slug) = Handle::slug(text) else {
            return Err(Error::refused(
                "a member type is a word such as claude-code, codex-cli, bash or human",
            ));
        };
        Ok(Self(slug.to_string()))
    }
}

/// Where a member's session is, if that is on another host.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteLocation {
    pub host: HostName,
    pub headless: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    #[serde(rename = "name")]
    pub handle: Handle,
    #[serde(rename = "type")]
    pub kind: MemberType,
    /// The member's session on this host. A person or a plain script has none.
    pub session: Option<SessionName>,
    /// Set in place of `session` if the member's session is on another host of the fleet.
    #[serde(flatten)]
    pub away: Option<RemoteLocation>,
    pub role: Option<Line>,
    /// What the member is responsible for. Its briefing shows this after its role.
    pub functions: Option<Line>,
    /// The member is woken by every message, and is told of members that stay silent.
    pub supervisor: bool,
    /// How long this member may stay silent before a check-in. On a supervisor, the limit is for
    /// the other members.
    #[serde(rename = "maxIdleSeconds", default, with = "super::time::seconds")]
    pub max_idle: Option<Duration>,
    /// The member is never woken, even when it is mentioned.
    pub muted: bool,
    /// When the member joined, as its manifest gives the time.
    pub joined: Line,
    /// The member's manifest cannot be read, so the other fields come from other records.
    pub damaged: bool,
}

impl Member {
    pub fn new(handle: Handle, kind: MemberType, session: Option<SessionName>) -> Self {
        Self {
            handle,
            kind,
            session,
            away: None,
            role: None,
            functions: None,
            supervisor: false,
            max_idle: None,
            muted: false,
            joined: Line::default(),
            damaged: false,
        }
    }

    pub fn is_agent(&self) -> bool {
        !self.kind.is_human()
    }

    /// Whether the member is a script that only posts and reads, such as a cron job.
    pub fn is_plain_script(&self) -> bool {
        !self.has_session() && self.kind == MemberType::bash()
    }

    /// Returns whether the member has a session, on this host or another.
    pub fn has_session(&self) -> bool {
        self.session.is_some() || self.away.is_some()
    }

    /// Returns the member's session name, or a placeholder if its session is on another host.
    pub fn queue_name(&self) -> Option<SessionName> {
        if let Some(session) = &self.session {
            return Some(session.clone());
        }
        let away = self.away.as_ref()?;
        Some(SessionName::elsewhere(&self.handle, &away.host))
    }

    /// Whether the member is an agent or a command that a server can wake, unlike a person or a
    /// script.
    pub fn is_session(&self) -> bool {
        self.has_session() && self.is_agent()
    }

    pub fn is_wakeable(&self) -> bool {
        self.is_session() && !self.muted
    }

    /// The session of this home that a message for this member wakes, if any.
    pub fn wakes(&self) -> Option<&SessionName> {
        if self.is_wakeable() {
            self.session.as_ref()
        } else {
            None
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub name: ChannelName,
    /// The display name, which may have any characters, or be empty.
    #[serde(default, skip_serializing_if = "Line::is_empty")]
    pub title: Line,
    pub goal: Line,
    pub routing: Routing,
    pub limits: Limits,
    /// The members in the channel's own order, which decides who is the lead.
    pub members: Vec<Member>,
}

impl Channel {
    pub fn member(&self, handle: &Handle) -> Option<&Member> {
        self.members.iter().find(|member| member.handle == *handle)
    }

    /// Whether a mention such as `@all` is for every agent. It is not if a member has that handle.
    pub fn means_everyone(&self, handle: &Handle) -> bool {
        handle.is_everyone() && self.member(handle).is_none()
    }

    pub fn require_member(&self, handle: &Handle) -> Result<&Member> {
        self.member(handle).ok_or_else(|| self.not_a_member(handle))
    }

    pub fn not_a_member(&self, handle: &Handle) -> Error {
        let name = &self.name;
        let add = format!("add it: desk members add {name} {handle}");
        let hint = match self.nearest_handle(handle) {
            Some(meant) => format!("did you mean @{meant}? If not, {add}"),
            None => format!("see desk members list {name}, or {add}"),
        };
        Error::refused(format!("@{handle} is not a member of #{name}")).hint(hint)
    }

    /// The member's handle that an unknown one seems to be a typo of.
    pub fn nearest_handle(&self, unknown: &Handle) -> Option<&Handle> {
        let handles = self.members.iter().map(|member| &member.handle);
        nearest(unknown.as_str(), handles)
    }

    /// The handles that a body mentions, whether or not they are members.
    pub fn mentioned_in(&self, body: &str) -> Vec<Handle> {
        let resolve = |mention: Mention| match mention.with_dashes {
            Some(whole) if self.member(&whole).is_some() => whole,
            _ => mention.handle,
        };
        mention::find(body).into_iter().map(resolve).collect()
    }

    pub fn member_of_session(&self, session: &SessionName) -> Option<&Member> {
        self.members
            .iter()
            .find(|member| member.session.as_ref() == Some(session))
    }

    /// The first member that can be woken, if this channel routes to a lead.
    pub fn lead(&self) -> Option<&Member> {
        if self.routing != Routing::Lead {
            return None;
        }
        self.members.iter().find(|member| member.is_wakeable())
    }
}
