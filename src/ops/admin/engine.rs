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
use crate::protocol::session::queue::{EngineEvent, EventKind, Pause, PauseCause, QueueStatus};
use crate::protocol::{Line, SessionName};
use crate::store::{EngineFiles, Home, Ledger, Store};
use crate::{Error, Result};

/// The session that `name` means. It need not be registered, as long as something here has its
/// name.
fn resolve_session(home: &Home, store: &dyn Store, name: &SessionName) -> Result<SessionName> {
    if is_known(home, store, name)? {
        return Ok(name.clone());
    }
    Ok(find::require(home, name)?.name)
}

fn is_known(home: &Home, store: &dyn Store, name: &SessionName) -> Result<bool> {
    let files = EngineFiles::new(home.clone());
    if home.session(name)?.is_some()
        || files.has_queue(&Ledger::open_or_empty(home), name)?
        || is_paused(home, name)?
    {
        return Ok(true);
    }
    for channel in store.channels()? {
        if let Ok(channel) = store.channel(&channel)
            && channel.member_of_session(name).is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

fn is_paused(home: &Home, session: &SessionName) -> Result<bool> {
    let pauses = EngineFiles::new(home.clone()).pauses()?;
    Ok(pauses.iter().any(|pause| pause.session_id == *session))
}

fn require_item(home: &Home, session: &SessionName, seq: u64) -> Result<()> {
    let queues = EngineFiles::new(home.clone()).queues(&Ledger::open(home)?)?;
    for queue in queues {
        if queue.session == *session && queue.records.iter().any(|record| record.seq == seq) {
            return Ok(());
        }
    }
    Err(Error::not_found(format!("{session} has no item {seq}"))
        .hint("see those that it has: desk engine queue"))
}

/// Does the part of `action` that lies on disk, and returns what a running engine is to be told.
/// `None` if the action is not about one session.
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
        require_item(home, &session, *seq)?;
    }

    let every_item = None;
    let input = match action {
        EngineAction::PauseSession { reason, .. } => {
            pause(home, &session, PauseCause::Operator, reason.clone())?;
            Input::Nudge
        }
        EngineAction::ResumeSession { only, .. } => {
            if resume(home, &session, *only)? {
                Input::Released("its pause has ended".into())
            } else {
                Input::Nudge
            }
        }
        EngineAction::DropQueue { .. } => Input::Drop(every_item),
        EngineAction::DropMessage { seq, .. } => Input::Drop(Some(*seq)),
        EngineAction::ForceDeliver { .. } => Input::Revert(every_item),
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

    let mut inputs = Vec::new();
    inputs.extend(act(home, cx.store, action)?);
    let (mut engine, _) = restore(home, &ledger, now)?;
    if let EngineAction::DropChannel { channel } = action {
        for session in engine.sessions() {
            inputs.push((session.clone(), Input::DropChannel(channel.clone())));
        }
    }

    let mut events = Vec::new();
    for (session, input) in inputs {
        for effect in engine.handle(&session, input, now) {
            match effect {
                Effect::Close(job) => {
                    let channel = cx.store.channel(&job.conversation.channel).ok();
                    ledger.close(&job, channel.as_ref())?;
                }
                Effect::Remove(session, seq) => files.discard(&ledger, &session, seq)?,
                Effect::Log(event) => events.push(event),
                Effect::Save(..) | Effect::Send(..) => {}
            }
        }
    }
    if !events.is_empty() {
        files.log(&events)?;
    }
    Ok(())
}

/// Has the server carry out an action, or does that on the files if none is running.
pub fn act_with_or_without_server(cx: &Context<'_>, action: EngineAction) -> Result<()> {
    match cx.server.act(cx, action.clone()) {
        Err(error) if error.kind == Kind::NoServer => act_on_files(cx, &action),
        done => done.map(drop),
    }
}

/// Returns the refusal if only the operator may remove this session. Removing a session ends its
/// pause and drops what is held for it, which would let an agent get around either.
pub fn removal_needs_operator(home: &Home, session: &SessionName) -> Result<Option<&'static str>> {
    let is_stopped =
        is_paused(home, session)? || Ledger::open(home)?.held_sessions()?.contains_key(session);
    Ok(is_stopped.then_some("a session that is paused or held cannot be removed"))
}

/// Drops all that waits for a session that is about to be removed, and ends its pause.
pub fn forget_session(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    let session_id = session.clone();
    act_with_or_without_server(cx, EngineAction::DropQueue { session_id })?;
    let session_id = session.clone();
    act_with_or_without_server(cx, EngineAction::CancelWork { session_id })?;
    resume(cx.home, session, None)?;
    cx.ledger()?.forget_session(session)
}

pub fn pause(
    home: &Home,
    session: &SessionName,
    cause: PauseCause,
    reason: Option<Line>,
) -> Result<()> {
    let text = reason.as_ref().map(ToString::to_string);
    EngineFiles::new(home.clone()).add_pause(Pause {
        session_id: session.clone(),
        paused_at: Timestamp::now(),
        reason,
        cause,
    })?;
    log(home, session, EventKind::Paused, text);
    Ok(())
}

/// Ends the pause that has the cause `only`, or else every pause. Returns whether that has let the
/// session go on.
fn resume(home: &Home, session: &SessionName, only: Option<PauseCause>) -> Result<bool> {
    let has_ended_one = EngineFiles::new(home.clone()).end_pauses(session, only)?;
    if !has_ended_one || is_paused(home, session)? {
        return Ok(false);
    }
    log(home, session, EventKind::Resumed, None);
    Ok(true)
}

fn log(home: &Home, session: &SessionName, kind: EventKind, reason: Option<String>) {
    let event = EngineEvent {
        session_id: Some(session.clone()),
        ..EngineEvent::new(Timestamp::now(), kind, reason)
    };
    home.or_report(EngineFiles::new(home.clone()).log(&[event]));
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
