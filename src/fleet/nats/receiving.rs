//! Applies the stream to this home. Every step can be done twice.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use async_nats::jetstream;
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;

use super::batch::{JobEnd, Payload, PayloadBatch};
use super::broker::{failed, id_in};
use super::link::{ChannelLink, LinkSession};
use crate::fleet::bridge::MessageOrigin;
use crate::fleet::host::{Closing, cut_off};
use crate::platform::clock;
use crate::protocol::session::queue::{EngineEvent, EventKind};
use crate::protocol::{Body, Conversation, FileName, Message, MessageId, Place, text, time};
use crate::store::tasks::Boards;
use crate::store::{EngineFiles, Storage, Store, Waiter};
use crate::{Error, Result};

/// How long another host's question stays open, since a killed host cannot say that it ended.
const QUESTION_LIFE: Duration = Duration::from_secs(600);
const MAX_QUESTIONS: usize = 64;
/// How many edits and deletes are kept to send again, should the broker lose them.
const REVISIONS_KEPT: usize = 200;

/// Changes that are gathered to share one write. Threads sort after the main conversation.
#[derive(Default)]
struct Gathered {
    messages: BTreeMap<FileName, Vec<(Message, MessageOrigin)>>,
    endings: Vec<JobEnd>,
}

impl LinkSession<'_> {
    /// `count` is how many the consumer has handed us before.
    pub fn receive(&mut self, batches: &[jetstream::Message], count: &mut u64) -> Result<()> {
        let mut gathered = Gathered::default();
        let mut reached = None::<(u64, String, i64)>;
        for batch in batches {
            let info = batch.info().map_err(|cause| failed(&*cause))?;
            let sequence = info.stream_sequence;
            *count += 1;
            if info.consumer_sequence != *count {
                return Err(cut_off("a message from the broker went missing"));
            }
            if sequence
                <= reached
                    .as_ref()
                    .map_or(self.progress.position, |(position, ..)| *position)
            {
                continue;
            }
            let id = id_in(batch.headers.as_ref());
            let stored_at = i64::try_from(info.published.unix_timestamp_nanos()).unwrap_or(0);
            reached = Some((sequence, id.clone(), stored_at));
            let is_known = self.own.remove(&sequence) || stored_at <= self.progress.outdated_until;
            let is_history = Some(sequence) <= self.progress.history_until;
            self.forget_revisions_through(sequence)?;
            for news in PayloadBatch::open(&batch.payload)? {
                if let Ok(Payload::Edit { place, .. } | Payload::Delete(place)) = &news {
                    self.progress.revised.truncate(REVISIONS_KEPT - 1);
                    self.progress
                        .revised
                        .push_front((place.clone(), sequence, id.clone()));
                }
                match news {
                    Ok(Payload::Roster(patch)) if is_known => self.progress.roster.add(patch),
                    Ok(_) if is_known => {}
                    Ok(news) => self.take(news, is_history, &mut gathered)?,
                    Err(cause) => self.refuse(&cause),
                }
            }
        }
        self.write(&mut gathered)?;
        if let Some((position, id, stored_at)) = reached {
            (self.progress.position, self.progress.seen_until) = (position, stored_at);
            self.witness(position, id);
        }
        Ok(())
    }

    fn refuse(&self, cause: &dyn std::fmt::Display) {
        let channel = &self.link.port.channel;
        let cause = text::excerpt(&cause.to_string(), 200);
        self.link.disk.home().report(&Error::refused(format!(
            "something in the stream for #{channel} is passed over: {cause}"
        )));
    }

    fn take(&mut self, news: Payload, is_history: bool, gathered: &mut Gathered) -> Result<()> {
        let ChannelLink { disk, port, .. } = self.link;
        let at = |place: &Place| Conversation::new(&port.channel, place.file.clone());
        if matches!(
            news,
            Payload::Edit { .. } | Payload::Delete(_) | Payload::Roster(_) | Payload::Waiting(..)
        ) {
            self.write(gathered)?;
        }
        match news {
            Payload::Message {
                place,
                author,
                timestamp,
                at,
                body,
                carry,
            } => {
                if author.is_desk() {
                    self.board_due = Instant::now();
                }
                let timestamp =
                    at.map_or(timestamp.to_string(), |at| time::stamp(clock::local(at)));
                let message = Message {
                    id: place.id,
                    author,
                    timestamp,
                    at,
                    body: body.to_string(),
                };
                let origin = carry
                    .filter(|_| !is_history)
                    .map_or(MessageOrigin::History, MessageOrigin::Away);
                gathered
                    .messages
                    .entry(place.file)
                    .or_default()
                    .push((message, origin));
            }
            Payload::Ending(ending) => gathered.endings.extend((!is_history).then_some(ending)),
            Payload::Waiting(..) if is_history => {}
            Payload::Waiting(id, true) => self.hold_open(&id),
            Payload::Waiting(id, false) => self.questions.retain(|(_, held, _)| *held != id),
            Payload::Edit { place, body } => self.revise(&at(&place), &place.id, Some(&body))?,
            Payload::Delete(place) => self
                .revise(&at(&place), &place.id, None)
                .and_then(|()| port.forget(&[place]))?,
            Payload::Roster(patch) => {
                self.progress
                    .roster
                    .apply(self.link.here(), &port.channel, &patch)?;
                self.progress.roster.add(patch);
            }
            Payload::Chunk(chunk, text) => match BASE64_STANDARD.decode(text) {
                Ok(bytes) => disk.import_chunk(&port.channel, &chunk, &bytes)?,
                Err(cause) => self.refuse(&cause),
            },
        }
        Ok(())
    }

    /// Applies another host's edit or delete, to the board's log too.
    fn revise(&mut self, at: &Conversation, id: &MessageId, body: Option<&Body>) -> Result<()> {
        let disk = &self.link.disk;
        let was = disk
            .message(at, id)
            .ok()
            .flatten()
            .filter(Boards::may_have_copy);
        disk.revise(at, id, body)?;
        if let Some(was) = was {
            // A host that has been offline has yet to fetch the event with the old text.
            self.board_due = Instant::now();
            self.follow_board();
            disk.home().or_report(Boards::of(disk)?.redact(&was, body));
        }
        Ok(())
    }

    fn write(&mut self, gathered: &mut Gathered) -> Result<()> {
        let (
            ChannelLink {
                disk, port, site, ..
            },
            Gathered { messages, endings },
        ) = (self.link, std::mem::take(gathered));
        self.questions
            .retain(|(since, ..)| since.elapsed() < QUESTION_LIFE);
        for (file, all) in messages {
            let at = Conversation::new(&port.channel, file);
            // Reversed, so that of two with one id the first counts, as it does for the message.
            let mut origins: HashMap<MessageId, MessageOrigin> = all
                .iter()
                .rev()
                .map(|(message, origin)| (message.id.clone(), origin.clone()))
                .collect();
            disk.import(
                &at,
                all.into_iter().map(|(message, _)| message).collect(),
                |new| {
                    let with_origin = |message: &Message| {
                        origins.remove_entry(&message.id).map(|(id, origin)| {
                            (
                                Place {
                                    file: at.file.clone(),
                                    id,
                                },
                                origin,
                            )
                        })
                    };
                    let new: Vec<_> = new.iter().filter_map(with_origin).collect();
                    new.iter()
                    .filter(
                        |(_, origin)| matches!(origin, MessageOrigin::Away(carry) if carry.awaited),
                    )
                    .for_each(|(place, _)| self.hold_open(&place.id));
                    port.expect(new)
                },
            )?;
            site.changed(at);
        }
        if endings.is_empty() {
            Ok(())
        } else {
            self.close(endings)
        }
    }

    fn hold_open(&mut self, id: &MessageId) {
        let ChannelLink { disk, port, .. } = self.link;
        let question = Waiter {
            blocked: None,
            awaited: Vec::new(),
        };
        if let Some(open) = disk
            .home()
            .or_report(disk.open_question(&port.channel, id, &question))
        {
            self.questions.truncate(MAX_QUESTIONS - 1);
            self.questions
                .push_front((Instant::now(), id.clone(), open));
        }
    }

    fn close(&self, endings: Vec<JobEnd>) -> Result<()> {
        let (
            ChannelLink {
                disk, port, site, ..
            },
            mut events,
        ) = (self.link, Vec::new());
        let channel = disk.channel(&port.channel)?;
        for JobEnd {
            member,
            id,
            first_id,
            was_delivered,
            reason,
        } in endings
        {
            let Some(away) = channel
                .member(&member)
                .filter(|member| member.away.is_some())
            else {
                continue;
            };
            let kind = if was_delivered {
                EventKind::Delivered
            } else {
                EventKind::Dropped
            };
            let event = EngineEvent::new(
                Timestamp::now(),
                kind,
                reason.map(|reason| reason.to_string()),
            );
            events.push(EngineEvent {
                session_id: away.queue_name(),
                channel: Some(channel.name.clone()),
                message_id: Some(id.clone()),
                first_id,
                ..event
            });
            site.closed(Closing {
                channel: channel.name.clone(),
                question: id,
                member,
                was_delivered,
            });
        }
        disk.home()
            .or_report(EngineFiles::new(disk.home().clone()).log(&events));
        Ok(())
    }
}
