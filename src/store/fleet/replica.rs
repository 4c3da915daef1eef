//! A channel that other hosts have too: what changed here, and taking in what changed there.
//!
//! `_fleet/` marks it as shared, and holds a file for each edit or delete that has yet to go round.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;

use serde::{Deserialize, Serialize};

use crate::error::Kind;
use crate::fs::dir::Access;
use crate::fs::json::{self, Versioned};
use crate::fs::{group_sync, ids};
use crate::protocol::{
    Body, ChannelName, Conversation, FileName, Message, MessageId, block, preamble,
};
use crate::store::channel::attachments::{self, Attachment};
use crate::store::channel::folder::Folder;
use crate::store::delivery::seen;
use crate::store::log::messages;
use crate::store::{Disk, Store};
use crate::{Error, Result};

const DIR: &str = "_fleet";

/// In there while the channel is not shared. Edits are still noted, in case it is again.
const LEFT: &str = "v1.left";

/// It names the message only. Its text is read when it is sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub file: FileName,
    pub id: MessageId,
    pub is_delete: bool,
}

impl Versioned for Revision {}

/// A piece of an attachment. They come in order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub name: String,
    /// Tells one sending of a file from another.
    pub transfer: u32,
    pub offset: u64,
    pub size: u64,
}

/// Call under the lock, before the change: a crash in between then costs only a needless sending.
pub(crate) fn note(folder: &Folder, revision: Revision) -> Result<()> {
    folder
        .dir
        .dir(DIR)?
        .map_or(Ok(()), |dir| json::write(&dir, &format!("{}.json", ids::hex(1)?), &revision))
}

fn revisions(folder: &Folder) -> Result<Vec<(String, Revision)>> {
    let (Some(dir), mut all) = (folder.dir.dir(DIR)?, Vec::new()) else { return Ok(Vec::new()) };
    for name in dir.names()?.into_iter().filter(|name| name.ends_with(".json")) {
        all.extend(
            folder
                .home
                .or_report(json::read(&folder.home, &dir, &name))
                .flatten()
                .map(|revision| (name, revision)),
        );
    }
    Ok(all)
}

fn is_known(folder: &Folder, file: &FileName, id: &MessageId) -> Result<bool> {
    let mut ids = HashSet::from([id.digest()]);
    seen::drop_known(folder, file, &mut ids).map(|()| ids.is_empty())
}

/// False if the parent has been deleted. One that has yet to come gets its thread all the same.
fn ensure_thread(folder: &Folder, parent: &MessageId) -> Result<bool> {
    let name = FileName::Thread(parent.clone()).to_string();
    if folder.dir.has(&name)? {
        return Ok(true);
    }
    let mut root = folder.root()?;
    let start = match root.find(parent)? {
        Some(span) => preamble::thread(&folder.name, &root.message(&span)?),
        None if is_known(folder, &FileName::Root, parent)? => return Ok(false),
        None => preamble::thread_without_quote(parent),
    };
    let mut draft = folder.dir.draft()?;
    draft.write(start.as_bytes())?;
    draft.create(&name)?;
    folder.dir.sync().map(|()| true)
}

impl Disk {
    pub fn is_shared(&self, channel: &ChannelName) -> bool {
        self.open(channel)
            .and_then(|folder| folder.dir.dir(DIR))
            .ok()
            .flatten()
            .is_some_and(|dir| dir.has(LEFT) == Ok(false))
    }

    /// Whether it is shared or has been. `None` if there is no such channel.
    pub fn has_sharing_mark(&self, channel: &ChannelName) -> Result<Option<bool>> {
        Folder::find(self.home(), channel)?.map(|folder| folder.dir.has(DIR)).transpose()
    }

    pub fn set_shared(&self, channel: &ChannelName, is_shared: bool) -> Result<()> {
        let dir = self.lock(channel)?.dir.ensure_dir(DIR)?;
        if is_shared { dir.remove(LEFT) } else { dir.write(LEFT, b"") }
    }

    /// Has a message sent round as it is now, or as deleted.
    pub fn revise_again(&self, at: &Conversation, id: &MessageId) -> Result<()> {
        note(
            &*self.lock(&at.channel)?,
            Revision { file: at.file.clone(), id: id.clone(), is_delete: true },
        )
    }

    /// Each with its name. All have been carried out, or never will be.
    pub fn revisions(&self, channel: &ChannelName) -> Result<Vec<(String, Revision)>> {
        if revisions(&self.open(channel)?)?.is_empty() {
            Ok(Vec::new())
        } else {
            revisions(&*self.lock(channel)?)
        }
    }

    pub fn forget_revision(&self, channel: &ChannelName, name: &str) -> Result<()> {
        self.open(channel)?.dir.dir(DIR)?.map_or(Ok(()), |dir| dir.remove(name))
    }

    /// Whether the message is there, or has been.
    pub fn knows(&self, at: &Conversation, id: &MessageId) -> Result<bool> {
        is_known(&*self.lock(&at.channel)?, &at.file, id)
    }

    /// The messages as they are now, for ids that stand near each other and in order.
    pub fn gather(&self, at: &Conversation, ids: &[&MessageId]) -> Result<Vec<Option<Message>>> {
        let (mut scanner, mut from) = (self.open(&at.channel)?.read(&at.file)?, None);
        let mut one = |id: &MessageId| {
            let Some(scanner) = &mut scanner else { return Ok(None) };
            let next = from
                .map(|from| scanner.next(from))
                .transpose()?
                .flatten()
                .filter(|span| span.id == *id);
            match next.map_or_else(|| scanner.find(id), |span| Ok(Some(span)))? {
                Some(span) => {
                    from = Some(span.end);
                    scanner.message(&span).map(Some)
                }
                None => Ok(self.message(at, id)?.map(|entry| entry.message)),
            }
        };
        ids.iter().map(|id| one(id)).collect()
    }

    /// Visits what intake has passed, except what `live` names when it is asked just after.
    pub fn history(
        &self,
        at: &Conversation,
        live: impl FnOnce() -> Result<HashSet<MessageId>>,
        mut visit: impl FnMut(Message) -> Result<()>,
    ) -> Result<()> {
        let folder = self.open(&at.channel)?;
        let (seen, live) = (seen::seen(&folder, &at.file)?, live()?);
        let Some(mut scanner) = folder.read(&at.file)? else { return Ok(()) };
        scanner.each(0, |scanner, span| {
            match seen.binary_search(&span.id.digest()).is_ok() && !live.contains(&span.id) {
                true => visit(scanner.message(&span)?),
                false => Ok(()),
            }
        })
    }

    /// Appends those that have never been here. `announce` is told of them first.
    pub fn import(
        &self,
        at: &Conversation,
        mut messages: Vec<Message>,
        announce: impl FnOnce(&[Message]) -> Result<()>,
    ) -> Result<()> {
        let folder = self.lock(&at.channel)?;
        let mut unknown = messages.iter().map(|message| message.id.digest()).collect();
        seen::drop_known(&folder, &at.file, &mut unknown)?;
        messages.retain(|message| unknown.remove(&message.id.digest()));
        if messages.is_empty()
            || !at.file.parent().map_or(Ok(true), |parent| ensure_thread(&folder, parent))?
        {
            return Ok(());
        }
        announce(&messages)?;
        let mut scanner = folder
            .scanner(&at.file, Access::Append)?
            .ok_or_else(|| Error::failed(format!("{at} has just been removed")))?;
        messages::let_outside_writer_finish(&mut scanner)?;
        messages::write_once(
            &scanner,
            messages.iter().map(block::encode).collect::<String>().as_bytes(),
        )?;
        drop(folder);
        group_sync::sync(scanner.file(), scanner.metadata())
            .map_err(|cause| Error::io("sync", scanner.path(), cause))
    }

    /// Another host's edit, or with no body its delete. An edit of ours that is on its way comes later, and wins.
    pub fn revise(&self, at: &Conversation, id: &MessageId, body: Option<&Body>) -> Result<()> {
        let folder = self.lock(&at.channel)?;
        let is_ours =
            |(_, revision): &(String, Revision)| (&revision.file, &revision.id) == (&at.file, id);
        let revised = match body {
            Some(_) if revisions(&folder)?.iter().any(is_ours) => Ok(()),
            Some(body) => messages::edit(&folder, &at.file, id, body),
            None => messages::delete(&folder, &at.file, id),
        };
        revised.or_else(|error| if error.kind == Kind::NotFound { Ok(()) } else { Err(error) })
    }

    /// The file appears with its last chunk, and replaces none.
    pub fn import_chunk(
        &self,
        channel: &ChannelName,
        Chunk { name, transfer, offset, size }: &Chunk,
        bytes: &[u8],
    ) -> Result<()> {
        let (dir, end) = (
            self.open(channel)?.dir.ensure_dir(attachments::DIR)?,
            offset.saturating_add(bytes.len() as u64),
        );
        if !attachments::is_plain(name) || end > *size || *size > Attachment::MAX_BYTES {
            self.home().report(&Error::refused(format!(
                "an attachment for #{channel} was refused for its name or size"
            )));
            return Ok(());
        }
        let partial = format!(".arriving-{transfer:08x}");
        // A gap means that its start is no longer in the stream.
        if dir.has(name)?
            || dir.stat(&partial)?.map_or(0, |stat| stat.st_size.unsigned_abs()) < *offset
        {
            return dir.remove(&partial);
        }
        let file = dir.open_or_create(&partial, Access::Update)?;
        file.write_all_at(bytes, *offset)
            .and_then(|()| file.sync_data())
            .map_err(|cause| dir.error("write", name, cause))?;
        if end == *size {
            dir.link(&partial, &dir, name)?;
            dir.remove(&partial)?;
        }
        dir.sync()
    }
}
