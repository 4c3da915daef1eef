//! Who is to be added to a channel, and under which handle.

use crate::fs::home::Home;
use crate::ops::session::find;
use crate::platform::clock;
use crate::protocol::text::shell_word;
use crate::protocol::{Channel, Handle, Line, Member, MemberType, Session, SessionName, time};
use crate::store::ChannelChange;
use crate::{Error, Result};
use std::time::Duration;

/// What to change about a member. `None` leaves it; an empty line clears it.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    pub kind: Option<MemberType>,
    pub role: Option<Line>,
    pub functions: Option<Line>,
    pub supervisor: Option<bool>,
    pub max_idle: Option<Duration>,
}

impl Traits {
    pub(crate) fn apply(&self, member: &mut Member) {
        let line =
            |new: &Option<Line>, old: Option<Line>| new.clone().or(old).filter(|l| !l.is_empty());
        member.role = line(&self.role, member.role.take());
        member.functions = line(&self.functions, member.functions.take());
        member.supervisor = self.supervisor.unwrap_or(member.supervisor);
        member.max_idle = self.max_idle.or(member.max_idle);
        if let Some(kind) = &self.kind {
            member.kind = kind.clone();
        }
    }
}

/// Someone to add.
#[derive(Clone, Debug)]
pub enum Newcomer {
    /// The session of this name if there is one, else a member with this handle and no session.
    Named(SessionName),
    /// With no handle, one is derived from the session's name.
    Session {
        session: SessionName,
        handle: Option<Handle>,
    },
}

#[derive(Clone, Debug)]
pub struct Added {
    pub member: Member,
    /// False if it was a member already.
    pub is_new: bool,
}

/// A newcomer, with its session looked up.
pub(crate) struct ResolvedNewcomer {
    /// The handles that it could have, in order of preference.
    handles: Vec<Handle>,
    is_derived: bool,
    session: Option<SessionName>,
    kind: MemberType,
}

/// The session's name, then with its project folder in front, then with that folder's parent.
pub(crate) fn derived_handles(name: &SessionName, session: Option<&Session>) -> Vec<Handle> {
    let folders = session
        .into_iter()
        .flat_map(|session| session.dir.iter().rev().take(2));
    let mut names = vec![name.to_string()];
    for folder in folders {
        names.extend(
            names
                .last()
                .map(|last| format!("{} {last}", folder.to_string_lossy())),
        );
    }
    names.iter().filter_map(|name| Handle::slug(name)).collect()
}

impl ResolvedNewcomer {
    pub(crate) fn new(home: &Home, newcomer: &Newcomer) -> Result<Self> {
        let (name, registered, handle) = match newcomer {
            Newcomer::Named(name) => match find::session(home, name)? {
                Some(session) => (Some(session.name.clone()), Some(session), None),
                None => (None, None, Some(name.as_str().parse()?)),
            },
            Newcomer::Session { session, handle } => (
                Some(session.clone()),
                home.session(session)?,
                handle.clone(),
            ),
        };
        let derived = name
            .iter()
            .flat_map(|name| derived_handles(name, registered.as_ref()));
        Ok(Self {
            is_derived: handle.is_none(),
            handles: handle.map_or_else(|| derived.collect(), |handle| vec![handle.lowercase()]),
            session: name,
            kind: registered.map_or_else(MemberType::bash, |session| session.kind),
        })
    }

    /// Finds the member that already stands for this newcomer.
    fn existing<'a>(&self, channel: &'a Channel) -> Option<&'a Member> {
        match &self.session {
            Some(session) => channel
                .member_of_session(session)
                .filter(|member| self.is_derived || self.handles.contains(&member.handle)),
            None => self
                .handles
                .first()
                .and_then(|handle| channel.member(handle)),
        }
    }

    fn free_handle(&self, channel: &Channel) -> Result<Handle> {
        let name = &channel.name;
        let is_free = |handle: &&Handle| !handle.is_reserved() && channel.member(handle).is_none();
        if let Some(handle) = self.handles.iter().find(is_free) {
            return Ok(handle.clone());
        }
        let session = self
            .session
            .as_ref()
            .map_or("SESSION".into(), |s| shell_word(s.as_str()));
        Err(match self.handles.first().filter(|_| !self.is_derived) {
            Some(handle) if handle.is_reserved() => {
                Error::refused(format!("@{handle} is reserved")).hint("choose another handle")
            }
            Some(handle) => Error::refused(format!("@{handle} is already a member of #{name}"))
                .hint(format!(
                    "to bind it: desk members set {name} {handle} --session {session}"
                )),
            None => Error::refused(format!("session {session} gives no free handle in #{name}"))
                .hint(format!(
                    "choose one: desk members add {name} HANDLE --session {session}"
                )),
        })
    }

    pub(crate) fn add(&self, change: &mut ChannelChange, traits: &Traits) -> Result<Added> {
        let channel = &mut change.channel;
        if let Some(handle) = self.existing(channel).map(|member| member.handle.clone()) {
            let member = member_mut(channel, &handle)?;
            member.damaged = false;
            traits.apply(member);
            return Ok(Added {
                member: member.clone(),
                is_new: false,
            });
        }
        let mut member = Member::new(
            self.free_handle(channel)?,
            self.kind.clone(),
            self.session.clone(),
        );
        member.joined = Line::lossy(&time::stamp(clock::local_time()));
        traits.apply(&mut member);
        channel.members.push(member.clone());
        check(channel, &member)?;
        let Member { handle, kind, .. } = &member;
        let session = member
            .session
            .as_ref()
            .map_or(handle.as_str(), SessionName::as_str);
        change
            .notes
            .push(format!("@{handle} joined #{} — {session} ({kind}).", channel.name).parse()?);
        Ok(Added {
            member,
            is_new: true,
        })
    }
}

/// A session posts under its member's handle, so it can have only one in a channel.
pub(crate) fn check(channel: &Channel, member: &Member) -> Result<()> {
    let Member {
        handle, session, ..
    } = member;
    if handle.is_human() && (session.is_some() || member.is_agent()) {
        return Err(Error::refused(
            "@human is the operator, and has no session or other type",
        ));
    }
    if session.as_ref().is_some_and(SessionName::is_assistant) {
        return Err(Error::refused(
            "Ta itself has the team tools, and so joins no channel",
        ));
    }
    let twin = channel
        .members
        .iter()
        .find(|m| m.session == *session && m.handle != *handle);
    match (session, twin) {
        (Some(session), Some(twin)) => Err(Error::refused(format!(
            "session {session} is in #{} as @{}",
            channel.name, twin.handle
        ))),
        _ => Ok(()),
    }
}

pub(crate) fn member_mut<'a>(channel: &'a mut Channel, handle: &Handle) -> Result<&'a mut Member> {
    let missing = channel.not_a_member(handle);
    channel
        .members
        .iter_mut()
        .find(|member| member.handle == *handle)
        .ok_or(missing)
}
