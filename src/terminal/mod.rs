//! What every terminal program has in common: its tmux pane, its screen, its hooks, and typing.
//!
//! A *run* is one start of a program by `desk run`. Its per-run files hold the settings that desk
//! made for it, and what its hooks have reported.

mod foreground;
pub mod hooks;
pub mod interface;
mod interrupt;
mod late_paste;
pub mod screen;
pub mod tmux;
pub mod typing;
pub mod unasked;

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::Result;
use crate::protocol::session::queue::Obstacle;
use crate::protocol::{Pane, Session};
use crate::store::{Home, RunFiles, RunState};

/// How long a program may take to pick up a prompt. It may be in the middle of a long turn.
pub const PICKUP_TIMEOUT: Duration = Duration::from_secs(600);

/// A program that shows no prompt after this long is no longer starting.
const START_SECONDS: i64 = 30;

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A session that lives in a tmux pane.
#[derive(Clone, Copy)]
pub struct Terminal<'a> {
    pub home: &'a Home,
    pub session: &'a Session,
    pub pane: &'a Pane,
}

impl Terminal<'_> {
    pub fn files(&self) -> Result<RunFiles, Obstacle> {
        RunFiles::open(self.home, &self.session.name)
            .map_err(|error| Obstacle::Offline(error.one_line()))
    }

    /// What the program's hooks have last reported. `None` if no hook has run.
    pub fn run_state(&self) -> Option<RunState> {
        self.files().ok()?.state()
    }

    /// Whether a per-run file of this name exists.
    pub fn has_run_file(&self, name: &str) -> bool {
        self.files().is_ok_and(|files| files.has(name))
    }

    /// Whether `desk run` started its program only just now.
    pub fn is_starting(&self) -> bool {
        let Some(run) = self.pane.run else {
            return false;
        };
        let age = run.at.duration_until(jiff::Timestamp::now());
        (0..START_SECONDS).contains(&age.as_secs())
    }
}

/// Runs `check` until it has an answer, less often as time passes. Returns `None` after `timeout`.
pub async fn poll<T, F: Future<Output = Option<T>>>(
    timeout: Duration,
    mut check: impl FnMut() -> F,
) -> Option<T> {
    let started = Instant::now();
    loop {
        let answer = check().await;
        if answer.is_some() || started.elapsed() >= timeout {
            return answer;
        }
        let interval = started.elapsed() / 8;
        sleep(interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL)).await;
    }
}

/// Returns whether `condition` comes to hold within `timeout`.
async fn poll_until<F: Future<Output = bool>>(
    timeout: Duration,
    condition: impl Fn() -> F,
) -> bool {
    let check = || async { condition().await.then_some(()) };
    poll(timeout, check).await.is_some()
}
