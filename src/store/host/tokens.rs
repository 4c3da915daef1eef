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
    pub fn issue_grant(
        &self,
        member: Handle,
        channels: Vec<ChannelName>,
        created_at: Timestamp,
    ) -> Result<(Grant, String)> {
        let token = format!("desk_{}", ids::hex(4)?);
        let name = file_name(&token);
        let grant = Grant {
            id: name[..10].into(),
            member,
            channels,
            created_at,
        };
        json::write(&self.ensure_dir(DIR)?, &name, &grant).map(|()| (grant, token))
    }

    pub fn grant(&self, token: &str) -> Result<Option<Grant>> {
        self.dir(DIR)?
            .map_or(Ok(None), |dir| json::read(self, &dir, &file_name(token)))
    }

    fn named_grants(&self) -> Result<Vec<(String, Grant)>> {
        let (Some(dir), mut grants) = (self.dir(DIR)?, Vec::new()) else {
            return Ok(Vec::new());
        };
        for name in dir
            .names()?
            .into_iter()
            .filter(|name| name.ends_with(".json"))
        {
            grants.extend(json::read::<Grant>(self, &dir, &name)?.map(|grant| (name, grant)));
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
        self.revoke_grants(|grant| grant.channels.contains(channel))
            .map(drop)
    }

    pub fn revoke_grants(&self, is_it: impl Fn(&Grant) -> bool) -> Result<Vec<Grant>> {
        let revoke = |(name, grant): (String, Grant)| {
            let dir = self.ensure_dir(DIR)?;
            dir.remove(&name).and_then(|()| dir.sync()).map(|()| grant)
        };
        self.named_grants()?
            .into_iter()
            .filter(|(_, grant)| is_it(grant))
            .map(revoke)
            .collect()
    }
}
