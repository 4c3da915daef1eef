//! `teams/<channel>/approvals/`: the work that a person has agreed to land.
//!
//! A board's log records approvals too. But that log is in `channels/`, where a sandboxed agent can
//! write, and so could forge one. Only the record here counts.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::board::Task;
use crate::fs::json::{self, Versioned};
use crate::protocol::team::Oid;
use crate::protocol::{ChannelName, MessageId};
use crate::store::Home;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "of", content = "id", rename_all = "camelCase")]
pub enum Approval {
    /// A person has finished the claim that began with this note. Its snapshot is yet to be taken.
    Claim(MessageId),
    Snapshot(Oid),
}

impl Versioned for Approval {}

fn folder(channel: &ChannelName) -> String {
    format!("teams/{channel}/approvals")
}

/// The name includes the task's thread, since a channel that is made anew reuses task ids.
fn file_name(task: &Task) -> String {
    format!("{}-{:016x}.json", task.id, task.thread.digest())
}

impl Home {
    pub fn approval(&self, channel: &ChannelName, task: &Task) -> Result<Option<Approval>> {
        let Some(dir) = self.dir(&folder(channel))? else {
            return Ok(None);
        };
        json::read(self, &dir, &file_name(task))
    }

    pub fn save_approval(
        &self,
        channel: &ChannelName,
        task: &Task,
        approval: &Approval,
    ) -> Result<()> {
        let dir = self.ensure_dir(&folder(channel))?;
        json::write(&dir, &file_name(task), approval)
    }

    pub fn forget_approval(&self, channel: &ChannelName, task: &Task) -> Result<()> {
        if let Some(dir) = self.dir(&folder(channel))? {
            dir.remove(&file_name(task))?;
        }
        Ok(())
    }
}
