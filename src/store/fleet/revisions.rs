//! `_fleet/`: marks a channel as shared, and records the edits and deletes still to be sent.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::ids;
use crate::fs::json::{self, Versioned};
use crate::protocol::{ChannelName, Conversation, FileName, MessageId};
use crate::store::Disk;
use crate::store::channel::folder::Folder;

const DIR: &str = "_fleet";

/// This file exists while the channel is unshared. Edits are still noted, in case sharing resumes.
const LEFT: &str = "v1.left";

/// A pending edit or delete. It only names the message, whose text is read when it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub file: FileName,
    pub id: MessageId,
    pub is_delete: bool,
}

impl Versioned for Revision {}

/// Records a revision. Call this under the lock and before the change, so that a crash in between
/// costs only a needless send.
pub(crate) fn note(folder: &Folder, revision: Revision) -> Result<()> {
    folder.dir.dir(DIR)?.map_or(Ok(()), |dir| {
        json::write(&dir, &format!("{}.json", ids::hex(1)?), &revision)
    })
}

pub(super) fn revisions(folder: &Folder) -> Result<Vec<(String, Revision)>> {
    let (Some(dir), mut all) = (folder.dir.dir(DIR)?, Vec::new()) else {
        return Ok(Vec::new());
    };
    for name in dir
        .names()?
        .into_iter()
        .filter(|name| name.ends_with(".json"))
    {
        all.extend(
            folder
                .home
                .or_report(json::read(&folder.home, &dir, &name))
                .flatten()
                .map(|revision| (name, revision)),
        );
    }
    Ok(all)
}

impl Disk {
    pub fn is_shared(&self, channel: &ChannelName) -> bool {
        self.open(channel)
            .and_then(|folder| folder.dir.dir(DIR))
            .ok()
            .flatten()
            .is_some_and(|dir| dir.has(LEFT) == Ok(false))
    }

    /// Whether it is shared or has been. `None` if there is no such channel.
    pub fn has_sharing_mark(&self, channel: &ChannelName) -> Result<Option<bool>> {
        Folder::find(self.home(), channel)?
            .map(|folder| folder.dir.has(DIR))
            .transpose()
    }

    pub fn set_shared(&self, channel: &ChannelName, is_shared: bool) -> Result<()> {
        let dir = self.lock(channel)?.dir.ensure_dir(DIR)?;
        if is_shared {
            dir.remove(LEFT)
        } else {
            dir.write(LEFT, b"")
        }
    }

    /// Queues a message to be sent to the other hosts again, as it is now or as deleted.
    pub fn revise_again(&self, at: &Conversation, id: &MessageId) -> Result<()> {
        note(
            &*self.lock(&at.channel)?,
            Revision {
                file: at.file.clone(),
                id: id.clone(),
                is_delete: true,
            },
        )
    }

    /// Returns the pending revisions with their file names. They are read under the lock, so each
    /// has been applied here or never will be.
    pub fn revisions(&self, channel: &ChannelName) -> Result<Vec<(String, Revision)>> {
        if revisions(&self.open(channel)?)?.is_empty() {
            Ok(Vec::new())
        } else {
            revisions(&*self.lock(channel)?)
        }
    }

    pub fn forget_revision(&self, channel: &ChannelName, name: &str) -> Result<()> {
        self.open(channel)?
            .dir
            .dir(DIR)?
            .map_or(Ok(()), |dir| dir.remove(name))
    }
}
