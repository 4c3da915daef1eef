//! The delivery engine: a state machine with no I/O. An input and the time go in, effects come out.

mod effects;
mod fold;
mod queue;

use std::collections::BTreeMap;
use std::time::Duration;

use self::effects::Holds;
use self::queue::Queue;
use crate::protocol::queue::{Hold, Item, Job, Pause, Status};
use crate::protocol::{ChannelName, MessageId, SessionName};

pub use effects::{Effect, Input, Now, QUEUE_CAPACITY};

/// A send with no answer for this long has an unknown outcome.
pub const SEND_TIMEOUT: Duration = Duration::from_secs(30);

/// A prompt that waited longer than this says so.
pub const DELAYED_AFTER: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct Engine {
    queues: BTreeMap<SessionName, Queue>,
    holds: Holds,
}

impl Engine {
    fn queue(&mut self, session: &SessionName) -> &mut Queue {
        self.queues.entry(session.clone()).or_insert_with(|| Queue::new(session.clone()))
    }

    pub fn handle(&mut self, session: &SessionName, input: Input, now: Now) -> Vec<Effect> {
        let queue = self.queue(session);
        match input {
            Input::Restored { records, next_seq } => queue.restore(records, next_seq),
            Input::Arrived(items) => queue.arrive(items, now),
            Input::Finished(outcome) => queue.finish(outcome, now),
            Input::Nudge => queue.nudge(),
            Input::Revert(seq) => queue.revert(seq, now),
            Input::Idle => queue.mark_idle(now),
            Input::Drop(seq) => queue.discard(seq, now),
        }
    }

    /// Makes exactly these sessions paused.
    pub fn set_pauses(&mut self, pauses: &[Pause]) {
        for pause in pauses {
            self.queue(&pause.session_id);
        }
        for (session, queue) in &mut self.queues {
            queue.set_pause(pauses.iter().find(|pause| pause.session_id == *session).cloned());
        }
    }

    pub fn pauses(&self) -> Vec<Pause> {
        self.queues.values().filter_map(|queue| queue.pause().cloned()).collect()
    }

    /// Starts every send that is due.
    pub fn pump(&mut self, now: Now) -> Vec<Effect> {
        self.queues.values_mut().filter_map(|queue| queue.start(&self.holds, now)).collect()
    }

    /// The steady time at which [`Self::pump`] next has work.
    pub fn next_due(&self) -> Option<Duration> {
        self.queues.values().filter_map(|queue| queue.due(&self.holds)).min()
    }

    pub fn is_sending(&self) -> bool {
        self.queues.values().any(Queue::is_sending)
    }

    pub fn sessions(&self) -> impl Iterator<Item = &SessionName> {
        self.queues.keys()
    }

    pub fn status(&self, session: &SessionName) -> Status {
        self.queues.get(session).unwrap_or(&Queue::new(session.clone())).status(&self.holds)
    }

    pub fn set_hold(&mut self, channel: &ChannelName, hold: Option<Hold>) {
        self.holds.remove(channel);
        self.holds.extend(hold.map(|hold| (channel.clone(), hold)));
    }

    /// The channels in which a session has jobs.
    pub fn job_channels(&self, session: &SessionName) -> impl Iterator<Item = &ChannelName> {
        self.jobs(session).map(|job| &job.conversation.channel)
    }

    fn jobs(&self, session: &SessionName) -> impl Iterator<Item = &Job> {
        let records = self.queues.get(session).into_iter().flat_map(Queue::records);
        records
            .filter_map(|record| if let Item::Job(job) = &record.item { Some(job) } else { None })
    }

    /// Whether the job with this answer's id is queued or running.
    pub fn has_job(&self, session: &SessionName, answer: &MessageId) -> bool {
        self.jobs(session).any(|job| job.answer_id == *answer)
    }
}
