//! `_asks/<id>`: a message whose author is waiting for answers.
//!
//! The author holds a lock on the file for as long as it waits. The lock, and not the file, shows
//! that the question is open, because the kernel releases it if the author is killed.

use std::io::Write;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use crate::Result;
use crate::fs::dir::Dir;
use crate::fs::json::{self, Versioned};
use crate::fs::lock::Lock;
use crate::protocol::{ChannelName, MessageId, SessionName};
use crate::store::Disk;

const DIR: &str = "_asks";

/// Who waits for whom, as a question's file records it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiter {
    /// The headless agent that asked, if one did. It can do nothing else until it has its answers.
    pub blocked: Option<SessionName>,
    /// The sessions whose answers are awaited.
    pub awaited: Vec<SessionName>,
}

impl Versioned for Waiter {}

/// Keeps a question open until it is dropped.
pub struct OpenQuestion {
    dir: Dir,
    id: MessageId,
    /// The question's lock, or `None` if a retry of the same question holds it.
    lock: Option<Lock>,
}

impl Drop for OpenQuestion {
    fn drop(&mut self) {
        if self.lock.is_some() {
            let _ = self.dir.remove(self.id.as_str());
        }
    }
}

/// Returns whether the author is still waiting. A killed author leaves the file, but not its lock.
pub(crate) fn is_open(folder: &Folder, id: &MessageId) -> bool {
    match folder.dir.dir(DIR) {
        Ok(Some(dir)) => Lock::is_held(&dir, id.as_str()) == Ok(true),
        _ => false,
    }
}

pub(crate) fn open_ids(folder: &Folder) -> Vec<MessageId> {
    let Ok(Some(dir)) = folder.dir.dir(DIR) else {
        return Vec::new();
    };
    let names = dir.names().unwrap_or_default();
    names
        .iter()
        .filter_map(|name| name.parse().ok())
        .filter(|id| is_open(folder, id))
        .collect()
}

impl Disk {
    pub fn open_question(
        &self,
        channel: &ChannelName,
        id: &MessageId,
        waiter: &Waiter,
    ) -> Result<OpenQuestion> {
        let dir = self.open(channel)?.dir.ensure_dir(DIR)?;
        let lock = Lock::try_take(&dir, id.as_str())?;
        if let Some(lock) = &lock {
            let bytes = json::encode(waiter)?;
            let mut file = lock.file();
            file.set_len(0)
                .and_then(|()| file.write_all(&bytes))
                .map_err(|cause| dir.error("write", id.as_str(), cause))?;
        }
        Ok(OpenQuestion {
            dir,
            id: id.clone(),
            lock,
        })
    }

    pub fn question_ids(&self, channel: &ChannelName) -> Result<Vec<MessageId>> {
        Ok(open_ids(&self.open(channel)?))
    }

    pub fn open_questions(&self, channel: &ChannelName) -> Result<Vec<Waiter>> {
        let folder = self.open(channel)?;
        let Some(dir) = folder.dir.dir(DIR)? else {
            return Ok(Vec::new());
        };
        Ok(open_ids(&folder)
            .iter()
            .filter_map(|id| json::read_cache(&dir, id.as_str()))
            .collect())
    }
}
