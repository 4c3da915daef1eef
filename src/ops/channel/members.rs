//! Adding, changing and removing members.

use super::newcomer::{
    Added, MemberChanges, Newcomer, ResolvedNewcomer, check_member, derived_handles, is_free,
    member_mut,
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
    pub traits: MemberChanges,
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
    traits: &MemberChanges,
) -> Result<Vec<Added>> {
    let mut resolved = Vec::new();
    for newcomer in newcomers {
        resolved.push(ResolvedNewcomer::new(cx.home, newcomer)?);
    }
    change_channel(cx.store, channel, |change| {
        resolved
            .iter()
            .map(|newcomer| newcomer.add(change, traits))
            .collect()
    })
}

/// Changes members. A field that is `None` stays as it is.
pub struct SetMembers {
    pub channel: ChannelName,
    pub handles: Vec<Handle>,
    /// `Some(None)` unbinds the session.
    pub session: Option<Option<SessionName>>,
    pub muted: Option<bool>,
    pub traits: MemberChanges,
}

impl SetMembers {
    pub fn muting(channel: ChannelName, handles: Vec<Handle>, muted: bool) -> Self {
        Self {
            channel,
            handles,
            session: None,
            muted: Some(muted),
            traits: MemberChanges::default(),
        }
    }

    /// Changes one member. `kind` is the type of the session that is being bound, if there is one.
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
        // A member with a session on this host is no longer on another one.
        if member.session.is_some() {
            member.away = None;
        }

        let member = member.clone();
        if had_session {
            require_an_agent(channel)?;
        }
        check_member(channel, &member)?;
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
        let name = &self.channel;
        let handle = &self.handle;
        change_channel(cx.store, name, |change| {
            let channel = &mut change.channel;
            let lead = channel.require_member(handle)?.clone();
            if !lead.has_session() {
                let message = format!("@{handle} has no session, so it cannot lead");
                let hint = format!("bind one: desk members set {name} {handle} --session SESSION");
                return Err(Error::refused(message).hint(hint));
            }

            // The sort is stable and puts `false` first, so the others keep their order.
            channel
                .members
                .sort_by_key(|member| member.handle != *handle);
            Ok((lead, channel.routing))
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
        change_channel(cx.store, &self.channel, |change| {
            let ChannelChange { channel, notes, .. } = change;
            let mut removed = Vec::new();
            for handle in &self.handles {
                let member = channel.require_member(handle)?.clone();
                channel.members.retain(|member| member.handle != *handle);
                notes.push(format!("@{} left #{}.", member.handle, channel.name).parse()?);
                removed.push(member);
            }

            if removed.iter().any(Member::has_session) {
                require_an_agent(channel)?;
            }
            Ok(removed)
        })
    }
}

/// Fails if a channel with a lead has no agent left.
fn require_an_agent(channel: &Channel) -> Result<()> {
    if channel.routing != Routing::Lead || channel.members.iter().any(Member::has_session) {
        return Ok(());
    }
    let name = &channel.name;
    let message = format!("#{name} has a lead, and keeps at least one agent");
    let hint = format!("add another first, or remove it: desk channels remove {name}");
    Err(Error::refused(message).hint(hint))
}

/// The channels that a session is a member of.
pub fn channels_of(cx: &Context<'_>, session: &SessionName) -> Result<Vec<Channel>> {
    let mut channels = Vec::new();
    for name in cx.store.channels()? {
        if let Some(channel) = cx.home.or_report(cx.store.channel(&name))
            && channel.member_of_session(session).is_some()
        {
            channels.push(channel);
        }
    }
    Ok(channels)
}

/// Unbinds the members of a session that is being removed, so that nothing is queued for them. A
/// later session of that name gets them back.
pub(crate) fn unbind(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    let mut memberships = Vec::new();
    for channel in channels_of(cx, session)? {
        if let Some(member) = channel.member_of_session(session) {
            memberships.push((channel.name.clone(), member.handle.clone()));
        }
    }
    if !memberships.is_empty() {
        cx.home.keep_memberships(session, memberships.clone())?;
    }

    for (name, handle) in &memberships {
        change_channel(cx.store, name, |change| {
            member_mut(&mut change.channel, handle)?.session = None;
            Ok(())
        })?;
    }
    Ok(())
}

/// Gives a new session the members that [`unbind`] left, and has it briefed on what it has missed.
pub(crate) fn restore_bindings(cx: &Context<'_>, session: &Session) -> Result<()> {
    cx.home.restore_memberships(&session.name, |name, handle| {
        if let Ok(channel) = cx.store.channel(name)
            && let Some(member) = channel.member(handle)
            && !member.has_session()
        {
            cx.home
                .or_report(bind_unbriefed(cx, name, member, &session.name));
        }
    })
}

fn bind_unbriefed(
    cx: &Context<'_>,
    channel: &ChannelName,
    member: &Member,
    session: &SessionName,
) -> Result<()> {
    let is_briefed = false;
    cx.store.set_briefed(channel, member, is_briefed)?;
    cx.call(SetMembers {
        channel: channel.clone(),
        handles: vec![member.handle.clone()],
        session: Some(Some(session.clone())),
        muted: None,
        traits: MemberChanges::default(),
    })?;
    Ok(())
}

/// Points a member at its session's new name. If its handle was derived from the old name, it gets
/// one that is derived from the new name.
pub(crate) fn rebind(
    cx: &Context<'_>,
    channel: &ChannelName,
    old_name: &SessionName,
    new_name: &SessionName,
) -> Result<()> {
    let session = cx.home.session(new_name)?;
    change_channel(cx.store, channel, |change| {
        let channel = &mut change.channel;
        let Some(member) = channel.member_of_session(old_name) else {
            return Ok(());
        };
        let old_handle = member.handle.clone();

        let mut new_handle = old_handle.clone();
        if derived_handles(old_name, session.as_ref()).contains(&old_handle)
            && let Some(handle) = derived_handles(new_name, session.as_ref())
                .into_iter()
                .find(|handle| *handle == old_handle || is_free(channel, handle))
        {
            new_handle = handle;
        }

        let member = member_mut(channel, &old_handle)?;
        member.handle = new_handle.clone();
        member.session = Some(new_name.clone());
        if new_handle != old_handle {
            let note = format!("@{old_handle} is now @{new_handle}.");
            change.notes.push(note.parse()?);
            change.renamed.push((old_handle, new_handle));
        }
        Ok(())
    })
}
