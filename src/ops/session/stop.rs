//! Stopping sessions at once, and letting them go on.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::Serialize;

use super::find;
use super::survey::MemberSurvey;
use crate::error::Kind;
use crate::member_status::Work;
use crate::ops::admin::engine;
use crate::ops::agent::stop;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::session::presence::Presence;
use crate::protocol::session::queue::{Obstacle, PauseCause};
use crate::protocol::{ChannelName, Line, Session, SessionName, Via};
use crate::store::{Activity, EngineFiles, Turns};
use crate::{Result, runtime};

/// Which sessions a command is for.
#[derive(Clone, Debug)]
pub enum Whom {
    Named(Vec<SessionName>),
    /// The sessions of a channel's members, on this host.
    Channel(ChannelName),
    All,
}

impl Whom {
    /// Fails if any name is unknown, so that a typo changes nothing.
    pub fn sessions(&self, cx: &Context<'_>) -> Result<Vec<Session>> {
        let mut sessions = match self {
            Self::Named(names) => names
                .iter()
                .map(|name| find::require(cx.home, name))
                .collect::<Result<_>>()?,
            Self::Channel(name) => {
                let channel = cx.store.channel(name)?;
                let mut all = cx.home.sessions()?;
                all.retain(|session| channel.member_of_session(&session.name).is_some());
                all
            }
            Self::All => cx.home.sessions()?,
        };
        sessions.sort_by(|a, b| a.name.cmp(&b.name));
        sessions.dedup();
        Ok(sessions)
    }
}

/// Pauses sessions, and interrupts what they are doing.
pub struct StopSessions(pub Whom);

/// What stopping has done to one session.
#[derive(Clone, Debug, Serialize)]
pub struct StopOutcome {
    pub name: SessionName,
    /// A turn or a command was under way, and has been ended.
    pub interrupted: bool,
    /// Why what it may be doing was not interrupted.
    pub reason: Option<String>,
}

impl StopOutcome {
    /// `outcome` says whether any work was interrupted, or else why it could not be.
    fn new(name: &SessionName, outcome: Result<bool, String>) -> Self {
        Self {
            name: name.clone(),
            interrupted: outcome == Ok(true),
            reason: outcome.err(),
        }
    }
}

impl Operation for StopSessions {
    type Reply = Vec<StopOutcome>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let sessions = self.0.sessions(cx)?;
        let reason = Line::lossy("stopped with desk stop");
        pause_and_interrupt(cx, &sessions, PauseCause::Operator, &reason)
    }
}

pub fn pause_and_interrupt(
    cx: &Context<'_>,
    sessions: &[Session],
    cause: PauseCause,
    reason: &Line,
) -> Result<Vec<StopOutcome>> {
    // All are paused first, so that none starts on what another says as it is stopped.
    for session in sessions {
        engine::pause(cx.home, &session.name, cause, Some(reason.clone()))?;
    }
    let presence = match cx.server.presence() {
        Err(error) if error.kind == Kind::NoServer => Presence::default(),
        presence => cx.home.or_report(presence).unwrap_or_default(),
    };

    // Every session is told to stop before any is waited for.
    let mut halts = Vec::new();
    let mut terminals = Vec::new();
    let mut stopping = Vec::new();
    for session in sessions {
        if session.via.is_terminal() {
            terminals.push(session);
        } else if request_stop(cx, session, &presence)? {
            stopping.push(session);
        } else {
            halts.push(StopOutcome::new(&session.name, Ok(false)));
        }
    }
    halts.extend(interrupt_terminals(cx, &terminals)?);
    for session in stopping {
        halts.push(await_stop(cx, session));
    }
    halts.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(halts)
}

/// Asks a headless agent or a command to stop. Returns whether it was at work.
fn request_stop(cx: &Context<'_>, session: &Session, presence: &Presence) -> Result<bool> {
    let ledger = cx.ledger_or_empty();
    let work = MemberSurvey::new(cx.home, &ledger, presence).work(session)?;
    let is_run_by_server = match work {
        // Background work is no turn, and so cannot be interrupted.
        None | Some(Work::Background) => return Ok(false),
        // A turn with no item of a queue is a direct question, and not the server's job.
        Some(Work::Turn { item, .. }) => item.is_some(),
        Some(_) => true,
    };

    // The server is told first, or it would take the turn's end for the agent's own doing.
    if is_run_by_server {
        cancel_work(cx, &session.name)?;
    }
    if let Via::Acp(agent) = &session.via
        && let Some(turns) = Turns::find(cx.home, &agent.id)?
        && turns.activity() != Ok(Activity::Idle)
    {
        turns.request_stop()?;
    }
    Ok(true)
}

fn await_stop(cx: &Context<'_>, session: &Session) -> StopOutcome {
    if let Some(named) = session.clone().into_agent()
        && let Err(error) = stop::stop(cx.home, &named)
    {
        return StopOutcome::new(&session.name, Err(error.message));
    }
    StopOutcome::new(&session.name, Ok(true))
}

fn cancel_work(cx: &Context<'_>, session: &SessionName) -> Result<()> {
    let session_id = session.clone();
    cx.server.act(cx, EngineAction::CancelWork { session_id })?;
    Ok(())
}

fn interrupt_terminals(cx: &Context<'_>, terminals: &[&Session]) -> Result<Vec<StopOutcome>> {
    if terminals.is_empty() {
        return Ok(Vec::new());
    }
    let interruptions = terminals.iter().map(async |session| {
        let outcome = match cx.parts.transport.interrupt(&session.name).await {
            Ok(was_in_turn) => Ok(was_in_turn),
            Err(Obstacle::Offline(_)) => Ok(false),
            Err(obstacle) => Err(obstacle.reason().to_owned()),
        };
        StopOutcome::new(&session.name, outcome)
    });
    let halts = runtime::new()?.block_on(join_all(interruptions));

    for halt in halts.iter().filter(|halt| halt.interrupted) {
        // This makes the server look at the pane again. With no server, nobody has an old picture.
        let _ = cancel_work(cx, &halt.name);
    }
    Ok(halts)
}

/// Ends pauses, and the back-offs of providers that have failed. Returns the sessions that go on.
pub struct ResumeSessions(pub Whom);

impl Operation for ResumeSessions {
    type Reply = Vec<SessionName>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let chosen = self.0.sessions(cx)?;
        // A team that is down comes back as a whole with desk up, unless a member is named.
        let only_cause = match self.0 {
            Whom::Named(_) => None,
            Whom::Channel(_) | Whom::All => Some(PauseCause::Operator),
        };

        let mut to_resume = BTreeSet::new();
        let mut staying_down = BTreeSet::new();
        for pause in EngineFiles::new(cx.home.clone()).pauses()? {
            // `--all` also ends the pauses of sessions that are no longer registered.
            let is_chosen = matches!(self.0, Whom::All)
                || chosen
                    .iter()
                    .any(|session| session.name == pause.session_id);
            if only_cause.is_some_and(|cause| cause != pause.cause) {
                staying_down.insert(pause.session_id);
            } else if is_chosen {
                to_resume.insert(pause.session_id);
            }
        }
        for name in &to_resume {
            let session_id = name.clone();
            cx.server.act(
                cx,
                EngineAction::ResumeSession {
                    session_id,
                    only: only_cause,
                },
            )?;
        }

        // A session with both kinds of pause has lost only one, and so does not go on.
        let mut resumed: Vec<SessionName> = to_resume.difference(&staying_down).cloned().collect();
        let ledger = cx.ledger_or_empty();
        for session in chosen {
            if ledger.end_outage(&session)? && !resumed.contains(&session.name) {
                resumed.push(session.name);
            }
        }
        Ok(resumed)
    }
}
