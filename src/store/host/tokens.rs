//! `state/tokens/<SHA-256 of the token>.json`: what a member's token allows.

use jiff::Timestamp;
use ring::digest::{Digest, SHA256, digest};
use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::ids;
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, Handle};
use crate::store::Home;

const DIR: &str = "state/tokens";

/// How many hex digits of a token's hash make its id.
const ID_DIGITS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    /// The start of the token's hash, which is not secret.
    pub id: String,
    pub member: Handle,
    pub channels: Vec<ChannelName>,
    pub created_at: Timestamp,
}

impl Versioned for Grant {}

pub(crate) fn hex(digest: Digest) -> String {
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A token is 256 random bits, so a fast hash will do.
fn file_name(token: &str) -> String {
    format!("{}.json", hex(digest(&SHA256, token.as_bytes())))
}

impl Home {
    /// Returns the grant and its token. Only the token's hash is stored.
    pub fn issue_grant(
        &self,
        member: Handle,
        channels: Vec<ChannelName>,
        created_at: Timestamp,
    ) -> Result<(Grant, String)> {
        let token = format!("desk_{}", ids::hex(4)?);
        let name = file_name(&token);
        let grant = Grant {
            id: name[..ID_DIGITS].into(),
            member,
            channels,
            created_at,
        };
        json::write(&self.ensure_dir(DIR)?, &name, &grant)?;
        Ok((grant, token))
    }

    pub fn grant(&self, token: &str) -> Result<Option<Grant>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(None);
        };
        json::read(self, &dir, &file_name(token))
    }

    /// Lists each grant with its file's name, oldest first.
    fn named_grants(&self) -> Result<Vec<(String, Grant)>> {
        let Some(dir) = self.dir(DIR)? else {
            return Ok(Vec::new());
        };
        let mut grants = Vec::new();
        for name in dir.names()? {
            if name.ends_with(".json")
                && let Some(grant) = json::read::<Grant>(self, &dir, &name)?
            {
                grants.push((name, grant));
            }
        }
        grants.sort_by_key(|(_, grant)| grant.created_at);
        Ok(grants)
    }

    /// Lists the grants, oldest first.
    pub fn grants(&self) -> Result<Vec<Grant>> {
        Ok(self
            .named_grants()?
            .into_iter()
            .map(|(_, grant)| grant)
            .collect())
    }

    /// Takes a channel out of every token, so that none reaches a later channel of that name.
    pub fn revoke_channel(&self, channel: &ChannelName) -> Result<()> {
        for (name, mut grant) in self.named_grants()? {
            if grant.channels.len() > 1 && grant.channels.contains(channel) {
                grant.channels.retain(|other| other != channel);
                json::write(&self.ensure_dir(DIR)?, &name, &grant)?;
            }
        }
        // A grant that still has the channel has no other, so it goes altogether.
        self.revoke_grants(|grant| grant.channels.contains(channel))?;
        Ok(())
    }

    /// Returns the grants that it has revoked.
    pub fn revoke_grants(&self, should_revoke: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        let mut revoked = Vec::new();
        for (name, grant) in self.named_grants()? {
            if should_revoke(&grant) {
                let dir = self.ensure_dir(DIR)?;
                dir.remove(&name)?;
                dir.sync()?;
                revoked.push(grant);
            }
        }
        Ok(revoked)
    }
}
