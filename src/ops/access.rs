//! Tokens that are tied to one member and some channels, and what their holders may reach.

use jiff::Timestamp;

use super::channel::members;
use super::identity;
use crate::error::Kind;
use crate::protocol::wire::Identity;
use crate::protocol::{ChannelName, Handle};
use crate::store::{Disk, Grant, Home, Store};
use crate::{Error, Result};

#[derive(Clone, Debug)]
pub enum Scope {
    /// Whoever has the home's files, or its own token.
    Home,
    Member(Grant),
}

fn forbidden(message: String) -> Error {
    Error::new(Kind::Forbidden, message)
        .hint("the operator sees what it is for with: desk token list")
}

impl Scope {
    pub fn require_home(&self) -> Result<()> {
        match self {
            Self::Home => Ok(()),
            Self::Member(_) => Err(forbidden("this token is for channels only".into())),
        }
    }

    /// Says the same of a channel whether or not it exists.
    pub fn require(&self, store: &dyn Store, channel: &ChannelName) -> Result<()> {
        match self {
            Self::Home => Ok(()),
            Self::Member(grant) if grant.channels.contains(channel) => {
                store.channel(channel)?.require_member(&grant.member).map(drop)
            }
            Self::Member(_) => Err(forbidden(format!("this token is not for #{channel}"))),
        }
    }

    pub fn channels(&self, store: &dyn Store) -> Result<Vec<ChannelName>> {
        let mut names = store.channels()?;
        names.retain(|name| self.require(store, name).is_ok());
        Ok(names)
    }

    /// Makes `claimed` who the caller is.
    pub fn identify(&self, claimed: &mut Identity) -> Result<()> {
        let Self::Member(Grant { member, .. }) = self else { return Ok(()) };
        if let Some(other) = claimed.handle.as_ref().filter(|handle| *handle != member) {
            return Err(forbidden(format!("this token is for @{member}, not @{other}")));
        }
        *claimed = Identity::from(member.clone());
        Ok(())
    }

    pub fn admit(
        &self,
        store: &dyn Store,
        channel: &ChannelName,
        claimed: &mut Identity,
    ) -> Result<()> {
        self.require(store, channel).and_then(|()| self.identify(claimed))
    }
}

/// Adds the member where it is none yet. Returns the token, which is kept nowhere.
pub fn create_token(
    disk: &Disk,
    caller: &Identity,
    member: Handle,
    mut channels: Vec<ChannelName>,
) -> Result<(Grant, String)> {
    identity::require_operator(caller, "tokens cannot be created")?;
    if member.is_reserved() {
        return Err(Error::refused(format!("@{member} is reserved, and gets no token"))
            .hint("name the runner, such as ci"));
    }
    channels.sort();
    channels.dedup();
    channels.iter().try_for_each(|channel| disk.channel(channel).map(drop))?;
    let holder = Identity::from(member.clone());
    channels.iter().try_for_each(|channel| members::join(disk, channel, &holder))?;
    disk.home().issue_grant(member, channels, Timestamp::now())
}

/// `which` is a token's id, or a member, all of whose tokens go.
pub fn revoke_tokens(home: &Home, caller: &Identity, which: &str) -> Result<Vec<Grant>> {
    identity::require_operator(caller, "tokens cannot be revoked")?;
    let revoked = home.revoke_grants(|grant| {
        grant.id == which || grant.member.is(which.trim_start_matches('@'))
    })?;
    if revoked.is_empty() {
        return Err(Error::not_found("no token has that id or member").hint("see desk token list"));
    }
    Ok(revoked)
}
