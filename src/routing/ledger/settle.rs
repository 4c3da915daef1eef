//! Closes finished jobs and rounds, and decides which notes are due.

use jiff::civil::Date;

use super::record::{DueNote, Ledger};
use super::round::{Place, Round, relay_note};
use crate::error::Kind;
use crate::protocol::queue::Hold;
use crate::protocol::{Channel, FileName, Handle, MessageId, SessionName};

/// After this many hours we stop waiting for another host to report on its job.
const AWAY_HOURS: i64 = 24;

/// Finished rounds are kept a while, for whoever is still printing one.
const KEPT_ROUNDS: usize = 32;

impl Ledger {
    /// Another host says that it is done with a job.
    pub fn end_away(&mut self, question: &MessageId, member: &Handle, was_asked: bool) {
        let wakes = self.rounds.iter_mut().flat_map(|round| &mut round.wakes);
        for wake in wakes.filter(|wake| {
            wake.is_away && wake.is_open && (&wake.question.id, &wake.member) == (question, member)
        }) {
            wake.was_asked |= was_asked;
            (wake.is_open, wake.failure) =
                (false, wake.failure.or((!wake.was_asked).then_some(Kind::NoAnswer)));
        }
    }

    /// `notes` are those that the job posted beside its answer.
    pub fn finish_job(
        &mut self,
        answer: &MessageId,
        failure: Option<Kind>,
        notes: &[MessageId],
        own_answer: Option<&Place>,
    ) {
        for Round { wakes, posts, .. } in &mut self.rounds {
            for wake in wakes.iter_mut().filter(|wake| wake.answer.as_ref() == Some(answer)) {
                (wake.failure, wake.was_asked) = (failure, true);
                wake.own_answer = own_answer.cloned();
                posts.extend(
                    notes.iter().map(|id| Place { id: id.clone(), ..wake.question.clone() }),
                );
            }
        }
    }

    /// Closes the jobs that are no longer queued, and decides on the notes that are due.
    pub fn settle(
        &mut self,
        channel: &Channel,
        today: Date,
        is_queued: impl Fn(&SessionName, &MessageId) -> bool,
        mut mint: impl FnMut() -> Option<MessageId>,
    ) {
        for round in &mut self.rounds {
            for wake in round.wakes.iter_mut().filter(|wake| wake.is_open) {
                let is_awaited = || {
                    let is_fresh = today.duration_since(wake.at.date()).as_hours() <= AWAY_HOURS;
                    !wake.was_asked && is_fresh && channel.member(&wake.member).is_some()
                };
                wake.is_open = if wake.is_away {
                    is_awaited()
                } else {
                    wake.answer.as_ref().is_some_and(|id| is_queued(&wake.session, id))
                };
                if wake.is_open || wake.was_asked {
                    continue;
                }
                wake.failure = Some(Kind::NoAnswer);
                let why = match channel.member_of_session(&wake.session) {
                    _ if wake.is_away => continue,
                    None => "it has left the channel",
                    Some(member) if member.muted => "it is muted",
                    // The operator dropped the job, or deleted its question.
                    Some(_) => continue,
                };
                let Some(id) = mint() else { continue };
                let place = Place { id, ..wake.question.clone() };
                round.posts.push(place.clone());
                let text = format!("No answer from @{}: {why}.", wake.member);
                self.due_notes.push(DueNote { place, after: Some(wake.question.id.clone()), text });
            }
            round.is_noted |= round.is_away;
            if let Some((cut, member)) =
                round.cut.as_ref().filter(|_| !round.is_noted && !round.is_open())
                && let Some(id) = mint()
            {
                let (place, after) =
                    (Place { id, ..round.opener.clone() }, Some(round.opener.id.clone()));
                self.due_notes.push(DueNote {
                    place: place.clone(),
                    after,
                    text: relay_note(*cut, member),
                });
                round.posts.push(place);
                round.is_noted = true;
            }
        }
        let mut excess =
            self.rounds.iter().filter(|round| !round.is_open()).count().saturating_sub(KEPT_ROUNDS);
        self.rounds.retain(|round| {
            let goes = excess > 0 && !round.is_open();
            excess -= usize::from(goes);
            !goes
        });

        let (name, budget, hold) =
            (&channel.name, channel.limits.budget_tokens, self.hold(&channel.limits, today));
        self.looped_at.take_if(|_| hold != Some(Hold::LoopLimit));
        if hold == Some(Hold::Budget)
            && self.budget_noted != Some((today, budget))
            && self.wakes().any(|(_, wake)| wake.is_open && !wake.was_asked && !wake.is_away)
            && let Some(id) = mint()
        {
            self.budget_noted = Some((today, budget));
            let text = format!(
                "@human today's token budget is spent ({} of {budget}). Work is held until tomorrow, or until you \
                 raise it: `desk channels set {name} --budget-tokens N`",
                self.spent_on(today)
            );
            self.due_notes.push(DueNote {
                place: Place { file: FileName::Root, id },
                after: None,
                text,
            });
        }
    }
}
