//! Keeps the ledger in step with the engine: closes jobs, queues what a person has released, and
//! posts the notes that are due.
//!
//! A *wake* is the ledger's record of one hand-off: one message waking one member. If that member
//! is a headless agent, the wake is a *job*, which stays open until the agent has answered. A wake
//! is *parked* while its message is missing, as during a `git checkout`.

use std::collections::{BTreeSet, HashSet};

use jiff::Timestamp;

use super::effects::Effects;
use super::presence;
use crate::Result;
use crate::engine::Input;
use crate::error::Kind;
use crate::fleet::Closing;
use crate::fs::ids;
use crate::ops::admin::budgets;
use crate::ops::session::survey::MemberSurvey;
use crate::ports::Parts;
use crate::protocol::session::presence::TerminalStatus;
use crate::protocol::session::queue::Item;
use crate::protocol::{Channel, ChannelName, Conversation, Handle, SessionName};
use crate::store::ledger::JobReport;
use crate::store::{Attempt, Change, Home, Ledger};

pub struct RoundService {
    home: Home,
    parts: Parts,
    /// The reports of this host's jobs that the ledger has yet to record.
    pub reports: Vec<JobReport>,
    /// The hand-offs that other hosts are done with, and that the ledger has yet to close.
    pub remote_endings: Vec<Closing>,
    /// Set when a file has changed, so that a missing message may be back.
    recheck: Option<Recheck>,
    /// How many hand-offs were parked at the last look.
    parked_count: usize,
}

/// How far to search for a missing message. The wider search is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Recheck {
    /// Only where the message can be found quickly.
    Quick,
    Everywhere,
}

impl RoundService {
    pub fn new(home: Home, parts: Parts) -> Self {
        Self {
            home,
            parts,
            reports: Vec::new(),
            remote_endings: Vec::new(),
            recheck: Some(Recheck::Everywhere),
            parked_count: 0,
        }
    }

    /// `None` if the channel is gone.
    fn channel(&self, name: &ChannelName) -> Result<Option<Channel>> {
        match self.parts.store.channel(name) {
            Err(error) if error.kind == Kind::NotFound => Ok(None),
            channel => channel.map(Some),
        }
    }

    /// Records in the ledger which prompts were sent and which jobs have ended since the last call.
    /// Then it queues the wakes that are no longer held or parked. If the ledger cannot be written,
    /// the next call tries again.
    ///
    /// Call this after new messages have been routed, and before any prompt is sent.
    pub fn review(&mut self, ledger: &Ledger, effects: &mut Effects) -> Result<()> {
        effects.worker.pending_sends.record(ledger)?;
        let has_news = !self.reports.is_empty()
            || !self.remote_endings.is_empty()
            || !effects.closed_jobs.is_empty();
        if has_news {
            ledger.transaction(|| self.record_endings(ledger, effects))?;
            self.reports.clear();
            self.remote_endings.clear();
            effects.closed_jobs.clear();
        }
        if effects.bridge.fleet.is_some() {
            self.close_finished_away_jobs(ledger)?;
        }
        self.unpark(ledger, effects)?;
        queue_released(ledger, effects)
    }

    fn record_endings(&self, ledger: &Ledger, effects: &Effects) -> Result<()> {
        for report in &self.reports {
            ledger.report(report)?;
        }
        for closing in &self.remote_endings {
            ledger.close_away_job(
                &closing.channel,
                &closing.question,
                &closing.member,
                closing.was_delivered,
            )?;
        }
        for job in &effects.closed_jobs {
            let channel = self.home.or_report(self.channel(&job.conversation.channel));
            ledger.close(job, channel.flatten().as_ref())?;
        }
        Ok(())
    }

    pub fn note_changes(&mut self, changes: &BTreeSet<Change>) {
        // The widest change sorts first.
        let needed = match changes.first() {
            Some(Change::Everything) => Recheck::Everywhere,
            Some(_) => Recheck::Quick,
            None => return,
        };
        // A wider search that is due already stays due.
        self.recheck = self.recheck.max(Some(needed));
    }

    /// Releases the hand-offs that were parked because their messages were missing, once those are
    /// back.
    fn unpark(&mut self, ledger: &Ledger, effects: &Effects) -> Result<()> {
        let parked = ledger.parked()?;
        // A file may have come back just before a hand-off was parked.
        if parked.len() > self.parked_count {
            self.recheck.get_or_insert(Recheck::Quick);
        }
        self.parked_count = parked.len();
        let Some(recheck) = self.recheck.take() else {
            return Ok(());
        };

        let store = &self.parts.store;
        let mut still_missing = HashSet::new();
        for wake in &parked {
            let Some((session, item)) = wake.item() else {
                continue;
            };
            // The engine would drop a released wake as a repeat of the item that is still queued.
            // So the same search is made again later.
            if may_be_queued(effects, &session, &item) {
                self.recheck = Some(recheck);
                continue;
            }

            let conversation = Conversation::new(&wake.channel, wake.question.file.clone());
            let id = &wake.question.id;
            let found = match recheck {
                Recheck::Everywhere => store.message(&conversation, id),
                // A file comes back whole, so one miss answers for its other messages.
                Recheck::Quick if still_missing.contains(&conversation) => continue,
                Recheck::Quick => store.find_message_quickly(&conversation, id),
            };
            if let Ok(Some(_)) = found {
                ledger.unpark(wake)?;
                self.parked_count -= 1;
            } else {
                still_missing.insert(conversation);
            }
        }
        Ok(())
    }

    /// Ends the jobs on other hosts that are overdue, or whose member has left the channel.
    pub fn close_finished_away_jobs(&self, ledger: &Ledger) -> Result<()> {
        ledger.close_finished_away_jobs(Timestamp::now(), |job| match self.channel(&job.channel) {
            Ok(Some(channel)) => channel.member(&job.member).is_some(),
            Ok(None) => false,
            // A channel that cannot be read may still have the member.
            Err(_) => true,
        })
    }

    /// Tells the engine, for each queued job, which spent budget holds it back, if any. A budget that
    /// is newly spent also gets a note. Call this just before the engine starts its sends.
    pub fn apply_budgets(&self, ledger: &Ledger, effects: &mut Effects) {
        let holds = budgets::check(&self.home, &*self.parts.store, ledger, &effects.engine);
        for (session, job, hold) in holds {
            if let Some(new) = &hold
                && !effects.engine.summary(&session).budgets.contains(new)
            {
                self.home
                    .or_report(ledger.note_budget(new, &job.question()));
            }
            effects.input(&session, Input::Budget(job.conversation.channel, hold));
        }
    }

    /// Has supervisors told of each member who was woken and stays silent, unless that member is at
    /// work or paused. `terminals` are as they were last seen.
    pub fn check_in(
        &self,
        ledger: &Ledger,
        effects: &Effects,
        terminals: &[TerminalStatus],
    ) -> Result<()> {
        for name in ledger.channels_with_silences()? {
            let Some(channel) = self.channel(&name)? else {
                continue;
            };
            let sessions = channel
                .members
                .iter()
                .filter_map(|member| member.session.as_ref());
            let presence = presence::of(effects, sessions, terminals.to_vec());
            let survey = MemberSurvey::new(&self.home, ledger, &presence);
            ledger.check_in(
                &channel,
                Timestamp::now(),
                |session| self.is_excused(&survey, session),
                |member| self.home.is_headless(member),
            )?;
        }
        Ok(())
    }

    /// A session that is at work has good reason to be silent, and so has one that is paused.
    fn is_excused(&self, survey: &MemberSurvey<'_>, name: &SessionName) -> bool {
        let Ok(Some(session)) = self.home.session(name) else {
            return survey.is_paused(name);
        };
        survey.is_paused(name) || matches!(survey.work(&session), Ok(Some(_)))
    }

    /// Posts the notes that the ledger has as due, and returns where. Call this after the engine has
    /// started its sends, so that no agent waits for these writes.
    pub fn post_notes(&self, ledger: &Ledger) -> Result<Vec<Change>> {
        ledger.note_holds()?;
        let notes = ledger.due_notes()?;
        let mut changes = Vec::new();
        // The notes' ids must be durable first, or a power cut could bring the same notes under new
        // ids.
        if !notes.is_empty() {
            ledger.sync()?;
        }
        for due in &notes {
            let id = due.place.id.clone();
            let note = ids::message(Some(id), &Handle::desk(), &due.text.parse()?)?;
            let conversation = Conversation::new(&due.channel, due.place.file.clone());
            let attempt = Attempt::Repeat {
                after: due.after.as_ref(),
            };
            match self.parts.store.append(&conversation, &note, attempt) {
                Err(error) if error.kind != Kind::NotFound => self.home.report(&error),
                // A note for a conversation that is gone is given up.
                _ => {
                    ledger.mark_note_posted(due)?;
                    changes.push(Change::Conversation(conversation));
                }
            }
        }
        Ok(changes)
    }
}

/// Whether an item may be in a session's queue. A notice can be folded into a digest, where it
/// cannot be found, so any item in the queue counts for it.
fn may_be_queued(effects: &Effects, session: &SessionName, item: &Item) -> bool {
    match item {
        Item::Job(job) => effects.engine.has_job(session, &job.answer_id),
        _ => !effects.engine.summary(session).items.is_empty(),
    }
}

/// Mends what a crash between a write to the ledger and one to a queue has left. An open job that
/// is missing from its queue is closed if the agent has had its turn, and is queued again if not.
/// Call this after the server's first look for new messages.
pub fn recover(ledger: &Ledger, effects: &mut Effects) -> Result<()> {
    for wake in ledger.open_jobs()? {
        let Some((session, Item::Job(job))) = wake.item() else {
            continue;
        };
        if effects.engine.has_job(&session, &job.answer_id) {
            continue;
        }
        if wake.has_had_turn {
            effects.closed_jobs.push(job);
        } else {
            effects.input(&session, Input::Arrived(vec![Item::Job(job)]));
        }
    }
    Ok(())
}

/// Queues the wakes that are marked as released: those that were continued, retried or unparked,
/// and those of task boards. The mark is cleared only once the queues are saved, so a crash loses
/// none.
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
        for wake in &released {
            ledger.mark_queued(wake)?;
        }
        Ok(())
    })
}
