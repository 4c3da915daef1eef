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

pub const LOOKS_AT_ONCE: usize = 8;

pub async fn look(transport: &dyn Transport, session: &SessionName) -> TerminalStatus {
    let (doing, reason) = match transport.probe(session).await {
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
    let typed_at = if doing == MemberState::Working {
        transport.typed_at(session).await
    } else {
        None
    };
    let question = if doing == MemberState::NeedsYou {
        transport.question(session).await
    } else {
        None
    };
    TerminalStatus {
        session: session.clone(),
        doing,
        reason,
        question,
        since: Timestamp::now(),
        typed_at,
    }
}

/// Copies a terminal's new model calls from its program's records into the ledger.
pub async fn meter(home: &Home, transport: &dyn Transport, session: &SessionName) -> Result<()> {
    let reader = home.clone();
    let name = session.clone();
    let before = blocking(move || Ledger::open(&reader)?.meters(&name)).await?;
    let mut read = before.clone();
    let calls = transport.expenses(session, &mut read).await;
    if calls.is_empty() && read == before {
        return Ok(());
    }
    let typed_at = if calls.is_empty() {
        None
    } else {
        transport.typed_at(session).await
    };
    let home = home.clone();
    let session = session.clone();
    blocking(move || Ledger::create(&home)?.meter(&session, &calls, &read, typed_at)).await
}

/// Looks at each of these terminals now, and meters it. A sandbox may forbid both.
pub fn survey(cx: &Context<'_>, terminals: &[&Session]) -> Vec<TerminalStatus> {
    let transport = &*cx.parts.transport;
    let one = |Session { name, .. }: &&Session| {
        let name = name.clone();
        async move {
            cx.home.or_report(meter(cx.home, transport, &name).await);
            look(transport, &name).await
        }
    };
    let all = futures::stream::iter(terminals)
        .map(one)
        .buffer_unordered(LOOKS_AT_ONCE)
        .collect();
    let runtime = (!terminals.is_empty())
        .then(|| cx.home.or_report(runtime::new()))
        .flatten();
    runtime
        .map(|runtime| runtime.block_on(all))
        .unwrap_or_default()
}
