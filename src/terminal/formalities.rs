//! Dialogs that no setting turns off, and whose question a team's sandbox has settled already.

use super::screen::{Scene, Screen};
use super::typing::Interface;
use super::{Terminal, tmux};
use crate::protocol::queue::Obstacle;

/// This file of a run says that desk confirms such dialogs in its terminal.
pub const CONFIRMS: &str = "confirms";

impl Interface {
    fn shows_formality(&self, terminal: Terminal<'_>, screen: &Screen) -> bool {
        (self.is_formality)(screen) && terminal.files().is_ok_and(|files| files.has(CONFIRMS))
    }

    /// What the program shows. A dialog that desk is about to confirm needs no person.
    pub fn scene_of(&self, terminal: Terminal<'_>, screen: &Screen) -> Scene {
        if self.shows_formality(terminal, screen) {
            return Scene::Busy;
        }
        (self.scene)(screen)
    }

    /// Presses Enter if the terminal shows such a dialog.
    pub async fn confirm_formality(&self, terminal: Terminal<'_>) -> Result<(), Obstacle> {
        if !terminal.files()?.has(CONFIRMS) {
            return Ok(());
        }
        let screen = tmux::require_screen(terminal.pane).await?;
        if !self.shows_formality(terminal, &screen) {
            return Ok(());
        }
        tmux::paste(terminal.pane, "\r", "-d").await.map_err(Obstacle::Held)
    }
}
