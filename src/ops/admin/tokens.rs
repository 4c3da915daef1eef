//! The home's own token, and the tokens of members.

use jiff::Timestamp;

use crate::ops::channel::join::Join;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::nearest;
use crate::protocol::{ChannelName, Handle};
use crate::store::Grant;
use crate::store::host::home_token;
use crate::{Error, Result};

pub struct ShowToken;

impl Operation for ShowToken {
    type Reply = String;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        home_token::token(cx.home)
    }
}

/// Also adds the member to each channel that it is not in. Returns the token, which is not stored.
pub struct CreateToken {
    pub member: Handle,
    pub channels: Vec<ChannelName>,
}

impl Operation for CreateToken {
    type Reply = (Grant, String);

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let Self {
            member,
            mut channels,
        } = self;
        if member.is_reserved() {
            return Err(
                Error::refused(format!("@{member} is reserved, and gets no token"))
                    .hint("name the runner, such as ci"),
            );
        }
        channels.sort();
        channels.dedup();
        // Every channel must exist before the member joins any.
        for channel in &channels {
            cx.store.channel(channel)?;
        }
        let holder = Context {
            identity: member.clone().into(),
            ..cx.clone()
        };
        for channel in &channels {
            holder.call(Join(channel.clone()))?;
        }
        cx.home.issue_grant(member, channels, Timestamp::now())
    }
}

pub struct ListTokens;

impl Operation for ListTokens {
    type Reply = Vec<Grant>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        cx.home.grants()
    }
}

/// Takes a token's id, or a member, all of whose tokens are revoked.
pub struct RevokeTokens(pub String);

impl Operation for RevokeTokens {
    type Reply = Vec<Grant>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let which = self.0.as_str();
        let revoked = cx.home.revoke_grants(|grant| {
            grant.id == which || grant.member.is(which.trim_start_matches('@'))
        })?;
        if revoked.is_empty() {
            let grants = cx.home.grants()?;
            let names = grants
                .iter()
                .flat_map(|grant| [grant.member.as_str(), &grant.id]);
            return Err(Error::not_found("no token has that id or member")
                .hint("see desk token list")
                .or_meant(nearest(which, names)));
        }
        Ok(revoked)
    }
}
