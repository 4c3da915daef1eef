//! How to read the screen of a program that desk knows, and how to write a prompt for it.

use super::screen::{Screen, ScreenState};
use super::{Terminal, tmux};
use crate::protocol::session::queue::Obstacle;
use crate::protocol::text::inert_line;

/// An empty per-run file. If it exists, desk answers the dialogs that [`Interface::auto_answer`]
/// recognises.
pub const AUTO_ANSWER_FILE: &str = "answers";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialogAnswer {
    /// Takes the option that is selected.
    Confirm,
    Decline,
}

/// The terminal interface of one known program.
#[derive(Clone, Copy)]
pub struct Interface {
    pub classify: fn(&Screen) -> ScreenState,
    /// The program reads `@word` as the name of a file to send to the model, unless a backslash
    /// precedes it.
    pub expands_at_signs: bool,
    /// Whether the program shows a prompt, but is not ready yet. This is asked only while it
    /// starts.
    pub is_loading: fn(Terminal<'_>, &Screen) -> bool,
    /// Under load, the program takes an Enter after a paste for a line break.
    pub may_miss_enter: bool,
    /// Recognises a dialog that no setting turns off, and whose question a team's sandbox has
    /// already settled. Returns the answer to it.
    pub auto_answer: fn(&Screen) -> Option<DialogAnswer>,
}

impl Interface {
    /// An interface with no quirks.
    pub const fn new(classify: fn(&Screen) -> ScreenState) -> Self {
        Self {
            classify,
            expands_at_signs: false,
            is_loading: |_, _| false,
            may_miss_enter: false,
            auto_answer: |_| None,
        }
    }

    /// The prompt as one line that the program takes literally.
    pub fn literal_line(&self, prompt: &str) -> String {
        let line = inert_line(prompt);
        if self.expands_at_signs {
            line.replace('@', "\\@")
        } else {
            line
        }
    }

    /// What the program shows. A dialog that desk is about to answer needs no person, and so counts
    /// as busy.
    pub fn state_of(&self, terminal: Terminal<'_>, screen: &Screen) -> ScreenState {
        if (self.auto_answer)(screen).is_some() && terminal.has_run_file(AUTO_ANSWER_FILE) {
            return ScreenState::Busy;
        }
        (self.classify)(screen)
    }

    /// Answers the open dialog, if [`Self::auto_answer`] recognises it.
    pub async fn auto_answer_dialog(&self, terminal: Terminal<'_>) -> Result<(), Obstacle> {
        if !terminal.has_run_file(AUTO_ANSWER_FILE) {
            return Ok(());
        }
        let screen = tmux::require_screen(terminal.pane).await?;
        let key = match (self.auto_answer)(&screen) {
            Some(DialogAnswer::Confirm) => tmux::ENTER,
            Some(DialogAnswer::Decline) => tmux::ESCAPE,
            None => return Ok(()),
        };
        tmux::press(terminal.pane, key)
            .await
            .map_err(Obstacle::Held)
    }
}

/// Fails unless `state` is the empty prompt. The obstacle tells the operator what the delivery
/// waits for, so callers also pass a state that they have worked out, to get its obstacle.
pub fn require_prompt(terminal: Terminal<'_>, state: &ScreenState) -> Result<(), Obstacle> {
    let obstacle = match state {
        ScreenState::Prompt => return Ok(()),
        ScreenState::Draft(_) => {
            Obstacle::InUse("a line is half typed in the pane; send or clear it".into())
        }
        ScreenState::Busy => Obstacle::Busy("it takes messages when its turn ends".into()),
        ScreenState::Interrupted => Obstacle::InUse(
            "its turn was interrupted, so it waits for your next prompt in its pane".into(),
        ),
        ScreenState::Dialog => Obstacle::Asking("a dialog is open in the pane; answer it".into()),
        ScreenState::Unknown if terminal.is_starting() => {
            Obstacle::Booting("its program is starting".into())
        }
        ScreenState::Unknown => Obstacle::Held(
            "the pane shows no empty prompt, so a dialog may be open; look at it".into(),
        ),
    };
    Err(obstacle)
}
