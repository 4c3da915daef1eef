//! Keeps the ledger in step with the engine: closes jobs, queues what a person has released, and
//! posts the notes that are due.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::effects::Effects;
use crate::Result;
use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::Closing;
use crate::fs::ids;
use crate::ops::admin::budgets;
use crate::ports::Parts;
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::session::queue::{Item, QueueState};
use crate::protocol::{Channel, ChannelName, Conversation, Handle, SessionName};
use crate::store::ledger::{DueNote, JobReport, Wake};
use crate::store::{Activity, Attempt, Change, Home, Ledger};

pub struct RoundService {
    home: Home,
    parts: Parts,
    pub reports: Vec<JobReport>,
    pub closings: Vec<Closing>,
    /// A file has changed, so a missing message may be back. With `true`, it is searched for everywhere.
    recheck: Option<bool>,
    /// How many hand-offs were parked at the last look.
    parked: usize,
}

impl RoundService {
    pub fn new(home: Home, parts: Parts) -> Self {
        Self {
            home,
            parts,
            reports: Vec::new(),
            closings: Vec::new(),
            recheck: Some(true),
            parked: 0,
        }
    }

    /// `None` if the channel is gone.
    fn channel(&self, name: &ChannelName) -> Result<Option<Channel>> {
        match self.parts.store.channel(name) {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            channel => channel.map(Some),
        }
    }

    /// Call after the first intake. It mends what a crash between two writes has left.
    pub fn reconcile(&self, ledger: &Ledger, effects: &mut Effects) -> Result<()> {
        for wake in ledger.open_jobs()? {
            let Some((session, Item::Job(job))) = wake.item() else {
                continue;
            };
            if effects.engine.has_job(&session, &job.answer_id) {
                continue;
            } else if wake.was_asked {
                effects.closed.push(job);
            } else {
                effects.input(&session, Input::Arrived(vec![Item::Job(job)]));
            }
        }
        Ok(())
    }

    /// Call after intake, which may add to a round, and before the pump, which a budget must stop.
    /// What the ledger refuses is kept for the next call.
    pub fn review(&mut self, ledger: &Ledger, effects: &mut Effects) -> Result<()> {
        effects.worker.wakings.record(ledger)?;
        if !(self.reports.is_empty() && self.closings.is_empty() && effects.closed.is_empty()) {
            ledger.transaction(|| {
                self.reports
                    .iter()
                    .try_for_each(|report| ledger.report(report))?;
                for Closing {
                    channel,
                    question,
                    member,
                    was_delivered,
                } in &self.closings
                {
                    ledger.end_away(channel, question, member, *was_delivered)?;
                }
                for job in &effects.closed {
                    let channel = self.home.or_report(self.channel(&job.conversation.channel));
                    ledger.close(job, channel.flatten().as_ref())?;
                }
                Ok(())
            })?;
            self.reports.clear();
            self.closings.clear();
            effects.closed.clear();
        }
        if effects.bridge.fleet.is_some() {
            self.settle_away(ledger)?;
        }
        self.unpark(ledger, effects)?;
        queue_released(ledger, effects)
    }

    pub fn note_changes(&mut self, changes: &BTreeSet<Change>) {
        self.recheck = self
            .recheck
            .max(changes.first().map(|widest| *widest == Change::Everything));
    }

    /// Releases the hand-offs whose missing messages are back.
    fn unpark(&mut self, ledger: &Ledger, effects: &Effects) -> Result<()> {
        let parked = ledger.parked()?;
        let store = &self.parts.store;
        // A file may have come back just before a hand-off was parked.
        let is_new = std::mem::replace(&mut self.parked, parked.len()) < parked.len();
        let Some(is_thorough) = self.recheck.take().or(is_new.then_some(false)) else {
            return Ok(());
        };
        let mut still_away = HashSet::new();
        for wake in &parked {
            let Some((session, item)) = wake.item() else {
                continue;
            };
            let at = Conversation::new(&wake.channel, wake.question.file.clone());
            let id = &wake.question.id;
            // The send that parked it must have left the queue, or it would be taken for a repeat.
            let is_leaving = match &item {
                Item::Job(job) => effects.engine.has_job(&session, &job.answer_id),
                _ => !effects.engine.summary(&session).items.is_empty(),
            };
            let find = || {
                if is_thorough {
                    store.message(&at, id)
                } else {
                    store.message_at_hand(&at, id)
                }
            };
            if is_leaving {
                self.recheck = Some(false);
            } else if (is_thorough || !still_away.contains(&at)) && matches!(find(), Ok(Some(_))) {
                ledger.unpark(wake)?;
                self.parked -= 1;
            } else {
                still_away.insert(at);
            }
        }
        Ok(())
    }

    pub fn settle_away(&self, ledger: &Ledger) -> Result<()> {
        ledger.settle_away(Timestamp::now(), |job| {
            let channel = self.channel(&job.channel);
            channel.map_or(true, |it| {
                it.is_some_and(|it| it.member(&job.member).is_some())
            })
        })
    }

    /// Tells the engine which jobs a budget holds. Call this just before the pump.
    pub fn apply_budgets(&self, ledger: &Ledger, effects: &mut Effects) {
        let holds = budgets::check(&self.home, &*self.parts.store, ledger, &effects.engine);
        for (session, job, hold) in holds {
            let was_held = |hold| effects.engine.summary(&session).budgets.contains(hold);
            if let Some(new) = hold.as_ref().filter(|hold| !was_held(hold)) {
                self.home
                    .or_report(ledger.note_budget(new, &job.question()));
            }
            effects.input(&session, Input::Budget(job.conversation.channel, hold));
        }
    }

    /// Decides on the check-ins that are due. `terminals` are as they were last seen.
    pub fn check_in(
        &self,
        ledger: &Ledger,
        effects: &Effects,
        terminals: &[TerminalStatus],
    ) -> Result<()> {
        let is_excused = |session: &SessionName| {
            let is_at_work = |seen: &TerminalStatus| {
                seen.session == *session && seen.doing == MemberState::Working
            };
            let status = effects.engine.summary(session);
            // The operator knows why a paused session is silent.
            status.paused
                || status.state == QueueState::Busy
                || terminals.iter().any(is_at_work)
                || self
                    .home
                    .activity_of(session)
                    .is_some_and(|it| it != Activity::Idle)
        };
        for name in ledger.channels_with_silences()? {
            let Some(channel) = self.channel(&name)? else {
                continue;
            };
            let is_headless = |member: &_| self.home.is_headless(member);
            ledger.check_in(&channel, Timestamp::now(), is_excused, is_headless)?;
        }
        Ok(())
    }

    /// Call after the pump, so that no agent waits for these writes. Returns where notes were posted.
    pub fn post_notes(&self, ledger: &Ledger) -> Result<Vec<Change>> {
        ledger.note_holds()?;
        let notes = ledger.due_notes()?;
        let mut changes = Vec::new();
        if !notes.is_empty() {
            ledger.sync()?;
        }
        for due @ DueNote {
            channel,
            place,
            after,
            text,
        } in &notes
        {
            let note = ids::message(Some(place.id.clone()), &Handle::desk(), &text.parse()?)?;
            let conversation = Conversation::new(channel, place.file.clone());
            match self.parts.store.append(
                &conversation,
                &note,
                Attempt::Repeat {
                    after: after.as_ref(),
                },
            ) {
                Err(error) if error.kind != Kind::NotFound => self.home.report(&error),
                _ => {
                    ledger.note_is_posted(due)?;
                    changes.push(Change::Conversation(conversation));
                }
            }
        }
        Ok(changes)
    }
}

pub fn queue_released(ledger: &Ledger, effects: &mut Effects) -> Result<()> {
    let released = ledger.released()?;
    if released.is_empty() {
        return Ok(());
    }
    let mut told = HashSet::new();
    for wake in &released {
        let Some((session, item)) = wake.item() else {
            continue;
        };
        if wake.held_by.is_some() && told.insert((session.clone(), &wake.channel)) {
            let what = format!("the operator has continued #{}", wake.channel);
            effects.input(&session, Input::Released(what));
        }
        effects.input(&session, Input::Arrived(vec![item]));
    }
    effects.journal.flush(ledger)?;
    ledger.transaction(|| {
        released
            .iter()
            .try_for_each(|wake: &Wake| ledger.is_queued(wake))
    })
}
