//! Adding, changing and removing members.

use super::newcomer::{
    Added, Newcomer, ResolvedNewcomer, Traits, check, derived_handles, member_mut,
};
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::{
    Channel, ChannelName, Handle, Member, MemberType, Routing, Session, SessionName,
};
use crate::store::{ChannelChange, change_channel};
use crate::{Error, Result};

pub struct AddMembers {
    pub channel: ChannelName,
    pub newcomers: Vec<Newcomer>,
    pub traits: Traits,
}

impl Operation for AddMembers {
    type Reply = Vec<Added>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        add(cx, &self.channel, &self.newcomers, &self.traits)
    }
}

pub(crate) fn add(
    cx: &Context<'_>,
    channel: &ChannelName,
    newcomers: &[Newcomer],
    traits: &Traits,
) -> Result<Vec<Added>> {
    let candidates = newcomers
        .iter()
        .map(|newcomer| ResolvedNewcomer::new(cx.home, newcomer));
    let candidates: Vec<ResolvedNewcomer> = candidates.collect::<Result<_>>()?;
    change_channel(cx.store, channel, |change| {
        candidates
            .iter()
            .map(|candidate| candidate.add(change, traits))
            .collect()
    })
}

/// What is not given stays as it is.
pub struct SetMembers {
    pub channel: ChannelName,
    pub handles: Vec<Handle>,
    /// `Some(None)` unbinds the session.
    pub session: Option<Option<SessionName>>,
    pub muted: Option<bool>,
    pub traits: Traits,
}

impl SetMembers {
    pub fn muting(channel: ChannelName, handles: Vec<Handle>, muted: bool) -> Self {
        Self {
            channel,
            handles,
            session: None,
            muted: Some(muted),
            traits: Traits::default(),
        }
    }

    /// `kind` is that of the session that is being bound.
    fn apply(
        &self,
        channel: &mut Channel,
        handle: &Handle,
        kind: Option<&MemberType>,
    ) -> Result<Member> {
        let member = member_mut(channel, handle)?;
        let had_session = member.has_session();
        if let Some(session) = &self.session {
            member.session.clone_from(session);
        }
        if let Some(kind) = kind {
            member.kind = kind.clone();
        }
        member.muted = self.muted.unwrap_or(member.muted);
        self.traits.apply(member);
        member.away.take_if(|_| member.session.is_some());
        let member = member.clone();
        keeps_an_agent(channel, had_session)?;
        check(channel, &member)?;
        Ok(member)
    }
}

impl Operation for SetMembers {
    type Reply = Vec<Member>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let kind = match &self.session {
            Some(Some(name)) => cx.home.session(name)?.map(|session| session.kind),
            _ => None,
        };
        change_channel(cx.store, &self.channel, |change| {
            self.handles
                .iter()
                .map(|handle| self.apply(&mut change.channel, handle, kind.as_ref()))
                .collect()
        })
    }
}

/// Moves a member to the front, which makes it the lead under lead routing.
pub struct SetLead {
    pub channel: ChannelName,
    pub handle: Handle,
}

impl Operation for SetLead {
    type Reply = (Member, Routing);

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Self {
            channel: name,
            handle,
        } = &self;
        change_channel(cx.store, name, |ChannelChange { channel, .. }| {
            let member = channel.require_member(handle)?.clone();
            if !member.has_session() {
                return Err(
                    Error::refused(format!("@{handle} has no session, so it cannot lead")).hint(
                        format!("bind one: desk members set {name} {handle} --session SESSION"),
                    ),
                );
            }
            channel
                .members
                .sort_by_key(|member| member.handle != *handle);
            Ok((member, channel.routing))
        })
    }
}

pub struct RemoveMembers {
    pub channel: ChannelName,
    pub handles: Vec<Handle>,
}

impl Operation for RemoveMembers {
    type Reply = Vec<Member>;

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.channel]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        if self.handles.iter().any(Handle::is_human) {
            return Err(Error::refused(
                "@human is the operator, and stays in every channel",
            ));
        }
        change_channel(
            cx.store,
            &self.channel,
            |ChannelChange { channel, notes, .. }| {
                let mut removed = Vec::new();
                for handle in &self.handles {
                    let member = channel.require_member(handle)?.clone();
                    channel.members.retain(|member| member.handle != *handle);
                    notes.push(format!("@{} left #{}.", member.handle, channel.name).parse()?);
                    removed.push(member);
                }
                keeps_an_agent(channel, removed.iter().any(Member::has_session))?;
                Ok(removed)
            },
        )
    }
}

/// Fails if a team has no agent left. `lost_one` says that a member with a session has just been
/// changed or removed.
fn keeps_an_agent(channel: &Channel, lost_one: bool) -> Result<()> {
    let name = &channel.name;
    if lost_one
        && channel.routing == Routing::Lead
        && channel.members.iter().all(|m| !m.has_session())
    {
        return Err(
            Error::refused(format!("#{name} is a team, and keeps at least one agent")).hint(
                format!("add another first, or delete it: desk channels destroy {name}"),
            ),
        );
    }
    Ok(())
}

/// The channels that a session is a member of.
pub fn channels_of(cx: &Context<'_>, session: &SessionName) -> Result<Vec<Channel>> {
    let names = cx.store.channels()?;
    let channels = names
        .iter()
        .filter_map(|name| cx.home.or_report(cx.store.channel(name)));
    Ok(channels
        .filter(|channel| channel.member_of_session(session).is_some())
        .collect())
}

/// Leaves the members of a session that is being removed with no session, so that nothing is queued
/// for them. A later session of that name gets them back.
pub(crate) fn unbind(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    let member_of = |channel: &Channel| {
        Some((
            channel.name.clone(),
            channel.member_of_session(session)?.handle.clone(),
        ))
    };
    let members: Vec<_> = channels_of(cx, session)?
        .iter()
        .filter_map(member_of)
        .collect();
    if !members.is_empty() {
        cx.home.keep_memberships(session, members.clone())?;
    }
    members.iter().try_for_each(|(name, handle)| {
        change_channel(cx.store, name, |ChannelChange { channel, .. }| {
            member_mut(channel, handle).map(|member| member.session = None)
        })
    })
}

/// Gives a new session the members that [`unbind`] left, and has it briefed on what it has missed.
pub(crate) fn bind_again(cx: &Context<'_>, session: &Session) -> Result<()> {
    cx.home.restore_memberships(&session.name, |name, handle| {
        let Ok(channel) = cx.store.channel(name) else {
            return;
        };
        let Some(member) = channel
            .member(handle)
            .filter(|member| !member.has_session())
        else {
            return;
        };
        cx.home
            .or_report(cx.store.set_briefed(name, member, false).and_then(|()| {
                cx.call(SetMembers {
                    channel: name.clone(),
                    handles: vec![handle.clone()],
                    session: Some(Some(session.name.clone())),
                    muted: None,
                    traits: Traits::default(),
                })
            }));
    })
}

/// Follows a session's new name. A handle that came from the old name comes from the new one.
pub(crate) fn rebind(
    cx: &Context<'_>,
    channel: &ChannelName,
    old: &SessionName,
    new: &SessionName,
) -> Result<()> {
    let session = cx.home.session(new)?;
    change_channel(
        cx.store,
        channel,
        |ChannelChange {
             channel,
             notes,
             renamed,
         }| {
            let Some(was) = channel
                .member_of_session(old)
                .map(|member| member.handle.clone())
            else {
                return Ok(());
            };
            let is_free = |handle: &Handle| {
                *handle == was || (!handle.is_reserved() && channel.member(handle).is_none())
            };
            let derived = derived_handles(new, session.as_ref())
                .into_iter()
                .find(is_free);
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
        },
    )
}
