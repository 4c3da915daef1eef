//! Interrupts a terminal's turn, as its user would with Esc.

use std::time::Duration;

use tokio::time::sleep;

use super::interface::require_prompt;
use super::screen::ScreenState;
use super::typing::Typist;
use super::{poll_until, tmux};
use crate::error::Result;
use crate::protocol::session::queue::Obstacle;

/// This is Ctrl-U.
const CLEAR_LINE: char = '\x15';

/// OpenCode needs Esc twice. The third press replaces one that came too soon to be noticed.
const MAX_PRESSES: usize = 3;

/// How long a program has to stop its turn before Esc is pressed again.
const REACTION_TIMEOUT: Duration = Duration::from_millis(1500);
const REDRAW_DELAY: Duration = Duration::from_millis(250);

/// Each press of [`CLEAR_LINE`] clears one line of a prompt.
const MAX_PROMPT_LINES: usize = 40;

impl Typist<'_> {
    /// Returns false if no turn was under way. Esc is pressed only while a known program shows a
    /// turn and an empty input line, because elsewhere it answers a dialog or loses a draft.
    pub async fn interrupt(&self) -> Result<bool, Obstacle> {
        if self.interface.is_none() {
            return Err(Obstacle::Held(
                "desk does not know how to interrupt its program".into(),
            ));
        }
        self.require_safe(&self.status)?;

        let state = self.current_state().await?;
        if state == ScreenState::Interrupted {
            return Ok(false);
        }
        if state != ScreenState::Busy {
            require_prompt(self.terminal, &state)?;
            return Ok(false);
        }

        for _ in 0..MAX_PRESSES {
            self.press(tmux::ESCAPE).await?;
            if poll_until(REACTION_TIMEOUT, || self.has_stopped()).await {
                self.clear_returned_prompt().await?;
                return Ok(true);
            }
        }
        Err(Obstacle::Busy("it has not reacted to Esc".into()))
    }

    /// Some programs put the interrupted prompt back into the line, which was empty before.
    async fn clear_returned_prompt(&self) -> Result<(), Obstacle> {
        for _ in 0..MAX_PROMPT_LINES {
            sleep(REDRAW_DELAY).await;
            if !matches!(self.current_state().await?, ScreenState::Draft(_)) {
                break;
            }
            self.press(CLEAR_LINE).await?;
        }
        Ok(())
    }

    async fn has_stopped(&self) -> bool {
        let state = self.current_state().await;
        state.is_ok_and(|state| state != ScreenState::Busy)
    }

    async fn current_state(&self) -> Result<ScreenState, Obstacle> {
        let screen = tmux::require_screen(self.terminal.pane).await?;
        Ok(self.state_of(&screen))
    }

    async fn press(&self, key: char) -> Result<(), Obstacle> {
        tmux::press(self.terminal.pane, key)
            .await
            .map_err(Obstacle::Held)
    }
}
