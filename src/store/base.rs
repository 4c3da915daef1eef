//! `teams/<channel>/base.json`: how far a team's target has followed the user's branch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::ChannelName;
use crate::protocol::team::task::TaskId;
use crate::protocol::team::{Branch, Oid};
use crate::store::Home;

const RECORD: &str = "base.json";

/// Where the user's commits come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BaseSource {
    Branch,
    Upstream,
}

/// A commit of a source that the target has yet to follow.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct IncomingCommit {
    pub source: BaseSource,
    pub commit: Oid,
    /// The commit that the target has followed, if the user has since amended or dropped it.
    pub replaces: Option<Oid>,
    /// The rewrites that the user has taken back, in whole or in part.
    pub restores: Vec<Rewrite>,
}

impl IncomingCommit {
    /// Whether there is something to do even if the target has the commit in its history.
    pub fn goes_against_history(&self) -> bool {
        self.replaces.is_some() || !self.restores.is_empty()
    }
}

/// The target has undone the commits that `old` has and `new` lacks. They are still in its history.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    pub old: Oid,
    pub new: Oid,
}

/// A commit of the user's that has the changes of a task and of all that landed before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Squash {
    pub commit: Oid,
    /// The commit of the newest of those tasks.
    pub of: Oid,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BaseRecord {
    /// The branch that all the rest is about.
    pub branch: Option<Branch>,
    /// That branch's upstream, as in `origin/main`.
    pub upstream: Option<String>,
    pub fetch_failure: Option<String>,
    /// The last commit of each source that the target has followed.
    pub followed: BTreeMap<BaseSource, Oid>,
    /// The merge that is in the landing queue.
    pub queued: Option<IncomingCommit>,
    /// Why no merge can land for now.
    pub hold: Option<String>,
    /// The commits whose merge has conflicted or failed the check, and is not tried again.
    pub failed: Vec<Oid>,
    /// The task that is to settle such a merge.
    pub task: Option<TaskId>,
    /// The newest is last.
    pub squashes: Vec<Squash>,
    /// The newest is last.
    pub rewrites: Vec<Rewrite>,
}

impl Versioned for BaseRecord {}

impl Home {
    pub fn base_record(&self, channel: &ChannelName) -> Result<BaseRecord> {
        let Some(dir) = self.dir(&format!("teams/{channel}"))? else {
            return Ok(BaseRecord::default());
        };
        Ok(json::read(self, &dir, RECORD)?.unwrap_or_default())
    }

    pub fn change_base_record(
        &self,
        channel: &ChannelName,
        change: impl FnOnce(&mut BaseRecord),
    ) -> Result<()> {
        let dir = self.team_dir(channel)?;
        let _lock = Lock::take(&dir, "base.flock")?;
        let old = self.base_record(channel)?;
        let mut new = old.clone();
        change(&mut new);
        if new == old {
            return Ok(());
        }
        json::write(&dir, RECORD, &new)
    }

    pub(super) fn forget_base(&self, channel: &ChannelName) -> Result<()> {
        self.team_dir(channel)?.remove(RECORD)
    }
}
