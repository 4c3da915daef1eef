//! Applies the stream to this home. Each step is safe to repeat.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use async_nats::jetstream;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::batch::{DeliveryEnd, Payload, PayloadBatch};
use super::broker::failed;
use super::link::{ChannelLink, LinkSession, RemoteQuestion};
use super::stored::StoredBatch;
use crate::fleet::bridge::MessageOrigin;
use crate::fleet::host::{Closing, cut_off};
use crate::platform::clock;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{Body, Conversation, FileName, Message, MessageId, Place, text, time};
use crate::store::tasks::Boards;
use crate::store::{EngineFiles, Storage, Store, Waiter};
use crate::{Error, Result};

/// How long another host's question stays open, since a killed host cannot say that it ended.
const QUESTION_LIFETIME: Duration = Duration::from_secs(600);
/// How many of other hosts' questions are held open here. The oldest is closed to make room.
const MAX_QUESTIONS: usize = 64;
/// How many edits and deletes are kept to send again, should the broker lose them.
const REVISIONS_KEPT: usize = 200;

/// Changes that are gathered to share one write. The main conversation sorts before its threads, so
/// a thread's parent is written before its replies.
#[derive(Default)]
struct PendingWrites {
    messages: BTreeMap<FileName, Vec<(Message, MessageOrigin)>>,
    endings: Vec<DeliveryEnd>,
}

impl LinkSession<'_> {
    /// Applies the batches that lie after the saved position, and then moves that position.
    pub fn receive(&mut self, messages: &[jetstream::Message]) -> Result<()> {
        let mut received = Vec::new();
        for message in messages {
            self.check_order(message)?;
            received.push(StoredBatch::of(message)?);
        }
        let mut batches = self.with_replacements(received)?;

        let mut pending = PendingWrites::default();
        for batch in &batches {
            self.apply_batch(batch, &mut pending)?;
        }
        // The position moves only once all is written.
        self.flush(&mut pending)?;
        if let Some(last) = batches.pop() {
            self.progress.position = last.position;
            self.progress.seen_until = last.stored_at;
            self.record_newest_batch(last.position, last.id);
        }
        Ok(())
    }

    /// Counts a batch, and fails unless it is the consumer's next one.
    fn check_order(&mut self, message: &jetstream::Message) -> Result<()> {
        let info = message.info().map_err(|cause| failed(&*cause))?;
        self.batches_received += 1;
        if info.consumer_sequence != self.batches_received {
            return Err(cut_off("a message from the broker went missing"));
        }
        Ok(())
    }

    fn with_replacements(&mut self, received: Vec<StoredBatch>) -> Result<Vec<StoredBatch>> {
        let channel = &self.link.port.channel;
        let after = self.progress.position;
        let mut replacements = std::mem::take(&mut self.replacements);
        let batches = self.wait(replacements.fill_in(&self.stream, channel, after, received))?;
        self.replacements = replacements;
        Ok(batches)
    }

    /// Writes a batch's changes to our files, or adds them to `pending`, unless they are there.
    fn apply_batch(&mut self, batch: &StoredBatch, pending: &mut PendingWrites) -> Result<()> {
        // A batch that we sent, or applied before the broker lost data, must not be written again.
        let is_own = self.own_batches.remove(&batch.position);
        let is_in_our_files = is_own || batch.stored_at <= self.progress.outdated_until;
        let is_history = self
            .progress
            .history_until
            .is_some_and(|end| batch.position <= end);
        self.forget_sent_revisions_through(batch.position)?;

        for payload in PayloadBatch::parse(&batch.bytes)? {
            let payload = match payload {
                Ok(payload) => payload,
                Err(cause) => {
                    self.report_skipped(&cause);
                    continue;
                }
            };
            self.remember_for_resending(&payload, batch);

            if !is_in_our_files {
                self.apply_payload(payload, is_history, pending)?;
            } else if let Payload::Roster(patch) = payload {
                // `progress.roster` merges every patch in the stream, our own too.
                self.progress.roster.add(patch);
            }
        }
        Ok(())
    }

    /// Notes any host's edit or delete, so that we can send it again if the broker loses it.
    fn remember_for_resending(&mut self, payload: &Payload, batch: &StoredBatch) {
        if let Payload::Edit { place, .. } | Payload::Delete(place) = payload {
            let revised = &mut self.progress.revised;
            revised.truncate(REVISIONS_KEPT - 1);
            revised.push_front((place.clone(), batch.position, batch.id.clone()));
        }
    }

    fn report_skipped(&self, cause: &dyn std::fmt::Display) {
        let channel = &self.link.port.channel;
        let cause = text::excerpt(&cause.to_string(), 200);
        self.link.disk.home().report(&Error::refused(format!(
            "something in the stream for #{channel} is passed over: {cause}"
        )));
    }

    fn apply_payload(
        &mut self,
        payload: Payload,
        is_history: bool,
        pending: &mut PendingWrites,
    ) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        // These must take effect after the messages that came before them.
        if matches!(
            payload,
            Payload::Edit { .. } | Payload::Delete(_) | Payload::Roster(_) | Payload::Waiting(..)
        ) {
            self.flush(pending)?;
        }

        match payload {
            Payload::Message {
                place,
                author,
                timestamp,
                at,
                body,
                routing,
            } => {
                // Each event on a board is followed by a note from desk, so the board may have
                // moved.
                if author.is_desk() {
                    self.board_due = Instant::now();
                }
                let timestamp = match at {
                    Some(instant) => time::stamp(clock::local(instant)),
                    None => timestamp.to_string(),
                };
                let message = Message {
                    id: place.id,
                    author,
                    timestamp,
                    at,
                    body: body.to_string(),
                };
                let origin = match routing {
                    Some(routing) if !is_history => MessageOrigin::Away(routing),
                    _ => MessageOrigin::History,
                };
                let messages = pending.messages.entry(place.file).or_default();
                messages.push((message, origin));
            }
            Payload::Ending(_) | Payload::Waiting(..) if is_history => {}
            Payload::Ending(ending) => pending.endings.push(ending),
            Payload::Waiting(id, true) => self.open_question(&id),
            Payload::Waiting(id, false) => {
                self.remote_questions.retain(|question| question.id != id);
            }
            Payload::Edit { place, body } => self.revise(&place, Some(&body))?,
            Payload::Delete(place) => {
                self.revise(&place, None)?;
                port.forget(&[place])?;
            }
            Payload::Roster(patch) => {
                let roster = &mut self.progress.roster;
                roster.apply(self.link.local_host(), &port.channel, &patch)?;
                roster.add(patch);
            }
            Payload::Chunk(chunk, text) => match BASE64_STANDARD.decode(text) {
                Ok(bytes) => disk.import_chunk(&port.channel, &chunk, &bytes)?,
                Err(cause) => self.report_skipped(&cause),
            },
        }
        Ok(())
    }

    /// Applies another host's edit, or its delete if there is no body. If the board's log has a
    /// copy of the old text, that copy is redacted too.
    fn revise(&mut self, place: &Place, body: Option<&Body>) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let at = Conversation::new(&port.channel, place.file.clone());
        let before = disk.message(&at, &place.id);
        disk.revise(&at, &place.id, body)?;
        let is_changed = matches!(&before, Ok(Some(old)) if body.is_none_or(|new| new.as_str() != old.message.body));
        if is_changed && self.seeded.contains(place) {
            self.stale_seeds.insert(place.clone());
        }

        if let Ok(Some(before)) = before
            && Boards::may_have_copy(&before)
        {
            // A host that has been offline may not have the event with the old text yet. Fetch it
            // now, or it would arrive after the redaction and keep that text.
            self.board_due = Instant::now();
            self.follow_board();
            disk.home()
                .or_report(Boards::of(disk)?.redact(&before, body));
        }
        Ok(())
    }

    pub fn close_expired_questions(&mut self) {
        self.remote_questions
            .retain(|question| question.opened_at.elapsed() < QUESTION_LIFETIME);
    }

    /// Writes the gathered changes.
    fn flush(&mut self, pending: &mut PendingWrites) -> Result<()> {
        let PendingWrites { messages, endings } = std::mem::take(pending);
        for (file, messages) in messages {
            self.import(file, messages)?;
        }
        if !endings.is_empty() {
            self.record_endings(endings)?;
        }
        Ok(())
    }

    /// Appends the messages that are new to one conversation, after recording their origins.
    fn import(&mut self, file: FileName, received: Vec<(Message, MessageOrigin)>) -> Result<()> {
        let ChannelLink {
            disk, port, server, ..
        } = self.link;
        let at = Conversation::new(&port.channel, file);
        let mut messages = Vec::new();
        let mut origins = HashMap::new();
        for (message, origin) in received {
            // Of two messages with one id, the first is appended, so its origin counts.
            origins.entry(message.id.clone()).or_insert(origin);
            messages.push(message);
        }

        disk.import(&at, messages, |new_messages| {
            let mut new_origins = Vec::new();
            for message in new_messages {
                let Some(origin) = origins.remove(&message.id) else {
                    continue;
                };
                if matches!(&origin, MessageOrigin::Away(routing) if routing.awaited) {
                    self.open_question(&message.id);
                }
                new_origins.push((Place::new(&at.file, &message.id), origin));
            }
            port.record_origins(new_origins)
        })?;
        server.changed(at);
        Ok(())
    }

    fn open_question(&mut self, id: &MessageId) {
        let ChannelLink { disk, port, .. } = self.link;
        let waiter = Waiter {
            blocked: None,
            awaited: Vec::new(),
        };
        let opened = disk.open_question(&port.channel, id, &waiter);
        if let Some(guard) = disk.home().or_report(opened) {
            self.remote_questions.truncate(MAX_QUESTIONS - 1);
            self.remote_questions.push_front(RemoteQuestion {
                id: id.clone(),
                opened_at: Instant::now(),
                _guard: guard,
            });
        }
    }

    /// Tells the server and the engine's log of deliveries that have ended on other hosts.
    fn record_endings(&self, endings: Vec<DeliveryEnd>) -> Result<()> {
        let ChannelLink {
            disk, port, server, ..
        } = self.link;
        let channel = disk.channel(&port.channel)?;
        let mut events = Vec::new();
        for ending in endings {
            // No other host can end a delivery to one of our own members.
            let member = channel.member(&ending.member);
            let Some(member) = member.filter(|member| member.away.is_some()) else {
                continue;
            };

            let kind = if ending.was_delivered {
                EventKind::Delivered
            } else {
                EventKind::Dropped
            };
            let reason = ending.reason.map(|reason| reason.to_string());
            events.push(EngineEvent {
                session_id: member.queue_name(),
                channel: Some(channel.name.clone()),
                message_id: Some(ending.id.clone()),
                first_id: ending.first_id,
                ..EngineEvent::new(Timestamp::now(), kind, reason)
            });
            server.closed(Closing {
                channel: channel.name.clone(),
                question: ending.id,
                member: ending.member,
                was_delivered: ending.was_delivered,
            });
        }

        let engine = EngineFiles::new(disk.home().clone());
        disk.home().or_report(engine.log(&events));
        Ok(())
    }
}
