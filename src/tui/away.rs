//! Keeps track of when the user has been away, and of whether anything happened meanwhile.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::snapshot::{ChatSnapshot, is_answering};
use crate::ops::{Recap, ShowRecap};
use crate::protocol::agent::spending::Spent;

/// A user who has pressed no key for this long is away.
const ABSENCE: SignedDuration = SignedDuration::from_mins(5);

pub struct AwayTracker {
    opened_at: Timestamp,
    pub last_input: Option<Timestamp>,
    /// Where the recap starts. With none, that is the end of the last visit.
    since: Option<Timestamp>,
    /// The recap has news that has not been on the screen, so its start must not move.
    is_unread: bool,
    /// What the line above the keys sums up, until the user goes to look at any of it.
    pub news: Option<Recap>,
    pulse: Option<Pulse>,
    /// When the pulse has last changed, unless that has been taken for news already.
    changed_at: Option<Timestamp>,
}

/// It changes whenever a task moves, a turn ends or anything is spent.
#[derive(Clone, Copy, Default, PartialEq)]
struct Pulse {
    task_events: u64,
    spent: Spent,
    last_turn_at: Option<Timestamp>,
    /// A job's failure reaches the inbox after its turn, and before its agent is idle.
    answering: usize,
}

impl Pulse {
    fn of(snapshot: &ChatSnapshot) -> Self {
        Self {
            task_events: snapshot.channels.values().map(|it| it.tasks.events).sum(),
            spent: snapshot.spent_today(),
            last_turn_at: snapshot
                .agents
                .iter()
                .filter_map(|it| it.summary.last_turn_at)
                .max(),
            answering: snapshot
                .roll
                .iter()
                .filter(|(_, row)| is_answering(row))
                .count(),
        }
    }
}

impl AwayTracker {
    pub fn new() -> Self {
        let opened_at = Timestamp::now();
        Self {
            opened_at,
            last_input: None,
            since: None,
            is_unread: true,
            news: None,
            pulse: None,
            changed_at: None,
        }
    }

    pub fn lookup(&self, only_news: bool) -> ShowRecap {
        ShowRecap {
            since: self.since,
            only_news,
        }
    }

    /// A recap that the user has asked for is no news, even if it comes after they have left its pane.
    pub fn learn(&mut self, recap: Recap) {
        if recap.is_only_news {
            self.is_unread = recap.has_news;
            self.news = Some(recap).filter(|recap| recap.has_news);
        }
    }

    pub fn note_reading(&mut self) {
        self.is_unread = false;
    }

    fn last_seen(&self) -> Timestamp {
        self.last_input.unwrap_or(self.opened_at)
    }

    /// How soon a change since the last key becomes news, if no key comes.
    pub fn time_to_news(&self, now: Timestamp) -> Option<Duration> {
        self.changed_at.filter(|at| *at > self.last_seen())?;
        Some(
            (ABSENCE - self.last_seen().duration_until(now))
                .try_into()
                .unwrap_or_default(),
        )
    }

    /// Returns whether there may be news. `is_watched` is false if the terminal lacks the focus.
    pub fn notice(
        &mut self,
        snapshot: &ChatSnapshot,
        is_watched: bool,
        is_recap_open: bool,
    ) -> bool {
        self.notice_at(
            Pulse::of(snapshot),
            Timestamp::now(),
            is_watched,
            is_recap_open,
        )
    }

    fn notice_at(
        &mut self,
        pulse: Pulse,
        now: Timestamp,
        is_watched: bool,
        is_recap_open: bool,
    ) -> bool {
        let Some(before) = self.pulse.replace(pulse) else {
            return true;
        };
        let has_changed = before != pulse;
        if is_recap_open {
            self.changed_at = None;
        } else if has_changed {
            self.changed_at = Some(now);
        }
        let is_missed = has_changed && !is_watched && !is_recap_open;
        let is_news = is_missed || self.time_to_news(now) == Some(Duration::ZERO);
        if is_news {
            self.changed_at = None;
            if !std::mem::replace(&mut self.is_unread, true) {
                self.since = Some(self.last_seen());
            }
        }
        is_news
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_soon_after_the_last_key_is_news_once_no_other_key_has_come() {
        for (next_key, is_news) in [(None, true), (Some(3), false)] {
            let mut away = AwayTracker::new();
            let start = away.opened_at;
            let minute = |count| start + SignedDuration::from_mins(count);
            let moved = Pulse {
                task_events: 1,
                ..Pulse::default()
            };
            away.notice_at(Pulse::default(), start, true, false);
            assert!(!away.notice_at(moved, minute(2), true, false));
            assert_eq!(away.time_to_news(minute(2)), Some(Duration::from_secs(180)));
            away.last_input = next_key.map(minute);
            assert_eq!(away.notice_at(moved, minute(60), true, false), is_news);
            assert_eq!(away.time_to_news(minute(60)), None);
        }
    }
}
