//! `_deleted.v1`: a hash of each message that desk has deleted, eight bytes each.
//!
//! It keeps a late retry from posting such a message again. It also tells a message that is gone
//! for good from one that git or an editor may bring back.

use crate::Result;
use crate::protocol::{FileName, Message, MessageId, Place, text};
use crate::store::channel::folder::Folder;

const FILE: &str = "_deleted.v1";

/// At this size, the older half is forgotten. No retry or queued message is that far behind.
const MAX_BYTES: usize = 512 * 1024;

const HASH_BYTES: usize = 8;

fn hash(file: &FileName, id: &MessageId) -> [u8; HASH_BYTES] {
    text::digest(format!("{file} {id}").as_bytes()).to_le_bytes()
}

fn read(folder: &Folder) -> Result<Vec<u8>> {
    // Deleting a long thread can take the file well past `MAX_BYTES`.
    let bytes = folder.dir.read(FILE, 16 * MAX_BYTES as u64)?;
    Ok(bytes.unwrap_or_default())
}

/// Records that these messages are deleted. The caller holds the channel's lock, and calls this
/// before it removes their blocks.
pub fn note(folder: &Folder, places: &[Place]) -> Result<()> {
    let old = read(folder)?;
    if old.len() > MAX_BYTES {
        let forgotten_count = old.len() / HASH_BYTES / 2;
        folder
            .dir
            .write(FILE, &old[forgotten_count * HASH_BYTES..])?;
    }

    let hashes: Vec<u8> = places
        .iter()
        .flat_map(|place| hash(&place.file, &place.id))
        .collect();
    folder.dir.append_records(FILE, &hashes, HASH_BYTES)
}

/// Whether desk has deleted this message.
pub fn has(folder: &Folder, file: &FileName, id: &MessageId) -> Result<bool> {
    let bytes = read(folder)?;
    let (hashes, _) = bytes.as_chunks();
    Ok(hashes.contains(&hash(file, id)))
}

/// Removes the messages that desk has deleted. This reads the record once, however many they are.
pub fn drop_deleted(folder: &Folder, file: &FileName, messages: &mut Vec<Message>) -> Result<()> {
    let bytes = read(folder)?;
    let (hashes, _) = bytes.as_chunks();
    messages.retain(|message| !hashes.contains(&hash(file, &message.id)));
    Ok(())
}
