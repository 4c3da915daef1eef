//! Uploads, in a channel's `_files/`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ring::digest::{Context, SHA256};

use super::disk::Disk;
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::protocol::ChannelName;
use crate::store::Home;
use crate::store::host::{foreign_lease, tokens};
use crate::{Error, Result};

pub(crate) const DIR: &str = "_files";
const MAX_NAME_CHARS: usize = 56;

/// A stored upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub name: String,
    /// False if an earlier upload had the same name and bytes, and serves for both.
    pub is_new: bool,
}

impl Attachment {
    pub const MAX_BYTES: u64 = 25 * 1024 * 1024;

    pub fn too_large(name: &str) -> Error {
        Error::new(
            Kind::TooLarge,
            format!("{name} is over the limit of 25 MiB"),
        )
        .hint("compress it, or link it by its absolute path")
    }

    /// Adds a hash of the content to a name, because a host cannot see which names others have
    /// taken.
    pub fn shared_name(name: &str, content: &File) -> io::Result<String> {
        let ((stem, extension), mark) = (
            split_extension(name),
            format!("-{}", &fingerprint(content)?[..12]),
        );
        Ok(format!(
            "{}{mark}{extension}",
            stem.strip_suffix(&mark).unwrap_or(stem)
        ))
    }

    /// The names of the uploads that a body links.
    pub fn linked_in(body: &str) -> impl Iterator<Item = &str> {
        body.split("](_files/")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// The markdown that links it from a message.
    pub fn link(&self) -> String {
        format!("[{0}]({DIR}/{0})", self.name)
    }
}

/// A name that needs no quoting in a path, a link or a shell. Keeps the end, with the extension.
pub fn safe_name(name: &str) -> String {
    let safe = |c: char| {
        if c.is_alphanumeric() || ".-".contains(c) {
            c
        } else {
            '_'
        }
    };
    let excess = name.chars().count().saturating_sub(MAX_NAME_CHARS);
    let name: String = name.chars().skip(excess).map(safe).collect();
    match name.trim_start_matches(['.', '-']) {
        "" => "file".into(),
        name => name.into(),
    }
}

fn is_same(a: &File, b: &File) -> io::Result<bool> {
    let len = a.metadata()?.len();
    let mut chunks = [[0; 8192]; 2];
    if len != b.metadata()?.len() {
        return Ok(false);
    }
    for at in (0..len).step_by(chunks[0].len()) {
        let [left, right] = chunks
            .each_mut()
            .map(|chunk| &mut chunk[..(len - at).min(8192) as usize]);
        a.read_exact_at(left, at)?;
        b.read_exact_at(right, at)?;
        if left != right {
            return Ok(false);
        }
    }
    Ok(true)
}

fn split_extension(name: &str) -> (&str, &str) {
    name.split_at(name.find('.').unwrap_or(name.len()))
}

fn fingerprint(file: &File) -> io::Result<String> {
    let mut context = Context::new(&SHA256);
    let mut chunk = [0; 8192];
    let mut at = 0;
    while let count @ 1.. = file.read_at(&mut chunk, at)? {
        context.update(&chunk[..count]);
        at += count as u64;
    }
    Ok(tokens::hex(context.finish()))
}

/// Whether this names a file in the folder, and none of our own.
pub(crate) fn is_plain(name: &str) -> bool {
    (1..=255).contains(&name.len())
        && !name.contains(|c: char| c == '/' || c.is_control())
        && !name.starts_with('.')
}

impl Home {
    pub fn attachments_path(&self, channel: &ChannelName) -> PathBuf {
        self.channels_path().join(channel.as_str()).join(DIR)
    }

    /// Makes the folder of a channel's attachments, and returns it. `None` if there is no such channel.
    pub fn ensure_attachments(&self, channel: &ChannelName) -> Result<Option<PathBuf>> {
        let Some(channels) = self.dir("channels")? else {
            return Ok(None);
        };
        let Some(folder) = channels.dir(channel.as_str())? else {
            return Ok(None);
        };
        Ok(Some(folder.ensure_dir(DIR)?.path().to_owned()))
    }
}

impl Disk {
    /// Streams `content` into the channel. An existing upload is never overwritten. With
    /// `may_reuse`, a retry gets the same link as its first try.
    pub fn attach(
        &self,
        channel: &ChannelName,
        name: &str,
        content: &mut dyn Read,
        may_reuse: bool,
    ) -> Result<Attachment> {
        foreign_lease::refuse_if_foreign(self.home())?;
        let dir = self.open(channel)?.dir.ensure_dir(DIR)?;
        let wanted = safe_name(name);
        let mut draft = dir.draft()?;
        let copied = io::copy(&mut content.take(Attachment::MAX_BYTES + 1), draft.file());
        if copied.map_err(|cause| dir.error("store", &wanted, cause))? > Attachment::MAX_BYTES {
            return Err(Attachment::too_large(&wanted));
        }
        let is_shared = self.is_shared(channel);
        let wanted = if is_shared {
            Attachment::shared_name(&wanted, draft.file()).map_err(|cause| draft.error(cause))?
        } else {
            wanted
        };
        let (stem, extension) = split_extension(&wanted);
        let mut name = wanted.clone();
        let mut copy = 1;
        let may_reuse = may_reuse || is_shared;
        while dir.has(&name)? || !draft.create(&name)? {
            if may_reuse
                && let Ok(Some(old)) = dir.open(&name, OpenMode::Read)
                && is_same(&old, draft.file()).unwrap_or(false)
            {
                return Ok(Attachment {
                    name,
                    is_new: false,
                });
            }
            copy += 1;
            name = format!("{stem}-{copy}{extension}");
        }
        drop(draft);
        dir.sync()?;
        Ok(Attachment { name, is_new: true })
    }

    pub fn open_attachment(&self, channel: &ChannelName, name: &str) -> Result<File> {
        let missing = || Error::not_found(format!("#{channel} has no such attachment"));
        let dir = self.open(channel)?.dir.dir(DIR)?.filter(|_| is_plain(name));
        dir.ok_or_else(missing)?
            .open(name, OpenMode::Read)?
            .ok_or_else(missing)
    }

    /// Takes back an upload whose message was refused.
    pub fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()> {
        self.open(channel)?
            .dir
            .dir(DIR)?
            .filter(|_| attachment.is_new)
            .map_or(Ok(()), |dir| dir.remove(&attachment.name))
    }
}
