//! Types a prompt into a pane: a paste, a look at what it did, and only then Enter.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use tokio::time::sleep;

use super::foreground::InputMode;
use super::formalities::Answer;
use super::screen::{Scene, Screen, squeeze};
use super::tmux::{self, PaneCapture};
use super::{Terminal, UPTAKE_PATIENCE, poll};
use crate::error::Result;
use crate::platform::system::LINE_PIECE_BYTES;
use crate::platform::tty;
use crate::protocol::SessionName;
use crate::protocol::session::queue::{Obstacle, Outcome, Stall};
use crate::protocol::text::inert_line;
use crate::runtime::locked;

/// The pause before Enter. A program that takes a burst of keys for a paste would take an immediate
/// Enter for part of it.
const SETTLE: Duration = Duration::from_millis(150);

/// How long a paste may take to show, and again to leave the input line.
const REDRAW_PATIENCE: Duration = Duration::from_secs(4);

/// An agent program that has only just started may be too busy to draw for this long.
const STARTING_PATIENCE: Duration = Duration::from_secs(20);

/// How much of the end of a paste must show.
const TAIL_CHARS: usize = 24;

const UNSEEN: &str = "the pasted text never appeared at the cursor, so Enter was not pressed";

/// The screens that a paste left unchanged. No more is pasted until they have changed.
static UNRESPONSIVE: LazyLock<Mutex<HashMap<SessionName, Screen>>> = LazyLock::new(Mutex::default);

/// How to read and write for a program that we know.
#[derive(Clone, Copy)]
pub struct Interface {
    pub scene: fn(&Screen) -> Scene,
    /// It reads `@word` as the name of a file to send to the model, unless a backslash precedes it.
    pub expands_at_signs: bool,
    /// It shows a prompt, but is not ready for one yet. This is asked only while it starts.
    pub is_loading: fn(Terminal<'_>, &Screen) -> bool,
    /// When it is short of time, it takes an Enter after a paste for a line break.
    pub may_miss_enter: bool,
    /// The answer to the dialog that it shows, if a team's sandbox has settled that.
    pub formality: fn(&Screen) -> Option<Answer>,
}

impl Interface {
    pub const fn of(scene: fn(&Screen) -> Scene) -> Self {
        Self {
            scene,
            expands_at_signs: false,
            is_loading: |_, _| false,
            may_miss_enter: false,
            formality: |_| None,
        }
    }

    /// The prompt as one line that the program takes literally.
    pub fn line(&self, prompt: &str) -> String {
        let line = inert_line(prompt);
        if self.expands_at_signs {
            line.replace('@', "\\@")
        } else {
            line
        }
    }
}

/// Fails unless a known program's scene is its empty prompt.
pub fn require_prompt(terminal: Terminal<'_>, scene: &Scene) -> Result<(), Obstacle> {
    Err(match scene {
        Scene::Prompt => return Ok(()),
        Scene::Draft(_) => {
            Obstacle::InUse("a line is half typed in the pane; send or clear it".into())
        }
        Scene::Busy => Obstacle::Busy("it takes messages when its turn ends".into()),
        Scene::Interrupted => Obstacle::InUse(
            "its turn was interrupted, so it waits for your next prompt in its pane".into(),
        ),
        Scene::Dialog => Obstacle::Asking("a dialog is open in the pane; answer it".into()),
        Scene::Unknown if terminal.is_starting() => {
            Obstacle::Booting("its program is starting".into())
        }
        Scene::Unknown => Obstacle::Held(
            "the pane shows no empty prompt, so a dialog may be open; look at it".into(),
        ),
    })
}

/// The end of a paste, as the screen must show it.
fn tail(pasted: &str) -> String {
    let pasted = squeeze(pasted);
    pasted
        .chars()
        .skip(pasted.chars().count().saturating_sub(TAIL_CHARS))
        .collect()
}

/// Types into one pane.
pub struct Typist<'a> {
    pub(super) terminal: Terminal<'a>,
    pub(super) seen: PaneCapture,
    pub(super) interface: Option<Interface>,
    /// desk interrupted the last turn itself, so it need not wait for the user's next prompt.
    pub resumes: bool,
}

impl<'a> Typist<'a> {
    /// `recognise` is given the name of the program that is reading the pane.
    pub async fn new(
        terminal: Terminal<'a>,
        recognise: impl FnOnce(&str) -> Option<Interface>,
    ) -> Result<Self, Obstacle> {
        let seen = tmux::sight(&terminal.session.name, terminal.pane).await?;
        let interface = recognise(seen.foreground.agent().unwrap_or_default());
        Ok(Self {
            terminal,
            seen,
            interface,
            resumes: false,
        })
    }

    pub(super) fn scene(&self, screen: &Screen) -> Scene {
        let scene = match self.interface {
            Some(known) => known.scene_of(self.terminal, screen),
            None => screen.of_any_program(),
        };
        match scene {
            Scene::Interrupted if self.resumes => Scene::Prompt,
            scene => scene,
        }
    }

    fn is_booting(&self, screen: &Screen) -> bool {
        self.terminal.is_starting()
            && match self.seen.reading() {
                InputMode::Lines => false,
                InputMode::Keys => {
                    screen.is_blank()
                        || self
                            .interface
                            .is_some_and(|it| (it.is_loading)(self.terminal, screen))
                }
                InputMode::Nothing | InputMode::Unknown => true,
            }
    }

    /// Why the keys would go to the wrong place, whatever the screen shows.
    pub(super) fn hazard(&self, seen: &PaneCapture) -> Option<Obstacle> {
        let pane = self.terminal.pane;
        if seen.input_off {
            Some(Obstacle::Held("the pane's input is turned off".into()))
        } else if !pane.hold {
            None
        } else if seen.in_mode {
            // In copy mode tmux does not bracket a paste, so the program would take it for keys.
            Some(Obstacle::InUse(
                "the pane is scrolled back; leave copy mode".into(),
            ))
        } else {
            seen.foreground
                .hazard(pane.program.as_deref())
                .map(Obstacle::Held)
        }
    }

    /// Fails if no key may be sent now.
    pub async fn probe(&self) -> Result<(), Obstacle> {
        let Terminal { session, pane, .. } = self.terminal;
        let screen = tmux::require_screen(pane).await?;
        if self.is_booting(&screen) {
            return require_prompt(self.terminal, &Scene::Unknown);
        } else if let Some(hazard) = self.hazard(&self.seen) {
            return Err(hazard);
        } else if !pane.hold {
            return Ok(());
        } else if tty::has_unread_input(&self.seen.tty) {
            return Err(Obstacle::Busy(
                "its program has not read its last input yet".into(),
            ));
        } else if tty::line_mode(&self.seen.tty).is_some_and(|mode| !mode.echoes) {
            return Err(Obstacle::Held(
                "the pane hides what is typed, as for a password".into(),
            ));
        }
        let mut unresponsive = locked(&UNRESPONSIVE);
        if unresponsive.get(&session.name) == Some(&screen) {
            return Err(Obstacle::Held(format!(
                "{UNSEEN}; to type blind, use --no-hold"
            )));
        }
        unresponsive.remove(&session.name);
        match self.scene(&screen) {
            Scene::Draft(_) if self.interface.is_none() => Err(Obstacle::InUse(
                "a line is half typed in the pane; send or clear it. If that is the program's \
                 own prompt, use --no-hold"
                    .into(),
            )),
            scene => require_prompt(self.terminal, &scene),
        }
    }

    /// Whether the input line holds the end of `pasted`, and nothing of the user's.
    fn shows(&self, screen: &Screen, pasted: &str) -> bool {
        if self.interface.is_none() && screen.has_at_cursor(&tail(pasted)) {
            return true;
        }
        let Scene::Draft(typed) = self.scene(screen) else {
            return false;
        };
        let typed = squeeze(&typed);
        // Agents fold a long paste into a label such as `[Pasted text #1]`.
        let is_label = typed.starts_with("[Pasted") && typed.find(']') == Some(typed.len() - 1);
        is_label || (typed.ends_with(&tail(pasted)) && squeeze(pasted).ends_with(&typed))
    }

    /// Whether the screen passes `test` in good time.
    async fn watch(&self, test: impl Fn(Option<Screen>) -> bool) -> bool {
        let passes = || async { test(tmux::screen(self.terminal.pane).await).then_some(()) };
        let is_slow = self.interface.is_some() && self.terminal.is_starting();
        poll(
            if is_slow {
                STARTING_PATIENCE
            } else {
                REDRAW_PATIENCE
            },
            passes,
        )
        .await
        .is_some()
    }

    /// Pastes `text`, and presses `key` if the line `so_far` is then at the cursor. Returns the
    /// screen that the key met.
    async fn enter(&self, text: &str, so_far: &str, key: char) -> Result<Screen, Outcome> {
        let Terminal { session, pane, .. } = self.terminal;
        // -p brackets the paste if the program has asked for that.
        tmux::paste(pane, text, "-dp")
            .await
            .map_err(Outcome::Failed)?;
        let is_shown = |now: Option<Screen>| now.is_some_and(|now| self.shows(&now, so_far));
        if pane.hold && !self.watch(is_shown).await {
            if let Some(screen) = tmux::screen(pane).await
                && self.interface.is_none()
            {
                locked(&UNRESPONSIVE).insert(session.name.clone(), screen);
            }
            return Err(Outcome::Held(UNSEEN.into()));
        }
        sleep(SETTLE).await;
        if let Some(hazard) = self.hazard(&tmux::sight(&session.name, pane).await?) {
            return Err(hazard.into());
        }
        let screen = tmux::require_screen(pane).await?;
        if pane.hold && !self.shows(&screen, so_far) {
            return Err(Outcome::Held(
                "the pane changed, so Enter was not pressed".into(),
            ));
        }
        tmux::paste(pane, &key.to_string(), "-d")
            .await
            .map_err(Outcome::Unknown)?;
        Ok(screen)
    }

    /// Types one line. A program that reads whole lines gets a long one in pieces.
    async fn type_line(&self, line: &str) -> Result<Screen, Outcome> {
        let mut done = 0;
        while let Some(mode) = tty::line_mode(&self.seen.tty)
            && line.len() - done > LINE_PIECE_BYTES
        {
            let end = line.floor_char_boundary(done + LINE_PIECE_BYTES);
            self.enter(&line[done..end], &line[..end], mode.flush_key)
                .await?;
            self.await_reading().await?;
            done = end;
        }
        self.enter(&line[done..], line, '\r').await
    }

    async fn await_reading(&self) -> Result<(), Outcome> {
        let has_read = || async {
            (!self.terminal.pane.hold || !tty::has_unread_input(&self.seen.tty)).then_some(())
        };
        poll(UPTAKE_PATIENCE, has_read)
            .await
            .ok_or(Outcome::Stuck(Stall::NotTaken))
    }

    /// Whether `line` still waits in the input, as it did when Enter met the screen `before`.
    fn is_unsent(&self, line: &str, before: &Screen, now: &Screen) -> bool {
        let has_stayed = if self.terminal.pane.hold {
            // An editor may take Enter for a line break.
            now.cursor == before.cursor || matches!(self.scene(now), Scene::Draft(_))
        } else {
            now == before
        };
        has_stayed && self.shows(now, line)
    }

    /// Enter is pressed once more for a program that is known to miss it, while our line is all that it shows.
    async fn see_submitted(&self, line: &str, before: &Screen) -> Result<(), Outcome> {
        let Terminal { session, pane, .. } = self.terminal;
        let is_gone =
            |now: Option<Screen>| now.is_none_or(|now| !self.is_unsent(line, before, &now));
        let has_gone = || async { is_gone(tmux::screen(pane).await).then_some(()) };
        if self.interface.is_some_and(|it| it.may_miss_enter)
            && poll(REDRAW_PATIENCE, has_gone).await.is_none()
            && self
                .hazard(&tmux::sight(&session.name, pane).await?)
                .is_none()
        {
            tmux::paste(pane, "\r", "-d")
                .await
                .map_err(Outcome::Unknown)?;
        }
        self.watch(is_gone)
            .await
            .then_some(())
            .ok_or(Outcome::Stuck(Stall::NotSubmitted))
    }

    async fn deliver(&self, prompt: &str) -> Result<(), Outcome> {
        self.probe().await?;
        let Terminal { session, pane, .. } = self.terminal;
        let line = self
            .interface
            .map_or_else(|| inert_line(prompt), |known| known.line(prompt));
        let was_reading = self.seen.reading().is_reading();
        let before = self.type_line(&line).await?;
        // The kernel echoes a line before the program has read it, so we wait on both sides.
        self.await_reading().await?;
        self.see_submitted(&line, &before).await?;
        self.await_reading().await?;
        // The input of a program that has ended is gone too, read or not.
        let is_there = |now: PaneCapture| now.foreground.agent() == self.seen.foreground.agent();
        if pane.hold && !was_reading && !tmux::sight(&session.name, pane).await.is_ok_and(is_there)
        {
            return Err(Outcome::Unknown(
                "its program ended, and may not have read it".into(),
            ));
        }
        Ok(())
    }

    pub async fn send(&self, prompt: &str) -> Outcome {
        self.deliver(prompt)
            .await
            .err()
            .unwrap_or(Outcome::Delivered)
    }
}
