//! Keeps each channel's ledger in step with the engine: ends rounds, holds work, posts notes.

use std::collections::BTreeSet;

use super::mailbox::JobReport;
use crate::Result;
use crate::engine::Engine;
use crate::error::Kind;
use crate::fleet::Closing;
use crate::fs::ids;
use crate::platform::clock;
use crate::ports::Parts;
use crate::protocol::{ChannelName, Conversation, Handle};
use crate::routing::ledger::{DueNote, Ledger};
use crate::store::{Attempt, Home};

pub struct RoundKeeper {
    home: Home,
    parts: Parts,
    /// Channels whose ledger may be out of step.
    pub touched: BTreeSet<ChannelName>,
    pub reports: Vec<JobReport>,
    pub closings: Vec<Closing>,
    unsaved: Vec<(ChannelName, Ledger)>,
}

impl RoundKeeper {
    pub fn new(home: Home, parts: Parts) -> Self {
        Self {
            home,
            parts,
            touched: BTreeSet::new(),
            reports: Vec::new(),
            closings: Vec::new(),
            unsaved: Vec::new(),
        }
    }

    /// Call after intake, which may add to a round, and before the pump, which a hold must stop.
    pub fn review(&mut self, engine: &mut Engine) {
        self.touched
            .extend(self.reports.iter().map(|report| report.job.conversation.channel.clone()));
        self.touched.extend(self.closings.iter().map(|closing| closing.channel.clone()));
        for name in std::mem::take(&mut self.touched) {
            match self.review_one(&name, engine) {
                Err(error) if error.kind == Kind::NotFound => engine.set_hold(&name, None),
                reviewed => drop(self.home.or_report(reviewed)),
            }
        }
        self.reports.clear();
        self.closings.clear();
    }

    fn review_one(&mut self, name: &ChannelName, engine: &mut Engine) -> Result<()> {
        let stored = self.home.ledger(name)?;
        if stored == Ledger::default() {
            engine.set_hold(name, None);
            return Ok(());
        }
        let (channel, today, mut ledger) =
            (self.parts.store.channel(name)?, clock::local_time().date(), stored.clone());
        for JobReport { job, failure, tokens, notes, own_answer } in
            self.reports.iter().filter(|r| r.job.conversation.channel == *name)
        {
            ledger.finish_job(&job.answer_id, *failure, notes, own_answer.as_ref());
            ledger.spend(*tokens, today);
        }
        for closing in self.closings.iter().filter(|closing| closing.channel == *name) {
            ledger.end_away(&closing.question, &closing.member, closing.was_delivered);
        }
        ledger.settle(
            &channel,
            today,
            |session, answer| engine.has_job(session, answer),
            || ids::message_id().ok(),
        );
        engine.set_hold(name, ledger.hold(&channel.limits, today));
        if ledger != stored || !ledger.due_notes.is_empty() {
            self.unsaved.push((name.clone(), ledger));
        }
        Ok(())
    }

    /// Call after the pump, so that no agent waits for these writes.
    pub fn record(&mut self) {
        for (name, ledger) in std::mem::take(&mut self.unsaved) {
            if self.home.or_report(self.record_one(&name, ledger)).is_none() {
                self.touched.insert(name);
            }
        }
    }

    /// A note's id is saved before it is posted, so that no crash posts it twice.
    fn record_one(&self, name: &ChannelName, mut ledger: Ledger) -> Result<()> {
        self.home.save_ledger(name, &ledger)?;
        if ledger.due_notes.is_empty() {
            return Ok(());
        }
        for DueNote { place, after, text } in ledger.due_notes.drain(..) {
            let note = ids::message(Some(place.id), &Handle::desk(), &text.parse()?)?;
            match self.parts.store.append(
                &Conversation::new(name, place.file),
                &note,
                Attempt::Repeat { after: after.as_ref() },
            ) {
                Err(error) if error.kind != Kind::NotFound => return Err(error),
                _ => {}
            }
        }
        self.home.save_ledger(name, &ledger)
    }
}
