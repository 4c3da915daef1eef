//! Publishes local changes to the stream. Texts are read only when they are sent, so a retracted
//! text never leaves this host.

use std::collections::HashSet;
use std::io::Read;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};

use super::agreement::KeyClaim;
use super::batch::{DeliveryEnd, Payload, PayloadBatch};
use super::boards::SharedBoard;
use super::broker::{NO_POSITION, claim_subject, log_subject};
use super::erasure::{Eraser, SentRevision};
use super::link::{ChannelLink, LinkSession};
use crate::error::Kind;
use crate::fleet::bridge::{MessageRouting, Port};
use crate::fs::ids;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{Body, Channel, Conversation, Line, Message, MessageId, Place, text};
use crate::store::{Attachment, AttachmentChunk, Ledger, Revision, Storage, Store};
use crate::{Error, Result};

/// No batch is larger, whatever the broker allows.
const MAX_BATCH_BYTES: usize = 512 * 1024;

/// The pause after old text could not be erased.
const ERASURE_BACKOFF: Duration = Duration::from_secs(30);

/// Room for a batch's headers, and for the fields beside a chunk's data.
const OVERHEAD_BYTES: usize = 2048;

/// Publishes one batch at a time, so that the stream has them in order and with no gap.
struct BatchPublisher<'s, 'a> {
    session: &'s mut LinkSession<'a>,
    /// The salt and a batch's bytes give the id by which the broker detects a repeat.
    salt: String,
    batch: PayloadBatch,
    last_position: u64,
}

impl<'s, 'a> BatchPublisher<'s, 'a> {
    fn new(session: &'s mut LinkSession<'a>, salt: String) -> Self {
        Self {
            session,
            salt,
            batch: PayloadBatch::default(),
            last_position: NO_POSITION,
        }
    }

    /// Adds a payload. If it does not fit, the batch so far is published first.
    fn add(&mut self, payload: &Payload) -> Result<()> {
        let line = PayloadBatch::encode_line(payload)?;
        if self.batch.size() + line.len() > self.max_batch_bytes() {
            self.flush()?;
        }
        self.batch.add(&line);
        Ok(())
    }

    fn max_batch_bytes(&self) -> usize {
        let allowed = self.session.stream.max_payload;
        allowed.clamp(2 * OVERHEAD_BYTES, MAX_BATCH_BYTES) - OVERHEAD_BYTES
    }

    /// Publishes the batch, unless it is empty. Returns the stream position of the last batch that
    /// was published, or [`NO_POSITION`].
    fn flush(&mut self) -> Result<u64> {
        let Some(bytes) = std::mem::take(&mut self.batch).into_bytes() else {
            return Ok(self.last_position);
        };
        let session = &mut *self.session;
        let subject = log_subject(&session.link.port.channel);
        let id = format!("{}-{:016x}", self.salt, text::digest(&bytes));
        let position = session.wait(session.stream.publish(subject, &id, bytes))?;

        session.own_batches.insert(position);
        session.record_newest_batch(position, id);
        self.last_position = position;
        Ok(position)
    }

    /// Adds an attachment, and returns the name that it is sent under. Returns `None` for one that
    /// is missing, refused or too large.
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
        let chunk_bytes = (self.max_batch_bytes() - OVERHEAD_BYTES / 2) / 4 * 3;
        // An empty file still needs one chunk, or the other hosts would not create it.
        for offset in (0..size.max(1)).step_by(chunk_bytes) {
            let mut bytes = Vec::new();
            (&file)
                .take(chunk_bytes as u64)
                .read_to_end(&mut bytes)
                .map_err(failed)?;
            let chunk = AttachmentChunk {
                name: name.clone(),
                transfer,
                offset,
                size,
            };
            self.add(&Payload::Chunk(chunk, BASE64_STANDARD.encode(bytes)))?;
        }
        Ok(Some(name))
    }

    fn add_file_once(&mut self, name: &str) -> Result<Option<String>> {
        if let Some(shared_name) = self.session.files_sent.get(name) {
            return Ok(shared_name.clone());
        }
        let shared_name = self.add_file(name)?;
        self.session
            .files_sent
            .insert(name.into(), shared_name.clone());
        Ok(shared_name)
    }

    /// Adds a text's attachments, and returns the text with links to their shared names.
    fn prepare_body(&mut self, stored: &str) -> Result<Body> {
        let mut text = stored.to_owned();
        for name in Attachment::linked_in(stored) {
            if let Some(shared_name) = self.add_file_once(name)? {
                text = text.replace(
                    &format!("](_files/{name})"),
                    &format!("](_files/{shared_name})"),
                );
            }
        }

        if let Ok(body) = text.parse() {
            return Ok(body);
        }
        // A program that writes the files itself may have stored a text that is no valid body.
        let whereabouts = format!("on host {}", self.session.link.port.host);
        Body::abridge(&text, Some(&whereabouts))
    }

    fn add_message(
        &mut self,
        at: &Conversation,
        message: Message,
        routing: Option<MessageRouting>,
    ) -> Result<()> {
        let body = self.prepare_body(&message.body)?;
        self.add(&Payload::Message {
            place: Place::new(&at.file, &message.id),
            author: message.author,
            timestamp: Line::lossy(&message.timestamp),
            at: message.at,
            body,
            routing,
        })
    }
}

/// Returns `None` unless the event is about a message, and a session of one of the channel's
/// members.
fn ending_of(channel: &Channel, event: EngineEvent) -> Option<DeliveryEnd> {
    let member = channel.member_of_session(&event.session_id?)?;
    Some(DeliveryEnd {
        member: member.handle.clone(),
        id: event.message_id?,
        first_id: event.first_id,
        was_delivered: event.kind == EventKind::Delivered,
        reason: event.reason.as_deref().map(Line::lossy),
    })
}

/// Returns the messages that wait to be sent as new ones, and so are no part of the history.
fn outgoing_ids(port: &Port) -> Result<HashSet<MessageId>> {
    let mut ids = HashSet::new();
    for name in port.outgoing()? {
        let messages = port.read_outgoing(&name)?;
        ids.extend(messages.into_iter().map(|(place, _)| place.id));
    }
    Ok(ids)
}

/// Returns the routing of an old message that has yet to wake a member on another host. A host that
/// was away when the broker lost the message must still be woken by it.
fn pending_routing(
    port: &Port,
    ledger: &Ledger,
    channel: &Channel,
    place: &Place,
) -> Result<Option<MessageRouting>> {
    let mut wakes = ledger.wakes_of(&channel.name, place)?;
    wakes.retain(|wake| wake.is_away && wake.is_pending());
    if wakes.is_empty() {
        return Ok(None);
    }
    port.carry(ledger, channel, place, &wakes).map(Some)
}

impl LinkSession<'_> {
    /// Publishes, as history, all that this home had before the channel was shared.
    pub fn seed(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let has_channel = disk.sharing_mark(&port.channel)?.has_channel();
        if !has_channel {
            return Ok(());
        }

        // The keys of earlier posts must hold for the whole fleet. A key that another host has
        // claimed already stays that host's.
        for (key, digest, id) in disk.keys(&port.channel)? {
            let subject = claim_subject(&port.channel, "key", key.as_str());
            let claim = KeyClaim { id, digest };
            let publish = self
                .stream
                .publish_json_after(&subject, NO_POSITION, &claim);
            self.wait(publish)?;
        }

        let ledger = Ledger::open(disk.home())?;
        let channel = disk.channel(&port.channel)?;
        let mut publisher = BatchPublisher::new(self, ids::hex(1)?);
        for at in disk.conversations(&port.channel)? {
            let publish = |message: Message| {
                let place = Place::new(&at.file, &message.id);
                let routing = pending_routing(port, &ledger, &channel, &place)?;
                publisher.session.seeded.insert(place);
                publisher.add_message(&at, message, routing)
            };
            disk.history(&at, || outgoing_ids(port), publish)?;
        }
        publisher.flush()?;
        Ok(())
    }

    /// Sends pending changes, ordered so that each part arrives after what it refers to.
    pub fn send(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        // An ending refers to a message, and a message to members. They are read in that order, the
        // opposite of how they are sent, so that whatever a part refers to is already there to
        // read.
        let (endings, ending_files) = port.take_endings()?;
        let outgoing_files = port.outgoing()?;
        let channel = disk.channel(&port.channel)?;

        self.send_roster(&channel)?;
        for name in &outgoing_files {
            self.send_messages(name)?;
        }
        self.revise_stale_seeds()?;
        self.send_revisions()?;
        self.send_endings_and_waits(&channel, endings)?;

        for name in &ending_files {
            port.files.remove(name)?;
        }
        Ok(())
    }

    fn send_roster(&mut self, channel: &Channel) -> Result<()> {
        let changes = self
            .progress
            .roster
            .changes(self.link.local_host(), channel);
        // Our last patch joins the sum only when it is received back. Until then it still shows
        // among the changes, and would be sent over and over.
        let is_last_patch_back = self.progress.position >= self.roster_sent_position;
        if changes.is_empty() || !is_last_patch_back {
            return Ok(());
        }

        let mut publisher = BatchPublisher::new(self, ids::hex(1)?);
        publisher.add(&Payload::Roster(changes))?;
        self.roster_sent_position = publisher.flush()?;
        Ok(())
    }

    /// Sends the messages that one outgoing file names, and removes that file.
    fn send_messages(&mut self, file_name: &str) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let outgoing = port.read_outgoing(file_name)?;
        for (place, routing) in &outgoing {
            if routing.awaited {
                self.own_questions.insert(place.id.clone());
            }
        }

        // With the file's name as the salt, the broker detects a repeat after a crash.
        let mut publisher = BatchPublisher::new(self, file_name.into());
        for group in outgoing.chunk_by(|(first, _), (second, _)| first.file == second.file) {
            let (first_place, _) = &group[0];
            let at = Conversation::new(&port.channel, first_place.file.clone());
            let ids: Vec<_> = group.iter().map(|(place, _)| &place.id).collect();
            for (message, (_, routing)) in disk.gather(&at, &ids)?.into_iter().zip(group) {
                if let Some(message) = message {
                    publisher.add_message(&at, message, Some(routing.clone()))?;
                }
            }
        }
        publisher.flush()?;
        port.files.remove(file_name)
    }

    /// Sends edits and deletes. Each is kept until we receive it back, so that another host's
    /// earlier edit does not undo it.
    fn send_revisions(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        for (name, revision) in disk.revisions(&port.channel)? {
            if self.revisions_sent.iter().any(|(sent, _)| *sent == name) {
                continue;
            }
            let sent = self.send_revision(&revision)?;
            self.revisions_sent.push((name, sent.position));
            if sent.position != NO_POSITION {
                self.unerased.push(sent);
                self.erasure_due = Instant::now();
            }
        }
        // The revisions' files are still there, so a crash here only has all this done again.
        self.erase_if_due()?;
        self.forget_sent_revisions_through(self.progress.position)
    }

    /// The position in the result is [`NO_POSITION`] if there was nothing to send.
    fn send_revision(&mut self, revision: &Revision) -> Result<SentRevision> {
        let ChannelLink { disk, port, .. } = self.link;
        let at = Conversation::new(&port.channel, revision.file.clone());
        let current = disk.message(&at, &revision.id)?;
        let place = Place::new(&revision.file, &revision.id);

        let mut publisher = BatchPublisher::new(self, ids::hex(1)?);
        let mut new_body = None;
        if let Some(entry) = current {
            let body = publisher.prepare_body(&entry.message.body)?;
            new_body = Some(body.clone());
            let place = place.clone();
            publisher.add(&Payload::Edit { place, body })?;
        } else if revision.is_delete {
            port.forget(std::slice::from_ref(&place))?;
            publisher.add(&Payload::Delete(place.clone()))?;
        }
        Ok(SentRevision {
            place,
            body: new_body,
            position: publisher.flush()?,
        })
    }

    /// A lost connection ends the session. Any other failure is reported and tried again later, so
    /// that messages keep flowing.
    fn erase_if_due(&mut self) -> Result<()> {
        if self.unerased.is_empty() || Instant::now() < self.erasure_due {
            return Ok(());
        }
        let ChannelLink { disk, port, .. } = self.link;
        let problem = format!("the broker keeps old text of #{}", port.channel);
        if self.stream.forbids_deleting() {
            self.unerased.clear();
            let hint = "its stream DESK forbids deleting messages";
            disk.home().report(&Error::failed(problem).hint(hint));
            return Ok(());
        }

        match self.erase_old_texts() {
            Ok(()) => self.unerased.clear(),
            Err(error) if error.kind == Kind::ClosedPipe || self.has_lost_connection() => {
                return Err(error);
            }
            Err(error) => {
                self.erasure_due = Instant::now() + ERASURE_BACKOFF;
                let failure = Error::failed(format!("{problem}: {error}"));
                disk.home().report(&failure.hint("this host tries again"));
            }
        }
        Ok(())
    }

    fn erase_old_texts(&self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        self.wait(Eraser::new(&self.stream, &port.channel, &self.unerased).run())?;
        let board = SharedBoard {
            disk,
            port,
            stream: &self.stream,
        };
        board.redact(&self.unerased)
    }

    /// Seeding has published old text if another host had revised that message before. This sends
    /// those revisions again, which has that copy erased too. Call it once the link has caught up.
    fn revise_stale_seeds(&mut self) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        self.seeded = HashSet::new();
        for place in std::mem::take(&mut self.stale_seeds) {
            let at = Conversation::new(&port.channel, place.file);
            disk.revise_again(&at, &place.id)?;
        }
        Ok(())
    }

    /// Forgets the revisions that we sent up to this position. From here on, another host's edit of
    /// those messages is a later one.
    pub fn forget_sent_revisions_through(&mut self, position: u64) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let received_back = self
            .revisions_sent
            .extract_if(.., |(_, sent_at)| *sent_at <= position);
        for (name, _) in received_back {
            disk.forget_revision(&port.channel, &name)?;
        }
        Ok(())
    }

    fn send_endings_and_waits(
        &mut self,
        channel: &Channel,
        endings: Vec<EngineEvent>,
    ) -> Result<()> {
        let waits = self.take_changed_waits()?;
        let mut publisher = BatchPublisher::new(self, ids::hex(1)?);
        for event in endings {
            if let Some(ending) = ending_of(channel, event) {
                publisher.add(&Payload::Ending(ending))?;
            }
        }
        for wait in &waits {
            publisher.add(wait)?;
        }
        publisher.flush()?;
        Ok(())
    }

    /// Returns a payload for each of our questions that has been closed, or opened again, since the
    /// other hosts were told.
    fn take_changed_waits(&mut self) -> Result<Vec<Payload>> {
        let ChannelLink { disk, port, .. } = self.link;
        let mut open = disk.question_ids(&port.channel)?;
        open.retain(|id| !self.remote_questions.iter().any(|remote| remote.id == *id));

        let told = std::mem::replace(&mut self.own_questions, open.into_iter().collect());
        Ok(told
            .symmetric_difference(&self.own_questions)
            .map(|id| Payload::Waiting(id.clone(), self.own_questions.contains(id)))
            .collect())
    }
}
