//! Posts that land only once under a key, which is recorded in `_keys/`.
//!
//! A key holds for ever, so none is pruned. Each starts as a file of its own, and is later packed into
//! one of 256 files, a line for each.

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

pub(super) const KEYS: &str = "_keys";
const MAX_LOOSE: usize = 256;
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
pub fn content_digest(file: &FileName, Message { author, body, .. }: &Message) -> u64 {
    text::digest(format!("{file}\n{author}\n{body}").as_bytes())
}

pub fn key_is_taken(key: &Line, by: &MessageId) -> Error {
    Error::new(
        Kind::Conflict,
        format!("the key \"{key}\" belongs to another message, {by}"),
    )
    .hint("a retry needs the same author, thread, body and attachments; else choose a new key")
}

fn claim_name(key: &Line) -> String {
    format!("{:016x}.json", text::digest(key.as_str().as_bytes()))
}

fn save(folder: &Folder, claim: &KeyRecord) -> Result<()> {
    json::write(
        &folder.dir.ensure_dir(KEYS)?,
        &claim_name(&claim.key),
        claim,
    )
}

/// The pack of the record with this name.
fn pack_name(claim: &str) -> String {
    format!("v1.{claim:.2}.jsonl")
}

fn packed(dir: &Dir, name: &str) -> Result<Vec<KeyRecord>> {
    let bytes = dir.read(name, json::MAX_BYTES)?.unwrap_or_default();
    Ok(bytes
        .split(|byte| *byte == b'\n')
        .filter_map(|it| serde_json::from_slice(it).ok())
        .collect())
}

fn find(folder: &Folder, key: &Line) -> Result<Option<KeyRecord>> {
    let (Some(dir), name) = (folder.dir.dir(KEYS)?, claim_name(key)) else {
        return Ok(None);
    };
    match json::read(&folder.home, &dir, &name)? {
        None => Ok(packed(&dir, &pack_name(&name))?
            .into_iter()
            .find(|it| it.key == *key)),
        loose => Ok(loose),
    }
}

fn is_loose(name: &str) -> bool {
    name.ends_with(".json") && !name.starts_with("msg-")
}

pub fn has_many_loose(folder: &Folder) -> Result<bool> {
    let Some(dir) = folder.dir.dir(KEYS)? else {
        return Ok(false);
    };
    Ok(dir.names()?.iter().filter(|name| is_loose(name)).count() > MAX_LOOSE)
}

/// Packs some of the loose records, few enough that posts do not wait long. The caller holds the
/// channel's lock.
pub fn pack(folder: &Folder) -> Result<()> {
    let dir = folder.dir.ensure_dir(KEYS)?;
    let mut names = dir.names()?;
    names.retain(|name| is_loose(name));
    let mut groups: Vec<_> = names
        .chunk_by(|a, b| pack_name(a) == pack_name(b))
        .collect();
    groups.sort_by_key(|group| Reverse(group.len()));
    for group in groups.into_iter().take(PACKS_AT_ONCE) {
        let mut lines = b"\n".to_vec();
        let mut spent = Vec::new();
        let pack = pack_name(&group[0]);
        for name in group {
            if let Some(record) = json::read_cache::<KeyRecord>(&dir, name).filter(|it| it.landed) {
                lines.extend(serde_json::to_vec(&record).unwrap_or_default());
                lines.push(b'\n');
                spent.push(name);
            }
        }
        let mut file = dir.open_or_create(&pack, OpenMode::Append)?;
        let written = file
            .write_all(&lines)
            .and_then(|()| system::sync_in_order(&file));
        written
            .map_err(|cause| dir.error("write", &pack, cause))
            .and_then(|()| dir.sync())?;
        spent.into_iter().try_for_each(|name| dir.remove(name))?;
    }
    Ok(())
}

fn has(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    after: Option<&MessageId>,
) -> Result<bool> {
    folder
        .read(file)?
        .map_or(Ok(false), |mut scanner| scanner.has_after(id, after))
}

impl Disk {
    /// Each key that has been used here, with its content's digest and its message.
    pub fn keys(&self, channel: &ChannelName) -> Result<Vec<(Line, u64, MessageId)>> {
        let Some(dir) = self.open(channel)?.dir.dir(KEYS)? else {
            return Ok(Vec::new());
        };
        let mut claims = Vec::new();
        for name in dir.names()? {
            if name.ends_with(".jsonl") {
                claims.extend(packed(&dir, &name)?)
            } else {
                claims.extend(json::read_cache::<KeyRecord>(&dir, &name))
            }
        }
        Ok(claims
            .into_iter()
            .map(|claim| (claim.key, claim.digest, claim.id))
            .collect())
    }
}

/// What is left to do for a post whose conditions hold.
pub enum Admitted {
    /// An earlier try under its key has landed, with this id.
    Landed(MessageId),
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
    Conditions { key, if_latest, .. }: &Conditions,
) -> Result<Admitted> {
    let old = key
        .as_ref()
        .map(|key| find(folder, key))
        .transpose()?
        .flatten();
    let digest = content_digest(&to.file, message);
    let (id, after) = match (old, attempt) {
        (Some(old), _) if old.digest != digest || Some(&old.key) != key.as_ref() => {
            return Err(key_is_taken(&old.key, &old.id));
        }
        (Some(old), _) if old.landed => return Ok(Admitted::Landed(old.id)),
        (Some(old), _) => (old.id, old.after),
        (None, Attempt::Repeat { after }) => (message.id.clone(), after.cloned()),
        (None, Attempt::First) => (message.id.clone(), messages::last_id(folder, &to.file)?),
    };
    if let Some(latest) = if_latest
        && !has(folder, &to.file, &id, after.as_ref())?
    {
        require_latest(folder, to, latest)?;
    }
    Ok(Admitted::New { id, after })
}

/// Appends and syncs a message that [`admit`] has let through, and records its key.
pub fn append(
    folder: &Folder,
    file: &FileName,
    message: &Message,
    after: Option<MessageId>,
    key: Option<&Line>,
) -> Result<()> {
    let record = key.map(|key| KeyRecord {
        key: key.clone(),
        digest: content_digest(file, message),
        id: message.id.clone(),
        after: after.clone(),
        landed: false,
    });
    if let Some(record) = &record {
        save(folder, record)?;
    }
    messages::append(
        folder,
        file,
        message,
        Attempt::Repeat {
            after: after.as_ref(),
        },
    )?
    .sync()?;
    if let Some(record) = record {
        folder.home.or_report(save(
            folder,
            &KeyRecord {
                landed: true,
                ..record
            },
        ));
    }
    Ok(())
}
