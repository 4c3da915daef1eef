//! Types a prompt into a pane. It pastes the text, checks that the text shows in the input line,
//! and only then presses Enter.
//!
//! A pane that was registered with `--no-hold` has `hold` off, and skips most of the checks.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::foreground::InputMode;
use super::interface::{Interface, require_prompt};
use super::late_paste::{self, LatePastes, tail_of};
use super::screen::{Screen, ScreenState, without_layout};
use super::tmux::{self, PaneStatus};
use super::{PICKUP_TIMEOUT, Terminal, poll_until};
use crate::error::Result;
use crate::platform::system::LINE_PIECE_BYTES;
use crate::platform::tty;
use crate::protocol::SessionName;
use crate::protocol::session::queue::{Obstacle, Outcome, Stall};
use crate::protocol::text::inert_line;
use crate::runtime::locked;

/// A program that takes a burst of keys for a paste would take an immediate Enter for part of it.
const DELAY_BEFORE_ENTER: Duration = Duration::from_millis(150);

/// How long a paste may take to show, and again to leave the input line.
const REDRAW_TIMEOUT: Duration = Duration::from_secs(4);

/// An agent program that has only just started may be too busy to draw for this long.
const STARTING_REDRAW_TIMEOUT: Duration = Duration::from_secs(20);

const PASTE_NOT_SHOWN: &str =
    "the pasted text never appeared at the cursor, so Enter was not pressed";

/// For each session of an unknown program, the screen on which a paste did not show. Nothing more
/// is pasted until that screen has changed.
static UNRESPONSIVE: LazyLock<Mutex<HashMap<SessionName, Screen>>> = LazyLock::new(Mutex::default);

/// Types into one pane.
pub struct Typist<'a> {
    pub(super) terminal: Terminal<'a>,
    /// The pane's status when the typist was made.
    pub(super) status: PaneStatus,
    /// `None` if desk does not know the program.
    pub(super) interface: Option<Interface>,
    late_pastes: LatePastes,
    /// desk interrupted the last turn itself, so it need not wait for the user's next prompt.
    pub was_interrupted_by_desk: bool,
}

impl<'a> Typist<'a> {
    /// `interface_of` is given the name of the program that is reading the pane.
    pub async fn new(
        terminal: Terminal<'a>,
        interface_of: impl FnOnce(&str) -> Option<Interface>,
    ) -> Result<Self, Obstacle> {
        let status = tmux::status(&terminal.session.name, terminal.pane).await?;
        let interface = interface_of(status.foreground.agent().unwrap_or_default());
        Ok(Self {
            terminal,
            status,
            interface,
            late_pastes: LatePastes::of(&terminal.session.name),
            was_interrupted_by_desk: false,
        })
    }

    /// Fails if no key may be sent now.
    pub async fn probe(&self) -> Result<(), Obstacle> {
        let screen = tmux::require_screen(self.terminal.pane).await?;
        if self.is_booting(&screen) {
            return require_prompt(self.terminal, &ScreenState::Unknown);
        }
        self.require_safe(&self.status)?;
        if !self.terminal.pane.hold {
            return Ok(());
        }
        self.require_tty_ready()?;
        self.require_responsive(&screen)?;

        match self.state_of(&screen) {
            ScreenState::Draft(draft) if self.late_pastes.shown_in(&draft).is_some() => Ok(()),
            ScreenState::Draft(_) if self.interface.is_none() => Err(Obstacle::InUse(
                "a line is half typed in the pane; send or clear it. If that is the program's \
                 own prompt, use --no-hold"
                    .into(),
            )),
            state => require_prompt(self.terminal, &state),
        }
    }

    pub async fn send(&self, prompt: &str) -> Outcome {
        match self.deliver(prompt).await {
            Ok(()) => Outcome::Delivered,
            Err(outcome) => outcome,
        }
    }

    async fn deliver(&self, prompt: &str) -> Result<(), Outcome> {
        self.probe().await?;
        let line = match self.interface {
            Some(interface) => interface.literal_line(prompt),
            None => inert_line(prompt),
        };
        let was_reading = self.status.input_mode().is_reading();

        let before_enter = self.type_line(&line).await?;
        late_paste::forget(&self.terminal.session.name);
        // The kernel echoes a line before the program has read it, so the screen alone proves
        // nothing. The terminal's input queue is checked both before and after the screen.
        self.await_input_read().await?;
        self.await_submitted(&line, &before_enter).await?;
        self.await_input_read().await?;

        // The input queue is also emptied when a program ends. If the program was not reading
        // before and is gone now, an empty queue does not show that it has read the line.
        if self.terminal.pane.hold && !was_reading && !self.has_same_program().await {
            return Err(Outcome::Unknown(
                "its program ended, and may not have read it".into(),
            ));
        }
        Ok(())
    }

    pub(super) fn state_of(&self, screen: &Screen) -> ScreenState {
        let state = match self.interface {
            Some(interface) => interface.state_of(self.terminal, screen),
            None => screen.state_of_unknown_program(),
        };
        if state == ScreenState::Interrupted && self.was_interrupted_by_desk {
            return ScreenState::Prompt;
        }
        state
    }

    /// Whether a program that `desk run` has just started is not ready for keys yet.
    fn is_booting(&self, screen: &Screen) -> bool {
        if !self.terminal.is_starting() {
            return false;
        }
        match self.status.input_mode() {
            InputMode::Lines => false,
            InputMode::Keys => screen.is_blank() || self.is_loading(screen),
            InputMode::Nothing | InputMode::Unknown => true,
        }
    }

    fn is_loading(&self, screen: &Screen) -> bool {
        self.interface
            .is_some_and(|interface| (interface.is_loading)(self.terminal, screen))
    }

    /// Fails if keys would go to the wrong place, whatever the screen shows.
    pub(super) fn require_safe(&self, status: &PaneStatus) -> Result<(), Obstacle> {
        let pane = self.terminal.pane;
        if status.is_input_off {
            return Err(Obstacle::Held("the pane's input is turned off".into()));
        }
        if !pane.hold {
            return Ok(());
        }
        // In copy mode tmux does not bracket a paste, so the program would take it for keys.
        if status.is_in_copy_mode {
            return Err(Obstacle::InUse(
                "the pane is scrolled back; leave copy mode".into(),
            ));
        }
        match status.foreground.hazard(pane.program.as_deref()) {
            Some(hazard) => Err(Obstacle::Held(hazard)),
            None => Ok(()),
        }
    }

    fn require_tty_ready(&self) -> Result<(), Obstacle> {
        if tty::has_unread_input(&self.status.tty) {
            return Err(Obstacle::Busy(
                "its program has not read its last input yet".into(),
            ));
        }
        if tty::line_mode(&self.status.tty).is_some_and(|mode| !mode.echoes) {
            return Err(Obstacle::Held(
                "the pane hides what is typed, as for a password".into(),
            ));
        }
        Ok(())
    }

    /// Fails if the screen has not changed since a paste failed to show on it.
    fn require_responsive(&self, screen: &Screen) -> Result<(), Obstacle> {
        let name = &self.terminal.session.name;
        let mut unresponsive = locked(&UNRESPONSIVE);
        if unresponsive.get(name) == Some(screen) {
            return Err(Obstacle::Held(format!(
                "{PASTE_NOT_SHOWN}; to type blind, use --no-hold"
            )));
        }
        unresponsive.remove(name);
        Ok(())
    }

    /// A known program is tried again, and an unknown one only once its screen has changed.
    async fn note_unshown(&self, text: &str) {
        let name = &self.terminal.session.name;
        if self.interface.is_some() {
            late_paste::remember(name, text);
        } else if let Some(screen) = tmux::screen(self.terminal.pane).await {
            locked(&UNRESPONSIVE).insert(name.clone(), screen);
        }
    }

    /// Whether an earlier paste of this very text has shown by now.
    async fn has_drawn_late(&self, text: &str) -> bool {
        if self.late_pastes.is_empty() {
            return false;
        }
        let screen = tmux::screen(self.terminal.pane).await;
        let Some(ScreenState::Draft(draft)) = screen.map(|screen| self.state_of(&screen)) else {
            return false;
        };
        self.late_pastes.shown_in(&draft) == Some(text)
    }

    /// Types one line, and returns the screen as it was just before Enter. The kernel limits the
    /// length of a line for a program that reads whole lines, so such a program gets a long line in
    /// pieces.
    async fn type_line(&self, line: &str) -> Result<Screen, Outcome> {
        let mut typed = 0;
        while let Some(mode) = tty::line_mode(&self.status.tty)
            && line.len() - typed > LINE_PIECE_BYTES
        {
            let end = line.floor_char_boundary(typed + LINE_PIECE_BYTES);
            self.paste_and_press(&line[typed..end], &line[..end], mode.flush_key)
                .await?;
            self.await_input_read().await?;
            typed = end;
        }
        self.paste_and_press(&line[typed..], line, tmux::ENTER)
            .await
    }

    /// Pastes `text`, and presses `key` if the input line then holds `expected`. Returns the screen
    /// as it was just before the key.
    async fn paste_and_press(
        &self,
        text: &str,
        expected: &str,
        key: char,
    ) -> Result<Screen, Outcome> {
        let pane = self.terminal.pane;
        if !self.has_drawn_late(text).await {
            tmux::paste(pane, text).await.map_err(Outcome::Failed)?;
        }
        if pane.hold && !self.await_shown(expected).await {
            self.note_unshown(text).await;
            return Err(Outcome::Held(PASTE_NOT_SHOWN.into()));
        }

        sleep(DELAY_BEFORE_ENTER).await;
        let status = self.current_status().await?;
        self.require_safe(&status)?;
        let screen = tmux::require_screen(pane).await?;
        if pane.hold && !self.shows(&screen, expected) {
            return Err(Outcome::Held(
                "the pane changed, so Enter was not pressed".into(),
            ));
        }

        tmux::press(pane, key).await.map_err(Outcome::Unknown)?;
        Ok(screen)
    }

    async fn await_shown(&self, pasted: &str) -> bool {
        let is_shown = || async {
            let screen = tmux::screen(self.terminal.pane).await;
            screen.is_some_and(|screen| self.shows(&screen, pasted))
        };
        poll_until(self.redraw_timeout(), is_shown).await
    }

    /// Whether the input line holds the end of `pasted`, and nothing of the user's.
    fn shows(&self, screen: &Screen, pasted: &str) -> bool {
        if self.interface.is_none() && screen.has_at_cursor(&tail_of(&without_layout(pasted))) {
            return true;
        }
        let ScreenState::Draft(draft) = self.state_of(screen) else {
            return false;
        };
        self.late_pastes.are_all_before(pasted, &draft)
    }

    async fn await_input_read(&self) -> Result<(), Outcome> {
        if !self.terminal.pane.hold {
            return Ok(());
        }
        let has_read = || async { !tty::has_unread_input(&self.status.tty) };
        if !poll_until(PICKUP_TIMEOUT, has_read).await {
            return Err(Outcome::Stuck(Stall::NotTaken));
        }
        Ok(())
    }

    /// Waits until `line` has left the input line. A program that is known to miss Enter gets a
    /// second one, as long as its input holds nothing but `line`.
    async fn await_submitted(&self, line: &str, before_enter: &Screen) -> Result<(), Outcome> {
        let pane = self.terminal.pane;
        let is_submitted = || async {
            let screen = tmux::screen(pane).await;
            screen.is_none_or(|screen| !self.is_unsent(line, before_enter, &screen))
        };

        let may_miss_enter = self
            .interface
            .is_some_and(|interface| interface.may_miss_enter);
        if may_miss_enter && !poll_until(REDRAW_TIMEOUT, is_submitted).await {
            let status = self.current_status().await?;
            if self.require_safe(&status).is_ok() {
                tmux::press(pane, tmux::ENTER)
                    .await
                    .map_err(Outcome::Unknown)?;
            }
        }

        if !poll_until(self.redraw_timeout(), is_submitted).await {
            return Err(Outcome::Stuck(Stall::NotSubmitted));
        }
        Ok(())
    }

    /// Whether `line` still waits in the input line, as it did before Enter.
    fn is_unsent(&self, line: &str, before_enter: &Screen, now: &Screen) -> bool {
        let has_stayed = if self.terminal.pane.hold {
            // An editor may take Enter for a line break.
            now.cursor == before_enter.cursor || matches!(self.state_of(now), ScreenState::Draft(_))
        } else {
            now == before_enter
        };
        has_stayed && self.shows(now, line)
    }

    async fn has_same_program(&self) -> bool {
        let status = self.current_status().await;
        status.is_ok_and(|now| now.foreground.agent() == self.status.foreground.agent())
    }

    async fn current_status(&self) -> Result<PaneStatus, Obstacle> {
        tmux::status(&self.terminal.session.name, self.terminal.pane).await
    }

    fn redraw_timeout(&self) -> Duration {
        if self.interface.is_some() && self.terminal.is_starting() {
            STARTING_REDRAW_TIMEOUT
        } else {
            REDRAW_TIMEOUT
        }
    }
}
