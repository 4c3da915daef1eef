//! The transport port, and the transport that reaches each session the way it was registered.

mod exec;

use std::time::Duration;

use async_trait::async_trait;

use crate::engine::SEND_TIMEOUT;
use crate::programs::{self, Program, Way, codex};
use crate::protocol::queue::{Outcome, State};
use crate::protocol::text::shell_word;
use crate::protocol::{Binding, Codex, Session, SessionName, ThreadId, Via};
use crate::store::Home;
use crate::terminal::typing::Typist;
use crate::terminal::{Terminal, UPTAKE_PATIENCE, tmux};

pub use crate::protocol::queue::{Delivery, Obstacle};

/// The delivery port. Implement it with `#[desk::async_trait]`.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Checks whether the session can take a delivery, without sending anything.
    async fn probe(&self, _: &SessionName) -> Result<(), Obstacle> {
        Ok(())
    }

    /// What the session seems to be doing. This is only displayed, and never delays a delivery.
    async fn activity(&self, _: &SessionName) -> State {
        State::Ready
    }

    /// A name for the session's conversation. When it changes, the session is briefed again.
    async fn conversation(&self, _: &SessionName) -> Option<String> {
        None
    }

    /// How long a send may take.
    fn patience(&self, _: &SessionName) -> Duration {
        SEND_TIMEOUT
    }

    /// Sends a delivery. The future is dropped if it takes too long, and must then leave nothing
    /// running.
    async fn send(&self, delivery: &Delivery) -> Outcome;
}

/// Reaches each session the way that it was registered.
#[derive(Clone, Debug)]
pub struct Registered {
    home: Home,
}

/// How a session can be reached right now.
enum Route<'a> {
    Command(&'a str),
    Thread(&'a Codex, &'a ThreadId),
    Direct(Terminal<'a>, &'static dyn Program),
    Typing(Box<Typist<'a>>),
    /// A headless agent gets jobs, which do not go through this transport.
    Headless,
}

/// The program that `desk run` started in a session's pane, if we know it.
fn started_program(session: &Session) -> Option<&'static dyn Program> {
    session.via.pane()?.run.and_then(|_| programs::of_type(&session.kind))
}

impl Registered {
    pub fn new(home: Home) -> Self {
        Self { home }
    }

    fn session(&self, name: &SessionName) -> Result<Session, Obstacle> {
        let session =
            self.home.session(name).map_err(|error| Obstacle::Offline(error.one_line()))?;
        session.ok_or_else(|| {
            let name = shell_word(name.as_str());
            Obstacle::Offline(format!(
                "not registered; run: desk run {name} -- PROGRAM, or desk sessions add {name} --tmux TARGET"
            ))
        })
    }

    async fn route<'a>(&'a self, session: &'a Session) -> Result<Route<'a>, Obstacle> {
        let pane = match &session.via {
            Via::Exec { command, .. } => return Ok(Route::Command(command)),
            Via::Acp(_) => return Ok(Route::Headless),
            Via::Codex(own @ Codex { binding: Binding::Thread(thread), .. }) => {
                return codex::require_open(own, thread).map(|()| Route::Thread(own, thread));
            }
            Via::Tmux(pane)
            | Via::Claude(pane)
            | Via::Codex(Codex { binding: Binding::Pane(pane), .. }) => pane,
        };
        let (terminal, started) =
            (Terminal { home: &self.home, session, pane }, started_program(session));
        if let Some(program) = started
            && program.probe(terminal).await? == Way::Direct
        {
            return Ok(Route::Direct(terminal, program));
        }
        let recognise = |name: &str| started.or(programs::of_command(name))?.facts().interface;
        Ok(Route::Typing(Box::new(Typist::new(terminal, recognise).await?)))
    }

    async fn deliver(&self, delivery: &Delivery) -> Result<Outcome, Obstacle> {
        let (home, session) = (&self.home, self.session(&delivery.session)?);
        Ok(match self.route(&session).await? {
            Route::Command(command) => exec::send(home, command, &session.dir, delivery).await,
            Route::Thread(own, thread) => {
                codex::send(home, own, &session.dir, thread, &delivery.prompt).await
            }
            Route::Direct(terminal, program) => program.send(terminal, delivery).await?,
            Route::Typing(typist) => typist.send(&delivery.prompt).await,
            Route::Headless => Outcome::Obsolete("an agent takes no notices".into()),
        })
    }
}

#[async_trait]
impl Transport for Registered {
    async fn probe(&self, name: &SessionName) -> Result<(), Obstacle> {
        match self.route(&self.session(name)?).await? {
            Route::Typing(typist) => typist.probe().await,
            _ => Ok(()),
        }
    }

    async fn activity(&self, name: &SessionName) -> State {
        let Ok(session) = self.session(name) else { return State::Offline };
        match (session.via.pane(), &session.via) {
            (Some(pane), _) => match tmux::screen(pane).await {
                None => State::Unobservable,
                Some(screen) if screen.is_blank() => State::EmptyCapture,
                // For a known program, the probe has said whether it is busy.
                Some(screen) if started_program(&session).is_none() && screen.shows_work(4) => {
                    State::Busy
                }
                Some(_) => State::Ready,
            },
            (None, Via::Codex(_)) => State::Unobservable,
            (None, _) => State::Ready,
        }
    }

    async fn conversation(&self, name: &SessionName) -> Option<String> {
        let session = &self.session(name).ok()?;
        if let Via::Codex(own @ Codex { binding: Binding::Thread(thread), .. }) = &session.via {
            return Some(codex::conversation(own, thread));
        }
        let terminal = Terminal { home: &self.home, session, pane: session.via.pane()? };
        started_program(session)?.conversation(terminal).await
    }

    fn patience(&self, name: &SessionName) -> Duration {
        match self.session(name).map(|session| session.via) {
            Ok(Via::Exec { timeout, .. }) => Duration::from_secs(timeout),
            _ => UPTAKE_PATIENCE + 2 * SEND_TIMEOUT,
        }
    }

    async fn send(&self, delivery: &Delivery) -> Outcome {
        self.deliver(delivery).await.unwrap_or_else(Outcome::from)
    }
}
