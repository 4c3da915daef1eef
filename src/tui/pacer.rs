//! Decides which updates share a frame, so that a busy channel does not keep a core busy.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::update::Update;

const MAX_UPDATES_PER_FRAME: usize = 4096;

/// A change is drawn after this long, together with those that follow it closely.
const FRAME_DELAY: Duration = Duration::from_millis(16);

/// The time between frames while messages are streaming.
const STREAMING_FRAME_DELAY: Duration = Duration::from_millis(400);

/// A worker pauses this long after each snapshot or batch of queries, so that a busy home does not
/// keep a core busy.
pub const WORKER_COOLDOWN: Duration = Duration::from_millis(40);

/// Changes and input count as recent for this long.
const RECENT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct FramePacer {
    last_input: Option<Instant>,
    /// When the last batch that changed a channel was collected.
    last_change: Option<Instant>,
    /// The same for the batch before that one.
    previous_change: Option<Instant>,
}

impl FramePacer {
    /// Whether messages keep coming while the user only watches. That takes two recent changes, so
    /// that a single message is still drawn at once.
    pub fn is_streaming(&self) -> bool {
        is_recent(self.previous_change) && !is_recent(self.last_input)
    }

    /// Collects the updates for the next frame. The batch is empty if none comes within `timeout`.
    /// Returns `None` once no more can come.
    pub fn next_batch(
        &mut self,
        updates: &Receiver<Update>,
        timeout: Duration,
    ) -> Option<Vec<Update>> {
        let mut batch = match updates.recv_timeout(timeout) {
            Ok(first) => vec![first],
            Err(RecvTimeoutError::Timeout) => Vec::new(),
            Err(RecvTimeoutError::Disconnected) => return None,
        };

        let delay = self.delay_after(batch.first());
        let mut deadline = Instant::now() + delay;
        while batch.len() < MAX_UPDATES_PER_FRAME {
            // Input must be answered at once. The batch then takes only what is already waiting.
            if matches!(batch.last(), Some(Update::Input(_) | Update::Stop)) {
                deadline = Instant::now();
            }
            let remaining = deadline.saturating_duration_since(Instant::now());
            let Ok(update) = updates.recv_timeout(remaining) else {
                break;
            };
            batch.push(update);
        }

        self.record(&batch);
        Some(batch)
    }

    /// How long to wait for more updates after the first of a batch.
    fn delay_after(&self, first: Option<&Update>) -> Duration {
        match first {
            None | Some(Update::Input(_)) => Duration::ZERO,
            Some(_) if self.is_streaming() => STREAMING_FRAME_DELAY,
            Some(Update::ChannelChanged(_) | Update::StateChanged) => FRAME_DELAY,
            Some(_) => Duration::ZERO,
        }
    }

    fn record(&mut self, batch: &[Update]) {
        let has_input = batch
            .iter()
            .any(|update| matches!(update, Update::Input(_)));
        if has_input {
            self.last_input = Some(Instant::now());
        }

        let has_change = batch
            .iter()
            .any(|update| matches!(update, Update::ChannelChanged(_)));
        if has_change {
            self.previous_change = self.last_change;
            self.last_change = Some(Instant::now());
        }
    }
}

fn is_recent(time: Option<Instant>) -> bool {
    time.is_some_and(|time| time.elapsed() < RECENT)
}
