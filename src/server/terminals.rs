//! Watches the terminals, so that a command can learn their states without looking at each pane.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use tokio::time::sleep;

use super::timers::TERMINAL_POLL;
use crate::ops::session::{guard, memory, probe};
use crate::ports::Parts;
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::{Session, SessionName};
use crate::runtime::{blocking, locked};
use crate::store::Home;

/// An idle or absent terminal with no new output is looked at again after this many seconds.
const QUIET_SECONDS: i64 = 15;

/// A time for [`LastLook::second`] that makes the look outdated.
const LONG_AGO: i64 = 0;

/// In a sandbox, desk approves most dialogs itself, and a program may show one until the approval
/// arrives. There, a dialog counts only once it has stood for this long.
const OWN_APPROVAL_GRACE: SignedDuration = SignedDuration::from_secs(3);

#[derive(Clone, Default)]
pub struct TerminalMonitor(Arc<Mutex<HashMap<SessionName, LastLook>>>);

struct LastLook {
    status: TerminalStatus,
    /// When the terminal was looked at, in the whole seconds that tmux dates its output in.
    second: i64,
    /// A dialog that desk may yet approve, as it was first seen.
    dialog: Option<TerminalStatus>,
}

impl TerminalMonitor {
    pub fn statuses(&self) -> Vec<TerminalStatus> {
        let looks = locked(&self.0);
        looks.values().map(|look| look.status.clone()).collect()
    }

    /// The terminals that were in a turn at the last look.
    pub fn working(&self) -> Vec<SessionName> {
        let looks = locked(&self.0);
        let working = looks
            .iter()
            .filter(|(_, look)| look.status.state == MemberState::Working);
        working.map(|(name, _)| name.clone()).collect()
    }

    /// Makes the next command look at a terminal itself, because it has just been acted on.
    pub fn forget(&self, session: &SessionName) {
        locked(&self.0).remove(session);
    }

    /// Has a terminal looked at within a second, even if it has had no output.
    pub fn look_again(&self, session: &SessionName) {
        if let Some(look) = locked(&self.0).get_mut(session) {
            look.second = LONG_AGO;
        }
    }

    /// Runs until it is dropped.
    pub async fn watch(self, home: Home, parts: Parts) {
        let mut terminals = Vec::new();
        let mut listed_at = None;
        loop {
            let changed_at = home.sessions_changed_at();
            if listed_at != changed_at {
                listed_at = changed_at;
                let current = list_terminals(&home).await;
                self.forget_changed(&terminals, &current);
                terminals = current;
            }
            for terminal in &terminals {
                home.or_report(guard::watch(&home, terminal));
            }
            self.look_at_due(&home, &parts, &terminals).await;
            sleep(TERMINAL_POLL).await;
        }
    }

    /// Forgets the terminals that have been removed, or registered anew.
    fn forget_changed(&self, old: &[Session], current: &[Session]) {
        locked(&self.0).retain(|name, _| {
            current
                .iter()
                .any(|session| session.name == *name && old.contains(session))
        });
    }

    async fn look_at_due(&self, home: &Home, parts: &Parts, terminals: &[Session]) {
        let second = Timestamp::now().as_second();
        let last_output = parts.transport.last_output(terminals).await;

        let mut looks = Vec::new();
        for session in terminals {
            let output_at = last_output.get(&session.name).copied();
            let is_due = match locked(&self.0).get(&session.name) {
                Some(last) => last.is_outdated(output_at, second),
                None => true,
            };
            if is_due {
                looks.push(self.inspect(home, parts, session, second));
            }
        }
        futures::stream::iter(looks)
            .for_each_concurrent(probe::TERMINAL_PROBES_AT_ONCE, |look| look)
            .await;
    }

    /// Answers a dialog if desk may do so, and then records the terminal's state, its spending, and
    /// the conversation that it could be resumed in.
    async fn inspect(&self, home: &Home, parts: &Parts, session: &Session, second: i64) {
        let name = &session.name;
        let transport = &*parts.transport;
        guard::auto_answer_dialog(home, session).await;
        let status = probe::look(transport, name).await;
        home.or_report(probe::meter(home, transport, name).await);
        home.or_report(memory::note(home, transport, name).await);

        let may_be_approved = status.state == MemberState::NeedsYou
            && matches!(guard::route_of(home, session), Ok(Some(_)));
        let mut look = LastLook {
            status,
            second,
            dialog: None,
        };
        let mut looks = locked(&self.0);
        let before = looks.get(name);
        if may_be_approved {
            look.hide_new_dialog(before);
        }
        if let Some(before) = before
            && before.status.state == look.status.state
        {
            look.status.since = before.status.since;
        }
        looks.insert(name.clone(), look);
    }
}

impl LastLook {
    /// `output_at` is when the pane last had output, or `None` if the pane is gone.
    fn is_outdated(&self, output_at: Option<i64>, now: i64) -> bool {
        let has_changed = match output_at {
            // A program may draw its screen a little before its hooks report.
            Some(output_at) => output_at + 1 >= self.second,
            None => self.status.state != MemberState::Offline,
        };
        let is_recent = (0..QUIET_SECONDS).contains(&(now - self.second));
        has_changed || self.status.state == MemberState::Working || !is_recent
    }

    /// Shows the terminal as working, unless the same dialog has outlasted [`OWN_APPROVAL_GRACE`].
    fn hide_new_dialog(&mut self, before: Option<&Self>) {
        let first_seen = match before.and_then(|look| look.dialog.as_ref()) {
            Some(earlier) if earlier.question == self.status.question => earlier.clone(),
            _ => self.status.clone(),
        };
        let is_shown = before.is_some_and(|look| look.status.state == MemberState::NeedsYou);
        if !is_shown && first_seen.since.duration_until(self.status.since) < OWN_APPROVAL_GRACE {
            self.status.state = MemberState::Working;
            self.status.reason = None;
            self.status.question = None;
        }
        self.dialog = Some(first_seen);
    }
}

async fn list_terminals(home: &Home) -> Vec<Session> {
    let reader = home.clone();
    let sessions = blocking(move || reader.sessions()).await;
    let mut sessions = home.or_report(sessions).unwrap_or_default();
    sessions.retain(|session| session.via.is_terminal());
    sessions
}

#[cfg(test)]
mod tests {
    use super::*;

    fn look_at_dialog(question: &str, second: i64, before: Option<&LastLook>) -> LastLook {
        let status = TerminalStatus {
            session: "alpha".parse().unwrap(),
            state: MemberState::NeedsYou,
            reason: Some("a dialog is open".into()),
            since: Timestamp::from_second(second).unwrap(),
            typed_at: None,
            question: Some(question.into()),
        };
        let mut look = LastLook {
            status,
            second,
            dialog: None,
        };
        look.hide_new_dialog(before);
        look
    }

    #[test]
    fn a_dialog_in_a_sandbox_needs_a_person_only_once_it_has_stood() {
        let first = look_at_dialog("make test", 0, None);
        assert_eq!(first.status.state, MemberState::Working);

        let another = look_at_dialog("make lint", 3, Some(&first));
        assert_eq!(another.status.state, MemberState::Working);

        let same = look_at_dialog("make test", 3, Some(&first));
        assert_eq!(same.status.state, MemberState::NeedsYou);
        assert_eq!(same.status.question.as_deref(), Some("make test"));
    }
}
