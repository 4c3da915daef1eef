//! Interrupts a terminal's turn, as its user would with Esc.

use std::time::Duration;

use tokio::time::sleep;

use super::screen::Scene;
use super::typing::{Typist, require_prompt};
use super::{poll, tmux};
use crate::error::Result;
use crate::protocol::session::queue::Obstacle;

const ESCAPE: &str = "\x1b";
const CLEAR_LINE: &str = "\x15";

/// OpenCode asks for the key twice. The third is for one that came too soon to be heard.
const MAX_PRESSES: usize = 3;
const REACTION: Duration = Duration::from_millis(1500);
const REDRAW: Duration = Duration::from_millis(250);

/// Each press clears one line of a prompt.
const MAX_PROMPT_LINES: usize = 40;

impl Typist<'_> {
    async fn look(&self) -> Result<Scene, Obstacle> {
        Ok(self.scene(&tmux::require_screen(self.terminal.pane).await?))
    }

    async fn press(&self, key: &str) -> Result<(), Obstacle> {
        tmux::paste(self.terminal.pane, key, "-d")
            .await
            .map_err(Obstacle::Held)
    }

    /// Returns false if no turn was under way. Esc is pressed only while a program that we know
    /// shows a turn and an empty input line, because elsewhere it answers a dialog or loses a draft.
    pub async fn interrupt(&self) -> Result<bool, Obstacle> {
        if self.interface.is_none() {
            return Err(Obstacle::Held(
                "desk does not know how to interrupt its program".into(),
            ));
        } else if let Some(hazard) = self.hazard(&self.seen) {
            return Err(hazard);
        }
        match self.look().await? {
            Scene::Busy => {}
            Scene::Prompt | Scene::Interrupted => return Ok(false),
            scene => return require_prompt(self.terminal, &scene).map(|()| false),
        }
        for _ in 0..MAX_PRESSES {
            self.press(ESCAPE).await?;
            let has_stopped = || async { self.look().await.ok().filter(|it| *it != Scene::Busy) };
            if poll(REACTION, has_stopped).await.is_some() {
                return self.clear_returned_prompt().await.map(|()| true);
            }
        }
        Err(Obstacle::Busy("it has not reacted to Esc".into()))
    }

    /// Some programs put the interrupted prompt back into the line, which was empty before.
    async fn clear_returned_prompt(&self) -> Result<(), Obstacle> {
        for _ in 0..MAX_PROMPT_LINES {
            sleep(REDRAW).await;
            if !matches!(self.look().await?, Scene::Draft(_)) {
                break;
            }
            self.press(CLEAR_LINE).await?;
        }
        Ok(())
    }
}
