//! Enters messages in the ledger: which round each belongs to, and whom it wakes.

use jiff::civil::DateTime;

use super::record::{Arrival, Ledger, is_near};
use super::round::{Place, Relay, Round, Wake};
use crate::protocol::{Member, MessageId, Routing, SessionName};

impl Ledger {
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
        // With lead routing, the relay limits stop loops, so only posts outside a round count here.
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
}
