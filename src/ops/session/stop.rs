//! Stopping sessions at once, and letting them go on.

use futures::future::join_all;
use serde::Serialize;

use super::find;
use crate::error::Kind;
use crate::ops::admin::engine;
use crate::ops::agent::stop;
use crate::ops::context::Context;
use crate::ops::operation::Operation;
use crate::protocol::api::wire::EngineAction;
use crate::protocol::session::queue::{Obstacle, Pause, QueueState};
use crate::protocol::{ChannelName, Line, Session, SessionName, Via};
use crate::store::{Activity, EngineFiles, Turns};
use crate::{Result, runtime};

/// The reason of the pauses that `desk down` makes.
pub const TEAM_IS_DOWN: &str = "its team is down";

pub fn is_for_down_team(pause: &Pause) -> bool {
    pause
        .reason
        .as_ref()
        .is_some_and(|it| it.as_str() == TEAM_IS_DOWN)
}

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

#[derive(Clone, Debug, Serialize)]
pub struct Halt {
    pub name: SessionName,
    /// A turn or a command was under way, and has been ended.
    pub interrupted: bool,
    /// Why what it may be doing was not interrupted.
    pub reason: Option<String>,
}

impl Halt {
    fn new(name: &SessionName, outcome: Result<bool, String>) -> Self {
        Self {
            name: name.clone(),
            interrupted: outcome == Ok(true),
            reason: outcome.err(),
        }
    }
}

impl Operation for StopSessions {
    type Reply = Vec<Halt>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let sessions = self.0.sessions(cx)?;
        // All are paused first, so that none starts on what another says as it is stopped.
        let reason = Some(Line::lossy("stopped with desk stop"));
        let pauses = EngineFiles::new(cx.home.clone())
            .pauses()
            .unwrap_or_default();
        let is_down = |name: &SessionName| {
            pauses
                .iter()
                .any(|it| it.session_id == *name && is_for_down_team(it))
        };
        for session in sessions.iter().filter(|it| !is_down(&it.name)) {
            engine::pause(cx.home, &session.name, reason.clone())?;
        }
        let queues = match cx.server.presence() {
            Err(error) if error.kind == Kind::NoServer => Vec::new(),
            presence => cx.home.or_report(presence).unwrap_or_default().queues,
        };
        let is_served = |name: &SessionName| {
            queues.iter().any(|it| {
                it.session_id == *name && (it.state == QueueState::Busy || !it.items.is_empty())
            })
        };
        let (terminals, others): (Vec<_>, Vec<_>) =
            sessions.iter().partition(|it| it.via.is_terminal());
        let mut halts = Vec::new();
        for Session { name, via, .. } in &others {
            let turns = match via {
                Via::Acp(agent) => Turns::find(cx.home, &agent.id)?,
                _ => None,
            };
            let is_working = |turns: &&Turns| turns.activity() != Ok(Activity::Idle);
            let working = turns.as_ref().filter(is_working);
            // The server is told first, or it would take the turn's end for the agent's own doing.
            if is_served(name) {
                cx.server.act(
                    cx,
                    EngineAction::CancelWork {
                        session_id: name.clone(),
                    },
                )?;
            }
            if let Some(turns) = working.filter(is_working) {
                turns.request_stop()?;
            }
            halts.push(Halt::new(name, Ok(working.is_some() || is_served(name))));
        }
        let terminal_halts = interrupt_terminals(cx, &terminals)?;
        for (session, halt) in others.into_iter().zip(&mut halts) {
            if let Some(named) = session.clone().into_agent().filter(|_| halt.interrupted)
                && let Err(error) = stop::stop(cx.home, &named)
            {
                *halt = Halt::new(&named.name, Err(error.message));
            }
        }
        halts.extend(terminal_halts);
        halts.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(halts)
    }
}

fn interrupt_terminals(cx: &Context<'_>, terminals: &[&Session]) -> Result<Vec<Halt>> {
    if terminals.is_empty() {
        return Ok(Vec::new());
    }
    let interrupt = async |Session { name, .. }: &&Session| {
        let outcome = match cx.parts.transport.interrupt(name).await {
            Err(Obstacle::Offline(_)) => Ok(false),
            outcome => outcome.map_err(|obstacle| obstacle.reason().to_owned()),
        };
        Halt::new(name, outcome)
    };
    let halts = runtime::new()?.block_on(join_all(terminals.iter().map(interrupt)));
    for Halt { name, .. } in halts.iter().filter(|halt| halt.interrupted) {
        // This makes the server look at the pane again. With no server, nobody has an old picture.
        let _ = cx.server.act(
            cx,
            EngineAction::CancelWork {
                session_id: name.clone(),
            },
        );
    }
    Ok(halts)
}

/// Ends pauses, and the rests of providers that have failed. Returns the sessions that were paused.
pub struct ResumeSessions(pub Whom);

impl Operation for ResumeSessions {
    type Reply = Vec<SessionName>;

    fn run(self, cx: &Context<'_>) -> Result<Self::Reply> {
        let chosen = self.0.sessions(cx)?;
        let mut pauses = EngineFiles::new(cx.home.clone()).pauses()?;
        // A team that is down comes back as a whole, with desk up.
        pauses.retain(|it| matches!(self.0, Whom::Named(_)) || !is_for_down_team(it));
        let mut names: Vec<SessionName> = pauses.into_iter().map(|it| it.session_id).collect();
        names
            .retain(|name| matches!(self.0, Whom::All) || chosen.iter().any(|it| it.name == *name));
        names.sort();
        for name in &names {
            cx.server.act(
                cx,
                EngineAction::ResumeSession {
                    session_id: name.clone(),
                },
            )?;
        }
        let ledger = cx.ledger_or_empty();
        for session in chosen {
            if ledger.end_outage(&session)? && !names.contains(&session.name) {
                names.push(session.name);
            }
        }
        Ok(names)
    }
}
