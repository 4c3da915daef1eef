//! Tracks when the user has been away, and whether anything happened meanwhile.
//!
//! A change in the home is *news* if the terminal was not focused when it happened, or if the user
//! then stays idle for long enough. News is summed up in a banner above the key hints.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::snapshot::{ChatSnapshot, is_answering};
use crate::ops::{Recap, ShowRecap};
use crate::protocol::agent::spending::Spent;

/// A user who has pressed no key for this long is away.
const IDLE_TIMEOUT: SignedDuration = SignedDuration::from_mins(5);

/// What the user is looking at, as far as the terminal tells us.
#[derive(Clone, Copy, PartialEq)]
pub enum UserFocus {
    OnRecap,
    OnOtherPane,
    OutsideTerminal,
}

/// Figures that change whenever a task moves, a turn ends or anything is spent.
#[derive(Clone, Copy, Default, PartialEq)]
struct ActivityCounts {
    task_events: u64,
    spent: Spent,
    last_turn_at: Option<Timestamp>,
    /// How many members are in a turn. A job's failure reaches the inbox after `last_turn_at` has
    /// changed, but before its agent is idle, so this is the change that makes the failure news.
    answering: usize,
}

impl ActivityCounts {
    fn from_snapshot(snapshot: &ChatSnapshot) -> Self {
        let channels = snapshot.channels.values();
        let agents = snapshot.agents.iter();
        Self {
            task_events: channels.map(|channel| channel.tasks.events).sum(),
            spent: snapshot.spent_today(),
            last_turn_at: agents.filter_map(|agent| agent.summary.last_turn_at).max(),
            answering: snapshot
                .status_rows()
                .filter(|row| is_answering(row))
                .count(),
        }
    }
}

pub struct AwayTracker {
    opened_at: Timestamp,
    pub last_input: Option<Timestamp>,
    /// Where the recap starts. `None` means the end of the user's last visit.
    recap_start: Option<Timestamp>,
    /// The recap has news that the user has not seen, so its start must not move.
    is_unread: bool,
    /// What the banner sums up, until the user goes to look at any of it.
    pub news: Option<Recap>,
    /// The counts of the last snapshot, or `None` before the first snapshot.
    activity: Option<ActivityCounts>,
    /// When `activity` last changed, unless that change is already news or has been seen.
    changed_at: Option<Timestamp>,
}

impl AwayTracker {
    pub fn new() -> Self {
        Self {
            opened_at: Timestamp::now(),
            last_input: None,
            recap_start: None,
            is_unread: true,
            news: None,
            activity: None,
            changed_at: None,
        }
    }

    /// The query for the recap pane.
    pub fn recap_query(&self) -> ShowRecap {
        ShowRecap {
            since: self.recap_start,
            only_news: false,
        }
    }

    /// The query for the banner.
    pub fn news_query(&self) -> ShowRecap {
        ShowRecap {
            since: self.recap_start,
            only_news: true,
        }
    }

    /// Takes the answer to [`Self::news_query`]. A full recap is ignored: the user asked for that
    /// one, and has left its pane before it came.
    pub fn set_news(&mut self, recap: Recap) {
        if !recap.is_only_news {
            return;
        }
        self.is_unread = recap.has_news;
        self.news = if recap.has_news { Some(recap) } else { None };
    }

    pub fn mark_read(&mut self) {
        self.is_unread = false;
    }

    fn last_active(&self) -> Timestamp {
        self.last_input.unwrap_or(self.opened_at)
    }

    /// How soon a change becomes news if no key comes. Returns `None` if nothing has changed since
    /// the last key.
    pub fn time_to_news(&self, now: Timestamp) -> Option<Duration> {
        if self.changed_at? <= self.last_active() {
            return None;
        }
        let idle = self.last_active().duration_until(now);
        Some(Duration::try_from(IDLE_TIMEOUT - idle).unwrap_or(Duration::ZERO))
    }

    pub fn is_news_due(&self, now: Timestamp) -> bool {
        self.time_to_news(now) == Some(Duration::ZERO)
    }

    /// Compares a snapshot with the last one. Returns whether there may be news.
    pub fn observe(&mut self, snapshot: &ChatSnapshot, focus: UserFocus) -> bool {
        self.observe_at(
            ActivityCounts::from_snapshot(snapshot),
            focus,
            Timestamp::now(),
        )
    }

    fn observe_at(&mut self, activity: ActivityCounts, focus: UserFocus, now: Timestamp) -> bool {
        let Some(previous) = self.activity.replace(activity) else {
            // Anything may have happened since the user's last visit.
            return true;
        };
        let has_changed = previous != activity;
        if focus == UserFocus::OnRecap {
            self.changed_at = None;
        } else if has_changed {
            self.changed_at = Some(now);
        }

        let was_missed = has_changed && focus == UserFocus::OutsideTerminal;
        if !was_missed && !self.is_news_due(now) {
            return false;
        }

        self.changed_at = None;
        // If the user has seen the last recap, a new one starts at their last input. Otherwise the
        // unread recap keeps its start, and grows.
        if !self.is_unread {
            self.is_unread = true;
            self.recap_start = Some(self.last_active());
        }
        true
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
            let focus = UserFocus::OnOtherPane;
            let moved = ActivityCounts {
                task_events: 1,
                ..ActivityCounts::default()
            };

            away.observe_at(ActivityCounts::default(), focus, start);
            assert!(!away.observe_at(moved, focus, minute(2)));
            assert_eq!(away.time_to_news(minute(2)), Some(Duration::from_secs(180)));

            away.last_input = next_key.map(minute);
            assert_eq!(away.observe_at(moved, focus, minute(60)), is_news);
            assert_eq!(away.time_to_news(minute(60)), None);
        }
    }
}
