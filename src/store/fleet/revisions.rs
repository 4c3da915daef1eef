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

/// Whether a channel has a `_fleet/` folder. The folder stays when sharing stops, so it tells a
/// channel that was once shared from a new channel with the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SharingMark {
    /// This home has no channel of that name.
    NoChannel,
    /// The channel has never been shared.
    Unmarked,
    /// The channel is shared, or once was.
    Marked,
}

impl SharingMark {
    pub fn has_channel(self) -> bool {
        self != Self::NoChannel
    }
}

/// A pending edit or delete. It only names the message, whose text is read when it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub file: FileName,
    pub id: MessageId,
    /// Whether to send a delete if the message is gone by then. If the message is still there, its
    /// text is sent as an edit either way.
    pub is_delete: bool,
}

impl Versioned for Revision {}

/// Records a revision, unless the channel has never been shared. Call this under the lock and
/// before the change, so that a crash in between costs only a needless send.
pub(crate) fn note(folder: &Folder, revision: Revision) -> Result<()> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(());
    };
    json::write(&dir, &format!("{}.json", ids::hex(1)?), &revision)
}

/// Lists the pending revisions with their file names. A damaged file is reported and skipped.
pub(super) fn revisions(folder: &Folder) -> Result<Vec<(String, Revision)>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(Vec::new());
    };
    let home = &folder.home;
    let mut revisions = Vec::new();
    for name in dir.names()? {
        if name.ends_with(".json")
            && let Some(Some(revision)) = home.or_report(json::read(home, &dir, &name))
        {
            revisions.push((name, revision));
        }
    }
    Ok(revisions)
}

impl Disk {
    pub fn is_shared(&self, channel: &ChannelName) -> bool {
        if let Ok(folder) = self.open(channel)
            && let Ok(Some(dir)) = folder.dir.dir(DIR)
        {
            return dir.has(LEFT) == Ok(false);
        }
        false
    }

    pub fn sharing_mark(&self, channel: &ChannelName) -> Result<SharingMark> {
        let Some(folder) = Folder::find(self.home(), channel)? else {
            return Ok(SharingMark::NoChannel);
        };
        if folder.dir.has(DIR)? {
            Ok(SharingMark::Marked)
        } else {
            Ok(SharingMark::Unmarked)
        }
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
        let folder = self.lock(&at.channel)?;
        let revision = Revision {
            file: at.file.clone(),
            id: id.clone(),
            is_delete: true,
        };
        note(&folder, revision)
    }

    /// Returns the pending revisions with their file names. They are read under the lock, so each
    /// has been applied here or never will be.
    pub fn revisions(&self, channel: &ChannelName) -> Result<Vec<(String, Revision)>> {
        // There are usually none, and that needs no lock.
        if revisions(&self.open(channel)?)?.is_empty() {
            return Ok(Vec::new());
        }
        let folder = self.lock(channel)?;
        revisions(&folder)
    }

    pub fn forget_revision(&self, channel: &ChannelName, name: &str) -> Result<()> {
        if let Some(dir) = self.open(channel)?.dir.dir(DIR)? {
            dir.remove(name)?;
        }
        Ok(())
    }
}
