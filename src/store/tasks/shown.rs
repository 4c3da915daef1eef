//! `_cache/shown/MEMBER.json`: how much of its task a member has been shown.
//!
//! If the file is lost, the member is shown all that was said since it got the task.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::fs::json::{self, Versioned};
use crate::protocol::{Handle, MessageId};
use crate::store::channel::folder::Folder;

const CACHE: &str = "_cache";
const DIR: &str = "shown";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Shown {
    /// The note of the step by which the member got the task.
    pub taken: MessageId,
    /// The task's prompt at that time.
    pub prompt: Option<MessageId>,
    /// The last message of the task's thread that the member needs no more word of.
    pub last_note: MessageId,
    /// A hash of the task's title and brief.
    pub brief: u64,
}

impl Versioned for Shown {}

fn file_name(member: &Handle) -> String {
    format!("{}.json", member.lowercase())
}

pub(super) fn read(folder: &Folder, member: &Handle) -> Option<Shown> {
    let dir = folder.dir.dir(CACHE).ok()??.dir(DIR).ok()??;
    json::read_cache(&dir, &file_name(member))
}

pub(super) fn write(folder: &Folder, member: &Handle, shown: &Shown) -> Result<()> {
    let dir = folder.dir.ensure_dir(CACHE)?.ensure_dir(DIR)?;
    let mut draft = dir.draft()?;
    draft.write(&json::encode(shown)?)?;
    draft.replace(&file_name(member))
}
