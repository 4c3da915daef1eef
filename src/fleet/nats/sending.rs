//! Publishes local changes to the stream. Texts are read only when they are sent, so a retracted
//! text never leaves this host.

use std::collections::HashSet;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::agreement::KeyClaim;
use super::batch::{JobEnd, Payload, PayloadBatch};
use super::broker::{claim_subject, log_subject};
use super::link::LinkSession;
use crate::error::Kind;
use crate::fleet::bridge::Carry;
use crate::fs::ids;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{Body, Channel, Conversation, Line, Message, Place, text};
use crate::store::{Attachment, AttachmentChunk, Ledger, Revision, Storage, Store};
use crate::{Error, Result};

/// No batch is larger, whatever the broker allows.
const MAX_BATCH_BYTES: usize = 512 * 1024;

/// Room for a batch's headers, and for the fields beside a chunk's data.
const OVERHEAD_BYTES: usize = 2048;

/// Publishes one batch at a time, so that the stream has them in order and with no gap.
struct Packer<'s, 'a> {
    session: &'s mut LinkSession<'a>,
    /// The salt and a batch's bytes give the id by which the broker detects a repeat.
    salt: String,
    batch: PayloadBatch,
    last: u64,
}

impl<'s, 'a> Packer<'s, 'a> {
    fn new(session: &'s mut LinkSession<'a>, salt: String) -> Self {
        Self {
            session,
            salt,
            batch: PayloadBatch::default(),
            last: 0,
        }
    }

    fn add(&mut self, news: &Payload) -> Result<()> {
        let line = PayloadBatch::line(news)?;
        if self.batch.size() + line.len() > self.room() {
            self.finish()?;
        }
        self.batch.add(&line);
        Ok(())
    }

    fn room(&self) -> usize {
        self.session
            .stream
            .max_payload
            .clamp(2 * OVERHEAD_BYTES, MAX_BATCH_BYTES)
            - OVERHEAD_BYTES
    }

    /// Returns the last batch's place in the stream.
    fn finish(&mut self) -> Result<u64> {
        if let Some(bytes) = std::mem::take(&mut self.batch).into_bytes() {
            let session = &mut *self.session;
            let id = format!("{}-{:016x}", self.salt, text::digest(&bytes));
            self.last = session.wait(session.stream.publish(
                log_subject(&session.link.port.channel),
                &id,
                bytes,
            ))?;
            session.own.insert(self.last);
            session.witness(self.last, id);
        }
        Ok(self.last)
    }

    /// Adds a file, and returns the name that it is sent under.
    fn add_file(&mut self, name: &str) -> Result<Option<String>> {
        let link = self.session.link;
        let file = match link.disk.open_attachment(&link.port.channel, name) {
            Err(error) if error.kind != Kind::Failed => return Ok(None),
            file => file?,
        };
        let failed = |cause| Error::failed(format!("cannot read the attachment {name}: {cause}"));
        let size = file.metadata().map_err(failed)?.len();
        if size > Attachment::MAX_BYTES {
            return Ok(None);
        }
        let name = Attachment::shared_name(name, &file).map_err(failed)?;
        let transfer = text::digest(format!("{}{name}", self.salt).as_bytes()) as u32;
        // Base64 makes four bytes of three.
        let chunk_bytes = (self.room() - OVERHEAD_BYTES / 2) / 4 * 3;
        for offset in (0..size.max(1)).step_by(chunk_bytes) {
            let mut bytes = Vec::new();
            (&file)
                .take(chunk_bytes as u64)
                .read_to_end(&mut bytes)
                .map_err(failed)?;
            self.add(&Payload::Chunk(
                AttachmentChunk {
                    name: name.clone(),
                    transfer,
                    offset,
                    size,
                },
                BASE64_STANDARD.encode(bytes),
            ))?;
        }
        Ok(Some(name))
    }

    /// Prepares a body, sending its attachments first. An outside writer's text may be invalid.
    fn body(&mut self, stored: &str) -> Result<Body> {
        let mut text = stored.to_owned();
        for name in Attachment::linked_in(stored) {
            let shared = self
                .session
                .files_sent
                .get(name)
                .cloned()
                .map_or_else(|| self.add_file(name), Ok)?;
            text = text.replace(
                &format!("](_files/{name})"),
                &format!("](_files/{})", shared.as_deref().unwrap_or(name)),
            );
            self.session.files_sent.insert(name.into(), shared);
        }
        text.parse().or_else(|_| {
            Body::abridge(
                &text,
                Some(&format!("on host {}", self.session.link.port.host)),
            )
        })
    }

    fn add_message(
        &mut self,
        at: &Conversation,
        Message {
            id,
            author,
            timestamp,
            at: instant,
            body,
        }: Message,
        carry: Option<Carry>,
    ) -> Result<()> {
        let place = Place {
            file: at.file.clone(),
            id,
        };
        let body = self.body(&body)?;
        self.add(&Payload::Message {
            place,
            author,
            timestamp: Line::lossy(&timestamp),
            at: instant,
            body,
            carry,
        })
    }
}

fn ending(channel: &Channel, event: EngineEvent) -> Option<Payload> {
    Some(Payload::Ending(JobEnd {
        member: channel
            .member_of_session(&event.session_id?)?
            .handle
            .clone(),
        id: event.message_id?,
        first_id: event.first_id,
        was_delivered: event.kind == EventKind::Delivered,
        reason: event.reason.as_deref().map(Line::lossy),
    }))
}

impl LinkSession<'_> {
    /// Publishes, as history, all that this home had before the channel was shared.
    pub fn seed(&mut self) -> Result<()> {
        let disk = &self.link.disk;
        let port = &self.link.port;
        if disk.has_sharing_mark(&port.channel)?.is_none() {
            return Ok(());
        }
        let live = || {
            let mut ids = HashSet::new();
            for name in port.outgoing()? {
                ids.extend(port.batch(&name)?.into_iter().map(|(place, _)| place.id));
            }
            Ok(ids)
        };
        for (key, digest, id) in disk.keys(&port.channel)? {
            let claim = serde_json::to_vec(&KeyClaim { id, digest })
                .map_err(|cause| Error::failed(cause.to_string()))?;
            self.wait(self.stream.publish_after(
                claim_subject(&port.channel, "key", key.as_str()),
                0,
                claim,
            ))?;
        }
        let ledger = Ledger::open(disk.home())?;
        let channel = disk.channel(&port.channel)?;
        let mut packer = Packer::new(self, ids::hex(1)?);
        for at in disk.conversations(&port.channel)? {
            disk.history(&at, live, |message| {
                // A host that was away when the broker lost a message must still be woken by it.
                let place = Place::new(&at.file, &message.id);
                let mut wakes = ledger.wakes_of(&channel.name, &place)?;
                wakes.retain(|wake| wake.is_away && wake.is_pending());
                let carry =
                    (!wakes.is_empty()).then(|| port.carry(&ledger, &channel, &place, &wakes));
                packer.add_message(&at, message, carry.transpose()?)
            })?;
        }
        packer.finish().map(drop)
    }

    /// Sends pending changes, ordered so that each part arrives after what it refers to.
    pub fn send(&mut self) -> Result<()> {
        let disk = &self.link.disk;
        let port = &self.link.port;
        let ((endings, ended_jobs), batches) = (port.take_endings()?, port.outgoing()?);
        let channel = disk.channel(&port.channel)?;
        let changes = self.progress.roster.changes(self.link.here(), &channel);
        if !changes.is_empty() && self.progress.position >= self.roster_sent {
            let mut packer = Packer::new(self, ids::hex(1)?);
            packer.add(&Payload::Roster(changes))?;
            self.roster_sent = packer.finish()?;
        }
        batches.iter().try_for_each(|name| self.send_batch(name))?;
        self.send_revisions()?;
        let waits = self.waits()?;
        let mut packer = Packer::new(self, ids::hex(1)?);
        endings
            .into_iter()
            .filter_map(|event| ending(&channel, event))
            .chain(waits)
            .try_for_each(|news| packer.add(&news))?;
        packer.finish()?;
        ended_jobs
            .iter()
            .try_for_each(|name| port.files.remove(name))
    }

    /// The asks that have ended, or been taken up again, since the other hosts were told.
    fn waits(&mut self) -> Result<Vec<Payload>> {
        let open = self
            .link
            .disk
            .question_ids(&self.link.port.channel)?
            .into_iter();
        let own = open
            .filter(|id| self.questions.iter().all(|(_, held, _)| held != id))
            .collect();
        let told = std::mem::replace(&mut self.asked, own);
        let changed = told.symmetric_difference(&self.asked);
        Ok(changed
            .map(|id| Payload::Waiting(id.clone(), self.asked.contains(id)))
            .collect())
    }

    fn send_batch(&mut self, name: &str) -> Result<()> {
        let disk = &self.link.disk;
        let port = &self.link.port;
        let batch = self.link.port.batch(name)?;
        let awaited = batch.iter().filter(|(_, carry)| carry.awaited);
        self.asked
            .extend(awaited.map(|(place, _)| place.id.clone()));
        let mut packer = Packer::new(self, name.into());
        for run in batch.chunk_by(|(a, _), (b, _)| a.file == b.file) {
            let at = Conversation::new(&port.channel, run[0].0.file.clone());
            let messages = disk.gather(
                &at,
                &run.iter().map(|(place, _)| &place.id).collect::<Vec<_>>(),
            )?;
            for (message, (_, carry)) in messages.into_iter().zip(run) {
                message.into_iter().try_for_each(|message| {
                    packer.add_message(&at, message, Some(carry.clone()))
                })?;
            }
        }
        packer.finish().and_then(|_| port.files.remove(name))
    }

    /// From here on, another host's edit of those messages is a later one.
    pub fn forget_revisions_through(&mut self, position: u64) -> Result<()> {
        let mut spent = self
            .revisions_sent
            .extract_if(.., |(_, sent)| *sent <= position);
        spent.try_for_each(|(name, _)| {
            self.link
                .disk
                .forget_revision(&self.link.port.channel, &name)
        })
    }

    /// Sends edits and deletes. Each is kept until we receive it back, so that another host's
    /// earlier edit does not undo it.
    fn send_revisions(&mut self) -> Result<()> {
        let disk = &self.link.disk;
        let port = &self.link.port;
        for (
            name,
            Revision {
                file,
                id,
                is_delete,
            },
        ) in disk.revisions(&port.channel)?
        {
            if self.revisions_sent.iter().any(|(sent, _)| *sent == name) {
                continue;
            }
            let now = disk.message(&Conversation::new(&port.channel, file.clone()), &id)?;
            let place = Place { file, id };
            let mut packer = Packer::new(self, ids::hex(1)?);
            match now {
                Some(entry) => packer
                    .body(&entry.message.body)
                    .and_then(|body| packer.add(&Payload::Edit { place, body }))?,
                None if is_delete => port
                    .forget(std::slice::from_ref(&place))
                    .and_then(|()| packer.add(&Payload::Delete(place)))?,
                _ => {}
            }
            let sent = packer.finish()?;
            self.revisions_sent.push((name, sent));
        }
        self.forget_revisions_through(self.progress.position)
    }
}
