//! Seeing and steering the queues of the delivery engine.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::engine::{Engine, Input, Now};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::SessionName;
use crate::protocol::queue::{Event, EventKind, Pause, State, Status};
use crate::protocol::wire::{EngineAction, Sessions};
use crate::store::{EngineFiles, Home, Store, StoredQueue};
use crate::{Error, Result};

/// The session that `name` means: one that is registered, has a queue or pause, or that a member
/// names.
fn resolve_session(home: &Home, store: &dyn Store, name: &SessionName) -> Result<SessionName> {
    let files = EngineFiles::new(home.clone());
    let in_channel =
        |channel| store.channel(channel).is_ok_and(|c| c.member_of_session(name).is_some());
    if home.session(name)?.is_some()
        || files.has_queue(name)?
        || files.pauses()?.iter().any(|pause| pause.session_id == *name)
        || store.channels()?.iter().any(in_channel)
    {
        return Ok(name.clone());
    }
    find::require(home, name).map(|session| session.name)
}

/// Does the part of `action` that lies on disk, and returns what a running engine is to be told.
/// `None` if it is about no one session.
pub fn act(
    home: &Home,
    store: &dyn Store,
    action: &EngineAction,
) -> Result<Option<(SessionName, Input)>> {
    let Some(name) = action.session() else { return Ok(None) };
    let session = resolve_session(home, store, name)?;
    if let EngineAction::DropMessage { seq, .. } | EngineAction::Revert { seq: Some(seq), .. } =
        action
    {
        let queues = EngineFiles::new(home.clone()).queues()?;
        if !queues.iter().any(|q| q.session == session && q.records.iter().any(|r| r.seq == *seq)) {
            return Err(Error::not_found(format!("{session} has no item {seq}"))
                .hint("see those that it has: desk engine queue"));
        }
    }
    let input = match action {
        EngineAction::PauseSession { reason, .. } => {
            let pause = Pause {
                session_id: session.clone(),
                paused_at: Timestamp::now(),
                reason: reason.clone(),
            };
            set_pause(home, &session, Some(pause)).map(|()| Input::Nudge)?
        }
        EngineAction::ResumeSession { .. } => {
            set_pause(home, &session, None).map(|()| Input::Nudge)?
        }
        EngineAction::DropQueue { .. } => Input::Drop(None),
        EngineAction::DropMessage { seq, .. } => Input::Drop(Some(*seq)),
        EngineAction::ForceDeliver { .. } => Input::Revert(None),
        EngineAction::Revert { seq, .. } => Input::Revert(*seq),
        EngineAction::MarkIdle { .. } => Input::Idle,
        EngineAction::DrainSession { .. }
        | EngineAction::DrainReadyAll
        | EngineAction::RebuildEngine => Input::Nudge,
    };
    Ok(Some((session, input)))
}

fn set_pause(home: &Home, session: &SessionName, pause: Option<Pause>) -> Result<()> {
    let kind = if pause.is_some() { EventKind::Paused } else { EventKind::Resumed };
    let reason = pause.iter().find_map(|pause| pause.reason.as_ref()).map(ToString::to_string);
    let files = EngineFiles::new(home.clone());
    files.set_pause(session, pause)?;
    let event =
        Event { session_id: Some(session.clone()), ..Event::new(Timestamp::now(), kind, reason) };
    home.or_report(files.log(&[event]));
    Ok(())
}

/// Every session that is registered or has something to show.
pub fn statuses(home: &Home, engine: &Engine) -> Result<Vec<Status>> {
    let mut names: BTreeSet<SessionName> = home.session_names()?.into_iter().collect();
    let of_note = |name: &&SessionName| {
        let status = engine.status(name);
        status.queued > 0 || status.paused || status.last_delivery_at.is_some()
    };
    names.extend(engine.sessions().filter(of_note).cloned());
    Ok(names.iter().map(|name| engine.status(name)).collect())
}

/// What the files say. Messages posted since the server stopped are not queued yet.
pub fn stored_statuses(home: &Home) -> Result<Vec<Status>> {
    let (files, mut engine) = (EngineFiles::new(home.clone()), Engine::default());
    let now = Now { wall: Timestamp::now(), steady: Duration::ZERO };
    for StoredQueue { session, records, next_seq } in files.queues()? {
        engine.handle(&session, Input::Restored { records, next_seq }, now);
    }
    engine.set_pauses(&files.pauses()?);
    let unserved = |status: Status| match status.state {
        State::Ready => {
            Status { state: State::Offline, reason: Some("no server is running".into()), ..status }
        }
        _ => status,
    };
    Ok(statuses(home, &engine)?.into_iter().map(unserved).collect())
}

/// Asks the server, which also looks at each pane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineStatus {}

impl Operation for EngineStatus {
    type Reply = Sessions;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(Sessions { sessions: cx.server.statuses()? })
    }
}

/// Like [`EngineStatus`], but with no server it tells what the files say.
pub struct ListQueues;

impl Operation for ListQueues {
    type Reply = Vec<Status>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        match cx.server.statuses() {
            Err(error) if error.kind == Kind::NoServer && !cx.server.is_remote() => {
                stored_statuses(cx.home)
            }
            statuses => statuses,
        }
    }
}

impl Operation for EngineAction {
    type Reply = Sessions;

    fn needs_operator(&self, _: &Context<'_>) -> Result<Option<&'static str>> {
        // The operator may have paused a session to stop it.
        Ok(matches!(self, Self::ResumeSession { .. }).then_some("a pause cannot be ended"))
    }

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(Sessions { sessions: cx.server.act(cx, self)? })
    }
}
