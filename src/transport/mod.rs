//! The ways into a session.

mod exec;
mod foreground;
pub mod tmux;

use async_trait::async_trait;

use crate::protocol::queue::Outcome;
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
}

/// Why a session cannot take a prompt right now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// Sending could do harm.
    Held(String),
    /// Nobody is there.
    Offline(String),
}

impl From<Obstacle> for Outcome {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Held(reason) => Self::Held(reason),
            Obstacle::Offline(reason) => Self::Offline(reason),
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
                "not registered; run: desk sessions add {name} --tmux TARGET"
            ))
        })
    }
}

#[async_trait]
impl Transport for Registered {
    async fn probe(&self, name: &SessionName) -> Result<(), Obstacle> {
        match &self.session(name)?.via {
            Via::Exec { .. } | Via::Acp(_) => Ok(()),
            Via::Tmux(pane) => tmux::probe(name, pane).await,
        }
    }

    async fn send(&self, delivery: &Delivery) -> Outcome {
        let session = match self.session(&delivery.session) {
            Ok(session) => session,
            Err(obstacle) => return obstacle.into(),
        };
        match &session.via {
            Via::Exec { command } => exec::send(&self.home, command, &session.dir, delivery).await,
            Via::Tmux(pane) => tmux::send(pane, delivery).await,
            Via::Acp(_) => Outcome::Obsolete("an agent takes no notices".into()),
        }
    }
}
