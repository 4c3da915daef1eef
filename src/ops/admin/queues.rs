//! The state of each session's queue, from a running engine or from the files.

use std::collections::BTreeSet;

use super::budgets;
use crate::Result;
use crate::engine::{Effect, Engine, Input, Now};
use crate::protocol::SessionName;
use crate::protocol::hold::Hold;
use crate::protocol::session::queue::{QueueState, QueueStatus};
use crate::store::{EngineFiles, Home, Ledger, Store, StoredQueue};

/// Which items a status lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    AllItems,
    /// Only those that are being sent.
    Summary,
}

/// Makes an engine from what is on disk. The effects remove what a crash has left behind.
pub fn restore(home: &Home, ledger: &Ledger, now: Now) -> Result<(Engine, Vec<Effect>)> {
    let files = EngineFiles::new(home.clone());
    let mut engine = Engine::default();
    let mut effects = Vec::new();
    for StoredQueue {
        session,
        records,
        next_seq,
    } in files.queues(ledger)?
    {
        effects.extend(engine.handle(&session, Input::Restored { records, next_seq }, now));
    }
    match files.pauses() {
        Ok(pauses) => engine.set_pauses(&pauses),
        // Nobody can tell which sessions the operator has paused, so all of them wait.
        Err(error) => {
            home.report(&error);
            engine.pause_all(&error, now.wall);
        }
    }
    for event in home.or_report(files.releases()).unwrap_or_default() {
        if let Some(session) = &event.session_id {
            engine.remember_release(session, event.at);
        }
    }
    Ok((engine, effects))
}

/// Every session that is registered or has something to show.
pub fn statuses(
    home: &Home,
    ledger: &Ledger,
    engine: &Engine,
    detail: Detail,
) -> Result<Vec<QueueStatus>> {
    let mut names: BTreeSet<SessionName> = home.session_names()?.into_iter().collect();
    for name in engine.sessions() {
        let status = engine.summary(name);
        if status.queued > 0 || status.paused || status.last_delivery_at.is_some() {
            names.insert(name.clone());
        }
    }

    let mut held = home.or_report(ledger.held_sessions()).unwrap_or_default();
    let mut statuses = Vec::new();
    for name in &names {
        let mut status = match detail {
            Detail::AllItems => engine.status(name),
            Detail::Summary => engine.summary(name),
        };
        // What a limit holds is in the ledger and not in a queue, so the engine does not know of
        // it.
        if let Some((wake, count)) = held.remove(name) {
            status.held = count;
            if status.state == QueueState::Ready {
                status.state = QueueState::Held;
                status.reason = wake.why_held();
                status.since = None;
            }
        }
        statuses.push(status);
    }
    Ok(statuses)
}

/// What the files say. Messages posted since the server stopped are not queued yet.
pub fn stored_statuses(home: &Home, store: &dyn Store, detail: Detail) -> Result<Vec<QueueStatus>> {
    let ledger = Ledger::open_or_empty(home);
    let now = Now::outside_server();
    let (mut engine, _) = restore(home, &ledger, now)?;
    for (session, job, hold) in budgets::check(home, store, &ledger, &engine) {
        engine.handle(&session, Input::Budget(job.conversation.channel, hold), now);
    }

    let mut statuses = statuses(home, &ledger, &engine, detail)?;
    // With no server, even a queue that has nothing in its way cannot send.
    for status in &mut statuses {
        if status.state == QueueState::Ready {
            status.state = QueueState::Offline;
            status.reason = Some(Hold::NoServer.text());
            status.is_unserved = true;
        }
    }
    Ok(statuses)
}
