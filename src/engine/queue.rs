//! One session's queue.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::effects::{Effect, Holds, Now, QUEUE_CAPACITY};
use super::fold;
use crate::protocol::SessionName;
use crate::protocol::queue::{
    Event, EventKind, Item, ItemState, Outcome, Pause, Pending, Record, State, Status,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// Checking a held or offline session does not disturb it, so the delay between checks is short.
const LONGEST_RECHECK: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq)]
enum SendPhase {
    Queued,
    Sending,
    /// The prompt may or may not have arrived. The string says why we cannot tell.
    SendFailed(String),
}

#[derive(Debug)]
struct Slot {
    record: Record,
    phase: SendPhase,
}

/// Why the last attempt sent nothing.
#[derive(Debug)]
struct Setback {
    state: State,
    reason: String,
    delay: Duration,
    retry_at: Duration,
}

#[derive(Debug)]
pub struct Queue {
    session: SessionName,
    slots: Vec<Slot>,
    next_seq: u64,
    pause: Option<Pause>,
    setback: Option<Setback>,
    last_delivery: Option<Timestamp>,
}

impl Slot {
    fn queued(record: Record) -> Self {
        Self { record, phase: SendPhase::Queued }
    }

    fn is_queued(&self) -> bool {
        self.phase == SendPhase::Queued && self.record.stuck.is_none()
    }

    fn pending(&self, holds: &Holds) -> Pending {
        let (state, reason) = match (&self.phase, self.record.stuck, self.held_by(holds)) {
            (_, Some(stall), _) => (ItemState::Stuck, Some(stall.reason().to_owned())),
            (SendPhase::SendFailed(reason), ..) => (ItemState::SendFailed, Some(reason.clone())),
            (SendPhase::Sending, ..) => (ItemState::Sending, None),
            (SendPhase::Queued, _, Some(reason)) => (ItemState::Held, Some(reason)),
            (SendPhase::Queued, _, None) => (ItemState::Queued, None),
        };
        Pending { record: self.record.clone(), state, reason }
    }

    /// Returns why the record's channel is holding it back, if it is.
    fn held_by(&self, holds: &Holds) -> Option<String> {
        let (channel, hold) = holds.get_key_value(self.record.item.channel()?)?;
        (self.is_queued() && hold.stops(&self.record.item)).then(|| hold.reason(channel))
    }

    fn can_go(&self, holds: &Holds) -> bool {
        self.is_queued() && self.held_by(holds).is_none()
    }

    fn is_foldable(&self) -> bool {
        self.is_queued() && matches!(self.record.item, Item::Message(_))
    }
}

impl Queue {
    pub fn new(session: SessionName) -> Self {
        let slots = Vec::new();
        Self { session, slots, next_seq: 1, pause: None, setback: None, last_delivery: None }
    }

    fn log(&self, kind: EventKind, record: &Record, reason: Option<String>, now: Now) -> Effect {
        let first_id =
            if let Item::Folded(f) = &record.item { Some(f.first_id.clone()) } else { None };
        Effect::Log(Event {
            session_id: Some(self.session.clone()),
            seq: Some(record.seq),
            channel: record.item.channel().cloned(),
            message_id: record.item.message_id().cloned(),
            first_id,
            ..Event::new(now.wall, kind, reason)
        })
    }

    fn remove(&self, seq: u64) -> Effect {
        Effect::Remove(self.session.clone(), seq)
    }

    pub fn restore(&mut self, records: Vec<Record>, next_seq: u64) -> Vec<Effect> {
        let counted =
            |record: &&Record| records.iter().any(|r| fold::is_counted_by(record, &r.item));
        let (leftovers, kept): (Vec<_>, Vec<_>) = records.iter().partition(counted);
        self.slots = kept.into_iter().cloned().map(Slot::queued).collect();
        // A count may stand for records that a crash kept from being written.
        let after_counts = records.iter().filter_map(|record| match &record.item {
            Item::Folded(folded) => Some(folded.last_seq.saturating_add(1)),
            _ => None,
        });
        self.next_seq = after_counts.fold(next_seq, u64::max);
        leftovers.into_iter().map(|record| self.remove(record.seq)).collect()
    }

    pub fn arrive(&mut self, mut items: Vec<Item>, now: Now) -> Vec<Effect> {
        let held = || self.slots.iter().map(|slot| &slot.record.item);
        let counted = items.iter().rposition(|item| held().any(|old| fold::is_last_of(item, old)));
        items.drain(..counted.map_or(0, |last| last + 1));
        items.retain(|item| !held().any(|old| old == item));

        let first_new = self.next_seq;
        for item in items {
            self.slots.push(Slot::queued(Record {
                seq: self.next_seq,
                queued_at: now.wall,
                item,
                stuck: None,
            }));
            self.next_seq = self.next_seq.saturating_add(1);
        }
        let (counts, absorbed) = self.fold_overflow();

        // Counts come first in the queue, so they are saved before the notices that follow them.
        let mut effects = Vec::new();
        for Slot { record, .. } in &self.slots {
            let (kind, reason) = match counts.contains(&record.seq) {
                true => (EventKind::Folded, Some(format!("{} so far", record.item.weight()))),
                false if record.seq >= first_new => (EventKind::Queued, None),
                false => continue,
            };
            effects.push(Effect::Save(self.session.clone(), record.clone()));
            effects.push(self.log(kind, record, reason, now));
        }
        effects.extend(absorbed.range(..first_new).map(|&seq| self.remove(seq)));
        effects
    }

    /// Folds the oldest excess notices into counts. Returns the sequence numbers of the counts that
    /// changed, and of the notices that they absorbed.
    fn fold_overflow(&mut self) -> (BTreeSet<u64>, BTreeSet<u64>) {
        let foldable = self.slots.iter().filter(|slot| slot.is_foldable()).count();
        let mut excess = foldable.saturating_sub(QUEUE_CAPACITY);
        let (mut counts, mut absorbed) = (BTreeSet::new(), BTreeSet::new());
        for slot in std::mem::take(&mut self.slots) {
            let (Item::Message(notice), true) = (&slot.record.item, excess > 0 && slot.is_queued())
            else {
                self.slots.push(slot);
                continue;
            };
            excess -= 1;
            let seq = slot.record.seq;
            // A count's range must not span a notice that it does not include, because a restart
            // would delete that notice as already counted.
            let previous =
                self.slots.iter_mut().rfind(|slot| fold::is_beside(notice, &slot.record.item));
            let existing =
                previous.filter(|slot| slot.is_queued()).and_then(|Slot { record, .. }| {
                    match &mut record.item {
                        Item::Folded(folded) => Some((record.seq, folded)),
                        _ => None,
                    }
                });
            if let Some((count_seq, folded)) = existing {
                fold::absorb(folded, notice, seq);
                counts.insert(count_seq);
                absorbed.insert(seq);
            } else {
                let mut folded = fold::start(notice, seq);
                fold::absorb(&mut folded, notice, seq);
                self.slots.push(Slot::queued(Record { item: Item::Folded(folded), ..slot.record }));
                counts.insert(seq);
            }
        }
        (counts, absorbed)
    }

    pub fn is_sending(&self) -> bool {
        self.slots.iter().any(|slot| slot.phase == SendPhase::Sending)
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.slots.iter().map(|slot| &slot.record)
    }

    pub fn due(&self, holds: &Holds) -> Option<Duration> {
        let ready = self.pause.is_none()
            && !self.is_sending()
            && self.slots.iter().any(|slot| slot.can_go(holds));
        ready.then(|| self.setback.as_ref().map_or(Duration::ZERO, |setback| setback.retry_at))
    }

    /// Briefings and jobs go one by one, and first; then all notices go as one prompt.
    pub fn start(&mut self, holds: &Holds, now: Now) -> Option<Effect> {
        self.due(holds).filter(|&due| due <= now.steady)?;
        let mut queued: Vec<&mut Slot> =
            self.slots.iter_mut().filter(|s| s.can_go(holds)).collect();
        if let Some(standalone) = queued.iter().position(|slot| slot.record.item.is_standalone()) {
            queued = vec![queued.swap_remove(standalone)];
        }
        let take = |slot: &mut Slot| {
            slot.phase = SendPhase::Sending;
            slot.record.clone()
        };
        Some(Effect::Send(self.session.clone(), queued.into_iter().map(take).collect()))
    }

    pub fn finish(&mut self, outcome: Outcome, now: Now) -> Vec<Effect> {
        let is_sending = |slot: &Slot| slot.phase == SendPhase::Sending;
        match outcome {
            Outcome::Delivered => {
                (self.setback, self.last_delivery) = (None, Some(now.wall));
                self.take_out(is_sending, EventKind::Delivered, None, now)
            }
            Outcome::Obsolete(reason) => {
                self.setback = None;
                self.take_out(is_sending, EventKind::Dropped, Some(reason), now)
            }
            Outcome::Unknown(reason) => {
                self.setback = None;
                let failed = self.end_sending(&SendPhase::SendFailed(reason.clone()));
                let log =
                    |record| self.log(EventKind::SendFailed, record, Some(reason.clone()), now);
                failed.iter().map(log).collect()
            }
            Outcome::Stuck(stall) => {
                self.setback = None;
                self.slots
                    .iter_mut()
                    .filter(|slot| is_sending(slot))
                    .for_each(|slot| slot.record.stuck = Some(stall));
                let stuck = self.end_sending(&SendPhase::Queued);
                self.save_and_log(stuck, EventKind::Stuck, Some(stall.reason()), now)
            }
            Outcome::Booting(reason) => {
                self.set_back(State::Booting, EventKind::Booting, reason, now)
            }
            // A turn under way is no news, so it is not logged.
            Outcome::Busy(reason) => {
                self.set_back(State::Busy, EventKind::Held, reason, now);
                Vec::new()
            }
            Outcome::Held(reason) => self.set_back(State::Held, EventKind::Held, reason, now),
            Outcome::Offline(reason) => {
                self.set_back(State::Offline, EventKind::Offline, reason, now)
            }
            Outcome::Failed(reason) => {
                self.set_back(State::Retrying, EventKind::Retrying, reason, now)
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
        let effects = |record| {
            let event = self.log(kind, &record, reason.map(str::to_owned), now);
            [Effect::Save(self.session.clone(), record), event]
        };
        records.into_iter().flat_map(effects).collect()
    }

    fn end_sending(&mut self, phase: &SendPhase) -> Vec<Record> {
        let sending = self.slots.iter_mut().filter(|slot| slot.phase == SendPhase::Sending);
        let end = |slot: &mut Slot| {
            slot.phase = phase.clone();
            slot.record.clone()
        };
        sending.map(end).collect()
    }

    fn set_back(&mut self, state: State, kind: EventKind, reason: String, now: Now) -> Vec<Effect> {
        let records = self.end_sending(&SendPhase::Queued);
        let previous = self.setback.take().filter(|previous| previous.state == state);
        let longest = match state {
            State::Retrying => LONGEST_RETRY,
            State::Busy => FIRST_RETRY,
            _ => LONGEST_RECHECK,
        };
        let delay =
            previous.as_ref().map_or(FIRST_RETRY, |previous| longest.min(previous.delay * 2));
        let is_news = previous.is_none_or(|previous| previous.reason != reason);
        let head = records.first().filter(|_| is_news);
        let event = head.map(|record| self.log(kind, record, Some(reason.clone()), now));
        self.setback = Some(Setback { state, reason, delay, retry_at: now.steady + delay });
        event.into_iter().collect()
    }

    fn take_out(
        &mut self,
        which: impl Fn(&Slot) -> bool,
        kind: EventKind,
        reason: Option<String>,
        now: Now,
    ) -> Vec<Effect> {
        let gone: Vec<Slot> = self.slots.extract_if(.., |slot| which(slot)).collect();
        let effects = |Slot { record, .. }: &Slot| {
            [self.remove(record.seq), self.log(kind, record, reason.clone(), now)]
        };
        gone.iter().flat_map(effects).collect()
    }

    pub fn discard(&mut self, seq: Option<u64>, now: Now) -> Vec<Effect> {
        let chosen = |slot: &Slot| {
            slot.phase != SendPhase::Sending && seq.is_none_or(|seq| seq == slot.record.seq)
        };
        let effects =
            self.take_out(chosen, EventKind::Dropped, Some("by the operator".into()), now);
        if self.slots.is_empty() {
            self.setback = None;
        }
        effects
    }

    pub fn nudge(&mut self) -> Vec<Effect> {
        if let Some(setback) = &mut self.setback {
            setback.retry_at = Duration::ZERO;
        }
        Vec::new()
    }

    pub fn revert(&mut self, seq: Option<u64>, now: Now) -> Vec<Effect> {
        let mut reverted = Vec::new();
        for slot in
            self.slots.iter_mut().filter(|slot| seq.is_none_or(|seq| seq == slot.record.seq))
        {
            if slot.record.stuck.take().is_some() || matches!(slot.phase, SendPhase::SendFailed(_))
            {
                slot.phase = SendPhase::Queued;
                reverted.push(slot.record.clone());
            }
        }
        self.nudge();
        self.save_and_log(reverted, EventKind::Reverted, None, now)
    }

    pub fn mark_idle(&mut self, now: Now) -> Vec<Effect> {
        self.setback = None;
        let reason = Some("confirmed by the operator".into());
        self.take_out(|slot| slot.record.stuck.is_some(), EventKind::Delivered, reason, now)
    }

    pub fn pause(&self) -> Option<&Pause> {
        self.pause.as_ref()
    }

    pub fn set_pause(&mut self, pause: Option<Pause>) {
        if self.pause.is_some() && pause.is_none() {
            self.nudge();
        }
        self.pause = pause;
    }

    pub fn status(&self, holds: &Holds) -> Status {
        let items: Vec<Pending> = self.slots.iter().map(|slot| slot.pending(holds)).collect();
        let first = |of: ItemState, state| {
            items.iter().find(|item| item.state == of).map(|item| (state, item.reason.clone()))
        };
        let paused = self
            .pause
            .as_ref()
            .map(|pause| (State::Paused, pause.reason.as_ref().map(ToString::to_string)));
        let (state, reason) = paused
            .or_else(|| first(ItemState::SendFailed, State::SendFailed))
            .or_else(|| first(ItemState::Stuck, State::Stuck))
            .or_else(|| {
                self.setback.as_ref().map(|setback| (setback.state, Some(setback.reason.clone())))
            })
            .or_else(|| first(ItemState::Sending, State::Busy))
            .or_else(|| first(ItemState::Held, State::Held))
            .unwrap_or((State::Ready, None));
        Status {
            session_id: self.session.clone(),
            state,
            queued: self
                .slots
                .iter()
                .map(|slot| slot.record.item.weight())
                .fold(0, u64::saturating_add),
            paused: self.pause.is_some(),
            reason,
            last_delivery_at: self.last_delivery,
            items,
        }
    }
}
