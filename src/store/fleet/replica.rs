//! Reads a shared channel for other hosts, and takes in what they have written.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use super::revisions::revisions;
use crate::error::Kind;
use crate::fs::dir::OpenMode;
use crate::fs::group_sync;
use crate::platform::system;
use crate::protocol::Place;
use crate::protocol::message::block;
use crate::protocol::{Body, ChannelName, Conversation, FileName, Message, MessageId};
use crate::store::Disk;
use crate::store::channel::attachments::{self, Attachment};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;
use crate::store::log::messages;
use crate::store::log::{deletions, threads, zones};
use crate::store::queries::Store;
use crate::{Error, Result};

/// A piece of an attachment. The pieces arrive in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttachmentChunk {
    pub name: String,
    /// Tells one sending of a file from another, so that their chunks do not mix.
    pub transfer: u32,
    pub offset: u64,
    /// The size of the whole file.
    pub size: u64,
}

fn is_known(folder: &Folder, file: &FileName, id: &MessageId) -> Result<bool> {
    let mut ids = HashSet::from([id.digest()]);
    seen::drop_known(folder, file, &mut ids)?;
    Ok(ids.is_empty())
}

fn has_pending_revision(folder: &Folder, file: &FileName, id: &MessageId) -> Result<bool> {
    let pending = revisions(folder)?;
    Ok(pending
        .iter()
        .any(|(_, revision)| revision.file == *file && revision.id == *id))
}

/// Deletes one message without its thread. The deleting host sends a delete of its own for each
/// reply that it has seen. A reply that it has not seen stays, in a thread with no parent.
fn delete_alone(folder: &Folder, file: &FileName, id: &MessageId) -> Result<()> {
    let deleted = [Place::new(file, id)];
    // This is the message that the thread in question hangs from: a reply's parent, or else the
    // deleted message itself.
    let parent = file.parent().unwrap_or(id);
    match messages::cut(folder, file, id, &deleted) {
        Err(error) if error.kind == Kind::NotFound => deletions::note(folder, &deleted)?,
        cut => cut?,
    }
    if deletions::has(folder, &FileName::Root, parent)? {
        threads::orphan(folder, parent)?;
    }
    Ok(())
}

impl Disk {
    /// Whether the message is there, or has been.
    pub fn knows(&self, at: &Conversation, id: &MessageId) -> Result<bool> {
        is_known(&*self.lock(&at.channel)?, &at.file, id)
    }

    /// Reads each message as it is now, or `None` for one that is gone. This is fastest for
    /// messages that follow one another in the file.
    pub fn gather(&self, at: &Conversation, ids: &[&MessageId]) -> Result<Vec<Option<Message>>> {
        let Some(mut scanner) = self.open(&at.channel)?.read(&at.file)? else {
            return Ok(vec![None; ids.len()]);
        };
        let mut messages = Vec::new();
        let mut last_end = None;
        for &id in ids {
            let following = match last_end {
                Some(end) => scanner.next(end)?,
                None => None,
            };
            let found = match following {
                Some(span) if span.id == *id => Some(span),
                _ => scanner.find(id)?,
            };

            if let Some(span) = found {
                last_end = Some(span.end);
                messages.push(Some(scanner.message(&span)?));
            } else {
                messages.push(self.message(at, id)?.map(|entry| entry.message));
            }
        }
        Ok(messages)
    }

    /// Visits the messages that intake has seen, except those that `outgoing` returns, which wait
    /// to be sent as new ones.
    ///
    /// Intake queues a message before it records the message as seen. So `outgoing` is called after
    /// the seen ids are read, and no new message can be taken for history.
    pub fn history(
        &self,
        at: &Conversation,
        outgoing: impl FnOnce() -> Result<HashSet<MessageId>>,
        mut visit: impl FnMut(Message) -> Result<()>,
    ) -> Result<()> {
        let folder = self.open(&at.channel)?;
        let seen = seen::seen(&folder, &at.file)?;
        let outgoing = outgoing()?;
        let Some(mut scanner) = folder.read(&at.file)? else {
            return Ok(());
        };
        scanner.each(0, |scanner, span| {
            if seen.binary_search(&span.id.digest()).is_ok() && !outgoing.contains(&span.id) {
                visit(scanner.message(&span)?)?;
            }
            Ok(())
        })
    }

    /// Appends the messages that this file has never held, so a repeated import does nothing. They
    /// are passed to `before_append` first, under the channel's lock.
    pub fn import(
        &self,
        at: &Conversation,
        mut messages: Vec<Message>,
        before_append: impl FnOnce(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let folder = self.lock(&at.channel)?;
        let mut unknown = messages.iter().map(|message| message.id.digest()).collect();
        seen::drop_known(&folder, &at.file, &mut unknown)?;
        messages.retain(|message| unknown.remove(&message.id.digest()));
        // A deleted message looks new if its thread has gone with its record of seen ids, or if this
        // host has only ever had its delete.
        deletions::drop_deleted(&folder, &at.file, &mut messages)?;
        if messages.is_empty() {
            return Ok(());
        }
        if let Some(parent) = at.file.parent() {
            threads::ensure(&folder, parent)?;
        }

        before_append(&messages)?;
        let mut scanner = folder
            .scanner(&at.file, OpenMode::Append)?
            .ok_or_else(|| Error::failed(format!("{at} has just been removed")))?;
        zones::record_message_zones(&folder, &messages);
        messages::let_outside_writer_finish(&mut scanner)?;
        let blocks: String = messages.iter().map(block::encode).collect();
        messages::write_once(&scanner, blocks.as_bytes())?;

        // Other writers need not wait for the sync.
        drop(folder);
        group_sync::sync(scanner.file(), scanner.metadata())
            .map_err(|cause| Error::io("sync", scanner.path(), cause))
    }

    /// Applies another host's edit, or its delete if there is no body. A pending edit of ours will
    /// reach the other hosts later, so it wins over their edit.
    pub fn revise(&self, at: &Conversation, id: &MessageId, body: Option<&Body>) -> Result<()> {
        let folder = self.lock(&at.channel)?;
        let revised = match body {
            Some(_) if has_pending_revision(&folder, &at.file, id)? => Ok(()),
            Some(body) => messages::edit(&folder, &at.file, id, body),
            None => delete_alone(&folder, &at.file, id),
        };
        match revised {
            Err(error) if error.kind == Kind::NotFound => Ok(()),
            revised => revised,
        }
    }

    /// Stores one chunk of an attachment. The file appears with its last chunk, and overwrites
    /// nothing.
    pub fn import_chunk(
        &self,
        channel: &ChannelName,
        chunk: &AttachmentChunk,
        bytes: &[u8],
    ) -> Result<()> {
        let name = &chunk.name;
        let dir = self.open(channel)?.dir.ensure_dir(attachments::DIR)?;
        let end = chunk.offset.saturating_add(bytes.len() as u64);
        if !attachments::is_plain(name) || end > chunk.size || chunk.size > Attachment::MAX_BYTES {
            self.home().report(&Error::refused(format!(
                "an attachment for #{channel} was refused for its name or size"
            )));
            return Ok(());
        }

        let partial = format!(".arriving-{:08x}", chunk.transfer);
        if dir.has(name)? {
            return dir.remove(&partial);
        }
        // A gap means that the attachment's first chunks are no longer in the stream.
        let received = dir
            .stat(&partial)?
            .map_or(0, |stat| stat.st_size.unsigned_abs());
        if received < chunk.offset {
            return dir.remove(&partial);
        }

        let file = dir.open_or_create(&partial, OpenMode::Update)?;
        file.write_all_at(bytes, chunk.offset)
            .and_then(|()| system::sync_in_order(&file))
            .map_err(|cause| dir.error("write", name, cause))?;
        if end == chunk.size {
            dir.link(&partial, &dir, name)?;
            dir.remove(&partial)?;
        }
        dir.sync()
    }
}
