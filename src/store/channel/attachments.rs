//! Uploads, in a channel's `_files/`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use ring::digest::{Context, SHA256};

use super::disk::Disk;
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::protocol::{ChannelName, nearest, text};
use crate::store::Home;
use crate::store::host::{foreign_lease, tokens};
use crate::{Error, Result};

pub(crate) const DIR: &str = "_files";
const MAX_NAME_CHARS: usize = 56;
const CHUNK_BYTES: usize = 8192;

/// How much of the content's hash goes into a name in a shared channel.
const HASH_HEX_DIGITS: usize = 12;

/// The longest file name that common file systems allow.
const MAX_FILE_NAME_BYTES: usize = 255;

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

    /// Returns the name for an upload in a channel that several hosts share. A host cannot see
    /// which names the others have taken, so a hash of the content is added, unless the name
    /// already has it.
    pub fn shared_name(name: &str, content: &File) -> io::Result<String> {
        let (stem, extension) = split_extension(name);
        let suffix = format!("-{}", &sha256_hex(content)?[..HASH_HEX_DIGITS]);
        let stem = stem.strip_suffix(&suffix).unwrap_or(stem);
        Ok(format!("{stem}{suffix}{extension}"))
    }

    /// Lists the names of the uploads that a body links.
    pub fn linked_in(body: &str) -> impl Iterator<Item = &str> {
        body.split("](_files/")
            .skip(1)
            .filter_map(|rest| Some(rest.split_once(')')?.0))
    }

    /// Returns the markdown that links the upload from a message.
    pub fn link(&self) -> String {
        format!("[{0}]({DIR}/{0})", self.name)
    }
}

/// Returns a name that needs no quoting in a path, a link or a shell. A long name keeps its end,
/// with the extension.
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

fn have_same_content(left: &File, right: &File) -> io::Result<bool> {
    let len = left.metadata()?.len();
    if len != right.metadata()?.len() {
        return Ok(false);
    }

    let mut left_chunk = [0; CHUNK_BYTES];
    let mut right_chunk = [0; CHUNK_BYTES];
    for offset in (0..len).step_by(CHUNK_BYTES) {
        let count = (len - offset).min(CHUNK_BYTES as u64) as usize;
        left.read_exact_at(&mut left_chunk[..count], offset)?;
        right.read_exact_at(&mut right_chunk[..count], offset)?;
        if left_chunk[..count] != right_chunk[..count] {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Splits a name at its first dot, so that `logs.tar.gz` keeps its whole extension.
fn split_extension(name: &str) -> (&str, &str) {
    name.split_at(name.find('.').unwrap_or(name.len()))
}

fn sha256_hex(file: &File) -> io::Result<String> {
    let mut context = Context::new(&SHA256);
    let mut chunk = [0; CHUNK_BYTES];
    let mut offset = 0;
    loop {
        let count = file.read_at(&mut chunk, offset)?;
        if count == 0 {
            return Ok(tokens::hex(context.finish()));
        }
        context.update(&chunk[..count]);
        offset += count as u64;
    }
}

/// Whether `name` stays within the folder, and is not that of a temporary file.
pub(crate) fn is_plain(name: &str) -> bool {
    (1..=MAX_FILE_NAME_BYTES).contains(&name.len())
        && !name.contains(|c: char| c == '/' || c.is_control())
        && !name.starts_with('.')
}

impl Home {
    pub fn attachments_path(&self, channel: &ChannelName) -> PathBuf {
        self.channels_path().join(channel.as_str()).join(DIR)
    }

    /// Makes the folder of a channel's attachments, and returns its path. Returns `None` if there
    /// is no such channel.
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
        let mut wanted = safe_name(name);

        let mut draft = dir.draft()?;
        let size = io::copy(&mut content.take(Attachment::MAX_BYTES + 1), draft.file())
            .map_err(|cause| dir.error("store", &wanted, cause))?;
        if size > Attachment::MAX_BYTES {
            return Err(Attachment::too_large(&wanted));
        }

        let is_shared = self.is_shared(channel);
        if is_shared {
            wanted = Attachment::shared_name(&wanted, draft.file())
                .map_err(|cause| draft.error(cause))?;
        }
        // In a shared channel the name follows from the content, so the same upload must keep the
        // same name.
        let may_reuse = may_reuse || is_shared;

        // If the name is taken, try `name-2`, `name-3` and so on.
        let (stem, extension) = split_extension(&wanted);
        let mut name = wanted.clone();
        let mut copy = 1;
        while dir.has(&name)? || !draft.create(&name)? {
            if may_reuse
                && let Ok(Some(old)) = dir.open(&name, OpenMode::Read)
                && have_same_content(&old, draft.file()).unwrap_or(false)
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
        let missing = || {
            let name = text::excerpt(name, MAX_NAME_CHARS);
            Error::not_found(format!("#{channel} has no attachment {name}"))
        };
        let Some(dir) = self.open(channel)?.dir.dir(DIR)? else {
            return Err(missing());
        };
        if is_plain(name)
            && let Some(file) = dir.open(name, OpenMode::Read)?
        {
            return Ok(file);
        }
        let mut names = dir.names()?;
        names.retain(|name| is_plain(name));
        Err(missing().or_meant(nearest(name, names)))
    }

    /// Removes an upload whose message was refused, unless an earlier message uses it too.
    pub fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()> {
        if let Some(dir) = self.open(channel)?.dir.dir(DIR)?
            && attachment.is_new
        {
            dir.remove(&attachment.name)?;
        }
        Ok(())
    }
}
