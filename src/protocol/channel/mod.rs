//! A channel and its members, as routing and prompts see them.

pub mod limits;
pub mod manifest;

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::agent::ProviderName;
use super::string_type::string_type;
use super::{ChannelName, Handle, HostName, Limits, Line, SessionName};
use crate::{Error, Result};

/// Who a message with no mention is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Routing {
    /// Every agent member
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

/// `human`, or the kind of program behind a member. An open set.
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

    pub fn of_provider(provider: &ProviderName) -> Self {
        let named = || {
            provider
                .as_str()
                .parse()
                .ok()
                .filter(|kind: &Self| !kind.is_human())
        };
        Self::of_program(provider.as_str())
            .or_else(named)
            .unwrap_or_else(Self::bash)
    }

    pub fn is_human(&self) -> bool {
        self.0 == "human"
    }
}

impl FromStr for MemberType {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Handle::slug(text)
            .map(|slug| Self(slug.to_string()))
            .ok_or_else(|| {
                Error::refused(
                    "a member type is a word such as claude-code, codex-cli, bash or human",
                )
            })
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
    pub session: Option<SessionName>,
    #[serde(flatten)]
    pub away: Option<RemoteLocation>,
    pub role: Option<Line>,
    pub functions: Option<Line>,
    pub supervisor: bool,
    /// On a supervisor, how long others may be silent. On another member, how long it may be.
    #[serde(rename = "maxIdleSeconds", default, with = "super::time::seconds")]
    pub max_idle: Option<Duration>,
    pub muted: bool,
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

    /// Returns whether the member has a session, on this host or another.
    pub fn has_session(&self) -> bool {
        self.session.is_some() || self.away.is_some()
    }

    /// Returns the member's session name, or a placeholder if its session is on another host.
    pub fn queue_name(&self) -> Option<SessionName> {
        self.session.clone().or_else(|| {
            Some(SessionName::elsewhere(
                &self.handle,
                &self.away.as_ref()?.host,
            ))
        })
    }

    /// Whether it is an agent or a command that the server can wake, and no person or script.
    pub fn is_session(&self) -> bool {
        self.has_session() && self.is_agent()
    }

    pub fn is_wakeable(&self) -> bool {
        self.is_session() && !self.muted
    }

    /// The session of this home that a message for this member wakes, if any.
    pub fn wakes(&self) -> Option<&SessionName> {
        self.session.as_ref().filter(|_| self.is_wakeable())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub name: ChannelName,
    /// What people call it, in any script. It may be empty.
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

    /// Whether a mention is for every agent. People write `@all` for that, unless it is a member.
    pub fn means_everyone(&self, handle: &Handle) -> bool {
        ["channel", "all", "everyone", "here"]
            .iter()
            .any(|word| handle.is(word))
            && self.member(handle).is_none()
    }

    pub fn require_member(&self, handle: &Handle) -> Result<&Member> {
        self.member(handle).ok_or_else(|| self.not_a_member(handle))
    }

    pub fn not_a_member(&self, handle: &Handle) -> Error {
        let name = &self.name;
        Error::refused(format!("@{handle} is not a member of #{name}")).hint(format!(
            "see desk members list {name}, or add it: desk members add {name} {handle}"
        ))
    }

    pub fn member_of_session(&self, session: &SessionName) -> Option<&Member> {
        self.members
            .iter()
            .find(|member| member.session.as_ref() == Some(session))
    }

    /// `None` unless this channel routes to a lead and has one.
    pub fn lead(&self) -> Option<&Member> {
        let first = self.members.iter().find(|member| member.is_wakeable());
        first.filter(|_| self.routing == Routing::Lead)
    }
}
