//! The delivery engine: a state machine with no I/O. An input and the time go in, effects come out.
//!
//! The engine keeps one queue for each session, and decides when to send. It uses these terms:
//!
//! - A *record* is one item in a queue, with its sequence number. It is what gets saved.
//! - A *slot* is a record in memory, with the progress of its sending.
//! - A *count* is one record that stands for many old notices. See `fold.rs`.
//! - The *backlog* holds the jobs that wait for a headless agent.
//! - A *setback* is an attempt that sent nothing, after which the queue backs off.

mod backlog;
mod effects;
mod fold;
mod queue;
mod slot;
mod turn_limit;

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use self::queue::Queue;
use crate::Error;
use crate::protocol::session::queue::{Job, Pause, PauseCause, Pending, QueueStatus, Record};
use crate::protocol::{ChannelName, Line, MessageId, SessionName};

pub use effects::{Effect, Input, Now, QUEUE_CAPACITY};
pub use turn_limit::TurnLimit;

/// A send with no answer for this long has an unknown outcome.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A prompt that waited longer than this says so.
pub const DELAYED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct Engine {
    /// The teams that have a `max_working`.
    pub turn_limits: BTreeMap<ChannelName, TurnLimit>,
    /// A terminal's turn goes on after its prompt is sent.
    pub busy_terminals: Vec<SessionName>,
    queues: BTreeMap<SessionName, Queue>,
    /// The files of pauses could not be read, so every session is paused to be safe.
    pauses_are_unknown: bool,
}

impl Engine {
    fn queue(&mut self, session: &SessionName) -> &mut Queue {
        self.queues
            .entry(session.clone())
            .or_insert_with(|| Queue::new(session.clone()))
    }

    pub fn handle(&mut self, session: &SessionName, input: Input, now: Now) -> Vec<Effect> {
        let queue = self.queue(session);
        match input {
            Input::Restored { records, next_seq } => queue.restore(records, next_seq),
            Input::Arrived(items) => queue.arrive(items, now),
            Input::Finished(outcome) => queue.finish(outcome, now),
            Input::Nudge => {
                queue.nudge();
                Vec::new()
            }
            Input::Revert(seq) => queue.revert(seq, now),
            Input::Idle => queue.confirm_stuck_as_delivered(now),
            Input::Drop(seq) => {
                let is_chosen = |record: &Record| seq.is_none_or(|seq| seq == record.seq);
                queue.discard(is_chosen, "by the operator", now)
            }
            Input::Withdraw(seq) => {
                queue.discard(|record| record.seq == seq, "its task has moved on", now)
            }
            Input::DropChannel(channel) => {
                let is_chosen = |record: &Record| record.item.channel() == Some(&channel);
                queue.discard(is_chosen, "its channel is gone", now)
            }
            Input::Hasten(conversation, id) => queue.hasten(&conversation, &id),
            Input::Budget(channel, hold) => queue.set_budget(&channel, hold, now),
            Input::Released(what) => vec![queue.release(what, now)],
        }
    }

    /// Makes exactly these sessions paused.
    pub fn set_pauses(&mut self, pauses: &[Pause]) {
        self.pauses_are_unknown = false;
        for pause in pauses {
            self.queue(&pause.session_id);
        }
        for (session, queue) in &mut self.queues {
            let own = pauses.iter().filter(|pause| pause.session_id == *session);
            queue.set_pauses(own.cloned().collect());
        }
    }

    /// Pauses every session until the next [`Self::set_pauses`], since the pauses cannot be read.
    pub fn pause_all(&mut self, why: &Error, now: Timestamp) {
        self.pauses_are_unknown = true;
        for (session, queue) in &mut self.queues {
            let paused_at = queue.pauses().first().map_or(now, |pause| pause.paused_at);
            let reason = Some(Line::lossy(&why.one_line()));
            queue.set_pauses(vec![Pause {
                session_id: session.clone(),
                paused_at,
                reason,
                cause: PauseCause::Operator,
            }]);
        }
    }

    /// The pauses that the operator is known to have made.
    pub fn pauses(&self) -> Vec<Pause> {
        if self.pauses_are_unknown {
            return Vec::new();
        }
        self.queues
            .values()
            .flat_map(Queue::pauses)
            .cloned()
            .collect()
    }

    /// Starts every send that is due.
    pub fn pump(&mut self, now: Now) -> Vec<Effect> {
        let due: Vec<SessionName> = self.due_queues().map(|(name, _)| name.clone()).collect();
        let mut sends = Vec::new();
        for session in due {
            // A send that has just begun may have taken the last turn that a limit allows.
            if !self.awaits_turn(&session) {
                sends.extend(self.queue(&session).start(now));
            }
        }
        sends
    }

    /// The steady time at which [`Self::pump`] next has work.
    pub fn next_due(&self) -> Option<Duration> {
        self.due_queues().map(|(_, due)| due).min()
    }

    fn due_queues(&self) -> impl Iterator<Item = (&SessionName, Duration)> {
        let queues = self.queues.iter();
        queues
            .filter_map(|(name, queue)| Some((name, queue.due()?)))
            .filter(|(name, _)| !self.awaits_turn(name))
    }

    fn awaits_turn(&self, session: &SessionName) -> bool {
        let is_in_turn = |name: &SessionName| {
            self.busy_terminals.contains(name)
                || self.queues.get(name).is_some_and(Queue::is_sending)
        };
        let mut limits = self.turn_limits.values();
        limits.any(|limit| limit.holds(session, is_in_turn))
    }

    pub fn is_sending(&self) -> bool {
        self.queues.values().any(Queue::is_sending)
    }

    pub fn sessions(&self) -> impl Iterator<Item = &SessionName> {
        self.queues.keys()
    }

    pub fn status(&self, session: &SessionName) -> QueueStatus {
        let Some(queue) = self.queues.get(session) else {
            return self.summary(session);
        };
        QueueStatus {
            items: queue.items(),
            ..queue.summary()
        }
    }

    /// Like [`Self::status`], but it lists only the items that are being sent.
    pub fn summary(&self, session: &SessionName) -> QueueStatus {
        self.queues
            .get(session)
            .unwrap_or(&Queue::new(session.clone()))
            .summary()
    }

    /// Restores the time at which a session's last hold or pause ended, after a restart.
    pub fn remember_release(&mut self, session: &SessionName, at: Timestamp) {
        self.queue(session).last_release = Some(at);
    }

    /// The first waiting job of each channel, for each agent that could start one. Before each
    /// [`Self::pump`], say with [`Input::Budget`] whether a budget holds it.
    pub fn next_jobs(&self) -> Vec<(SessionName, Job)> {
        let mut jobs = Vec::new();
        for (session, queue) in &self.queues {
            if queue.is_free() {
                jobs.extend(queue.first_jobs().map(|job| (session.clone(), job.clone())));
            }
        }
        jobs
    }

    /// Whether the job with this answer's id is queued or running.
    pub fn has_job(&self, session: &SessionName, answer: &MessageId) -> bool {
        self.queues
            .get(session)
            .is_some_and(|queue| queue.has_job(answer))
    }

    /// The prompts of task boards that are queued for a terminal or a command, or being sent.
    pub fn task_notices(&self, session: &SessionName) -> impl Iterator<Item = Pending> {
        self.queues
            .get(session)
            .into_iter()
            .flat_map(Queue::task_notices)
    }

    /// Whether an urgent record waits behind a send that is under way.
    pub fn has_urgent_behind_send(&self, session: &SessionName) -> bool {
        self.queues
            .get(session)
            .is_some_and(Queue::has_urgent_behind_send)
    }
}
