//! Posts that land only once. The author chooses a key, and may then retry the post safely.
//!
//! Each used key has a record in `_keys/`. A key holds for ever, so no record is pruned. A record
//! starts as a "loose" file of its own, which can be replaced atomically. So that the folder stays
//! small, the server later moves it into one of 256 "packs", which have a record on each line.

use std::cmp::Reverse;
use std::io::Write;

use serde::{Deserialize, Serialize};

use super::if_latest::require_latest;
use super::messages;
use crate::error::Kind;
use crate::fs::dir::{Dir, OpenMode};
use crate::fs::json::{self, Versioned};
use crate::platform::system;
use crate::protocol::api::wire::Conditions;
use crate::protocol::{ChannelName, Conversation, FileName, Line, Message, MessageId, text};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::store::port::Attempt;
use crate::{Error, Result};

pub(super) const KEYS_DIR: &str = "_keys";
const MAX_LOOSE_RECORDS: usize = 256;

/// Only this many packs are written at once, so that posts do not wait long for the lock.
const PACKS_AT_ONCE: usize = 32;

/// The record of a used key. It is written before its message, so no crash lets a key be used
/// twice.
#[derive(Serialize, Deserialize)]
struct KeyRecord {
    key: Line,
    /// A hash of the file name, the author and the body, which a retry must match.
    digest: u64,
    id: MessageId,
    /// The file's last message before the first attempt, where the search for `id` stops.
    after: Option<MessageId>,
    /// Whether the message was written. If so, a retry adds nothing, even if it has since been
    /// deleted.
    landed: bool,
}

impl Versioned for KeyRecord {}

/// Hashes the parts of a post that a retry under the same key must repeat.
pub fn content_digest(file: &FileName, message: &Message) -> u64 {
    let Message { author, body, .. } = message;
    text::digest(format!("{file}\n{author}\n{body}").as_bytes())
}

pub fn key_is_taken(key: &Line, by: &MessageId) -> Error {
    let message = format!("the key \"{key}\" belongs to another message, {by}");
    Error::new(Kind::Conflict, message)
        .hint("a retry needs the same author, thread, body and attachments; else choose a new key")
}

fn loose_name(key: &Line) -> String {
    format!("{:016x}.json", text::digest(key.as_str().as_bytes()))
}

/// A record goes into the pack for the first two hex digits of its name.
fn pack_name(loose_name: &str) -> String {
    format!("v1.{loose_name:.2}.jsonl")
}

/// Whether a file in `_keys/` is a loose record. The `msg-….json` files in the same folder belong
/// to [`super::answer_ids`].
fn is_loose(name: &str) -> bool {
    name.ends_with(".json") && !name.starts_with("msg-")
}

fn save(folder: &Folder, record: &KeyRecord) -> Result<()> {
    let dir = folder.dir.ensure_dir(KEYS_DIR)?;
    json::write(&dir, &loose_name(&record.key), record)
}

fn read_pack(dir: &Dir, name: &str) -> Result<Vec<KeyRecord>> {
    let bytes = dir.read(name, json::MAX_BYTES)?.unwrap_or_default();
    let lines = bytes.split(|byte| *byte == b'\n');
    let records = lines.filter_map(|line| serde_json::from_slice(line).ok());
    Ok(records.collect())
}

fn find(folder: &Folder, key: &Line) -> Result<Option<KeyRecord>> {
    let Some(dir) = folder.dir.dir(KEYS_DIR)? else {
        return Ok(None);
    };
    let name = loose_name(key);
    if let Some(record) = json::read(&folder.home, &dir, &name)? {
        return Ok(Some(record));
    }
    let pack = read_pack(&dir, &pack_name(&name))?;
    Ok(pack.into_iter().find(|record| record.key == *key))
}

pub fn needs_packing(folder: &Folder) -> Result<bool> {
    let Some(dir) = folder.dir.dir(KEYS_DIR)? else {
        return Ok(false);
    };
    let loose_count = dir.names()?.iter().filter(|name| is_loose(name)).count();
    Ok(loose_count > MAX_LOOSE_RECORDS)
}

/// Packs the largest groups of loose records. The caller holds the channel's lock.
pub fn pack(folder: &Folder) -> Result<()> {
    let dir = folder.dir.ensure_dir(KEYS_DIR)?;
    let mut names = dir.names()?;
    names.retain(|name| is_loose(name));

    // The names are sorted, so the records of one pack are neighbours.
    let mut groups: Vec<_> = names
        .chunk_by(|a, b| pack_name(a) == pack_name(b))
        .collect();
    groups.sort_by_key(|group| Reverse(group.len()));
    for group in groups.into_iter().take(PACKS_AT_ONCE) {
        pack_group(&dir, group)?;
    }
    Ok(())
}

/// Moves loose records into the pack that they share. Those whose posts have not landed stay loose.
fn pack_group(dir: &Dir, loose_names: &[String]) -> Result<()> {
    // The first newline ends any line that a crash has left half written.
    let mut lines = b"\n".to_vec();
    let mut packed_names = Vec::new();
    for name in loose_names {
        if let Some(record) = json::read_cache::<KeyRecord>(dir, name)
            && record.landed
        {
            lines.extend(serde_json::to_vec(&record).unwrap_or_default());
            lines.push(b'\n');
            packed_names.push(name);
        }
    }

    let pack = pack_name(&loose_names[0]);
    let failed = |cause| dir.error("write", &pack, cause);
    let mut file = dir.open_or_create(&pack, OpenMode::Append)?;
    file.write_all(&lines).map_err(failed)?;
    // The pack must be on disk before the loose files go, or a power cut could free their keys.
    system::sync_in_order(&file).map_err(failed)?;
    dir.sync()?;

    for name in packed_names {
        dir.remove(name)?;
    }
    Ok(())
}

impl Disk {
    /// Lists each key that has been used here, with its content's digest and its message's id.
    pub fn keys(&self, channel: &ChannelName) -> Result<Vec<(Line, u64, MessageId)>> {
        let Some(dir) = self.open(channel)?.dir.dir(KEYS_DIR)? else {
            return Ok(Vec::new());
        };
        let mut records = Vec::new();
        for name in dir.names()? {
            if name.ends_with(".jsonl") {
                records.extend(read_pack(&dir, &name)?);
            } else if let Some(record) = json::read_cache(&dir, &name) {
                records.push(record);
            }
        }
        Ok(records
            .into_iter()
            .map(|record| (record.key, record.digest, record.id))
            .collect())
    }
}

/// What is left to do for a post whose conditions hold.
pub enum Admitted {
    /// An earlier try under the same key has landed, with this id.
    Landed(MessageId),
    /// The message is to be appended with this id, unless that is found after `after`.
    New {
        id: MessageId,
        after: Option<MessageId>,
    },
}

/// Checks a post's conditions, and writes nothing. The caller holds the channel's lock.
pub fn admit(
    folder: &Folder,
    to: &Conversation,
    message: &Message,
    attempt: Attempt<'_>,
    conditions: &Conditions,
) -> Result<Admitted> {
    let admitted = if let Some(key) = &conditions.key
        && let Some(record) = find(folder, key)?
    {
        admit_retry(record, key, &to.file, message)?
    } else {
        let after = match attempt {
            Attempt::Repeat { after } => after.cloned(),
            Attempt::First => messages::last_id(folder, &to.file)?,
        };
        let id = message.id.clone();
        Admitted::New { id, after }
    };

    // `--if-latest` is not checked again if an earlier try has appended the message. The condition
    // held then, and the message itself would now break it.
    if let Admitted::New { id, after } = &admitted
        && let Some(latest) = &conditions.if_latest
        && !messages::has_after(folder, &to.file, id, after.as_ref())?
    {
        require_latest(folder, to, latest)?;
    }
    Ok(admitted)
}

/// Admits a post under a key that has a record, if it repeats the first try.
fn admit_retry(
    record: KeyRecord,
    key: &Line,
    file: &FileName,
    message: &Message,
) -> Result<Admitted> {
    if record.key != *key || record.digest != content_digest(file, message) {
        return Err(key_is_taken(&record.key, &record.id));
    }
    if record.landed {
        return Ok(Admitted::Landed(record.id));
    }
    Ok(Admitted::New {
        id: record.id,
        after: record.after,
    })
}

/// Appends and syncs a message that [`admit`] has let through, and records its key.
pub fn append(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    after: Option<&MessageId>,
    key: Option<&Line>,
) -> Result<()> {
    let attempt = Attempt::Repeat { after };
    let Some(key) = key else {
        return messages::append(folder, file, message, attempt)?.sync();
    };

    let mut record = KeyRecord {
        key: key.clone(),
        digest: content_digest(file, message),
        id: message.id.clone(),
        after: after.cloned(),
        landed: false,
    };
    save(folder, &record)?;
    messages::append(folder, file, message, attempt)?.sync()?;

    // The post has succeeded even if this fails, and a retry then finds the message by its id.
    record.landed = true;
    folder.home.or_report(save(folder, &record));
    Ok(())
}
