//! `teams/<channel>/approvals/`: a person's approvals, as desk 0.2.0 recorded them.
//!
//! They are read once, when the ledger takes over a team's tasks.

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
}
