//! Who is in a channel.

use crate::ops::session::register;
use crate::platform::clock;
use crate::protocol::text::shell_word;
use crate::protocol::wire::Identity;
use crate::protocol::{
    Channel, ChannelName, Handle, Line, Member, MemberType, Routing, Session, SessionName, time,
};
use crate::store::{Disk, Roster, Store};
use crate::{Error, Result};

/// What to change about a member. `None` leaves it; an empty line clears it.
#[derive(Clone, Debug, Default)]
pub struct Traits {
    pub kind: Option<MemberType>,
    pub role: Option<Line>,
    pub functions: Option<Line>,
    pub supervisor: Option<bool>,
}

impl Traits {
    fn apply(&self, member: &mut Member) {
        let line =
            |new: &Option<Line>, old: Option<Line>| new.clone().or(old).filter(|l| !l.is_empty());
        member.role = line(&self.role, member.role.take());
        member.functions = line(&self.functions, member.functions.take());
        member.supervisor = self.supervisor.unwrap_or(member.supervisor);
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
    Session { session: SessionName, handle: Option<Handle> },
}

#[derive(Clone, Debug)]
pub struct Added {
    pub member: Member,
    /// False if it was a member already.
    pub is_new: bool,
}

/// A newcomer, with its session looked up.
struct Candidate {
    /// In order of preference.
    handles: Vec<Handle>,
    is_derived: bool,
    session: Option<SessionName>,
    kind: MemberType,
}

/// The session's name, then with its project folder in front, then with that folder's parent.
fn derived_handles(name: &SessionName, session: Option<&Session>) -> Vec<Handle> {
    let folders = session.into_iter().flat_map(|session| session.dir.iter().rev().take(2));
    let mut names = vec![name.to_string()];
    for folder in folders {
        names.extend(names.last().map(|last| format!("{} {last}", folder.to_string_lossy())));
    }
    names.iter().filter_map(|name| Handle::slug(name)).collect()
}

impl Candidate {
    fn new(disk: &Disk, newcomer: &Newcomer) -> Result<Self> {
        let (name, registered, handle) = match newcomer {
            Newcomer::Named(name) => match register::find(disk.home(), name)? {
                Some(session) => (Some(session.name.clone()), Some(session), None),
                None => (None, None, Some(name.as_str().parse()?)),
            },
            Newcomer::Session { session, handle } => {
                (Some(session.clone()), disk.home().session(session)?, handle.clone())
            }
        };
        let derived = name.iter().flat_map(|name| derived_handles(name, registered.as_ref()));
        Ok(Self {
            is_derived: handle.is_none(),
            handles: handle.map_or_else(|| derived.collect(), |handle| vec![handle.lowercase()]),
            session: name,
            kind: registered.map_or_else(MemberType::bash, |session| session.kind),
        })
    }

    /// The member that this is already, if any.
    fn existing<'a>(&self, channel: &'a Channel) -> Option<&'a Member> {
        match &self.session {
            Some(session) => channel
                .member_of_session(session)
                .filter(|member| self.is_derived || self.handles.contains(&member.handle)),
            None => self.handles.first().and_then(|handle| channel.member(handle)),
        }
    }

    fn free_handle(&self, channel: &Channel) -> Result<Handle> {
        let name = &channel.name;
        let is_free = |handle: &&Handle| !handle.is_reserved() && channel.member(handle).is_none();
        if let Some(handle) = self.handles.iter().find(is_free) {
            return Ok(handle.clone());
        }
        let session = self.session.as_ref().map_or("SESSION".into(), |s| shell_word(s.as_str()));
        Err(match self.handles.first().filter(|_| !self.is_derived) {
            Some(handle) if handle.is_reserved() => {
                Error::refused(format!("@{handle} is reserved")).hint("choose another handle")
            }
            Some(handle) => Error::refused(format!("@{handle} is already a member of #{name}"))
                .hint(format!("to bind it: desk members set {name} {handle} --session {session}")),
            None => Error::refused(format!("session {session} gives no free handle in #{name}"))
                .hint(format!("choose one: desk members add {name} HANDLE --session {session}")),
        })
    }

    fn add(&self, roster: &mut Roster, traits: &Traits) -> Result<Added> {
        let channel = &mut roster.channel;
        if let Some(handle) = self.existing(channel).map(|member| member.handle.clone()) {
            let member = member_mut(channel, &handle)?;
            member.damaged = false;
            traits.apply(member);
            return Ok(Added { member: member.clone(), is_new: false });
        }
        let mut member =
            Member::new(self.free_handle(channel)?, self.kind.clone(), self.session.clone());
        member.joined = Line::lossy(&time::stamp(clock::local_time()));
        traits.apply(&mut member);
        channel.members.push(member.clone());
        check(channel, &member)?;
        let Member { handle, kind, .. } = &member;
        let session = member.session.as_ref().map_or(handle.as_str(), SessionName::as_str);
        roster
            .notes
            .push(format!("@{handle} joined #{} — {session} ({kind}).", channel.name).parse()?);
        Ok(Added { member, is_new: true })
    }
}

/// A session posts under its member's handle, so it can have only one in a channel.
fn check(channel: &Channel, member: &Member) -> Result<()> {
    let Member { handle, session, .. } = member;
    if handle.is_human() && (session.is_some() || member.is_agent()) {
        return Err(Error::refused("@human is the operator, and has no session or other type"));
    }
    if session.as_ref().is_some_and(SessionName::is_assistant) {
        return Err(Error::refused("Ta itself has the team tools, and so joins no channel"));
    }
    let twin = channel.members.iter().find(|m| m.session == *session && m.handle != *handle);
    match (session, twin) {
        (Some(session), Some(twin)) => Err(Error::refused(format!(
            "session {session} is in #{} as @{}",
            channel.name, twin.handle
        ))),
        _ => Ok(()),
    }
}

/// `lost_one` if a member with a session has just been changed or removed.
fn keeps_an_agent(channel: &Channel, lost_one: bool) -> Result<()> {
    let name = &channel.name;
    if lost_one
        && channel.routing == Routing::Lead
        && channel.members.iter().all(|m| !m.has_session())
    {
        return Err(Error::refused(format!("#{name} is a team, and keeps at least one agent"))
            .hint(format!("add another first, or delete it: desk channels destroy {name}")));
    }
    Ok(())
}

fn member_mut<'a>(channel: &'a mut Channel, handle: &Handle) -> Result<&'a mut Member> {
    let missing = channel.not_a_member(handle);
    channel.members.iter_mut().find(|member| member.handle == *handle).ok_or(missing)
}

pub fn add(
    disk: &Disk,
    channel: &ChannelName,
    newcomers: &[Newcomer],
    traits: &Traits,
) -> Result<Vec<Added>> {
    let candidates = newcomers.iter().map(|newcomer| Candidate::new(disk, newcomer));
    let candidates = candidates.collect::<Result<Vec<_>>>()?;
    disk.change_members(channel, |roster| {
        candidates.iter().map(|c| c.add(roster, traits)).collect()
    })
}

/// Makes whoever `identity` names a member, unless it is one.
pub fn join(disk: &Disk, channel: &ChannelName, identity: &Identity) -> Result<()> {
    let roster = disk.channel(channel)?;
    let newcomer = match (identity.handle.clone(), identity.session_id.clone()) {
        (Some(handle), _) if handle.is_reserved() || roster.member(&handle).is_some() => {
            return Ok(());
        }
        (Some(handle), own) => {
            let named: SessionName = handle.as_str().parse()?;
            let registered = register::find(disk.home(), own.as_ref().unwrap_or(&named))?;
            match registered.filter(|session| roster.member_of_session(&session.name).is_none()) {
                Some(session) => Newcomer::Session { session: session.name, handle: Some(handle) },
                None => Newcomer::Named(named),
            }
        }
        (None, Some(session)) if roster.member_of_session(&session).is_none() => {
            Newcomer::Session {
                session: register::require(disk.home(), &session)?.name,
                handle: None,
            }
        }
        (None, _) => return Ok(()),
    };
    add(disk, channel, &[newcomer], &Traits::default()).map(drop)
}

/// `session` is `Some(None)` to unbind.
pub fn set(
    disk: &Disk,
    channel: &ChannelName,
    handles: &[Handle],
    session: Option<Option<SessionName>>,
    traits: &Traits,
) -> Result<Vec<Member>> {
    let registered = session.iter().flatten().next().map(|name| disk.home().session(name));
    let kind = registered.transpose()?.flatten().map(|session| session.kind);
    change_each(disk, channel, handles, |member| {
        member.session = session.clone().unwrap_or_else(|| member.session.take());
        if let Some(kind) = &kind {
            member.kind = kind.clone();
        }
        traits.apply(member);
    })
}

pub fn set_muted(
    disk: &Disk,
    channel: &ChannelName,
    handles: &[Handle],
    muted: bool,
) -> Result<Vec<Member>> {
    change_each(disk, channel, handles, |member| member.muted = muted)
}

fn change_each(
    disk: &Disk,
    channel: &ChannelName,
    handles: &[Handle],
    change: impl Fn(&mut Member),
) -> Result<Vec<Member>> {
    disk.change_members(channel, |Roster { channel, .. }| {
        let change_one = |handle| {
            let member = member_mut(channel, handle)?;
            let had_session = member.has_session();
            change(member);
            member.away.take_if(|_| member.session.is_some());
            let member = member.clone();
            keeps_an_agent(channel, had_session)?;
            check(channel, &member).map(|()| member)
        };
        handles.iter().map(change_one).collect()
    })
}

/// Moves a member to the front, which makes it the lead of a channel that routes to one.
pub fn lead(disk: &Disk, channel: &ChannelName, handle: &Handle) -> Result<Member> {
    disk.change_members(channel, |Roster { channel, .. }| {
        let member = channel.require_member(handle)?.clone();
        if !member.has_session() {
            let name = &channel.name;
            return Err(Error::refused(format!("@{handle} has no session, so it cannot lead"))
                .hint(format!("bind one: desk members set {name} {handle} --session SESSION")));
        }
        channel.members.sort_by_key(|member| member.handle != *handle);
        Ok(member)
    })
}

pub fn remove(disk: &Disk, channel: &ChannelName, handles: &[Handle]) -> Result<Vec<Member>> {
    if handles.iter().any(Handle::is_human) {
        return Err(Error::refused("@human is the operator, and stays in every channel"));
    }
    disk.change_members(channel, |Roster { channel, notes, .. }| {
        let remove_one = |handle: &Handle| {
            let member = channel.require_member(handle)?.clone();
            channel.members.retain(|member| member.handle != *handle);
            notes.push(format!("@{} left #{}.", member.handle, channel.name).parse()?);
            Ok(member)
        };
        let removed = handles.iter().map(remove_one).collect::<Result<Vec<_>>>()?;
        keeps_an_agent(channel, removed.iter().any(Member::has_session)).map(|()| removed)
    })
}

/// The channels that a session is a member of.
pub fn channels_of(disk: &Disk, session: &SessionName) -> Result<Vec<Channel>> {
    let names = disk.channels()?;
    let channels = names.iter().filter_map(|name| disk.home().or_report(disk.channel(name)));
    Ok(channels.filter(|channel| channel.member_of_session(session).is_some()).collect())
}

/// Follows a session's new name. A handle that came from the old name comes from the new one.
pub(crate) fn rebind(
    disk: &Disk,
    channel: &ChannelName,
    old: &SessionName,
    new: &SessionName,
) -> Result<()> {
    let session = disk.home().session(new)?;
    disk.change_members(channel, |Roster { channel, notes, renamed }| {
        let Some(was) = channel.member_of_session(old).map(|member| member.handle.clone()) else {
            return Ok(());
        };
        let is_free = |handle: &Handle| {
            *handle == was || (!handle.is_reserved() && channel.member(handle).is_none())
        };
        let derived = derived_handles(new, session.as_ref()).into_iter().find(is_free);
        let handle = derived
            .filter(|_| derived_handles(old, session.as_ref()).contains(&was))
            .unwrap_or(was.clone());
        let member = member_mut(channel, &was)?;
        (member.handle, member.session) = (handle.clone(), Some(new.clone()));
        if handle != was {
            notes.push(format!("@{was} is now @{handle}.").parse()?);
            renamed.push((was, handle));
        }
        Ok(())
    })
}
