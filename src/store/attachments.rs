//! Uploads, in a channel's `_files/`.

use std::io::{self, Read};

use super::disk::Disk;
use super::owner;
use crate::error::Kind;
use crate::protocol::ChannelName;
use crate::{Error, Result};

const DIR: &str = "_files";
const MAX_NAME_CHARS: usize = 56;

/// A stored upload.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    name: String,
}

impl Attachment {
    pub const MAX_BYTES: u64 = 25 * 1024 * 1024;

    /// The markdown that links it from a message.
    pub fn link(&self) -> String {
        format!("[{0}]({DIR}/{0})", self.name)
    }
}

/// A name that needs no quoting in a path, a link or a shell. Keeps the end, with the extension.
fn safe_name(name: &str) -> String {
    let safe = |c: char| if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let excess = name.chars().count().saturating_sub(MAX_NAME_CHARS);
    let name: String = name.chars().skip(excess).map(safe).collect();
    match name.trim_start_matches(['.', '-']) {
        "" => "file".into(),
        name => name.into(),
    }
}

impl Disk {
    /// Streams `content` into the channel. An existing upload is never overwritten.
    pub fn attach(
        &self,
        channel: &ChannelName,
        name: &str,
        content: &mut dyn Read,
    ) -> Result<Attachment> {
        owner::refuse_if_foreign(self.home())?;
        let dir = self.open(channel)?.dir.ensure_dir(DIR)?;
        let wanted = safe_name(name);
        let mut draft = dir.draft()?;
        let copied = io::copy(&mut content.take(Attachment::MAX_BYTES + 1), draft.file());
        if copied.map_err(|cause| dir.error("store", &wanted, cause))? > Attachment::MAX_BYTES {
            return Err(Error::new(
                Kind::TooLarge,
                format!("{wanted} is over the limit of 25 MiB"),
            )
            .hint("compress it, or link it by its absolute path"));
        }
        let (stem, extension) = wanted.split_at(wanted.find('.').unwrap_or(wanted.len()));
        let (mut name, mut copy) = (wanted.clone(), 1);
        while dir.has(&name)? || !draft.create(&name)? {
            copy += 1;
            name = format!("{stem}-{copy}{extension}");
        }
        drop(draft);
        dir.sync()?;
        Ok(Attachment { name })
    }

    /// Takes back an upload whose message was refused.
    pub fn discard(&self, channel: &ChannelName, attachment: &Attachment) -> Result<()> {
        self.open(channel)?.dir.dir(DIR)?.map_or(Ok(()), |dir| dir.remove(&attachment.name))
    }
}
