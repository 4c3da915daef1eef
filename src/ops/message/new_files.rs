//! The files that a new message or a new task is to have as attachments.

use std::io::Read;

use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::ops::{Caller, Context};
use crate::protocol::{Body, ChannelName};
use crate::store::{Attachment, safe_name};
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub struct NewFile {
    pub name: String,
    pub source: FileSource,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileSource {
    /// The ticket that [`Stage`](super::files::Stage) returned.
    Staged(String),
    #[serde(skip)]
    Open(Box<dyn Read + Send>),
}

impl NewFile {
    fn is_local(&self) -> bool {
        matches!(self.source, FileSource::Open(_))
    }

    /// `None` if it is staged already.
    fn read(&mut self) -> Result<Option<Vec<u8>>> {
        let FileSource::Open(content) = &mut self.source else {
            return Ok(None);
        };
        let name = safe_name(&self.name);
        let mut bytes = Vec::new();
        let read = content
            .take(Attachment::MAX_BYTES + 1)
            .read_to_end(&mut bytes);
        read.map_err(|cause| Error::failed(format!("cannot read {name}: {cause}")))?;
        if bytes.len() as u64 > Attachment::MAX_BYTES {
            return Err(Attachment::too_large(&name));
        }
        Ok(Some(bytes))
    }
}

/// Sends the files to a server, ahead of the request that names them.
pub fn stage(files: &mut [NewFile], server: &impl Caller) -> Result<()> {
    // All are read before any is sent, so that one which is too large leaves none behind.
    let contents: Vec<_> = files.iter_mut().map(NewFile::read).collect::<Result<_>>()?;
    for (file, content) in files.iter_mut().zip(contents) {
        if let Some(content) = content {
            file.source = FileSource::Staged(server.stage(content)?);
        }
    }
    Ok(())
}

/// Each file is added to `stored` at once, so that the caller can discard it if a later one fails.
pub fn store(
    cx: &Context<'_>,
    channel: &ChannelName,
    files: &mut [NewFile],
    may_reuse: bool,
    stored: &mut Vec<Attachment>,
) -> Result<()> {
    for NewFile { name, source } in files {
        let content: &mut dyn Read = match source {
            FileSource::Staged(ticket) => &mut cx.home.staged_upload(ticket)?,
            FileSource::Open(content) => content,
        };
        stored.push(cx.parts.files.attach(channel, name, content, may_reuse)?);
    }
    Ok(())
}

/// The text, followed by a link to each file.
pub fn linked_from(text: Option<&Body>, stored: &[Attachment]) -> Result<Body> {
    let links: Vec<String> = stored.iter().map(Attachment::link).collect();
    let text = text.map_or("", Body::as_str);
    format!("{text}\n\n{}", links.join("\n")).parse()
}

/// Whether a message may link the files, though the call has failed. They must then stay.
pub fn may_be_linked(error: &Error, files: &[NewFile]) -> bool {
    match error.kind {
        Kind::Unsynced | Kind::Failed | Kind::TimedOut => true,
        // This home's server may have taken a local call, and died before it replied.
        Kind::NoServer => files.iter().any(NewFile::is_local),
        _ => false,
    }
}

pub fn discard(cx: &Context<'_>, channel: &ChannelName, stored: &[Attachment]) {
    for attachment in stored {
        cx.home
            .or_report(cx.parts.files.discard(channel, attachment));
    }
}
