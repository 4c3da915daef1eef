//! Seeing and steering the queues of the delivery engine.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::queues::{Detail, restore, stored_statuses};
use crate::engine::{Effect, Input, Now};
use crate::error::Kind;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::ops::session::find;
use crate::protocol::api::wire::{EngineAction, Sessions};
use crate::protocol::session::queue::{EngineEvent, EventKind, Pause, QueueStatus};
use crate::protocol::{Line, SessionName};
use crate::store::{EngineFiles, Home, Ledger, Store};
use crate::{Error, Result};

/// The session that `name` means: one that is registered, has a queue or pause, or that a member
/// names.
fn resolve_session(home: &Home, store: &dyn Store, name: &SessionName) -> Result<SessionName> {
    let files = EngineFiles::new(home.clone());
    let in_channel = |channel| {
        store
            .channel(channel)
            .is_ok_and(|c| c.member_of_session(name).is_some())
    };
    if home.session(name)?.is_some()
        || files.has_queue(&Ledger::open_or_empty(home), name)?
        || files
            .pauses()?
            .iter()
            .any(|pause| pause.session_id == *name)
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
    let Some(name) = action.session() else {
        return Ok(None);
    };
    let session = resolve_session(home, store, name)?;
    if let EngineAction::DropMessage { seq, .. } | EngineAction::Revert { seq: Some(seq), .. } =
        action
    {
        let queues = EngineFiles::new(home.clone()).queues(&Ledger::open(home)?)?;
        if !queues
            .iter()
            .any(|q| q.session == session && q.records.iter().any(|r| r.seq == *seq))
        {
            return Err(Error::not_found(format!("{session} has no item {seq}"))
                .hint("see those that it has: desk engine queue"));
        }
    }
    let input = match action {
        EngineAction::PauseSession { reason, .. } => {
            pause(home, &session, reason.clone()).map(|()| Input::Nudge)?
        }
        EngineAction::ResumeSession { .. } => {
            if resume(home, &session)? {
                Input::Released("its pause has ended".into())
            } else {
                Input::Nudge
            }
        }
        EngineAction::DropQueue { .. } => Input::Drop(None),
        EngineAction::DropMessage { seq, .. } => Input::Drop(Some(*seq)),
        EngineAction::ForceDeliver { .. } => Input::Revert(None),
        EngineAction::Revert { seq, .. } => Input::Revert(*seq),
        EngineAction::MarkIdle { .. } => Input::Idle,
        EngineAction::DrainSession { .. }
        | EngineAction::CancelWork { .. }
        | EngineAction::DropChannel { .. }
        | EngineAction::DrainReadyAll
        | EngineAction::RebuildEngine => Input::Nudge,
    };
    Ok(Some((session, input)))
}

/// Carries out an action while no server is running.
pub fn act_on_files(cx: &Context<'_>, action: &EngineAction) -> Result<()> {
    let home = cx.home;
    let ledger = cx.ledger()?;
    let files = EngineFiles::new(home.clone());
    let now = Now::outside_server();
    let input = act(home, cx.store, action)?;
    let (mut engine, _) = restore(home, &ledger, now)?;
    let inputs = match action {
        EngineAction::DropChannel { channel } => {
            let drop =
                |session: &SessionName| (session.clone(), Input::DropChannel(channel.clone()));
            engine.sessions().map(drop).collect()
        }
        _ => Vec::from_iter(input),
    };
    let mut events = Vec::new();
    for effect in inputs
        .into_iter()
        .flat_map(|(session, input)| engine.handle(&session, input, now))
    {
        match effect {
            Effect::Close(job) => ledger.close(
                &job,
                cx.store.channel(&job.conversation.channel).ok().as_ref(),
            )?,
            Effect::Remove(session, seq) => files.discard(&ledger, &session, seq)?,
            Effect::Log(event) => events.push(event),
            Effect::Save(..) | Effect::Send(..) => {}
        }
    }
    if events.is_empty() {
        Ok(())
    } else {
        files.log(&events)
    }
}

/// Has the server carry out an action, or does that on the files if none is running.
pub fn act_anyhow(cx: &Context<'_>, action: EngineAction) -> Result<()> {
    match cx.server.act(cx, action.clone()) {
        Err(error) if error.kind == Kind::NoServer => act_on_files(cx, &action),
        done => done.map(drop),
    }
}

/// Why only the operator may remove a session: that would end its pause, or drop what is held for it.
pub fn guard_removal(home: &Home, session: &SessionName) -> Result<Option<&'static str>> {
    let pauses = EngineFiles::new(home.clone()).pauses()?;
    let is_stopped = pauses.iter().any(|pause| pause.session_id == *session)
        || Ledger::open(home)?.held_sessions()?.contains_key(session);
    Ok(is_stopped.then_some("a session that is paused or held cannot be removed"))
}

/// Drops all that waits for a session that is about to be removed, and ends its pause.
pub fn forget_session(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    act_anyhow(
        cx,
        EngineAction::DropQueue {
            session_id: session.clone(),
        },
    )?;
    act_anyhow(
        cx,
        EngineAction::CancelWork {
            session_id: session.clone(),
        },
    )?;
    resume(cx.home, session)?;
    cx.ledger()?.forget_session(session)
}

pub fn pause(home: &Home, session: &SessionName, reason: Option<Line>) -> Result<()> {
    set_pause(
        home,
        session,
        Some(Pause {
            session_id: session.clone(),
            paused_at: Timestamp::now(),
            reason,
        }),
    )
}

/// Returns false if the session was not paused.
fn resume(home: &Home, session: &SessionName) -> Result<bool> {
    let pauses = EngineFiles::new(home.clone()).pauses()?;
    let is_paused = pauses.iter().any(|pause| pause.session_id == *session);
    if is_paused {
        set_pause(home, session, None)?;
    }
    Ok(is_paused)
}

fn set_pause(home: &Home, session: &SessionName, pause: Option<Pause>) -> Result<()> {
    let kind = if pause.is_some() {
        EventKind::Paused
    } else {
        EventKind::Resumed
    };
    let reason = pause
        .iter()
        .find_map(|pause| pause.reason.as_ref())
        .map(ToString::to_string);
    let files = EngineFiles::new(home.clone());
    files.set_pause(session, pause)?;
    let event = EngineEvent {
        session_id: Some(session.clone()),
        ..EngineEvent::new(Timestamp::now(), kind, reason)
    };
    home.or_report(files.log(&[event]));
    Ok(())
}

/// Asks the server, which also looks at each pane.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EngineStatus {}

impl Operation for EngineStatus {
    type Reply = Sessions;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        Ok(Sessions {
            sessions: cx.server.statuses()?,
        })
    }
}

/// Like [`EngineStatus`], but with no server it tells what the files say.
pub struct ListQueues;

impl Operation for ListQueues {
    type Reply = Vec<QueueStatus>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        match cx.server.statuses() {
            Err(error) if error.kind == Kind::NoServer && !cx.server.is_remote() => {
                stored_statuses(cx.home, cx.store, Detail::AllItems)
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
        Ok(Sessions {
            sessions: cx.server.act(cx, self)?,
        })
    }
}
