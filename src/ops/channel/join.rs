//! Making the caller a member.

use super::newcomer::{MemberChanges, Newcomer, ResolvedNewcomer};
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::{Channel, ChannelName, Handle, SessionName};
use crate::store::{ChannelChange, change_channel};

/// Makes the caller a member, unless it is one.
pub struct Join(pub ChannelName);

impl Operation for Join {
    type Reply = ();

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        // A dry run on a copy avoids locking the channel for a caller that is a member already.
        let mut dry_run = ChannelChange::from(cx.store.channel(&self.0)?);
        if add_caller(cx, &mut dry_run)? {
            change_channel(cx.store, &self.0, |change| add_caller(cx, change))?;
        }
        Ok(())
    }
}

/// Adds the caller to a channel. Returns false if it is a member already.
pub fn add_caller(cx: &Context<'_>, change: &mut ChannelChange) -> Result<bool> {
    let Some(newcomer) = caller_as_newcomer(cx, &change.channel)? else {
        return Ok(false);
    };
    let added =
        ResolvedNewcomer::new(cx.home, &newcomer)?.add(change, &MemberChanges::default())?;
    // Nobody may add a member that they could not then speak as.
    cx.author(&change.channel)?;
    Ok(added.is_new)
}

/// Returns `None` if the caller needs no new member in this channel.
fn caller_as_newcomer(cx: &Context<'_>, channel: &Channel) -> Result<Option<Newcomer>> {
    if let Some(handle) = &cx.identity.handle {
        if handle.is_reserved() || channel.member(handle).is_some() {
            return Ok(None);
        }
        return Ok(Some(newcomer_with_handle(cx, channel, handle)?));
    }

    let Some(session) = &cx.identity.session_id else {
        return Ok(None);
    };
    if channel.member_of_session(session).is_some() {
        return Ok(None);
    }
    Ok(Some(Newcomer::Session {
        session: find::require(cx.home, session)?.name,
        handle: None,
    }))
}

/// Binds the handle to the caller's session, or else to the session that is named like the handle.
fn newcomer_with_handle(cx: &Context<'_>, channel: &Channel, handle: &Handle) -> Result<Newcomer> {
    let handle_as_name: SessionName = handle.as_str().parse()?;
    let name = cx.identity.session_id.as_ref().unwrap_or(&handle_as_name);
    if let Some(session) = find::session(cx.home, name)?
        && channel.member_of_session(&session.name).is_none()
    {
        return Ok(Newcomer::Session {
            session: session.name,
            handle: Some(handle.clone()),
        });
    }
    Ok(Newcomer::Named(handle_as_name))
}
