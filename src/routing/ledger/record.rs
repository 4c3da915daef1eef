//! What the ledger stores, and how to look things up in it.

use jiff::civil::{Date, DateTime};
use serde::{Deserialize, Serialize};

use super::round::{Place, Relay, Round, Wake};
use crate::protocol::{Channel, Member, Message, MessageId, SessionName};

/// How far back the loop limit looks, and how long a woken terminal counts as answering.
const WINDOW_SECONDS: u64 = 600;

/// A note that is decided on, and not yet known to be posted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DueNote {
    pub place: Place,
    /// The note can only come after this message, so a search for it stops there.
    pub after: Option<MessageId>,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ledger {
    pub rounds: Vec<Round>,
    pub due_notes: Vec<DueNote>,
    /// Sessions whose last wake came before the last post from outside.
    pub(super) released: Vec<SessionName>,
    /// Posts by sessions that woke others, since the last post from outside.
    pub(super) chatter: Vec<(MessageId, DateTime)>,
    /// The loop limit that was reached, until a human posts.
    pub(super) looped_at: Option<u32>,
    pub(super) spent: Option<(Date, u64)>,
    /// The day and the budget for which a "budget is spent" note was last posted.
    pub(super) budget_noted: Option<(Date, u64)>,
}

/// A routed message.
pub struct Arrival<'a> {
    pub channel: &'a Channel,
    pub place: Place,
    pub message: &'a Message,
    /// Each member that it would wake, with an answer's id if that is a job.
    pub recipients: Vec<(&'a Member, Option<MessageId>)>,
    /// An unused id, for a note in case one turns out to be due.
    pub spare_id: MessageId,
    pub now: DateTime,
    pub relay: Option<&'a Relay>,
}

pub(super) fn is_near(a: DateTime, b: DateTime) -> bool {
    a.duration_since(b).as_secs().unsigned_abs() <= WINDOW_SECONDS
}

impl Ledger {
    pub(super) fn wakes(&self) -> impl DoubleEndedIterator<Item = (usize, &Wake)> {
        self.rounds
            .iter()
            .enumerate()
            .flat_map(|(at, round)| round.wakes.iter().map(move |wake| (at, wake)))
    }

    pub fn round_of(&self, place: &Place) -> Option<&Round> {
        self.rounds.iter().rfind(|round| round.opener == *place || round.posts.contains(place))
    }

    /// Returns the job whose answer, or note of failure, is at `place`.
    pub fn answered_by(&self, place: &Place) -> Option<&Wake> {
        self.job_of(place).map(|(_, wake)| wake)
    }

    pub(super) fn job_of(&self, place: &Place) -> Option<(usize, &Wake)> {
        self.wakes().rfind(|(_, wake)| {
            wake.answer.as_ref() == Some(&place.id) && wake.question.file == place.file
        })
    }
}
