//! Which members have been briefed: an empty file for each, in `_intake/`.

use super::seen::{DIR, state_dir};
use crate::Result;
use crate::fs::dir::{Dir, OpenMode};
use crate::protocol::{Handle, Member, SessionName};
use crate::store::channel::folder::Folder;

/// Returns the marker file's name. It includes the session, so a new session is briefed again.
fn briefed_name(member: &Member) -> Option<String> {
    Some(format!(
        "{}{}",
        briefed_prefix(&member.handle),
        member.session.as_ref()?
    ))
}

fn briefed_prefix(handle: &Handle) -> String {
    format!("briefed.v1.{}.", handle.lowercase())
}

pub(super) fn write_briefed(dir: &Dir, member: &Member) -> Result<()> {
    if let Some(name) = briefed_name(member) {
        dir.open_or_create(&name, OpenMode::Update)?;
    }
    Ok(())
}

/// A member with no session needs no briefing, and counts as briefed.
pub fn is_briefed(folder: &Folder, member: &Member) -> Result<bool> {
    match briefed_name(member) {
        Some(name) => state_dir(folder)?.has(&name),
        None => Ok(true),
    }
}

pub fn mark_briefed(folder: &Folder, member: &Member) -> Result<()> {
    forget_briefing(folder, &member.handle)?;
    write_briefed(&state_dir(folder)?, member)
}

pub fn briefed_session(folder: &Folder, handle: &Handle) -> Result<Option<SessionName>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(None);
    };
    let prefix = briefed_prefix(handle);
    let names = dir.names()?;
    Ok(names
        .iter()
        .find_map(|name| name.strip_prefix(&prefix)?.parse().ok()))
}

pub fn forget_briefing(folder: &Folder, handle: &Handle) -> Result<()> {
    let dir = state_dir(folder)?;
    let prefix = briefed_prefix(handle);
    dir.names()?
        .iter()
        .filter(|name| name.starts_with(&prefix))
        .try_for_each(|name| dir.remove(name))
}
