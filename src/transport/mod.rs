//! The ways into a session.

pub mod claude;
pub mod codex;
mod exec;
mod foreground;
mod paste;
mod screen;
pub mod tmux;

use async_trait::async_trait;

use self::screen::Scene;
use crate::protocol::queue::{Outcome, State};
use crate::protocol::text::shell_word;
use crate::protocol::{Conversation, MessageId, Session, SessionName, Via};
use crate::store::Home;

/// One prompt for one session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub session: SessionName,
    pub prompt: String,
    /// Set when the prompt is about exactly one message.
    pub message: Option<(Conversation, MessageId)>,
    /// No channel holds this text, so a way in that gives no receipt looks for one.
    pub verify: bool,
}

/// Why a session cannot take a prompt right now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Sending could do harm.
    Held(String),
    /// Nobody is there.
    Offline(String),
    /// Its program is not ready yet.
    Booting(String),
}

impl Obstacle {
    pub fn state(&self) -> State {
        match self {
            Self::Held(_) => State::Held,
            Self::Offline(_) => State::Offline,
            Self::Booting(_) => State::Booting,
        }
    }

    pub fn reason(&self) -> &str {
        let (Self::Held(reason) | Self::Offline(reason) | Self::Booting(reason)) = self;
        reason
    }
}

impl From<Obstacle> for Outcome {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Held(reason) => Self::Held(reason),
            Obstacle::Offline(reason) => Self::Offline(reason),
            Obstacle::Booting(reason) => Self::Booting(reason),
        }
    }
}

/// The delivery port. Implement it with `#[desk::async_trait]`.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Looks, and sends nothing.
    async fn probe(&self, _: &SessionName) -> Result<(), Obstacle> {
        Ok(())
    }

    /// What it seems to be doing. This is only shown, and holds nothing back.
    async fn activity(&self, _: &SessionName) -> State {
        State::Ready
    }

    /// The future is dropped if it takes too long, and must then leave nothing running.
    async fn send(&self, delivery: &Delivery) -> Outcome;
}

/// Reaches each session the way that it was registered.
#[derive(Clone, Debug)]
pub struct Registered {
    home: Home,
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
}

#[async_trait]
impl Transport for Registered {
    async fn probe(&self, name: &SessionName) -> Result<(), Obstacle> {
        match &self.session(name)?.via {
            Via::Exec { .. } | Via::Acp(_) => Ok(()),
            Via::Tmux(pane) => paste::probe(name, pane).await.map(drop),
            Via::Claude(pane) => claude::probe(&self.home, name, pane).await,
            Via::Codex(codex) => codex::probe(name, codex).await.map(drop),
        }
    }

    async fn activity(&self, name: &SessionName) -> State {
        let Ok(Session { via, .. }) = self.session(name) else { return State::Offline };
        match (via.pane(), &via) {
            (Some(pane), _) => match tmux::screen(pane).await.map(|screen| screen.scene()) {
                None => State::Unobservable,
                Some(Scene::Blank) => State::EmptyCapture,
                Some(Scene::Busy) => State::Busy,
                Some(Scene::Dialog | Scene::Draft | Scene::Other) => State::Ready,
            },
            (None, Via::Codex(_)) => State::Unobservable,
            (None, _) => State::Ready,
        }
    }

    async fn send(&self, delivery: &Delivery) -> Outcome {
        let session = match self.session(&delivery.session) {
            Ok(session) => session,
            Err(obstacle) => return obstacle.into(),
        };
        match &session.via {
            Via::Exec { command } => exec::send(&self.home, command, &session.dir, delivery).await,
            Via::Tmux(pane) => paste::send(pane, delivery).await,
            Via::Claude(pane) => claude::send(&self.home, pane, delivery).await,
            Via::Codex(codex) => codex::send(codex, &session.dir, delivery).await,
            Via::Acp(_) => Outcome::Obsolete("an agent takes no notices".into()),
        }
    }
}
