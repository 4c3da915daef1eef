//! Bounds how many sessions of a team are in a turn at once.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use crate::protocol::SessionName;

#[derive(Clone, Debug)]
pub struct TurnLimit {
    pub max: NonZeroUsize,
    pub sessions: BTreeSet<SessionName>,
}

impl TurnLimit {
    /// Whether `session` must wait for another's turn to end.
    pub fn holds(&self, session: &SessionName, is_in_turn: impl Fn(&SessionName) -> bool) -> bool {
        if !self.sessions.contains(session) || is_in_turn(session) {
            return false;
        }
        let in_turn = self.sessions.iter().filter(|other| is_in_turn(other));
        in_turn.count() >= self.max.get()
    }
}
