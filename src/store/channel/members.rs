//! A channel's members: their manifests, order and mutes.

use std::path::PathBuf;

use super::folder::{ChannelSettings, Folder};
use crate::error::Kind;
use crate::fs::dir::Dir;
use crate::fs::json;
use crate::protocol::channel::manifest::{self, Manifest};
use crate::protocol::message::preamble;
use crate::protocol::{Channel, Handle, Member, MemberType};
use crate::store::delivery::briefed;
use crate::{Error, Result};

const DIR: &str = "_members";

/// A file that is meant to be a manifest.
struct ManifestName {
    name: String,
    /// The handle that the name gives, or why it gives none.
    handle: Result<Handle>,
}

/// What was found in a manifest's file.
enum ManifestState {
    Missing,
    Valid(Manifest, Box<Member>),
    Damaged(Error),
}

/// A manifest that cannot be used.
pub(crate) struct DamagedManifest {
    pub path: PathBuf,
    /// The line that seems to be at fault.
    pub line: u64,
    pub cause: String,
}

fn list(dir: &Dir) -> Result<Vec<ManifestName>> {
    let mut files = Vec::new();
    for name in dir.names()? {
        if let Some(stem) = name.strip_suffix(".md")
            && !stem.starts_with(['.', '@'])
        {
            let handle = stem.parse();
            files.push(ManifestName { name, handle });
        }
    }
    Ok(files)
}

/// Finds the name of a member's manifest, which may differ from the handle in case.
fn find_name(dir: &Dir, handle: &Handle) -> Result<Option<String>> {
    let files = list(dir)?;
    let found = files
        .into_iter()
        .find(|file| file.handle.as_ref() == Ok(handle));
    Ok(found.map(|file| file.name))
}

impl ManifestName {
    fn read(&self, dir: &Dir) -> Result<ManifestState> {
        match &self.handle {
            Ok(handle) => read(dir, &self.name, handle),
            Err(cause) => Ok(ManifestState::Damaged(cause.clone())),
        }
    }
}

/// Fails only if the file cannot be reached. A fault in what it holds is damage.
fn read(dir: &Dir, name: &str, handle: &Handle) -> Result<ManifestState> {
    let bytes = match dir.read(name, manifest::MAX_BYTES) {
        Ok(Some(bytes)) => bytes,
        Ok(None) => return Ok(ManifestState::Missing),
        // A link or a folder in its place is damage too, and must not stop the channel.
        Err(error) if error.kind == Kind::Refused => return Ok(ManifestState::Damaged(error)),
        Err(error) => return Err(error),
    };
    match parse(&bytes, handle) {
        Ok((manifest, member)) => Ok(ManifestState::Valid(manifest, Box::new(member))),
        Err(cause) => Ok(ManifestState::Damaged(cause)),
    }
}

fn parse(bytes: &[u8], handle: &Handle) -> Result<(Manifest, Member)> {
    if bytes.len() as u64 > manifest::MAX_BYTES {
        return Err(Error::refused("it is over 256 KiB"));
    }
    let manifest = Manifest::parse(bytes)?;
    let member = manifest.member(handle.clone())?;
    Ok((manifest, member))
}

/// Loads the members, in the channel's order. The operator is always one of them.
pub(crate) fn load(folder: &Folder, settings: &ChannelSettings) -> Result<Vec<Member>> {
    let mut members: Vec<Member> = Vec::new();
    if let Some(dir) = folder.dir.dir(DIR)? {
        for file in list(&dir)? {
            // Two files whose names differ only in case give the same handle.
            if let Some(mut member) = load_one(folder, settings, &dir, file)?
                && !members.iter().any(|known| known.handle == member.handle)
            {
                member.muted = settings.muted.contains(&member.handle);
                members.push(member);
            }
        }
    }
    if !members.iter().any(|member| member.handle.is_human()) {
        members.push(Member::new(Handle::human(), MemberType::human(), None));
    }

    members.sort_by_cached_key(|member| {
        let rank = settings
            .order
            .iter()
            .position(|handle| *handle == member.handle);
        (rank.unwrap_or(usize::MAX), member.joined.to_string())
    });
    Ok(members)
}

/// Loads one member. A damaged manifest is reported but left in place, because an editor may be
/// halfway through saving it.
fn load_one(
    folder: &Folder,
    settings: &ChannelSettings,
    dir: &Dir,
    file: ManifestName,
) -> Result<Option<Member>> {
    let cause = match file.read(dir)? {
        ManifestState::Missing => return Ok(None),
        ManifestState::Valid(_, member) => return Ok(Some(*member)),
        ManifestState::Damaged(cause) => cause,
    };

    let problem = format!("{} is damaged: {cause}", dir.path_of(&file.name).display());
    let remedy = "it is set aside until you mend it, or add that member again";
    folder.home.report(&Error::failed(problem).hint(remedy));
    match file.handle {
        Ok(handle) => placeholder(folder, settings, handle),
        Err(_) => Ok(None),
    }
}

/// Returns a stand-in for a member whose manifest is damaged. The stand-in has the session that was
/// last briefed, so messages still reach it. Returns `None` if nothing else shows that the handle
/// was ever a member.
fn placeholder(
    folder: &Folder,
    settings: &ChannelSettings,
    handle: Handle,
) -> Result<Option<Member>> {
    let session = briefed::briefed_session(folder, &handle)?;
    let is_known = session.is_some() || handle.is_human() || settings.order.contains(&handle);
    if !is_known {
        return Ok(None);
    }

    let kind = if handle.is_human() {
        MemberType::human()
    } else {
        MemberType::bash()
    };
    let mut member = Member::new(handle, kind, session);
    member.damaged = true;
    Ok(Some(member))
}

pub(crate) fn damaged_manifests(folder: &Folder) -> Result<Vec<DamagedManifest>> {
    let Some(dir) = folder.dir.dir(DIR)? else {
        return Ok(Vec::new());
    };
    let mut damaged = Vec::new();
    for file in list(&dir)? {
        if let ManifestState::Damaged(error) = file.read(&dir)? {
            damaged.push(DamagedManifest {
                path: dir.path_of(&file.name),
                line: line_at_fault(&dir, &file.name, &error.message).unwrap_or(1),
                cause: error.message,
            });
        }
    }
    Ok(damaged)
}

/// Finds the first `key: value` line whose value the error's message quotes.
fn line_at_fault(dir: &Dir, name: &str, message: &str) -> Option<u64> {
    let bytes = dir.read(name, manifest::MAX_BYTES).ok()??;
    let text = String::from_utf8_lossy(&bytes);
    for (number, line) in (1..).zip(text.lines()) {
        if let Some((_, value)) = line.split_once(':')
            && message.contains(&format!("\"{}\"", value.trim()))
        {
            return Some(number);
        }
    }
    None
}

/// Writes a member's manifest. A valid one keeps the fields that desk does not know, and a damaged
/// one is set aside first.
pub(crate) fn save(folder: &Folder, member: &Member) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    let name = find_name(&dir, &member.handle)?.unwrap_or_else(|| format!("{}.md", member.handle));
    let manifest = match read(&dir, &name, &member.handle)? {
        ManifestState::Missing => Manifest::new(member),
        ManifestState::Valid(mut manifest, stored) => {
            // Mutes are kept in the settings, not in manifests.
            let unmuted = Member {
                muted: false,
                ..member.clone()
            };
            if *stored == unmuted {
                return Ok(());
            }
            manifest.update(member);
            manifest
        }
        ManifestState::Damaged(cause) => {
            json::quarantine(&folder.home, &dir, &name, &cause.message);
            Manifest::new(member)
        }
    };
    dir.write(&name, manifest.encode().as_bytes())
}

pub(crate) fn remove(folder: &Folder, handle: &Handle) -> Result<()> {
    let dir = folder.dir.ensure_dir(DIR)?;
    // There may be several manifests whose names differ only in case.
    while let Some(name) = find_name(&dir, handle)? {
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
    Ok(dir.has(&format!("{handle}.md"))? || find_name(&dir, handle)?.is_some())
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
