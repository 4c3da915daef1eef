//! Types into a tmux pane: a paste, a moment to settle, then Enter.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::foreground::{Foreground, Reading};
use super::screen::{Scene, Screen};
use super::tmux::{self, Sighting};
use super::{Delivery, Obstacle};
use crate::protocol::queue::{Outcome, Stall};
use crate::protocol::text::inert_line;
use crate::protocol::{Pane, SessionName};

/// Programs that take a burst of keys for a paste would take an immediate Enter for part of it.
const SETTLE: Duration = Duration::from_millis(150);

/// How long a briefing may take to show, and again to leave the input line.
const REDRAW_PATIENCE: Duration = Duration::from_secs(4);
const REDRAW_POLL: Duration = Duration::from_millis(50);

/// How long a program that `desk run` started may take to read its terminal.
const BOOT_SECONDS: i64 = 10;

pub const DIALOG: &str = "a dialog is open in the pane; answer it";

/// An interface that is still drawing itself may throw its input away.
fn is_booting(pane: &Pane, seen: &Sighting, scene: Option<Scene>) -> bool {
    let is_young = pane.run.is_some_and(|run| {
        (0..BOOT_SECONDS).contains(&run.at.duration_until(jiff::Timestamp::now()).as_secs())
    });
    is_young
        && match seen.reading() {
            Reading::Lines => false,
            Reading::Keys => scene == Some(Scene::Blank),
            Reading::Nothing => true,
        }
}

/// The screen, if it can be seen, unless no key may be sent now.
pub async fn probe(session: &SessionName, pane: &Pane) -> Result<Option<Screen>, Obstacle> {
    let (seen, screen) = (tmux::sight(session, pane).await?, tmux::screen(pane).await);
    let scene = screen.as_ref().map(Screen::scene);
    if is_booting(pane, &seen, scene) {
        return Err(Obstacle::Booting("its program is starting".into()));
    }
    let hazard = match seen {
        Sighting { input_off: true, .. } => Some("the pane's input is turned off".into()),
        _ if !pane.hold => None,
        // There tmux does not bracket a paste, so the program would take it for keys.
        Sighting { in_mode: true, .. } => Some("the pane is scrolled back; leave copy mode".into()),
        _ => seen.foreground.hazard(pane.program.as_deref()).or(match scene {
            Some(Scene::Dialog) => Some(DIALOG.into()),
            Some(Scene::Draft) => Some("a line is half typed in the pane; send or clear it".into()),
            _ => None,
        }),
    };
    hazard.map_or(Ok(screen), |reason| Err(Obstacle::Held(reason)))
}

/// The screen once it passes `test`, or as it was when patience ran out.
async fn watch(pane: &Pane, test: impl Fn(&Screen) -> bool) -> Option<Screen> {
    let deadline = Instant::now() + REDRAW_PATIENCE;
    loop {
        let screen = tmux::screen(pane).await;
        if screen.as_ref().is_none_or(&test) || Instant::now() >= deadline {
            return screen;
        }
        sleep(REDRAW_POLL).await;
    }
}

/// Looks once more, since the pane may have changed during the paste. Returns what Enter met.
async fn enter(session: &SessionName, pane: &Pane) -> Result<Option<Screen>, String> {
    let seen = tmux::sight(session, pane).await.map_err(|obstacle| obstacle.reason().to_owned())?;
    let screen = tmux::screen(pane).await;
    match (seen.foreground, screen.as_ref().map(Screen::scene)) {
        (Foreground::Shell(name), _) if pane.hold => Err(format!("the pane fell back to {name}")),
        (_, Some(Scene::Dialog)) if pane.hold => Err("a dialog opened".into()),
        _ => tmux::paste(pane, "\r", "-d").await.map(|()| screen),
    }
}

/// Why a prompt seems not to have been taken, going by the screen before its paste and its Enter.
async fn stall(pane: &Pane, before: Option<Screen>, pasted: Option<Screen>) -> Option<Stall> {
    let (Some(before), Some(pasted)) = (before, pasted) else { return Some(Stall::Unobservable) };
    let is_taken = |now: &Screen| !now.looks_like(&pasted) && now.scene() != Scene::Draft;
    match watch(pane, is_taken).await {
        Some(after) if is_taken(&after) => None,
        Some(after) if !after.looks_like(&before) => Some(Stall::NotSubmitted),
        Some(after) if after.scene() != Scene::Blank => Some(Stall::NeverAppeared),
        _ => Some(Stall::Unobservable),
    }
}

pub async fn send(pane: &Pane, Delivery { session, prompt, verify, .. }: &Delivery) -> Outcome {
    let before = match probe(session, pane).await {
        Ok(screen) => screen,
        Err(obstacle) => return obstacle.into(),
    };
    // -p brackets the paste if the program has asked for that. One that has not would submit at
    // each line break, and leave the rest to whoever reads the terminal next.
    if let Err(cause) = tmux::paste(pane, &inert_line(prompt), "-dp").await {
        return Outcome::Failed(cause);
    }
    if let Some(before) = before.as_ref().filter(|_| *verify) {
        watch(pane, |now| !now.looks_like(before)).await;
    }
    sleep(SETTLE).await;
    match enter(session, pane).await {
        Ok(pasted) if *verify => {
            stall(pane, before, pasted).await.map_or(Outcome::Delivered, Outcome::Stuck)
        }
        Ok(_) => Outcome::Delivered,
        Err(cause) => Outcome::Unknown(format!("pasted, but Enter was not pressed: {cause}")),
    }
}
