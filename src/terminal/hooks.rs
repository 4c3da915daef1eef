//! Both ends of `desk hook`, which a terminal program runs to say what it is doing and to fetch a
//! prompt.
//!
//! A reporting hook writes what has happened into the run's state, which the server reads. A
//! waiting hook listens on a socket until the server hands it a prompt, and passes that to the
//! program.

mod event;
mod handover;

use std::time::Duration;

use tokio::net::UnixStream;

use super::interface::{Interface, require_prompt};
use super::screen::ScreenState;
use super::{Terminal, poll, tmux};
use crate::Result;
use crate::protocol::session::queue::{Obstacle, Outcome, Stall};
use crate::protocol::text::digest;
use crate::store::{RunFiles, RunState, Socket};

pub use event::{EXPENSES, EventName, HookEvent, ToolVerdict};
pub use handover::{Listener, hand_over};

/// The server's view of a terminal whose hooks have reported.
pub struct HookedTerminal<'a> {
    pub terminal: Terminal<'a>,
    pub files: RunFiles,
    /// What the hooks had reported when this was made.
    pub state: RunState,
}

impl<'a> HookedTerminal<'a> {
    /// Returns `None` if no hook has run in time, as when the user has turned hooks off.
    pub async fn find(
        terminal: Terminal<'a>,
        interface: Interface,
    ) -> Result<Option<Self>, Obstacle> {
        tmux::require_running(&terminal.session.name, terminal.pane).await?;
        if let Ok(hooked) = Self::require(terminal) {
            return Ok(Some(hooked));
        }

        // The first hook may be yet to run, so even an empty prompt does not count as ready.
        if terminal.is_starting() {
            let screen = tmux::require_screen(terminal.pane).await?;
            let state = match interface.state_of(terminal, &screen) {
                ScreenState::Dialog => ScreenState::Dialog,
                _ => ScreenState::Unknown,
            };
            require_prompt(terminal, &state)?;
        }
        Ok(None)
    }

    pub fn require(terminal: Terminal<'a>) -> Result<Self, Obstacle> {
        let files = terminal.files()?;
        let state = files
            .state()
            .ok_or_else(|| Obstacle::Booting("no hook has run".into()))?;
        Ok(Self {
            terminal,
            files,
            state,
        })
    }

    /// Connects to the hook that is waiting on `socket`, if there is one.
    pub async fn connect(&self, socket: Socket) -> Option<UnixStream> {
        let path = self.files.socket_path(socket).ok()?;
        UnixStream::connect(path).await.ok()
    }

    /// Connects to the hook that is waiting after a tool call.
    pub async fn connect_mid_turn(&self) -> Result<UnixStream, Obstacle> {
        let hook = self.connect(Socket::MidTurn).await;
        hook.ok_or_else(|| {
            Obstacle::Busy("it takes messages after its next tool call or turn".into())
        })
    }

    /// Waits until `outcome_of` finds an outcome in what the hooks report, or the program ends.
    pub async fn await_pickup<F: Future<Output = Option<Outcome>>>(
        &self,
        timeout: Duration,
        outcome_of: impl Fn(RunState) -> F,
    ) -> Outcome {
        let Terminal { session, pane, .. } = self.terminal;
        let check = || async {
            let state = self.files.state()?;
            if let Some(outcome) = outcome_of(state).await {
                return Some(outcome);
            }
            let obstacle = tmux::require_alive(&session.name, pane).err()?;
            Some(obstacle.into())
        };
        poll(timeout, check)
            .await
            .unwrap_or(Outcome::Stuck(Stall::NotTaken))
    }

    /// Waits until the program reports that it has started a turn with exactly this prompt.
    pub async fn await_prompt(&self, timeout: Duration, prompt: &str) -> Outcome {
        let before = &self.state;
        let wanted = digest(prompt.trim().as_bytes());
        let outcome_of = |now: RunState| async move {
            if now.declined != before.declined {
                return Some(Outcome::Busy("it has just stopped being ready".into()));
            }
            let is_taken = now.turn_events != before.turn_events && now.last_prompt == wanted;
            is_taken.then_some(Outcome::Delivered)
        };
        self.await_pickup(timeout, outcome_of).await
    }
}
