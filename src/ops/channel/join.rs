//! Making the caller a member.

use super::newcomer::{Newcomer, ResolvedNewcomer, Traits};
use crate::Result;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::{Channel, ChannelName, SessionName};
use crate::store::{ChannelChange, change_channel};

/// Makes the caller a member, unless it is one.
pub struct Join(pub ChannelName);

impl Operation for Join {
    type Reply = ();

    fn channels(&self) -> Vec<&ChannelName> {
        vec![&self.0]
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        if add_caller(cx, &mut cx.store.channel(&self.0)?.into())? {
            change_channel(cx.store, &self.0, |change| add_caller(cx, change))?;
        }
        Ok(())
    }
}

/// Returns whether the caller is new.
pub fn add_caller(cx: &Context<'_>, change: &mut ChannelChange) -> Result<bool> {
    let Some(newcomer) = newcomer(cx, &change.channel)? else {
        return Ok(false);
    };
    let added = ResolvedNewcomer::new(cx.home, &newcomer)?.add(change, &Traits::default())?;
    // Nobody may add a member that they could not then speak as.
    cx.author(&change.channel)?;
    Ok(added.is_new)
}

fn newcomer(cx: &Context<'_>, channel: &Channel) -> Result<Option<Newcomer>> {
    let is_outside = |session: &SessionName| channel.member_of_session(session).is_none();
    Ok(
        match (cx.identity.handle.clone(), &cx.identity.session_id) {
            (Some(handle), _) if handle.is_reserved() || channel.member(&handle).is_some() => None,
            (Some(handle), own) => {
                let named: SessionName = handle.as_str().parse()?;
                let registered = find::session(cx.home, own.as_ref().unwrap_or(&named))?;
                Some(
                    match registered.filter(|session| is_outside(&session.name)) {
                        Some(session) => Newcomer::Session {
                            session: session.name,
                            handle: Some(handle),
                        },
                        None => Newcomer::Named(named),
                    },
                )
            }
            (None, Some(session)) if is_outside(session) => Some(Newcomer::Session {
                session: find::require(cx.home, session)?.name,
                handle: None,
            }),
            (None, _) => None,
        },
    )
}
