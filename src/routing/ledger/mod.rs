//! A channel's account of who has woken whom: its rounds, and the limits that end them.
//!
//! Entering a message twice changes nothing, so a crash may offer it again.

mod round;

use jiff::civil::{Date, DateTime};
use serde::{Deserialize, Serialize};

use self::round::relay_note;
use crate::error::Kind;
use crate::protocol::queue::Hold;
use crate::protocol::{
    Channel, FileName, Handle, Limits, Member, Message, MessageId, Routing, SessionName,
};

pub use round::{Cut, Place, Relay, Round, Wake};

/// How far back the loop limit looks, and how long a woken terminal counts as answering.
const WINDOW_SECONDS: u64 = 600;

/// After this we no longer wait for word of another host's job.
const AWAY_HOURS: i64 = 24;

/// Finished rounds are kept a while, for whoever is still printing one.
const KEPT_ROUNDS: usize = 32;

/// A note that is decided on, and not yet known to be posted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DueNote {
    pub place: Place,
    /// It cannot stand before this message.
    pub after: Option<MessageId>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub rounds: Vec<Round>,
    pub due_notes: Vec<DueNote>,
    /// Sessions whose last wake came before the last post from outside.
    released: Vec<SessionName>,
    /// Posts by sessions that woke others, since the last post from outside.
    chatter: Vec<(MessageId, DateTime)>,
    /// The loop limit that was reached, until a human posts.
    looped_at: Option<u32>,
    spent: Option<(Date, u64)>,
    /// The day and budget of the last note about it.
    budget_noted: Option<(Date, u64)>,
}

/// A routed message.
pub struct Arrival<'a> {
    pub channel: &'a Channel,
    pub place: Place,
    pub message: &'a Message,
    /// Each member that it would wake, with an answer's id if that is a job.
    pub recipients: Vec<(&'a Member, Option<MessageId>)>,
    /// For a note, if one turns out to be due.
    pub spare_id: MessageId,
    pub now: DateTime,
    pub relay: Option<&'a Relay>,
}

fn is_near(a: DateTime, b: DateTime) -> bool {
    a.duration_since(b).as_secs().unsigned_abs() <= WINDOW_SECONDS
}

impl Ledger {
    fn wakes(&self) -> impl DoubleEndedIterator<Item = (usize, &Wake)> {
        self.rounds
            .iter()
            .enumerate()
            .flat_map(|(at, round)| round.wakes.iter().map(move |wake| (at, wake)))
    }

    pub fn round_of(&self, place: &Place) -> Option<&Round> {
        self.rounds.iter().rfind(|round| round.opener == *place || round.posts.contains(place))
    }

    /// The job whose answer, or note of failure, this is.
    pub fn answered_by(&self, place: &Place) -> Option<&Wake> {
        self.job_of(place).map(|(_, wake)| wake)
    }

    fn job_of(&self, place: &Place) -> Option<(usize, &Wake)> {
        self.wakes().rfind(|(_, wake)| {
            wake.answer.as_ref() == Some(&place.id) && wake.question.file == place.file
        })
    }

    /// The round that a message belongs to, and the hop of those that it wakes.
    fn continued(
        &self,
        place: &Place,
        author: Option<&SessionName>,
        now: DateTime,
    ) -> Option<(usize, u32)> {
        let own = || self.wakes().filter(move |(_, wake)| Some(&wake.session) == author);
        let in_turn = || own().filter(|(_, wake)| wake.is_open).min_by_key(|(_, wake)| wake.at);
        let lately_woken = || {
            let last =
                own().filter(|(_, wake)| wake.answer.is_none()).max_by_key(|(_, wake)| wake.at);
            last.filter(|(_, wake)| is_near(wake.at, now) && !self.released.contains(&wake.session))
        };
        self.job_of(place)
            .or_else(in_turn)
            .or_else(lately_woken)
            .map(|(at, wake)| (at, wake.hop.saturating_add(1)))
    }

    /// Returns the sessions to wake, each with its answer's id if that is a job.
    pub fn enter(&mut self, arrival: Arrival<'_>) -> Vec<(SessionName, Option<MessageId>)> {
        let Arrival { channel, place, message, recipients, now, .. } = &arrival;
        let author = channel.members.iter().find(|member| message.author.is(&member.handle));
        let queue = author.and_then(Member::queue_name);
        let session = queue.as_ref();
        let known = self
            .rounds
            .iter()
            .rposition(|round| round.opener == *place || round.posts.contains(place));
        let continued = self.continued(place, session, *now);
        if session.is_none() && !message.author.is_desk() {
            self.hear_from_outside(author.is_some_and(|member| !member.is_agent()));
        }
        // In a team the relay limits do the work, and this catches only what escapes its rounds.
        let is_limited = channel.routing == Routing::Lead;
        if session.is_some()
            && !recipients.is_empty()
            && known.is_none()
            && !(is_limited && continued.is_some())
        {
            self.count_chatter(&arrival);
        }
        let needs_round = !recipients.is_empty()
            && (is_limited || recipients.iter().any(|(_, job)| job.is_some()));
        let at = match (known, arrival.relay, continued) {
            (Some(at), ..) => at,
            (None, Some(relay), _) => self.follow(relay, &arrival),
            (None, None, Some((at, hop))) => {
                self.rounds[at].add_post(place, message);
                self.wake(at, hop, &arrival)
            }
            (None, None, None) if needs_round => {
                self.rounds.push(Round::new(place, false));
                self.wake(self.rounds.len() - 1, 0, &arrival)
            }
            (None, None, None) => {
                return recipients
                    .iter()
                    .filter_map(|(member, _)| Some((member.queue_name()?, None)))
                    .collect();
            }
        };
        let woken = self.rounds[at].wakes.iter().filter(|wake| wake.question == *place);
        woken.map(|wake| (wake.session.clone(), wake.answer.clone())).collect()
    }

    fn follow(&mut self, Relay { opener, hop, cut }: &Relay, arrival: &Arrival<'_>) -> usize {
        let at =
            self.rounds.iter().rposition(|round| round.opener == *opener).unwrap_or_else(|| {
                self.rounds.push(Round::new(opener, true));
                self.rounds.len() - 1
            });
        let round = &mut self.rounds[at];
        if arrival.place != *opener {
            round.add_post(&arrival.place, arrival.message);
        }
        round.cut = round.cut.take().or(cut.clone());
        self.wake(at, *hop, arrival)
    }

    /// What other hosts need to know of a message that has been entered.
    pub fn relay_of(&self, place: &Place) -> Option<Relay> {
        let round = self.round_of(place)?;
        let hop =
            round.wakes.iter().find(|wake| wake.question == *place).map_or(0, |wake| wake.hop);
        Some(Relay { opener: round.opener.clone(), hop, cut: round.cut.clone() })
    }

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

    fn wake(
        &mut self,
        at: usize,
        hop: u32,
        Arrival { channel, place, message, recipients, now, relay, .. }: &Arrival<'_>,
    ) -> usize {
        let round = &mut self.rounds[at];
        for (member, answer) in recipients {
            let Some(session) = member.queue_name() else { continue };
            if let Some(cut) = round
                .limit_for(&session, hop, &channel.limits)
                .filter(|_| channel.routing == Routing::Lead && relay.is_none())
            {
                round.cut.get_or_insert((cut, member.handle.clone()));
                continue;
            }
            self.released.retain(|released| *released != session);
            round.wakes.push(Wake {
                session,
                member: member.handle.clone(),
                question: place.clone(),
                asker: message.author.clone(),
                at: *now,
                hop,
                answer: answer.clone(),
                is_open: answer.is_some(),
                failure: None,
                was_asked: false,
                own_answer: None,
                is_away: member.away.is_some(),
            });
        }
        at
    }

    fn hear_from_outside(&mut self, is_human: bool) {
        self.chatter.clear();
        self.looped_at.take_if(|_| is_human);
        let mut terminals: Vec<_> = self
            .wakes()
            .filter(|(_, w)| w.answer.is_none())
            .map(|(_, w)| w.session.clone())
            .collect();
        terminals.sort();
        terminals.dedup();
        self.released = terminals;
    }

    /// Goes by the messages' own times, so that a backlog of many hours is no loop.
    fn count_chatter(
        &mut self,
        Arrival { channel, place, message, spare_id, now, .. }: &Arrival<'_>,
    ) {
        let (limit, at) = (channel.limits.loop_limit, message.timestamp.parse().unwrap_or(*now));
        if limit == 0
            || self.looped_at.is_some()
            || self.chatter.iter().any(|(id, _)| *id == place.id)
        {
            return;
        }
        if self.chatter.iter().filter(|(_, earlier)| is_near(*earlier, at)).count()
            >= limit as usize
        {
            self.looped_at = Some(limit);
            self.due_notes.push(DueNote {
                place: Place { file: FileName::Root, id: spare_id.clone() },
                after: (place.file == FileName::Root).then(|| place.id.clone()),
                text: format!(
                    "@human the loop limit is reached: sessions here have woken each other {limit} times in 10 \
                     minutes. Nobody is woken until you post."
                ),
            });
        }
        self.chatter.push((place.id.clone(), at));
        // Writers in two time zones fill two windows.
        self.chatter.drain(..self.chatter.len().saturating_sub(2 * limit as usize));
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

    pub fn spend(&mut self, tokens: u64, today: Date) {
        self.spent = Some((today, self.spent_on(today).saturating_add(tokens)));
    }

    fn spent_on(&self, day: Date) -> u64 {
        self.spent.filter(|(spent_on, _)| *spent_on == day).map_or(0, |(_, tokens)| tokens)
    }

    /// Why nothing is sent for this channel, if that is so.
    pub fn hold(&self, limits: &Limits, today: Date) -> Option<Hold> {
        if self.looped_at.is_some_and(|reached| (1..=reached).contains(&limits.loop_limit)) {
            return Some(Hold::LoopLimit);
        }
        (1..=self.spent_on(today)).contains(&limits.budget_tokens).then_some(Hold::Budget)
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
