//! One session's queue.

use std::time::Duration;

use jiff::Timestamp;

use super::backlog::{Backlog, job_of};
use super::effects::{Effect, Now};
use super::fold;
use super::slot::{SendPhase, Slot};
use crate::protocol::backoff::Backoff;
use crate::protocol::session::queue::{
    BudgetHold, EngineEvent, EventKind, Item, ItemState, Job, Outcome, Pause, Pending, QueueState,
    QueueStatus, Record,
};
use crate::protocol::{ChannelName, Conversation, MessageId, SessionName};

/// How soon a queue in this state tries again.
fn backoff(state: QueueState) -> Backoff {
    match state {
        QueueState::Retrying => Backoff::from_secs(1, 60),
        QueueState::Busy => Backoff::from_secs(1, 1),
        // Checking a held or offline session does not disturb it, so the delay stays short.
        _ => Backoff::from_secs(1, 3),
    }
}

/// Why the last attempt sent nothing.
#[derive(Debug)]
struct Setback {
    state: QueueState,
    reason: String,
    /// How many attempts in a row have ended in this state.
    attempts: u32,
    retry_at: Duration,
    since: Timestamp,
}

#[derive(Debug)]
pub struct Queue {
    session: SessionName,
    /// All records but the jobs that are waiting for their turn, which are in `jobs`.
    slots: Vec<Slot>,
    jobs: Backlog,
    next_seq: u64,
    /// Sorted by cause. The status shows the first, so a team's pause is shown before the
    /// operator's.
    pauses: Vec<Pause>,
    setback: Option<Setback>,
    last_delivery: Option<Timestamp>,
    /// When the last send began.
    last_start: Option<Timestamp>,
    /// When a hold or a pause last ended.
    pub last_release: Option<Timestamp>,
}

impl Queue {
    pub fn new(session: SessionName) -> Self {
        Self {
            session,
            slots: Vec::new(),
            jobs: Backlog::default(),
            next_seq: 1,
            pauses: Vec::new(),
            setback: None,
            last_delivery: None,
            last_start: None,
            last_release: None,
        }
    }

    fn log_effect(
        &self,
        kind: EventKind,
        record: &Record,
        reason: Option<String>,
        now: Now,
    ) -> Effect {
        let count = match &record.item {
            Item::Folded(count) => Some(count),
            _ => None,
        };
        Effect::Log(EngineEvent {
            session_id: Some(self.session.clone()),
            seq: Some(record.seq),
            channel: record.item.channel().cloned(),
            message_id: record.item.message_id().cloned(),
            first_id: count.map(|count| count.first_id.clone()),
            spans_threads: count.is_some_and(|count| count.spans_threads),
            ..EngineEvent::new(now.wall, kind, reason)
        })
    }

    fn remove_effect(&self, seq: u64) -> Effect {
        Effect::Remove(self.session.clone(), seq)
    }

    /// Fills the queue from the records on disk. A crash may have left both a count and the notices
    /// that it replaced, and those notices are removed now.
    pub fn restore(&mut self, records: Vec<Record>, next_seq: u64) -> Vec<Effect> {
        let records: Vec<Record> = records
            .into_iter()
            .filter_map(|record| self.jobs.insert_if_job(record))
            .collect();

        self.slots.clear();
        self.next_seq = next_seq;
        let mut effects = Vec::new();
        for record in &records {
            // A notice that was folded as it arrived has no record on disk. Its number must not be
            // used again, or the new record would look as if it were already counted.
            if let Item::Folded(count) = &record.item {
                self.next_seq = self.next_seq.max(count.last_seq.saturating_add(1));
            }
            let is_counted = records
                .iter()
                .any(|other| fold::is_counted_by(record, &other.item));
            if is_counted {
                effects.push(self.remove_effect(record.seq));
            } else {
                self.slots.push(Slot::queued(record.clone()));
            }
        }
        effects
    }

    /// Removes from `items` what the queue already has, since intake may repeat a batch after a
    /// crash. A count knows only its first and last message. The items are in order, so all of them
    /// up to that last message are taken as counted.
    fn drop_repeats(&self, items: &mut Vec<Item>) {
        let queued = || self.slots.iter().map(|slot| &slot.record.item);
        let last_counted = items
            .iter()
            .rposition(|item| queued().any(|old| fold::is_last_of(item, old)));
        if let Some(last) = last_counted {
            items.drain(..=last);
        }
        items.retain(|item| match item {
            Item::Job(job) => !self.has_job(&job.answer_id),
            _ => !queued().any(|old| old == item),
        });
    }

    pub fn arrive(&mut self, mut items: Vec<Item>, now: Now) -> Vec<Effect> {
        self.drop_repeats(&mut items);
        let first_new = self.next_seq;
        for item in items {
            self.slots.push(Slot::queued(Record {
                seq: self.next_seq,
                queued_at: now.wall,
                item,
                stuck: None,
                urgent: false,
            }));
            self.next_seq = self.next_seq.saturating_add(1);
        }
        let folded = fold::overflow(&mut self.slots);

        // Counts come first in the queue, so they are saved before the notices that follow them.
        let mut effects = Vec::new();
        for Slot { record, .. } in &self.slots {
            let event = if folded.changed_counts.contains(&record.seq) {
                let reason = format!("{} so far", record.item.weight());
                self.log_effect(EventKind::Folded, record, Some(reason), now)
            } else if record.seq >= first_new {
                self.log_effect(EventKind::Queued, record, None, now)
            } else {
                continue;
            };
            effects.push(Effect::Save(self.session.clone(), record.clone()));
            effects.push(event);
        }
        // A notice that was folded as it arrived has never been saved.
        for &seq in folded.absorbed_notices.range(..first_new) {
            effects.push(self.remove_effect(seq));
        }
        self.move_jobs_to_backlog();
        effects
    }

    /// A job stays among the slots only while it is being sent, or is stuck or has failed.
    fn move_jobs_to_backlog(&mut self) {
        let is_waiting = |slot: &mut Slot| slot.is_sendable() && job_of(&slot.record).is_some();
        for Slot { record, .. } in self.slots.extract_if(.., is_waiting) {
            self.jobs.insert_if_job(record);
        }
    }

    pub fn is_sending(&self) -> bool {
        self.slots.iter().any(Slot::is_sending)
    }

    /// Whether the queue could start a send.
    pub fn is_free(&self) -> bool {
        self.pauses.is_empty() && !self.is_sending()
    }

    pub fn has_job(&self, answer: &MessageId) -> bool {
        let mut begun = self.slots.iter().filter_map(|slot| job_of(&slot.record));
        self.jobs.has(answer) || begun.any(|job| job.answer_id == *answer)
    }

    pub fn task_notices(&self) -> impl Iterator<Item = Pending> {
        self.slots
            .iter()
            .filter(|slot| matches!(slot.record.item, Item::Task(_)))
            .map(Slot::pending)
    }

    pub fn first_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs
            .channels()
            .filter_map(|channel| job_of(self.jobs.first_of(channel)?))
    }

    pub fn has_urgent_behind_send(&self) -> bool {
        let waiting = self
            .slots
            .iter()
            .filter(|slot| slot.is_sendable())
            .map(|slot| &slot.record);
        let firsts = self
            .jobs
            .channels()
            .filter_map(|channel| self.jobs.first_of(channel));
        self.is_sending() && waiting.chain(firsts).any(|record| record.urgent)
    }

    /// The steady time at which the next send may start. `None` if there is none to start.
    pub fn due(&self) -> Option<Duration> {
        let has_work = self.jobs.next().is_some() || self.slots.iter().any(Slot::is_sendable);
        if !has_work || !self.is_free() {
            return None;
        }
        match &self.setback {
            Some(setback) => Some(setback.retry_at),
            None => Some(Duration::ZERO),
        }
    }

    /// Starts the next send, if one is due. A job goes first, and alone. Next comes any other
    /// standalone item, such as a briefing, also alone. Then all the notices go as one prompt. An
    /// urgent notice does not wait for the standalone items.
    pub fn start(&mut self, now: Now) -> Option<Effect> {
        if self.due()? > now.steady {
            return None;
        }
        self.last_start = Some(now.wall);
        if let Some(record) = self.jobs.pop() {
            self.slots.push(Slot {
                phase: SendPhase::Sending,
                ..Slot::queued(record.clone())
            });
            return Some(Effect::Send(self.session.clone(), vec![record]));
        }

        let mut chosen: Vec<&mut Slot> = self
            .slots
            .iter_mut()
            .filter(|slot| slot.is_sendable())
            .collect();
        let is_standalone = |slot: &&mut Slot| slot.record.item.is_standalone();
        if chosen.iter().any(|slot| slot.record.urgent) {
            chosen.retain(|slot| !is_standalone(slot));
        } else if let Some(standalone) = chosen.iter().position(is_standalone) {
            chosen = vec![chosen.swap_remove(standalone)];
        }

        let mut records = Vec::new();
        for slot in chosen {
            slot.phase = SendPhase::Sending;
            records.push(slot.record.clone());
        }
        Some(Effect::Send(self.session.clone(), records))
    }

    /// Makes the record of this message urgent.
    pub fn hasten(&mut self, conversation: &Conversation, id: &MessageId) -> Vec<Effect> {
        let is_chosen = |record: &Record| {
            record.item.channel() == Some(&conversation.channel)
                && record.item.message_id() == Some(id)
        };
        // The backlog is sorted by urgency, so a job leaves it while that changes.
        let jobs = self.jobs.take(is_chosen);
        self.slots.extend(jobs.into_iter().map(Slot::queued));
        self.nudge();

        let mut effects = Vec::new();
        for Slot { record, .. } in &mut self.slots {
            if is_chosen(record) {
                record.urgent = true;
                effects.push(Effect::Save(self.session.clone(), record.clone()));
            }
        }
        self.move_jobs_to_backlog();
        effects
    }

    /// Sets or clears a budget's hold on a channel's jobs. Only the start and the end of a hold are
    /// logged.
    pub fn set_budget(
        &mut self,
        channel: &ChannelName,
        hold: Option<BudgetHold>,
        now: Now,
    ) -> Vec<Effect> {
        let before = self.jobs.set_hold(channel, hold.clone());
        let event = match (before, hold, self.jobs.first_of(channel)) {
            (None, Some(hold), Some(first)) => {
                self.log_effect(EventKind::Held, first, Some(hold.to_string()), now)
            }
            (Some(_), None, _) => self.release(format!("no budget holds #{channel} now"), now),
            _ => return Vec::new(),
        };
        vec![event]
    }

    /// Records that a hold or a pause has ended.
    pub fn release(&mut self, what: String, now: Now) -> Effect {
        self.last_release = Some(now.wall);
        let event = EngineEvent::new(now.wall, EventKind::Released, Some(what));
        Effect::Log(EngineEvent {
            session_id: Some(self.session.clone()),
            ..event
        })
    }

    /// Applies the outcome of the send that was under way.
    pub fn finish(&mut self, outcome: Outcome, now: Now) -> Vec<Effect> {
        let was_held = self
            .setback
            .as_ref()
            .is_some_and(|setback| setback.state == QueueState::Held);
        let mut effects = Vec::new();
        if was_held && !matches!(outcome, Outcome::Held(_) | Outcome::Offline(_)) {
            effects.push(self.release("nothing holds its deliveries now".into(), now));
        }
        effects.extend(self.end_send(outcome, now));
        effects.extend(self.discard_dropped_during_send(now));
        self.move_jobs_to_backlog();
        effects
    }

    /// Removes the records that were dropped while they were being sent. A failed send would
    /// otherwise leave them in the queue.
    fn discard_dropped_during_send(&mut self, now: Now) -> Vec<Effect> {
        let Some(why) = self.slots.iter().find_map(|slot| slot.dropped) else {
            return Vec::new();
        };
        let seqs: Vec<u64> = self
            .slots
            .iter()
            .filter(|slot| slot.dropped.is_some())
            .map(|slot| slot.record.seq)
            .collect();
        self.discard(|record| seqs.contains(&record.seq), why, now)
    }

    fn end_send(&mut self, outcome: Outcome, now: Now) -> Vec<Effect> {
        match outcome {
            Outcome::Delivered => {
                self.setback = None;
                self.last_delivery = Some(now.wall);
                self.remove_slots(Slot::is_sending, EventKind::Delivered, None, now)
            }
            Outcome::Obsolete(reason) => {
                self.setback = None;
                self.remove_slots(Slot::is_sending, EventKind::Dropped, Some(reason), now)
            }
            Outcome::Unknown(reason) => {
                self.setback = None;
                let failed = self.move_sending_to(&SendPhase::SendFailed(reason.clone()));
                let log = |record| {
                    self.log_effect(EventKind::SendFailed, record, Some(reason.clone()), now)
                };
                failed.iter().map(log).collect()
            }
            Outcome::Stuck(stall) => {
                self.setback = None;
                for slot in &mut self.slots {
                    if slot.is_sending() {
                        slot.record.stuck = Some(stall);
                    }
                }
                let stuck = self.move_sending_to(&SendPhase::Queued);
                self.save_and_log(stuck, EventKind::Stuck, Some(stall.reason()), now)
            }
            Outcome::Booting(reason) => {
                self.set_back(QueueState::Booting, EventKind::Booting, reason, now)
            }
            // A turn under way is no news, so the log event that `set_back` returns is discarded.
            Outcome::Busy(reason) => {
                self.set_back(QueueState::Busy, EventKind::Held, reason, now);
                Vec::new()
            }
            Outcome::Held(reason) => self.set_back(QueueState::Held, EventKind::Held, reason, now),
            Outcome::Offline(reason) => {
                self.set_back(QueueState::Offline, EventKind::Offline, reason, now)
            }
            Outcome::Failed(reason) => {
                self.set_back(QueueState::Retrying, EventKind::Retrying, reason, now)
            }
        }
    }

    fn save_and_log(
        &self,
        records: Vec<Record>,
        kind: EventKind,
        reason: Option<&str>,
        now: Now,
    ) -> Vec<Effect> {
        let mut effects = Vec::new();
        for record in records {
            let event = self.log_effect(kind, &record, reason.map(str::to_owned), now);
            effects.push(Effect::Save(self.session.clone(), record));
            effects.push(event);
        }
        effects
    }

    /// Moves the records that are being sent to `phase`, and returns them.
    fn move_sending_to(&mut self, phase: &SendPhase) -> Vec<Record> {
        let mut records = Vec::new();
        for slot in &mut self.slots {
            if slot.is_sending() {
                slot.phase = phase.clone();
                records.push(slot.record.clone());
            }
        }
        records
    }

    /// Queues again what was being sent, and backs off. A repeat of the last setback is not logged.
    fn set_back(
        &mut self,
        state: QueueState,
        kind: EventKind,
        reason: String,
        now: Now,
    ) -> Vec<Effect> {
        let records = self.move_sending_to(&SendPhase::Queued);
        let mut attempts = 1;
        let mut since = now.wall;
        let mut is_repeat = false;
        if let Some(previous) = &self.setback
            && previous.state == state
        {
            attempts = previous.attempts.saturating_add(1);
            since = previous.since;
            is_repeat = previous.reason == reason;
        }

        let mut effects = Vec::new();
        if !is_repeat && let Some(first) = records.first() {
            effects.push(self.log_effect(kind, first, Some(reason.clone()), now));
        }
        self.setback = Some(Setback {
            state,
            reason,
            attempts,
            retry_at: now.steady + backoff(state).delay(attempts),
            since,
        });
        effects
    }

    fn remove_slots(
        &mut self,
        is_chosen: impl Fn(&Slot) -> bool,
        kind: EventKind,
        reason: Option<String>,
        now: Now,
    ) -> Vec<Effect> {
        let gone: Vec<Slot> = self.slots.extract_if(.., |slot| is_chosen(slot)).collect();
        let mut effects = Vec::new();
        for Slot { record, .. } in &gone {
            if let Some(job) = job_of(record) {
                effects.push(Effect::Close(job.clone()));
            }
            effects.push(self.remove_effect(record.seq));
            effects.push(self.log_effect(kind, record, reason.clone(), now));
        }
        effects
    }

    /// Drops the chosen records. One that is being sent goes once that has ended.
    pub fn discard(
        &mut self,
        is_chosen: impl Fn(&Record) -> bool,
        why: &'static str,
        now: Now,
    ) -> Vec<Effect> {
        for slot in self.slots.iter_mut().filter(|slot| is_chosen(&slot.record)) {
            slot.dropped = Some(why);
        }
        self.slots
            .extend(self.jobs.take(&is_chosen).into_iter().map(Slot::queued));
        let can_go_now = |slot: &Slot| !slot.is_sending() && is_chosen(&slot.record);
        let mut effects = self.remove_slots(can_go_now, EventKind::Dropped, Some(why.into()), now);

        // The rest is being sent. It leaves the disk now, so that a restart does not bring it back.
        for Slot { record, .. } in &self.slots {
            if is_chosen(record) && !record.is_job() {
                effects.push(self.remove_effect(record.seq));
            }
        }
        if self.slots.is_empty() && self.jobs.count() == 0 {
            self.setback = None;
        }
        effects
    }

    /// Ends any back-off.
    pub fn nudge(&mut self) {
        if let Some(setback) = &mut self.setback {
            setback.retry_at = Duration::ZERO;
        }
    }

    /// Queues again what is stuck or has an unknown outcome: one record, or all.
    pub fn revert(&mut self, seq: Option<u64>, now: Now) -> Vec<Effect> {
        let mut reverted = Vec::new();
        for slot in &mut self.slots {
            if seq.is_some_and(|seq| seq != slot.record.seq) {
                continue;
            }
            if slot.record.stuck.is_some() || matches!(slot.phase, SendPhase::SendFailed(_)) {
                slot.record.stuck = None;
                slot.phase = SendPhase::Queued;
                reverted.push(slot.record.clone());
            }
        }
        self.move_jobs_to_backlog();
        self.nudge();
        self.save_and_log(reverted, EventKind::Reverted, None, now)
    }

    pub fn confirm_stuck_as_delivered(&mut self, now: Now) -> Vec<Effect> {
        self.setback = None;
        let reason = Some("confirmed by the operator".into());
        self.remove_slots(
            |slot| slot.record.stuck.is_some(),
            EventKind::Delivered,
            reason,
            now,
        )
    }

    pub fn pauses(&self) -> &[Pause] {
        &self.pauses
    }

    pub fn set_pauses(&mut self, mut pauses: Vec<Pause>) {
        if !self.pauses.is_empty() && pauses.is_empty() {
            self.nudge();
        }
        pauses.sort_by_key(|pause| pause.cause);
        self.pauses = pauses;
    }

    pub fn items(&self) -> Vec<Pending> {
        let waiting = self.jobs.records().map(|(record, hold)| Pending {
            record: record.clone(),
            state: if hold.is_some() {
                ItemState::Held
            } else {
                ItemState::Queued
            },
            reason: hold.map(BudgetHold::to_string),
        });
        let mut items: Vec<Pending> = self
            .slots
            .iter()
            .map(Slot::pending)
            .chain(waiting)
            .collect();
        items.sort_by_key(|item| item.record.seq);
        items
    }

    /// The queue's state, why it is in it, and since when.
    fn condition(&self) -> (QueueState, Option<String>, Option<Timestamp>) {
        let first = |wanted: ItemState| {
            self.slots
                .iter()
                .map(Slot::state)
                .find(|(state, _)| *state == wanted)
        };
        if let Some(Pause {
            reason, paused_at, ..
        }) = self.pauses.first()
        {
            (
                QueueState::Paused,
                reason.as_ref().map(ToString::to_string),
                Some(*paused_at),
            )
        } else if let Some((_, reason)) = first(ItemState::SendFailed) {
            (QueueState::SendFailed, reason, None)
        } else if let Some((_, reason)) = first(ItemState::Stuck) {
            (QueueState::Stuck, reason, None)
        } else if let Some(Setback {
            state,
            reason,
            since,
            ..
        }) = &self.setback
        {
            (*state, Some(reason.clone()), Some(*since))
        } else if self.is_sending() {
            (QueueState::Busy, None, self.last_start)
        } else if let Some(hold) = self.jobs.holds().next() {
            (QueueState::Held, Some(hold.to_string()), None)
        } else {
            (QueueState::Ready, None, self.last_delivery)
        }
    }

    pub fn summary(&self) -> QueueStatus {
        let (state, reason, since) = self.condition();
        let weights = self.slots.iter().map(|slot| slot.record.item.weight());
        QueueStatus {
            session_id: self.session.clone(),
            state,
            queued: weights.fold(self.jobs.count(), u64::saturating_add),
            paused: !self.pauses.is_empty(),
            pauses: self.pauses.clone(),
            is_unserved: false,
            reason,
            since,
            last_delivery_at: self.last_delivery,
            last_release_at: self.last_release,
            held: 0,
            budgets: self.jobs.holds().cloned().collect(),
            items: self
                .slots
                .iter()
                .filter(|slot| slot.is_sending())
                .map(Slot::pending)
                .collect(),
        }
    }
}
