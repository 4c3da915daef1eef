//! Names a sandbox, and finds its files and its policy.

use serde::{Deserialize, Serialize};

use super::policy::{Purpose, SandboxPolicy};
use crate::protocol::ChannelName;
use crate::store::Home;
use crate::store::sandboxes::SandboxFiles;
use crate::store::teams::TeamRecord;
use crate::{Error, Result};

/// The sandbox of one worktree, which may or may not be running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sandbox {
    pub channel: ChannelName,
    pub worktree: String,
}

impl Sandbox {
    pub fn files(&self, home: &Home) -> Result<SandboxFiles> {
        SandboxFiles::open(home, &self.channel, &self.worktree)
    }

    /// Returns the team and the member's policy, as the last `desk up` left them.
    pub(super) fn policy(&self, home: &Home) -> Result<(TeamRecord, SandboxPolicy)> {
        let team = home.team(&self.channel)?;
        let record = home.sandbox_record(&self.channel)?;
        if let Some(team) = team
            && let Some(record) = record
            && record.isolation.is_some()
        {
            let policy = SandboxPolicy::new(home, &team, &record, &self.worktree, Purpose::Member)?;
            return Ok((team, policy));
        }
        Err(Error::failed(format!("#{} has no sandbox", self.channel))
            .hint("the operator makes one with: desk up"))
    }
}
