//! Keeps a sweep cheap: a file that had nothing unseen is not opened again until it changes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::seen;
use crate::Result;
use crate::protocol::{ChannelName, FileName, text};
use crate::runtime::locked;
use crate::store::channel::folder::Folder;

/// Keeps a crowded channel's signatures for the next server, eight bytes each.
const FILE: &str = "settled.v1";

/// The file is written again once this many signatures are new.
const MAX_UNSAVED: usize = 64;

/// The sorted signatures of the files that had no unseen blocks, and how many of them are not saved.
type Signatures = (Vec<u64>, usize);

#[derive(Clone, Debug, Default)]
pub struct Settled(Arc<Mutex<HashMap<ChannelName, Signatures>>>);

fn saved(folder: &Folder) -> Option<Vec<u64>> {
    let bytes = seen::state_dir(folder)
        .ok()?
        .read(FILE, u32::MAX.into())
        .ok()??;
    Some(
        bytes
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_le_bytes)
            .collect(),
    )
}

impl Settled {
    /// The files that have unseen blocks, or cannot be looked at.
    pub fn sift(&self, folder: &Folder) -> Result<Vec<FileName>> {
        let known = locked(&self.0).remove(&folder.name);
        let (before, mut unsaved) = known.unwrap_or_else(|| (saved(folder).unwrap_or_default(), 0));
        let mut files = folder.files()?;
        let mut now = Vec::new();
        files.retain(|file| {
            // The signature is taken before the check, so a write in between counts as a change.
            let Some(signature) = folder.signature(file) else {
                return true;
            };
            let signature = signature.hash as u64 ^ text::digest(file.to_string().as_bytes());
            if before.binary_search(&signature).is_err() {
                if seen::has_unseen(folder, file) != Ok(false) {
                    return true;
                }
                unsaved += 1;
            }
            now.push(signature);
            false
        });
        now.sort_unstable();
        if unsaved > MAX_UNSAVED {
            let bytes: Vec<u8> = now.iter().flat_map(|it| it.to_le_bytes()).collect();
            // Without it, the next server only starts more slowly.
            let _ = seen::state_dir(folder).and_then(|dir| dir.write(FILE, &bytes));
            unsaved = 0;
        }
        locked(&self.0).insert(folder.name.clone(), (now, unsaved));
        Ok(files)
    }
}
