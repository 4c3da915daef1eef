//! Who is to be added to a channel, and under which handle.

use std::time::Duration;

use crate::fs::home::Home;
use crate::ops::session::find;
use crate::platform::clock;
use crate::protocol::text::shell_word;
use crate::protocol::{
    Channel, ChannelName, Handle, Line, Member, MemberType, Session, SessionName, time,
};
use crate::store::ChannelChange;
use crate::{Error, Result};

/// A name that is taken gets its folder in front, and then that folder's parent.
const MAX_FOLDERS_IN_NAME: usize = 2;

/// Changes to a member's settings. `None` leaves a setting alone, and an empty line clears it.
#[derive(Clone, Debug, Default)]
pub struct MemberChanges {
    pub kind: Option<MemberType>,
    pub role: Option<Line>,
    pub functions: Option<Line>,
    pub supervisor: Option<bool>,
    pub max_idle: Option<Duration>,
}

impl MemberChanges {
    pub(crate) fn apply(&self, member: &mut Member) {
        set_line(&mut member.role, self.role.as_ref());
        set_line(&mut member.functions, self.functions.as_ref());
        member.supervisor = self.supervisor.unwrap_or(member.supervisor);
        member.max_idle = self.max_idle.or(member.max_idle);
        if let Some(kind) = &self.kind {
            member.kind = kind.clone();
        }
    }
}

/// Replaces `line` if there is a new one. An empty line is stored as `None`.
fn set_line(line: &mut Option<Line>, new: Option<&Line>) {
    if let Some(new) = new {
        *line = Some(new.clone());
    }
    if line.as_ref().is_some_and(Line::is_empty) {
        *line = None;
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
    /// This is false if the newcomer was a member already.
    pub is_new: bool,
}

/// A newcomer, with its session looked up.
pub(crate) struct ResolvedNewcomer {
    /// The handles that the member could have, in order of preference.
    handles: Vec<Handle>,
    /// The handles come from the session's name, and nobody has asked for one.
    is_derived: bool,
    session: Option<SessionName>,
    kind: MemberType,
}

/// The handles that a session's name gives, in order of preference: the name alone, then with the
/// session's folder in front, and then with that folder's parent too.
pub(crate) fn derived_handles(name: &SessionName, session: Option<&Session>) -> Vec<Handle> {
    let mut name = name.to_string();
    let mut names = vec![name.clone()];
    if let Some(session) = session {
        for folder in session.dir.iter().rev().take(MAX_FOLDERS_IN_NAME) {
            name = format!("{} {name}", folder.to_string_lossy());
            names.push(name.clone());
        }
    }
    names.iter().filter_map(|name| Handle::slug(name)).collect()
}

pub(super) fn is_free(channel: &Channel, handle: &Handle) -> bool {
    handle.is_available() && channel.member(handle).is_none()
}

impl ResolvedNewcomer {
    pub(crate) fn new(home: &Home, newcomer: &Newcomer) -> Result<Self> {
        match newcomer {
            Newcomer::Named(name) => match find::session(home, name)? {
                Some(session) => Ok(Self::with_session(
                    session.name.clone(),
                    Some(session),
                    None,
                )),
                None => Ok(Self::without_session(&name.as_str().parse()?)),
            },
            Newcomer::Session { session, handle } => {
                let registered = home.session(session)?;
                Ok(Self::with_session(
                    session.clone(),
                    registered,
                    handle.as_ref(),
                ))
            }
        }
    }

    fn with_session(
        name: SessionName,
        registered: Option<Session>,
        handle: Option<&Handle>,
    ) -> Self {
        let handles = match handle {
            Some(handle) => vec![handle.lowercase()],
            None => derived_handles(&name, registered.as_ref()),
        };
        let kind = match registered {
            Some(session) => session.kind,
            None => MemberType::bash(),
        };
        Self {
            handles,
            is_derived: handle.is_none(),
            session: Some(name),
            kind,
        }
    }

    fn without_session(handle: &Handle) -> Self {
        Self {
            handles: vec![handle.lowercase()],
            is_derived: false,
            session: None,
            kind: MemberType::bash(),
        }
    }

    /// Finds the member that already stands for this newcomer.
    fn existing<'a>(&self, channel: &'a Channel) -> Option<&'a Member> {
        let Some(session) = &self.session else {
            return channel.member(self.handles.first()?);
        };
        let member = channel.member_of_session(session)?;
        let has_wanted_handle = self.is_derived || self.handles.contains(&member.handle);
        has_wanted_handle.then_some(member)
    }

    fn free_handle(&self, channel: &Channel) -> Result<Handle> {
        match self.handles.iter().find(|handle| is_free(channel, handle)) {
            Some(handle) => Ok(handle.clone()),
            None => Err(self.no_free_handle(&channel.name)),
        }
    }

    fn no_free_handle(&self, channel: &ChannelName) -> Error {
        let session = match &self.session {
            Some(session) => shell_word(session.as_str()),
            None => "SESSION".into(),
        };

        if !self.is_derived
            && let Some(handle) = self.handles.first()
        {
            if !handle.is_available() {
                return Error::refused(format!("@{handle} is reserved"))
                    .hint("choose another handle");
            }
            let hint =
                format!("to bind it: desk members set {channel} {handle} --session {session}");
            return Error::refused(format!("@{handle} is already a member of #{channel}"))
                .hint(hint);
        }

        let hint = format!("choose one: desk members add {channel} HANDLE --session {session}");
        Error::refused(format!(
            "session {session} gives no free handle in #{channel}"
        ))
        .hint(hint)
    }

    /// Adds the member, or applies `traits` to it if it exists.
    pub(crate) fn add(&self, change: &mut ChannelChange, traits: &MemberChanges) -> Result<Added> {
        let channel = &mut change.channel;
        if let Some(existing) = self.existing(channel) {
            let handle = existing.handle.clone();
            let member = member_mut(channel, &handle)?;
            member.damaged = false;
            traits.apply(member);
            return Ok(Added {
                member: member.clone(),
                is_new: false,
            });
        }

        let handle = self.free_handle(channel)?;
        let mut member = Member::new(handle, self.kind.clone(), self.session.clone());
        member.joined = Line::lossy(&time::stamp(clock::local_time()));
        traits.apply(&mut member);
        channel.members.push(member.clone());
        check_member(channel, &member)?;

        change
            .notes
            .push(join_note(&channel.name, &member).parse()?);
        Ok(Added {
            member,
            is_new: true,
        })
    }
}

fn join_note(channel: &ChannelName, member: &Member) -> String {
    let Member { handle, kind, .. } = member;
    let session = match &member.session {
        Some(session) => session.as_str(),
        None => handle.as_str(),
    };
    format!("@{handle} joined #{channel} — {session} ({kind}).")
}

/// Fails if a new or changed member has a session or a type that it may not have.
pub(super) fn check_member(channel: &Channel, member: &Member) -> Result<()> {
    if member.handle.is_human() && (member.session.is_some() || member.is_agent()) {
        return Err(Error::refused(
            "@human is the operator, and has no session or other type",
        ));
    }
    let Some(session) = &member.session else {
        return Ok(());
    };
    if session.is_assistant() {
        return Err(Error::refused(
            "Ta itself has the tools of ta mcp, and so joins no channel",
        ));
    }

    // A session posts under its member's handle, so it can have only one member in a channel.
    for other in &channel.members {
        if other.session == member.session && other.handle != member.handle {
            return Err(Error::refused(format!(
                "session {session} is in #{} as @{}",
                channel.name, other.handle
            )));
        }
    }
    Ok(())
}

pub(crate) fn member_mut<'a>(channel: &'a mut Channel, handle: &Handle) -> Result<&'a mut Member> {
    let missing = channel.not_a_member(handle);
    channel
        .members
        .iter_mut()
        .find(|member| member.handle == *handle)
        .ok_or(missing)
}
