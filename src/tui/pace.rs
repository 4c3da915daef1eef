//! Decides which events share a frame, so that a busy channel does not keep a core busy.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::workers::Update;

const EVENTS_PER_FRAME: usize = 4096;

/// A change is drawn after this long, together with those that follow it closely.
const FRAME: Duration = Duration::from_millis(16);

/// While messages keep coming and the user only watches, frames are this far apart.
const SLOW_FRAME: Duration = Duration::from_millis(400);

/// Messages keep coming if there is no gap this long. A user who has pressed no key for as long is watching.
const LULL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Pace {
    last_input: Option<Instant>,
    /// When the last two frames that had a change to a channel began.
    changes: [Option<Instant>; 2],
}

impl Pace {
    /// Whether messages keep coming while the user only watches.
    pub fn is_streaming(&self) -> bool {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| at.elapsed() < LULL);
        is_recent(self.changes[0]) && !is_recent(self.last_input)
    }

    /// Waits for the events of the next frame, for `at_most`. Returns `None` once no more can come.
    pub fn gather(&mut self, events: &Receiver<Update>, at_most: Duration) -> Option<Vec<Update>> {
        let mut all = match events.recv_timeout(at_most) {
            Err(RecvTimeoutError::Disconnected) => return None,
            first => Vec::from_iter(first),
        };
        let patience = match all.first() {
            Some(Update::Input(_)) | None => Duration::ZERO,
            _ if self.is_streaming() => SLOW_FRAME,
            Some(Update::Changed(_) | Update::StateChanged) => FRAME,
            _ => Duration::ZERO,
        };
        let mut end = Instant::now() + patience;
        while all.len() < EVENTS_PER_FRAME {
            if matches!(all.last(), Some(Update::Input(_) | Update::Stop)) {
                end = Instant::now();
            }
            let Ok(event) = events.recv_timeout(end.saturating_duration_since(Instant::now()))
            else {
                break;
            };
            all.push(event);
        }
        if all.iter().any(|event| matches!(event, Update::Input(_))) {
            self.last_input = Some(Instant::now());
        }
        if all.iter().any(|event| matches!(event, Update::Changed(_))) {
            self.changes = [self.changes[1], Some(Instant::now())];
        }
        Some(all)
    }
}
