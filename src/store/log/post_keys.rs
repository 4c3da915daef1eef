//! Posts that land only once under a key, which is recorded in `_keys/`.

use serde::{Deserialize, Serialize};

use super::if_latest::require_latest;
use super::messages;
use crate::error::Kind;
use crate::fs::json::{self, Versioned};
use crate::protocol::wire::Conditions;
use crate::protocol::{ChannelName, Conversation, FileName, Line, Message, MessageId, text};
use crate::store::Disk;
use crate::store::channel::folder::Folder;
use crate::store::port::Attempt;
use crate::{Error, Result};

pub(super) const KEYS: &str = "_keys";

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
    Error::new(Kind::Conflict, format!("the key \"{key}\" belongs to another message, {by}"))
        .hint("a retry needs the same author, thread, body and attachments; else choose a new key")
}

fn claim_name(key: &Line) -> String {
    format!("{:016x}.json", text::digest(key.as_str().as_bytes()))
}

fn save(folder: &Folder, claim: &KeyRecord) -> Result<()> {
    json::write(&folder.dir.ensure_dir(KEYS)?, &claim_name(&claim.key), claim)
}

fn has(
    folder: &Folder,
    file: &FileName,
    id: &MessageId,
    after: Option<&MessageId>,
) -> Result<bool> {
    folder.read(file)?.map_or(Ok(false), |mut scanner| scanner.has_after(id, after))
}

impl Disk {
    /// Each key that has been used here, with its content's digest and its message.
    pub fn keys(&self, channel: &ChannelName) -> Result<Vec<(Line, u64, MessageId)>> {
        let Some(dir) = self.open(channel)?.dir.dir(KEYS)? else { return Ok(Vec::new()) };
        let claims =
            dir.names()?.into_iter().filter_map(|name| json::read_cache::<KeyRecord>(&dir, &name));
        Ok(claims.map(|claim| (claim.key, claim.digest, claim.id)).collect())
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
    let old: Option<KeyRecord> = match (key, folder.dir.dir(KEYS)?) {
        (Some(key), Some(dir)) => json::read(&folder.home, &dir, &claim_name(key))?,
        _ => None,
    };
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
    messages::append(folder, file, message, Attempt::Repeat { after: after.as_ref() })?.sync()?;
    if let Some(record) = record {
        folder.home.or_report(save(folder, &KeyRecord { landed: true, ..record }));
    }
    Ok(())
}
