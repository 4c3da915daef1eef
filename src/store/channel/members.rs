//! A channel's members: their manifests, order and mutes.

use std::path::PathBuf;

use super::folder::{ChannelSettings, Folder};
use crate::fs::dir::Dir;
use crate::fs::json;
use crate::protocol::channel::manifest::{self, Manifest};
use crate::protocol::message::preamble;
use crate::protocol::{Channel, Handle, Member, MemberType};
use crate::store::delivery::briefed;
use crate::{Error, Result};

const DIR: &str = "_members";

/// Manifest files, with the handle that each one's name gives.
fn files(dir: &Dir) -> Result<Vec<(String, Result<Handle>)>> {
    let with_handle = |name: String| {
        let stem = name
            .strip_suffix(".md")
            .filter(|stem| !stem.starts_with(['.', '@']))?;
        let handle = stem.parse();
        Some((name, handle))
    };
    Ok(dir.names()?.into_iter().filter_map(with_handle).collect())
}

fn file_of(dir: &Dir, handle: &Handle) -> Result<Option<String>> {
    let mut files = files(dir)?.into_iter();
    Ok(files
        .find(|(_, found)| found.as_ref() == Ok(handle))
        .map(|(name, _)| name))
}

/// The outer error is about reaching the file, the inner one about what it holds.
fn read(dir: &Dir, name: &str, handle: Handle) -> Result<Option<Result<(Manifest, Member)>>> {
    let parse = |bytes: Vec<u8>| {
        if bytes.len() as u64 > manifest::MAX_BYTES {
            return Err(Error::refused("it is over 256 KiB"));
        }
        let manifest = Manifest::parse(&bytes)?;
        let member = manifest.member(handle)?;
        Ok((manifest, member))
    };
    // A link or a folder in its place is damage too, and must not stop the channel.
    match dir.read(name, manifest::MAX_BYTES) {
        Err(error) if error.kind == crate::error::Kind::Refused => Ok(Some(Err(error))),
        bytes => Ok(bytes?.map(parse)),
    }
}

/// Loads the members. A damaged manifest is reported but left in place, because an editor may be
/// halfway through saving it. A known member then keeps its last session, and so misses nothing.
pub(crate) fn load(folder: &Folder, settings: &ChannelSettings) -> Result<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    let dir = folder.dir.dir(DIR)?;
    for (name, handle) in dir.as_ref().map_or(Ok(Vec::new()), files)? {
        let Some(dir) = &dir else { break };
        let parsed = match handle.clone() {
            Ok(handle) => read(dir, &name, handle)?,
            Err(cause) => Some(Err(cause)),
        };
        let member = match parsed {
            None => None,
            Some(Ok((_, member))) => Some(member),
            Some(Err(cause)) => {
                let problem = format!("{} is damaged: {cause}", dir.path_of(&name).display());
                let remedy = "it is set aside until you mend it, or add that member again";
                folder.home.report(&Error::failed(problem).hint(remedy));
                handle.map_or(Ok(None), |handle| stand_in(folder, settings, handle))?
            }
        };
        if let Some(member) = member.filter(|new| members.iter().all(|m| m.handle != new.handle)) {
            members.push(Member {
                muted: settings.muted.contains(&member.handle),
                ..member
            });
        }
    }
    if !members.iter().any(|member| member.handle.is_human()) {
        members.push(Member::new(Handle::human(), MemberType::human(), None));
    }
    let rank = |m: &Member| {
        settings
            .order
            .iter()
            .position(|h| *h == m.handle)
            .unwrap_or(usize::MAX)
    };
    members.sort_by_cached_key(|member| (rank(member), member.joined.to_string()));
    Ok(members)
}

/// Each manifest that cannot be read, with the line that seems at fault, and the cause.
pub(crate) fn damage(folder: &Folder) -> Result<Vec<(PathBuf, u64, String)>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(Vec::new());
    };
    let mut found = Vec::new();
    for (name, handle) in files(&dir)? {
        let parsed = handle.map_or_else(
            |cause| Ok(Some(Err(cause))),
            |handle| read(&dir, &name, handle),
        )?;
        let Some(Err(Error { message, .. })) = parsed else {
            continue;
        };
        let bytes = dir
            .read(&name, manifest::MAX_BYTES)
            .ok()
            .flatten()
            .unwrap_or_default();
        let is_quoted = |line: &str| {
            line.split_once(':')
                .is_some_and(|(_, value)| message.contains(&format!("\"{}\"", value.trim())))
        };
        let line = String::from_utf8_lossy(&bytes)
            .lines()
            .position(is_quoted)
            .unwrap_or(0);
        found.push((dir.path_of(&name), line as u64 + 1, message));
    }
    Ok(found)
}

fn stand_in(folder: &Folder, settings: &ChannelSettings, handle: Handle) -> Result<Option<Member>> {
    let session = briefed::briefed_session(folder, &handle)?;
    let is_known = session.is_some() || handle.is_human() || settings.order.contains(&handle);
    let kind = if handle.is_human() {
        MemberType::human()
    } else {
        MemberType::bash()
    };
    Ok(is_known.then(|| Member {
        damaged: true,
        ..Member::new(handle, kind, session)
    }))
}

/// Writes a member's manifest, keeping whatever else a sound one holds.
pub(crate) fn save(folder: &Folder, member: &Member) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let name = file_of(&dir, &member.handle)?.unwrap_or_else(|| format!("{}.md", member.handle));
    let manifest = match read(&dir, &name, member.handle.clone())? {
        Some(Ok((_, stored)))
            if stored
                == Member {
                    muted: false,
                    ..member.clone()
                } =>
        {
            return Ok(());
        }
        Some(Ok((mut manifest, _))) => {
            manifest.update(member);
            manifest
        }
        Some(Err(cause)) => {
            json::quarantine(&folder.home, &dir, &name, &cause.message);
            Manifest::new(member)
        }
        None => Manifest::new(member),
    };
    dir.write(&name, manifest.encode().as_bytes())
}

pub(crate) fn remove(folder: &Folder, handle: &Handle) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    while let Some(name) = file_of(&dir, handle)? {
        dir.remove(&name)?;
    }
    dir.sync()
}

/// Whether a member has a manifest. This is much cheaper than loading every member.
pub(crate) fn has_manifest(folder: &Folder, handle: &Handle) -> Result<bool> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(false);
    };
    // Only a file whose name differs in case needs the folder to be listed.
    Ok(dir.has(&format!("{handle}.md"))? || file_of(&dir, handle)?.is_some())
}

pub(crate) fn load_channel(folder: &Folder) -> Result<Channel> {
    let settings = folder.settings()?;
    Ok(Channel {
        name: folder.name.clone(),
        goal: preamble::goal(folder.root()?.head()?),
        routing: settings.routing,
        limits: settings.limits,
        members: load(folder, &settings)?,
        title: settings.title,
    })
}
