//! The original mentions of messages that were edited before they were routed.
//!
//! Only the mentions are kept, so that text which was edited out is gone.

use crate::Result;
use crate::fs::dir::Dir;
use crate::protocol::message::mention;
use crate::protocol::{Body, FileName, Message, MessageId};

const DIR: &str = "edited";

fn name(file: &FileName, id: &MessageId) -> String {
    format!(
        "v1.{:016x}.{:016x}",
        file.parent().map_or(0, MessageId::digest),
        id.digest()
    )
}

/// Saves a message's mentions before an edit. After a second edit, the first copy stays, since it
/// has the original mentions.
pub fn keep(intake: &Dir, file: &FileName, message: &Message) -> Result<()> {
    let dir = intake.ensure_dir(DIR)?;
    let name = name(file, &message.id);
    let mentions = mention::find(&message.body);
    let body: String = mentions
        .iter()
        .flat_map(|mention| ["@", mention.word().as_str(), " "])
        .collect();
    if dir.has(&name)? {
        Ok(())
    } else {
        dir.write(&name, body.as_bytes())
    }
}

/// Replaces edited bodies with their original mentions. Returns what to [`forget`] once routed.
pub fn restore(intake: &Dir, file: &FileName, batch: &mut [Message]) -> Result<Vec<String>> {
    let Some(dir) = intake.dir(DIR)? else {
        return Ok(Vec::new());
    };
    let mut used = Vec::new();
    let kept = dir.names()?;
    for message in batch {
        let name = name(file, &message.id);
        if kept.contains(&name)
            && let Some(bytes) = dir.read(&name, Body::MAX_INPUT_BYTES as u64)?
        {
            message.body = String::from_utf8_lossy(&bytes).into_owned();
            used.push(name);
        }
    }
    Ok(used)
}

pub fn forget(intake: &Dir, names: &[String]) -> Result<()> {
    names
        .iter()
        .try_for_each(|name| intake.ensure_dir(DIR)?.remove(name))
}
