//! The worker that keeps a [`ChatSnapshot`] up to date, and sends a copy after each change.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::{Duration, Instant};

use crate::client::Client;
use crate::tui::handover;
use crate::tui::pacer::WORKER_COOLDOWN;
use crate::tui::snapshot::{ChatSnapshot, Refresh};
use crate::tui::update::Update;

/// How long a refresh that can wait is put off. A refresh is costly, since it reads every unread
/// thread of each channel that has changed.
const MAX_REFRESH_DELAY: Duration = Duration::from_secs(2);

pub fn run(client: &Client, queue: &Receiver<Refresh>, updates: &Sender<Update>) {
    let mut snapshot = ChatSnapshot::new(client);
    loop {
        let should_send = match queue.recv_timeout(snapshot.poll_interval()) {
            Ok(first) => {
                snapshot.refresh(client, merge_requests(first, queue));
                true
            }
            // The main thread is waiting for a child program, so snapshots would only pile up.
            Err(RecvTimeoutError::Timeout) if handover::child_has_terminal() => false,
            Err(RecvTimeoutError::Timeout) => snapshot.poll_members(client).unwrap_or(false),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if should_send {
            let _ = updates.send(Update::Snapshot(Box::new(snapshot.clone())));
            thread::sleep(WORKER_COOLDOWN);
        }
    }
}

/// Merges a request with those in the queue, and waits for more while all of them can wait.
fn merge_requests(mut refresh: Refresh, queue: &Receiver<Refresh>) -> Refresh {
    let started = Instant::now();
    while refresh.can_wait
        && let Some(remaining) = MAX_REFRESH_DELAY.checked_sub(started.elapsed())
        && let Ok(next) = queue.recv_timeout(remaining)
    {
        refresh.merge(next);
    }
    for next in queue.try_iter() {
        refresh.merge(next);
    }
    refresh
}
