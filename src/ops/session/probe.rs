//! Looks at terminals: what each is doing, and what it has spent.

use futures::StreamExt;
use jiff::Timestamp;

use crate::ops::context::Context;
use crate::protocol::session::presence::{MemberState, TerminalStatus};
use crate::protocol::session::queue::{Obstacle, QueueState};
use crate::protocol::{Session, SessionName};
use crate::runtime::blocking;
use crate::store::{Home, Ledger};
use crate::transport::Transport;
use crate::{Result, runtime};

pub const TERMINAL_PROBES_AT_ONCE: usize = 8;

/// Probes one terminal, and returns what it is doing now.
pub async fn look(transport: &dyn Transport, session: &SessionName) -> TerminalStatus {
    let (state, reason) = match transport.probe(session).await {
        Ok(()) if transport.activity(session).await == QueueState::Busy => {
            (MemberState::Working, None)
        }
        Ok(()) => (MemberState::Idle, None),
        Err(Obstacle::Busy(_)) => (MemberState::Working, None),
        Err(Obstacle::Booting(why)) => (MemberState::Working, Some(why)),
        Err(Obstacle::InUse(why)) => (MemberState::Idle, Some(why)),
        Err(Obstacle::Asking(why)) => (MemberState::NeedsYou, Some(why)),
        Err(Obstacle::Held(why)) => (MemberState::Held, Some(why)),
        Err(Obstacle::Offline(why)) => (MemberState::Offline, Some(why)),
    };
    let mut status = TerminalStatus {
        session: session.clone(),
        state,
        reason,
        question: None,
        since: Timestamp::now(),
        typed_at: None,
    };
    match state {
        MemberState::Working => status.typed_at = transport.typed_at(session).await,
        MemberState::NeedsYou => status.question = transport.question(session).await,
        _ => {}
    }
    status
}

/// Copies a terminal's new model calls from its program's records into the ledger. The ledger's
/// *meters* say how far those records have been read, so that no call is counted twice.
pub async fn meter(home: &Home, transport: &dyn Transport, session: &SessionName) -> Result<()> {
    let reader = home.clone();
    let name = session.clone();
    let old_meters = blocking(move || Ledger::open(&reader)?.meters(&name)).await?;

    let mut meters = old_meters.clone();
    let calls = transport.expenses(session, &mut meters).await;
    if calls.is_empty() && meters == old_meters {
        return Ok(());
    }

    let typed_at = if calls.is_empty() {
        None
    } else {
        transport.typed_at(session).await
    };
    let home = home.clone();
    let session = session.clone();
    blocking(move || Ledger::create(&home)?.meter(&session, &calls, &meters, typed_at)).await
}

/// Probes each of these terminals now, and records what it has spent. Either may fail in a sandbox,
/// so a failure is only reported.
pub fn probe_and_meter_all(cx: &Context<'_>, terminals: &[&Session]) -> Vec<TerminalStatus> {
    if terminals.is_empty() {
        return Vec::new();
    }
    let Some(runtime) = cx.home.or_report(runtime::new()) else {
        return Vec::new();
    };
    let transport = &*cx.parts.transport;
    let looks = futures::stream::iter(terminals).map(async |session| {
        let name = &session.name;
        cx.home.or_report(meter(cx.home, transport, name).await);
        look(transport, name).await
    });
    runtime.block_on(looks.buffer_unordered(TERMINAL_PROBES_AT_ONCE).collect())
}
