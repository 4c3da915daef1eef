//! Takes the old text of edited and deleted messages out of the stream.
//!
//! The host that has sent the edit or the delete does this. `stored.rs` says how the other hosts
//! read a stream from which a batch is gone.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, SystemTime};

use async_nats::jetstream;
use async_nats::jetstream::consumer::DeliverPolicy;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::batch::{Payload, PayloadBatch};
use super::broker::{JetStream, NO_POSITION, log_subject, replacement_subject};
use super::stored::{StoredBatch, scan_replacements};
use crate::Result;
use crate::protocol::{Body, ChannelName, MessageId, Place};

/// An id has its author's local time, and that host's clock may be off. So the search for a message
/// starts this long before the time in its id.
const CLOCK_MARGIN: Duration = Duration::from_hours(48);

/// Room for the headers that a replacement is published with.
const HEADER_BYTES: usize = 256;

/// Stands in for a new text that would make its batch too large. The edit itself follows later.
const EDITED: &str = "(edited)";

/// An edit or a delete that is in the stream.
pub struct SentRevision {
    pub place: Place,
    /// The new text, or `None` for a delete.
    pub body: Option<Body>,
    /// Only the batches before this position have old text.
    pub position: u64,
}

pub struct Eraser<'a> {
    stream: &'a JetStream,
    channel: &'a ChannelName,
    revisions: HashMap<&'a Place, &'a SentRevision>,
}

/// What a search of the stream has found.
#[derive(Default)]
struct Findings {
    /// The positions of the batches that have old text.
    positions: BTreeSet<u64>,
    /// The revised messages whose first posting was among the batches.
    posted: HashSet<Place>,
}

impl<'a> Eraser<'a> {
    pub fn new(
        stream: &'a JetStream,
        channel: &'a ChannelName,
        revisions: &'a [SentRevision],
    ) -> Self {
        Self {
            stream,
            channel,
            revisions: revisions.iter().map(|sent| (&sent.place, sent)).collect(),
        }
    }

    pub async fn run(&self) -> Result<()> {
        let mut findings = Findings::default();
        if let Some(time) = self.earliest_time() {
            let start_time = time.into();
            self.search(DeliverPolicy::ByStartTime { start_time }, &mut findings)
                .await?;
        }
        if findings.posted.len() < self.revisions.len() {
            self.search(DeliverPolicy::All, &mut findings).await?;
        }

        for position in findings.positions {
            self.replace(position).await?;
        }
        Ok(())
    }

    /// A time before which none of the messages was posted, if their ids tell.
    fn earliest_time(&self) -> Option<SystemTime> {
        let times = self.revisions.keys().map(|place| time_in(&place.id));
        let earliest = times.collect::<Option<Vec<_>>>()?.into_iter().min()?;
        let seconds = u64::try_from(earliest.as_second()).ok()?;
        let since_epoch = Duration::from_secs(seconds).checked_sub(CLOCK_MARGIN)?;
        SystemTime::UNIX_EPOCH.checked_add(since_epoch)
    }

    async fn search(&self, start: DeliverPolicy, findings: &mut Findings) -> Result<()> {
        // The batches come first. One that is replaced meanwhile is then among the replacements.
        let in_batch =
            |message: &jetstream::Message| self.examine(&StoredBatch::of(message)?, findings);
        self.stream
            .scan(&log_subject(self.channel), start, in_batch)
            .await?;

        let in_replacement = |batch: StoredBatch| self.examine(&batch, findings);
        scan_replacements(self.stream, self.channel, start, in_replacement).await?;
        Ok(())
    }

    fn examine(&self, batch: &StoredBatch, findings: &mut Findings) -> Result<()> {
        for payload in PayloadBatch::parse(&batch.bytes)?.flatten() {
            if self.revision_of(&payload, batch).is_none() {
                continue;
            }
            findings.positions.insert(batch.position);
            if let Payload::Message { place, .. } = payload {
                findings.posted.insert(place);
            }
        }
        Ok(())
    }

    /// The revision that has made this payload's text an old one, if any.
    fn revision_of(&self, payload: &Payload, batch: &StoredBatch) -> Option<&SentRevision> {
        let (Payload::Message { place, .. } | Payload::Edit { place, .. }) = payload else {
            return None;
        };
        let revision = self.revisions.get(place)?;
        (batch.position < revision.position).then_some(revision)
    }

    /// Publishes a batch's replacement, and erases the batch and any earlier replacement.
    async fn replace(&self, position: u64) -> Result<()> {
        let subject = replacement_subject(self.channel, position);
        loop {
            let (last, batch) = match self.stream.last(&subject).await? {
                Some(last) => (last.sequence, StoredBatch::from_replacement(&last.payload)),
                None => (
                    NO_POSITION,
                    StoredBatch::fetch(self.stream, position).await?,
                ),
            };
            let Some(batch) = batch else {
                // Another host may have replaced the batch between our two requests.
                if self.stream.last_position(&subject).await? != last {
                    continue;
                }
                return Ok(());
            };

            let replacement = self.replacement_for(&batch)?;
            let publish = self
                .stream
                .publish_after(subject.clone(), last, replacement);
            // With `None`, another host has published a replacement first.
            if publish.await?.is_some() {
                self.stream.erase(position).await?;
                return self.stream.erase_all_but_last(&subject).await;
            }
        }
    }

    fn replacement_for(&self, batch: &StoredBatch) -> Result<Vec<u8>> {
        let replacement = self.rewrite(batch, Body::clone)?;
        if replacement.len() + HEADER_BYTES <= self.stream.max_payload {
            return Ok(replacement);
        }
        let placeholder: Body = EDITED.parse()?;
        self.rewrite(batch, |_| placeholder.clone())
    }

    /// Encodes a batch without its old texts. An edited message stays, so that it keeps its place
    /// and wakes its recipients, and gets the text that `new_text` makes of the edit's.
    fn rewrite(&self, batch: &StoredBatch, new_text: impl Fn(&Body) -> Body) -> Result<Vec<u8>> {
        let mut rewritten = PayloadBatch::default();
        // A line that cannot be parsed is left out, since every host passes over it.
        for mut payload in PayloadBatch::parse(&batch.bytes)?.flatten() {
            if let Some(revision) = self.revision_of(&payload, batch) {
                let (Payload::Message { body, .. }, Some(edited)) = (&mut payload, &revision.body)
                else {
                    continue;
                };
                *body = new_text(edited);
            }
            rewritten.add(&PayloadBatch::encode_line(&payload)?);
        }

        let replacement = StoredBatch {
            bytes: rewritten.into_bytes().unwrap_or_default(),
            ..batch.clone()
        };
        replacement.to_replacement()
    }
}

/// The time that an id of the usual form starts with, read as UTC.
fn time_in(id: &MessageId) -> Option<Timestamp> {
    TimeZone::UTC.to_timestamp(id.time()?).ok()
}
