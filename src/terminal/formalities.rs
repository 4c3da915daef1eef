//! Dialogs that no setting turns off, and whose question a team's sandbox has settled already.

use super::screen::{Scene, Screen};
use super::typing::Interface;
use super::{Terminal, tmux};
use crate::protocol::session::queue::Obstacle;

/// This file of a run says that desk answers such dialogs in its terminal.
pub const ANSWERS: &str = "answers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Takes the option that is chosen.
    Confirm,
    Decline,
}

fn is_answered_by_desk(terminal: Terminal<'_>) -> bool {
    terminal.files().is_ok_and(|files| files.has(ANSWERS))
}

impl Interface {
    /// What the program shows. A dialog that desk is about to answer needs no person.
    pub fn scene_of(&self, terminal: Terminal<'_>, screen: &Screen) -> Scene {
        if (self.formality)(screen).is_some() && is_answered_by_desk(terminal) {
            return Scene::Busy;
        }
        (self.scene)(screen)
    }

    /// Presses a key if the terminal shows such a dialog.
    pub async fn answer_formality(&self, terminal: Terminal<'_>) -> Result<(), Obstacle> {
        if !is_answered_by_desk(terminal) {
            return Ok(());
        }
        let screen = tmux::require_screen(terminal.pane).await?;
        let key = match (self.formality)(&screen) {
            Some(Answer::Confirm) => "\r",
            Some(Answer::Decline) => "\x1b",
            None => return Ok(()),
        };
        tmux::paste(terminal.pane, key, "-d")
            .await
            .map_err(Obstacle::Held)
    }
}
