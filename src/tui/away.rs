//! Keeps track of when the user has been away, and of whether anything happened meanwhile.

use jiff::{SignedDuration, Timestamp};

use super::snapshot::{Snapshot, is_answering};
use crate::ops::{Recap, ShowRecap};
use crate::protocol::spending::Spent;

/// A user who has pressed no key for this long is away.
const ABSENCE: SignedDuration = SignedDuration::from_mins(5);

pub struct Away {
    opened_at: Timestamp,
    pub last_input: Option<Timestamp>,
    /// Where the recap starts. With none, that is the end of the last visit.
    since: Option<Timestamp>,
    /// The recap has news that has not been on the screen, so its start must not move.
    is_unread: bool,
    /// What the line above the keys sums up, until the user goes to look at any of it.
    pub news: Option<Recap>,
    pulse: Option<Pulse>,
}

/// It changes whenever a task moves, a turn ends or anything is spent.
#[derive(Clone, Copy, PartialEq)]
struct Pulse {
    task_events: u64,
    spent: Spent,
    last_turn_at: Option<Timestamp>,
    /// A job's failure reaches the inbox after its turn, and before its agent is idle.
    answering: usize,
}

impl Pulse {
    fn of(snapshot: &Snapshot) -> Self {
        Self {
            task_events: snapshot.channels.values().map(|it| it.tasks.events).sum(),
            spent: snapshot.spent_today(),
            last_turn_at: snapshot.agents.iter().filter_map(|it| it.summary.last_turn_at).max(),
            answering: snapshot.roll.iter().filter(|(_, row)| is_answering(row)).count(),
        }
    }
}

impl Away {
    pub fn new() -> Self {
        let opened_at = Timestamp::now();
        Self { opened_at, last_input: None, since: None, is_unread: true, news: None, pulse: None }
    }

    pub fn lookup(&self, only_news: bool) -> ShowRecap {
        ShowRecap { since: self.since, only_news }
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

    /// Returns whether there may be news. `is_watched` is false if the terminal lacks the focus.
    pub fn notice(&mut self, snapshot: &Snapshot, is_watched: bool, is_recap_open: bool) -> bool {
        let pulse = Pulse::of(snapshot);
        let Some(before) = self.pulse.replace(pulse) else { return true };
        let last_seen = self.last_input.unwrap_or(self.opened_at);
        let is_absent = !is_watched || last_seen.duration_until(Timestamp::now()) > ABSENCE;
        let is_news = before != pulse && is_absent && !is_recap_open;
        if is_news && !std::mem::replace(&mut self.is_unread, true) {
            self.since = Some(last_seen);
        }
        is_news
    }
}
