//! Keeps a sweep cheap: a file that had nothing unseen is not opened again until it changes.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, Mutex};

use super::seen;
use crate::Result;
use crate::protocol::{ChannelName, FileName};
use crate::runtime::locked;
use crate::store::channel::folder::Folder;

/// For each channel, the signatures of the files that had no unseen blocks.
#[derive(Clone, Debug, Default)]
pub struct Settled(Arc<Mutex<HashMap<ChannelName, HashSet<u64>>>>);

fn signature(folder: &Folder, file: &FileName) -> Option<u64> {
    let (stat, mut hasher) = (folder.dir.stat(&file.to_string()).ok()??, DefaultHasher::new());
    (file, stat.st_ino, stat.st_size, stat.st_ctime, stat.st_ctime_nsec).hash(&mut hasher);
    Some(hasher.finish())
}

impl Settled {
    /// The files that have unseen blocks, or cannot be looked at.
    pub fn sift(&self, folder: &Folder) -> Result<Vec<FileName>> {
        let mut channels = locked(&self.0);
        let before = channels.remove(&folder.name).unwrap_or_default();
        let (mut files, now) = (folder.files()?, channels.entry(folder.name.clone()).or_default());
        files.retain(|file| {
            // The signature is taken before the check, so a write in between counts as a change.
            let settled = signature(folder, file)
                .filter(|it| before.contains(it) || seen::has_unseen(folder, file) == Ok(false));
            now.extend(settled);
            settled.is_none()
        });
        Ok(files)
    }
}
