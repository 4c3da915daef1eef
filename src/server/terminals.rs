//! Keeps an eye on the terminals, so that their states are known without a look for each command.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::StreamExt;
use jiff::Timestamp;
use tokio::time::sleep;

use crate::ops::session::{guard, memory, probe};
use crate::ports::Parts;
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::{Session, SessionName};
use crate::runtime::{blocking, locked};
use crate::store::Home;

/// An idle or absent terminal with no new output is looked at again after this many seconds.
const QUIET_SECONDS: i64 = 15;

/// Each terminal's last sighting, and the second of that look.
#[derive(Clone, Default)]
pub struct TerminalMonitor(Arc<Mutex<HashMap<SessionName, (TerminalStatus, i64)>>>);

impl TerminalMonitor {
    pub fn sightings(&self) -> Vec<TerminalStatus> {
        locked(&self.0)
            .values()
            .map(|(sighting, _)| sighting.clone())
            .collect()
    }

    /// Makes the next command look at a terminal itself, because it has just been acted on.
    pub fn forget(&self, session: &SessionName) {
        locked(&self.0).remove(session);
    }

    /// Has a terminal looked at within a second, even if it has had no output.
    pub fn look_again(&self, session: &SessionName) {
        locked(&self.0)
            .entry(session.clone())
            .and_modify(|(_, looked)| *looked = 0);
    }

    /// Runs until it is dropped.
    pub async fn watch(self, home: Home, parts: Parts) {
        let mut terminals = Vec::new();
        let mut listed_at = None;
        loop {
            let changed_at = home.sessions_changed_at();
            if std::mem::replace(&mut listed_at, changed_at) != changed_at {
                let reader = home.clone();
                let mut now = home
                    .or_report(blocking(move || reader.sessions()).await)
                    .unwrap_or_default();
                now.retain(|session| session.via.is_terminal());
                let is_same = |name: &SessionName| {
                    now.iter()
                        .any(|session| session.name == *name && terminals.contains(session))
                };
                locked(&self.0).retain(|name, _| is_same(name));
                terminals = now;
            }
            for terminal in &terminals {
                home.or_report(guard::watch(&home, terminal));
            }
            self.look(&home, &parts, &terminals).await;
            sleep(super::timers::TERMINAL_POLL).await;
        }
    }

    async fn look(&self, home: &Home, parts: &Parts, terminals: &[Session]) {
        let second = Timestamp::now().as_second();
        let output = parts.transport.last_output(terminals).await;
        let is_due = |Session { name, .. }: &&Session| {
            let known = locked(&self.0);
            let Some((TerminalStatus { doing, .. }, looked)) = known.get(name) else {
                return true;
            };
            let has_changed = match output.get(name) {
                // A program may draw its screen a little before its hooks report.
                Some(written) => written + 1 >= *looked,
                None => *doing != MemberState::Offline,
            };
            has_changed
                || *doing == MemberState::Working
                || !(0..QUIET_SECONDS).contains(&(second - looked))
        };
        let due: Vec<&Session> = terminals.iter().filter(is_due).collect();
        let look = |session: &Session| {
            let session = session.clone();
            async move {
                guard::answer_formality(home, &session).await;
                let name = session.name;
                let mut seen = probe::look(&*parts.transport, &name).await;
                home.or_report(probe::meter(home, &*parts.transport, &name).await);
                home.or_report(memory::note(home, &*parts.transport, &name).await);
                let mut known = locked(&self.0);
                if let Some((before, _)) = known.get(&name).filter(|(it, _)| it.doing == seen.doing)
                {
                    seen.since = before.since;
                }
                known.insert(name, (seen, second));
            }
        };
        futures::stream::iter(due)
            .for_each_concurrent(probe::LOOKS_AT_ONCE, look)
            .await;
    }
}
