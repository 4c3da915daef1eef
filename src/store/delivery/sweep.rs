//! Keeps a sweep cheap: a file that had nothing unseen is not opened again until it changes.
//!
//! Such a file is *settled*. It is remembered by its *signature*, a hash of its name and its
//! metadata.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::seen;
use crate::Result;
use crate::protocol::{ChannelName, FileName, text};
use crate::runtime::locked;
use crate::store::channel::folder::Folder;

/// The signatures are saved in this file, eight bytes each, so that the next server need not open
/// every thread of a large channel.
const FILE: &str = "settled.v1";

/// The file is written again once this many signatures are new.
const MAX_UNSAVED: usize = 64;

/// The signatures of one channel's files that had no unseen blocks.
#[derive(Debug)]
struct SettledFiles {
    /// They are sorted.
    signatures: Vec<u64>,
    unsaved_count: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Settled(Arc<Mutex<HashMap<ChannelName, SettledFiles>>>);

fn read_saved(folder: &Folder) -> Option<Vec<u64>> {
    let dir = seen::state_dir(folder).ok()?;
    let bytes = dir.read(FILE, u32::MAX.into()).ok()??;
    let (words, _) = bytes.as_chunks();
    Some(words.iter().copied().map(u64::from_le_bytes).collect())
}

impl Settled {
    /// Returns the files that have unseen blocks or cannot be checked, and remembers the others as
    /// settled.
    pub fn sift(&self, folder: &Folder) -> Result<Vec<FileName>> {
        let known = locked(&self.0).remove(&folder.name);
        let before = known.unwrap_or_else(|| SettledFiles {
            signatures: read_saved(folder).unwrap_or_default(),
            unsaved_count: 0,
        });

        let mut unsettled = Vec::new();
        let mut signatures = Vec::new();
        let mut unsaved_count = before.unsaved_count;
        for file in folder.files()? {
            // The signature is taken before the check, so a write in between counts as a change.
            let Some(signature) = folder.signature(&file) else {
                unsettled.push(file);
                continue;
            };
            let signature = signature.hash as u64 ^ text::digest(file.to_string().as_bytes());
            if before.signatures.binary_search(&signature).is_ok() {
                signatures.push(signature);
            } else if seen::has_unseen(folder, &file) == Ok(false) {
                signatures.push(signature);
                unsaved_count += 1;
            } else {
                unsettled.push(file);
            }
        }
        signatures.sort_unstable();

        if unsaved_count > MAX_UNSAVED {
            let bytes: Vec<u8> = signatures
                .iter()
                .copied()
                .flat_map(u64::to_le_bytes)
                .collect();
            // Without the file, the next server only starts more slowly.
            let _ = seen::state_dir(folder).and_then(|dir| dir.write(FILE, &bytes));
            unsaved_count = 0;
        }
        locked(&self.0).insert(
            folder.name.clone(),
            SettledFiles {
                signatures,
                unsaved_count,
            },
        );
        Ok(unsettled)
    }
}
