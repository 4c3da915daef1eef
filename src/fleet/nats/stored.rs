//! A batch as the stream holds it, and what stands in for one that has been erased.
//!
//! The broker cannot change a message. To take one text out of a batch, a host publishes the rest
//! as a *replacement*, on a subject that names the batch's position, and then erases the batch. A
//! host that has yet to read that far puts the replacement in the batch's place, so the order of
//! messages is the same for all.

use std::collections::BTreeMap;

use async_nats::jetstream;
use async_nats::jetstream::consumer::DeliverPolicy;
use serde::{Deserialize, Serialize};

use super::broker::{JetStream, after_position, failed, id_in, replacement_subject};
use crate::protocol::ChannelName;
use crate::{Error, Result};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoredBatch {
    pub position: u64,
    pub id: String,
    /// The time is in nanoseconds, by the broker's clock.
    pub stored_at: i64,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl StoredBatch {
    pub fn of(message: &jetstream::Message) -> Result<Self> {
        let info = message.info().map_err(|cause| failed(&*cause))?;
        Ok(Self {
            position: info.stream_sequence,
            id: id_in(message.headers.as_ref()),
            stored_at: i64::try_from(info.published.unix_timestamp_nanos()).unwrap_or(0),
            bytes: message.payload.to_vec(),
        })
    }

    pub async fn fetch(stream: &JetStream, position: u64) -> Result<Option<Self>> {
        let Some(message) = stream.at(position).await? else {
            return Ok(None);
        };
        Ok(Some(Self {
            position,
            id: id_in(Some(&message.headers)),
            stored_at: i64::try_from(message.time.unix_timestamp_nanos()).unwrap_or(0),
            bytes: message.payload.to_vec(),
        }))
    }

    /// Encodes a replacement: one line of JSON that describes the erased batch, then the new bytes.
    pub fn to_replacement(&self) -> Result<Vec<u8>> {
        let mut encoded =
            serde_json::to_vec(self).map_err(|cause| Error::failed(cause.to_string()))?;
        encoded.push(b'\n');
        encoded.extend(&self.bytes);
        Ok(encoded)
    }

    /// Returns `None` if this is no replacement.
    pub fn from_replacement(encoded: &[u8]) -> Option<Self> {
        let end = memchr::memchr(b'\n', encoded)?;
        Some(Self {
            bytes: encoded[end + 1..].to_vec(),
            ..serde_json::from_slice(&encoded[..end]).ok()?
        })
    }
}

/// Whether the stream has the batch with this position and id, or its replacement.
pub async fn has_batch(
    stream: &JetStream,
    channel: &ChannelName,
    position: u64,
    id: &str,
) -> Result<bool> {
    if let Some(batch) = StoredBatch::fetch(stream, position).await? {
        return Ok(batch.id == id);
    }
    let Some(message) = stream.last(&replacement_subject(channel, position)).await? else {
        return Ok(false);
    };
    Ok(StoredBatch::from_replacement(&message.payload).is_some_and(|batch| batch.id == id))
}

/// The replacements of batches that a link has yet to reach.
#[derive(Default)]
pub struct Replacements {
    by_position: BTreeMap<u64, StoredBatch>,
    /// The stream position of the last replacement that has been read.
    read_until: u64,
}

impl Replacements {
    /// Returns the received batches after the position `after`, in order, with a replacement for
    /// each one that was erased from among them.
    pub async fn fill_in(
        &mut self,
        stream: &JetStream,
        channel: &ChannelName,
        after: u64,
        mut batches: Vec<StoredBatch>,
    ) -> Result<Vec<StoredBatch>> {
        batches.retain(|batch| batch.position > after);
        let Some(end) = batches.last().map(|batch| batch.position) else {
            return Ok(batches);
        };
        // With no gap in the positions, nothing can be missing.
        if end - after == batches.len() as u64 {
            return Ok(batches);
        }

        // A replacement is published before its batch is erased, so it is there by now.
        self.read_new(stream, channel, after).await?;
        self.by_position.retain(|position, _| *position > after);
        let due = self.by_position.extract_if(..=end, |_, _| true);
        let mut merged: BTreeMap<u64, StoredBatch> = due.collect();
        for batch in batches {
            merged.entry(batch.position).or_insert(batch);
        }
        Ok(merged.into_values().collect())
    }

    async fn read_new(
        &mut self,
        stream: &JetStream,
        channel: &ChannelName,
        after: u64,
    ) -> Result<()> {
        let known_until = self.read_until.max(after);
        let newest = stream
            .last_position(&replacement_subject(channel, "*"))
            .await?;
        if newest <= known_until {
            return Ok(());
        }

        let keep = |batch: StoredBatch| {
            self.by_position.insert(batch.position, batch);
            Ok(())
        };
        self.read_until =
            scan_replacements(stream, channel, after_position(known_until), keep).await?;
        Ok(())
    }
}

/// Visits the replacements from `start` on, and returns the stream position of the last.
pub async fn scan_replacements(
    stream: &JetStream,
    channel: &ChannelName,
    mut start: DeliverPolicy,
    mut visit: impl FnMut(StoredBatch) -> Result<()>,
) -> Result<u64> {
    let subject = replacement_subject(channel, "*");
    let mut end = stream.last_position(&subject).await?;
    loop {
        let parse =
            |message: &jetstream::Message| match StoredBatch::from_replacement(&message.payload) {
                Some(batch) => visit(batch),
                None => Ok(()),
            };
        stream.scan(&subject, start, parse).await?;

        // A replacement may have been erased before the scan reached it. Its successor is then
        // beyond the scan's end.
        let newest = stream.last_position(&subject).await?;
        if newest <= end {
            return Ok(end);
        }
        start = after_position(end);
        end = newest;
    }
}
