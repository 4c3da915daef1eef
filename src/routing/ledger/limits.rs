//! The loop limit and the token budget, which hold a whole channel.

use jiff::civil::Date;

use super::record::{Arrival, DueNote, Ledger, is_near};
use super::round::Place;
use crate::protocol::queue::Hold;
use crate::protocol::{FileName, Limits};

impl Ledger {
    pub(super) fn hear_from_outside(&mut self, is_human: bool) {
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

    /// Counts a post towards the loop limit. It uses the messages' own times, so that a backlog of
    /// many hours is not taken for a loop.
    pub(super) fn count_chatter(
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
        // Keep twice the limit, because writers in two time zones fill two separate windows.
        self.chatter.drain(..self.chatter.len().saturating_sub(2 * limit as usize));
    }

    pub fn spend(&mut self, tokens: u64, today: Date) {
        self.spent = Some((today, self.spent_on(today).saturating_add(tokens)));
    }

    pub(super) fn spent_on(&self, day: Date) -> u64 {
        self.spent.filter(|(spent_on, _)| *spent_on == day).map_or(0, |(_, tokens)| tokens)
    }

    /// Why nothing is sent for this channel, if that is so.
    pub fn hold(&self, limits: &Limits, today: Date) -> Option<Hold> {
        if self.looped_at.is_some_and(|reached| (1..=reached).contains(&limits.loop_limit)) {
            return Some(Hold::LoopLimit);
        }
        (1..=self.spent_on(today)).contains(&limits.budget_tokens).then_some(Hold::Budget)
    }
}
